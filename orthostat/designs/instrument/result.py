"""Fit an effect with instruments, and say how far they can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.rows import Array
from orthostat.data.columns import as_frame
from orthostat.data.dataset import Dataset
from orthostat.designs.fixed_effects.checks import WithinRates, clustering_checks, overlap_within
from orthostat.designs.fixed_effects.loss import require_variation_within
from orthostat.designs.fixed_effects.result import needs_learners, trend_facts
from orthostat.designs.instrument import compliers, many, sections, weak_groups
from orthostat.designs.instrument.linear import PartiallyLinear
from orthostat.designs.instrument.losses import Compliers, Instrumented
from orthostat.designs.instrument.ratios import STRONG, WEAK, Ratios
from orthostat.designs.instrument.reading import Instruments
from orthostat.designs.instrument.screening import Columns
from orthostat.designs.instrument.stages import Stages
from orthostat.designs.instrument.within import InstrumentedWithin
from orthostat.designs.steps import cross_fit, finished
from orthostat.diagnostics.balance import balance_check
from orthostat.diagnostics.checks import Check, variation_check
from orthostat.diagnostics.rates import Rates
from orthostat.errors import OrthostatError, quietly, warn
from orthostat.fitting.learners import choose_learners, chosen_learner
from orthostat.fitting.population import Population
from orthostat.inference.estimates import Estimates
from orthostat.inference.textbook import least_squares
from orthostat.inference.tidy import critical_value, require_level
from orthostat.options import Call, Frame
from orthostat.report.document import Block, Section
from orthostat.results.base import on_cores
from orthostat.results.effects import EffectResult
from orthostat.results.writer import Story, Writer


@dataclass(frozen=True, eq=False, repr=False)
class InstrumentResult(EffectResult):
    """What `cate` returns with `instrument`. Averages, groups, projections and curves have intervals and p-values that
    hold however weak the instrument is for them."""

    _instruments: Instruments
    _columns: Columns

    @property
    def _loss(self) -> Instrumented:
        return cast(Instrumented, self._fit.loss)

    @property
    def _ratio(self) -> Ratios:
        """The average effect."""
        return cast(Ratios, self._average(self._population(None)))

    @property
    def _stages(self) -> Stages:
        return self._fit.once("stages", lambda: self._loss.regressions(self._fit.rows.held))

    @property
    def first_stage_f(self) -> float:
        """The robust or clustered F statistic of one instrument, or Montiel Olea and Pflueger's effective F."""
        leave_out = self._loss.leave_out
        if leave_out is None or not self._columns.many:
            return self._stages.effective_f
        return self._fit.once(
            "effective F", lambda: many.effective_f(self._fit.prepared.held, self._columns, leave_out)
        )

    def _on_combined(self, name: str) -> tuple[Estimates, Estimates]:
        """The first stage and the reduced form on the one instrument that the estimate uses."""
        ratio = self._ratio
        equations = ratio.equations
        stages = Stages(equations.errors, [name], equations.instruments, equations.regressors[0], equations.outcome)
        # The ratio's variances know of the noise in a learned instrument.
        slope = stages.first.estimate
        first = replace(stages.first, covariance=np.diag(slope**2 / ratio.strength))
        reduced = replace(stages.reduced, covariance=np.diag((slope * ratio.error_at(0)) ** 2))
        return first, reduced

    @on_cores
    def first_stage(self, level: float = 0.95) -> pd.DataFrame:
        """Each instrument's effect on the treatment. From ten instruments on, that of their leave-out prediction."""
        return (self._on_combined(self._stages.names[0])[0] if self._columns.many else self._stages.first).tidy(level)

    @on_cores
    def reduced_form(self, level: float = 0.95) -> pd.DataFrame:
        """Each instrument's effect on the outcome, in the rows of `first_stage`."""
        return (self._on_combined(self._stages.names[0])[1] if self._columns.many else self._stages.reduced).tidy(level)

    @on_cores
    def overidentification(self) -> pd.DataFrame:
        """The test that all the instruments give the same effect: Hansen's J, or its jackknife form for many.

        With one instrument there is nothing to test: `df` is 0 and the rest NaN.
        """
        df = self._columns.count - 1
        leave_out = self._loss.leave_out
        equations = self._ratio.equations
        name = "Hansen's J"
        if not df:
            statistic = np.nan
        elif leave_out is not None and self._columns.many:
            name = "jackknife J"
            residual = self._on_all_rows(equations.residual)
            statistic = many.jackknife_j(self._fit.prepared.held, equations.errors.parameters, leave_out, residual)
        else:
            statistic = self._stages.hansen(self._ratio.estimate[0])
        row = {"statistic": statistic, "df": df, "p_value": special.chdtrc(df, statistic)}
        return pd.DataFrame(row, pd.Index([name], name="test"))

    def _on_all_rows(self, values: Array) -> Array:
        """Zero in the rows that sample splitting used only for training."""
        held_out = self._fit.crossfit.held_out(self._fit.prepared.held)
        filled = np.zeros(len(held_out))
        filled[held_out] = values
        return filled

    @on_cores
    def compliers(self, level: float = 0.95) -> pd.DataFrame:
        """The `share` of units whom the instrument moves, and each covariate's mean among them and among `everyone`.

        A unit counts as it does in the average effect. Where the instrument has many values, the share is of those
        moved between its 1st and 99th percentiles. It is NaN for a continuous treatment.
        """
        instrument = self._ratio.equations.instruments[0]
        if self._instruments.arms:
            instrument = self._instruments.each[0].values
        share = compliers.share(self._on_combined("share")[0].tidy(level), instrument)
        if not self._fit.dataset.arms:
            share *= np.nan
        rows = [share.assign(everyone=np.nan), *compliers.means(self._ratio, level)]
        return pd.concat(rows).rename_axis("term")

    @on_cores
    def anderson_rubin(self, level: float = 0.95) -> pd.DataFrame:
        """The Anderson-Rubin set for the average effect, a row for each of its intervals.

        For a few strong instruments it tests them all at once, and is empty if they disagree. Otherwise it is the set
        for the one instrument that the estimate uses.
        """
        require_level(level)
        if self._columns.count > 1 and self._loss.leave_out is None:
            intervals = self._stages.anderson_rubin(level)
        else:
            intervals = self._ratio.accepted(0, float(critical_value(level, self._ratio.df[0])))
        return pd.DataFrame(intervals, columns=["conf_low", "conf_high"], dtype=float)

    @on_cores
    def heterogeneity(self) -> pd.DataFrame:
        """Tests of a constant effect. The first row is the overall verdict. It warns of any weak group."""
        tests = super().heterogeneity()
        if self._weak_groups:
            warn(f"{self._weak_groups} The tests allow for that.")
        return tests

    @on_cores
    def ranking_curve(self, kind: str = "toc", level: float = 0.95) -> pd.DataFrame:
        """The held-out `"toc"` or `"qini"` curve. Its steps are so fine that some are often weak, which only its
        `first_stage_f` and its intervals show."""
        with quietly():
            return super().ranking_curve(kind, level)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients of a linear, Lasso or sparse target; for other classes, `blp()`.

        With `absorb`, or with no modifiers, only a Lasso or sparse target has its own.
        """
        target = self._fit.target
        sample = self._fit.rows.held
        if not target.selects and (sample.absorbed or not sample.modifier_count or not target.parametric):
            return self.blp(None if target.varies or not target.parametric else [], level=level)
        self._warn_of_weakness("These intervals assume a strong instrument. Those of `gate` and `blp` do not.")
        return super().tidy(level)

    @on_cores
    def predict(self, new: Frame | None = None) -> Any:
        """The effect at each row of `new`, by default the rows used. It warns of any weak group.

        A row with a missing modifier or an unseen level gets NaN. A Dask DataFrame gives a lazy result.
        """
        self._warn_of_weakness("Such predictions can be far off: see `predict_interval`.")
        return super().predict(new)

    @on_cores
    def predict_interval(self, new: Frame | None = None, joint: bool = False, level: float = 0.95) -> pd.DataFrame:
        """The tidy table of `predict`. Where the first stage is weak, in a row's group or on average, the row's
        interval is widened to hold that Anderson-Rubin set."""
        self._warn_of_weakness("The intervals and p-values allow for that; the estimates and standard errors do not.")
        table = super().predict_interval(new, joint, level)
        if self._weakness:
            weak_groups.widen(table, np.ones(len(table), bool), self._ratio.tidy(level).iloc[0])
        used = self._fit.prepared.held.own_rows()
        for groups in self._searched:
            values = weak_groups.column_of(used, groups.name) if new is None else as_frame(new)[groups.name]
            groups.widen(table, values, self._fit.scored.held, joint, level)
        return table

    def rates(self) -> Rates:
        """The rate diagnostics."""
        return WithinRates(self._fit) if self._fit.rows.held.absorbed else super().rates()

    # How strong the instrument is.

    @property
    def _found(self) -> str:
        if self._columns.count == 1:
            return f"first-stage F = {self.first_stage_f:,.1f}"
        found = f"effective first-stage F = {self.first_stage_f:,.1f}"
        if self._loss.leave_out is None:
            return f"{found}; robust F = {self._stages.robust_f:,.1f}"
        return f"{found}; the leave-out prediction's F = {self._ratio.strength[0]:,.1f}"

    @property
    def _identifies(self) -> bool:
        return bool(np.isfinite(self.anderson_rubin().to_numpy()).all())

    @property
    def _weakness(self) -> str:
        """A sentence on a weak instrument; empty if it is not one."""
        if self._ratio.strength[0] >= WEAK:
            return ""
        labels = [one.name for one in self._instruments.each if one.may_be_labels]
        return sections.weakness(self._found, self._identifies, labels)

    @property
    def _weak_groups(self) -> str:
        """A sentence on the modifiers' groups that have a weak first stage; empty if there are none."""
        return sections.weak_groups(list(map(str, self._searched))) if self._searched else ""

    @property
    def _searched(self) -> list[weak_groups.WeakGroups]:
        return self._fit.once("weak groups", lambda: weak_groups.search(self._fit, self._population(None)))

    def _warn_of_weakness(self, consequence: str) -> None:
        if reason := self._weakness or self._weak_groups:
            warn(f"{reason} {consequence}")

    # The summary, the report and tables.

    @property
    def _table_statistics(self) -> dict[str, str]:
        return {"First-stage F": f"{self.first_stage_f:,.1f}"}

    def _design_checks(self) -> list[Check]:
        check = sections.strength_check(self.first_stage_f, self._found, self._weakness, self._identifies)
        if self._fit.rows.held.absorbed:
            return [overlap_within(self._fit), *clustering_checks(self._fit), check]
        if isinstance(self._loss, PartiallyLinear):
            left = self._loss.variation_left(self._fit.rows.held)
            return [variation_check(left), balance_check(self._fit), check]
        return [*super()._design_checks(), check]

    def _comparisons(self) -> dict[str, Estimates]:
        sample = self._fit.prepared.held
        leave_out = self._loss.leave_out
        instruments = self._columns.dense[: self._columns.given]
        if leave_out is not None and self._columns.wide:
            instruments = leave_out.in_sample(sample.t[None] * 1.0)
        instruments = instruments.T[self._fit.crossfit.held_out(sample)]
        return self._raw_comparison() | {"2SLS": least_squares(self._fit, adjusted=True, instruments=instruments)}

    def _coefficient_note(self) -> str:
        if not self._fit.target.unpenalized or self._fit.rows.held.absorbed:
            return super()._coefficient_note()
        return (
            "Units are weighted by the square of the instrument's strength. For the compliers' own projection, "
            "see blp()."
        )

    def _heterogeneity_blocks(self, writer: Writer, population: Population) -> list[Block]:
        if self._weakness:
            return []
        return [*filter(None, [self._weak_groups]), *super()._heterogeneity_blocks(writer, population)]

    def _instrument_blocks(self, writer: Writer) -> list[Block]:
        return [
            *sections.anderson_rubin(self._found, self.anderson_rubin()),
            *sections.stages(writer, self.first_stage(), self.reduced_form()),
            *sections.overidentification(self.overidentification()),
            *(writer.attempt(lambda: sections.compliers(writer, self.compliers())) if self._identifies else []),
        ]

    def _story(self, writer: Writer) -> Story:
        story = super()._story(writer)
        story.facts |= trend_facts(writer)
        estimates, *others = story.sections.items()
        own = ("instruments", Section("The instruments", self._instrument_blocks(writer)))
        story.sections = dict([estimates, own, *others])
        story.facts |= {
            "Instruments": writer.listed(map(str, self._instruments.each)),
            "First-stage F": round(min(self.first_stage_f, 1e12), 1),
            "Estimand": self._fit.loss.estimand,
        }
        if self._ratio.strength[0] < STRONG:
            story.method += sections.INVERTED
        if self._columns.curved:
            story.method += f" The first stage is a natural cubic spline in {', '.join(self._columns.curved)}."
            story.answer.append(sections.curves(self._columns.curved))
        if self._columns.count > 1:
            story.method += f" The first-stage F is the effective one ({sections.OLEA.citation})."
            story.sources.append(sections.OLEA)
        if self._loss.leave_out is not None:
            story.method += sections.LEAVING_OUT
            story.sources += [sections.KOLESAR, sections.MIKUSHEVA]
        if self._ratio.strength[0] < STRONG:
            story.answer.append("The interval allows for the noise in the first stage, so it is not symmetric.")
        if not self._identifies:
            story.answer = [
                f"These data say nothing reliable about the effect of {writer.treatment} on {writer.outcome}."
            ]
        return story


