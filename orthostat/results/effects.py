"""Results that are treatment effects."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import get_args

import pandas as pd

from orthostat.data.combination import Combination
from orthostat.diagnostics.balance import balance_check
from orthostat.diagnostics.checks import Check, overlap_check
from orthostat.errors import OrthostatError, quietly, require_choice, warn
from orthostat.fitting.population import Population
from orthostat.inference import averages, contrasts, ranking
from orthostat.inference.contrasts import Others
from orthostat.inference.curves import curve
from orthostat.inference.estimates import Estimates
from orthostat.inference.family import Family
from orthostat.inference.groups import gate, pairwise_differences
from orthostat.inference.heterogeneity import heterogeneity
from orthostat.inference.missed import allowance
from orthostat.inference.moments import Basis
from orthostat.inference.overlap import extrapolation, lack_of_support, leading_population
from orthostat.inference.projection import blp
from orthostat.inference.textbook import least_squares
from orthostat.options import Columns, Frame, Labels
from orthostat.report.document import Block, Section, Table
from orthostat.results import effect_sections
from orthostat.results.base import on_cores
from orthostat.results.function import FunctionResult
from orthostat.results.plots import Drawings, Plot, panel
from orthostat.results.writer import Story, Writer

# With more arms than this, the summary leaves their differences to `contrast`.
MOST_COMPARED_ARMS = 5


class EffectResult(FunctionResult):
    """A treatment's effect. Where a method takes a `population`, it defaults to everyone, or to the only one that the
    design identifies."""

    _title = "Treatment effects"
    _quantity = "effect"

    def _population(self, name: str | None) -> Population:
        return self._fit.loss.averages.population(name)

    def _leading(self, name: str | None = None) -> Population:
        """The population of that name, or else the one that the summary leads with."""
        return leading_population(self._fit) if name is None else self._population(name)

    def _average(self, population: Population) -> Estimates:
        return averages.ate(self._fit, population)

    def _transported(self, population: Frame) -> Estimates:
        raise OrthostatError(
            "This design gives no average for another population. That needs a treatment with arms that is as good as "
            "random given the covariates."
        )

    @on_cores
    def ate(self, population: str | Frame | None = None, level: float = 0.95) -> pd.DataFrame:
        """The average effect, a row per contrast. It never depends on `target`.

        `population` is `"all"`, `"treated"`, `"untreated"`, `"overlap"`, or a frame of another population's
        covariates.
        """
        if not isinstance(population, str | None):
            return self._transported(population).tidy(level)
        chosen = self._population(population)
        if caution := extrapolation(self._fit, chosen):
            warn(caution)
        return self._average(chosen).tidy(level)

    def _averages(self, population: str | Frame | None, level: float = 0.95) -> Family:
        """What `ate` gives, with the estimates behind it."""
        if isinstance(population, str | None):
            return Family(self._average(self._population(population)), self.ate(population, level))
        return Family.of(self._transported(population), level)

    def _combined(self, weights: pd.DataFrame, population: str | Frame | None) -> Estimates:
        """The arms' averages can be combined only if they are all over the same units."""
        if not isinstance(population, str | None):
            return contrasts.combined(self._transported(population), weights)
        chosen = self._population(population)
        if not self._shares_units(chosen):
            raise OrthostatError(
                f'With population="{chosen.name}" each arm\'s effect is over different units, so they cannot be '
                'combined. Use "all" or "untreated", or make the arm to compare with the `baseline=`.'
            )
        self._caution()
        return contrasts.combined_alike(self._fit, chosen, self._averages(population).estimates, weights)

    def _shares_units(self, population: Population) -> bool:
        by_arm = self._fit.dataset.arms > 2 and self._fit.loss.averages.assignment
        return not by_arm or (population.untreated and not population.tilted)

    @on_cores
    def contrast(
        self, arms: Combination | Sequence[Combination], population: str | Frame | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """A linear combination of the arms' average effects. The baseline's is zero.

        Args:
            arms: Text in the arms' labels, such as `"4 - 2"` or `"(cash + voucher) / 2 - control"`, in which a
                multiplier comes before its `*`. Or a dict of weights by arm. A list of those gives a row for each.
            population: As for `ate`, but the same units for every arm.
            level: The intervals' level.
        """
        return self._combined(contrasts.of_arms(self._fit.dataset.treatment, arms), population).tidy(level)

    @on_cores
    def factorial_effects(
        self, others: Others = "average", population: str | Frame | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """For `T1 * T2`, each treatment's effect and their interaction. For one treatment, just its effects.

        Args:
            others: Where the other treatments are held. `"average"` weighs their arms alike, and gives main effects.
                `"baseline"` gives the coefficients of the regression on `T1 * T2`.
            population: As for `contrast`.
            level: The intervals' level.
        """
        require_choice("others", others, get_args(Others))
        return self._combined(contrasts.of_factors(self._fit.dataset.treatment, others), population).tidy(level)

    @on_cores
    def joint_test(self, population: str | Frame | None = None) -> pd.DataFrame:
        """The F test that every arm's average effect is zero, with `df_num` and `df` degrees of freedom."""
        return contrasts.joint_test(self._averages(population))

    @on_cores
    def vcov(self, population: str | Frame | None = None) -> pd.DataFrame:
        """The covariance of the rows of `ate`."""
        self._caution()
        estimates, table = self._averages(population)
        unknown = table["std_error"].isna().to_numpy()
        return pd.DataFrame(estimates.blanked(unknown).covariance, table.index, table.index)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The coefficients of a linear, Lasso or sparse target, in the data's units; for other classes, `blp()`.

        For the Lasso and sparse classes, `estimate` keeps its zeros and the inference is for the `debiased` column.
        """
        return super().tidy(level) if self._fit.target.parametric else self.blp(level=level)

    @on_cores
    def blp(
        self, terms: str | Sequence[str] | None = None, population: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """The best linear projection of the effect on the modifiers, or on `terms`: a list, or text such as
        `"age + C(g)"`."""
        self._caution()
        return blp(self._fit, terms, self._population(population)).tidy(level)

    def _compared_apart(self, indicators: Basis, index: pd.Index) -> Estimates | None:
        """The design's own estimates for these groups, if the scores would not do."""
        return None

    @on_cores
    def gate(
        self,
        by: Columns | Labels,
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
        return self._groups(by, population, level, quantiles, differences).adjusted()

    def _groups(
        self, by: Columns | Labels, population: str | None, level: float, quantiles: int, differences: bool
    ) -> Family:
        self._caution()
        estimates, rows = gate(self._fit, by, quantiles, self._population(population), self._compared_apart)
        if differences:
            return Family.of(pairwise_differences(estimates, self._fit.contrasts), level)
        return Family(estimates, estimates.tidy(level).assign(rows=rows))

    @on_cores
    def effect_curve(
        self, by: str, population: str | None = None, level: float = 0.95, joint: bool = True
    ) -> pd.DataFrame:
        """The average effect at each value of one column, with a joint band."""
        self._caution()
        return curve(self._fit, by, self._population(population)).tidy(level, joint)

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
    def splits(self, population: str | None = None) -> pd.DataFrame:
        """The average effect from each repeat's nuisances alone."""
        return averages.by_repeat(self._fit, self._leading(population))

    def _design_checks(self) -> list[Check]:
        return [overlap_check(self._fit), balance_check(self._fit)]

    def _headline(self) -> pd.DataFrame:
        population = self._leading()
        table = self.ate(population.name)
        treatment = self._fit.dataset.treatment
        names = [treatment.name] if len(table) == 1 else [f"{treatment.name} {contrast}" for contrast in table.index]
        if treatment.factors:
            names = list(map(str, table.index))
        if treatment.factors and self._shares_units(population):
            terms = self.factorial_effects(population=population.name)
            names += [f"{term} ({'interaction' if ':' in term else 'main effect'})" for term in terms.index]
            table = pd.concat([table, terms])
        suffix = "" if population.name == "all" else f" ({population.name})"
        return table.set_axis(pd.Index([name + suffix for name in names], name="contrast"))

    def _arm_blocks(self, writer: Writer, population: Population) -> list[Block]:
        """For three arms or more: whether any has an effect, and how they differ."""
        treatment = self._fit.dataset.treatment
        if treatment.count < 3 or lack_of_support(self._fit, population):
            return []
        blocks: list[Block] = [Table("Joint test", self.joint_test(population.name))]
        if not self._shares_units(population):
            return blocks
        if treatment.factors:
            terms = self.factorial_effects(population=population.name)
            return [writer.table("Main effects and interactions", terms, effect_sections.MAIN_EFFECTS), *blocks]
        if treatment.count <= MOST_COMPARED_ARMS:
            differences = self._combined(contrasts.between_arms(treatment), population.name).tidy()
            blocks.append(writer.table("Differences between arms", differences, "For others, see contrast()."))
        return blocks

    def _stated(self, population: Population) -> pd.DataFrame:
        """The average for a document, which states any caution in its text."""
        with quietly():
            return self.ate(population.name)

    def _along(self, name: str) -> pd.DataFrame:
        return self.effect_curve(name, self._leading().name)

    def _plots(self, labels: dict[str, str]) -> dict[str, Plot]:
        def sorted_effects(groups: int = 5) -> Drawings:
            return [panel("dots", self.sorted_effects(groups), "Group, by predicted effect", self._axis)]

        def ranking_curve(kind: str, y: str) -> Drawings:
            return [panel("bands", self.ranking_curve(kind), "Share with the highest predicted effect", y, shares=True)]

        return super()._plots(labels) | {
            "sorted_effects": sorted_effects,
            "toc": partial(ranking_curve, "toc", "Effect above the average"),
            "qini": partial(ranking_curve, "qini", "Gain over treating at random"),
        }

    def _raw_comparison(self) -> dict[str, Estimates]:
        return {"raw difference" if self._fit.dataset.arms else "raw slope": least_squares(self._fit, adjusted=False)}

    def _comparisons(self) -> dict[str, Estimates]:
        """Textbook estimates on the same rows, for the report."""
        return self._raw_comparison() | {"OLS": least_squares(self._fit, adjusted=True)}

    def _average_blocks(self, writer: Writer, leading: Population) -> list[Block]:
        fit = self._fit
        in_memory = not fit.rows.partitioned
        populations = [leading, *(fit.loss.averages.populations if fit.loss.assignment and in_memory else [])]
        supported = [population for population in dict.fromkeys(populations) if not lack_of_support(fit, population)]
        tables = {population.label: self._stated(population) for population in supported}
        comparisons = {}
        if writer.full and in_memory:
            with suppress(OrthostatError):
                comparisons = self._raw_comparison()
                comparisons = self._comparisons()
        blocks = effect_sections.averages(writer, tables, comparisons)
        if fit.settings.repeats > 1 and leading in supported:
            blocks.append(effect_sections.across_splits(self.splits()))
        return blocks

    def _heterogeneity_blocks(self, writer: Writer, population: Population) -> list[Block]:
        fit = self._fit
        if not fit.dataset.encoder.modifier_count or lack_of_support(fit, population):
            return []

        def coefficients() -> list[Block]:
            if fit.target.parametric:
                return [writer.table("Coefficients", self.tidy(), self._coefficient_note())]
            if fit.rows.partitioned and not writer.full:
                return []
            projection = self.blp(population=population.name)
            return [writer.table("Best linear projection", projection, self._coefficient_note())]

        def tests() -> list[Block]:
            return effect_sections.tests(writer, self.heterogeneity(), self.who_benefits) if writer.full else []

        caption = (
            f"The average effect along each leading modifier, {population.phrase}. "
            "Bands and intervals are joint within each panel, at 95%."
        )
        curves = writer.attempt(lambda: writer.figures({"effect": caption}))
        tested = writer.attempt(tests)
        return [*tested[:1], *curves, *writer.attempt(coefficients), *tested[1:]]

    def _story(self, writer: Writer) -> Story:
        population = self._leading()
        if lack_of_support(self._fit, population):
            answer = ["No average effect can be estimated, because the arms do not overlap."]
        else:
            effects = self._stated(population)
            answer = effect_sections.answer(writer, effects, population)
            answer += effect_sections.allowance(effects, allowance(self._fit, population))
            answer += filter(None, [extrapolation(self._fit, population)])
        between_arms = writer.attempt(lambda: self._arm_blocks(writer, population))
        sections = {
            "estimates": Section("Average effects", self._average_blocks(writer, population)),
            "arms": Section("The arms compared", between_arms),
            "heterogeneity": Section("How the effect varies", self._heterogeneity_blocks(writer, population)),
            "fitted": self._fitted_class(),
        }
        loss = self._fit.loss.averages
        if loss.doubly_robust:
            return Story(answer, sections, method="Average effects come from the doubly robust scores.")
        return Story(answer, sections, {"Estimand": loss.estimand}, "Average effects come from the orthogonal scores.")
