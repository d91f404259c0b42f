"""Classes of rules. Each fits rewards with a column per action but the first, and gives each action's probability."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from orthostat.core.rows import Array
from orthostat.rules.search import MOST_BINS, Node, TreeSearch

RULES = ("tree", "linear", "softmax", "unrestricted")


class Input(NamedTuple):
    """A number, or the indicator that factor `name` is at `level`."""

    name: str
    level: str | None = None

    def condition(self, threshold: float, above: bool) -> str:
        if self.level is None:
            return f"{self.name} {'>' if above else '<='} {threshold!r}".removesuffix(".0")
        return f"{self.name} {'==' if above else '!='} {self.level}"


class Rule(Protocol):
    def probabilities(self, x: Array) -> Array: ...

    def words(self, inputs: Sequence[Input], actions: Sequence[str]) -> list[str]: ...


@dataclass(frozen=True)
class TreeRule:
    root: Node
    actions: int

    def probabilities(self, x: Array) -> Array:
        return np.eye(self.actions)[self.root.actions(x)]

    def words(self, inputs: Sequence[Input], actions: Sequence[str]) -> list[str]:
        def walk(node: Node, conditions: list[str]) -> Iterator[str]:
            if node.left is None or node.right is None:
                yield f"{'if ' + ' and '.join(conditions) if conditions else 'for everyone'}: {actions[node.action]}"
                return
            for above, child in enumerate((node.left, node.right)):
                yield from walk(child, [*conditions, inputs[node.variable].condition(node.threshold, bool(above))])

        return list(walk(self.root, []))


@dataclass(frozen=True, eq=False)
class ScoreRule:
    """Each action but the first has the score intercept + slopes' x."""

    intercepts: Array
    slopes: Array
    stochastic: bool = False

    def probabilities(self, x: Array) -> Array:
        scores = np.column_stack([np.zeros(x.shape[1]), x.T @ self.slopes + self.intercepts])
        return softmax(scores, axis=1) if self.stochastic else np.eye(scores.shape[1])[scores.argmax(1)]

    def words(self, inputs: Sequence[Input], actions: Sequence[str]) -> list[str]:
        names = [entry.name if entry.level is None else f"({entry.condition(0, True)})" for entry in inputs]
        lines = [f"score of {actions[0]}: 0"]
        for action, intercept, slopes in zip(actions[1:], self.intercepts.tolist(), self.slopes.T.tolist()):
            terms = "".join(
                f" {'-' if slope < 0 else '+'} {abs(slope)!r} * {name}" for slope, name in zip(slopes, names) if slope
            )
            lines.append(f"score of {action}: {intercept!r}{terms}")
        how = "draw each with probability proportional to exp(score)" if self.stochastic else "choose the highest score"
        return [*lines, how]


def _rounded(values: Array, digits: int) -> Array:
    return np.array([float(f"{value:.{digits}g}") for value in values.ravel()]).reshape(values.shape)


def _score_rule(x: Array, rewards: Array, stochastic: bool) -> ScoreRule:
    """Start from a convex surrogate, and then climb the softmax's own expected reward under a fading ridge."""
    mean, scale = x.mean(1), np.where(x.std(1) > 0, x.std(1), np.inf)
    design = np.vstack([np.ones(x.shape[1]), (x - mean[:, None]) / scale[:, None]])
    gains = np.column_stack([np.zeros(len(rewards)), rewards])
    gains = gains - gains.min(1, keepdims=True)
    gains /= gains.sum() or 1

    def objective(flat: Array, ridge: float, convex: bool) -> tuple[float, Array]:
        coef = flat.reshape(len(design), -1)
        logs = log_softmax(np.column_stack([np.zeros(len(gains)), design.T @ coef]), axis=1)
        credit = gains if convex else gains * np.exp(logs)
        slope = design @ (np.exp(logs) * credit.sum(1, keepdims=True) - credit)[:, 1:]
        return ridge * flat @ flat / 2 - (gains * logs if convex else credit).sum(), slope.ravel() + ridge * flat

    flat, ridge = np.zeros(len(design) * rewards.shape[1]), 0.1 / np.sqrt(len(gains))
    for step, fade in enumerate([1, 1] if stochastic else [1, 1, 1e-1, 1e-2, 1e-3]):
        flat = minimize(objective, flat, (ridge * fade, step == 0), "L-BFGS-B", jac=True, options={"maxiter": 60}).x
    coef = flat.reshape(len(design), -1)
    slopes = _rounded(coef[1:] / scale[:, None], 4)
    return ScoreRule(_rounded(coef[0] - mean @ slopes, 8), slopes, stochastic)


def learner(
    kind: str, x: Array, actions: int, depth: int, min_leaf: int, rough: bool
) -> tuple[Callable[[Array], Rule], str]:
    """A function from rewards to the best rule of a kind, and how it searches. A `rough` one will be called often."""
    if kind == "tree":
        search = TreeSearch(x, actions, depth, min_leaf, 64 if rough else MOST_BINS)
        return lambda rewards: TreeRule(
            search.best(rewards), actions
        ), f"a tree of depth at most {depth}, by {search.note}"
    note = (
        "the unrestricted rule from the fitted effects"
        if kind == "unrestricted"
        else f"a {kind} rule, by gradient ascent"
    )
    return lambda rewards: _score_rule(x, rewards, kind == "softmax"), note
