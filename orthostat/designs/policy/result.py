"""The result of learning a treatment rule."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.rows import Array, Rows
from orthostat.data.columns import as_frame, require_columns
from orthostat.designs.policy.classes import Input
from orthostat.designs.policy.learning import Policy
from orthostat.diagnostics.rates import Rates
from orthostat.errors import OrthostatError, listing, warn
from orthostat.inference.estimates import weighted_means
from orthostat.report.document import Document
from orthostat.results import narrative, stories
from orthostat.results.base import Result, on_cores
from orthostat.targets.complexity import Complexity


@dataclass(frozen=True, eq=False, repr=False)
class PolicyResult(Result):
    """What `policy` returns.

    Gains are per unit and net of cost; with `maximize=False` a gain is a fall in the outcome.
    """

    _policy: Policy
    _quantity = "effect"

    @on_cores
    def probabilities(self, new: Any = None) -> pd.DataFrame:
        """The chance of each arm, for each row. Only a softmax rule has any between 0 and 1."""
        policy, frame = self._policy, self._fit.prepared.held.frame if new is None else as_frame(new)
        if policy.goal.rule == "unrestricted":
            x = (
                policy.goal.sign * Result.predict(self, frame).to_numpy().reshape(len(frame), -1) - policy.costs(frame)
            ).T
        else:
            x = policy.inputs(frame)[1]
        usable = np.isfinite(x).all(0)
        if not usable.all() and policy.goal.rule != "unrestricted":
            warn(f"{(~usable).sum():,} rows get NaN: a modifier is missing or has a level not seen in the fit.")
        chances = np.full((len(frame), len(policy.arms)), np.nan)
        chances[usable] = policy.learned.rule.probabilities(x[:, usable])
        return pd.DataFrame(chances, frame.index, policy.arms)

    def predict(self, new: Any = None) -> pd.Series:
        """The arm for each row, in the data's own labels. Under a softmax rule, the likeliest arm."""
        chances = self.probabilities(new)
        arms = pd.Series(self._policy.arms[chances.fillna(0).to_numpy().argmax(1)], chances.index, name="arm")
        return arms.mask(chances.iloc[:, 0].isna().to_numpy())

    def predict_interval(self, new: Any = None, joint: bool = False, level: float = 0.95) -> pd.DataFrame:
        """Not for a rule."""
        raise OrthostatError(
            "A rule's choices have no interval. Use `value()` for its gain, or `cate` for the effects."
        )

    def _choices(self, rule: Any) -> Array:
        sample, arms = self._policy.sample, self._policy.arms
        frame, whole = sample.frame, sample.source.frame
        if isinstance(rule, PolicyResult):
            chances = rule.probabilities(frame)
            if not chances.columns.equals(arms) or chances.isna().any(axis=None):
                raise OrthostatError("That rule has other arms, or gives no choice for some of these rows.")
            return chances.to_numpy()
        if callable(rule):
            rule = rule(frame)
        elif isinstance(rule, str) and rule not in arms:
            require_columns(frame, [rule], "`value`")
            rule = frame[rule]
        if (
            isinstance(rule, pd.Series)
            and not any(rule.index.equals(rows.index) for rows in (frame, whole))
            and rule.index.is_unique
        ):
            rule = rule.reindex(frame.index)
        labels = np.full(len(frame), rule) if np.ndim(rule) == 0 else np.asarray(rule)
        if labels.shape not in ((len(frame),), (len(whole),)):
            raise OrthostatError(f"The rule must give one arm for each of the {len(whole):,} rows.")
        labels = labels if len(labels) == len(frame) else labels[sample.position]
        if labels.dtype == bool and len(arms) == 2 and arms.dtype != bool:
            return np.eye(2)[labels.astype(int)]
        codes = (arms.astype(int) if arms.dtype == bool and labels.dtype != bool else arms).get_indexer(labels)
        if (codes < 0).any():
            raise OrthostatError(
                f"The rule gives {listing(pd.unique(labels[codes < 0]))}, but the arms are {listing(arms)}."
            )
        return np.eye(len(arms))[codes]

    @on_cores
    def value(self, rule: Any = None, level: float = 0.95) -> pd.DataFrame:
        """The gain per unit over giving everyone the baseline, over giving everyone each other arm, and over the
        observed assignment.

        By default it is the held-out gain of this way of learning a rule. A `rule` of your own is a function of the
        data, a column name, an arm for each row, or one arm for all; for two arms, True means treat. Its interval
        holds only if it was not chosen on these data.
        """
        policy = self._policy
        if rule is None or rule is self:
            return policy.value(policy.held_out).tidy(level)
        return policy.value(policy.sample.adding(choice=self._choices(rule))).tidy(level)

    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """The same as `value()`."""
        return self.value(level=level)

    def rules(self) -> str:
        """The rule in words, a line for each case. Following it gives exactly `predict`."""
        policy, encoder = self._policy, self._fit.dataset.encoder
        inputs = policy.inputs(policy.sample[:1].frame)[0]
        if policy.goal.rule == "unrestricted":
            inputs = [Input(f"fitted gain from {action}, net of cost") for action in policy.actions[1:]]
        fills = [v for v in encoder.modifiers.variables.values() if v.numeric and v.fill is not None]
        notes = [f"a missing {variable.name} counts as {variable.fill!r}" for variable in fills]
        return "\n".join(policy.learned.rule.words(inputs, policy.actions) + notes)

    @on_cores
    def budget_curve(self, level: float = 0.95) -> pd.DataFrame:
        """The held-out gain per unit from treating each share of units, in order of their fitted net effect."""
        sample, shares = self._policy.held_out, np.linspace(0, 1, 21)
        forecast, order = sample.values["forecast"], np.argsort(-sample.values["forecast"].max(1), kind="stable")
        place = np.empty(len(sample))
        place[order] = (np.cumsum(sample.weight[order]) - sample.weight[order] / 2) / sample.weight.sum()
        gain = np.take_along_axis(sample.values["gain"], forecast.argmax(1)[:, None], 1)
        rows = Rows(sample.adding(gains=gain * (place[:, None] < shares)))
        return weighted_means(rows, lambda part: part.values["gains"], pd.Index(shares, name="share")).tidy(level)

    def rates(self) -> Rates:
        """The rate diagnostics, under the slow rate of a linear loss."""
        policy = self._policy
        size, noise = policy.dimension, float(policy.sample.values["gain"].std(0).max())
        found = Complexity(size, size, "VC dimension", np.sqrt(size / len(policy.sample)))
        return self._fit.once("rates", lambda: Rates(self._fit, (found, noise)))

    def _document(self, teller: narrative.Teller) -> Document:
        return stories.policy(teller)
