"""The equations behind every estimate: sum w b z (y - t b' coef) = 0, for a basis b and one instrument z."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import linalg

from orthostat.core.rows import TINY, Array
from orthostat.data.sample import Sample
from orthostat.designs.instrument.leave_out import LeaveOut
from orthostat.inference.estimates import Estimates
from orthostat.inference.sandwich import Influence
from orthostat.numerics.least_squares import LeastSquares


def unchanged(residual: Array) -> Array:
    return residual


@dataclass(frozen=True, eq=False)
class Errors:
    """How residuals become standard errors.

    Attributes:
        parameters: The number of controls.
        loading: The weight of each row's noise in its residual.
        restore: Gives a residual back what the controls took out of it.
        inflation: Does the same for a cluster's total.
    """

    sample: Sample
    parameters: int
    loading: Array | float = 1.0
    restore: Callable[[Array], Array] = unchanged
    inflation: Array | float = 1.0

    def influence(self, terms: Array, pull: Array, coefficients: int) -> Influence:
        """`terms` are the rows' influences, and `pull` the weights on their residuals. Both are estimates by n."""
        return Influence.given(self.sample, terms.T, (pull * self.loading).T ** 2, self.parameters + coefficients)

    def covariance(self, terms: Array, coefficients: int, pull: Array | None = None) -> Array:
        """The `pull` matters only with strata, where it tells which of them the estimates use."""
        pull = np.ones((1, len(self.sample))) if pull is None else pull
        return self.influence(terms, pull, coefficients).covariance()[0]


@dataclass(frozen=True, eq=False)
class Equations:
    """Each variable is what the controls leave of it.

    Attributes:
        basis: b, p by n.
        instruments: b z.
        regressors: b t.
        leave_out: What made z, if it holds other clusters' noise.
    """

    errors: Errors
    basis: Array
    instruments: Array
    regressors: Array
    outcome: Array
    leave_out: LeaveOut | None = None

    @cached_property
    def _first(self) -> LeastSquares:
        return LeastSquares(self.instruments, self.errors.sample.weight)

    @cached_property
    def _slopes(self) -> Array:
        """The first stage, regressors by instruments."""
        return self._first.coef(self.regressors)

    @cached_property
    def _second(self) -> LeastSquares:
        return LeastSquares(self._slopes @ self.instruments, self.errors.sample.weight)

    @cached_property
    def coef(self) -> Array:
        """Where the data do not determine them, one of the solutions."""
        return self._second.coef(self.outcome)

    @cached_property
    def residual(self) -> Array:
        return self.errors.restore(self.outcome - self.coef @ self.regressors)

    def _covariance(self, functionals: Array, residuals: Array) -> tuple[Array, Array, Array]:
        """For the functionals' moments, m by p, each at its row of `residuals`: the terms, pulls and covariance.

        A row moves sum w b z u through its own u, and, where z = G t, through the other rows' z:

            w (b z u + noise G'(b u)).
        """
        weight = self.errors.sample.weight
        mixture = functionals @ self._second.inverse @ self._slopes
        pull = mixture @ self.instruments * weight
        terms = pull * residuals * self.errors.inflation
        if self.leave_out is None:
            return terms, pull, self.errors.covariance(terms, self._second.rank, pull)
        moved = mixture @ self.basis * residuals
        terms = terms + weight * self.leave_out.noise * self.leave_out.adjoint(moved)
        twice = self.errors.covariance(terms, self._second.rank)
        return terms, pull, _counted_once(twice, pairs_covariance(self.errors, self.leave_out, moved))

    @cached_property
    def _solution(self) -> tuple[Array, Array, Array]:
        return self._covariance(np.eye(len(self.basis)), self.residual)

    def estimates(self, index: pd.Index) -> Estimates:
        terms, pull, covariance = self._solution
        influence = self.errors.influence(terms, pull, self._second.rank)
        estimates = Estimates(index, self.coef, covariance, influence.covariance()[1], influence.totals)
        return estimates.blanked(np.count_nonzero(self._second.flat, axis=0) > 0)

    def spread(self, functional: Array) -> Array:
        """V, 2 by 2, such that (1, -d) V (1, -d)' is the variance of functional' coef if the truth is d above it.

        The coefficients that best fit that hypothesis lie along their covariance with the functional. Moving them so
        takes d times a first-stage residual from each row's residual.
        """
        along = self._solution[2] @ functional
        if not functional @ along > 0:
            return np.zeros((2, 2))
        regressor = along @ self.regressors / (functional @ along)
        noise = self.errors.restore(self._first.residual(regressor))
        return self._covariance(np.tile(functional, (2, 1)), np.vstack([self.residual, noise]))[2]


def pairs_covariance(errors: Errors, leave_out: LeaveOut, values: Array, noise: Array | None = None) -> Array:
    """The part of the covariance of sum w values G t that comes from products of two clusters' noise.

    Random signs on the clusters leave only that part, so it is half the mean square of

        w (values G(signs noise) + noise G'(signs values)).

    `values` is m by n, and `noise` is by default the treatment's.
    """
    noise = leave_out.noise if noise is None else noise
    covariances = []
    for signs in leave_out.signs(len(values)):
        forward = leave_out(signs * noise)
        backward = leave_out.adjoint((signs[:, None] * values).reshape(-1, len(noise)))
        for one, other in zip(forward, np.split(backward, len(signs))):
            covariances.append(errors.covariance(errors.sample.weight * (values * one + noise * other), 1))
    return np.mean(covariances, axis=0) / 2


def _counted_once(twice: Array, pairs: Array) -> Array:
    """Squared influences count each pair of clusters from both ends. Take out one count, but leave at least one."""
    scale = np.sqrt(np.diag(twice) + TINY)
    units = np.outer(scale, scale)
    variances, axes = linalg.eigh(twice / units)
    seen = variances > 1e-10 * variances.max()
    if not seen.any():
        return twice
    root = axes[:, seen] * np.sqrt(variances[seen])
    whitening = axes[:, seen] / np.sqrt(variances[seen])
    shares, directions = linalg.eigh(whitening.T @ (pairs / units) @ whitening)
    root = root @ directions
    return (root * np.maximum(1 - shares, shares)) @ root.T * units
