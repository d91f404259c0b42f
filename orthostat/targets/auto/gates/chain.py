"""Run a chain for as long as what it finds calls for, and keep its draws."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orthostat.core.rows import Array
from orthostat.targets.auto.gates import tuning
from orthostat.targets.auto.gates.catalogue import Catalogue
from orthostat.targets.auto.gates.moves import edit, exchange, slide
from orthostat.targets.auto.gates.state import Observations, State, nodes_of
from orthostat.targets.auto.gates.terms import SINGLE, Gate, product
from orthostat.targets.auto.gates.turning import turn


@dataclass(frozen=True, eq=False)
class Draw:
    """One set of terms, each a list of gates and whether they are flipped.

    `penalties` is the noise level over the prior variance, for the intercept, each line and each term.
    """

    terms: list[list[tuple[Gate, bool]]]
    penalties: Array

    def __call__(self, z: Array) -> Array:
        """A row of values for each coefficient."""
        ones = np.ones(z.shape[1], SINGLE)
        values = {gate: gate(z) for gate in {gate for term in self.terms for gate, _ in term}}
        terms = [product(((values[gate], flipped) for gate, flipped in term), ones) for term in self.terms]
        return np.vstack([ones, z, *terms], dtype=float)


class Chain(NamedTuple):
    """Draws from the later rounds, and the mean number of gates in their terms that stand well out from the noise."""

    draws: list[Draw]
    clear_gates: float


def run_chain(observations: Observations, most_rounds: int, seed: int, clear_term: float = tuning.CLEAR_TERM) -> Chain:
    """It runs longer the more gates it has in terms whose z^2 is above `clear_term`."""
    state = State(observations, seed)
    draws: list[Draw] = []
    clear: list[int] = []
    rounds = 1
    while len(draws) < rounds:
        state.update_variances()
        catalogue = Catalogue(state)
        for move in state.rng.choice(list(tuning.MOVES), tuning.ROUND, p=list(tuning.MOVES.values())):
            _make(move, state, catalogue)
        terms = [[(node.gate, flipped) for node, flipped in term] for term in state.terms]
        draws.append(Draw(terms, state.noise / state.variances))
        clear.append(_clear_gates(state, clear_term))
        clear_gates = float(np.mean(clear[len(clear) // 2 :]))
        rounds = min(tuning.FEWEST_ROUNDS + round(tuning.ROUNDS_PER_GATE * clear_gates), most_rounds)
    return Chain(draws[int(tuning.BURN_IN * len(draws)) :], clear_gates)


def _make(move: str, state: State, catalogue: Catalogue) -> None:
    count = len(state.terms)
    if not count or (move == "add" and count < tuning.MOST_TERMS):
        exchange(state, catalogue, count)
    elif move in ("slide", "turn"):
        nodes = nodes_of(state.terms)
        node = nodes[state.rng.integers(len(nodes))]
        (slide if move == "slide" else turn)(state, node)
    else:
        i = int(state.rng.integers(count))
        depth = len(state.terms[i])
        if move == "extend":
            edit(state, catalogue, i, depth)
        elif move == "edit":
            edit(state, catalogue, i, int(state.rng.integers(depth)))
        else:
            exchange(state, catalogue, i)


def _clear_gates(state: State, clear_term: float) -> int:
    fit = state.fit()
    z_squared = (fit.coef**2 / (fit.root**2).sum(0) / state.noise)[state.first_term - 1 :]
    return len(nodes_of(term for term, strength in zip(state.terms, z_squared) if strength > clear_term))
