"""Fit an effect with instruments, and say how far they can be trusted."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from orthostat.data.dataset import Dataset
from orthostat.designs.fixed_effects.checks import WithinRates, clustering_checks, overlap_within
from orthostat.designs.fixed_effects.result import needs_learners
from orthostat.designs.instrument.losses import Compliers, Instrumented, PartiallyLinear
from orthostat.designs.instrument.reading import Instruments
from orthostat.designs.instrument.strength import FirstStage
from orthostat.designs.instrument.within import InstrumentedWithin
from orthostat.designs.steps import cross_fit, finished
from orthostat.diagnostics.checks import Check
from orthostat.diagnostics.rates import Rates
from orthostat.errors import warn
from orthostat.fitting.population import Population
from orthostat.inference.estimates import Estimates
from orthostat.inference.textbook import least_squares
from orthostat.options import Call, Frame
from orthostat.report.document import Block, Table
from orthostat.report.numbers import number
from orthostat.results.base import on_cores
from orthostat.results.effects import EffectResult
from orthostat.results.writer import Story, Writer

LIMIT = "The estimate is limited by the instrument's weakness. It needs a stronger one, or many more rows."


@dataclass(frozen=True, eq=False, repr=False)
class InstrumentResult(EffectResult):
    """What `cate` returns with `instrument`."""

    _instruments: Instruments
    _stage: FirstStage

    @property
    def first_stage_f(self) -> float:
        """The robust F statistic for the instruments' effect on the treatment."""
        return self._stage.strength

    @on_cores
    def anderson_rubin(self, level: float = 0.95) -> pd.DataFrame:
        """The Anderson-Rubin set for the average effect, a row for each of its intervals."""
        return pd.DataFrame(self._stage.anderson_rubin(level), columns=["conf_low", "conf_high"])

    @on_cores
    def ate(self, population: str | Frame | None = None, level: float = 0.95) -> pd.DataFrame:
        """The average effect. With a weak instrument, the interval and p-value are Anderson and Rubin's."""
        table = super().ate(population, level)
        if not self._stage.weakness:
            return table
        ends = np.ravel(self._stage.anderson_rubin(level) or np.nan)
        return table.assign(p_value=self._stage.p_value(0), conf_low=ends.min(), conf_high=ends.max())

    def rates(self) -> Rates:
        """The rate diagnostics."""
        return WithinRates(self._fit) if self._fit.rows.held.absorbed else super().rates()

    def _caution(self) -> None:
        if reason := self._stage.weakness:
            warn(f"{reason} These intervals assume a strong instrument, and may be too narrow.")

    def _design_checks(self) -> list[Check]:
        stage = self._stage
        if not stage.weakness:
            message = f"The first-stage F is {stage.strength:,.1f}. Above 10 is usable, and above 100 is strong."
            check = Check("instrument", stage.strength, "ok", message)
        else:
            check = Check("instrument", stage.strength, "warn" if stage.identifies else "fail", stage.weakness, LIMIT)
        if self._fit.rows.held.absorbed:
            return [overlap_within(self._fit), *clustering_checks(self._fit), check]
        return [*super()._design_checks(), check]

    def _comparisons(self) -> dict[str, Estimates]:
        instruments = self._instruments(self._fit.rows.held)
        return self._raw_comparison() | {"2SLS": least_squares(self._fit, adjusted=True, instruments=instruments)}

    def _coefficient_note(self) -> str:
        if not self._fit.target.unpenalized:
            return super()._coefficient_note()
        return (
            "Units are weighted by the square of the instrument's strength. For the compliers' own projection, "
            "see blp()."
        )

    def _heterogeneity_blocks(self, writer: Writer, population: Population) -> list[Block]:
        return [] if self._stage.weakness else super()._heterogeneity_blocks(writer, population)

    def _strength_blocks(self) -> list[Block]:
        intervals = self.anderson_rubin()
        found = " and ".join(f"{number(low)} to {number(high)}" for low, high in intervals.to_numpy())
        sentence = (
            f"The first-stage F is {self.first_stage_f:,.1f}. The 95% Anderson-Rubin set, valid however weak the "
            f"instrument, is {found or 'empty, which suggests that the instruments disagree'}."
        )
        numbered = intervals.rename(lambda i: f"interval {i + 1}")
        return [sentence, Table("Anderson-Rubin set", numbered)] if found else [sentence]

    def _story(self, writer: Writer) -> Story:
        story = super()._story(writer)
        story.add("estimates", self._strength_blocks())
        story.facts |= {"Instruments": writer.listed(self._instruments.columns), "Estimand": self._fit.loss.estimand}
        if not self._stage.identifies:
            story.answer = [
                f"These data say nothing reliable about the effect of {writer.treatment} on {writer.outcome}."
            ]
        return story


def _choose_loss(call: Call, dataset: Dataset, instruments: Instruments) -> Instrumented:
    if dataset.roles.absorb:
        return InstrumentedWithin(dataset, instruments, flexible=needs_learners(call, dataset))
    if dataset.arms == 2 and instruments.arms:
        return Compliers(dataset, instruments)
    return PartiallyLinear(dataset, instruments)


def estimate(call: Call, dataset: Dataset, columns: tuple[str, ...]) -> InstrumentResult:
    sample = dataset.rows.held
    order_matters = not isinstance(dataset.roles.propensity, Mapping | None)
    instruments = Instruments.learn(columns, sample.frame, order_matters)
    dataset = replace(dataset, rows=dataset.rows.map(lambda s: s.carrying(instruments, instruments.encode(s.frame))))
    loss = _choose_loss(call, dataset, instruments)
    fit = finished(cross_fit(call, dataset, loss))
    stage = FirstStage.of(loss, fit.rows.held)
    if stage.weakness:
        warn(stage.weakness)
    return InstrumentResult(fit, str(call), instruments, stage)
