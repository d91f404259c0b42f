"""The cycles in a date: weekday, day of the month, time of year and time of day. A count of days hides them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.columns import Variable

WEEKDAYS = ("Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# Day 0, the first of January 1970, was a Thursday.
FIRST_WEEKDAY = WEEKDAYS.index("Thursday")
SHORTEST_MONTH = 28
DAYS_IN_YEAR = 365.2425
# With fewer distinct dates, as in the waves of a survey, the cycles would only relabel them.
FEWEST_DATES = 20
# A cycle can be told from a trend only if the dates span it this many times.
FEWEST_CYCLES = 1.5


@dataclass(frozen=True, eq=False)
class Calendar:
    """The cycles that one date column shows. `smooth` has the length in days of each that is a sine and a cosine."""

    date: Variable
    weekly: bool
    monthly: bool
    smooth: dict[str, float]

    @classmethod
    def learn(cls, date: Variable, frame: pd.DataFrame) -> Self:
        days = np.unique(_local_days(date, frame))
        span = np.ptp(days) if len(days) >= FEWEST_DATES else 0
        gap = np.median(np.diff(days)) if span else np.inf
        # A cycle shows if it repeats, and if dates fall at different points of it.
        shown = [
            length for length in (1, 7, SHORTEST_MONTH, DAYS_IN_YEAR) if span >= FEWEST_CYCLES * length and gap < length
        ]
        smooth = {"time of day": 1, "time of year": DAYS_IN_YEAR}
        smooth = {cycle: length for cycle, length in smooth.items() if length in shown}
        return cls(date, weekly=7 in shown, monthly=SHORTEST_MONTH in shown, smooth=smooth)

    @property
    def periods(self) -> list[float]:
        return [7] * self.weekly + list(self.smooth.values())

    def columns(self, frame: pd.DataFrame) -> dict[str, Array]:
        days = _local_days(self.date, frame)
        columns = {}
        if self.weekly:
            weekday = (np.floor(days) + FIRST_WEEKDAY) % 7
            columns = {f"{self.date.name} is a {name}": 1.0 * (weekday == i) for i, name in enumerate(WEEKDAYS)}
        if self.monthly:
            dates = np.floor(days).astype(np.int64).astype("datetime64[D]")
            columns[f"{self.date.name}: day of the month"] = (dates - dates.astype("datetime64[M]")).astype(float) + 1
        for cycle, length in self.smooth.items():
            angle = 2 * np.pi * (days % length) / length
            # Rounding keeps equal points of a cycle equal.
            columns[f"{self.date.name}: {cycle} (cosine)"] = np.cos(angle).round(9)
            columns[f"{self.date.name}: {cycle} (sine)"] = np.sin(angle).round(9)
        return columns


def _local_days(date: Variable, frame: pd.DataFrame) -> Array:
    """Days since 1970 by the clock of the column's own time zone."""
    column = frame[date.name]
    if getattr(getattr(column, "dt", None), "tz", None) is not None:
        column = column.dt.tz_localize(None)
    return date.read(column)[0]
