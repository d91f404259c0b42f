"""Linear classes that select terms: the Lasso, and at most s terms."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from math import comb

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.rows import Array, Rows, subsample
from orthostat.errors import OrthostatError, require_count
from orthostat.numerics.basis import Basis, Line
from orthostat.numerics.newton import Quadratic, expand, initial, newton, solve
from orthostat.targets.auto.likelihood import fit_shrunken
from orthostat.targets.base import Expansion, Predictor, Target
from orthostat.targets.complexity import MEASURING_ROWS, Complexity, from_capacity
from orthostat.targets.linear import lines

TUNING_ROWS = 200_000
EXHAUSTIVE_SUBSETS = 20_000
MOST_TERMS = 30

Path = Callable[[Quadratic, float], Array]


def _held_out(problem: Problem, basis: Basis, centre: Array, path: Path, seed: int) -> Array:
    """The loss of each fit on a path of slopes, by fold, with whole clusters held out."""
    labels = problem.inner_folds(5, seed)
    folds = [problem[labels == k] for k in np.unique(labels)]
    parts = [expand(Rows(fold), basis, centre) for fold in folds]
    hessian, score = sum(part.full_hessian for part in parts), sum(part.score for part in parts)
    losses = []
    for fold, part in zip(folds, parts):
        rest = Quadratic(hessian - part.full_hessian, score - part.score, centre, basis.outputs)
        fits = [rest.complete(slopes) for slopes in path(rest, len(problem) - len(fold))]
        if problem.risk.shape.quadratic:
            losses.append([part.change(coef) for coef in fits])
        else:
            values = basis(fold.x)
            losses.append([fold.risk.value(basis.combine(coef, values)).sum() for coef in fits])
    return np.array(losses)


def _centre(problem: Problem, basis: Basis) -> Array:
    """A point near enough to the solution for the expansion there to guide the tuning."""
    start = initial(problem, basis)
    return start if problem.risk.shape.quadratic else fit_shrunken(subsample(problem, 20_000), basis, start).coef


def _knots(quadratic: Quadratic, size: float, smallest: float) -> tuple[Array, Array]:
    """The Lasso path is linear between these penalties on the mean loss, with these slopes."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import lars_path_gram

    # LARS has absolute tolerances, so it gets the problem at unit scale.
    pull, bend = np.abs(quadratic.target).max() or 1.0, np.diag(quadratic.hessian).max() or 1.0
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        penalties, _, slopes = lars_path_gram(
            quadratic.target / pull,
            quadratic.hessian / bend,
            n_samples=1,
            method="lasso",
            alpha_min=smallest * size / pull,
            max_iter=int(min(2 * len(quadratic.target) + 10, max(size / 2, 20), 2000)),
        )
    return penalties * pull / size, slopes.T * pull / bend


def _interpolate(positions: Array, knots: Array, slopes: Array) -> Array:
    place = np.interp(positions, knots, np.arange(len(knots)))
    below = place.astype(int)
    above, share = np.minimum(below + 1, len(knots) - 1), (place - below)[:, None]
    return (1 - share) * slopes[below] + share * slopes[above]


def _lasso_path(penalties: Array, quadratic: Quadratic, size: float) -> Array:
    knots, slopes = _knots(quadratic, size, penalties.min())
    return _interpolate(-penalties, -knots, slopes)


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
        centre, penalty = _centre(problem, basis), self.penalty
        if penalty is None and self.radius is None:
            largest = np.abs(expand(Rows(problem), basis, centre).target).max() / len(problem)
            grid = largest * np.geomspace(1.2, 1e-4 if len(problem) > 5 * basis.size else 2e-2, 50)
            best = _held_out(problem, basis, centre, partial(_lasso_path, grid), seed).sum(0).argmin()
            penalty = grid[best] * np.sqrt(len(problem) / rows.size)

        def propose(quadratic: Quadratic) -> Array:
            if penalty is not None:
                return _lasso_path(np.array([penalty]), quadratic, rows.size)[0]
            slopes = _knots(quadratic, rows.size, 0)[1]
            return _interpolate(np.array([self.radius]), np.abs(slopes).sum(1), slopes)[0]

        coef = _select(rows, basis, centre, propose)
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


