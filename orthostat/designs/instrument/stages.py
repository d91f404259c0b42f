"""The regressions of the outcome and the treatment on k instruments, and the tests that rest on them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import linalg, special

from orthostat.core.rows import TINY, Array
from orthostat.designs.instrument.equations import Errors
from orthostat.designs.instrument.ratios import Intervals
from orthostat.inference.estimates import Estimates
from orthostat.inference.sandwich import covariance_of_sums
from orthostat.numerics.least_squares import LeastSquares


@dataclass(frozen=True, eq=False)
class Stages:
    """Each variable is what the controls leave of it. `instruments` is k by n."""

    errors: Errors
    names: list[str]
    instruments: Array
    treatment: Array
    outcome: Array

    @cached_property
    def fit(self) -> LeastSquares:
        return LeastSquares(self.instruments, self.errors.sample.weight)

    def _regression(self, *responses: Array) -> Estimates:
        """Each response's k coefficients in turn."""
        pull = self.fit.pull(slice(None))
        terms = np.vstack([pull * self.errors.restore(self.fit.residual(response)) for response in responses])
        influence = self.errors.influence(terms, np.tile(pull, (len(responses), 1)), self.fit.rank)
        index = pd.Index(self.names * len(responses), name="instrument")
        return Estimates.of(index, self.fit.coef(np.array(responses)).ravel(), influence)

    @cached_property
    def first(self) -> Estimates:
        return self._regression(self.treatment)

    @cached_property
    def reduced(self) -> Estimates:
        return self._regression(self.outcome)

    @cached_property
    def _both(self) -> Estimates:
        return self._regression(self.outcome, self.treatment)

    @cached_property
    def effective_f(self) -> float:
        """Montiel Olea and Pflueger's pi' S pi / trace(S Var(pi)), with S = Z'Z. For one instrument, the robust F."""
        gram = (self.instruments * self.errors.sample.weight) @ self.instruments.T
        slopes = self.first.estimate
        with np.errstate(over="ignore"):
            return float(slopes @ gram @ slopes / (np.sum(gram * self.first.covariance) + TINY))

    def _statistic(self, reduced: float, first: float) -> float:
        """The F statistic for this combination of the two stages being zero."""
        matrix = np.kron([reduced, first], np.eye(len(self.names)))
        combined = self._both.combine(matrix, self.first.index)
        scale = combined.std_error + TINY**0.5
        correlation = combined.covariance / np.outer(scale, scale)
        return float(combined.statistic @ np.linalg.pinv(correlation) @ combined.statistic / len(self.names))

    @property
    def robust_f(self) -> float:
        """The Wald statistic for the first stage, over k."""
        return self._statistic(0, 1)

    def _crossings(self, bound: float) -> tuple[Array, float]:
        """The effects at which the Wald statistic is `bound`, and a typical effect's size.

        With m and V the mean and covariance of reduced form - effect * first stage, they solve
        det(bound V - m m') = 0, which is a quadratic eigenproblem.
        """
        k = len(self.names)
        mean = self._both.estimate
        scale = np.sqrt(np.diag(self._both.covariance) + mean**2) + TINY
        unit = np.exp(np.mean(np.log(scale[:k] / scale[k:])))
        scale[:k] = unit * scale[k:]
        form = (bound * self._both.covariance - np.outer(mean, mean)) / np.outer(scale, scale)
        companion = np.block([[np.zeros((k, k)), np.eye(k)], [-form[:k, :k], form[:k, k:] + form[k:, :k]]])
        roots = linalg.eigvals(companion, linalg.block_diag(np.eye(k), form[k:, k:]))
        real = roots[np.isfinite(roots) & (np.abs(roots.imag) < 1e-9)].real
        return np.sort(real) * unit, unit

    def anderson_rubin(self, level: float) -> Intervals:
        """The effects at which reduced form = effect * first stage is not rejected for all k instruments at once."""
        k = len(self.names)
        critical = special.fdtri(k, max(self._both.df.min(), 1), level)
        crossings, unit = self._crossings(k * critical)
        accepted = []
        for low, high in pairwise([-np.inf, *crossings, np.inf]):
            # Half-way in angle is inside even an unbounded interval.
            inside = unit * np.tan((np.arctan(low / unit) + np.arctan(high / unit)) / 2)
            if self._statistic(1, -inside) < critical:
                accepted.append((low, high))
        return accepted

    def hansen(self, effect: float) -> float:
        """J, the least of m' Var(m)^-1 m for m = sum w Z (y - b t), with the variance taken at this `effect`."""
        sample = self.errors.sample
        weighted = self.instruments * sample.weight / self.instruments.std(1, keepdims=True)
        precision = np.linalg.pinv(covariance_of_sums(sample, (weighted * (self.outcome - effect * self.treatment)).T))
        reduced = weighted @ self.outcome
        first = weighted @ self.treatment
        gap = reduced - first * (first @ precision @ reduced) / (first @ precision @ first)
        return float(gap @ precision @ gap)
