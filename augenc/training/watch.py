"""Read a run's metrics for signs that it is going wrong. No labels are needed."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from augenc.objectives.symptoms import RANK, SHORTCUT

READINGS = 5  # one batch is too noisy to judge by
SHORTCUT_ABOVE = 0.65  # guarded runs that end well pass through 0.55 early on
RANK_BELOW = 2.0


def alarms(rows: Sequence[Mapping[str, float]]) -> dict[str, str]:
    """For each metric whose last readings are alarming, a message with the cause and what to do."""
    recent = rows[-READINGS:]
    found = {}
    for name in recent[0] if len(recent) == READINGS else ():
        level = fmean(row.get(name, recent[0][name]) for row in recent)
        if name.startswith(SHORTCUT) and level > SHORTCUT_ABOVE:
            token = name.removeprefix(SHORTCUT)
            found[name] = (
                f"The encoding of '{token}' has become a shortcut: by its parameters alone, the head pairs views of "
                f"unrelated samples (score {level:.2f}; 0 is chance, 1 is always). The loss will look good while the "
                f"features get worse. Set augmentations.{token}.encode = false. Or, under [objective.guards], keep "
                "noise on and lower bits; for whole numbers and categories, which get no noise, set token_dropout."
            )
        elif name == RANK and level < RANK_BELOW:
            found[name] = (
                f"The features have collapsed: their effective rank is {level:.1f}, so most samples look alike. "
                "Lower train.lr, weaken the augmentations, or check the views with `augenc preview`."
            )
    return found
