"""What a fit leaves of any risk, as a weighted least-squares problem in one output."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.rows import TINY, Array, Record


@dataclass(frozen=True, eq=False)
class Residuals(Record):
    """Adding f to the output changes row i's loss by about curvature_i f_i^2 / 2 - pull_i f_i. Both have shape (n,)."""

    pull: Array
    curvature: Array

    @classmethod
    def of(cls, problem: Problem, t: Array, output: int) -> Self:
        """At the outputs `t`, of shape (n, k)."""
        curvature = problem.risk.curvature(t)[:, output]
        # A row may pull with no curvature, as under a Riesz loss. With a trace of it, least squares still sees the row.
        return cls(-problem.risk.gradient(t)[:, output], curvature + 1e-9 * curvature.mean() + TINY)

    def restoring(self, part: Array) -> Self:
        """What would be left if this part of the output were taken out of the fit."""
        return type(self)(self.pull + self.curvature * part, self.curvature)

    @cached_property
    def working(self) -> Array:
        """The response of the least-squares problem, times the root of each row's weight."""
        return self.pull / np.sqrt(self.curvature)

    @cached_property
    def noise(self) -> float:
        """The pull's variance per unit of curvature."""
        return float(self.pull @ self.pull / (self.curvature.sum() + TINY))

    @cached_property
    def variance(self) -> Array:
        """Each pull's variance: half the model's and half the row's own, so that no outlier or rare cell stands out."""
        return (self.pull**2 + self.noise * self.curvature) / 2
