"""Fit a regression, and give the guarantees that cover it."""

from dataclasses import replace
from numbers import Integral

import numpy as np
import pandas as pd

from orthostat.core.rows import Rows
from orthostat.data.dataset import Dataset, build
from orthostat.data.pooling import encode_population, pool
from orthostat.data.roles import Roles
from orthostat.designs.fixed_effects.checks import clustering_checks
from orthostat.designs.fixed_effects.reading import read_panel
from orthostat.designs.regression import RegressCall
from orthostat.designs.regression.losses import Regression, Reweighted
from orthostat.designs.regression.pnorm import Guarantee, guarantee
from orthostat.designs.regression.within import WithinRegression
from orthostat.designs.steps import cross_fit, finished, read_roles
from orthostat.diagnostics.checks import Check
from orthostat.diagnostics.rates import BOUND, MEASURED, Rates, Row
from orthostat.errors import OrthostatError, listing, warn
from orthostat.fitting.pipeline import run
from orthostat.inference.moments import from_regression
from orthostat.inference.overlap import overlap, require_shared_support
from orthostat.results.base import on_cores
from orthostat.results.function import FunctionResult
from orthostat.results.writer import Source, Story, Writer
from orthostat.targets.aggregates import resolve

FEWEST_TO_MODEL = 5
HANCHI = Source(
    "El Hanchi and Erdogdu 2023",
    "El Hanchi and Erdogdu (2023), Optimal Excess Risk Bounds for Empirical Risk Minimization on p-Norm Linear "
    "Regression, NeurIPS.",
)


class RegressionRates(Rates):
    """The rate diagnostics of a regression."""

    def _rows(self) -> dict[str, Row]:
        rows = super()._rows()
        # There is no treatment for it to measure.
        del rows["coverage_constant"]
        return rows


class GuaranteedRates(RegressionRates):
    """Those of a linear p-norm regression with no correction, which El Hanchi and Erdogdu's theorems cover."""

    def guarantee(self, delta: float = 0.05) -> Guarantee:
        """The theorem that covers it, its condition on n, and its bound."""
        return self._once(("guarantee", delta), lambda: guarantee(self.fit, self.estimation_error, delta))

    def _rows(self) -> dict[str, Row]:
        found = self.guarantee()
        return super()._rows() | {
            "sigma_p_squared": Row(found.sigma_squared, MEASURED, "kurtosis constant of the weighted design"),
            "rows_required": Row(found.rows_required, BOUND, f"for Theorem {found.theorem} of the p-norm paper"),
            "excess_risk_bound": Row(found.bound, BOUND, found.message),
        }


class RegressionResult(FunctionResult):
    """What `regress` returns."""

    _title = "Regression"

    def rates(self) -> RegressionRates:
        """The rate diagnostics, with the p-norm theorems' `guarantee()` where they apply."""
        fit = self._fit
        covered = not fit.loss.nuisances and fit.target.unpenalized and fit.target.varies
        return GuaranteedRates(fit) if covered else RegressionRates(fit)

    def _refitting_checks(self, quick: list[Check]) -> list[Check]:
        checks = super()._refitting_checks(quick)
        if isinstance(rates := self.rates(), GuaranteedRates):
            found = rates.guarantee()
            checks.append(Check("guarantee", found.bound, "ok" if found.applies else "unknown", found.message))
        return checks

    def _story(self, writer: Writer) -> Story:
        story = super()._story(writer)
        # Without nuisances, the estimator is the p-norm paper's own.
        story.sources.insert(len(story.sources) if self._fit.loss.nuisances else 0, HANCHI)
        return story


class WithinRegressionResult(RegressionResult):
    """What `regress` returns with `absorb`. Its predictions leave the fixed effects at their mean."""

    @on_cores
    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients. There is no intercept, nor a row for a term that the fixed effects absorb."""
        loss = self._fit.loss
        assert isinstance(loss, WithinRegression)
        kept = np.flatnonzero(loss.fit.kept)
        return from_regression(loss.whole, loss.coefficients, loss.names).take(kept, loss.names[kept]).tidy(level)

    def rates(self) -> RegressionRates:
        """The rate diagnostics."""
        return RegressionRates(self._fit)

    def _design_checks(self) -> list[Check]:
        return clustering_checks(self._fit)

    def _story(self, writer: Writer) -> Story:
        return FunctionResult._story(self, writer)


def _within(call: RegressCall, roles: Roles, frame: pd.DataFrame) -> WithinRegressionResult:
    target = resolve(call.target)
    if not (target.unpenalized and target.varies):
        raise OrthostatError(
            f"With `absorb`, `regress` is least squares. Leave out target={target.name!r}; for a flexible effect of "
            "one variable, use `cate`."
        )
    if roles.controls.terms:
        raise OrthostatError(
            f"{listing(roles.controls.variables)} after the bar would not be in the fit. Put a term before the bar, "
            "and a fixed effect in `absorb`."
        )
    dataset, _ = read_panel(roles, frame, cluster_by_unit=call.cluster is None)
    return WithinRegressionResult(run(dataset, WithinRegression(dataset), target.lenient(), call.settings), str(call))


def _pooled(call: RegressCall, dataset: Dataset) -> Dataset:
    if call.population is None:
        return dataset
    if not isinstance(call.folds, Integral | None):
        raise OrthostatError("With `population`, give `folds` as a number.")
    return replace(dataset, rows=Rows(pool(dataset.rows.held, encode_population(dataset.encoder, call.population))))


def _choose_loss(call: RegressCall, dataset: Dataset) -> Regression:
    seen = dataset.rows.held.observed
    if seen.all():
        if dataset.roles.controls.terms and call.missing != "model":
            warn(
                f"{listing(dataset.roles.controls.variables)} after the bar is not in the fit. "
                'It serves only missing="model" and `population`. For fixed effects, use `absorb`.'
            )
        return Regression(dataset, call.p)
    if min(seen.sum(), (~seen).sum()) < FEWEST_TO_MODEL:
        raise OrthostatError(
            f"The outcome is seen in {seen.sum():,} rows and missing in {(~seen).sum():,}: "
            'too few to model. Use missing="drop".'
        )
    return Reweighted(dataset, call.p, shifted=call.population is not None)


def estimate(call: RegressCall) -> RegressionResult:
    roles, frame = read_roles(call, treatment="absent", absorb=call.absorb)
    if roles.absorb:
        return _within(call, roles, frame)
    dataset = _pooled(call, build(roles, frame))
    fit = cross_fit(call, dataset, _choose_loss(call, dataset))
    if found := overlap(fit):
        require_shared_support(found, fit.loss.populations[0])
    return RegressionResult(finished(fit), str(call))
