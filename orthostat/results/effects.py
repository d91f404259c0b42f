"""Results that are treatment effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from orthostat.designs.instrument.strength import first_stage, weakness
from orthostat.designs.unconfounded.transport import period_effect, transported
from orthostat.diagnostics.checks import Check
from orthostat.errors import require_choice, warn
from orthostat.inference import averages, ranking
from orthostat.inference.heterogeneity import heterogeneity, simes
from orthostat.inference.overlap import leading_population
from orthostat.inference.sensitivity import sensitivity
from orthostat.report.document import Document
from orthostat.report.numbers import p_phrase
from orthostat.results import narrative, stories
from orthostat.results.base import Result, on_cores


@dataclass(frozen=True, eq=False, repr=False)
class EffectResult(Result):
    """What `cate` returns. Where a method takes a `population`, it defaults to everyone, or under `did` to the
    treated."""

    _quantity = "effect"

    @on_cores
    def ate(self, population: Any = None, level: float = 0.95) -> pd.DataFrame:
        """The average effect, a row per contrast. It never depends on `target`.

        `population` is `"all"`, `"treated"`, `"untreated"`, `"overlap"`, or a frame of another population's
        covariates. With a weak instrument, the interval and p-value are Anderson and Rubin's.
        """
        if not isinstance(population, str | None):
            return transported(self._fit, population).tidy(level)
        table = averages.ate(self._fit, population or self._fit.loss.averages.populations[0]).tidy(level)
        if weakness(self._fit):
            stage = first_stage(self._fit)
            ends = np.ravel(stage.anderson_rubin(level) or np.nan)
            table = table.assign(p_value=stage.p_value(0), conf_low=ends.min(), conf_high=ends.max())
        return table

    def _population(self, population: str | None) -> str:
        population = leading_population(self._fit) if population is None else population
        require_choice("population", population, self._fit.loss.averages.populations)
        return population

    def predict_interval(self, new: Any = None, joint: bool = False, level: float = 0.95) -> pd.DataFrame:
        """The tidy table of `predict`. See `Result.predict_interval`."""
        self._caution()
        return super().predict_interval(new, joint, level)

    def _caution(self) -> None:
        if reason := weakness(self._fit):
            warn(f"{reason} These intervals assume a strong instrument, and may be too narrow.")

    @on_cores
    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients of a linear, Lasso or sparse target, in the data's units; for other classes, `blp()`.

        For the Lasso and sparse classes, `estimate` keeps its zeros and the inference is for the `debiased` column.
        """
        # With fixed effects a linear fit is the projection, whose errors allow for the demeaning.
        target = self._fit.target
        if not target.parametric or (self._fit.dataset.roles.absorb and target.unpenalized and target.varies):
            return self.blp(level=level)
        self._caution()
        return super().tidy(level)

    @on_cores
    def blp(self, terms: Any = None, population: str | None = None, level: float = 0.95) -> pd.DataFrame:
        """The best linear projection of the effect on the modifiers, or on `terms`: a list, or text such as
        `"age + C(g)"`."""
        self._caution()
        return averages.blp(self._fit, terms, population).tidy(level)

    @on_cores
    def gate(
        self,
        by: Any,
        population: str | None = None,
        level: float = 0.95,
        *,
        quantiles: int = 4,
        differences: bool = False,
    ) -> pd.DataFrame:
        """The average effect in each group, with Romano-Wolf adjusted p-values.

        Args:
            by: A column, a list of columns, or a label for each row. A number with over 10 values is cut into
                `quantiles`.
            population: Whom to average over within each group.
            level: The intervals' level.
            quantiles: How many ranges a number is cut into.
            differences: Give the difference for each pair of groups instead.
        """
        self._caution()
        estimates, rows = averages.gate(self._fit, by, quantiles, population)
        if differences:
            estimates = averages.differences(self._fit, estimates)
        table = estimates.tidy(level).assign(p_adjusted=estimates.adjusted_p_values())
        return table if differences else table.assign(rows=rows)

    @on_cores
    def effect_curve(
        self, by: str, population: str | None = None, level: float = 0.95, joint: bool = True
    ) -> pd.DataFrame:
        """The average effect at each value of one column, with a joint band."""
        self._caution()
        return averages.curve(self._fit, by, population).tidy(level, joint)

    @on_cores
    def sorted_effects(self, groups: int = 5, level: float = 0.95, *, difference: bool = False) -> pd.DataFrame:
        """Held-out average effects by group of predicted effect, lowest first; or the `difference` of highest
        and lowest."""
        self._caution()
        return ranking.sorted_effects(self._fit, groups, level, difference)

    @on_cores
    def who_benefits(self, groups: int = 5, level: float = 0.95) -> pd.DataFrame:
        """Covariate means in the groups of highest (`most`) and lowest (`least`) predicted effect, and their
        difference.

        The groups differ by construction. They mean something only if `heterogeneity()` finds that effects do.
        """
        return ranking.who_benefits(self._fit, groups, level)

    @on_cores
    def heterogeneity(self) -> pd.DataFrame:
        """Tests of a constant effect. The first row is the overall verdict."""
        return self._fit.once("heterogeneity", lambda: heterogeneity(self._fit)).copy()

    @on_cores
    def ranking_curve(self, kind: str = "toc", level: float = 0.95) -> pd.DataFrame:
        """The held-out `"toc"` curve (the effect in the top share, less the average) or `"qini"` curve (that
        times the share)."""
        require_choice("kind", kind, ("toc", "qini"))
        return ranking.ranking_curve(self._fit, kind, level)

    @on_cores
    def sensitivity(
        self,
        benchmark: Any = None,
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
        return sensitivity(self._fit, benchmark, outcome_share, treatment_share, self._population(population), level)

    @on_cores
    def splits(self, population: str | None = None) -> pd.DataFrame:
        """The average effect from each repeat's nuisances alone."""
        self.ate(population := self._population(population))
        return averages.by_split(self._fit, population)

    @property
    @on_cores
    def first_stage_f(self) -> float:
        """The robust F statistic for the instruments' effect on the treatment."""
        return first_stage(self._fit).strength

    @on_cores
    def anderson_rubin(self, level: float = 0.95) -> pd.DataFrame:
        """The Anderson-Rubin set for the average effect, a row for each of its intervals."""
        return pd.DataFrame(first_stage(self._fit).anderson_rubin(level), columns=["conf_low", "conf_high"])

    def _document(self, teller: narrative.Teller) -> Document:
        return stories.effect(teller)

    def _headline(self) -> pd.DataFrame:
        population, treatment = leading_population(self._fit), self._fit.dataset.encoder.treatment
        assert treatment is not None
        table, suffix = self.ate(population), "" if population == "all" else f" ({population})"
        return table.rename(lambda name: (treatment.name if len(table) == 1 else f"{treatment.name} {name}") + suffix)


@dataclass(frozen=True, eq=False, repr=False)
class DidResult(EffectResult):
    """What `did` returns. Its rows are units."""

    _periods: pd.Index
    _start: int

    def _by_period(self, positions: range, level: float) -> pd.DataFrame:
        fit = self._fit
        tables = [fit.once(("period", i), lambda i=i: period_effect(fit, i)).tidy(level) for i in positions]  # type: ignore[misc]
        return pd.concat(tables or [self.ate().iloc[:0]]).set_axis(self._periods[list(positions)].rename("period"))

    @on_cores
    def placebo(self, level: float = 0.95) -> pd.DataFrame:
        """Effects in the periods before adoption, against the last of them. Under parallel trends they are zero."""
        return self._by_period(range(self._start - 1), level)

    @on_cores
    def by_period(self, level: float = 0.95) -> pd.DataFrame:
        """The placebo effects, and then the effect in each period from adoption on."""
        return pd.concat([self.placebo(level), self._by_period(range(self._start, len(self._periods)), level)])

    def _quick_checks(self) -> list:
        p_value = simes(list(self.placebo()["p_value"]))
        if np.isnan(p_value):
            check = Check(
                "parallel_trends", p_value, "unknown", "There is no earlier period in which to compare trends."
            )
        elif p_value < 0.05:
            message = (
                f"The groups were already drifting apart before adoption ({p_phrase(p_value)}). "
                "Add covariates that explain it, or choose closer controls."
            )
            check = Check("parallel_trends", p_value, "fail" if p_value < 0.001 else "warn", message)
        else:
            check = Check(
                "parallel_trends",
                p_value,
                "ok",
                f"The placebo effects before adoption are consistent with zero ({p_phrase(p_value)}).",
            )
        return [*super()._quick_checks(), check]
