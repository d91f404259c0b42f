"""First-stage strength, and confidence sets that hold however weak the instruments are."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, special

from orthostat.designs.instrument.losses import Instrumented
from orthostat.errors import OrthostatError
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.estimates import Estimates, critical_value, weighted_means

WEAK = 10


@dataclass(frozen=True, eq=False)
class FirstStage:
    """The means of the reduced-form scores and then of the first-stage scores, one of each per instrument."""

    means: Estimates

    @property
    def count(self) -> int:
        return len(self.means.estimate) // 2

    def _statistic(self, reduced: float, first: float) -> float:
        """The F statistic for this combination of the two stages being zero."""
        matrix = np.kron([reduced, first], np.eye(self.count))
        mean = matrix @ self.means.estimate
        return float(
            mean
            @ np.linalg.solve(matrix @ self.means.covariance @ matrix.T + 1e-300 * np.eye(self.count), mean)
            / self.count
        )

    @property
    def strength(self) -> float:
        return self._statistic(0, 1)

    def p_value(self, effect: float) -> float:
        return float(special.fdtrc(self.count, self.means.df.min(), self._statistic(1, -effect)))

    def anderson_rubin(self, level: float) -> list[tuple[float, float]]:
        """The effects that the test does not reject, as intervals."""
        critical_value(level, 1)
        k, mean = self.count, self.means.estimate
        bound = k * special.fdtri(k, self.means.df.min(), level)
        # The statistic equals the bound where det(bound V(effect) - m(effect) m(effect)') is zero: an eigenproblem.
        scale = np.sqrt(np.diag(self.means.covariance) + mean**2) + 1e-300
        unit = np.exp(np.mean(np.log(scale[:k] / scale[k:])))
        scale[:k] = unit * scale[k:]
        form = (bound * self.means.covariance - np.outer(mean, mean)) / np.outer(scale, scale)
        zero, one = np.zeros((k, k)), np.eye(k)
        left = np.block([[zero, one], [-form[:k, :k], form[:k, k:] + form[k:, :k]]])
        roots = linalg.eigvals(left, linalg.block_diag(one, form[k:, k:]))
        edges = [-np.inf, *np.sort(roots[np.isfinite(roots) & (np.abs(roots.imag) < 1e-9)].real * unit), np.inf]
        inside = np.tan(np.convolve(np.arctan(np.divide(edges, unit)), [0.5, 0.5], "valid")) * unit
        return [(low, high) for low, high, point in zip(edges, edges[1:], inside) if self.p_value(point) > 1 - level]

    def identifies(self, level: float = 0.95) -> bool:
        return bool(np.isfinite(self.anderson_rubin(level)).all())


def first_stage(fit: Estimation) -> FirstStage:
    loss = fit.loss
    if not isinstance(loss, Instrumented):
        raise OrthostatError("This fit has no instrument. Pass `instrument=` to `cate`.")
    index = pd.RangeIndex(2 * fit.dataset.encoder.instruments.count)
    return fit.once(
        "first stage", lambda: FirstStage(weighted_means(fit.rows, lambda s: np.hstack(loss.first_stages(s)), index))
    )


def weakness(fit: Estimation) -> str:
    """A sentence on a weak instrument; empty if there is none."""
    if not isinstance(fit.loss, Instrumented) or (stage := first_stage(fit)).strength >= WEAK:
        return ""
    if stage.identifies():
        return (
            f"The instrument is weak (first-stage F = {stage.strength:.1f}), "
            "so the average's interval is the Anderson-Rubin set."
        )
    return (
        "The effect is not identified: the instrument barely moves the "
        f"treatment (first-stage F = {stage.strength:.1f}), "
        "and the Anderson-Rubin set is unbounded."
    )
