"""Rules: products of up to three soft edges, found by forward and backward selection.

An edge in one variable is a step or a ramp, which takes in hinges. Its position and width are averaged over
their posterior, so an edge is as sharp as the data allow. Rules fit thresholds at nearly the parametric rate.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from orthostat.core.features import BINS, Features, Problem
from orthostat.core.rows import Array, group_sums
from orthostat.numerics.basis import Piece, Products
from orthostat.numerics.newton import solve

COARSE = 16
LEAST_ROWS = 10


@dataclass(frozen=True, eq=False)
class Rule(Products):
    edges: tuple["Edge", ...]

    def branches(self) -> list["Rule"]:
        """What a tree could split next: each edge alone, rising and falling."""
        edges = [side for edge in self.edges for side in (edge, edge.flipped())]
        return [_rule(self.output, [edge._replace(cost=1.5)]) for edge in edges]

    def doubt(self, x: Features) -> Array:
        return np.prod([edge.square[x.code(edge.variable)] for edge in self.edges], 0) - self(x)[0] ** 2


@cache
def _ramps() -> Array:
    knots, centres = np.linspace(0, BINS, 21), np.arange(BINS) + 0.5
    return np.array([np.clip((centres - a) / (b - a), 0, 1) for a, b in combinations(knots, 2)])


@cache
def _prior() -> Array:
    share = 0.6
    one_side = np.append(np.full(BINS, share / BINS), np.full(len(_ramps()), (1 - share) / len(_ramps())))
    return np.tile(one_side, 2) / 2


def _over_edges(histogram: Array, power: int = 1) -> Array:
    """The sum of a histogram's columns under every rising edge and then every falling one, raised to `power`."""
    steps = np.cumsum(histogram[::-1], 0)[::-1]
    ramps = _ramps() @ histogram
    if power == 1:
        return np.concatenate([steps, ramps, steps[0] - steps, steps[0] - ramps])
    squares = _squared_ramps() @ histogram
    return np.concatenate([steps, squares, steps[0] - steps, steps[0] - 2 * ramps + squares])


_squared_ramps = cache(lambda: _ramps() ** 2)


def _average_edge(weights: Array) -> tuple[Array, Array]:
    """The mean and the second moment, by rank."""
    up, down = weights.reshape(2, -1)
    steps, used = np.cumsum(up[:BINS] - down[:BINS]) + down.sum(), np.flatnonzero((up + down)[BINS:] > 1e-7)
    up, down, ramps = up[BINS + used], down[BINS + used], _ramps()[used]
    return steps + (up - down) @ ramps, steps - 2 * down @ ramps + (up + down) @ ramps**2


