"""First-stage strength, and confidence sets that hold however weak the instruments are."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy import linalg, special

from orthostat.core.rows import TINY, Array
from orthostat.data.sample import Sample
from orthostat.designs.instrument.losses import Instrumented
from orthostat.inference.estimates import Estimates
from orthostat.inference.moments import weighted_means
from orthostat.inference.tidy import require_level

WEAK = 10


@dataclass(frozen=True, eq=False)
class FirstStage:
    """The means of the k reduced-form scores and then of the k first-stage scores, for k instruments."""

    means: Estimates

    @classmethod
    def of(cls, loss: Instrumented, sample: Sample) -> Self:
        scores = np.hstack(loss.stage_scores(sample))
        return cls(weighted_means(sample, scores, pd.RangeIndex(scores.shape[1])))

    @property
    def count(self) -> int:
        return len(self.means.estimate) // 2

    def _statistic(self, reduced: float, first: float) -> float:
        """The F statistic for this combination of the two stages being zero."""
        matrix = np.kron([reduced, first], np.eye(self.count))
        mean = matrix @ self.means.estimate
        covariance = matrix @ self.means.covariance @ matrix.T + TINY * np.eye(self.count)
        return float(mean @ np.linalg.solve(covariance, mean) / self.count)

    @property
    def strength(self) -> float:
        return self._statistic(0, 1)

    def p_value(self, effect: float) -> float:
        return float(special.fdtrc(self.count, self.means.df.min(), self._statistic(1, -effect)))

    def _crossings(self, level: float) -> tuple[Array, float]:
        """The effects at which the test is on the edge of rejecting, and a typical effect's size.

        With m and V the mean and covariance of reduced form - effect * first stage, they solve
        det(bound V - m m') = 0, which is a quadratic eigenproblem.
        """
        k = self.count
        mean = self.means.estimate
        bound = k * special.fdtri(k, self.means.df.min(), level)
        scale = np.sqrt(np.diag(self.means.covariance) + mean**2) + TINY
        unit = np.exp(np.mean(np.log(scale[:k] / scale[k:])))
        scale[:k] = unit * scale[k:]
        form = (bound * self.means.covariance - np.outer(mean, mean)) / np.outer(scale, scale)
        companion = np.block([[np.zeros((k, k)), np.eye(k)], [-form[:k, :k], form[:k, k:] + form[k:, :k]]])
        roots = linalg.eigvals(companion, linalg.block_diag(np.eye(k), form[k:, k:]))
        real = roots[np.isfinite(roots) & (np.abs(roots.imag) < 1e-9)].real
        return np.sort(real) * unit, unit

    def anderson_rubin(self, level: float) -> list[tuple[float, float]]:
        """The effects that the test does not reject, as intervals."""
        require_level(level)
        crossings, unit = self._crossings(level)
        accepted = []
        for low, high in pairwise([-np.inf, *crossings, np.inf]):
            # Half-way in angle is inside even an unbounded interval.
            inside = unit * np.tan((np.arctan(low / unit) + np.arctan(high / unit)) / 2)
            if self.p_value(inside) > 1 - level:
                accepted.append((low, high))
        return accepted

    @property
    def identifies(self) -> bool:
        return bool(np.isfinite(self.anderson_rubin(0.95)).all())

    @property
    def weakness(self) -> str:
        """A sentence on a weak instrument; empty if it is not one."""
        if self.strength >= WEAK:
            return ""
        found = f"first-stage F = {self.strength:.1f}"
        if self.identifies:
            return f"The instrument is weak ({found}), so the average's interval is the Anderson-Rubin set."
        return (
            f"The effect is not identified: the instrument barely moves the treatment ({found}), "
            "and the Anderson-Rubin set is unbounded."
        )
