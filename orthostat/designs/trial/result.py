"""Fit the effects of arms, making use of any randomization, and give a trial's tables."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from orthostat.data.dataset import Dataset, build
from orthostat.data.sample import Levels, Sample
from orthostat.data.strata import Strata
from orthostat.designs.steps import finished
from orthostat.designs.trial import sections
from orthostat.designs.trial.adjustment import WORTHWHILE_GAIN, candidates, gain, most_precise
from orthostat.designs.trial.attrition import assigned_rows, attrition_table
from orthostat.designs.trial.balance import balance_table
from orthostat.designs.trial.evidence import block_factor, is_balanced, looks_randomized, pooled_design
from orthostat.designs.trial.loss import doubly_robust
from orthostat.designs.trial.randomization import randomization_table
from orthostat.designs.trial.reading import by_treatment, without_strata_terms
from orthostat.designs.unconfounded.losses import DoublyRobust, Riesz
from orthostat.designs.unconfounded.result import ArmsResult, fit_arms
from orthostat.designs.unconfounded.transport import transported
from orthostat.errors import OrthostatError, quietly, require_count, warn
from orthostat.fitting.learners import DEFAULTS
from orthostat.fitting.pipeline import Estimation, run
from orthostat.fitting.population import EVERYONE, Population
from orthostat.inference.estimates import Estimates
from orthostat.inference.missed import allowance
from orthostat.inference.overlap import require_support
from orthostat.inference.textbook import least_squares
from orthostat.options import Call, Frame
from orthostat.report.document import Section
from orthostat.results.base import on_cores
from orthostat.results.writer import Source, Story, Writer

LIN = Source(
    "Lin 2013",
    "Lin (2013), Agnostic Notes on Regression Adjustments to Experimental Data, Annals of Applied Statistics 7(1).",
)
# Without strata, cross-fitting costs no precision worth having beyond this many rows in each arm for each covariate.
AMPLE_ROWS = 500


@dataclass(frozen=True, eq=False, repr=False)
class TrialResult(ArmsResult):
    """What `cate` returns for a treatment with arms, randomized or not. Its `ate` also takes another population's
    covariates."""

    # Where a control was taken for the strata, the data as the formula has them.
    _as_written: Dataset | None = None

    @on_cores
    def balance(self, population: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """Each covariate's mean in the baseline and in the arm, raw and under the average's weights.

        The tidy columns are for the weighted difference. The last row, `joint`, tests all the covariates at once.
        """
        fit = self._fit
        fit.require_memory("balance")
        sample = fit.scored.held
        if not sample.x.width:
            raise OrthostatError("`balance` needs covariates to compare. List them as controls: `Y ~ T | 1 | W1 + W2`.")
        chosen = self._leading(population)
        require_support(fit, chosen)
        signed = sample.weight[:, None] * self._robust.scores(sample, chosen).riesz
        pooled = pooled_design(sample, fit.dataset.arms)
        tables = [balance_table(sample, self._design, pooled, column, j, level) for j, column in enumerate(signed.T)]
        return tables[0] if len(tables) == 1 else pd.concat(tables, keys=fit.contrasts, names=["contrast"])

    @on_cores
    def attrition(self, level: float = 0.95) -> pd.DataFrame:
        """For each contrast, the tidy difference in the share of outcomes that are missing, and Lee's bounds.

        `bound_low` and `bound_high` bound the effect among units that would have an outcome in either arm, and
        `bound_conf_low` and `bound_conf_high` are an interval for it.
        """
        fit = self._fit
        fit.require_memory("attrition")
        sample = assigned_rows(fit.dataset)
        if not self._randomized_at_first:
            warn(
                "The covariates predict the arm, and `attrition` does not adjust for them. It is right only if the "
                "arms were randomized; give any `strata` or `propensity`."
            )
        return attrition_table(sample, fit.contrasts, level)

    @on_cores
    def randomization_test(self, draws: int = 2000) -> pd.DataFrame:
        """For each contrast, the p-value for no effect on any unit, from redrawing the assignment as it was made.

        Arms are redrawn within `strata`, by `cluster` where those were assigned, and with any known `propensity`. The
        statistic is the design's difference in means, of what least squares on the covariates leaves of the outcome.
        """
        fit = self._fit
        fit.require_memory("randomization_test")
        require_count("draws", draws, 1)
        if not self._randomized:
            warn(
                "The covariates predict the arm, so it may not have been assigned as `randomization_test` redraws it. "
                "Give the design's `strata` or `propensity`."
            )
        known = self._robust.assignment.known and fit.scored.held.strata is None
        sample = fit.scored.held
        design = self._design if known or sample.strata is not None else pooled_design(sample, fit.dataset.arms)
        return randomization_table(sample, design, known, fit.contrasts, draws, fit.seed)

    @property
    def _design(self) -> Strata:
        """The strata; or else one stratum, with the fit's propensities."""
        sample = self._fit.scored.held
        if sample.strata is not None:
            return sample.strata
        return pooled_design(sample, self._fit.dataset.arms, self._robust.assignment.propensity(sample))

    @property
    def _randomized(self) -> bool:
        """Whether the design is known, or nothing in the covariates predicts the arm."""
        fit = self._fit
        assignment = self._robust.assignment

        def looks_so() -> bool:
            sample = fit.scored.held
            pooled = pooled_design(sample, fit.dataset.arms)
            return looks_randomized(sample, pooled, assignment.nuisance(sample), self._robust.outcome(sample))

        return assignment.known or fit.once("randomized", looks_so)

    def _regressions(self) -> list[Estimates]:
        """The interacted regressions that may stand in for the scores' average. A chosen learner is used as it is."""
        fit = self._fit
        by_default = fit.crossfit.learners["outcome"] in DEFAULTS.values() and fit.settings.scheme != "split"
        if fit.rows.partitioned or not by_default or self._robust.assignment.representer:
            return []
        sample = fit.scored.held
        known = self._robust.assignment.known
        ample = sample.strata is None and fit.dataset.units.min() > AMPLE_ROWS * sample.x.width
        # A factor with no columns would be left out of the regression, and its balance is not tested.
        untested = sample.levels is not None and (not known or self._as_written is not None)
        if not fit.cross_fitted or ample or untested or not self._randomized:
            return []
        design = self._design if known else pooled_design(sample, fit.dataset.arms)
        found = candidates(sample, design, self._robust.outcome(sample), pd.Index(fit.contrasts, name="contrast"))
        # Faint confounding can pass for randomization, so these allow for it as the scores' average does.
        bias = allowance(fit, EVERYONE)
        return [replace(one, covariance=one.covariance + np.outer(bias, bias)) for one in found]

    def _average(self, population: Population) -> Estimates:
        of_scores = super()._average(population)
        if population != EVERYONE or np.isnan(of_scores.estimate).any():
            return of_scores
        units = self._fit.dataset.units.sum()
        best = self._fit.once("adjusted average", lambda: most_precise([*self._regressions(), of_scores], units))
        # Confounding too faint to detect biases a regression more than the scores, so it has to earn that risk.
        return best if self._known_assignment or gain(best, of_scores) > WORTHWHILE_GAIN else of_scores

    @property
    def _known_assignment(self) -> bool:
        return super()._known_assignment and self._as_written is None

    def _with_covariates(self) -> Estimation:
        fit = self._fit
        dataset = self._as_written
        if dataset is None:
            return fit
        return fit.once("as written", lambda: run(dataset, DoublyRobust(dataset), fit.target, fit.settings))

    def _transported(self, population: Frame) -> Estimates:
        if self._as_written is None:
            return super()._transported(population)
        # The other population may differ in the factor too, so it is needed as a covariate.
        fit = self._with_covariates()
        assert isinstance(fit.loss, DoublyRobust)
        return transported(fit, fit.loss, population)

    def _comparisons(self) -> dict[str, Estimates]:
        fit = self._fit
        if fit.prepared.held.strata is None:
            return super()._comparisons()
        fit = replace(fit, prepared=fit.prepared.map(_strata_as_levels))
        return {"raw difference": least_squares(fit, adjusted=False), "OLS": least_squares(fit, adjusted=True)}

    @property
    def _lacks_outcomes(self) -> bool:
        return not self._fit.dataset.encoder.observed(self._fit.prepared.held.source.frame).all()

    def _tell_attrition(self, writer: Writer, story: Story) -> None:
        if not self._lacks_outcomes or not self._randomized_at_first:
            return
        with suppress(OrthostatError), quietly():
            table = self.attrition()
            story.answer += sections.differential_attrition(writer, table)
            story.sections["attrition"] = Section("Missing outcomes", sections.attrition_blocks(table))

    @property
    def _randomized_at_first(self) -> bool:
        """Attrition can itself unbalance a trial, so the rows that lack an outcome are looked at too."""
        dataset = self._fit.dataset
        if self._randomized or not self._lacks_outcomes:
            return self._randomized
        with suppress(OrthostatError), quietly():
            everyone = build(replace(dataset.roles, missing="model"), dataset.rows.held.source.frame)
            return is_balanced(everyone.rows.held, pooled_design(everyone.rows.held, everyone.arms))
        return False

    def _story(self, writer: Writer) -> Story:
        story = super()._story(writer)
        fit = self._fit
        if fit.rows.partitioned:
            return story
        if (strata := fit.prepared.held.strata) is not None:
            story.facts["Strata"] = sections.strata_fact(writer, strata)
            story.answer += sections.left_out(strata, fit.contrasts)
            story.method += " Propensities are the arms' shares of each stratum."
        if self._leading() == EVERYONE and self._average(EVERYONE) is not super()._average(EVERYONE):
            story.facts["Adjustment"] = "interacted regression, for the average over everyone"
            story.method += (
                f" That over everyone comes from an interacted regression ({LIN.citation}), with or without the "
                "cross-fitted prediction as a covariate, chosen by its standard error."
            )
            story.sources.append(LIN)
        self._tell_attrition(writer, story)
        if writer.full and fit.prepared.held.x.width:
            blocks = writer.attempt(lambda: sections.balance_blocks(writer, self.balance()))
            story.sections["balance"] = Section("How alike the arms are", blocks)
        return story


