"""The cells' averages, as tables, checks, plots and sections."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.designs.did import checks, story
from orthostat.designs.did.adoption import Adoption
from orthostat.designs.did.aggregates import Aggregator
from orthostat.designs.did.cells import Cells
from orthostat.designs.did.groups import compared_apart
from orthostat.designs.did.twoway import two_way_regression
from orthostat.designs.fixed_effects.checks import assignment_checks
from orthostat.diagnostics.balance import balance_check
from orthostat.diagnostics.checks import Check
from orthostat.errors import OrthostatError, listing
from orthostat.fitting.population import TREATED, Population
from orthostat.inference.estimates import Estimates
from orthostat.inference.moments import Basis
from orthostat.inference.overlap import lack_of_support, require_support
from orthostat.options import Frame
from orthostat.results.base import on_cores
from orthostat.results.confounding import SensitiveResult
from orthostat.results.plots import Drawings, Plot, panel
from orthostat.results.writer import Story, Writer

Window: TypeAlias = int | tuple[int, int] | None
Bounds: TypeAlias = float | Sequence[float] | None


def _window(window: Any) -> tuple[float, float]:
    if window is None:
        return -np.inf, np.inf
    ends = np.array([-window, window] if isinstance(window, int | np.integer) else window)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not ends[0] <= ends[1]:
        raise OrthostatError(f"window={window!r} must be a number of periods on each side, or (first, last).")
    return ends[0], ends[1]


@dataclass(frozen=True, eq=False, repr=False)
class DidResult(SensitiveResult):
    """What `did` returns. For a panel its rows are units. Averages weigh each treated unit and period alike."""

    _aggregator: Aggregator
    _control: str
    _title = "Difference-in-differences"

    @property
    def _cells(self) -> Cells:
        return self._aggregator.cells

    @property
    def _adoption(self) -> Adoption:
        return self._aggregator.layout.adoption

    @property
    def _reference(self) -> int:
        """In event time."""
        return self._adoption.reference(0)

    @property
    def _staggered(self) -> bool:
        return bool(np.ptp(self._cells.cohort))

    def _by(self, key: Hashable, labels: Array, chosen: Array, factor: Array | float = 1.0) -> Estimates:
        require_support(self._fit, TREATED)
        return self._fit.once(("cells by", key), lambda: self._aggregator.by(labels, chosen, factor))

    def _average(self, population: Population) -> Estimates:
        event = self._cells.event
        return self._by("all", 0 * event, event >= 0).relabelled(pd.Index(self._fit.contrasts, name="contrast"))

    def _compared_apart(self, indicators: Basis, index: pd.Index) -> Estimates | None:
        require_support(self._fit, TREATED)
        return compared_apart(self._fit, indicators(self._fit.scored.held), index)

    def _by_event(self, first: float = -np.inf, last: float = np.inf) -> Estimates:
        event = self._cells.event
        whole = self._by("event", event, np.ones(len(event), bool))
        kept = np.flatnonzero((whole.index >= first) & (whole.index <= last))
        return whole.take(kept, whole.index[kept].rename("event"))

    def _by_date(self, name: str, positions: Array, chosen: Array) -> Estimates:
        found = self._by(name, positions, chosen)
        return found.relabelled(self._adoption.periods[found.index].rename(name))

    def _by_period(self) -> Estimates:
        cells = self._cells
        return self._by_date("period", cells.period, (cells.event >= 0) | (not self._staggered))

    @on_cores
    def event_study(self, window: Window = None, joint: bool = True, level: float = 0.95) -> pd.DataFrame:
        """The effect by periods since adoption, which is 0. The reference period is a row of zeros.

        Args:
            window: The first and last event time to show, or a number of periods on each side.
            joint: Whether the intervals hold all together. The p-values are pointwise either way.
            level: The intervals' level.
        """
        first, last = _window(window)
        study = self._by_event(first, last)
        if not len(study.index):
            times = self._by_event().index
            raise OrthostatError(f"window={window!r} has no event time. They run from {times[0]} to {times[-1]}.")
        table = study.tidy(level, joint)
        if not first <= self._reference <= last:
            return table
        # It is zero by construction, and no test of anything.
        reference = pd.DataFrame(0.0, pd.Index([self._reference], name="event"), table.columns)
        return pd.concat([table, reference.assign(p_value=np.nan, df=np.nan)]).sort_index()

    @on_cores
    def by_cohort(self, level: float = 0.95, joint: bool = False) -> pd.DataFrame:
        """The effect on each cohort, by its date of adoption, averaged over the periods from then on."""
        return self._by_date("cohort", self._cells.cohort, self._cells.event >= 0).tidy(level, joint)

    @on_cores
    def by_period(self, level: float = 0.95, joint: bool = False) -> pd.DataFrame:
        """The effect in each period on those who have adopted. With one adoption date, the placebos come first."""
        return self._by_period().tidy(level, joint)

    @on_cores
    def cells(self, level: float = 0.95, joint: bool = False) -> pd.DataFrame:
        """The effect on each cohort in each period but its reference. Those before adoption are placebos."""
        cells = self._cells
        periods = self._adoption.periods
        index = pd.MultiIndex.from_arrays([periods[cells.cohort], periods[cells.period]], names=["cohort", "period"])
        each = self._by("cell", np.arange(len(index)), np.ones(len(index), bool))
        return each.relabelled(index).tidy(level, joint)

    @on_cores
    def placebo(self, level: float = 0.95, joint: bool = False) -> pd.DataFrame:
        """Effects before the reference period, which are zero under parallel trends.

        They are by event time, or by period if there is one adoption date.
        """
        placebos = self._by_event(last=self._reference)
        if not self._staggered:
            periods = self._adoption.periods[self._cells.cohort[0] + placebos.index]
            placebos = placebos.relabelled(periods.rename("period"))
        return placebos.tidy(level, joint)

    @on_cores
    def aggregates(self, level: float = 0.95) -> pd.DataFrame:
        """Four averages of the effects from adoption on, by what counts alike. The first is `ate()`."""
        cells = self._cells
        after = cells.event >= 0
        periods_followed = np.bincount(cells.cohort, after)[cells.cohort]
        by_period = self._by("period after", cells.period, after)
        averages = {
            "unit-periods": self._average(TREATED),
            "units": self._by("unit", 0 * cells.event, after, 1 / periods_followed),
            "event times": self._by_event(first=0).mean(),
            "periods": by_period.mean(),
        }
        table = pd.concat([average.tidy(level) for average in averages.values()])
        return table.set_axis(pd.Index(list(averages), name="over"))

    @on_cores
    def pretrends(self) -> pd.DataFrame:
        """Tests that all placebo effects are zero. The first row is the verdict, from the other two.

        `largest` looks for any one placebo that stands out, and `drift` for a steady gap in trends, per period.
        """
        placebos = self._by_event(last=self._reference)
        if not len(placebos.index):
            raise OrthostatError("There is no period before the reference period, so there are no trends to compare.")
        return checks.pretrend_tests(placebos, self._reference)

    @on_cores
    def trend_bounds(
        self, relative: Bounds = None, smoothness: Bounds = None, event: int | Sequence[int] = 0, level: float = 0.95
    ) -> pd.DataFrame:
        """Rambachan and Roth's intervals for an event time's effect, where trends may not be parallel.

        `breakdown` is the least bound at which the interval includes zero.

        Args:
            relative: After adoption, the gap in trends may be this multiple of the largest seen in one period before.
            smoothness: The gap in trends may change by this much from one period to the next.
            event: An event time, or several to average.
            level: The intervals' level.
        """
        from orthostat.designs.did.bounds import trend_bounds

        if not self._adoption.evenly_spaced:
            raise OrthostatError(
                f"The periods {listing(self._adoption.periods)} are unevenly spaced, so a gap in trends over one step "
                "says nothing of another. Keep evenly spaced ones, or make them an ordered category to count each "
                "step alike."
            )
        return trend_bounds(self._by_event(), self._reference, relative, smoothness, event, level)

    @property
    def _testable(self) -> bool:
        return bool((self._cells.event < self._reference).any()) and not lack_of_support(self._fit, TREATED)

    def _design_checks(self) -> list[Check]:
        p_value = self.pretrends()["p_value"].iloc[0] if self._testable else np.nan
        own = [checks.parallel_trends(p_value), checks.adopters(self._fit.dataset, self._adoption)]
        own += assignment_checks(self._fit)
        if self._fit.loss.assignment:
            return [*super()._design_checks(), *own]
        return [checks.UNMEASURED_OVERLAP, balance_check(self._fit), *own] if self._aggregator.sample.x.width else own

    def _raw_comparison(self) -> dict[str, Estimates]:
        index = pd.Index(self._fit.contrasts, name="contrast")
        return {"two-way fixed effects": two_way_regression(self._aggregator.layout, self._aggregator.sample, index)}

    def _comparisons(self) -> dict[str, Estimates]:
        return self._raw_comparison()

    def _event_plot(self, window: Window = None) -> Drawings:
        from orthostat.designs.did.figure import event_study

        pointwise = self.event_study(window, joint=False)
        joint = self.event_study(window)
        return [partial(event_study, pointwise=pointwise, joint=joint, reference=self._reference, y=self._axis)]

    def _plots(self, labels: dict[str, str]) -> dict[str, Plot]:
        own: dict[str, Plot] = {
            "event_study": self._event_plot,
            "cohorts": lambda: [panel("dots", self.by_cohort(), "Date of adoption", self._axis)],
            "periods": lambda: [panel("dots", self.by_period(), "Period", self._axis)],
        }
        return own | super()._plots(labels)

    def _story(self, writer: Writer) -> Story:
        told = super()._story(writer)
        story.describe(told, writer, self._aggregator, self._control)
        if not lack_of_support(self._fit, TREATED):
            story.add_dynamics(told, writer, self, self._staggered, self._testable)
        return told

    def _prediction_table(self, data: Frame) -> pd.DataFrame:
        return self.predict().reset_index() if self._fit.dataset.unit else super()._prediction_table(data)

    def __maketables_stat__(self, key: str) -> Any:
        return len(self._aggregator.layout.observations) if key == "N" else super().__maketables_stat__(key)
