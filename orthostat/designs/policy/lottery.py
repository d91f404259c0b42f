"""Spend the rest of a budget at random, where the next units worth treating are tied and too many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.designs.policy.classes import DecisionRule, Input


def treated(rule: DecisionRule, x: Array) -> Array:
    """Each row's chance of anything but the baseline."""
    return rule.probabilities(x)[:, 1:].sum(1)


@dataclass(frozen=True, eq=False)
class Lottery:
    """Units follow the `generous` rule with this `chance`, and otherwise the `frugal` one.

    Where those are the best rules on either side of one price, their mixture is the best that spends the budget.
    """

    generous: DecisionRule
    frugal: DecisionRule
    chance: float

    @classmethod
    def spending(cls, budget: float, generous: DecisionRule, frugal: DecisionRule, x: Array, share: Array) -> Self:
        """`share` is each row's weight, and sums to one."""
        most, least = (share @ treated(rule, x) for rule in (generous, frugal))
        return cls(generous, frugal, float((budget - least) / (most - least)))

    def probabilities(self, x: Array) -> Array:
        return self.chance * self.generous.probabilities(x) + (1 - self.chance) * self.frugal.probabilities(x)

    def words(self, inputs: Sequence[Input], actions: Sequence[str]) -> list[str]:
        return [
            f"for {self.chance:.1%} of units, drawn by lottery:",
            *(f"  {line}" for line in self.generous.words(inputs, actions)),
            "for the rest:",
            *(f"  {line}" for line in self.frugal.words(inputs, actions)),
        ]

    def cutoff(self, x: Array, share: Array, drawn: Array) -> float:
        """Tickets below this win. On these rows, whose tickets are `drawn`, the budget is then met and not overrun."""
        extra = share * (treated(self.generous, x) - treated(self.frugal, x))
        order = np.argsort(drawn)
        overrun = np.cumsum(extra[order]) > self.chance * extra.sum() + 1e-12
        return float(drawn[order][overrun.argmax()]) if overrun.any() else 1.0

    def drawn(self, x: Array, wins: Array) -> Array:
        """Each row's chance of each action, once it is known which rows won."""
        return np.where(wins[:, None], self.generous.probabilities(x), self.frugal.probabilities(x))


def tickets(index: pd.Index, seed: int) -> Array:
    """A uniform number for each row. It follows the row's label, and so not its place or the other rows."""
    labels = pd.util.hash_pandas_object(index, index=False).reset_index(drop=True)
    repeat = labels.groupby(labels).cumcount().to_numpy(np.uint64)
    salt = np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    return pd.util.hash_array((labels.to_numpy() ^ salt) + repeat) / 2.0**64
