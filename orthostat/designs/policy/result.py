"""Learn a treatment rule, and say what it is worth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.columns import as_frame, require_columns
from orthostat.designs.policy import PolicyCall
from orthostat.designs.policy.actions import choose_actions
from orthostat.designs.policy.classes import DecisionRule, Input, TreeRule
from orthostat.designs.policy.learning import Policy
from orthostat.designs.policy.lottery import Lottery, tickets
from orthostat.designs.policy.rates import PolicyRates
from orthostat.designs.policy.search import Node
from orthostat.designs.policy.story import tell
from orthostat.designs.steps import cross_fit
from orthostat.designs.trial.reading import read_complete_strata
from orthostat.diagnostics.balance import balance_check
from orthostat.diagnostics.checks import Check
from orthostat.errors import OrthostatError, listing, warn
from orthostat.fitting.population import EVERYONE
from orthostat.inference.moments import weighted_means
from orthostat.inference.overlap import lack_of_support, unsupported_contrasts
from orthostat.options import Frame
from orthostat.results.base import Result, on_cores
from orthostat.results.plots import Drawings, Plot, panel
from orthostat.results.writer import Story, Writer


@dataclass(frozen=True, eq=False, repr=False)
class PolicyResult(Result):
    """What `policy` returns.

    Gains are per unit and net of cost; with `maximize=False` a gain is a fall in the outcome.
    """

    _policy: Policy
    _title = "Treatment rule"
    _quantity = "effect"

    def _net_effects(self, frame: pd.DataFrame) -> Array:
        x, usable = self._fit.dataset.encoder.new_modifiers(frame)
        costs = self._policy.actions.costs(frame)
        effects = np.full(costs.shape, np.nan)
        effects[usable] = self._fit.predictor(x)
        return self._policy.goal.sign * effects - costs

    def _chances_of_arms(self, new: Frame | None, drawn: bool) -> pd.DataFrame:
        """Before any lottery, or once it is `drawn`."""
        policy = self._policy
        frame = self._fit.prepared.held.frame if new is None else as_frame(new)
        unrestricted = policy.goal.rule == "unrestricted"
        x = self._net_effects(frame).T if unrestricted else policy.inputs(frame)[1]
        usable = np.isfinite(x).all(0)
        if not usable.all() and not unrestricted:
            warn(f"{(~usable).sum():,} rows get NaN: a modifier is missing or has a level not seen in the fit.")
        chances = np.full((len(frame), len(policy.actions.labels)), np.nan)
        rule = policy.learned.rule
        if drawn and isinstance(rule, Lottery):
            chances[usable] = rule.drawn(x[:, usable], self._wins(rule, frame.index)[usable])
        else:
            chances[usable] = rule.probabilities(x[:, usable])
        return pd.DataFrame(chances, frame.index, policy.actions.labels)

    def _wins(self, lottery: Lottery, index: pd.Index) -> Array:
        policy = self._policy
        sample = policy.units.sample
        seed = self._fit.seed
        own = tickets(sample.source.frame.index, seed)[sample.position]
        cutoff = lottery.cutoff(policy.seen_by(policy.learned), sample.weight / sample.weight.sum(), own)
        return (own if index.equals(sample.index) else tickets(index, seed)) < cutoff

    @on_cores
    def probabilities(self, new: Frame | None = None) -> pd.DataFrame:
        """The chance of each arm, for each row. Only a softmax rule or a budget's lottery has any between 0 and 1."""
        return self._chances_of_arms(new, drawn=False)

    @on_cores
    def predict(self, new: Frame | None = None) -> pd.Series:
        """The arm for each row, in the data's own labels. Under a softmax rule, the likeliest arm.

        A budget's lottery is drawn from the seed and each row's label in the index.
        """
        chances = self._chances_of_arms(new, drawn=True)
        likeliest = chances.fillna(0).to_numpy().argmax(1)
        arms = pd.Series(self._policy.actions.labels[likeliest], chances.index, name="arm")
        return arms.mask(chances.iloc[:, 0].isna().to_numpy())

    def _labels(self, rule: Any) -> Array:
        """The arm that a rule of the user's own gives to each row."""
        sample = self._policy.units.sample
        frame = sample.frame
        whole = sample.source.frame
        if callable(rule):
            rule = rule(frame)
        elif isinstance(rule, str) and rule not in self._policy.actions.labels:
            require_columns(frame, [rule], "`value`")
            rule = frame[rule]
        if isinstance(rule, pd.Series) and rule.index.is_unique and not rule.index.equals(whole.index):
            rule = rule if rule.index.equals(frame.index) else rule.reindex(frame.index)
        labels = np.full(len(frame), rule) if np.ndim(rule) == 0 else np.asarray(rule)
        if labels.shape not in ((len(frame),), (len(whole),)):
            raise OrthostatError(f"The rule must give one arm for each of the {len(whole):,} rows.")
        return labels if len(labels) == len(frame) else labels[sample.position]

    def _chances(self, rule: Any) -> Array:
        """n by arms."""
        arms = self._policy.actions.labels
        if isinstance(rule, PolicyResult):
            chances = rule.probabilities(self._policy.units.sample.frame)
            if not chances.columns.equals(arms) or chances.isna().any(axis=None):
                raise OrthostatError("That rule has other arms, or gives no choice for some of these rows.")
            return chances.to_numpy()
        labels = self._labels(rule)
        if labels.dtype == bool and len(arms) == 2 and arms.dtype != bool:
            return np.eye(2)[labels.astype(int)]
        comparable = arms.astype(int) if arms.dtype == bool and labels.dtype != bool else arms
        codes = comparable.get_indexer(labels)
        if (codes < 0).any():
            unknown = pd.unique(labels[codes < 0])
            raise OrthostatError(f"The rule gives {listing(unknown)}, but the arms are {listing(arms)}.")
        return np.eye(len(arms))[codes]

    @on_cores
    def value(self, rule: Any = None, level: float = 0.95) -> pd.DataFrame:
        """The gain per unit over giving everyone the baseline, over giving everyone each other arm, and over the
        observed assignment. Under a budget, the last rows give it over spending that budget at random on each arm.

        By default it is the held-out gain of this way of learning a rule. A `rule` of your own is a function of the
        data, a column name, an arm for each row, or one arm for all; for two arms, True means treat. Its interval
        holds only if it was not chosen on these data.
        """
        policy = self._policy
        if rule is None or rule is self:
            return policy.value(policy.held_out.choice, policy.held_out.instability).tidy(level)
        return policy.value(self._chances(rule)).tidy(level)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The same as `value()`."""
        return self.value(level=level)

    def _inputs(self) -> list[Input]:
        policy = self._policy
        if policy.goal.rule == "unrestricted":
            return [Input(f"fitted gain from {name}, net of cost") for name in policy.actions.names[1:]]
        return policy.inputs(policy.units.sample[:1].frame)[0]

    @on_cores
    def rules(self) -> str:
        """The rule in words, a line for each case. Following it gives exactly `predict`, up to any lottery."""
        variables = self._fit.dataset.encoder.modifiers.variables.values()
        filled = [variable for variable in variables if variable.numeric and variable.fill is not None]
        notes = [f"a missing {variable.name} counts as {variable.fill!r}" for variable in filled]
        return "\n".join(self._policy.learned.rule.words(self._inputs(), self._policy.actions.names) + notes)

    @on_cores
    def budget_curve(self, level: float = 0.95) -> pd.DataFrame:
        """The held-out gain per unit from treating each share of units, in order of their fitted net effect.

        Tied units are each treated with the same chance.
        """
        units = self._policy.units
        held_out = self._policy.held_out
        gain = np.take_along_axis(units.gain, held_out.forecast.argmax(1)[:, None], 1)
        shares = np.linspace(0, 1, 21)
        gains = gain * held_out.place.below(shares)
        return weighted_means(units.sample, gains, pd.Index(shares, name="share")).tidy(level)

    def rates(self) -> PolicyRates:
        """The rate diagnostics, under the slow rate of a linear loss."""
        return PolicyRates(self._fit, self._policy.dimension, float(self._policy.units.gain.std(0).max()))

    def _design_checks(self) -> list[Check]:
        return [*super()._design_checks(), balance_check(self._fit)] if self._fit.loss.assignment else []

    def _headline(self) -> pd.DataFrame:
        """Under a budget, the toughest way of spending it at random comes first."""
        value = self.value()
        at_random = value.loc[list(self._policy.at_random)].sort_values("estimate")
        return pd.concat([at_random, value.drop(at_random.index)])

    def _tree(self) -> Drawings:
        if self._policy.goal.rule != "tree":
            return []
        inputs = self._inputs()

        def describe(node: Node) -> tuple:
            if node.left is None or node.right is None:
                return (self._policy.actions.names[node.action],)
            return inputs[node.variable].condition(node.threshold, True), describe(node.right), describe(node.left)

        def whole(rule: DecisionRule) -> tuple:
            if isinstance(rule, Lottery):
                return f"drawn by lottery ({rule.chance:.1%})", whole(rule.generous), whole(rule.frugal)
            assert isinstance(rule, TreeRule)
            return describe(rule.root)

        return [panel("tree", whole(self._policy.learned.rule))]

    def _budget(self) -> Drawings:
        return [panel("bands", self.budget_curve(), "Share treated", "Gain per unit, net of cost", shares=True)]

    def _plots(self, labels: dict[str, str]) -> dict[str, Plot]:
        return {"tree": self._tree, "budget": self._budget} | super()._plots(labels)

    def _story(self, writer: Writer) -> Story:
        return tell(writer, self._policy, self._headline(), self.rules())


def estimate(call: PolicyCall) -> PolicyResult:
    goal = call.goal
    dataset = read_complete_strata(call, strata=call.strata, extras=[c for c in goal.costs if isinstance(c, str)])
    actions = choose_actions(dataset, goal, call.doses)
    fit = cross_fit(call, dataset, actions.loss)
    if lack_of_support(fit, EVERYONE) or unsupported_contrasts(fit, EVERYONE).any():
        raise OrthostatError(
            "No rule can be valued: many rows have no counterpart in another arm. "
            "Keep only the rows where the arms overlap."
        )
    dataset.encoder.clusters.require_uncrossed("policy")
    policy = Policy(fit, goal, actions)
    policy.caution()
    return PolicyResult(fit, str(call), policy)
