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
# Standard deviations above chance at which the piece is proposed: for the best of the single variables, and for the
# fit's own index, which is one test. Then its prior odds, relative to a blind proposal.
LEAST_Z = 3.5
LEAST_INDEX_Z = 1.5
ODDS = 10


@dataclass(frozen=True, eq=False)
class Slopes(Piece):
    """A weighted sum of its variables, times each of the `indicators`."""

    direction: Array
    indicators: Sequence[int]

    def __call__(self, x: Features) -> Array:
        return _indicators(x, self.indicators) * (self.direction @ coordinates(x, self.variables))


def _indicators(x: Features, columns: Sequence[int]) -> Array:
    """For each column with two values, whether a row has the rarer one."""
    # The rarer value is the farther from the mean. The margin settles a tie.
    return np.array([np.abs(x.standardized(j) + 1e-6) > 1 for j in columns], float)


def _index(points: Array, fitted: Array) -> Array:
    """The direction in which the fit rises, scaled so that the points have a spread of 1 along it."""
    centred = points - points.mean(1, keepdims=True)
    direction = np.linalg.lstsq(centred.T, fitted)[0]
    return direction / ((direction @ points).std() + TINY)


def propose_slopes(
    x: Features, residuals: Residuals, fitted: Array, output: int, pool: Sequence[int], earlier: Sequence[Piece]
) -> list[Piece]:
    """Slopes by indicator where they stand out most from chance: along the index of the `fitted` values, or in one
    variable of the pool. What an `earlier` piece has is not tried again."""
    indicators = [j for j in sorted(pool) if len(x.columns[j].bins) == 2][:MOST_INDICATORS]
    variables = [j for j in pool if len(x.columns[j].bins) > 2][:MOST_SLOPES]
    if len(indicators) < FEWEST_INDICATORS or not variables:
        return []
    points = coordinates(x, variables)
    candidates = {(j,): np.ones(1) for j in variables} | {tuple(variables): _index(points, fitted)}
    taken = [set(piece.variables) for piece in earlier]
    untried = [chosen for chosen in candidates if set(chosen) not in taken]
    if not untried:
        return []

    inside = _indicators(x, indicators)
    along = np.array([candidates[chosen] @ coordinates(x, chosen) for chosen in untried])
    variances = inside @ (along**2 * residuals.variance).T
    squares = (inside @ (along * residuals.pull).T) ** 2 / (variances + TINY)
    z = (squares - 1).sum(0) / np.sqrt(2 * len(indicators))
    margins = z - [LEAST_INDEX_Z if len(chosen) == len(variables) else LEAST_Z for chosen in untried]
    if margins.max() < 0:
        return []
    best = untried[int(margins.argmax())]
    return [Slopes("slopes", output, best, candidates[best], indicators, spectrum=np.ones(len(indicators)), odds=ODDS)]