def _select(rows: Rows[Problem], basis: Basis, centre: Array, propose: Callable[[Quadratic], Array]) -> Array:
    # A damped step leaves traces of dropped terms, so the last proposal itself is the answer.
    quadratic = newton(rows, basis, centre, propose, tolerance=1e-9)[1]
    return quadratic.complete(propose(quadratic))


def _gains(hessian: Array, target: Array, chosen: list[int]) -> Array:
    """Twice the fall in the loss from the chosen terms together with each other term."""
    projection = solve(hessian[np.ix_(chosen, chosen)], hessian[chosen])
    left = np.diag(hessian) - (hessian[chosen] * projection).sum(0)
    extra = (target - target[chosen] @ projection) ** 2 / np.where(left > 1e-10 * np.diag(hessian), left, np.inf)
    extra[chosen] = -np.inf
    return target[chosen] @ solve(hessian[np.ix_(chosen, chosen)], target[chosen]) + extra


def best_subsets(quadratic: Quadratic, sizes: range, most: int = EXHAUSTIVE_SUBSETS) -> Array:
    """The best slopes of each size: by enumeration where that is cheap, otherwise by adding and swapping terms."""
    hessian, target, width = quadratic.hessian, quadratic.target, len(quadratic.target)
    path, chosen = np.zeros((len(sizes), width)), []  # type: tuple[Array, list[int]]
    for row, size in zip(path, sizes):
        if size and comb(width, size) <= most:
            subsets = np.array(list(combinations(range(width), size)))
            blocks = hessian[subsets[:, :, None], subsets[:, None, :]] + np.eye(size) * 1e-12 * hessian.max()
            gains = (np.linalg.solve(blocks, target[subsets][..., None])[..., 0] * target[subsets]).sum(1)
            chosen = list(subsets[gains.argmax()])
        elif size:
            while len(chosen) < size:
                chosen.append(int(_gains(hessian, target, chosen).argmax()))
            unchanged = 0
            while unchanged < size:
                dropped = chosen.pop(0)
                gains = _gains(hessian, target, chosen)
                better = gains.max() > gains[dropped] * (1 + 1e-9)
                chosen.append(int(gains.argmax()) if better else dropped)
                unchanged = 0 if better else unchanged + 1
        row[chosen] = solve(hessian[np.ix_(chosen, chosen)], target[chosen])
    return path


@dataclass(frozen=True)
class Sparse(Target):
    """Minimize the risk over linear functions of at most `size` terms.

    Args:
        size: By default, the smallest of up to 30 whose held-out loss is within a standard error of the least.
    """

    size: int | None = None
    name = "sparse"
    parametric = True
    selects = True
    distributable = True

    def __post_init__(self) -> None:
        if self.size is not None:
            require_count("size", self.size, 0)

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = subsample(rows.held, TUNING_ROWS, seed)
        basis = lines(problem, self.name)
        centre, width, size = _centre(problem, basis), len(basis.pieces), self.size
        if size is None:
            sizes = range(min(width, MOST_TERMS, len(problem) // 10) + 1)
            losses = _held_out(problem, basis, centre, lambda quadratic, _: best_subsets(quadratic, sizes, 500), seed)
            excess = losses - losses[:, [losses.sum(0).argmin()]]
            size = int(np.argmax(excess.mean(0) <= excess.std(0) / np.sqrt(len(losses))))
        size = min(size, width)
        coef = _select(rows, basis, centre, lambda quadratic: best_subsets(quadratic, range(size, size + 1))[0])
        search = "exact search" if comb(width, size) <= EXHAUSTIVE_SUBSETS else "swap search"
        return Expansion(basis, coef, note=f"{size} of {width} terms, by {search}")

    def complexity(self, predictor: Predictor, rows: Rows[Problem], seed: int) -> Complexity:
        assert isinstance(predictor, Expansion)
        size = predictor.dimension
        capacity = size * (1 + np.log(max(predictor.basis.size, 2) / size))
        return from_capacity(size, capacity, "s log(e d / s)", rows.size)
