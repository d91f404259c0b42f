"""Gates, and the products that make terms of them.

Values are in single precision, which halves the cost of a search that is bound by memory.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from orthostat.core.rows import Array

SINGLE = np.float32


class Kind(NamedTuple):
    """A gate's profile, and its prior: a share, a lognormal steepness, and a normal cut around the centre.

    A gate that runs from 0 to 1 has `sides`, so a term may use one minus it.
    """

    profile: Callable[[Array], Array]
    share: float
    steepness: float
    steepness_spread: float
    cut_spread: float
    sides: bool = False


def _rise(s: Array) -> Array:
    return 0.5 + 0.5 * np.tanh(s)


KINDS = {
    "step": Kind(_rise, 0.35, 25.0, 0.6, 0.8, sides=True),
    "slope": Kind(_rise, 0.13, 1.5, 0.5, 0.8, sides=True),
    "hinge": Kind(lambda s: 0.5 * (s + np.sqrt(s * s + 0.04)), 0.13, 0.7, 0.3, 0.8),
    "line": Kind(lambda s: s, 0.13, 0.4, 0.2, 0.5),
    "bump": Kind(lambda s: np.exp(-np.minimum(s * s, 20)), 0.13, 1.2, 0.55, 1.0),
    "wave": Kind(lambda s: 0.5 * np.cos(s), 0.06, 2.2, 0.5, 1.0),
    "sign": Kind(lambda s: 0.7 * np.tanh(s), 0.07, 0.8, 0.4, 0.3),
}
PROFILES, SHARES, STEEPNESS, STEEPNESS_SPREAD, CUT_SPREAD, SIDES = map(np.array, zip(*KINDS.values()))


@dataclass(frozen=True, eq=False)
class Gate:
    """profile(steepness * (direction' z - cut)), for the profile of the `kind`-th kind and a unit `direction`."""

    kind: int
    direction: Array
    cut: float
    steepness: float

    @property
    def lead(self) -> int:
        """The coordinate with the largest weight."""
        return int(np.abs(self.direction).argmax())

    @property
    def oblique(self) -> bool:
        return len(self.direction.nonzero()[0]) > 1

    def argument(self, z: Array) -> Array:
        return (self.direction @ z - SINGLE(self.cut)) * SINGLE(self.steepness)

    def __call__(self, z: Array) -> Array:
        return PROFILES[self.kind](self.argument(z))


@dataclass(frozen=True, eq=False)
class Gates:
    """Many gates, in order of kind, so that they can be evaluated together. `directions` has a row for each."""

    kinds: Array
    directions: Array
    cuts: Array
    steepness: Array

    @classmethod
    def random(cls, directions: Array, shares: Array, rng: np.random.Generator) -> Self:
        """Gates from the prior, with kinds in these `shares`, facing either way along the `directions`."""
        kinds = np.repeat(np.arange(len(KINDS)), rng.multinomial(len(directions), shares))
        facing = np.where(rng.random((len(kinds), 1)) < 0.5, directions, -directions)
        cuts = rng.normal(0, CUT_SPREAD[kinds])
        return cls(kinds, facing, cuts, STEEPNESS[kinds] * rng.lognormal(0, STEEPNESS_SPREAD[kinds]))

    def __getitem__(self, i: int) -> Gate:
        return Gate(self.kinds[i], self.directions[i], self.cuts[i], self.steepness[i])

    def __call__(self, z: Array) -> Array:
        values = (self.directions * self.steepness[:, None]).astype(SINGLE) @ z
        values -= (self.cuts * self.steepness).astype(SINGLE)[:, None]
        ends = np.searchsorted(self.kinds, np.arange(len(KINDS) + 1))
        for profile, start, end in zip(PROFILES, ends, ends[1:]):
            if end > start:
                values[start:end] = profile(values[start:end])
        return values


def product(factors: Iterable[tuple[Array, bool]], start: Array) -> Array:
    """`start` times each factor's values, or times one minus them where the factor is flipped."""
    for values, flipped in factors:
        start = start * (1 - values if flipped else values)
    return start
