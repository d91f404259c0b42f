"""Make one side of a comparison stand for another: tilt its weights, and regress for what imbalance is left."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from orthostat.core.rows import TINY, Array, group_sums
from orthostat.designs.did.adjustment import REACH, Adjustment
from orthostat.designs.did.layout import Side
from orthostat.numerics.newton import solve

# The tilt is found on at most about this many rows. The regression, on all of them, makes up the difference.
TILTING_ROWS = 5000
NEWTON_STEPS = 30
# With about this many rows on a side, the tilt is halved: uneven weights would cost more than they could mend.
FEW_ROWS = 20
# How much the curves may explain together, relative to the noise. Each is equally likely beforehand.
CURVE_SIGNALS = 4.0 ** np.arange(-4, 3)
# No residual is taken to have kept less of its variance than this.
LEAST_KEPT = 0.05


class Reweighting(NamedTuple):
    """One side, standing in for another.

    Attributes:
        weight: Each row's weight in the counterfactual. They sum to 1.
        level: That counterfactual, in each period.
        slopes: On the regressors, regressors by periods.
        residual: Rows by periods, with a mean of zero under those weights.
        kept: The share of each row's noise variance that is left in its residual, times the noise's share of
            the counterfactual's error.
    """

    weight: Array
    level: Array
    slopes: Array
    residual: Array
    kept: Array


def effective_size(weight: Array) -> float:
    return float(weight.sum() ** 2 / (weight**2).sum())


def _tilted(weight: Array, index: Array) -> Array:
    shares = weight * np.exp(index - index.max())
    return shares / shares.sum()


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


def tilt(adjustment: Adjustment, side: Side, target: Side) -> Array:
    """The side's weights times exp(linear index), summing to 1, such that its means approach the target's.

    The factors are the odds of being treated. A normal prior on the slopes keeps them near even where rows are few.
    """
    own = adjustment.tilting(side)
    if not len(own):
        return side.weight / side.weight.sum()
    scale = np.maximum(own.std(1, keepdims=True), 1)
    wanted = np.clip(adjustment.tilting(target) / scale, -REACH, REACH) @ target.weight / target.weight.sum()
    gaps = np.clip(own / scale, -REACH, REACH) - wanted[:, None]
    noise = 1 / effective_size(target.weight) + 1 / effective_size(side.weight)
    penalty = adjustment.tilt_precision() * noise + (FEW_ROWS * noise) ** 2
    stride = -(-len(side.rows) // TILTING_ROWS)
    return _tilted(side.weight, _tilt_slopes(gaps[:, ::stride], side.weight[::stride], penalty) @ gaps)


def _curve_penalty(design: Array, shares: Array, values: Array, penalty: Array) -> Array:
    """For the regressors after those that `penalty` covers: the inverse of their posterior mean prior variance."""
    plain, curves = np.split(design, [len(penalty)])
    if not len(curves):
        return np.zeros(0)
    rows = effective_size(shares)
    both = np.vstack([curves, values.T])
    both = both - solve((plain * shares) @ plain.T + np.diag(penalty), (plain * shares) @ both.T).T @ plain
    curves, values = np.split(both, [len(curves)])
    variances, axes = np.linalg.eigh((curves * shares) @ curves.T)
    projections = axes.T @ (curves * shares) @ values.T

    penalties = len(curves) / (rows * CURVE_SIGNALS[:, None])
    unexplained = values**2 @ shares - (1 / (variances + penalties)) @ projections**2
    # The periods' changes share most of their noise, so together they count as one.
    fit = np.log(np.maximum(unexplained, TINY)).mean(1)
    evidence = -max(rows - len(plain), 1) / 2 * fit - np.log1p(np.maximum(variances, 0) / penalties).sum(1) / 2
    return np.full(len(curves), np.exp(softmax(evidence) @ np.log(penalties[:, 0])))


def _kept(design: Array, smoother: Array, own: Array) -> Array:
    """The variance of each row's residual, if each column of `smoother` answers to a shock of unit variance.

    `own` is the column of each row's own shock.
    """
    leverage = np.einsum("pn,pn->n", design, own)
    fit_variance = np.einsum("pn,pn->n", design, smoother @ smoother.T @ design)
    return np.maximum(1 - 2 * leverage + fit_variance, LEAST_KEPT)


def reweight(adjustment: Adjustment, side: Side, target: Side, cluster: Array | None) -> Reweighting:
    """Regress the side's values on the regressors, under the tilt, and read the fit at the target's mean.

    That is the doubly robust estimate, and is a weighted mean of the values. `cluster` labels the side's rows.
    """
    shares = tilt(adjustment, side, target)
    wanted = adjustment.regressors(target) @ target.weight / target.weight.sum()
    design = np.vstack([np.ones(len(shares)), adjustment.regressors(side) - wanted[:, None]])
    penalty = np.append(0, adjustment.penalty(effective_size(shares)))
    penalty = np.append(penalty, _curve_penalty(design, shares, side.values, penalty))
    weighted = design * shares
    # Coefficients by rows: how each coefficient answers to each row's value.
    smoother = solve(weighted @ design.T + np.diag(penalty), np.eye(len(design))) @ weighted
    coef = smoother @ side.values
    weight = smoother[0]
    # Differences between groups are taken out here even if they did not set the slopes, as they are from the treated.
    residual = side.values - adjustment.regressors(side._replace(within=None)).T @ coef[1:]
    residual -= weight @ residual

    kept = _kept(design, smoother, smoother)
    if cluster is not None:
        # The fit takes more out of a shock to a whole cluster than out of one row's.
        by_cluster = group_sums(smoother.T, cluster, cluster.max() + 1).T
        kept = np.minimum(kept, _kept(design, by_cluster, by_cluster[:, cluster]))
    # Shrunken slopes leave some imbalance unadjusted. Their prior says how large an error that is, beside the noise's.
    shrunk = penalty > 0
    of_imbalance = (design[shrunk] @ weight) ** 2 @ (1 / penalty[shrunk]) / effective_size(shares)
    noise_share = weight @ weight / (weight @ weight + of_imbalance)
    return Reweighting(weight, coef[0], coef[1:], residual, kept * noise_share)
