"""Rules of up to three edges, found by forward and backward selection.

They fit thresholds at nearly the parametric rate.
"""

from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from orthostat.core.features import BINS, Problem
from orthostat.core.rows import TINY, Array, group_sums
from orthostat.numerics.basis import Piece
from orthostat.numerics.newton import solve
from orthostat.targets.auto import tuning
from orthostat.targets.auto.edges import Edge, EdgeRule, coarse_step, edge_moments, edge_prior, edge_sums
from orthostat.targets.auto.likelihood import ShrunkenFit
from orthostat.targets.auto.relevance import leading


def propose_rules(
    problem: Problem, additive: ShrunkenFit, strength: Array, outputs: list[int], thorough: bool
) -> list[Piece]:
    """Rules for these outputs that improve on the additive fit's strong lines. `strength` is k by variables."""
    pools = {}
    for output in outputs:
        pool = leading(strength[output], tuning.RULE_POOL, above=tuning.RULE_POOL_STRENGTH)
        if pool and strength[output].sum() > tuning.RULE_OUTPUT_STRENGTH:
            pools[output] = pool
    if not pools or not _has_rank_one_hessians(problem, additive.t):
        return []

    search = RuleSearch(problem, additive.t, additive.likelihood.noise.own, pools)
    for i in leading(additive.strength, tuning.RIVAL_PIECES, above=tuning.RIVAL_STRENGTH):
        if additive.basis.pieces[i].kind == "line":
            search.add(additive.basis.pieces[i])
    for output in pools:
        quick = tuning.QUICK_CONTRAST_RULES if output else tuning.QUICK_BASELINE_RULES
        search.grow(output, tuning.THOROUGH_RULES if thorough else quick)
    for _ in range(tuning.THOROUGH_POLISHES if thorough else tuning.QUICK_POLISHES):
        search.polish()
        search.prune()
    found: list[Piece] = [*search.rules]
    if thorough:
        for output in pools:
            found += [rule for rule, _ in search.proposals(output, tuning.RUNNERS_UP, tuning.RUNNER_UP_EVIDENCE)]
    return found


def _has_rank_one_hessians(problem: Problem, t: Array) -> bool:
    """Whether each row's Hessian is one outer product, as the search needs. The first rows stand for all."""
    return len(problem.risk[:100].root(t[:100])) == 1


class Candidate(NamedTuple):
    """Coarse edges, and twice the fall in the loss that their rule would bring alone."""

    gain: float
    edges: list[Edge]


