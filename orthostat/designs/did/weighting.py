"""Make one side of a comparison stand for the treated: tilt its weights, and regress for what imbalance is left."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orthostat.core.rows import Array
from orthostat.designs.did.layout import Side
from orthostat.numerics.newton import solve

# An outlying value counts in the tilt as if it were this many standard deviations out.
REACH = 3.0
# The tilt is found on at most about this many rows. The regression, on all of them, makes up the difference.
TILTING_ROWS = 5000
NEWTON_STEPS = 30
# With about this many rows on a side, the tilt is halved: uneven weights would cost more than they could mend.
FEW_ROWS = 20
# No residual is taken to have kept less of its variance than this.
LEAST_KEPT = 0.05


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The features that a cohort's comparisons adjust for, each kind by n.

    Attributes:
        lines: The covariates, standardized.
        trends: The learners' out-of-fold trends, in units of the noise about them.
        odds: The learners' out-of-fold log odds of adopting.
    """

    lines: Array
    trends: Array
    odds: Array

    def tilting(self, rows: Array) -> Array:
        return np.vstack([self.lines[:, rows], self.trends[:, rows], self.odds[:, rows]])

    def regressors(self, rows: Array) -> Array:
        return np.vstack([self.trends.take(rows, 1), self.lines.take(rows, 1)])


class Reweighting(NamedTuple):
    """One side, standing in for the treated.

    Attributes:
        weight: Each row's weight in the counterfactual. They sum to 1.
        residual: Rows by periods, with a mean of zero under those weights.
        kept: The share of each row's noise variance that is left in its residual.
        slopes: On the regressors, regressors by periods.
        predicted: The fit for the treated rows, rows by periods.
    """

    weight: Array
    residual: Array
    kept: Array
    slopes: Array
    predicted: Array


def effective_size(weight: Array) -> float:
    return float(weight.sum() ** 2 / (weight**2).sum())


def _tilt_slopes(gaps: Array, weight: Array, penalty: Array) -> Array:
    """Minimize log sum weight exp(slopes' gaps) + sum penalty slopes^2 / 2, where `gaps` is features by rows."""

    def objective(slopes: Array) -> float:
        index = slopes @ gaps
        top = index.max()
        return top + np.log(weight @ np.exp(index - top)) + penalty @ slopes**2 / 2

    slopes = np.zeros(len(gaps))
    for _ in range(NEWTON_STEPS):
        shares = _tilted(weight, slopes @ gaps)
        mean = gaps @ shares
        gradient = mean + penalty * slopes
        hessian = (gaps * shares) @ gaps.T - np.outer(mean, mean) + np.diag(penalty)
        step = np.linalg.solve(hessian, gradient)
        if step @ gradient < 1e-4:
            return slopes - step
        current = objective(slopes)
        while objective(slopes - step) > current:
            step /= 2
        slopes -= step
    return slopes


def _tilted(weight: Array, index: Array) -> Array:
    shares = weight * np.exp(index - index.max())
    return shares / shares.sum()


def tilt(adjustment: Adjustment, treated: Side, side: Side) -> Array:
    """The side's weights times exp(linear index), summing to 1, such that its means approach the treated's.

    They are the odds of being treated. A normal prior on the slopes keeps them near even where rows are few.
    """
    lines = len(adjustment.lines)
    own = adjustment.tilting(side.rows)
    if not len(own):
        return side.weight / side.weight.sum()
    scale = np.maximum(own.std(1, keepdims=True), 1)
    target = np.clip(adjustment.tilting(treated.rows) / scale, -REACH, REACH) @ treated.weight / treated.weight.sum()
    gaps = np.clip(own / scale, -REACH, REACH) - target[:, None]
    # The lines share one unit of prior variance in the log odds, and each learned index has one of its own.
    precision = np.where(np.arange(len(own)) < lines, lines, 1)
    noise = 1 / effective_size(treated.weight) + 1 / effective_size(side.weight)
    penalty = precision * noise + (FEW_ROWS * noise) ** 2
    stride = -(-len(side.rows) // TILTING_ROWS)
    return _tilted(side.weight, _tilt_slopes(gaps[:, ::stride], side.weight[::stride], penalty) @ gaps)


def reweight(adjustment: Adjustment, treated: Side, side: Side) -> Reweighting:
    """Regress the side's values on the trends and lines, under the tilt, and read the fit at the treated's mean.

    That is the doubly robust estimate, and is linear in the values. The lines are shrunk only as their number nears
    the rows'. A trend is shrunk if it barely stands out from the noise, so that a chance fit adds none.
    """
    shares = tilt(adjustment, treated, side)
    treated_features = adjustment.regressors(treated.rows)
    target = treated_features @ treated.weight / treated.weight.sum()
    design = np.vstack([np.ones(len(shares)), adjustment.regressors(side.rows) - target[:, None]])
    rows = effective_size(shares)
    lines = len(adjustment.lines)
    penalty = np.concatenate([[0], np.full(len(adjustment.trends), 1 / rows), np.full(lines, (lines / rows) ** 2 / 4)])
    weighted = design * shares
    # Coefficients by rows: how each coefficient answers to each row's value.
    smoother = solve(weighted @ design.T + np.diag(penalty), np.eye(len(design))) @ weighted
    coef = smoother @ side.values
    weight = smoother[0]
    residual = side.values - design.T @ coef
    residual -= weight @ residual

    leverage = np.einsum("pn,pn->n", design, smoother)
    fit_variance = np.einsum("pn,pn->n", design, smoother @ smoother.T @ design)
    kept = np.maximum(1 - 2 * leverage + fit_variance, LEAST_KEPT)
    predicted = coef[0] + (treated_features.T - target) @ coef[1:]
    return Reweighting(weight, residual, kept, coef[1:], predicted)
