"""Fit a difference-in-differences, and follow it period by period."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from orthostat.core.rows import Rows
from orthostat.data.sample import Quantity
from orthostat.designs.did import DidCall
from orthostat.designs.did.loss import Differences
from orthostat.designs.did.panel import build_panel
from orthostat.designs.steps import cross_fit, finished, read_roles
from orthostat.diagnostics.checks import Check
from orthostat.fitting.population import TREATED
from orthostat.inference.estimates import Estimates
from orthostat.inference.moments import ones, project
from orthostat.inference.textbook import least_squares
from orthostat.inference.tidy import simes
from orthostat.options import Frame
from orthostat.report.numbers import p_phrase
from orthostat.results.base import on_cores
from orthostat.results.confounding import SensitiveResult
from orthostat.results.plots import Plot, panel
from orthostat.results.writer import Story, Writer


@dataclass(frozen=True, eq=False, repr=False)
class DidResult(SensitiveResult):
    """What `did` returns. Its rows are units."""

    _periods: pd.Index
    _start: int
    _changes: Quantity
    _title = "Difference-in-differences"

    def _period_effect(self, period: int) -> Estimates:
        fit = self._fit
        whole = fit.prepared.held
        sample = whole[np.isfinite(self._changes(whole)[:, period])]
        index = pd.Index([period])
        if np.bincount(sample.t, minlength=2).min() < 2 * fit.crossfit.folds:
            return Estimates(index, np.full(1, np.nan), np.full((1, 1), np.nan), np.ones(1), list)
        refitted = replace(sample, y=self._changes(sample)[:, period], quantities={})
        if len(sample) == len(whole):
            propensity = fit.loss.nuisances[1]
            refitted = refitted.carrying(propensity, propensity(sample))
        crossfit = fit.crossfit.fresh()
        rows = crossfit.evaluated(fit.loss.prepare(Rows(refitted), crossfit))
        return project(rows, partial(fit.loss.scores, population=TREATED), ones, index)

    def _by_period(self, positions: range, level: float) -> pd.DataFrame:
        tables = [self._fit.once(("period", i), partial(self._period_effect, i)).tidy(level) for i in positions]
        return pd.concat(tables or [self.ate().iloc[:0]]).set_axis(self._periods[list(positions)].rename("period"))

    @on_cores
    def placebo(self, level: float = 0.95) -> pd.DataFrame:
        """Effects in the periods before adoption, against the last of them. Under parallel trends they are zero."""
        return self._by_period(range(self._start - 1), level)

    @on_cores
    def by_period(self, level: float = 0.95) -> pd.DataFrame:
        """The placebo effects, and then the effect in each period from adoption on."""
        return pd.concat([self.placebo(level), self._by_period(range(self._start, len(self._periods)), level)])

    def _parallel_trends(self) -> Check:
        name = "parallel_trends"
        p_value = simes(self.placebo()["p_value"])
        if np.isnan(p_value):
            return Check(name, p_value, "unknown", "There is no earlier period in which to compare trends.")
        if p_value >= 0.05:
            message = f"The placebo effects before adoption are consistent with zero ({p_phrase(p_value)})."
            return Check(name, p_value, "ok", message)
        message = (
            f"The groups were already drifting apart before adoption ({p_phrase(p_value)}). "
            "Add covariates that explain it, or choose closer controls."
        )
        return Check(name, p_value, "fail" if p_value < 0.001 else "warn", message)

    def _design_checks(self) -> list[Check]:
        return [*super()._design_checks(), self._parallel_trends()]

    def _raw_comparison(self) -> dict[str, Estimates]:
        return {"raw difference in changes": least_squares(self._fit, adjusted=False)}

    def _plots(self, labels: dict[str, str]) -> dict[str, Plot]:
        return super()._plots(labels) | {"periods": lambda: [panel("dots", self.by_period(), "Period", self._axis)]}

    def _story(self, writer: Writer) -> Story:
        story = super()._story(writer)
        note = "Against the last period before adoption. Earlier periods are placebos."
        story.add("estimates", [writer.table("Effects by period", self.by_period(), note)])
        story.add("estimates", writer.figures({"periods": "Effects by period, with pointwise 95% intervals."}))
        return story

    def _prediction_table(self, data: Frame) -> pd.DataFrame:
        return self.predict().reset_index()


def estimate(call: DidCall) -> DidResult:
    roles, frame = read_roles(call, reserved=[call.unit, call.time])
    changes = Quantity("changes")
    dataset, periods, start = build_panel(roles, frame, call.unit, call.time, changes)
    return DidResult(finished(cross_fit(call, dataset, Differences(dataset))), str(call), periods, start, changes)
