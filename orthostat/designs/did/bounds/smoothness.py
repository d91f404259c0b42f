"""Smoothness: the violation's slope changes by at most M from one period to the next.

An estimator has bounded bias only if it removes every linear trend. Those that do are

    b - h s + Σ x_j c_j,

where b is the mean of coefficients that lie on average h periods after the reference, s is the placebos' last slope and
c_j is the change in their slope at placebo j. The worst bias is M (B + Σ g_j |x_j|), where B is the mean of t(t + 1)/2
over the effects' times t, and g_j = 1; both grow if times are skipped. The fixed-length interval is the estimate plus
or minus a quantile of |N(worst bias, variance)|, with the x that makes it shortest.
"""

import numpy as np
from scipy import special
from scipy.optimize import brentq, nnls

from orthostat.core.rows import Array
from orthostat.designs.did.bounds.study import EventStudy, Interval, widening
from orthostat.inference.estimates import Estimates

# Weights tuned on an estimated covariance fit its noise; on a singular one they find an estimator with no variance.
# So each free weight needs this many degrees of freedom, which keeps the allowance for tuning near a tenth at most.
DEGREES_PER_WEIGHT = 10
# At the usual levels, the shortest interval prices squared bias at about the variance or less.
HIGHEST_PRICE = 10.0


class Smoothness:
    def __init__(self, study: EventStudy, level: float) -> None:
        self.study = study
        self.level = level
        placebos = _affordable_placebos(study)
        slopes = study.slopes(placebos)
        gaps = np.diff(study.times[placebos], append=0)
        self.extrapolation = study.target - study.horizon * slopes[-1]
        self.bends = np.diff(slopes, axis=0)
        # A slope over a gap is an average of slopes, which may bend in the periods between.
        self.least_bias = study.target @ (study.times * (study.times + gaps[-1])) / 2
        self.bend_bias = (gaps[:-1] + gaps[1:]) / 2
        values, vectors = np.linalg.eigh(study.coefficients.covariance / study.scale**2)
        self.root = (vectors * np.sqrt(np.maximum(values, 0))).T
        self.slight = float(study.std_error(study.combine(study.target))[0] / study.times.max() ** 2) / 2**10

    def interval(self, bound: float) -> Interval:
        weights = self._shortest(bound)
        estimator = self._estimator(weights)
        error = self.study.std_error(estimator)[0] * _allowance(self.level, estimator.df[0], len(weights))
        bias = bound * self._bias(weights)
        half_length = bias + error * _excess(bias / error, self.level)
        estimate = estimator.estimate[0]
        return Interval(estimate, estimate - half_length, estimate + half_length)

    def _estimator(self, weights: Array) -> Estimates:
        return self.study.combine(self.extrapolation + weights @ self.bends)

    def _bias(self, weights: Array) -> float:
        return self.least_bias + self.bend_bias @ np.abs(weights)

    def _shortest(self, bound: float) -> Array:
        """The weights x at which bias trades against variance as it does in the interval's length."""
        if not len(self.bends):
            return np.zeros(0)

        def overpricing(price: float) -> float:
            weights = self._least_squared_error(bound, price)
            error = self.study.std_error(self._estimator(weights))[0]
            ratio = bound * self._bias(weights) / error
            excess = _excess(ratio, self.level)
            # The half-length's derivatives in the bias and in the standard error.
            by_bias = np.tanh(ratio * (ratio + excess))
            by_error = excess + ratio * (1 - by_bias)
            return price * ratio * by_error - by_bias

        price = brentq(overpricing, 0, HIGHEST_PRICE) if overpricing(HIGHEST_PRICE) > 0 else HIGHEST_PRICE
        return self._least_squared_error(bound, price)

    def _least_squared_error(self, bound: float, price: float) -> Array:
        """Minimize variance + price * worst bias², which is least squares in x's positive and negative parts."""
        noise = self.root @ self.bends.T
        penalty = np.sqrt(price) * bound / self.study.scale
        design = np.block([[noise, -noise], [penalty * self.bend_bias, penalty * self.bend_bias]])
        offset = np.append(self.root @ self.extrapolation, penalty * self.least_bias)
        parts, _ = nnls(design, -offset, maxiter=100 * design.shape[1])
        positive, negative = np.split(parts, 2)
        return positive - negative


def _affordable_placebos(study: EventStudy) -> Array:
    """The last placebo, and as many others as the degrees of freedom allow, thinning out with distance."""
    last = study.placebos[-1]
    earlier = study.placebos[:-1][::-1]
    df = study.coefficients.df
    degrees = np.minimum(df[earlier], min(df[last], study.combine(study.target).df[0]))
    rank = np.linalg.matrix_rank(study.coefficients.covariance, hermitian=True)
    if rank < len(df):
        # A singular covariance rests on no more degrees of freedom than its rank.
        degrees = np.minimum(degrees, rank)
    for count in range(len(earlier), 0, -1):
        eligible = earlier[degrees >= DEGREES_PER_WEIGHT * count]
        if len(eligible) >= count:
            skipped = np.round(np.geomspace(1, len(eligible) - count + 1, count + 1)[1:]) - 1
            chosen = eligible[np.arange(count) + skipped.astype(int)]
            return np.append(chosen[::-1], last)
    return np.array([last])


def _allowance(level: float, df: float, tuned: int) -> float:
    """The factor on a standard error that was estimated, and then minimized over `tuned` weights.

    As in a regression on that many normal covariates, the minimum understates the best variance, and the weights found
    fall short of the best.
    """
    if not tuned:
        return float(widening(level, df))
    understatement = 1 + tuned / (df - tuned)
    shortfall = 1 + tuned / (df - tuned - 1)
    return float(np.sqrt(understatement * shortfall) * widening(level, df - tuned))


def _excess(mean: float, level: float) -> float:
    """By how much the `level` quantile of |N(mean, 1)| exceeds the mean."""

    def surplus(excess: float) -> float:
        return special.ndtr(excess) - special.ndtr(-excess - 2 * mean) - level

    return brentq(surplus, special.ndtri(level) - 1, special.ndtri((1 + level) / 2) + 1)
