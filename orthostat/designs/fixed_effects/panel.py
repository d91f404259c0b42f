"""Which of the absorbed factors is the unit, and which is time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.absorb import Effect, is_nested
from orthostat.inference.sandwich import TINY

TIME_WORDS = {"t", "time", "period", "date", "year", "yr", "quarter", "qtr", "month", "week", "day", "wave"}
# Persistence is measured on at most this many levels of each factor.
GRID = 500
# In standard errors, the persistence that counts as real.
CLEAR = 3.0


def words(name: str) -> list[str]:
    """Of a name such as `fiscal_year` or `firmID`."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def says_time(name: str, values: pd.Series | pd.Index) -> bool:
    """Whether a column holds dates, or is named as time is."""
    if pd.api.types.infer_dtype(values, skipna=True) in ("date", "datetime", "datetime64", "period"):
        return True
    return not TIME_WORDS.isdisjoint(words(name)[-1:]) or bool(re.fullmatch(r"(?i)(year|time|period)_?id|fyear", name))


@dataclass(frozen=True, eq=False)
class Factor:
    """One column or a combination of several, and each row's position among its sorted `levels`."""

    columns: tuple[str, ...]
    codes: Array
    levels: pd.Index

    @classmethod
    def of(cls, name: str, column: pd.Series) -> Self:
        codes, levels = pd.factorize(column, sort=True)
        return cls((name,), codes, pd.Index(np.asarray(levels)))

    def crossed(self, other: "Factor") -> "Factor":
        codes, cells = pd.factorize(self.codes * len(other.levels) + other.codes, sort=True)
        return Factor(self.columns + other.columns, codes, pd.Index(cells))

    @property
    def name(self) -> str:
        return "^".join(self.columns)


def _grid(unit: Factor, time: Factor, values: Array) -> pd.DataFrame:
    """Means by unit and period, less each unit's and each period's, for evenly spaced levels of both."""
    kept = np.all([own.codes % -(-len(own.levels) // GRID) == 0 for own in (unit, time)], axis=0)
    grid = pd.Series(values[kept], dtype=float).groupby([unit.codes[kept], time.codes[kept]]).mean().unstack()
    grid = grid.sub(grid.mean(axis=1), axis=0)
    return grid - grid.mean()


def _persistence(grid: pd.DataFrame) -> float:
    """One less von Neumann's ratio along the rows, or zero if that is within chance."""
    steps = grid.diff(axis=1) ** 2
    by_chance = (2 * grid.var(axis=1) * steps.count(axis=1)).sum()
    persistence = 1 - steps.sum().sum() / by_chance if by_chance > 0 else 0.0
    return persistence if persistence * np.sqrt(steps.count().sum()) > CLEAR else 0.0


def adoption_dates(unit: Array, period: Array, treated: Array) -> Array | None:
    """Each unit's first treated period, infinite if it has none; or None unless treatment stays on once begun."""
    first = np.full(unit.max() + 1, np.inf)
    np.minimum.at(first, unit[treated], period[treated].astype(float))
    return first if (treated == (period >= first[unit])).all() else None


class Timeliness(NamedTuple):
    """The signs that a factor is time, the most telling first."""

    treatment_persists: bool
    outcome_persistence: float
    treatment_stays_on: bool
    fewness: int


def _timeliness(time: Factor, unit: Factor, t: Array, y: Array) -> Timeliness:
    stays_on = adoption_dates(unit.codes, time.codes, t > t.min()) is not None
    if len(time.levels) <= 2:
        # Two periods cannot show persistence, and two levels cannot be clusters.
        return Timeliness(True, 1.0, stays_on, -len(time.levels))
    treatment = _grid(unit, time, t)
    outcome = _grid(unit, time, y)
    slope = (treatment * outcome).sum().sum() / ((treatment**2).sum().sum() + TINY)
    return Timeliness(
        _persistence(treatment) > 0, _persistence(outcome - slope * treatment), stays_on, -len(time.levels)
    )


def _finest(factors: Sequence[Factor]) -> Factor:
    """Names settle ties, so that the order of the terms never does."""
    return max(factors, key=lambda factor: (len(factor.levels), factor.name))


@dataclass(frozen=True, eq=False)
class Panel:
    """The parts that the absorbed columns play.

    Attributes:
        effects: Those that the user asked for.
        factors: Each of their columns, slopes too, and each combination that they name.
        t: The treatment, or what stands in for it.
    """

    effects: Sequence[Effect]
    factors: Mapping[tuple[str, ...], Factor]
    t: Array
    y: Array

    def _columns(self, slopes: bool) -> list[Factor]:
        names = {name for effect in self.effects for name in (effect.columns if slopes else effect.factors)}
        return [self.factors[name,] for name in sorted(names)]

    @cached_property
    def _times(self) -> list[Factor]:
        """Those that say so; or else the one that has slopes; or else the one along which the data persist."""
        if declared := [factor for factor in self._columns(slopes=True) if says_time(factor.name, factor.levels)]:
            return declared
        columns = self._columns(slopes=False)
        if sloped := [own for own in columns if any(own.name in effect.slopes for effect in self.effects)]:
            return sloped
        if len(columns) < 2:
            return []

        def timeliness(time: Factor) -> Timeliness:
            return _timeliness(time, _finest([other for other in columns if other is not time]), self.t, self.y)

        return [max(columns, key=timeliness)]

    @cached_property
    def time(self) -> Factor | None:
        return _finest(self._times) if self._times else None

    @cached_property
    def unit(self) -> Factor | None:
        """The coarsest factor whose rows share a treatment in each period; if there is none, the finest."""
        timed = {factor.name for factor in self._times}
        named = [*self._columns(slopes=False), *(self.factors[effect.factors] for effect in self.effects)]
        candidates = [factor for factor in dict.fromkeys(named) if timed.isdisjoint(factor.columns)]
        if len(candidates) > 1 and self.time is not None:
            for factor in sorted(candidates, key=lambda own: (len(own.levels), own.name)):
                if is_nested(factor.crossed(self.time).codes, self.t):
                    return factor
        return _finest(candidates) if candidates else None
