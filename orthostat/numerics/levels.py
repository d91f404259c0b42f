"""Effects of factors with many levels, without a dense column for each."""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from orthostat.core.features import Features, Problem
from orthostat.core.rows import TINY, Array
from orthostat.errors import OrthostatError
from orthostat.numerics.newton import constant, solve


class LevelRegression:
    """Weighted ridge regression on level indicators. `codes` has a column per factor, numbered across factors."""

    def __init__(self, codes: Array, count: int, weight: Array, ridge: Array | float = 0.0) -> None:
        n, factors = codes.shape
        self.dummies = sparse.csr_array((np.ones(codes.size), codes.ravel(), factors * np.arange(n + 1)), (n, count))
        self.weighted = (self.dummies * weight[:, None]).T.tocsr()
        self.normal = self.weighted @ self.dummies + sparse.diags_array(np.broadcast_to(ridge + 1e-12, count))
        self.preconditioner = sparse.diags_array(1 / self.normal.diagonal())

    def effects(self, values: Array) -> Array:
        tolerance = 1e-11 * np.linalg.norm(self.weighted @ np.abs(values))
        effects, unfinished = cg(
            self.normal, self.weighted @ values, rtol=0, atol=tolerance + TINY, M=self.preconditioner
        )
        if unfinished:
            raise OrthostatError("The fixed effects could not be separated. Absorb fewer factors.")
        return effects

    def within(self, values: Array) -> Array:
        """What the levels leave of `values`, or of each of its rows."""
        if values.ndim > 1:
            return np.array([self.within(row) for row in values])
        return values - self.dummies @ self.effects(values)


def series(x: Features, rich: bool) -> Array:
    """A row of ones, lines and, if `rich`, as many curves and products as the rows can carry."""
    rows = [np.ones(len(x)), *(x.standardized(j) for j in range(x.width))]
    room = min(len(x) // 20, 200) - len(rows) if rich else 0
    curved = [j for j, column in enumerate(x.columns) if len(column.bins) > 2]
    each = int(np.clip(room // 2 // max(len(curved), 1), 0, 6))
    rows += [row[x.code(j)] for j in curved for row in x.columns[j].smooth[0][:each]]
    pairs = list(combinations(range(x.width), 2))
    if len(pairs) > room // 2:
        pairs = list(combinations(curved, 2))
    if len(pairs) <= room // 2:
        rows += [x.position(a) * x.position(b) for a, b in pairs]
    return np.array(rows)


def within_slopes(levels: LevelRegression, design: Array, response: Array, weight: Array) -> Array:
    """Least squares of `response` on the rows of `design`, beside the levels."""
    within = levels.within(design) * weight
    ridge = np.diag(1e-9 * (design**2) @ weight)
    return solve(within @ design.T + ridge, within @ response)


def _ridge(codes: Array, count: int, residual: Array, weight: Array) -> Array:
    """Noise variance over level variance, by moments, for each factor's levels."""
    ridge = np.ones(count)
    for code in codes.T:
        sums, squares, mass, overlap = (
            np.bincount(code, values) for values in (weight * residual, (weight * residual) ** 2, weight, weight**2)
        )
        total = np.mean(weight * residual**2) + TINY
        between = (sums**2 - squares).sum() / max((mass**2 - overlap).sum(), TINY)
        ridge[code.min() : code.max() + 1] = max(total - between * weight.mean(), 0.01 * total) / max(
            between, 1e-6 * total
        )
    return ridge


def level_effects(problem: Problem, codes: Array, count: int, shrinkage: float) -> Array:
    """Each level's effect on the risk's index, beside lines in the features.

    `shrinkage` multiplies the ridge that would predict best.
    """
    risk, design = problem.risk, series(problem.x, rich=False)
    index = risk.index(np.tile(constant(problem), (len(problem), 1)))
    if risk.loading is not None:
        design = np.vstack([design, risk.loading.T[1:]])
    ridge: Array | float = 0.0
    for step in range(1 if risk.shape.quadratic else 3):
        curvature = np.maximum(risk.shape.curvature(index, risk.response), 1e-4)
        working = (index - risk.shape.slope(index, risk.response) / curvature)[:, 0]
        weight = (risk.weight * curvature)[:, 0]
        working -= (centre := np.average(working, weights=weight))
        if not step:
            pooled = solve((design * weight) @ design.T, design @ (weight * working)) @ design
            ridge = shrinkage * _ridge(codes, count, working - pooled, weight)
        levels = LevelRegression(codes, count, weight, ridge)
        fitted = within_slopes(levels, design, working, weight) @ design
        effects = levels.effects(working - fitted)
        index = (centre + fitted + levels.dummies @ effects)[:, None]
    return effects
