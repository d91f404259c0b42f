"""Ranks in which tied rows share their places alike, so that nothing depends on the order of the rows."""

from typing import NamedTuple, Self

import numpy as np

from orthostat.core.rows import Array


class Span(NamedTuple):
    """The stretch of ranks, between 0 and 1, that each row shares with those that are tied with it."""

    low: Array
    high: Array

    @classmethod
    def of(cls, values: Array, mass: Array) -> Self:
        """From the lowest value up."""
        tie = np.unique(values, return_inverse=True)[1]
        edges = np.append(0, np.cumsum(np.bincount(tie, mass)))
        edges /= edges[-1]
        return cls(edges[tie], edges[tie + 1])

    @property
    def middle(self) -> Array:
        return (self.low + self.high) / 2

    def below(self, ranks: Array) -> Array:
        """The chance of falling below each of these ranks if ties were broken at random: n by ranks."""
        width = np.maximum(self.high - self.low, np.finfo(float).eps)
        return np.clip((ranks - self.low[:, None]) / width[:, None], 0, 1)
