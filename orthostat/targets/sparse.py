"""Best-subset selection.

On an expansion with Hessian H and target c, the terms S lower the risk by half of their gain, c_S' H_SS^-1 c_S.
"""

from dataclasses import dataclass
from itertools import combinations
from math import comb

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.rows import Array, Rows, subsample
from orthostat.errors import require_count
from orthostat.numerics.basis import Basis
from orthostat.numerics.newton import Quadratic, solve
from orthostat.targets.base import Expansion, Predictor, Target
from orthostat.targets.complexity import Complexity, from_capacity
from orthostat.targets.linear import lines
from orthostat.targets.selection import TUNING_ROWS, held_out_losses, minimize_selecting, tuning_centre

# The most subsets that are enumerated: in a fit, and at each size in each fold while tuning.
EXHAUSTIVE_SUBSETS = 20_000
TUNING_SUBSETS = 500
# The sizes that are tried go up to this, or as far as leaves this many rows for each term.
MOST_TERMS = 30
ROWS_PER_TERM = 10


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
        centre = tuning_centre(problem, basis)
        width = len(basis.pieces)
        size = _tuned_size(problem, basis, centre, seed) if self.size is None else min(self.size, width)
        sizes = range(size, size + 1)
        coef = minimize_selecting(rows, basis, centre, lambda quadratic: best_subsets(quadratic, sizes)[0])
        search = "exact search" if comb(width, size) <= EXHAUSTIVE_SUBSETS else "swap search"
        return Expansion(basis, coef, note=f"{size} of {width} terms, by {search}")

    def complexity(self, predictor: Predictor, rows: Rows[Problem], seed: int) -> Complexity:
        assert isinstance(predictor, Expansion)
        size = predictor.dimension
        capacity = size * (1 + np.log(max(predictor.basis.size, 2) / size))
        return from_capacity(size, capacity, "s log(e d / s)", rows.size)


def _tuned_size(problem: Problem, basis: Basis, centre: Array, seed: int) -> int:
    """The smallest size whose held-out loss is within a standard error of the least."""
    sizes = range(min(len(basis.pieces), MOST_TERMS, len(problem) // ROWS_PER_TERM) + 1)

    def path(quadratic: Quadratic, n: float) -> Array:
        return best_subsets(quadratic, sizes, TUNING_SUBSETS)

    losses = held_out_losses(problem, basis, centre, path, seed)
    excess = losses - losses[:, [losses.sum(0).argmin()]]
    standard_error = excess.std(0) / np.sqrt(len(losses))
    return int(np.argmax(excess.mean(0) <= standard_error))


def best_subsets(quadratic: Quadratic, sizes: range, most: int = EXHAUSTIVE_SUBSETS) -> Array:
    """The best slopes of each size, a row each: by enumeration up to `most` subsets, and by swaps beyond."""
    hessian = quadratic.hessian
    target = quadratic.target
    path = np.zeros((len(sizes), len(target)))
    chosen: list[int] = []
    for slopes, size in zip(path, sizes):
        if not size:
            continue
        if comb(len(target), size) <= most:
            chosen = _by_enumeration(hessian, target, size)
        else:
            chosen = _by_swaps(hessian, target, size, chosen)
        slopes[chosen] = solve(hessian[np.ix_(chosen, chosen)], target[chosen])
    return path


def _by_enumeration(hessian: Array, target: Array, size: int) -> list[int]:
    subsets = np.array(list(combinations(range(len(target)), size)))
    blocks = hessian[subsets[:, :, None], subsets[:, None, :]] + np.eye(size) * 1e-12 * hessian.max()
    slopes = np.linalg.solve(blocks, target[subsets][..., None])[..., 0]
    gains = (slopes * target[subsets]).sum(1)
    return list(subsets[gains.argmax()])


def _by_swaps(hessian: Array, target: Array, size: int, start: list[int]) -> list[int]:
    """Add the best terms to `start`, then offer each one's place to the others until none is taken."""
    chosen = list(start)
    while len(chosen) < size:
        chosen.append(int(_gains(hessian, target, chosen).argmax()))
    unchanged = 0
    while unchanged < size:
        dropped = chosen.pop(0)
        gains = _gains(hessian, target, chosen)
        if gains.max() > gains[dropped] * (1 + 1e-9):
            chosen.append(int(gains.argmax()))
            unchanged = 0
        else:
            chosen.append(dropped)
            unchanged += 1
    return chosen


def _gains(hessian: Array, target: Array, chosen: list[int]) -> Array:
    """The gain of the chosen terms together with each other term."""
    block = hessian[np.ix_(chosen, chosen)]
    projection = solve(block, hessian[chosen])
    new_target = target - target[chosen] @ projection
    new_curvature = np.diag(hessian) - (hessian[chosen] * projection).sum(0)
    is_new = new_curvature > 1e-10 * np.diag(hessian)
    extra = new_target**2 / np.where(is_new, new_curvature, np.inf)
    extra[chosen] = -np.inf
    return target[chosen] @ solve(block, target[chosen]) + extra
