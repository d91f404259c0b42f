"""Classes of decision rules, and how the best of each class is found.

Throughout, `x` is (d, n) and `rewards` is (n, actions - 1): the first action's reward is zero.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from orthostat.core.rows import Array
from orthostat.designs.policy.search import MOST_BINS, Node, TreeSearch

# The bins for a search that is repeated at many prices.
ROUGH_BINS = 64
# A weaker ridge lets the scores grow, so that the softmax approaches the choice of the highest score.
RIDGE_FADES = (1, 1e-1, 1e-2, 1e-3)


class Input(NamedTuple):
    """A number, or the indicator that factor `name` is at `level`."""

    name: str
    level: str | None = None

    def condition(self, threshold: float, above: bool) -> str:
        if self.level is None:
            relation = ">" if above else "<="
            return f"{self.name} {relation} {threshold!r}".removesuffix(".0")
        relation = "==" if above else "!="
        return f"{self.name} {relation} {self.level}"

    @property
    def term(self) -> str:
        """The input as it stands in a sum."""
        return self.name if self.level is None else f"({self.condition(0, above=True)})"


class DecisionRule(Protocol):
    def probabilities(self, x: Array) -> Array:
        """Each row's chance of each action, (n, actions)."""

    def words(self, inputs: Sequence[Input], actions: Sequence[str]) -> list[str]:
        """The rule as lines of text, exact enough to be applied by hand."""


def with_baseline(values: Array) -> Array:
    """Put the first action's zeros before the other actions' columns."""
    return np.column_stack([np.zeros(len(values)), values])


@dataclass(frozen=True)
class TreeRule:
    """Each row takes the action of its leaf."""

    root: Node
    actions: int

    def probabilities(self, x: Array) -> Array:
        return np.eye(self.actions)[self.root.actions(x)]

    def words(self, inputs: Sequence[Input], actions: Sequence[str]) -> list[str]:
        def leaves(node: Node, conditions: list[str]) -> Iterator[str]:
            if node.left is None or node.right is None:
                who = "if " + " and ".join(conditions) if conditions else "for everyone"
                yield f"{who}: {actions[node.action]}"
                return
            split = inputs[node.variable]
            yield from leaves(node.left, [*conditions, split.condition(node.threshold, above=False)])
            yield from leaves(node.right, [*conditions, split.condition(node.threshold, above=True)])

        return list(leaves(self.root, []))


@dataclass(frozen=True, eq=False)
class ScoreRule:
    """Each action but the first has the score intercept + slopes' x, and the first has the score zero.

    `intercepts` is (actions - 1,) and `slopes` is (d, actions - 1). A `stochastic` rule draws from the softmax of the
    scores, and any other takes the highest.
    """

    intercepts: Array
    slopes: Array
    stochastic: bool = False

    def probabilities(self, x: Array) -> Array:
        scores = with_baseline(x.T @ self.slopes + self.intercepts)
        if self.stochastic:
            return softmax(scores, axis=1)
        return np.eye(scores.shape[1])[scores.argmax(1)]

    def words(self, inputs: Sequence[Input], actions: Sequence[str]) -> list[str]:
        lines = [f"score of {actions[0]}: 0"]
        for action, intercept, slopes in zip(actions[1:], self.intercepts.tolist(), self.slopes.T.tolist()):
            line = f"score of {action}: {intercept!r}"
            for slope, entry in zip(slopes, inputs):
                if slope != 0:
                    sign = "-" if slope < 0 else "+"
                    line += f" {sign} {abs(slope)!r} * {entry.term}"
            lines.append(line)
        if self.stochastic:
            return [*lines, "draw each with probability proportional to exp(score)"]
        return [*lines, "choose the highest score"]


def _rounded(values: Array, digits: int) -> Array:
    return np.array([float(f"{value:.{digits}g}") for value in values.ravel()]).reshape(values.shape)


def _score_objective(flat: Array, design: Array, gains: Array, ridge: float, convex: bool) -> tuple[float, Array]:
    """The value and gradient of ridge |b|^2 / 2 - sum_ia gain_ia f(p_ia), where p_i = softmax(0, b' design_i).

    f(p) = p gives the expected reward, and f = log its `convex` surrogate. `design` is (d + 1, n), `gains` is
    (n, actions) and not negative, and `flat` holds b, (d + 1, actions - 1).
    """
    coefficients = flat.reshape(len(design), -1)
    log_probabilities = log_softmax(with_baseline(design.T @ coefficients), axis=1)
    probabilities = np.exp(log_probabilities)
    # `credit` is the reward's derivative in log p.
    if convex:
        credit = gains
        reward = (gains * log_probabilities).sum()
    else:
        credit = gains * probabilities
        reward = credit.sum()
    score_gradient = probabilities * credit.sum(1, keepdims=True) - credit
    gradient = design @ score_gradient[:, 1:]
    return ridge * flat @ flat / 2 - reward, gradient.ravel() + ridge * flat


def _best_score_rule(x: Array, rewards: Array, stochastic: bool) -> ScoreRule:
    """Start from a convex surrogate, and then climb the softmax's own expected reward under a fading ridge."""
    rows = len(rewards)
    mean = x.mean(1)
    spread = x.std(1)
    # An infinite scale gives a constant input the slope zero.
    scale = np.where(spread > 0, spread, np.inf)
    design = np.vstack([np.ones(rows), (x - mean[:, None]) / scale[:, None]])

    # Neither a shift within a row nor a common scale changes which rule is best.
    gains = with_baseline(rewards)
    gains = gains - gains.min(1, keepdims=True)
    gains /= gains.sum() or 1

    def descend(start: Array, ridge: float, convex: bool) -> Array:
        arguments = (design, gains, ridge, convex)
        return minimize(_score_objective, start, arguments, "L-BFGS-B", jac=True, options={"maxiter": 60}).x

    ridge = 0.1 / np.sqrt(rows)
    flat = descend(np.zeros(len(design) * rewards.shape[1]), ridge, convex=True)
    fades = RIDGE_FADES[:1] if stochastic else RIDGE_FADES
    for fade in fades:
        flat = descend(flat, ridge * fade, convex=False)

    # Rounding makes the printed rule the rule. The intercepts make up for the slopes' rounding at the mean.
    coefficients = flat.reshape(len(design), -1)
    slopes = _rounded(coefficients[1:] / scale[:, None], digits=4)
    intercepts = _rounded(coefficients[0] - mean @ slopes, digits=8)
    return ScoreRule(intercepts, slopes, stochastic)


def learner(
    kind: str, x: Array, actions: int, depth: int, min_leaf: int, rough: bool
) -> tuple[Callable[[Array], DecisionRule], str]:
    """A function from rewards to the best rule of a kind, and how it searches. A `rough` one will be called often."""
    if kind == "tree":
        search = TreeSearch(x, actions, depth, min_leaf, bins=ROUGH_BINS if rough else MOST_BINS)

        def best_tree(rewards: Array) -> TreeRule:
            return TreeRule(search.best(rewards), actions)

        return best_tree, f"a tree of depth at most {depth}, by {search.note}"

    def best_scores(rewards: Array) -> ScoreRule:
        return _best_score_rule(x, rewards, stochastic=kind == "softmax")

    if kind == "unrestricted":
        return best_scores, "the unrestricted rule from the fitted effects"
    return best_scores, f"a {kind} rule, by gradient ascent"
