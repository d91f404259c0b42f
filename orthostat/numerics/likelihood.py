"""A Gaussian working likelihood for the slopes of a basis, and fits that shrink under it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.rows import Array, Rows, group_sums
from orthostat.numerics.basis import Basis, Piece
from orthostat.numerics.newton import Quadratic, Ray, descent, expand, gram, solve, step_length
from orthostat.numerics.shrinkage import Posterior, shrink

# Pooling clusters beyond this many keeps their sums small and the covariance unbiased.
CLUSTER_POOLS = 4096


@dataclass(frozen=True)
class Noise:
    """The score's covariance is `own` times the Hessian, plus `shared` times that of one shock per cluster."""

    own: float
    shared: float = 0.0

    @classmethod
    def measure(cls, problem: Problem, t: Array, fitted: float) -> Self:
        """From the gradients at `t`, a fit with `fitted` degrees of freedom."""
        n, risk = len(problem), problem.risk
        total = risk.dispersion(t) * n / max(n - 1.25 * fitted, 0.2 * n)
        if problem.cluster is None:
            return cls(total)
        both = np.column_stack([risk.gradient(t)[:, 0], risk.curvature(t)[:, 0]])
        sums = group_sums(both, problem.cluster, problem.cluster.max() + 1)
        products, pairs = (sums**2).sum(0) - (both**2).sum(0)
        if pairs <= 1e-9 * (both[:, 1] ** 2).sum() or products <= 0:
            return cls(total)
        clusters = np.count_nonzero(sums[:, 1])
        shared = products / pairs * clusters / max(clusters - fitted, clusters / 2)
        return cls(max(total - shared * (both[:, 1] ** 2).sum() / both[:, 1].sum(), 0.02 * total), shared)


def cluster_exposure(problem: Problem, basis: Basis, values: Array, t: Array) -> Array:
    """How a shock to each cluster moves the score."""
    assert problem.cluster is not None
    root = problem.risk.root(t)
    cross = (root * root[:, :, :1]).sum(0)
    return group_sums(values.T * cross[:, basis.output], problem.cluster % CLUSTER_POOLS, CLUSTER_POOLS)


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The slopes' log likelihood: target' b - b' precision b / 2.

    `inflation` says how much noisier than that each slope's score really is, as where outliers sit under it.
    """

    quadratic: Quadratic
    noise: Noise
    exposure: Array | None = None
    inflation: Array | float = 1.0

    @classmethod
    def over(cls, rows: Rows[Problem], basis: Basis, coef: Array, noise: Noise) -> Self:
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
        return score / self.noise.own if self.exposure is None else self._gain @ score

    @cached_property
    def precision(self) -> Array:
        precision = self.weigh(self.quadratic.hessian)
        return precision if self.exposure is None else (precision + precision.T) / 2

    @cached_property
    def target(self) -> Array:
        return self.weigh(self.quadratic.target)

    def shrink(
        self, pieces: Sequence[Piece], variances: Array, columns: Array | None = None, sweeps: int = 7
    ) -> Posterior:
        """The posterior of all slopes, or of `columns` with the others at zero."""
        own = slice(None) if columns is None else columns
        inflation = np.broadcast_to(self.inflation, len(self.target))[own]
        return shrink(self.precision[own][:, own], self.target[own], pieces, variances, inflation, sweeps)


@dataclass(frozen=True, eq=False)
class Settled:
    """A shrunken fit of one basis, with its outputs `t` on the rows that it was fitted to."""

    basis: Basis
    coef: Array
    t: Array
    likelihood: Likelihood
    posterior: Posterior

    @property
    def variances(self) -> Array:
        return np.append(np.zeros(self.basis.outputs), self.posterior.variances)

    @property
    def inflation(self) -> Array:
        return np.append(
            np.ones(self.basis.outputs), np.broadcast_to(self.likelihood.inflation, len(self.posterior.mean))
        )

    @cached_property
    def strength(self) -> Array:
        """How much of the loss each piece explains, as a squared z statistic."""
        explained = self.posterior.mean**2 * np.diag(self.likelihood.precision) / self.inflation[self.basis.outputs :]
        starts = [rows.start - self.basis.outputs for rows in self.basis.slices[self.basis.outputs :]]
        return np.add.reduceat(explained, starts) if starts else explained


def _inflation(basis: Basis, values: Array, variance: Array, hessian: Array) -> Array:
    """Each slope's robust variance over its model-based one, where that is above 1."""
    sums = sum(values[:, i : i + 1024] ** 2 @ variance[i : i + 1024] for i in range(0, len(variance), 1024))
    robust = (sums * basis.routing).sum(1) / (np.diag(hessian) + 1e-300)
    return np.maximum(robust / (robust[: basis.outputs].mean() + 1e-300), 1)[basis.outputs :]


def settle(problem: Problem, basis: Basis, start: Array | Settled) -> Settled:
    """Alternate between the coefficients, their penalties and the noise level until all three agree."""
    risk, values, k = problem.risk, basis(problem.x), basis.outputs
    if isinstance(start, Settled):
        coef, fitted = basis.carry(start.basis, start.coef), start.posterior.shrinkage.sum()
        variances = basis.carry(start.basis, start.variances, np.nan)[k:]
    else:
        coef, fitted, variances = start, 0.0, np.full(basis.size - k, np.nan)
    t = basis.combine(coef, values)
    noise = Noise.measure(problem, t, fitted + k)
    # Exact fits have no noise; this keeps their likelihood finite.
    floor = max(1e-9 * noise.own, 1e-26 * np.mean(t**2) * risk.curvature(t).mean(), 1e-200)
    hessian = None
    for _ in range(25):
        noise = Noise(max(noise.own, floor), noise.shared)
        if hessian is None or not risk.shape.quadratic:
            hessian = gram(basis, values, risk.root(t))
        quadratic = Quadratic(hessian, descent(basis, values, risk.gradient(t)), coef, k)
        exposure = cluster_exposure(problem, basis, values, t) if noise.shared else None
        likelihood = Likelihood(
            quadratic, noise, exposure, _inflation(basis, values, risk.gradient_variance(t), hessian)
        )
        posterior = likelihood.shrink(basis.pieces, variances, sweeps=3 if np.isnan(variances).any() else 2)
        step = quadratic.complete(posterior.mean) - coef
        ray, bend, length = Ray(risk, t, basis.combine(step, values)), step @ hessian @ step, 1.0
        if not risk.shape.quadratic:
            penalty = quadratic.score @ step - bend
            length = step_length(lambda s: ray.slope(s) + penalty, longest=1)  # noqa: B023
        coef, t, variances = coef + length * step, t + length * ray.direction, posterior.variances
        previous, noise = noise, Noise.measure(problem, t, posterior.shrinkage.sum() + k)
        steady = max(noise.own, floor) > 0.95 * previous.own
        if steady and (risk.shape.quadratic or length == 0 or bend < previous.own * max(2, 0.002 * len(problem))):
            break
    return Settled(basis, coef, t, likelihood, posterior)
