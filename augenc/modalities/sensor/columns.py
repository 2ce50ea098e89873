"""The columns of a sensor table as numbers and times. A cell that could be misread is an error with its line."""

from contextlib import suppress
from typing import Any

import numpy as np

from augenc.data.tables import Table
from augenc.errors import AugencError

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?")
SECONDS_PER = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}


class Columns:
    def __init__(self, table: Table) -> None:
        import pandas as pd  # slow to import, and video never needs it

        rows = list(table.rows())
        self.table, self.lines = table, [line for line, _ in rows]
        self.cells = pd.DataFrame([cells for _, cells in rows], columns=table.columns, dtype=str)

    def text(self, name: str, default: str = "") -> np.ndarray:
        return self.cells[name].to_numpy(object) if name in self.cells else np.full(len(self.lines), default, object)

    def is_numeric(self, name: str) -> bool:
        values, unread = self._parsed(name)
        looks_numeric = self.cells[name][unread].str.fullmatch(r"[-+−(]?[\d.,' ]+(\s*\S{1,5})?").sum()
        return bool(np.isfinite(values).sum() + looks_numeric > unread.sum() - looks_numeric)

    def numbers(self, name: str) -> np.ndarray:
        values, unread = self._parsed(name)
        self.refuse(
            name, unread, "is not a number. Correct it, empty the cell, or leave the column out of data.channels"
        )
        self._refuse_thousands(name, values)
        return values

    def _refuse_thousands(self, name: str, values: np.ndarray) -> None:
        """Whole numbers such as 998 and 1,024 would be read as 998 and 1.024."""
        cells, has_commas = self.cells[name], self.table.separator == ","
        marked = cells.str.contains("," if has_commas else "[.,]").to_numpy()
        if marked.any() and cells[marked].str.fullmatch(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}").all():
            is_likely = has_commas or (np.abs(values[~marked]) >= 100).any()
            self.refuse(name, marked & is_likely, "may have a thousands separator. Save the numbers without one")

    def seconds(self, name: str, unit: str) -> np.ndarray:
        values, unread = self._parsed(name)
        if unread.sum() <= np.isfinite(values).sum():
            self.refuse(name, unread, "is not a number like the other times. Correct it")
            if unit == "auto":  # epoch times give their unit away by their size
                size = np.median(np.r_[0, np.abs(values[np.isfinite(values)])])
                unit = "ns" if size > 1e17 else "us" if size > 1e14 else "ms" if size > 1e11 else "s"
            return np.where(np.isfinite(values), values, np.nan) * SECONDS_PER[unit]
        text = (
            self.cells[name]
            .str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
            .str.replace(r"^(?=\d?\d:\d\d:\d\d)", "1970-01-01 ", regex=True)
        )
        best, *rivals = sorted(_readings(text.where(unread)), key=lambda seconds: np.isnan(seconds).sum())
        self.refuse(name, unread & np.isnan(best), "is not a time. Write seconds, or 2024-03-01 12:00:00.020")
        # Only differences matter, so day first or month first is a question only if the date changes.
        for rival in (rival for rival in rivals if not np.isnan(rival[unread]).any()):
            self.refuse(
                name, np.abs(rival - best) > 1e-6, "may have the day or the month first. Write it as 2024-03-01"
            )
        return best

    def refuse(self, name: str, faulty: np.ndarray, problem: str) -> None:
        if faulty.any():
            row = int(faulty.argmax())
            raise AugencError(
                f"{self.table.path}, line {self.lines[row]}: {self.cells[name][row]!r:.60} in '{name}' {problem}."
            )

    def _parsed(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The values, NaN where there is none, and which cells hold something that is not a number."""
        import pandas as pd

        cells: Any = self.cells[name]
        with suppress(ValueError):
            return cells.to_numpy(object).astype(float), np.zeros(len(cells), bool)
        # Commas are decimal only if no cell of the column has a point, so 1,234.5 is refused and not guessed at.
        text = cells if cells.str.contains(".", regex=False).any() else cells.str.replace(",", ".")
        values = pd.to_numeric(text.str.replace("−", "-"), errors="coerce").to_numpy(float)
        return values, np.isnan(values) & ~cells.str.lower().isin(MISSING).to_numpy()


def _readings(text: Any) -> list[np.ndarray]:
    """Seconds since the first time, in each way that the dates can be read."""
    import pandas as pd

    def read(**how: Any) -> np.ndarray:
        moments = pd.to_datetime(text, utc=True, errors="coerce", **how)
        return (moments - moments.bfill().iloc[0]).dt.total_seconds().to_numpy()

    iso = read(format="ISO8601")
    return [iso] if np.isfinite(iso).any() else [read(format="mixed", dayfirst=first) for first in (True, False)]
