"""How much of the data was read, used and left out, and why."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

REPEATED, NOT_CHOSEN = "repeated rows", "not in data.channels"  # a reason that ends like this is no loss


@dataclass(frozen=True)
class Account:
    """Of one unit, such as files, rows or seconds.

    Attributes:
        read: How many there are, usable or not.
        left_out: How many are not used, by a reason of a few words, such as "missing values".
    """

    read: float = 0
    left_out: Mapping[str, float] = field(default_factory=dict)

    @property
    def lost(self) -> float:
        return sum(self.left_out.values())

    @property
    def used(self) -> float:
        return self.read - self.lost

    def reasons(self) -> str:
        return ", ".join(f"{reason}: {amount:,}" for reason, amount in Counter(self.left_out).most_common())

    def wanted(self) -> "Account":
        """The account without copies, and without what the user chose to leave out."""
        left_out = {reason: n for reason, n in self.left_out.items() if not reason.endswith((REPEATED, NOT_CHOSEN))}
        return Account(self.used + sum(left_out.values()), left_out)

    def __add__(self, other: "Account") -> "Account":
        left_out = Counter(self.left_out) + Counter(other.left_out)
        return Account(self.read + other.read, dict(left_out))

    def summary(self) -> dict[str, Any]:
        left_out = {reason: round(amount, 2) for reason, amount in self.left_out.items() if round(amount, 2)}
        return {"read": round(self.read, 2), "used": round(self.used, 2), "left_out": left_out}


def added(parts: Iterable[Mapping[str, Account]]) -> dict[str, Account]:
    """The sum for each key."""
    total: dict[str, Account] = {}
    for part in parts:
        for key, account in part.items():
            total[key] = total.get(key, Account()) + account
    return total
