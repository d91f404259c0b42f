"""Moves that take something out of a chain, and choose what goes in its place by prior times evidence.

What was taken out competes as one more draw from the prior, which makes each move a Gibbs step. A choice in
proportion to exp(merit) is the largest of merit plus Gumbel noise. The noise is drawn first, so that only the
candidates that might be the largest need their exact evidence.
"""

from typing import NamedTuple

import numpy as np

from orthostat.core.rows import Array
from orthostat.targets.auto.gates import tuning
from orthostat.targets.auto.gates.catalogue import Catalogue, either_side
from orthostat.targets.auto.gates.regression import Fit
from orthostat.targets.auto.gates.state import Node, State, Term, nodes_of
from orthostat.targets.auto.gates.terms import CUT_SPREAD, SINGLE, STEEPNESS, STEEPNESS_SPREAD, Gate, Gates


def exchange(state: State, catalogue: Catalogue, i: int) -> None:
    """Keep the i-th term, drop it, or put one from the catalogue in its place. Past the last term, perhaps add one."""
    rng = state.rng
    fit = state.fit(without=[i])
    others = state.others(i)
    nodes = nodes_of(others)
    usage = state.usage(nodes)
    # A parent that was made from this very term must not count in its favour.
    available = np.array([needs.issubset(nodes) for needs in catalogue.needs])
    log_prior = np.where(available, catalogue.parent_prior, -np.inf)[:, None] + catalogue.gate_prior(usage)
    log_prior += rng.gumbel(size=log_prior.shape)
    parents, gates = catalogue.finalists(fit, catalogue.columns, catalogue.curvature, log_prior)
    options = [(*catalogue.parents[parent], catalogue.factor(gate)) for parent, gate in zip(parents, gates)]
    merit = log_prior[parents, gates]
    if i < len(state.terms):
        own = state.terms[i]
        alike = max(1, tuning.CATALOGUE_PARENTS * tuning.PARENT_DEPTHS[len(own) - 1])
        own_prior = np.log(tuning.DEPTHS[len(own)] / alike) + catalogue.gate_prior(usage, own[-1].node.gate)
        options.append(own)
        merit = np.append(merit, own_prior + rng.gumbel())
    merit += _evidence(state, fit, options) + np.log(tuning.TERM_ODDS + tuning.EXTRA_TERM_ODDS / (len(others) + 1))
    if merit.max() > rng.gumbel():
        state.put(i, options[merit.argmax()])
    elif i < len(state.terms):
        state.drop(i)


def edit(state: State, catalogue: Catalogue, i: int, position: int) -> None:
    """Keep, drop or replace the gate at a position of the i-th term. Past the last position, perhaps add one."""
    rng = state.rng
    term = state.terms[i]
    before = term[:position]
    after = term[position + 1 :]
    rest = before + after
    if not tuning.DEPTHS[len(rest) + 1]:
        return
    fit = state.fit(without=[i])
    usage = state.usage(nodes_of([*state.others(i), rest]))
    lenders = [node for node in nodes_of(state.others(i)) if node not in nodes_of([rest])]
    shared = tuning.SHARED_GATE * len(lenders) / (len(lenders) + 1) if rest else 0

    # New gates.
    parent = state.column(rest)[None]
    log_prior = np.log(1 - shared) + catalogue.gate_prior(usage) + rng.gumbel(size=len(catalogue.values))
    _, gates = catalogue.finalists(fit, parent, catalogue.rough_curvature(fit, parent), log_prior)
    factors = [catalogue.factor(gate) for gate in gates]
    merit = list(log_prior[gates])

    # Other terms' gates, and the one that is there now.
    borrowed = [lenders[j] for j in rng.permutation(len(lenders))[: tuning.BORROWED_GATES]] if shared else []
    current = term[position : position + 1]
    for factor in [*(either_side(node, rng) for node in borrowed if node not in nodes_of([current])), *current]:
        if borrowed and factor.node in lenders:
            prior = np.log(shared / len(borrowed))
        else:
            prior = np.log(1 - shared) + catalogue.gate_prior(usage, factor.node.gate)
        factors.append(factor)
        merit.append(prior + rng.gumbel())
    options = [(*before, factor, *after) for factor in factors]

    # No gate. The way back from it is to extend the term, and from the others to edit it.
    if rest:
        odds = tuning.MOVES["extend"] * tuning.DEPTHS[len(rest)] / tuning.MOVES["edit"] / tuning.DEPTHS[len(rest) + 1]
        options.append(rest)
        merit.append(np.log(odds) + rng.gumbel())
    state.put(i, options[np.argmax(_evidence(state, fit, options) + merit)])


