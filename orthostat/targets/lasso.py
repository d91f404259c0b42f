"""The Lasso, by least angle regression on each expansion of the risk."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.rows import Array, Rows, subsample
from orthostat.errors import OrthostatError
from orthostat.numerics.basis import Basis, Line
from orthostat.numerics.newton import Quadratic, expand, initial, newton
from orthostat.state import warning_filter
from orthostat.targets.base import Expansion, Predictor, Target
from orthostat.targets.complexity import MEASURING_ROWS, Complexity, from_capacity
from orthostat.targets.linear import lines
from orthostat.targets.selection import TUNING_ROWS, held_out_losses, minimize_selecting, tuning_centre

# The penalties that are tried, as shares of the least that keeps no term.
GRID_SIZE = 50
GRID_TOP = 1.2
GRID_BOTTOM = 1e-4
# With no more than this many rows for each term, small penalties only overfit and are slow, so the grid ends sooner.
WIDE_ROWS_PER_TERM = 5
WIDE_GRID_BOTTOM = 2e-2
# A path is followed for a step for each two rows, within these limits.
FEWEST_PATH_STEPS = 20
MOST_PATH_STEPS = 2000

# LARS warns when it skips a term that repeats others, or ends once rounding is all that is left. Both are right here.
_degenerate_path = warning_filter("ignore", UserWarning, "Regressors in active set degenerate|Early stopping the lars")


@dataclass(frozen=True)
class Lasso(Target):
    """Minimize the mean loss + penalty * |coefficients|_1, with each term scaled to unit standard deviation.

    Args:
        penalty: By default, the one with the least held-out loss.
        radius: Instead of a penalty, a bound on that norm.
    """

    penalty: float | None = None
    radius: float | None = None
    name = "lasso"
    parametric = True
    selects = True
    distributable = True

    def __post_init__(self) -> None:
        given = [value for value in (self.penalty, self.radius) if value is not None]
        if len(given) > 1 or not all(value > 0 for value in given):
            raise OrthostatError("Give Lasso a positive `penalty` or a positive `radius`, or neither.")

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = subsample(rows.held, TUNING_ROWS, seed)
        basis = lines(problem, self.name)
        if not basis.pieces:
            return Expansion(basis, newton(rows, basis, initial(problem, basis))[0])
        centre = tuning_centre(problem, basis)
        penalty = self.penalty
        if penalty is None and self.radius is None:
            # The best penalty falls like the root of the number of rows.
            penalty = _tuned_penalty(problem, basis, centre, seed) * np.sqrt(len(problem) / rows.size)

        def propose(quadratic: Quadratic) -> Array:
            if penalty is not None:
                return _slopes_at(np.array([penalty]), quadratic, rows.size)[0]
            _, slopes = _knots(quadratic, rows.size, 0)
            norms = np.abs(slopes).sum(1)
            return _interpolate(np.array([self.radius]), norms, slopes)[0]

        coef = minimize_selecting(rows, basis, centre, propose)
        setting = f"l1 radius {self.radius:.3g}" if penalty is None else f"penalty {penalty:.3g}"
        return Expansion(basis, coef, note=f"{np.count_nonzero(coef[basis.outputs :])} terms kept; {setting}")

    def complexity(self, predictor: Predictor, rows: Rows[Problem], seed: int) -> Complexity:
        assert isinstance(predictor, Expansion)
        pieces = zip(predictor.basis.all_pieces, predictor.coef)
        chosen = {piece.variables for piece, coef in pieces if coef and piece.variables}
        x = subsample(rows.held, MEASURING_ROWS).x
        values = Basis(1, [Line("line", 0, variables) for variables in chosen])(x)
        eigenvalue = max(np.linalg.eigvalsh(values @ values.T / len(x))[0], 1e-6)
        capacity = predictor.dimension * np.log(max(predictor.basis.size, 2)) / eigenvalue
        return from_capacity(predictor.dimension, capacity, "s log(d) / restricted eigenvalue", rows.size)


def _tuned_penalty(problem: Problem, basis: Basis, centre: Array, seed: int) -> float:
    """The penalty on a grid with the least held-out loss."""
    keeps_none = np.abs(expand(Rows(problem), basis, centre).target).max() / len(problem)
    bottom = GRID_BOTTOM if len(problem) > WIDE_ROWS_PER_TERM * basis.size else WIDE_GRID_BOTTOM
    grid = keeps_none * np.geomspace(GRID_TOP, bottom, GRID_SIZE)
    losses = held_out_losses(problem, basis, centre, partial(_slopes_at, grid), seed)
    return grid[losses.sum(0).argmin()]


def _slopes_at(penalties: Array, quadratic: Quadratic, n: float) -> Array:
    """The slopes at each penalty, a row each, for an expansion that sums n rows."""
    knots, slopes = _knots(quadratic, n, penalties.min())
    return _interpolate(-penalties, -knots, slopes)


def _knots(quadratic: Quadratic, n: float, smallest: float) -> tuple[Array, Array]:
    """The path is linear between these falling penalties on the mean loss, with these rows of slopes."""
    from sklearn.linear_model import lars_path_gram

    # LARS has absolute tolerances, so it gets the problem at unit scale.
    target_unit = np.abs(quadratic.target).max() or 1.0
    hessian_unit = np.diag(quadratic.hessian).max() or 1.0
    # Terms leave a path as well as enter it.
    whole_path = 2 * len(quadratic.target) + 10
    with _degenerate_path:
        penalties, _, slopes = lars_path_gram(
            quadratic.target / target_unit,
            quadratic.hessian / hessian_unit,
            n_samples=1,
            method="lasso",
            alpha_min=smallest * n / target_unit,
            max_iter=int(min(whole_path, np.clip(n / 2, FEWEST_PATH_STEPS, MOST_PATH_STEPS))),
        )
    return penalties * target_unit / n, slopes.T * target_unit / hessian_unit


def _interpolate(positions: Array, knots: Array, slopes: Array) -> Array:
    """Rows of `slopes`, given at rising `knots`, at other positions. Beyond the ends they stay as they are."""
    place = np.interp(positions, knots, np.arange(len(knots)))
    below = place.astype(int)
    above = np.minimum(below + 1, len(knots) - 1)
    share = (place - below)[:, None]
    return (1 - share) * slopes[below] + share * slopes[above]
