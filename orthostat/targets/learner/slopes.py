"""A slope that differs across the levels of a factor: many small interactions, none of which stands out alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orthostat.core.features import Features
from orthostat.core.rows import TINY, Array
from orthostat.numerics.basis import Piece
from orthostat.numerics.residuals import Residuals
from orthostat.targets.learner.metric import coordinates

# With fewer indicators, single pairs do as well. With more, the piece would cost too much.
FEWEST_INDICATORS = 6
MOST_INDICATORS = 150
# Variables whose slopes are tested.
MOST_SLOPES = 12
# Standard deviations above chance at which the piece is proposed, and its prior odds relative to a blind proposal.
LEAST_Z = 3.5
ODDS = 10


@dataclass(frozen=True, eq=False)
class Slopes(Piece):
    """Its one variable times each of the `indicators`."""

    indicators: Sequence[int]

    def __call__(self, x: Features) -> Array:
        return _indicators(x, self.indicators) * coordinates(x, self.variables)


def _indicators(x: Features, columns: Sequence[int]) -> Array:
    """For each column with two values, whether a row has the rarer one."""
    # The rarer value is the farther from the mean. The margin settles a tie.
    return np.array([np.abs(x.standardized(j) + 1e-6) > 1 for j in columns], float)


def propose_slopes(x: Features, residuals: Residuals, output: int, pool: Sequence[int]) -> list[Piece]:
    """Slopes by indicator in the variable of the pool where they explain most, if that is beyond chance."""
    indicators = [j for j in sorted(pool) if len(x.columns[j].bins) == 2][:MOST_INDICATORS]
    variables = [j for j in pool if len(x.columns[j].bins) > 2][:MOST_SLOPES]
    if len(indicators) < FEWEST_INDICATORS or not variables:
        return []
    inside = _indicators(x, indicators)
    points = coordinates(x, variables)
    variances = inside @ (points**2 * residuals.variance).T
    squares = (inside @ (points * residuals.pull).T) ** 2 / (variances + TINY)
    z = (squares - 1).sum(0) / np.sqrt(2 * len(indicators))
    if z.max() < LEAST_Z:
        return []
    j = variables[int(z.argmax())]
    return [Slopes("slopes", output, (j,), indicators, spectrum=np.ones(len(indicators)), odds=ODDS)]
