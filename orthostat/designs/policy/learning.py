"""Learn a rule from a fit's scores, and value rules on rows that they were not learned from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.rows import Array, Rows
from orthostat.data.columns import require_columns
from orthostat.data.matrix import factor_levels
from orthostat.data.roles import numbers
from orthostat.data.sample import Sample
from orthostat.designs.dose.losses import DoseGrid
from orthostat.designs.policy.classes import RULES, DecisionRule, Input, ScoreRule, TreeRule, learner
from orthostat.designs.policy.constraints import cheapest, penalized
from orthostat.designs.policy.search import Node
from orthostat.errors import OrthostatError, require_choice, require_count, warn
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.estimates import Estimates, sandwich
from orthostat.parallel import LIGHT_ROWS, each
from orthostat.targets.base import Predictor

LOSSES = {
    "auto": "doubly robust scores, smoothed by the fitted effects",
    "dr": "doubly robust scores",
    "direct": "the outcome model's effects (not orthogonal)",
    "ips": "inverse-propensity scores (not orthogonal)",
}


@dataclass(frozen=True)
class Goal:
    """What `policy` is asked for."""

    rule: str
    depth: int
    cost: Any
    budget: float | None
    maximize: bool
    min_leaf: int | None
    variance_penalty: float | str
    loss: str

    def __post_init__(self) -> None:
        require_choice("rule", self.rule, RULES)
        require_choice("loss", self.loss, LOSSES)
        require_count("depth", self.depth, 0)
        if self.depth > 6:
            raise OrthostatError(
                f'depth={self.depth} is above the limit of 6. For a rule that rich, use rule="unrestricted".'
            )
        if self.min_leaf is not None:
            require_count("min_leaf", self.min_leaf, 1)
        if self.budget is not None and not (isinstance(self.budget, Real) and 0 <= self.budget <= 1):
            raise OrthostatError(f"budget={self.budget!r} must be the share of units that can be treated, from 0 to 1.")
        if self.variance_penalty != "auto" and not (
            isinstance(self.variance_penalty, Real) and self.variance_penalty >= 0
        ):
            raise OrthostatError('`variance_penalty` must be "auto", or a number that is not negative.')
        if self.rule == "unrestricted" and (self.loss != "auto" or self.variance_penalty):
            raise OrthostatError(
                'rule="unrestricted" follows the fitted effects, so it takes no `loss` or `variance_penalty`.'
            )
        if not all(
            isinstance(cost, str) or (isinstance(cost, Real) and np.isfinite(float(cost))) for cost in self.costs
        ):
            raise OrthostatError("`cost` must be a number, a column name, or a dict of those by arm.")

    @property
    def costs(self) -> list[Any]:
        return list(self.cost.values()) if isinstance(self.cost, Mapping) else [self.cost]

    @property
    def sign(self) -> int:
        return 1 if self.maximize else -1


@dataclass(frozen=True, eq=False)
class Learned:
    """A rule, and the fitted effects behind it, if it used any. It is `priced` if the budget held it back."""

    rule: DecisionRule
    note: str
    effects: Predictor | None
    priced: bool


@dataclass(frozen=True, eq=False)
class Policy:
    fit: Estimation
    goal: Goal

    @cached_property
    def arms(self) -> pd.Index:
        treatment = self.fit.dataset.encoder.treatment
        assert treatment is not None
        return pd.Index(self.fit.loss.doses) if isinstance(self.fit.loss, DoseGrid) else treatment.arms

    @property
    def actions(self) -> list[str]:
        return [f"{self.fit.dataset.encoder.treatment.name} = {arm}" for arm in self.arms]  # type: ignore[union-attr]

    def costs(self, frame: pd.DataFrame) -> Array:
        """Each arm's cost above the baseline's. For a dose, the cost is per unit."""
        cost, treatment, dose = self.goal.cost, self.fit.dataset.encoder.treatment, isinstance(self.fit.loss, DoseGrid)
        assert treatment is not None
        if dose and isinstance(cost, Mapping):
            raise OrthostatError("For a continuous treatment, `cost` is one number or column: the cost of a unit.")
        entries = treatment.per_arm("cost", cost) if isinstance(cost, Mapping) else [0, *[cost] * (len(self.arms) - 1)]
        require_columns(frame, [entry for entry in entries if isinstance(entry, str)], "`cost`")
        costs = np.column_stack(
            [numbers(frame, e, "cost") if isinstance(e, str) else np.full(len(frame), e or 0.0) for e in entries]
        )
        return (costs[:, 1:] - costs[:, :1]) * (np.asarray(self.arms[1:] - self.arms[0]) if dose else 1)

    def inputs(self, frame: pd.DataFrame) -> tuple[list[Input], Array]:
        """The modifiers as a rule sees them: a factor has an indicator for every level. Unusable entries are NaN."""
        matrix = self.fit.dataset.encoder.modifiers
        columns, part = matrix.columns(frame)[0], matrix.part
        inputs: dict[Input, Array] = {}
        factors = set()
        for term in part.terms:
            if (
                len(term.factors) == 1
                and (levels := factor_levels(part, term.factors[0], matrix.variables)) is not None
            ):
                (name,) = part.aliases(term).values()
                values, unusable = matrix.variables[name].read(frame[name])
                codes = levels.get_indexer(values)
                inputs |= {
                    Input(name, _literal(level)): np.where(unusable, np.nan, codes == i)
                    for i, level in enumerate(levels)
                }
                factors.add(part.spelled(term))
        inputs |= {
            Input(name): column
            for name, term, column in zip(matrix.names, matrix.terms, columns)
            if term not in factors
        }
        return list(inputs), np.array(list(inputs.values())).reshape(len(inputs), len(frame))

    @cached_property
    def sample(self) -> Sample:
        """The rows, with each arm's doubly robust `gain` over the baseline, net of `cost`."""
        sample = self.fit.rows.held
        scores, costs = self.fit.loss.scores(sample, "all"), self.costs(sample.frame)
        direct = scores.numerator - scores.riesz * scores.residual
        chosen = {"direct": direct, "ips": scores.riesz * sample.y[:, None]}.get(self.goal.loss, scores.numerator)
        gain, reward = (self.goal.sign * values - costs for values in (scores.numerator, chosen))
        return sample.adding(gain=gain, reward=reward, cost=costs, inputs=self.inputs(sample.frame)[1].T)

    @property
    def dimension(self) -> float:
        """About the class's VC dimension."""
        terms, arms = self.sample.values["inputs"].shape[1], len(self.arms) - 1
        return (
            2**self.goal.depth * np.log2(2 * max(terms, 1) * arms) if self.goal.rule == "tree" else (terms + 1) * arms
        )

    def net_effects(self, effects: Predictor, sample: Sample) -> Array:
        return self.goal.sign * effects(sample.modifiers) - sample.values["cost"]

    def _learn(self, sample: Sample, effects: Predictor | None) -> Learned:
        goal, weight, n = self.goal, sample.weight[:, None] / sample.weight.sum(), len(sample)
        rewards = self.net_effects(effects, sample) if effects else sample.values["reward"]
        count, free = rewards.shape[1], goal.rule == "unrestricted"
        x = rewards.T if free else sample.values["inputs"].T
        min_leaf = goal.min_leaf or max(min(20, n // 5), n // 100, 1)
        penalty = np.sqrt(self.dimension / n) if goal.variance_penalty == "auto" else float(goal.variance_penalty)
        best, note = learner(goal.rule, x, count + 1, goal.depth, min_leaf, rough=goal.budget is not None)

        def at_price(price: float) -> DecisionRule:
            if free:
                return ScoreRule(np.full(count, -price), np.eye(count))
            return penalized(best, x, rewards - price, sample.values["gain"], weight, penalty)

        def fits(rule: DecisionRule) -> bool:
            return goal.budget is None or (weight * rule.probabilities(x)[:, 1:]).sum() <= goal.budget + 1e-12

        if fits(rule := at_price(0.0)):
            return Learned(rule, note, effects, priced=False)
        affordable = cheapest(at_price, fits, rewards, halvings=40 if free else 10)
        return Learned(affordable or TreeRule(Node(), count + 1), note, effects, priced=True)

    @cached_property
    def learned(self) -> Learned:
        return self._learn(self.sample, self.fit.predictor if self.goal.loss == "auto" else None)

    def caution(self) -> None:
        """Learn the rule, and warn of what its value would not show."""
        sample, budget, loss = self.sample, self.goal.budget, self.fit.loss
        treated = np.average(1 - self.probabilities(self.learned, sample)[:, 0], weights=sample.weight)
        if budget and treated < budget / 2 and self.learned.priced:
            warn(
                f"The rule treats {treated:.0%} of units, though the budget allows {budget:.0%}: the next group worth "
                "treating is too large, and the rule does not split it at random. Allow more depth or modifiers."
            )
        if isinstance(loss, DoseGrid):
            distances = np.abs(loss.doses - sample.values["mean treatment"]) / sample.values["spread"]
            if (share := (distances > 4).any(1).mean()) > 0.1:
                warn(f"For {share:.0%} of rows some dose is far from any that they could have had. Narrow `doses`.")

    def probabilities(self, learned: Learned, sample: Sample) -> Array:
        if self.goal.rule == "unrestricted" and learned.effects:
            return learned.rule.probabilities(self.net_effects(learned.effects, sample).T)
        return learned.rule.probabilities(sample.values["inputs"].T)

    @cached_property
    def held_out(self) -> Sample:
        """Each row's `choice` and `forecast` net effect from fits without it, and how much such rules `waver` on it."""
        sample, problem = self.sample, self.fit.problems.held
        labels = problem.inner_folds(5 if len(sample) <= 30_000 else 3, self.fit.seed)

        def learn(fold: int) -> tuple[Array, Array]:
            effects = self.fit.target.fit(Rows(problem[labels != fold]), self.fit.seed)
            learned = self._learn(sample[labels != fold], effects if self.goal.loss == "auto" else None)
            return self.probabilities(learned, sample), self.net_effects(effects, sample)

        choices, forecasts = map(np.array, zip(*each(learn, np.unique(labels), light=len(sample) < LIGHT_ROWS)))
        own = labels, np.arange(len(sample))
        waver = (choices[:, :, 1:] * sample.values["gain"]).sum(2).var(0)
        return sample.adding(choice=choices[own], forecast=forecasts[own], waver=waver)

    def value(self, sample: Sample) -> Estimates:
        """The gain of `choice` over the baseline for all, over each other arm for all, and over what was observed."""
        gain, actions = sample.values["gain"], self.actions
        own = (sample.values["choice"][:, 1:] * gain).sum(1, keepdims=True)
        observed = self._observed_gain(sample)
        others = range(gain.shape[1])[-1:] if isinstance(self.fit.loss, DoseGrid) else range(gain.shape[1])
        terms = np.hstack([own, own - gain[:, others], own - observed])
        names = [f"vs everyone {actions[j]}" for j in (0, *(j + 1 for j in others))] + ["vs observed assignment"]
        weight = sample.weight[:, None] / sample.weight.sum()
        mean = (weight * terms).sum(0)
        rows = Rows(sample.adding(influence=weight * (terms - mean)))
        covariance, df = sandwich(
            rows, lambda part: (part.values["influence"], part.weight[:, None] ** 2), len(mean), 1
        )
        # Folds share training rows, so their estimates move together by as much as the rule is unstable.
        if "waver" in sample.values:
            clustering = max(covariance[0, 0] / (((weight * (own - mean[0])) ** 2).sum() + 1e-300), 1)
            covariance = covariance + clustering * (weight[:, 0] ** 2 @ sample.values["waver"])
        return Estimates(pd.Index(names, name="gain"), mean, covariance, df)

    def _observed_gain(self, sample: Sample) -> Array:
        loss, sign = self.fit.loss, self.goal.sign
        if isinstance(loss, DoseGrid):
            (direct, weights), residual = loss.parts(sample), sample.y - sample.values["outcome"][:, 0]
            unit_cost = sample.values["cost"][:, 0] / (self.arms[1] - self.arms[0])
            return (
                sign * (sample.y - direct[:, 0] - weights[:, 0] * residual) - unit_cost * (sample.t - self.arms[0])
            )[:, None]
        scores = loss.scores(sample, "treated")
        return (sign * scores.numerator - scores.denominator * sample.values["cost"]).sum(1, keepdims=True)


def _literal(level: Any) -> str:
    return repr(level) if isinstance(level, str) else str(level).removesuffix(".0")
