"""Fit an effect within fixed effects."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.dataset import Dataset
from orthostat.designs.fixed_effects import terms
from orthostat.designs.fixed_effects.checks import WithinRates, clustering_checks, overlap_within
from orthostat.designs.fixed_effects.loss import FixedEffects, require_variation_within
from orthostat.designs.fixed_effects.panel import Panel
from orthostat.designs.fixed_effects.regression import Model
from orthostat.designs.fixed_effects.weights import has_untreated, negative_weights_check, refuse_staggered
from orthostat.designs.steps import finished
from orthostat.diagnostics.checks import Check
from orthostat.diagnostics.rates import Rates
from orthostat.errors import OrthostatError, quietly, warn
from orthostat.fitting.learners import choose_learners
from orthostat.fitting.pipeline import Estimation, run
from orthostat.inference.averages import ate, projected
from orthostat.inference.estimates import Estimates
from orthostat.numerics.least_squares import NEGLIGIBLE
from orthostat.options import Call, Frame, Settings
from orthostat.results.base import on_cores
from orthostat.results.confounding import SensitiveResult
from orthostat.results.writer import Source, Story, Writer
from orthostat.targets import Constant, Target
from orthostat.targets.aggregates import resolve

CHAISEMARTIN = Source(
    "de Chaisemartin and D'Haultfoeuille 2020",
    "de Chaisemartin and D'Haultfoeuille (2020), Two-Way Fixed Effects Estimators with Heterogeneous Treatment "
    "Effects, American Economic Review 110(9).",
)
# In standard errors, how far flexible controls must move an estimate for linear ones to be doubted, and rejected.
MOVED = 1.0
MOVED_FAR = 2.0
# The most indicators among the modifiers whose groups are checked for an effect that the data do not determine.
MOST_INDICATORS = 200
# Beyond the range of the units whose treatment varies, chance alone can put a share of the rows that matches this many
# of those units. A share below the second figure is never taken for a gap.
UNITS_BEYOND = 5
SHARE_BEYOND = 0.02


def needs_learners(call: Call, dataset: Dataset) -> bool:
    """With no covariates or linear learners the regression is exact, and nothing is cross-fitted."""
    sample = dataset.rows.held
    learners = choose_learners(call.learner, weighted=bool(dataset.roles.weights))
    if not all(learner.unpenalized for learner in learners.values()):
        return sample.x.width > 0
    if sample.x.width >= terms.freedom(sample):
        raise OrthostatError(
            f"The fixed effects leave {terms.freedom(sample):,} degrees of freedom, too few for {sample.x.width:,} "
            'linear controls. Use learner="auto" or learner="lasso".'
        )
    return False


def _run(dataset: Dataset, target: Target, settings: Settings, flexible: bool) -> Estimation:
    loss = FixedEffects(dataset, flexible, linear=target.unpenalized, varies=target.varies)
    # A group whose treatment never varies gets no prediction, and does not stop the others'.
    fit = run(dataset, loss, target.lenient() if terms.fits_every_line(dataset.rows.held) else target, settings)
    model = loss.model(fit.rows.held)
    if np.isnan(model.average.coefficients.values).any():
        require_variation_within(dataset, model.sample.within(model.treatments))
        raise OrthostatError(
            "The covariates and the fixed effects determine the treatment, so its effect cannot be told from theirs. "
            "Remove those that do."
        )
    return fit


def trend_facts(writer: Writer) -> dict[str, str]:
    """What got a slope in each period, if anything did."""
    absorbed = writer.fit.prepared.held.absorbed
    if absorbed is None or absorbed.trends is None:
        return {}
    trends = absorbed.trends
    listed = list(trends.names)
    if trends.slopes.shape[1] > len(listed):
        listed.append("learned functions of the covariates" if trends.learned else "an index of the covariates")
    return {"Slopes by period": writer.listed(listed)}


def _moved(first: Estimates, second: Estimates) -> float:
    """The largest gap between estimates that both fits can make, in standard errors."""
    gaps = np.abs(first.estimate - second.estimate) / np.maximum(first.std_error, second.std_error)
    return float(np.nan_to_num(gaps).max())


class FixedEffectsResult(SensitiveResult):
    """What `cate` returns with `absorb`. Its one population is `"variance-weighted"`."""

    @property
    def _model(self) -> Model:
        loss = self._fit.loss
        assert isinstance(loss, FixedEffects)
        return loss.model(self._fit.rows.held)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients of a Lasso or sparse target; for other classes, those of the fixed-effects regression."""
        target = self._fit.target
        return super().tidy(level) if target.selects else self.blp(None if target.varies else [], level=level)

    def _flat_directions(self) -> tuple[list[int], Array]:
        """The modifiers that are indicators, and the changes in their coefficients that the data cannot see."""
        sample = self._fit.rows.held
        indicators = [j for j, column in enumerate(sample.modifiers.columns) if len(column.bins) == 2]
        if not self._fit.target.varies or len(indicators) > min(MOST_INDICATORS, terms.freedom(sample) / 4):
            indicators = []
        basis = np.vstack([np.ones(len(sample)), sample.x.values[indicators]])
        flat = self._model.regression(basis).flat
        flat = flat / np.abs(flat).max(1, keepdims=True, initial=0)
        return indicators, flat.reshape(len(flat), len(self._fit.contrasts), len(basis))

    def _ranges(self) -> Array:
        """For each modifier, the lowest and highest values at which treatment is seen to vary: 2 by modifiers by arms.

        An end is infinite unless more rows lie beyond it than chance would put there, and always for a class of lines.
        """
        model = self._model
        sample = model.sample
        assert sample.absorbed is not None
        x = sample.modifiers.values
        ranges = np.multiply.outer([-np.inf, np.inf], np.ones((len(x), len(model.treatments))))
        if self._fit.target.parametric:
            return ranges
        changes = np.abs(sample.absorbed.absorber.within_widest(model.treatments))
        informative = (model.treatments != 0) & (changes > NEGLIGIBLE * changes.max(1, keepdims=True))
        for arm, rows in enumerate(informative):
            by_chance = max(UNITS_BEYOND / len(pd.unique(sample.unit[rows])), SHARE_BEYOND)
            low = x[:, rows].min(1)
            high = x[:, rows].max(1)
            ranges[0, :, arm] = np.where(np.mean(x < low[:, None], axis=1) > by_chance, low, -np.inf)
            ranges[1, :, arm] = np.where(np.mean(x > high[:, None], axis=1) > by_chance, high, np.inf)
        return ranges

    def _undetermined(self, new: Frame | None) -> Array | None:
        """Which rows have an effect that the fixed effects absorb, n by contrasts. None if no row could."""
        indicators, flat = self._fit.once("flat directions", self._flat_directions)
        low, high = ranges = self._fit.once("ranges", self._ranges)
        if not len(flat) and np.isinf(ranges).all():
            return None
        with quietly():
            x, usable, _ = self._modifiers(new)
        basis = np.vstack([np.ones(len(x)), x.values[indicators]])
        undetermined = np.zeros((len(usable), flat.shape[1]), bool)
        undetermined[usable] = (np.abs(flat @ basis) > NEGLIGIBLE * (np.abs(flat) @ np.abs(basis))).any(0).T
        values = x.values.T[:, :, None]
        undetermined[usable] |= ((values < low) | (values > high)).any(1)
        if count := undetermined.any(1).sum():
            warn(f"{count:,} rows get NaN: at their modifiers, treatment does not vary within the fixed effects.")
        return undetermined

    @on_cores
    def predict(self, new: Frame | None = None) -> Any:
        """The effect at each row of `new`, by default the rows used: a Series, or a column per contrast.

        A row gets NaN if it lacks a modifier, has an unseen level, or is in a group whose treatment never varies.
        """
        predictions = super().predict(new)
        undetermined = self._undetermined(new)
        return predictions if undetermined is None else predictions.mask(undetermined.reshape(predictions.shape))

    @on_cores
    def predict_interval(self, new: Frame | None = None, joint: bool = False, level: float = 0.95) -> pd.DataFrame:
        """The tidy table of `predict`. `joint` widens the intervals so that each contrast's hold at all rows."""
        table = super().predict_interval(new, joint, level)
        undetermined = self._undetermined(new)
        if undetermined is not None:
            table.loc[undetermined.T.ravel()] = np.nan
        return table

    def rates(self) -> Rates:
        """The rate diagnostics."""
        return WithinRates(self._fit)

    def _design_checks(self) -> list[Check]:
        checks = [overlap_within(self._fit), *clustering_checks(self._fit)]
        return [*checks, negative_weights_check(self._model)] if has_untreated(self._fit.dataset) else checks

    def _projection(self, fit: Estimation) -> Estimates:
        """On the standardized modifiers. Unlike `blp`, it does not refuse where clusters are few."""
        sample = fit.rows.held
        basis = np.vstack([np.ones(len(sample)), terms.evaluate(terms.lines(sample.modifiers), sample)])
        return projected(fit, self._leading(), lambda _: basis, pd.RangeIndex(len(basis) * len(fit.contrasts)))

    def _linearity_check(self) -> Check:
        """Linear controls fit no nuisances to test, so the estimates are set beside the default learner's."""
        fit = self._fit
        try:
            other = _run(fit.dataset, Constant(), replace(fit.settings, learner="auto", scheme="dml2"), flexible=True)
        except OrthostatError as error:
            return Check("linear_controls", np.nan, "unknown", f"Flexible controls could not be tried. {error}")
        moves = {"the average": _moved(ate(fit, self._leading()), ate(other, self._leading()))}
        if fit.rows.held.modifier_count and terms.has_few_modifiers(fit.rows.held):
            moves["a coefficient of `blp`"] = _moved(self._projection(fit), self._projection(other))
        what, moved = max(moves.items(), key=lambda move: move[1])
        message = f"Flexible controls move {what} by {moved:.1f} standard errors; under {MOVED:g} is good."
        if moved < MOVED:
            return Check("linear_controls", moved, "ok", message)
        limit = 'The estimate is limited by its linear controls. Use learner="auto".'
        return Check("linear_controls", moved, "fail" if moved > MOVED_FAR else "warn", message, limit)

    def _refitting_checks(self, quick: list[Check]) -> list[Check]:
        fit = self._fit
        linear = (
            [fit.once("linearity", self._linearity_check)] if fit.rows.held.x.width and not fit.cross_fitted else []
        )
        return linear + super()._refitting_checks(quick + linear)

    def _story(self, writer: Writer) -> Story:
        story = super()._story(writer)
        story.method = "The average is the variance-weighted one of a fixed-effects regression."
        if self._fit.cross_fitted:
            story.method += " The models were fitted to variation within the fixed effects, and enter that regression."
        elif self._fit.rows.held.x.width:
            story.method += " The covariates enter it linearly."
        if trends := trend_facts(writer):
            story.facts |= trends
            story.method += " Covariates with which the outcome was seen to trend got a slope in each period."
        if has_untreated(self._fit.dataset):
            story.method += f" Its weights on treated rows were checked for sign ({CHAISEMARTIN.citation})."
            story.sources.append(CHAISEMARTIN)
        return story


def estimate(call: Call, dataset: Dataset, panel: Panel) -> FixedEffectsResult:
    refuse_staggered(dataset, panel)
    fit = _run(dataset, resolve(call.target), call.settings, needs_learners(call, dataset))
    return FixedEffectsResult(finished(fit), str(call))
