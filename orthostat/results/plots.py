"""Which numbers go into each kind of figure."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.rows import subsample
from orthostat.designs.policy.classes import TreeRule
from orthostat.designs.policy.search import Node
from orthostat.diagnostics.checks import balance
from orthostat.diagnostics.learning import entropy_exponent
from orthostat.errors import OrthostatError, require_choice
from orthostat.inference.averages import FEW_VALUES
from orthostat.inference.overlap import BIN_EDGES, leading_population, overlap
from orthostat.inference.sensitivity import exposures

KINDS = (
    "effect",
    "averages",
    "sorted_effects",
    "toc",
    "qini",
    "importance",
    "overlap",
    "balance",
    "sensitivity",
    "periods",
)
KINDS += ("learning_curves", "rate_map", "orthogonality", "error_budget", "tree", "budget")  # type: ignore[assignment]
MOST_PANELS, MOST_LEVELS = 6, 20
Drawings = list[Callable[[Any], None]]


def _drawing(name: str, *arguments: Any, **options: Any) -> Callable[[Any], None]:
    """matplotlib is loaded only when something is drawn."""
    from orthostat.report import figures

    return lambda axes: getattr(figures, name)(axes, *arguments, **options)


@dataclass(frozen=True)
class Plots:
    """A method for each kind, giving its panels."""

    result: Any
    labels: Mapping[str, str] = field(default_factory=dict)

    def drawings(self, kind: str, *arguments: Any, **options: Any) -> Drawings:
        require_choice("kind", kind, KINDS)
        try:
            inspect.signature(getattr(self, kind)).bind(*arguments, **options)
        except TypeError as error:
            raise OrthostatError(f"The {kind!r} plot {error}.") from None
        if drawings := getattr(self, kind)(*arguments, **options):
            return drawings
        raise OrthostatError(f"This fit has nothing to show for kind={kind!r}.")

    @property
    def _effect(self) -> str:
        outcome = self.result._fit.dataset.roles.outcome.label
        return f"{'Effect on' if self.result._quantity == 'effect' else 'Fit for'} {outcome}"

    def _leading_modifiers(self) -> list[str]:
        matrix = self.result._fit.dataset.encoder.modifiers
        uses = {matrix.part.spelled(term): matrix.part.aliases(term).values() for term in matrix.part.terms}
        names = dict.fromkeys(name for term in self.result.importance().index for name in uses.get(term, ()))
        frame = self.result._fit.rows.held.source.frame
        return [n for n in names if pd.api.types.is_numeric_dtype(frame[n]) or frame[n].nunique() <= MOST_LEVELS][
            :MOST_PANELS
        ]

    def _profile(self, name: str) -> pd.DataFrame:
        """The fit along one column, with each other column at its middle value."""
        fit = self.result._fit
        sample = subsample(fit.rows.held, 20_000)
        frame = sample.source.frame.iloc[sample.position[sample.position >= 0]][fit.dataset.roles.modifiers.variables]
        if name not in frame:
            raise OrthostatError(f"{name!r} is not among this fit's terms.")
        column = frame[name].dropna()
        many = (
            pd.api.types.is_numeric_dtype(column)
            and column.nunique() > FEW_VALUES
            and fit.dataset.encoder.variables[name].levels is None
        )
        grid = (
            np.unique(column.astype(float).quantile(np.linspace(0.025, 0.975, 39)))
            if many
            else column.drop_duplicates().sort_values().array
        )
        middle = {
            other: [values.dropna().sort_values().iloc[values.count() // 2]] * len(grid)
            for other, values in frame.items()
        }
        return self.result.predict_interval(pd.DataFrame(middle | {name: grid}, pd.Index(grid)))

    def effect(self, by: str | None = None) -> Drawings:
        drawings = []
        for name in [by] if by else self._leading_modifiers():
            if hasattr(self.result, "effect_curve"):
                table = self.result.effect_curve(name, leading_population(self.result._fit))
            else:
                table = self._profile(name)
            points = table.index.get_level_values(-1).unique()
            smooth = len(points) > FEW_VALUES + 1 and pd.api.types.is_float_dtype(points)
            drawings.append(_drawing("bands" if smooth else "dots", table, self.labels.get(name, name), self._effect))
        return drawings

    def averages(self) -> Drawings:
        return [_drawing("dots", self.result._headline(), "", self._effect)]

    def sorted_effects(self, groups: int = 5) -> Drawings:
        return [_drawing("dots", self.result.sorted_effects(groups), "Group, by predicted effect", self._effect)]

    def _ranking(self, kind: str, y: str) -> Drawings:
        return [
            _drawing(
                "bands", self.result.ranking_curve(kind), "Share with the highest predicted effect", y, shares=True
            )
        ]

    def toc(self) -> Drawings:
        return self._ranking("toc", "Effect above the average")

    def qini(self) -> Drawings:
        return self._ranking("qini", "Gain over treating at random")

    def importance(self) -> Drawings:
        spreads = self.result.importance().head(8)
        return [_drawing("bars", spreads.to_dict(), "Spread of the fit due to the term")] if len(spreads) else []

    def overlap(self) -> Drawings:
        if not (found := overlap(self.result._fit)):
            return []
        labels = found.assignment.labels
        title = f"Probability of {labels[1]}" if len(labels) == 2 else f"Probability of not being {labels[0]}"
        return [_drawing("histograms", dict(zip(labels, found.histogram)), BIN_EDGES, title)]

    def balance(self) -> Drawings:
        fit = self.result._fit
        return (
            [_drawing("balance", balance(fit))]
            if "balance" in self.result.diagnostics(refit=False).index and fit.rows.held.x.width
            else []
        )

    def sensitivity(self, benchmark: Any = None) -> Drawings:
        fit, table = self.result._fit, self.result.sensitivity(benchmark)
        found, drawings = exposures(fit, leading_population(fit)), []
        for exposure, part in zip(found, np.array_split(np.arange(len(table)), len(found))):
            rows = table.iloc[part[1:]]
            marks = dict(zip(rows.index.get_level_values(-1), rows[["treatment_share", "outcome_share"]].to_numpy()))
            shares = np.linspace(
                0,
                np.clip(np.max([2 * exposure.robustness(None), *np.ravel(list(marks.values())) * 1.2]), 0.05, 0.95),
                40,
            )
            bound = exposure.bounds(shares[:, None], shares, 0.95)[int(exposure.estimate < 0)]
            drawings.append(_drawing("contours", shares, bound, marks))
        return drawings[:MOST_PANELS]

    def periods(self) -> Drawings:
        return [_drawing("dots", self.result.by_period(), "Period", self._effect)]

    def learning_curves(self) -> Drawings:
        measured = [curve for curve in self.result.rates().curves if np.isfinite(curve.exponent)]
        curves = {
            c.name: (c.sizes, c.errors, c.exponent_error * np.std(np.log(c.sizes)) * len(c.sizes) ** 0.5)
            for c in measured
        }
        return [_drawing("learning_curves", curves)] if curves else []

    def rate_map(self) -> Drawings:
        rates = self.result.rates()
        if not rates.curves or np.isnan(rates.p1) or np.isnan(rates.p2):
            return []
        slowest = min(rates.curves, key=lambda curve: curve.exponent)
        p1 = tuple(map(entropy_exponent, (slowest.interval[1], slowest.exponent, slowest.interval[0])))
        return [_drawing("rate_map", bool(rates.policy), (rates.p2,) * 3, p1)]

    def orthogonality(self) -> Drawings:
        trace = self.result.rates().trace
        return [_drawing("trace", trace)] if (trace["change"] > 0).any() else []

    def error_budget(self) -> Drawings:
        rates = self.result.rates()
        noise = "Sampling noise (bound)" if rates.policy else "Sampling noise (measured)"
        budget = {noise: rates.rmse, "Nuisance errors (bound)": rates.remainder}
        return (
            [_drawing("bars", budget, "Error, in the target's units")]
            if rates.curves and np.isfinite(rates.remainder)
            else []
        )

    def tree(self) -> Drawings:
        self.result.rules()
        policy = self.result._policy
        inputs = policy.inputs(policy.sample[:1].frame)[0]

        def describe(node: Node) -> tuple:
            if node.left is None or node.right is None:
                return (policy.actions[node.action],)
            return inputs[node.variable].condition(node.threshold, True), describe(node.right), describe(node.left)

        rule = policy.learned.rule
        return [_drawing("tree", describe(rule.root))] if isinstance(rule, TreeRule) else []

    def budget(self) -> Drawings:
        self.result.rules()
        return [
            _drawing("bands", self.result.budget_curve(), "Share treated", "Gain per unit, net of cost", shares=True)
        ]
