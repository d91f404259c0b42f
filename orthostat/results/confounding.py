"""Effects that rest on no confounder being missing, and so can be bounded for one that is."""

import numpy as np
import pandas as pd

from orthostat.fitting.pipeline import Estimation
from orthostat.inference.sensitivity import Benchmark, Confounder, exposures, sensitivity
from orthostat.report.document import Block, Section, Table
from orthostat.results.base import on_cores
from orthostat.results.effects import EffectResult
from orthostat.results.plots import MOST_PANELS, Drawings, Plot, panel
from orthostat.results.writer import Story, Writer

SHOWN = ["estimate", "bound_low", "bound_high", "conf_low", "conf_high", "robustness_value"]


class SensitiveResult(EffectResult):
    """An effect with a sensitivity analysis."""

    @on_cores
    def sensitivity(
        self,
        benchmark: Benchmark = None,
        *,
        outcome_share: float = 0.03,
        treatment_share: float = 0.03,
        population: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Bounds on the average effect under a worst-case unobserved confounder, and the robustness value.

        Args:
            benchmark: Covariates. Each gets a row for a confounder as strong as it; a nested list acts as one.
            outcome_share: The share of the outcome's residual variance that the assumed confounder explains.
            treatment_share: The same for the variance of the treatment weights.
            population: By default, the one that the summary leads with.
            level: Of each one-sided confidence limit.
        """
        assumed = Confounder(outcome_share, treatment_share)
        chosen = self._leading(population)
        return sensitivity(self._fit, benchmark, assumed, chosen, self._average(chosen), level, self._with_covariates)

    def _with_covariates(self) -> Estimation:
        """A fit in which each of the formula's covariates is one, so that it can be left out."""
        return self._fit

    @property
    def _known_assignment(self) -> bool:
        """Whether the user vouched for how treatment was assigned."""
        return self._fit.loss.propensity_known

    def _contours(self, benchmark: Benchmark = None) -> Drawings:
        table = self.sensitivity(benchmark)
        found = exposures(self._fit, self._leading(), self._average(self._leading()))
        drawings = []
        for exposure, rows in zip(found, np.array_split(np.arange(len(table)), len(found))):
            if np.isnan(exposure.estimate):
                continue
            benchmarks = table.iloc[rows[1:]]
            places = benchmarks[["treatment_share", "outcome_share"]].to_numpy()
            reach = np.clip(np.max(1.2 * places, initial=2 * exposure.robustness()), 0.05, 0.95)
            shares = np.linspace(0, reach, 40)
            nearer_zero = exposure.bounds(shares[:, None], shares, 0.95)[int(exposure.estimate < 0)]
            marks = dict(zip(benchmarks.index.get_level_values(-1), places))
            drawings.append(panel("contours", shares, nearer_zero, marks))
        return drawings[:MOST_PANELS]

    def _plots(self, labels: dict[str, str]) -> dict[str, Plot]:
        return super()._plots(labels) | {"sensitivity": self._contours}

    def _sensitivity_blocks(self, writer: Writer) -> list[Block]:
        table = self.sensitivity()
        first = table.iloc[0]
        text = (
            f"To move {'the first' if len(table) > 1 else 'the'} estimate to zero, an unobserved confounder would have "
            f"to explain {first['robustness_value']:.1%} of the remaining variance of both the outcome and the "
            f"treatment weights; {first['robustness_value_ci']:.1%} would make it insignificant."
        )
        note = "For a worst-case confounder that explains 3% of each. Confidence limits are one-sided."
        caption = (
            "The bound nearer zero, by the confounder's strength. Beyond the dashed line the effect could be zero."
        )
        return [text, Table("Bounds under confounding", table[SHOWN], note), *writer.figures({"sensitivity": caption})]

    def _story(self, writer: Writer) -> Story:
        story = super()._story(writer)
        if writer.full and not self._known_assignment:
            blocks = writer.attempt(lambda: self._sensitivity_blocks(writer))
            story.sections["sensitivity"] = Section("If a confounder is missing", blocks)
        return story
