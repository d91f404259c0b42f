"""Which of the absorbed factors is the unit, and which is time."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from orthostat.core.rows import TINY, Array
from orthostat.data.absorb import Effect, is_nested
from orthostat.data.clusters import FEWEST_CLUSTERS, between_share
from orthostat.data.sample import Sample

# From the one that orders periods first.
TIME_WORDS = ("date", "time", "period", "t", "wave", "year", "yr", "quarter", "qtr", "month", "week", "day")
# A factor's rows share a treatment if its cells explain this much of it, beyond the fixed effects and chance.
SHARED = 0.1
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
    return not set(TIME_WORDS).isdisjoint(words(name)[-1:]) or bool(
        re.fullmatch(r"(?i)(year|time|period)_?id|fyear", name)
    )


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


def _seniority(time: Factor) -> int:
    return next((TIME_WORDS.index(word) for word in words(time.name)[-1:] if word in TIME_WORDS), 0)


@dataclass(frozen=True, eq=False)
class Panel:
    """The parts that the absorbed columns play.

    Attributes:
        effects: Those that the user asked for.
        factors: Each of their columns, slopes too, and each combination that they name.
        controls: The covariates that might be time.
        assigned: What may have been assigned to whole groups: treatments, instruments, or a regression's terms.
    """

    effects: Sequence[Effect]
    factors: Mapping[tuple[str, ...], Factor]
    controls: Sequence[Factor]
    assigned: Sequence[Array]
    sample: Sample

    def _columns(self, slopes: bool) -> list[Factor]:
        names = {name for effect in self.effects for name in (effect.columns if slopes else effect.factors)}
        return [self.factors[name,] for name in sorted(names)]

    @cached_property
    def _times(self) -> list[Factor]:
        """Those that say so; or else the one that has slopes; or else the one along which the data persist."""
        for factors in (self._columns(slopes=True), self.controls):
            if declared := [factor for factor in factors if says_time(factor.name, factor.levels)]:
                return declared
        columns = self._columns(slopes=False)
        if sloped := [own for own in columns if any(own.name in effect.slopes for effect in self.effects)]:
            return sloped
        candidates = columns if len(columns) > 1 else [own for own in self.controls if own.name != columns[0].name]

        def timeliness(time: Factor) -> Timeliness:
            unit = _finest([other for other in columns if other is not time])
            return _timeliness(time, unit, self.assigned[0], self.sample.y)

        return [max(candidates, key=timeliness)] if candidates else []

    @cached_property
    def time(self) -> Factor | None:
        """The finest time column, if it settles the others; or else their combination, such as year and month."""
        if not self._times:
            return None
        finest = _finest(self._times)
        if all(is_nested(finest.codes, other.codes) for other in self._times if other is not finest):
            return finest
        return reduce(Factor.crossed, sorted(self._times, key=_seniority))

    @cached_property
    def period(self) -> Factor | None:
        """Time, if each period has an effect of its own; or else the longest part of it that does, such as the year."""
        if self.time is None:
            return None
        absorbed = [self.factors[effect.factors] for effect in self.effects]
        candidates = [self.time, *sorted(self._times, key=_seniority)]
        return next((own for own in candidates if any(is_nested(other.codes, own.codes) for other in absorbed)), None)

    @cached_property
    def individual(self) -> Factor | None:
        """The finest factor that is not time. It is the `unit`, or lies below it."""
        return _finest(self._timeless) if self._timeless else None

    @cached_property
    def _timeless(self) -> list[Factor]:
        timed = {factor.name for factor in self._times}
        named = [*self._columns(slopes=False), *(self.factors[effect.factors] for effect in self.effects)]
        return [factor for factor in dict.fromkeys(named) if timed.isdisjoint(factor.columns)]

    @cached_property
    def unit(self) -> Factor | None:
        """The coarsest factor whose rows share some of what was assigned in a period; if there is none, the finest."""
        finest = self.individual
        coarser = [own for own in self._timeless if own is not finest and len(own.levels) >= FEWEST_CLUSTERS]
        if not coarser or self.time is None:
            return finest
        variation = self.sample.within(np.array(self.assigned, float))
        for factor in sorted(coarser, key=lambda own: (len(own.levels), own.name)):
            cells = factor.crossed(self.time).codes
            if any(between_share(values, cells) > SHARED for values in variation):
                return factor
        return finest
