"""A Gaussian working likelihood for the slopes of a basis, and fits that shrink under it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.rows import TINY, Array, Rows, group_sums
from orthostat.numerics.basis import Basis, Piece
from orthostat.numerics.newton import Quadratic, Ray, descent, expand, gram, line_search, solve
from orthostat.targets.auto import tuning
from orthostat.targets.auto.shrinkage import Posterior, shrink


@dataclass(frozen=True)
class Noise:
    """The score's covariance is `own` times the Hessian, plus `shared` times that of one shock per cluster."""

    own: float
    shared: float = 0.0

    @classmethod
    def measure(cls, problem: Problem, t: Array, fitted: float) -> Self:
        """From the gradients at `t`, a fit with `fitted` degrees of freedom."""
        n = len(problem)
        risk = problem.risk
        residual_rows = max(n - tuning.DEGREE_OF_FREEDOM_COST * fitted, tuning.LEAST_RESIDUAL_ROWS * n)
        total = risk.dispersion(t) * n / residual_rows
        if problem.cluster is None:
            return cls(total)

        # A shared shock makes gradient_i * gradient_j average shared * exposure_i * exposure_j within a cluster.
        gradient = risk.gradient(t)[:, 0]
        # Where a few clusters' classes separate, residuals vanish faster than their known variance.
        gradient = gradient * np.sqrt(risk.gradient_variance(t)[:, 0].sum() / (gradient @ gradient + TINY))
        curvature = risk.curvature(t)[:, 0]
        exposure = curvature * risk.shock(t)[:, 0]
        both = np.column_stack([gradient, exposure])
        sums = group_sums(both, problem.cluster, problem.cluster.max() + 1)
        gradient_products, exposure_products = (sums**2).sum(0) - (both**2).sum(0)
        exposure_squares = (exposure**2).sum()
        if exposure_products <= 1e-9 * exposure_squares or gradient_products <= 0:
            return cls(total)
        clusters = np.count_nonzero(sums[:, 1])
        residual_clusters = max(clusters - fitted, tuning.LEAST_RESIDUAL_CLUSTERS * clusters)
        shared = gradient_products / exposure_products * clusters / residual_clusters
        own = total - shared * exposure_squares / curvature.sum()
        return cls(max(own, tuning.LEAST_OWN_NOISE * total), shared)


def cluster_exposure(problem: Problem, basis: Basis, values: Array, t: Array) -> Array:
    """How a shock to each cluster's first output moves the score: pooled clusters by functions."""
    assert problem.cluster is not None
    root = problem.risk.root(t)
    cross = (root * root[:, :, :1]).sum(0) * problem.risk.shock(t)
    pools = problem.cluster % tuning.CLUSTER_POOLS
    return group_sums(values.T * cross[:, basis.output], pools, tuning.CLUSTER_POOLS)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The log likelihood of p slopes b: information' b - b' precision b / 2.

    It takes the risk's score s to be Gaussian with mean H b and covariance S, where H is the Hessian. So
    information = H S^-1 s and precision = H S^-1 H.

    Attributes:
        quadratic: The risk's expansion, which gives s and H.
        noise: With `exposure`, which is None unless clusters share a shock, it gives S.
        inflation: How much noisier than that each slope's score really is, as where outliers sit under it.
    """

    quadratic: Quadratic
    noise: Noise
    exposure: Array | None = None
    inflation: Array | float = 1.0

    @classmethod
    def over(cls, rows: Rows[Problem], basis: Basis, coef: Array, noise: Noise) -> Self:
        """From the risk's expansion at `coef`, summed over all rows."""

        def exposure(problem: Problem) -> Array:
            values = basis(problem.x)
            return cluster_exposure(problem, basis, values, basis.combine(coef, values))

        return cls(expand(rows, basis, coef), noise, rows.sum(exposure) if noise.shared else None)

    @cached_property
    def score_covariance(self) -> Array:
        covariance = self.noise.own * self.quadratic.hessian
        if self.exposure is None:
            return covariance
        exposure = self.quadratic.profile(self.exposure[self.exposure[:, 0] > 0].T)
        return covariance + self.noise.shared * exposure @ exposure.T

    @cached_property
    def _gain(self) -> Array:
        """The Hessian times the inverse of the score's covariance."""
        ridge = np.diag(1e-8 * np.diag(self.score_covariance))
        return solve(self.score_covariance + ridge, self.quadratic.hessian).T

    def weigh(self, score: Array) -> Array:
        """H S^-1 times a vector or matrix."""
        return score / self.noise.own if self.exposure is None else self._gain @ score

    @cached_property
    def precision(self) -> Array:
        precision = self.weigh(self.quadratic.hessian)
        return precision if self.exposure is None else (precision + precision.T) / 2

    @cached_property
    def information(self) -> Array:
        return self.weigh(self.quadratic.target)

    def shrink(
        self, pieces: Sequence[Piece], variances: Array, columns: Array | None = None, sweeps: int = tuning.FINAL_SWEEPS
    ) -> Posterior:
        """The posterior of all slopes, or of `columns` with the others at zero."""
        own = slice(None) if columns is None else columns
        inflation = np.broadcast_to(self.inflation, len(self.information))[own]
        return shrink(self.precision[own][:, own], self.information[own], pieces, variances, inflation, sweeps)


