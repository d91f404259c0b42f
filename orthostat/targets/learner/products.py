"""Interactions of three or four variables, which need leave no trace in fewer."""

import numpy as np

from orthostat.core.features import BINS, Features
from orthostat.core.rows import Array
from orthostat.numerics.basis import Piece, Products
from orthostat.numerics.residuals import Residuals

# The slope at the centre of a soft step, per standard deviation.
SOFT_SLOPE = 1.5
# Prior odds, relative to a piece proposed blindly. A probe has already paid for the search.
ODDS = 10


def propose_products(x: Features, residuals: Residuals, output: int, variables: tuple[int, ...]) -> list[Piece]:
    """The products of a line, of a soft step and of a hard step in each of the variables."""
    lines = [x.columns[j].position for j in variables]
    soft = [np.tanh(SOFT_SLOPE * line) for line in lines]
    hard = _hard_steps(x, residuals, variables, soft)
    shapes = [tuple(table[None] for table in tables) for tables in (lines, soft, hard)]
    return [Products("product", output, variables, tables, odds=ODDS) for tables in shapes]


def _hard_steps(x: Features, residuals: Residuals, variables: tuple[int, ...], start: list[Array]) -> list[Array]:
    """Tables of -1 and 1 by rank. Twice over, each cut is moved to where it fits best given the others."""
    steps = dict(zip(variables, start))
    for j in 2 * variables:
        others = np.prod([steps[other][x.code(other)] for other in variables if other != j], axis=0)
        below = np.bincount(x.code(j), residuals.pull * others, BINS).cumsum()
        cut = np.abs(below[-1] - 2 * below).argmax()
        steps[j] = np.where(np.arange(BINS) > cut, 1.0, -1.0)
    return list(steps.values())
