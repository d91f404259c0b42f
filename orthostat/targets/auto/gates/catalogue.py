"""Gates and parents drawn from the prior. One matrix product screens every parent times every gate as a new term."""

import numpy as np

from orthostat.core.rows import Array
from orthostat.targets.auto.gates import tuning
from orthostat.targets.auto.gates.regression import Fit, log_bayes_factor
from orthostat.targets.auto.gates.state import Factor, Node, State, Term, Usage, nodes_of
from orthostat.targets.auto.gates.terms import SHARES, SIDES, SINGLE, Gate, Gates


def either_side(node: Node, rng: np.random.Generator) -> Factor:
    return Factor(node, bool(SIDES[node.gate.kind] and rng.random() < 0.5))


class Catalogue:
    """The candidates of one round. They are drawn half as the chain's gates suggest, and half as at the start.

    Attributes:
        values: Gates by rows.
        columns: Parents by rows, weighted.
        needs: For each parent, the chain's nodes that it was made from.
        parent_prior: The log prior mass of each parent's children.
        curvature: Parents by gates: roughly the curvature of each child's coefficient, at unit noise.
    """

    def __init__(self, state: State) -> None:
        self.state = state
        nodes = nodes_of(state.terms)
        usage = state.usage(nodes)
        self._kinds = (usage.kinds + SHARES) / 2
        self._coordinates = (usage.coordinates + state.interest) / 2
        self.gates = Gates.random(self._directions(nodes, usage.oblique_odds), self._kinds, state.rng)
        self._leads = np.abs(self.gates.directions).argmax(1)
        self.values = self.gates(state.z)
        self._first_values = self.values[:, : tuning.SCREENING_ROWS].copy()
        self._first_squares = self._first_values**2

        depths = state.rng.choice(len(tuning.PARENT_DEPTHS), tuning.CATALOGUE_PARENTS - 1, p=tuning.PARENT_DEPTHS)
        self.parents = [(), *map(self._parent, depths)]
        self.columns = np.array([state.column(parent) for parent in self.parents])
        self.needs = [set(nodes).intersection(nodes_of([parent])) for parent in self.parents]
        depths = np.array([len(parent) for parent in self.parents])
        self.parent_prior = np.log(np.take(tuning.DEPTHS, depths + 1) / np.bincount(depths)[depths])
        self.curvature = self.rough_curvature(state.fit(), self.columns)

    def _directions(self, nodes: list[Node], oblique_odds: float) -> Array:
        """Mostly axes. An oblique direction is one already in use, or mixes up to three coordinates."""
        rng = self.state.rng
        count = tuning.CATALOGUE_GATES
        axes = np.eye(len(self._coordinates))[rng.choice(len(self._coordinates), (3, count), p=self._coordinates)]
        oblique = rng.random(count) < 0.7 * oblique_odds / (1 + oblique_odds)
        weights = rng.normal(size=(2, count)) * [oblique, oblique & (rng.random(count) < 0.5)]
        directions = axes[0] + (weights[:, :, None] * axes[1:]).sum(0)
        known = [node.gate.direction for node in nodes if node.gate.oblique]
        if known:
            reused = oblique & (rng.random(count) < 0.5)
            directions[reused] = rng.choice(known, reused.sum())
        return (directions / np.linalg.norm(directions, axis=1, keepdims=True)).astype(SINGLE)

    def _parent(self, depth: int) -> Term:
        """Some of a term's gates, the last on either side, as when a tree splits a node. Or else new gates."""
        rng = self.state.rng
        terms = self.state.terms
        if not depth or not terms or rng.random() < tuning.NEW_PARENT:
            return tuple(map(self.factor, rng.integers(len(self.values), size=min(depth, 2))))
        deep = [term for term in terms if len(term) >= depth] or terms
        term = deep[rng.integers(len(deep))]
        order = range(len(term)) if rng.random() < tuning.FIRST_GATES else rng.permutation(len(term))
        *first, last = (term[i] for i in order[:depth])
        return (*first, either_side(last.node, rng))

    def factor(self, i: int) -> Factor:
        return Factor(Node(self.gates[i], self.values[i].copy()))

    def gate_prior(self, usage: Usage, own: Gate | None = None) -> Array:
        """The log prior mass that each gate stands for, or that a chain's `own` gate would if it were one of them."""
        kinds = own.kind if own else self.gates.kinds
        leads = own.lead if own else self._leads
        by_kind = usage.kinds / self._kinds
        by_coordinate = usage.coordinates / self._coordinates
        return np.log(by_kind[kinds] * by_coordinate[leads] / len(self.values))

    def rough_curvature(self, fit: Fit, parents: Array) -> Array:
        """A child is its parent times the gate's mean, which the fit may explain, plus the gate's variation."""
        squares = parents**2
        first = squares[:, : tuning.SCREENING_ROWS]
        mass = first.sum(1, keepdims=True) + 1e-6
        mean = first @ self._first_values.T / mass
        # The last part allows for variation that the first rows happen to miss.
        variance = np.maximum(first @ self._first_squares.T / mass - mean**2, 0) + 1 / (4 + mass)
        unexplained = np.maximum(fit.each_alone(parents)[1] * fit.noise, 0)
        return tuning.NOVEL_SHARE * (variance * squares.sum(1)[:, None] + mean**2 * unexplained[:, None])

    def finalists(self, fit: Fit, parents: Array, curvature: Array, log_prior: Array) -> tuple[Array, ...]:
        """The parents and gates of the children with the highest rough evidence plus `log_prior`."""
        score = (parents * fit.residual) @ self.values.T
        merit = log_bayes_factor(score / fit.noise, curvature / fit.noise, self.state.term_variance) + log_prior
        best = np.argpartition(-merit.ravel(), tuning.FINALISTS)[: tuning.FINALISTS]
        return np.unravel_index(best, merit.shape)