class Edge(NamedTuple):
    """Its moments by rank, its posterior over all steps and ramps, and what its search takes from the log evidence."""

    variable: int
    mean: Array
    square: Array
    posterior: Array
    cost: float

    def flipped(self) -> "Edge":
        return self._replace(
            mean=1 - self.mean,
            square=1 - 2 * self.mean + self.square,
            posterior=np.roll(self.posterior, len(self.posterior) // 2),
        )


def _rule(output: int, edges: Sequence[Edge]) -> "Rule":
    variables, tables = tuple(edge.variable for edge in edges), tuple(edge.mean[None] for edge in edges)
    return Rule("rule", output, variables, tables, tuple(edges), odds=np.exp(-sum(edge.cost for edge in edges)))


def _step(j: int, cell: int) -> Edge:
    """A hard step after a coarse bin. The first `COARSE` cells fall, and the rest rise."""
    posterior, cut = np.zeros(len(_prior())), min((cell % COARSE + 1) * BINS // COARSE, BINS - 1)
    posterior[cut + (cell < COARSE) * len(posterior) // 2] = 1
    side = 1.0 * ((np.arange(BINS) >= cut) != (cell < COARSE))
    return Edge(j, side, side, posterior, 4.0)


class Search:
    """Least squares on the risk's expansion at `t`, over a changing set of one-function pieces."""

    def __init__(self, problem: Problem, t: Array, noise: float, pools: dict[int, list[int]]) -> None:
        self.problem, self.x, self.noise, self.pools = problem, problem.x, noise, pools
        self.root = problem.risk.root(t)[0].T.copy()
        # Minus the gradient of the expansion at the outputs' means.
        self.pull = self.root * (self.root * (t - t.mean(0)).T).sum(0) - problem.risk.gradient(t).T
        self.coarse = {j: self.x.code(j) // (BINS // COARSE) for pool in pools.values() for j in pool}
        self.pieces: list[Piece] = []
        self.weighted = self.root.copy()
        self.scores = self.pull.sum(1)
        self.hessian = self.weighted @ self.weighted.T

    def add(self, piece: Piece) -> None:
        values = piece(self.x)[0]
        self.pieces.append(piece)
        self.weighted = np.vstack([self.weighted, values * self.root[piece.output]])
        self.scores = np.append(self.scores, values @ self.pull[piece.output])
        cross = self.weighted @ self.weighted[-1]
        self.hessian = np.block([[self.hessian, cross[:-1, None]], [cross]])

    def remove(self, piece: Piece) -> None:
        kept = np.arange(len(self.scores)) != len(self.root) + self.pieces.index(piece)
        self.pieces.remove(piece)
        self.weighted, self.scores, self.hessian = self.weighted[kept], self.scores[kept], self.hessian[kept][:, kept]

    def _solved(self) -> tuple[Array, Array]:
        """The inverse Hessian, and minus the gradient at the current fit."""
        inverse = solve(self.hessian, np.eye(len(self.scores)))
        return inverse, self.pull - self.root * (inverse @ self.scores @ self.weighted)

    def _evidence(self, score: Array, curvature: Array) -> Array:
        """Log Bayes factor of one more function, under a slab about as wide as the signal."""
        z_squared = score**2 / np.where(curvature > 0, curvature, np.inf) / self.noise
        return z_squared / 2 - np.log(4 + z_squared) / 2 - 1

    def _sharpen(self, rule: Rule, i: int, inverse: Array, pull: Array) -> Rule:
        """Replace edge `i` by its posterior mean, given the other edges and the other pieces."""
        x, j, root = self.x, rule.variables[i], self.root[rule.output]
        others = np.ones(len(x))
        for position, (variable, table) in enumerate(zip(rule.variables, rule.tables)):
            if position != i:
                others *= table[0][x.code(variable)]
        code, scaled = x.code(j), others * root
        cross = group_sums((self.weighted * scaled).T, code, BINS)
        score, mass, count = (np.bincount(code, w, BINS) for w in (others * pull[rule.output], scaled**2, others))
        summed = _over_edges(np.column_stack([score, count, cross]))
        total = _over_edges(mass, 2)
        curvature = total - ((summed[:, 2:] @ inverse) * summed[:, 2:]).sum(1)
        valid = (curvature > 1e-6 * mass.sum()) & (summed[:, 1] >= LEAST_ROWS) & (summed[:, 1] <= len(x) - LEAST_ROWS)
        # As in a tree, an edge is likelier to repeat one that another rule already has.
        known = [
            edge.posterior
            for piece in self.pieces
            if isinstance(piece, Rule)
            for edge in piece.edges
            if edge.variable == j
        ]
        prior = _prior() / max(len(self.pools[rule.output]), 2)
        if known:
            prior = prior + 0.25 * np.tile(np.mean(known, 0).reshape(2, -1).sum(0), 2) / 2
        if len(rule.variables) == 1:
            prior = prior * np.repeat([2, 0], len(prior) // 2)  # Beside an intercept, both sides are one rule.
        evidence = self._evidence(summed[:, 0], np.where(valid, curvature, 0))
        peak = evidence[prior > 0].max()
        weights = prior * np.exp(np.minimum(evidence - peak, 0))
        edge, square = _average_edge(weights / weights.sum())
        fitted = self._evidence(edge @ score, edge**2 @ mass - edge @ cross @ inverse @ (edge @ cross))
        edges = list(rule.edges)
        edges[i] = Edge(
            j, edge, square, weights / weights.sum(), np.clip(fitted - peak - np.log(weights.sum()), 0.5, 50)
        )
        return _rule(rule.output, edges)

    def refine(self, rule: Rule) -> tuple[Rule, float]:
        """Sharpen each edge. Returns the rule and its log evidence net of the search."""
        inverse, pull = self._solved()
        for i in reversed(range(len(rule.variables))):
            rule = self._sharpen(rule, i, inverse, pull)
        values, root = rule(self.x)[0], self.root[rule.output]
        novel = values * root - inverse @ (self.weighted @ (values * root)) @ self.weighted
        score = values @ pull[rule.output]
        # Outliers and clusters make the score noisier than the working model thinks.
        terms = novel * (
            pull[rule.output] / np.where(root == 0, np.inf, root) - novel * score / (novel @ novel + 1e-300)
        )
        if self.problem.cluster is not None:
            terms = np.bincount(self.problem.cluster, terms)
        plain = self._evidence(score, novel @ novel)
        robust = self._evidence(score, np.maximum(novel @ novel, terms @ terms / self.noise))
        cost = max(-np.log(rule.odds) - 1, 0) + plain - robust
        return replace(rule, odds=float(np.exp(-min(cost, 200)))), float(plain - cost)

    def _candidates(self, output: int, pull: Array) -> list[Rule]:
        """For each variable, pair and extension of a rule, the coarse step that best fits the residual."""
        pool, curvature = self.pools[output], self.root[output] ** 2

        def scan(variables: tuple[int, ...], inside: Array | float) -> tuple[float, list[Edge]]:
            shape = (COARSE,) * len(variables)
            codes = (
                self.coarse[variables[0]] * COARSE + self.coarse[variables[1]]
                if variables[1:]
                else self.coarse[variables[0]]
            )
            sums = np.array(
                [np.bincount(codes, w * inside, COARSE ** len(shape)).reshape(shape) for w in (pull, curvature)]
            )
            for axis in range(1, sums.ndim):
                below = np.cumsum(sums, axis)
                sums = np.concatenate([below, below.take([-1], axis) - below], axis)
            gain = sums[0] ** 2 / (sums[1] * (1 - sums[1] / total) + LEAST_ROWS * total / len(pull))
            return gain.max(), list(map(_step, variables, map(int, np.unravel_index(gain.argmax(), gain.shape))))

        total, rules = curvature.sum(), [p for p in self.pieces if isinstance(p, Rule) and p.output == output]
        branches = [branch for rule in rules[:3] for branch in rule.branches()][:8]
        grown = []
        for parent in branches + [rule for rule in rules[-2:] if len(rule.variables) == 2]:
            inside = parent(self.x)[0]
            scans = [scan((j,), inside) for j in pool if j not in parent.variables]
            grown += [(gain, [*parent.edges, *edges]) for gain, edges in scans]
        groups = [[scan((j,), 1.0) for j in pool], [scan(pair, 1.0) for pair in combinations(pool[:5], 2)], grown]
        best = [entry for group in groups for entry in sorted(group, key=lambda entry: -entry[0])[:3]]
        return [_rule(output, edges) for _, edges in best] + branches[::2]

    def proposals(self, output: int, count: int, least: float) -> tuple[list[Rule], list[float]]:
        """The most promising new rules, refined, if their evidence is above `least`."""
        inverse, pull = self._solved()
        self.noise = min(self.noise, 1.05 * (pull**2).sum() / (self.root**2).sum() + 1e-9 * self.noise)
        rules = self._candidates(output, pull[output])
        values = np.vstack([rule(self.x) for rule in rules])
        cross = (values * self.root[output]) @ self.weighted.T
        total = values**2 @ self.root[output] ** 2
        curvature = total - ((cross @ inverse) * cross).sum(1)
        gains = self._evidence(values @ pull[output], np.where(curvature > 1e-6 * total, curvature, 0))
        gains += [np.log(rule.odds) for rule in rules]
        refined = [self.refine(rules[i]) for i in np.argsort(-gains, kind="stable")[:count] if gains[i] > least - 2]
        return [rule for rule, gain in refined if gain > least], [gain for _, gain in refined if gain > least]

    def grow(self, output: int) -> bool:
        found, gains = self.proposals(output, 1, least=-2)
        if found:
            self.add(found[0])
        return max(gains, default=0) > 0

    def prune(self) -> None:
        """Drop pieces that later ones made redundant."""
        while self.pieces:
            inverse = solve(self.hessian, np.eye(len(self.scores)))
            curvature = 1 / np.diag(inverse)[len(self.root) :]
            gains = self._evidence((inverse @ self.scores)[len(self.root) :] * curvature, curvature)
            gains += [np.log(piece.odds) + 2 if isinstance(piece, Rule) else 0 for piece in self.pieces]
            if gains.min() > 0:
                return
            self.remove(self.pieces[gains.argmin()])

    def polish(self) -> None:
        for rule in [piece for piece in self.pieces if isinstance(piece, Rule)]:
            self.remove(rule)
            self.add(self.refine(rule)[0])


def rules(
    problem: Problem, t: Array, noise: float, lines: list[Piece], pools: dict[int, list[int]], thorough: bool
) -> list[Piece]:
    """Rules in each output's pool of variables that improve on `lines`."""
    search = Search(problem, t, noise, pools)
    for line in lines:
        search.add(line)
    for output in pools:
        for _ in range(8 if thorough else 2 if output else 4):
            growing = search.grow(output)
            search.prune()
            if not growing:
                break
    for _ in range(1 + thorough):
        search.polish()
        search.prune()
    # Runners-up let the average hedge against what the search passed over.
    hedges = [rule for output in pools if thorough for rule in search.proposals(output, 2, least=-5)[0]]
    return [*(piece for piece in search.pieces if isinstance(piece, Rule)), *hedges]
