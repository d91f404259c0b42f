"""Fit a regression, and give the guarantees that cover it."""

from dataclasses import replace
from numbers import Integral

from orthostat.core.rows import Rows
from orthostat.data.dataset import Dataset
from orthostat.data.pooling import encode_population, pool
from orthostat.designs.regression import RegressCall
from orthostat.designs.regression.losses import Regression, Reweighted
from orthostat.designs.regression.pnorm import Guarantee, guarantee
from orthostat.designs.steps import cross_fit, finished, read_dataset
from orthostat.diagnostics.checks import Check
from orthostat.diagnostics.rates import BOUND, MEASURED, Rates, Row
from orthostat.errors import OrthostatError, listing, warn
from orthostat.inference.overlap import overlap, require_shared_support
from orthostat.results.function import FunctionResult
from orthostat.results.writer import Source, Story, Writer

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


def _read(call: RegressCall) -> Dataset:
    dataset = read_dataset(call, treatment="absent")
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
                'It serves only missing="model" and `population`.'
            )
        return Regression(dataset, call.p)
    if min(seen.sum(), (~seen).sum()) < FEWEST_TO_MODEL:
        raise OrthostatError(
            f"The outcome is seen in {seen.sum():,} rows and missing in {(~seen).sum():,}: "
            'too few to model. Use missing="drop".'
        )
    return Reweighted(dataset, call.p, shifted=call.population is not None)


def estimate(call: RegressCall) -> RegressionResult:
    dataset = _read(call)
    fit = cross_fit(call, dataset, _choose_loss(call, dataset))
    if found := overlap(fit):
        require_shared_support(found, fit.loss.populations[0])
    return RegressionResult(finished(fit), str(call))
