"""A variance penalty and a budget, each met by changing the rewards and searching again."""

from collections.abc import Callable

import numpy as np

from orthostat.core.rows import TINY, Array
from orthostat.designs.policy.classes import DecisionRule, with_baseline

PENALTY_ROUNDS = 3


def penalized(
    best: Callable[[Array], DecisionRule], x: Array, rewards: Array, gains: Array, weight: Array, penalty: float
) -> DecisionRule:
    """Maximize E[reward of the rule] - penalty * sqrt(Var[gain of the rule]), as in Eq. 40.

    A square root lies below its tangent, and the tangent is linear in the rule. So each round charges every row for
    its share of the variance and calls `best` again. Deviations are taken from the unpenalized rule's mean gain.

    `x` is (d, n), `rewards` and `gains` are (n, actions - 1), and `weight` is (n, 1) and sums to one.
    """
    rule = best(weight * rewards)
    if not penalty:
        return rule

    def mean_under(rule: DecisionRule, values: Array) -> float:
        return (weight * rule.probabilities(x) * values).sum()

    gains = with_baseline(gains)
    squared_deviations = (gains - mean_under(rule, gains)) ** 2
    added_variance = squared_deviations[:, 1:] - squared_deviations[:, :1]
    for _ in range(PENALTY_ROUNDS):
        standard_deviation = np.sqrt(mean_under(rule, squared_deviations)) + TINY
        charge = penalty * added_variance / (2 * standard_deviation)
        rule = best(weight * (rewards - charge))
    return rule


def bracket(
    at_price: Callable[[float], DecisionRule],
    fits: Callable[[DecisionRule], bool],
    ends: tuple[DecisionRule, DecisionRule],
    rewards: Array,
    halvings: int,
) -> tuple[DecisionRule, DecisionRule]:
    """The rules just below and at the lowest price of treatment that fits the budget, by bisection on its rank.

    `ends` are a rule that does not fit and one that does. The prices tried lie midway between the rows' best rewards,
    which `rewards` (n, actions - 1) gives.
    """
    best_rewards = rewards.max(1).clip(min=0)
    levels = np.unique(np.append(0, best_rewards))
    prices = (levels[1:] + levels[:-1]) / 2
    generous, frugal = ends
    for _ in range(halvings):
        if len(prices) == 0:
            break
        middle = len(prices) // 2
        rule = at_price(prices[middle])
        if fits(rule):
            frugal = rule
            prices = prices[:middle]
        else:
            generous = rule
            prices = prices[middle + 1 :]
    return generous, frugal
