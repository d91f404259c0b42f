"""A variance penalty and a budget, each met by changing the rewards and searching again."""

from collections.abc import Callable

import numpy as np

from orthostat.core.rows import Array
from orthostat.rules.classes import DecisionRule


def penalized(
    best: Callable[[Array], DecisionRule], x: Array, rewards: Array, gains: Array, weight: Array, penalty: float
) -> DecisionRule:
    """Eq. 40. A square root lies below its tangent, which turns the penalty into a reward for each row."""
    rule = best(weight * rewards)
    if not penalty:
        return rule
    gains = np.column_stack([np.zeros(len(gains)), gains])
    squares = (gains - (weight * rule.probabilities(x) * gains).sum()) ** 2
    for _ in range(3):
        spread = np.sqrt((weight * rule.probabilities(x) * squares).sum()) + 1e-300
        rule = best(weight * (rewards - penalty * (squares[:, 1:] - squares[:, :1]) / (2 * spread)))
    return rule


def cheapest(
    at_price: Callable[[float], DecisionRule], fits: Callable[[DecisionRule], bool], rewards: Array, halvings: int
) -> DecisionRule | None:
    """The rule at the lowest price of treatment that fits the budget, by bisection on the rank of the price."""
    levels = np.unique(np.append(0, rewards.max(1).clip(0)))
    prices, found = (levels[1:] + levels[:-1]) / 2, None
    for _ in range(halvings):
        if not len(prices):
            break
        middle = len(prices) // 2
        if fits(rule := at_price(prices[middle])):
            found, prices = rule, prices[:middle]
        else:
            prices = prices[middle + 1 :]
    return found
