"""Soft edges in one variable, and the rules that are their products.

A hard edge is a step or a ramp in the variable's rank, which takes in hinges. A soft edge is their posterior mean,
so it is as sharp as the data allow.

An array over hard edges lists every rising step, every rising ramp, and then the same ones falling.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from orthostat.core.features import BINS, Features
from orthostat.core.rows import Array
from orthostat.numerics.basis import Products
from orthostat.targets.auto import tuning


@cache
def _ramps() -> Array:
    """Every rising ramp, a row each, by rank."""
    knots = np.linspace(0, BINS, tuning.RAMP_KNOTS)
    centres = np.arange(BINS) + 0.5
    return np.array([np.clip((centres - start) / (end - start), 0, 1) for start, end in combinations(knots, 2)])


@cache
def _squared_ramps() -> Array:
    return _ramps() ** 2


@cache
def edge_prior() -> Array:
    """The prior chance of each hard edge."""
    steps = np.full(BINS, tuning.STEP_SHARE / BINS)
    ramps = np.full(len(_ramps()), (1 - tuning.STEP_SHARE) / len(_ramps()))
    return np.tile(np.append(steps, ramps), 2) / 2


def edge_sums(histogram: Array, squared: bool = False) -> Array:
    """For each hard edge e, sum_r e(r) histogram[r] over the ranks r. If `squared`, e(r)^2 takes e(r)'s place."""
    steps = np.cumsum(histogram[::-1], 0)[::-1]
    ramps = _ramps() @ histogram
    total = steps[0]
    if not squared:
        return np.concatenate([steps, ramps, total - steps, total - ramps])
    squares = _squared_ramps() @ histogram
    return np.concatenate([steps, squares, total - steps, total - 2 * ramps + squares])


def edge_moments(posterior: Array) -> tuple[Array, Array]:
    """The mean and the second moment of the hard edges, by rank."""
    rising, falling = posterior.reshape(2, -1)
    # A falling edge is 1 minus a rising one, and a step is its own square.
    steps = np.cumsum(rising[:BINS] - falling[:BINS]) + falling.sum()
    used = np.flatnonzero((rising + falling)[BINS:] > 1e-7)
    ramps = _ramps()[used]
    rising = rising[BINS + used]
    falling = falling[BINS + used]
    mean = steps + (rising - falling) @ ramps
    square = steps - 2 * falling @ ramps + (rising + falling) @ ramps**2
    return mean, square


class Edge(NamedTuple):
    """A soft edge.

    Attributes:
        variable: Which feature it cuts.
        mean: Its posterior mean, by rank.
        square: Its posterior second moment, by rank.
        posterior: The chance of each hard edge.
        cost: What the search for it takes from the log evidence.
    """

    variable: int
    mean: Array
    square: Array
    posterior: Array
    cost: float

    def flipped(self) -> "Edge":
        """One minus this edge."""
        return self._replace(
            mean=1 - self.mean,
            square=1 - 2 * self.mean + self.square,
            posterior=np.roll(self.posterior, len(self.posterior) // 2),
        )


def coarse_step(variable: int, cell: int) -> Edge:
    """A hard step after a coarse bin. The first `COARSE_BINS` cells fall, and the rest rise."""
    falls = cell < tuning.COARSE_BINS
    cut = min((cell % tuning.COARSE_BINS + 1) * BINS // tuning.COARSE_BINS, BINS - 1)
    posterior = np.zeros(len(edge_prior()))
    posterior[cut + falls * len(posterior) // 2] = 1
    step = 1.0 * ((np.arange(BINS) >= cut) != falls)
    return Edge(variable, step, step, posterior, tuning.NEW_EDGE_COST)


@dataclass(frozen=True, eq=False)
class EdgeRule(Products):
    """A product of soft edges: a soft box."""

    edges: tuple[Edge, ...]

    @classmethod
    def of(cls, output: int, edges: Sequence[Edge]) -> "EdgeRule":
        """The rule, with prior odds that pay for its edges."""
        variables = tuple(edge.variable for edge in edges)
        tables = tuple(edge.mean[None] for edge in edges)
        return cls("rule", output, variables, tables, tuple(edges), odds=np.exp(-sum(edge.cost for edge in edges)))

    def branches(self) -> list["EdgeRule"]:
        """What a tree could split next: each edge alone, rising and falling."""
        sides = [side for edge in self.edges for side in (edge, edge.flipped())]
        return [EdgeRule.of(self.output, [side._replace(cost=tuning.BRANCH_COST)]) for side in sides]

    def shape_variance(self, x: Features) -> Array:
        second_moment = np.prod([edge.square[x.code(edge.variable)] for edge in self.edges], 0)
        return second_moment - self(x)[0] ** 2
