"""Fixed effects: how `absorb` writes them, and each row's place in them."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from orthostat.core.rows import Array, Record
from orthostat.errors import OrthostatError
from orthostat.numerics.absorption import Absorber

NAME = r"(?:`[^`]*`|[^`+^\[\],])+"
TERM = re.compile(rf"(?P<factors>{NAME}(?:\^{NAME})*)(?:\[(?P<slopes>{NAME}(?:,{NAME})*)\])?\s*")
PLUS_OUTSIDE_BACKTICKS = re.compile(r"\+(?=(?:[^`]*`[^`]*`)*[^`]*$)")


class Effect(NamedTuple):
    """An intercept for each combination of the `factors`, and there a slope in each of `slopes`."""

    factors: tuple[str, ...]
    slopes: tuple[str, ...] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        return self.factors + self.slopes

    def __str__(self) -> str:
        return "^".join(self.factors) + (f"[{', '.join(self.slopes)}]" if self.slopes else "")


def _names(text: str | None) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip().strip("`") for name in re.findall(NAME, text or "")))


def _effect(text: str) -> Effect:
    match = TERM.fullmatch(text)
    if not match:
        raise OrthostatError(
            f'`absorb` cannot read {text.strip()!r}. Write its terms as in "firm + region^year + state[year]".'
        )
    return Effect(_names(match["factors"]), _names(match["slopes"]))


def parse_effects(given: Any, columns: Collection[str]) -> tuple[Effect, ...]:
    """From terms joined by `+`, or a list of them. A column's own name is never taken apart."""
    if given is None:
        return ()
    effects = []
    for entry in given if isinstance(given, list | tuple) else [given]:
        if not isinstance(entry, str):
            raise OrthostatError(f"`absorb` must name a column; a {type(entry).__name__} was given.")
        for text in [entry] if entry in columns else map(str.strip, PLUS_OUTSIDE_BACKTICKS.split(entry)):
            effects.append(Effect((text,)) if text in columns else _effect(text))
    return tuple(dict.fromkeys(effects))


def is_nested(codes: Array, values: Array) -> bool:
    """Whether all the rows of each level have one value."""
    by_level = np.empty(codes.max() + 1, values.dtype)
    by_level[codes] = values
    return bool((by_level[codes] == values).all())


@dataclass(frozen=True, eq=False)
class Trends(Record):
    """Variables that were found to need a slope in each period.

    Attributes:
        slopes: n by variables.
        names: Of those that are covariates.
        learned: Whether the rest are a learner's functions of the covariates, and not linear indexes of them.
        spared: The indicators among the covariates that those functions leave out, so as to keep a comparison.
    """

    slopes: Array
    names: tuple[str, ...]
    learned: bool
    spared: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Absorbed(Record):
    """The rows' fixed effects. They tie the rows together, so that parts cannot be worked on alone.

    Attributes:
        codes: Each row's level, n by factors.
        slopes: The variables that get a slope in each level, n by slopes.
        owners: For each of those, the factor whose levels they are.
        unit, period: Each row's, where the rows have units, and periods with effects of their own.
    """

    weight: Array
    codes: Array
    slopes: Array
    owners: tuple[int, ...]
    unit: Array | None = None
    period: Array | None = None
    trends: Trends | None = None

    def slopes_of(self, factor: int) -> list[Array]:
        return [slope for slope, owner in zip(self.slopes.T, self.owners) if owner == factor]

    @cached_property
    def absorber(self) -> Absorber:
        codes = list(self.codes.T)
        slopes = [self.slopes_of(factor) for factor in range(len(codes))]
        if self.trends is not None:
            codes.append(self.period)
            slopes.append(list(self.trends.slopes.T))
        return Absorber(codes, self.weight, slopes)

    def by_period(self, values: Array) -> Array:
        """What the periods and their slopes predict of each row of `values`."""
        assert self.period is not None and self.trends is not None
        return values - Absorber([self.period], self.weight, [list(self.trends.slopes.T)]).within(values)

    @cached_property
    def sizes(self) -> Array:
        """Each factor's number of intercepts and slopes."""
        levels = np.array([np.count_nonzero(np.bincount(codes)) for codes in self.codes.T])
        return levels * (1 + np.bincount(np.array(self.owners, int), minlength=len(levels)))

    @property
    def freedom(self) -> int:
        """The degrees of freedom that are left, at the least."""
        effects = int(self.sizes.sum()) - len(self.sizes) + 1
        if self.trends is not None and self.period is not None:
            effects += self.trends.slopes.shape[1] * np.count_nonzero(np.bincount(self.period))
        return max(len(self) - effects, 1)

    def parameters(self, clusters: Array | None) -> int:
        """The effects beyond a constant that standard errors pay for: those that lie within no way of `clusters`."""
        ways = [] if clusters is None else list(clusters.T[:2])
        nested = np.array([any(is_nested(codes, way) for way in ways) for codes in self.codes.T])
        return int((self.sizes - 1)[~nested].sum())

    def whole_levels(self, limit: int, seed: int) -> Array:
        """A mask of about `limit` rows, which keeps the levels of the widest factor whole."""
        codes = self.codes[:, self.sizes.argmax()]
        order = np.random.default_rng(seed).permutation(codes.max() + 1)
        return order[codes] < max(len(order) * limit / len(self), order[codes].min() + 1)