@dataclass(frozen=True, eq=False)
class ShrunkenFit:
    """A shrunken fit of one basis, with its outputs `t`, n by k, on the rows that it was fitted to."""

    basis: Basis
    coef: Array
    t: Array
    likelihood: Likelihood
    posterior: Posterior

    @property
    def variances(self) -> Array:
        """The prior variances, padded to one for each coefficient."""
        return np.append(np.zeros(self.basis.outputs), self.posterior.variances)

    @property
    def inflation(self) -> Array:
        """The likelihood's inflation, padded to one for each coefficient."""
        of_slopes = np.broadcast_to(self.likelihood.inflation, len(self.posterior.mean))
        return np.append(np.ones(self.basis.outputs), of_slopes)

    @cached_property
    def strength(self) -> Array:
        """How much of the loss each piece explains, as a squared z statistic."""
        k = self.basis.outputs
        explained = self.posterior.mean**2 * np.diag(self.likelihood.precision) / self.likelihood.inflation
        starts = [rows.start - k for rows in self.basis.slices[k:]]
        return np.add.reduceat(explained, starts) if starts else explained


def _inflation(basis: Basis, values: Array, variance: Array, hessian: Array) -> Array:
    """Each slope's robust variance over its model-based one, relative to the intercepts', where that is above 1."""
    # Narrow blocks of squares stay in cache.
    blocks = [slice(start, start + 1024) for start in range(0, len(variance), 1024)]
    sums = sum(values[:, block] ** 2 @ variance[block] for block in blocks)
    ratio = (sums * basis.routing).sum(1) / (np.diag(hessian) + TINY)
    of_intercepts = ratio[: basis.outputs].mean() + TINY
    return np.maximum(ratio[basis.outputs :] / of_intercepts, 1)


def fit_shrunken(problem: Problem, basis: Basis, start: Array | ShrunkenFit) -> ShrunkenFit:
    """Minimize risk(b) / noise + sum_j b_j^2 / (2 variance_j), with the noise and the variances taken from the data.

    It alternates between the three until they agree. `start` is coefficients, or a fit that shares some pieces.
    """
    risk = problem.risk
    k = basis.outputs
    if isinstance(start, ShrunkenFit):
        coef = basis.carry(start.basis, start.coef)
        variances = basis.carry(start.basis, start.variances, np.nan)[k:]
        fitted = k + start.posterior.degrees_of_freedom.sum()
    else:
        coef = start
        variances = np.full(basis.size - k, np.nan)
        fitted = k
    values = basis(problem.x)
    t = basis.combine(coef, values)
    noise = Noise.measure(problem, t, fitted)
    # Exact fits have no noise; this keeps their likelihood finite.
    floor = max(1e-9 * noise.own, 1e-26 * np.mean(t**2) * risk.curvature(t).mean(), 1e-200)
    small_step = max(tuning.STEADY_STEP, tuning.STEADY_STEP_PER_ROW * len(problem))
    hessian = None

    for _ in range(tuning.MOST_ROUNDS):
        # The likelihood at the current fit, and its posterior.
        noise = Noise(max(noise.own, floor), noise.shared)
        if hessian is None or not risk.shape.quadratic:
            hessian = gram(basis, values, risk.root(t))
        quadratic = Quadratic(hessian, descent(basis, values, risk.gradient(t)), coef, k)
        exposure = cluster_exposure(problem, basis, values, t) if noise.shared else None
        inflation = _inflation(basis, values, risk.gradient_variance(t), hessian)
        likelihood = Likelihood(quadratic, noise, exposure, inflation)
        sweeps = tuning.COLD_SWEEPS if np.isnan(variances).any() else tuning.WARM_SWEEPS
        posterior = likelihood.shrink(basis.pieces, variances, sweeps=sweeps)
        variances = posterior.variances

        # A step towards the posterior mean.
        step = quadratic.complete(posterior.mean) - coef
        direction = basis.combine(step, values)
        length = 1.0
        if not risk.shape.quadratic:
            length = line_search(Ray(risk, t, direction).slope, quadratic, step, longest=1)
        coef = coef + length * step
        t = t + length * direction

        noise = Noise.measure(problem, t, k + posterior.degrees_of_freedom.sum())
        previous = likelihood.noise.own
        noise_is_steady = max(noise.own, floor) > tuning.STEADY_NOISE * previous
        fit_is_steady = risk.shape.quadratic or length == 0 or quadratic.decrement(step) < previous * small_step
        if noise_is_steady and fit_is_steady:
            break
    return ShrunkenFit(basis, coef, t, likelihood, posterior)
