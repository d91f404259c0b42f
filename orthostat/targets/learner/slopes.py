"""A slope that differs across the levels of a factor: many small interactions, none of which stands out alone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from orthostat.core.features import Features
from orthostat.core.rows import TINY, Array
from orthostat.numerics.basis import Basis, Piece
from orthostat.numerics.residuals import Residuals
from orthostat.targets.auto.likelihood import ShrunkenFit
from orthostat.targets.learner.metric import coordinates

# With fewer indicators, single pairs do as well. With more, the piece would cost too much.
FEWEST_INDICATORS = 6
MOST_INDICATORS = 150
# Variables whose slopes are tested.
MOST_SLOPES = 12
# Standard deviations above chance at which the piece is proposed: for the best of the single variables, and for the
# fit's own shapes, which are few. Then its prior odds, relative to a blind proposal.
LEAST_Z = 3.5
LEAST_FITTED_Z = 1.5
ODDS = 10
# The z^2 from which a piece is part of the fit's shape.
SHAPE_STRENGTH = 4

Function = Callable[[Features], Array]


@dataclass(frozen=True, eq=False)
class Slopes(Piece):
    """A function of its variables, which `name` tells from the others, times each of the `indicators`."""

    name: str
    along: Function
    indicators: Sequence[int]

    def __call__(self, x: Features) -> Array:
        return _indicators(x, self.indicators) * self.along(x)


def _indicators(x: Features, columns: Sequence[int]) -> Array:
    """For each column with two values, whether a row has the rarer one."""
    # The rarer value is the farther from the mean. The margin settles a tie.
    return np.array([np.abs(x.standardized(j) + 1e-6) > 1 for j in columns], float)


def _coordinate(j: int, x: Features) -> Array:
    return coordinates(x, [j])[0]


def _sum(basis: Basis, coef: Array, output: int, x: Features) -> Array:
    return basis.predict(coef, x)[:, output]


def _shape(x: Features, fit: ShrunkenFit, output: int, pieces: Sequence[Piece]) -> Function:
    """What these pieces add to the fit, standardized."""
    basis = Basis(fit.basis.outputs, pieces)
    coef = basis.carry(fit.basis, fit.coef)
    values = _sum(basis, coef, output, x)
    coef[output] -= values.mean()
    return partial(_sum, basis, coef / (values.std() + TINY), output)


def propose_slopes(
    x: Features, residuals: Residuals, fit: ShrunkenFit, output: int, pool: Sequence[int]
) -> list[Piece]:
    """Slopes by indicator where they stand out most from chance: in one variable of the pool, or along a shape that
    the fit has found in those variables. So each place can feel a common cycle to its own degree."""
    indicators = [j for j in sorted(pool) if len(x.columns[j].bins) == 2][:MOST_INDICATORS]
    variables = [j for j in pool if len(x.columns[j].bins) > 2][:MOST_SLOPES]
    if len(indicators) < FEWEST_INDICATORS or not variables:
        return []

    def piece(name: str, along: Function, used: Sequence[int]) -> Slopes:
        return Slopes(
            "slopes", output, tuple(used), name, along, indicators, spectrum=np.ones(len(indicators)), odds=ODDS
        )

    least_z = {piece(f"variable {j}", partial(_coordinate, j), [j]): LEAST_Z for j in variables}
    for name, pieces in _found_shapes(fit, output, variables).items():
        used = sorted({j for part in pieces for j in part.variables})
        least_z[piece(name, _shape(x, fit, output, pieces), used)] = LEAST_FITTED_Z
    taken = [earlier.name for earlier in fit.basis.pieces if isinstance(earlier, Slopes) and earlier.output == output]
    untried = [candidate for candidate in least_z if candidate.name not in taken]
    if not untried:
        return []

    inside = _indicators(x, indicators)
    along = np.array([candidate.along(x) for candidate in untried])
    variances = inside @ (along**2 * residuals.variance).T
    squares = (inside @ (along * residuals.pull).T) ** 2 / (variances + TINY)
    z = (squares - 1).sum(0) / np.sqrt(2 * len(indicators))
    margins = z - [least_z[candidate] for candidate in untried]
    return [untried[int(margins.argmax())]] if margins.max() > 0 else []


def _found_shapes(fit: ShrunkenFit, output: int, variables: Sequence[int]) -> Mapping[str, list[Piece]]:
    """The fit's clear pieces in these variables alone: all of them, and those that are not lines."""
    clear = [piece for piece, strength in zip(fit.basis.pieces, fit.strength) if strength > SHAPE_STRENGTH]
    own = [piece for piece in clear if piece.output == output and set(piece.variables) <= set(variables)]
    shared = [piece for piece in own if piece.kind != "slopes"]
    shapes = {"whole": shared, "bends": [piece for piece in shared if piece.kind != "line"]}
    return {name: pieces for name, pieces in shapes.items() if pieces}