def _evidence(state: State, fit: Fit, terms: list[Term]) -> Array:
    return fit.evidence(np.array([state.column(term) for term in terms]), state.term_variance)


class Setting(NamedTuple):
    """All the terms that use one gate, as the single column `base + slope * gate`, and the fit of the other terms."""

    base: Array
    slope: Array
    fit: Fit
    variance: float

    def evidence(self, values: Array) -> Array:
        """For each row of `values` in the gate's place."""
        return self.fit.evidence(self.base + self.slope * values, self.variance)


def setting_of(state: State, node: Node) -> Setting:
    """The terms keep the proportions that they have now."""
    users = state.users(node)
    proportions = np.ones(1)
    if len(users) > 1:
        coef = state.fit().coef[-len(state.terms) :][users] + 1e-9
        proportions = coef / np.linalg.norm(coef)
    base, slope = np.zeros((2, len(state.root)), SINGLE)
    for i, proportion in zip(users, proportions):
        rest = SINGLE(proportion) * state.column(tuple(factor for factor in state.terms[i] if factor.node is not node))
        if (node, True) in state.terms[i]:
            base += rest
            slope -= rest
        else:
            slope += rest
    return Setting(base, slope, state.fit(without=users), state.term_variance * len(users))


def slide(state: State, node: Node) -> None:
    """Move a gate's cut and steepness, or draw them and its kind afresh. Its direction stays."""
    rng = state.rng
    gate = node.gate
    setting = setting_of(state, node)
    directions = np.tile(gate.direction, (tuning.SLIDES, 1))
    # Only some kinds have two sides, so a gate that is used on its other side keeps its kind.
    if rng.random() < tuning.REDRAWN and not setting.base.any():
        usage = state.usage([other for other in nodes_of(state.terms) if other is not node])
        candidates = Gates.random(directions, usage.kinds, rng)
        log_prior = np.zeros(tuning.SLIDES + 1)
    else:
        candidates = _nearby(gate, directions, rng)
        cuts = np.append(candidates.cuts, gate.cut) / CUT_SPREAD[gate.kind]
        steepness = np.log(np.append(candidates.steepness, gate.steepness) / STEEPNESS[gate.kind])
        log_prior = -(cuts**2 + (steepness / STEEPNESS_SPREAD[gate.kind]) ** 2) / 2
    values = np.vstack([candidates(state.z), node.values])
    chosen = np.argmax(setting.evidence(values) + log_prior + rng.gumbel(size=len(values)))
    if chosen < tuning.SLIDES:
        state.move(node, candidates[int(chosen)], values[chosen].copy())


def _nearby(gate: Gate, directions: Array, rng: np.random.Generator) -> Gates:
    """Gates scattered around a centre that is itself scattered around `gate`, so that `gate` is one of the crowd."""
    reach = np.exp(rng.uniform(-4, -0.7))
    offsets = rng.normal(size=(2, len(directions))) + rng.normal(size=(2, 1))
    cuts = gate.cut + reach * offsets[0]
    steepness = gate.steepness * np.exp(min(0.4, reach * max(2, gate.steepness)) * offsets[1])
    return Gates(np.full(len(directions), gate.kind), directions, cuts, steepness)
