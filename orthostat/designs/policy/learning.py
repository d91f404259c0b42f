"""Learn a rule from a fit's scores, and value rules on rows that they were not learned from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from orthostat.core.rows import TINY, Array, Record, Rows
from orthostat.data.matrix import Matrix, factor_levels
from orthostat.data.sample import Sample
from orthostat.designs.policy import Goal
from orthostat.designs.policy.actions import Actions
from orthostat.designs.policy.classes import DecisionRule, Input, ScoreRule, TreeRule, learner, with_baseline
from orthostat.designs.policy.constraints import bracket, penalized
from orthostat.designs.policy.lottery import Lottery, treated
from orthostat.designs.policy.search import Node
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import EVERYONE
from orthostat.inference.estimates import Estimates
from orthostat.inference.moments import weighted_means
from orthostat.inference.ties import Span
from orthostat.parallel import LIGHT_ROWS, each
from orthostat.targets.base import Predictor

# A lottery spends what a rule leaves of its budget, unless that is no more than this share of it.
LEFT_OVER = 0.03


def _literal(level: Any) -> str:
    return repr(level) if isinstance(level, str) else str(level).removesuffix(".0")


def rule_inputs(modifiers: Matrix, frame: pd.DataFrame) -> tuple[list[Input], Array]:
    """The modifiers as a rule sees them, inputs by n. A factor has an indicator for every level; unusable is NaN."""
    part = modifiers.part
    columns = modifiers.columns(frame)[0]
    inputs: dict[Input, Array] = {}
    factors = set()
    for term in part.terms:
        levels = factor_levels(part, term.factors[0], modifiers.variables) if len(term.factors) == 1 else None
        if levels is None:
            continue
        (name,) = part.aliases(term).values()
        values, unusable = modifiers.variables[name].read(frame[name])
        codes = levels.get_indexer(values)
        for code, level in enumerate(levels):
            inputs[Input(name, _literal(level))] = np.where(unusable, np.nan, codes == code)
        factors.add(part.spelled(term))
    for name, term, column in zip(modifiers.names, modifiers.terms, columns):
        if term not in factors:
            inputs[Input(name)] = column
    return list(inputs), np.array(list(inputs.values())).reshape(len(inputs), len(frame))


@dataclass(frozen=True, eq=False)
class Units(Record):
    """The rows, with what each action but the baseline would bring them: n by actions.

    Attributes:
        gain: The doubly robust score of its gain over the baseline, net of `cost`.
        reward: The same, from the scores that `loss=` names.
        inputs: What a rule sees, n by inputs.
    """

    sample: Sample
    gain: Array
    reward: Array
    cost: Array
    inputs: Array


@dataclass(frozen=True, eq=False)
class Learned:
    """A rule, and the fitted effects behind it, if it used any."""

    rule: DecisionRule
    note: str
    effects: Predictor | None


class HeldOut(NamedTuple):
    """From fits without each row: its chance of each action, and its net effects.

    `instability` is the variance of the row's gain across the folds' rules. `place` is its rank from the top, among
    all the rows, by that same fit: different folds' forecasts are not on one scale.
    """

    choice: Array
    forecast: Array
    instability: Array
    place: Span


@dataclass(frozen=True, eq=False)
class Policy:
    fit: Estimation
    goal: Goal
    actions: Actions

    def inputs(self, frame: pd.DataFrame) -> tuple[list[Input], Array]:
        return rule_inputs(self.fit.dataset.encoder.modifiers, frame)

    @cached_property
    def units(self) -> Units:
        sample = self.fit.rows.held
        scores = self.fit.loss.scores(sample, EVERYONE)
        if self.goal.loss == "direct":
            chosen = scores.numerator - scores.riesz * scores.residual
        elif self.goal.loss == "ips":
            chosen = scores.riesz * sample.y[:, None]
        else:
            chosen = scores.numerator
        cost = self.actions.costs(sample.frame)
        sign = self.goal.sign
        return Units(sample, sign * scores.numerator - cost, sign * chosen - cost, cost, self.inputs(sample.frame)[1].T)

    @property
    def dimension(self) -> float:
        """About the class's VC dimension."""
        terms = self.units.inputs.shape[1]
        arms = self.units.gain.shape[1]
        if self.goal.rule == "tree":
            return 2**self.goal.depth * np.log2(2 * max(terms, 1) * arms)
        return (terms + 1) * arms

    def _net_effects(self, effects: Predictor, units: Units) -> Array:
        return self.goal.sign * effects(units.sample.modifiers) - units.cost

    def _learn(self, units: Units, effects: Predictor | None) -> Learned:
        """Maximize the mean reward; under a budget, at the lowest price of treatment that meets it."""
        goal = self.goal
        n, count = units.gain.shape
        weight = units.sample.weight[:, None] / units.sample.weight.sum()
        rewards = self._net_effects(effects, units) if effects else units.reward
        unrestricted = goal.rule == "unrestricted"
        x = rewards.T if unrestricted else units.inputs.T
        min_leaf = goal.min_leaf or max(min(20, n // 5), n // 100, 1)
        penalty = np.sqrt(self.dimension / n) if goal.variance_penalty == "auto" else float(goal.variance_penalty)
        best, note = learner(goal.rule, x, count + 1, goal.depth, min_leaf, rough=goal.budget is not None)

        def at_price(price: float) -> DecisionRule:
            if unrestricted:
                return ScoreRule(np.full(count, -price), np.eye(count))
            return penalized(best, x, rewards - price, units.gain, weight, penalty)

        def spent(rule: DecisionRule) -> float:
            return float(weight[:, 0] @ treated(rule, x))

        budget = 1.0 if goal.budget is None else goal.budget

        def affordable(rule: DecisionRule) -> bool:
            return spent(rule) <= budget + 1e-9

        free = at_price(0.0)
        if affordable(free):
            return Learned(free, note, effects)
        nobody = TreeRule(Node(), count + 1)
        generous, frugal = bracket(at_price, affordable, (free, nobody), rewards, halvings=40 if unrestricted else 10)
        if spent(frugal) >= (1 - LEFT_OVER) * budget:
            return Learned(frugal, note, effects)
        return Learned(Lottery.spending(budget, generous, frugal, x, weight[:, 0]), note, effects)

    @cached_property
    def learned(self) -> Learned:
        return self._learn(self.units, self.fit.predictor if self.goal.loss == "auto" else None)

    def seen_by(self, learned: Learned) -> Array:
        """What the rule reads of each row, inputs by n."""
        if self.goal.rule == "unrestricted" and learned.effects:
            return self._net_effects(learned.effects, self.units).T
        return self.units.inputs.T

    def _probabilities(self, learned: Learned) -> Array:
        return learned.rule.probabilities(self.seen_by(learned))

    @property
    def treated_share(self) -> float:
        return float(np.average(1 - self._probabilities(self.learned)[:, 0], weights=self.units.sample.weight))

    def caution(self) -> None:
        """Learn the rule, and warn of what its value would not show."""
        _ = self.learned
        self.actions.caution(self.units.sample)

    @cached_property
    def held_out(self) -> HeldOut:
        units = self.units
        problem = self.fit.problems.held
        labels = problem.inner_folds(5 if len(units) <= 30_000 else 3, self.fit.seed)

        def without(fold: int) -> tuple[Array, Array]:
            effects = self.fit.target.fit(Rows(problem[labels != fold]), self.fit.seed)
            learned = self._learn(units[labels != fold], effects if self.goal.loss == "auto" else None)
            return self._probabilities(learned), self._net_effects(effects, units)

        # Folds by n by actions.
        choices, forecasts = map(np.array, zip(*each(without, np.unique(labels), light=len(units) < LIGHT_ROWS)))
        own = labels, np.arange(len(units))
        instability = (choices[:, :, 1:] * units.gain).sum(2).var(0)
        spans = np.array([Span.of(-forecast.max(1), units.sample.weight) for forecast in forecasts])
        return HeldOut(choices[own], forecasts[own], instability, Span(spans[:, 0][own], spans[:, 1][own]))

    @property
    def at_random(self) -> dict[str, int]:
        """Under a budget, by its row in `value`, each action that it could be spent on at random."""
        budget = self.goal.budget
        if budget is None:
            return {}
        return {f"vs a random {100 * budget:.3g}% {self.actions.names[j]}": j for j in self.actions.rivals[1:]}

    def value(self, choice: Array, instability: Array | None = None) -> Estimates:
        """The gain of these chances, n by actions, over each rival action for all, over what was observed, and over
        spending any budget at random."""
        units = self.units
        sample = units.sample
        own = (choice[:, 1:] * units.gain).sum(1)
        by_action = with_baseline(units.gain)
        rivals = {f"vs everyone {self.actions.names[j]}": by_action[:, j] for j in self.actions.rivals}
        rivals["vs observed assignment"] = self.actions.observed_gain(sample, units.cost)
        rivals |= {name: self.goal.budget * by_action[:, j] for name, j in self.at_random.items()}
        terms = own[:, None] - np.column_stack(list(rivals.values()))
        gains = weighted_means(sample, terms, pd.Index(list(rivals), name="gain"))
        if instability is None:
            return gains
        # Folds share training rows, so their estimates move together by as much as the rule is unstable.
        share = sample.weight / sample.weight.sum()
        unclustered = ((share * (own - gains.estimate[0])) ** 2).sum()
        design_effect = max(gains.covariance[0, 0] / (unclustered + TINY), 1)
        return replace(gains, covariance=gains.covariance + design_effect * (share**2 @ instability))