class RuleSearch:
    """Least squares on the risk's expansion at `t`, over a changing set of one-function pieces.

    With m functions, the k intercepts first, it minimizes b' hessian b / 2 - scores' b.

    Attributes:
        pools: For each output, the variables that its rules may use.
        root: k by n. Each row's Hessian is the outer product of its column.
        descent: k by n. Minus the gradient of the expansion, at the outputs' means.
        weighted: m by n. Each function times its output's `root`.
        scores: m. Each function's product with its output's `descent`.
        hessian: m by m.
    """

    def __init__(self, problem: Problem, t: Array, noise: float, pools: dict[int, list[int]]) -> None:
        self.x = problem.x
        self.cluster = problem.cluster
        self.noise = noise
        self.pools = pools
        self.coarse = {j: self.x.code(j) // (BINS // tuning.COARSE_BINS) for pool in pools.values() for j in pool}
        self.root = problem.risk.root(t)[0].T.copy()
        self.descent = self.root * (self.root * (t - t.mean(0)).T).sum(0) - problem.risk.gradient(t).T
        self.pieces: list[Piece] = []
        self.weighted = self.root.copy()
        self.scores = self.descent.sum(1)
        self.hessian = self.weighted @ self.weighted.T

    @property
    def rules(self) -> list[EdgeRule]:
        return [piece for piece in self.pieces if isinstance(piece, EdgeRule)]

    def add(self, piece: Piece) -> None:
        values = piece(self.x)[0]
        self.pieces.append(piece)
        self.weighted = np.vstack([self.weighted, values * self.root[piece.output]])
        self.scores = np.append(self.scores, values @ self.descent[piece.output])
        cross = self.weighted @ self.weighted[-1]
        self.hessian = np.block([[self.hessian, cross[:-1, None]], [cross]])

    def remove(self, piece: Piece) -> None:
        kept = np.arange(len(self.scores)) != len(self.root) + self.pieces.index(piece)
        self.pieces.remove(piece)
        self.weighted = self.weighted[kept]
        self.scores = self.scores[kept]
        self.hessian = self.hessian[kept][:, kept]

    def grow(self, output: int, most: int) -> None:
        """Add the best rule and prune, until one fails to pay for its search."""
        for _ in range(most):
            best = self.proposals(output, 1, least=-tuning.RULE_ALLOWANCE)
            for rule, _ in best:
                self.add(rule)
            self.prune()
            if not any(evidence > 0 for _, evidence in best):
                return

    def prune(self) -> None:
        """Drop pieces that later ones made redundant."""
        slopes = slice(len(self.root), None)
        while self.pieces:
            inverse = self._inverse()
            curvature = 1 / np.diag(inverse)[slopes]
            evidence = self._evidence((inverse @ self.scores)[slopes] * curvature, curvature)
            evidence += [
                np.log(piece.odds) + tuning.RULE_ALLOWANCE if isinstance(piece, EdgeRule) else 0
                for piece in self.pieces
            ]
            if evidence.min() > 0:
                return
            self.remove(self.pieces[evidence.argmin()])

    def polish(self) -> None:
        """Refine each rule, given all the others."""
        for rule in self.rules:
            self.remove(rule)
            self.add(self.refine(rule)[0])

    def proposals(self, output: int, count: int, least: float) -> list[tuple[EdgeRule, float]]:
        """The most promising new rules, refined, each with its evidence if that is above `least`."""
        inverse = self._inverse()
        residual = self._residual(inverse)
        remaining = tuning.SEARCH_NOISE_MARGIN * (residual**2).sum() / (self.root**2).sum()
        self.noise = min(self.noise, remaining + 1e-9 * self.noise)

        rules = self._candidates(output, residual[output])
        values = np.vstack([rule(self.x) for rule in rules])
        cross = (values * self.root[output]) @ self.weighted.T
        total = values**2 @ self.root[output] ** 2
        curvature = total - ((cross @ inverse) * cross).sum(1)
        rough = self._evidence(values @ residual[output], np.where(curvature > 1e-6 * total, curvature, 0))
        rough += [np.log(rule.odds) for rule in rules]
        refined = [self.refine(rules[i]) for i in leading(rough, count, above=least - tuning.REFINEMENT_GAIN)]
        return [(rule, evidence) for rule, evidence in refined if evidence > least]

    def refine(self, rule: EdgeRule) -> tuple[EdgeRule, float]:
        """Sharpen each edge. Returns the rule and its log evidence net of the search."""
        inverse = self._inverse()
        residual = self._residual(inverse)[rule.output]
        for i in reversed(range(len(rule.edges))):
            rule = self._sharpen(rule, i, inverse, residual)
        values = rule(self.x)[0]
        root = self.root[rule.output]
        # The part of the rule that the other pieces cannot imitate.
        novel = values * root - inverse @ (self.weighted @ (values * root)) @ self.weighted
        curvature = novel @ novel
        score = values @ residual
        # Outliers and clusters make the score noisier than the working model thinks.
        errors = residual / np.where(root == 0, np.inf, root) - novel * score / (curvature + TINY)
        terms = novel * errors
        if self.cluster is not None:
            terms = np.bincount(self.cluster, terms)
        plain = self._evidence(score, curvature)
        robust = self._evidence(score, np.maximum(curvature, terms @ terms / self.noise))
        cost = max(-np.log(rule.odds) - tuning.WAIVED_COST, 0) + plain - robust
        return replace(rule, odds=float(np.exp(-min(cost, 200)))), float(plain - cost)

    def _inverse(self) -> Array:
        return solve(self.hessian, np.eye(len(self.scores)))

    def _residual(self, inverse: Array) -> Array:
        """Minus the gradient at the current fit, k by n."""
        return self.descent - self.root * (inverse @ self.scores @ self.weighted)

    def _evidence(self, score: Array, curvature: Array) -> Array:
        """The log Bayes factor of one more function, under a slab about as wide as the signal."""
        z_squared = score**2 / np.where(curvature > 0, curvature, np.inf) / self.noise
        return z_squared / 2 - np.log(tuning.SLAB_FLOOR + z_squared) / 2 - tuning.SLAB_COST

    def _sharpen(self, rule: EdgeRule, i: int, inverse: Array, residual: Array) -> EdgeRule:
        """Replace edge `i` by its posterior mean, given the other edges and the other pieces."""
        variable = rule.variables[i]
        inside = np.ones(len(self.x))
        for other in rule.edges[:i] + rule.edges[i + 1 :]:
            inside *= other.mean[self.x.code(other.variable)]

        # Sums by rank, over the rows inside the other edges.
        code = self.x.code(variable)
        scaled = inside * self.root[rule.output]
        score = np.bincount(code, inside * residual, BINS)
        mass = np.bincount(code, scaled**2, BINS)
        count = np.bincount(code, inside, BINS)
        cross = group_sums((self.weighted * scaled).T, code, BINS)

        # The same sums under each hard edge, and so its evidence.
        sums = edge_sums(np.column_stack([score, count, cross]))
        edge_score = sums[:, 0]
        edge_count = sums[:, 1]
        edge_cross = sums[:, 2:]
        curvature = edge_sums(mass, squared=True) - ((edge_cross @ inverse) * edge_cross).sum(1)
        has_rows = (edge_count >= tuning.FEWEST_EDGE_ROWS) & (edge_count <= len(self.x) - tuning.FEWEST_EDGE_ROWS)
        is_new = curvature > 1e-6 * mass.sum()
        evidence = self._evidence(edge_score, np.where(has_rows & is_new, curvature, 0))

        prior = self._prior(rule, variable)
        peak = evidence[prior > 0].max()
        weights = prior * np.exp(np.minimum(evidence - peak, 0))
        posterior = weights / weights.sum()
        mean, square = edge_moments(posterior)

        # The cost is how far the mean edge's evidence, had it been known, overstates the average over the prior.
        as_if_known = self._evidence(mean @ score, mean**2 @ mass - mean @ cross @ inverse @ (mean @ cross))
        cost = np.clip(as_if_known - peak - np.log(weights.sum()), tuning.LEAST_EDGE_COST, tuning.MOST_EDGE_COST)
        edges = list(rule.edges)
        edges[i] = Edge(variable, mean, square, posterior, cost)
        return EdgeRule.of(rule.output, edges)

    def _prior(self, rule: EdgeRule, variable: int) -> Array:
        """The prior mass of each hard edge in this variable, as an edge of this rule."""
        prior = edge_prior() / max(len(self.pools[rule.output]), 2)
        known = [edge.posterior for other in self.rules for edge in other.edges if edge.variable == variable]
        if known:
            either_way = np.mean(known, 0).reshape(2, -1).sum(0)
            prior = prior + tuning.REPEATED_EDGE_PRIOR * np.tile(either_way, 2) / 2
        if len(rule.edges) == 1:
            # Beside an intercept, a rising edge and its falling twin are one rule.
            prior = prior * np.repeat([2, 0], len(prior) // 2)
        return prior

    def _candidates(self, output: int, residual: Array) -> list[EdgeRule]:
        """The best coarse steps in one variable, in two, and inside a known rule; and the known edges alone."""
        pool = self.pools[output]
        curvature = self.root[output] ** 2
        rules = [rule for rule in self.rules if rule.output == output]
        branches = [branch for rule in rules[: tuning.BRANCHING_RULES] for branch in rule.branches()]
        branches = branches[: tuning.MOST_BRANCHES]
        extensible = [rule for rule in rules[-tuning.EXTENDED_RULES :] if len(rule.edges) == 2]

        singles = [self._scan((j,), residual, curvature) for j in pool]
        pairs = [self._scan(pair, residual, curvature) for pair in combinations(pool[: tuning.RULE_PAIR_POOL], 2)]
        extensions = []
        for parent in branches + extensible:
            inside = parent(self.x)[0]
            for j in pool:
                if j not in parent.variables:
                    step = self._scan((j,), residual, curvature, inside)
                    extensions.append(Candidate(step.gain, [*parent.edges, *step.edges]))

        best = []
        for scan in (singles, pairs, extensions):
            best += sorted(scan, key=lambda candidate: -candidate.gain)[: tuning.CANDIDATES_PER_SCAN]
        # Every second branch is the flip of the one before, and so the same rule.
        return [EdgeRule.of(output, candidate.edges) for candidate in best] + branches[::2]

    def _scan(
        self, variables: tuple[int, ...], residual: Array, curvature: Array, inside: Array | float = 1.0
    ) -> Candidate:
        """The coarse steps in these variables whose product, times `inside`, best fits the residual."""
        bins = tuning.COARSE_BINS
        cells = self.coarse[variables[0]]
        for j in variables[1:]:
            cells = cells * bins + self.coarse[j]
        sums = np.array([np.bincount(cells, w * inside, bins ** len(variables)) for w in (residual, curvature)])
        sums = sums.reshape(2, *[bins] * len(variables))
        for axis in range(1, sums.ndim):
            below = np.cumsum(sums, axis)
            above = below.take([-1], axis) - below
            sums = np.concatenate([below, above], axis)
        score, mass = sums
        total = curvature.sum()
        ridge = tuning.FEWEST_EDGE_ROWS * total / len(residual)
        gain = score**2 / (mass * (1 - mass / total) + ridge)
        best = np.unravel_index(gain.argmax(), gain.shape)
        return Candidate(gain.max(), [coarse_step(j, int(cell)) for j, cell in zip(variables, best)])
