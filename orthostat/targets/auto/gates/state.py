"""What a chain holds: its terms, their columns, and the variances. Also the prior, which learns from the terms."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orthostat.core.rows import Array
from orthostat.targets.auto.gates import tuning
from orthostat.targets.auto.gates.regression import Design, Fit
from orthostat.targets.auto.gates.terms import SHARES, Gate, product

# The intercept's prior variance, which is in effect unbounded.
FLAT = 1e4


@dataclass(eq=False)
class Node:
    """A gate and its values on the chain's rows. Terms share a node, so that moving its gate moves them all."""

    gate: Gate
    values: Array


class Factor(NamedTuple):
    node: Node
    flipped: bool = False


Term = tuple[Factor, ...]


def nodes_of(terms: Iterable[Term]) -> list[Node]:
    return list(dict.fromkeys(factor.node for term in terms for factor in term))


class Usage(NamedTuple):
    """The prior chance of each kind and each coordinate for one more gate, and its odds of being oblique."""

    kinds: Array
    coordinates: Array
    oblique_odds: float


class Observations(NamedTuple):
    """The least-squares problem of a chain: response = root * f(z) + noise.

    Attributes:
        z: Coordinates by rows.
        response: With a mean square of 1, as `root` has.
        squares: Squared residuals from an earlier fit, with a mean of 1.
        interest: The first guess at each coordinate's share of the gates.
        design_effect: How many times noisier than independent rows the clusters make a term's score.
    """

    z: Array
    response: Array
    root: Array
    squares: Array
    interest: Array
    design_effect: float


class State:
    """A regression on an intercept, the coordinates and the terms, with the variances of its prior and its noise."""

    def __init__(self, observations: Observations, seed: int) -> None:
        self.z, response, self.root, squares, self.interest, self.design_effect = observations
        self.rng = np.random.default_rng(seed)
        self.design = Design(np.vstack([response, self.root, self.z * self.root]), squares, tuning.MOST_TERMS)
        self.first_term = self.design.size
        self.terms: list[Term] = []
        self.noise = self.design_effect
        self.term_variance = tuning.TERM_VARIANCE[0]
        self.line_variance = 1 / len(response)

    def column(self, term: Term) -> Array:
        return product(((node.values, flipped) for node, flipped in term), self.root)

    def put(self, i: int, term: Term) -> None:
        """Replace the i-th term, or add one at the end."""
        self.terms[i : i + 1] = [term]
        self.design.put(self.first_term + i, self.column(term))

    def drop(self, i: int) -> None:
        self.terms[i] = self.terms[-1]
        self.terms.pop()
        self.design.drop(self.first_term + i)

    def users(self, node: Node) -> list[int]:
        return [i for i, term in enumerate(self.terms) if any(factor.node is node for factor in term)]

    def move(self, node: Node, gate: Gate, values: Array) -> None:
        node.gate = gate
        node.values = values
        for i in self.users(node):
            self.put(i, self.terms[i])

    def others(self, i: int) -> list[Term]:
        return self.terms[:i] + self.terms[i + 1 :]

    @property
    def variances(self) -> Array:
        """The prior variance of each coefficient."""
        return np.repeat([FLAT, self.line_variance, self.term_variance], [1, len(self.z), len(self.terms)])

    def fit(self, without: Collection[int] = ()) -> Fit:
        """The posterior of the coefficients, with some terms left out."""
        return self.design.fit(self.variances, self.noise, {self.first_term + i for i in without})

    def usage(self, nodes: list[Node]) -> Usage:
        """A new gate tends to be like these, so a function that has shown steps is searched for more."""
        kinds = tuning.KIND_CONCENTRATION * SHARES
        coordinates = tuning.VARIABLE_CONCENTRATION * self.interest
        oblique = 0
        if nodes:
            directions = np.array([node.gate.direction for node in nodes])
            kinds = kinds + np.bincount([node.gate.kind for node in nodes], minlength=len(kinds))
            coordinates = coordinates + (directions**2).sum(0)
            oblique = int(((directions != 0).sum(1) > 1).sum())
        oblique_odds = (tuning.OBLIQUE_ODDS + oblique) / (1 + len(nodes) - oblique)
        return Usage(kinds / kinds.sum(), coordinates / coordinates.sum(), oblique_odds)

    def _log_posterior(self) -> float:
        """Of the two variances, given the terms."""
        fit = self.fit()
        evidence = fit.whitened @ fit.whitened / self.noise / 2 + np.log(fit.root.diagonal()).sum()
        evidence -= np.log(self.variances).sum() / 2
        medians, spreads = np.transpose([tuning.TERM_VARIANCE, tuning.LINE_VARIANCE])
        logs = np.log([self.term_variance, self.line_variance * len(self.root) / self.noise] / medians)
        return evidence - ((logs / spreads) ** 2).sum() / 2

    def update_variances(self) -> None:
        """A Metropolis step in each prior variance. The noise level is then set to its estimate."""
        current = self._log_posterior()
        for name, step in (("term_variance", 0.7), ("line_variance", 1.5)):
            before = getattr(self, name)
            setattr(self, name, before * self.rng.lognormal(0, step))
            proposed = self._log_posterior()
            if proposed - current > -self.rng.exponential():
                current = proposed
            else:
                setattr(self, name, before)
        whitened = self.fit().whitened
        unexplained = (self.design.gram[0, 0] - whitened @ whitened) / len(self.root)
        self.noise = self.design_effect * max(unexplained, tuning.LEAST_NOISE)