def _choose_loss(call: Call, dataset: Dataset, instruments: Instruments) -> tuple[Dataset, Instrumented, Columns]:
    sample = dataset.rows.held
    if dataset.arms > 2:
        raise OrthostatError("`instrument` needs a binary or a continuous treatment, not several arms.")
    if sample.absorbed:
        require_variation_within(dataset, sample.within(sample.t[None]))
    learners = choose_learners(call.learner, weighted=bool(dataset.roles.weights))
    columns = Columns.screen(dataset, instruments, bends=not learners["treatment"].parametric)
    if sample.absorbed:
        return dataset, InstrumentedWithin(dataset, columns, needs_learners(call, dataset)), columns
    if dataset.arms == 2 and instruments.arms:
        arm = instruments.each[0].values
        loss = Compliers(dataset, instruments.arms, arm)
        rows = dataset.rows.map(lambda sample: sample.carrying(loss.instruments, arm[:, None]))
        return replace(dataset, rows=rows), loss, columns
    has_covariates = sample.x.width > 0 or sample.levels is not None
    flexible = has_covariates and not all(learner.unpenalized for learner in learners.values())
    # The user's own learner gets the outcome as it is, which may be a classifier's labels.
    net = chosen_learner(call.learner, "outcome") == "auto" and not dataset.encoder.binary_outcome
    return dataset, PartiallyLinear(dataset, columns, flexible, net), columns


def estimate(call: Call, dataset: Dataset, names: tuple[str, ...], factors: set[str]) -> InstrumentResult:
    """`factors` are the instruments that were declared so."""
    order_matters = not isinstance(dataset.roles.propensity, Mapping | None)
    instruments = Instruments.read(names, factors, dataset.rows.held.frame, order_matters)
    dataset, loss, columns = _choose_loss(call, dataset, instruments)
    result = InstrumentResult(finished(cross_fit(call, dataset, loss)), str(call), instruments, columns)
    if weakness := result._weakness:
        warn(weakness)
    return result
