"""Fit the effects of arms."""

from dataclasses import dataclass, replace

from orthostat.data.dataset import Dataset
from orthostat.designs.steps import cross_fit
from orthostat.designs.unconfounded.checks import least_squares_check, stability_check
from orthostat.designs.unconfounded.losses import ArmResidual, DoublyRobust, Plugin
from orthostat.designs.unconfounded.transport import transported
from orthostat.diagnostics.checks import Check
from orthostat.fitting.loss import Loss
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import EVERYONE
from orthostat.inference.estimates import Estimates
from orthostat.inference.overlap import lack_of_support, unsupported_contrasts
from orthostat.options import Call, Frame
from orthostat.results.confounding import SensitiveResult
from orthostat.targets.aggregates import resolve


@dataclass(frozen=True, eq=False, repr=False)
class ArmsResult(SensitiveResult):
    """The effects of arms. Its `ate` also takes another population's covariates."""

    _robust: DoublyRobust

    def _transported(self, population: Frame) -> Estimates:
        return transported(self._fit, self._robust, population)

    def _design_checks(self) -> list[Check]:
        return super()._design_checks() + stability_check(self._fit, self._robust)

    def _refitting_checks(self, quick: list[Check]) -> list[Check]:
        return super()._refitting_checks(quick) + least_squares_check(self._fit, self._robust)


def fit_arms(call: Call, dataset: Dataset, robust: DoublyRobust, name: str) -> Estimation:
    """Cross-fit the loss of that name, whose averages are `robust`'s."""
    loss: Loss = robust
    if name == "r":
        loss = ArmResidual(dataset, robust)
    elif name == "plugin":
        loss = Plugin(robust)
    elif name == "auto" and not resolve(call.target).parametric:
        # Weights would change which linear approximation a coefficient describes, so only flexible classes get them.
        loss = robust.weighted()
    fit = cross_fit(call, dataset, loss)
    lacking = lack_of_support(fit, EVERYONE) or unsupported_contrasts(fit, EVERYONE).any()
    if name == "auto" and loss is robust and lacking:
        # Without overlap the unweighted projection is not identified, and the weighted one is.
        loss = robust.weighted()
        fit = replace(fit, loss=loss, prepared=loss.prepare(fit.prepared, fit.crossfit))
    return fit
