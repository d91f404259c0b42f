"""Effects of a factor's levels that differ by arm.

    effect of level l in arm a = shared_l + intercept_a + slope_a shared_l + d_la,    d_la ~ N(0, variance)

Everything but `shared` is estimated from differences between the arms within a level, which the level cannot confound.
The slopes let a level with no rows in one arm borrow from its other arms.
"""

import numpy as np

from orthostat.core.rows import TINY, Array
from orthostat.numerics.residuals import Residuals


def _centred(values: Array, weights: Array) -> Array:
    """Values of shape (levels, arms, ...), less each level's mean under weights of shape (levels, arms)."""
    shares = weights / (weights.sum(1, keepdims=True) + TINY)
    return values - np.einsum("la,la...->l...", shares, values)[:, None]


def _proportional(means: Array, mass: Array, shared: Array) -> Array:
    """The intercepts' and slopes' part, by least squares within levels. All but `shared` are levels by arms."""
    arms = mass.shape[1]
    shares = mass / (mass.sum(1, keepdims=True) + TINY)
    terms = np.column_stack([np.ones(len(shared)), shared / (shared.std() + TINY)])
    # A level's Gram matrix of arm indicators, once they are centred, is diag(mass) - mass shares'.
    gram = -np.einsum("la,lb,li,lj->aibj", mass, shares, terms, terms, optimize=True)
    gram += np.einsum("la,ab,li,lj->aibj", mass, np.eye(arms), terms, terms, optimize=True)
    # The ridge is one typical cell's worth, so that an arm seen in few levels gets no wild slope.
    gram = gram.reshape(2 * arms, -1) + (mass.mean() + TINY) * np.eye(2 * arms)
    score = (mass * _centred(means, mass)).T @ terms
    return terms @ np.linalg.solve(gram, score.ravel()).reshape(arms, 2).T


def arm_deviations(residuals: Residuals, level: Array, arm: Array, arms: int, shared: Array, shrinkage: float) -> Array:
    """What each arm adds to each level's `shared` effect, levels by arms, from the residuals of a fit that has those.

    `shrinkage` multiplies the penalty on d that would predict best.
    """
    cells = level * arms + arm
    pull = np.bincount(cells, residuals.pull, len(shared) * arms).reshape(-1, arms)
    mass = np.bincount(cells, residuals.curvature, pull.size).reshape(pull.shape)
    means = pull / (mass + TINY)
    proportional = _centred(_proportional(means, mass, shared), mass)
    left = _centred(means, mass) - proportional

    # Analysis of variance: the cells' spread within levels, less what the spread within cells accounts for.
    filled = np.count_nonzero(mass)
    within = residuals.pull - residuals.curvature * means[level, arm]
    noise = (within @ within) / (mass.sum() + TINY) * len(level) / max(len(level) - filled, 1)
    excess = (mass * left**2).sum() - noise * (filled - np.count_nonzero(mass.sum(1)))
    exposure = mass.sum() - ((mass**2).sum(1) / (mass.sum(1) + TINY)).sum()
    if excess <= 0 or exposure <= 1e-9 * mass.sum() or not noise > 0:
        return proportional
    penalty = shrinkage * noise * exposure / excess
    kept = mass / (mass + penalty)
    # The level's own mean is free, so it is the cells' mean weighted by how well each is known.
    deviations = _centred(left, kept)
    return proportional + left - (1 - kept) * deviations