def _strata_as_levels(sample: Sample) -> Sample:
    """For least squares with an effect for each stratum, and its usual errors."""
    assert sample.strata is not None
    others = sample.levels or Levels(np.empty((len(sample), 0), int), 0)
    codes = np.column_stack([others.codes, others.count + sample.strata.code])
    return replace(sample, strata=None, levels=Levels(codes, codes.max() + 1))


def _within_factor(call: Call, dataset: Dataset, name: str) -> tuple[Estimation, DoublyRobust] | None:
    """The fit with a control as its strata, if one looks like a trial's blocks and nothing else predicts the arm.

    That is right for observational data too: the arms' shares of each level are then the propensities.
    """
    factor = block_factor(dataset)
    if factor is None:
        return None
    with quietly():
        rebuilt = build(without_strata_terms(replace(dataset.roles, strata=(factor,))), dataset.rows.held.source.frame)
        blocked = by_treatment(rebuilt, fixed=False)
    sample = blocked.rows.held
    strata = sample.strata
    assert strata is not None
    if not is_balanced(sample, strata):
        return None
    robust = doubly_robust(blocked)
    fit = fit_arms(call, blocked, robust, name)
    if fit.cross_fitted:
        propensity = replace(robust.assignment.nuisance, known=None)
        sample = fit.crossfit.fresh()(fit.prepared, propensity).held
        if not looks_randomized(sample, strata, propensity(sample), robust.outcome(sample)):
            return None
    if blocked.nobs < dataset.nobs:
        warn(f"Dropped {dataset.nobs - blocked.nobs:,} rows, whose levels of {factor!r} lack an arm.")
    return fit, robust


def estimate(call: Call, dataset: Dataset, name: str) -> TrialResult:
    roles = dataset.roles
    open_to_blocks = roles.propensity is None and roles.clip is None and name != "riesz"
    if roles.strata:
        dataset = by_treatment(dataset)
    elif open_to_blocks and not dataset.rows.partitioned and (found := _within_factor(call, dataset, name)):
        return TrialResult(finished(found[0]), str(call), found[1], dataset)
    robust = Riesz(dataset) if name == "riesz" else doubly_robust(dataset)
    return TrialResult(finished(fit_arms(call, dataset, robust, name)), str(call), robust)
