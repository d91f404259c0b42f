"""Move all of a gate's parameters at once, by a draw from the posterior with the gate linearized in them.

The parameters are the d weights of its direction, its cut and its log steepness. Each weight but the largest is
either zero or Gaussian, so a gate can turn towards a few variables and ignore the rest.
"""

import numpy as np

from orthostat.core.rows import Array
from orthostat.targets.auto.gates import tuning
from orthostat.targets.auto.gates.moves import Setting, setting_of
from orthostat.targets.auto.gates.regression import log_bayes_factor, whitener
from orthostat.targets.auto.gates.state import Node, State, Usage, nodes_of
from orthostat.targets.auto.gates.terms import CUT_SPREAD, PROFILES, SINGLE, STEEPNESS, STEEPNESS_SPREAD, Gate


def turn(state: State, node: Node) -> None:
    rng = state.rng
    gate = node.gate
    width = len(state.z)
    setting = setting_of(state, node)
    gradient, hessian = _linearize(state.z, node, setting)
    current = np.append(gate.direction, [gate.cut, np.log(gate.steepness)])

    # The linearization holds only nearby, so the draw is tied to a noisy copy of the current parameters.
    reach = np.full(width + 2, np.exp(rng.uniform(-2.5, 0)) / max(1, gate.steepness / 4) ** 0.5)
    reach[-1] = 0.3
    precision = hessian + np.diag(1 / reach**2 + 1e-5 * np.abs(hessian.diagonal()))
    information = gradient + rng.normal(size=width + 2) / reach + precision @ current

    # The prior. The largest weight is held where it is, since the steepness sets the scale.
    weight_variance = (tuning.WEIGHT_SPREAD * current[gate.lead]) ** 2
    variances = np.append(np.full(width, weight_variance), np.square([CUT_SPREAD, STEEPNESS_SPREAD])[:, gate.kind])
    variances[gate.lead] = 1e-8
    means = np.zeros(width + 2)
    means[gate.lead] = current[gate.lead]
    means[-1] = np.log(STEEPNESS[gate.kind])
    precision += np.diag(1 / variances)
    information += means / variances

    usage = state.usage([other for other in nodes_of(state.terms) if other is not node])
    free = _choose_weights(gate, precision, information, weight_variance, usage, rng)
    root = whitener(precision[free][:, free])
    proposed = np.zeros(width + 2)
    proposed[free] = (root @ information[free] + rng.normal(size=len(root))) @ root

    # A draw is refused as far as its evidence falls short of what the linearization allowed for.
    length = np.linalg.norm(proposed[:width])
    direction = (proposed[:width] / length).astype(SINGLE)
    turned = Gate(gate.kind, direction, proposed[width] / length, np.exp(proposed[-1]) * length)
    values = turned(state.z)
    step = proposed - current
    allowed = min(gradient @ step - step @ hessian @ step / 2, 0)
    before, after = setting.evidence(np.array([node.values, values]))
    if after - before - allowed > -rng.exponential():
        state.move(node, turned, values)


def _linearize(z: Array, node: Node, setting: Setting) -> tuple[Array, Array]:
    """The gradient of the gate's log evidence in its parameters, and minus its Gauss-Newton Hessian."""
    gate = node.gate
    profile = PROFILES[gate.kind]
    argument = gate.argument(z)
    # A difference over a tenth of a standard deviation gives even a step a slope that many rows share.
    gap = SINGLE(max(0.05, 0.1 * gate.steepness))
    by_argument = (profile(argument + gap) - profile(argument - gap)) * setting.slope / (2 * gap)
    by_index = by_argument * SINGLE(gate.steepness)
    column = setting.base + setting.slope * node.values
    score, hessian = setting.fit.together(np.vstack([z * by_index, -by_index, by_argument * argument, column]))

    # Profile out the column's own coefficient.
    precision = max(hessian[-1, -1], 0) + 1 / setting.variance
    coef = score[-1] / precision
    cross = hessian[-1, :-1]
    gradient = coef * (score[:-1] - coef * cross)
    return gradient, coef**2 * (hessian[:-1, :-1] - np.outer(cross, cross) / precision)


def _choose_weights(
    gate: Gate, precision: Array, information: Array, variance: float, usage: Usage, rng: np.random.Generator
) -> Array:
    """Which parameters are not zero, after one Gibbs sweep over the weights."""
    width = len(gate.direction)
    free = np.append(gate.direction != 0, [True, True])
    interest = (1 + width * usage.coordinates) / 2
    thresholds = rng.logistic(size=width)
    waiting = rng.permutation(np.delete(np.arange(width), gate.lead))
    while True:
        # The odds of a second weight are those of being oblique. Beyond it, any number of weights is as likely.
        others = np.maximum(free[:width].sum() - free[:width], 1)
        odds = np.where(others == 1, usage.oblique_odds, 1) * interest * others / np.maximum(width - others, 1)
        wanted = _inclusion_evidence(precision, information, free, variance)[:width] + np.log(odds) > thresholds
        changes = np.flatnonzero(wanted[waiting] != free[waiting])
        if not len(changes):
            return free
        free[waiting[changes[0]]] ^= True
        waiting = waiting[changes[0] + 1 :]


def _inclusion_evidence(precision: Array, information: Array, free: Array, variance: float) -> Array:
    """Each parameter's log Bayes factor against zero, given the other free ones. `precision` includes the prior's."""
    root = whitener(precision[free][:, free])
    whitened = root @ information[free]
    overlap = root @ precision[free]
    curvature = precision.diagonal() - (overlap**2).sum(0)
    score = information - whitened @ overlap
    curvature[free] = 1 / (root**2).sum(0)
    score[free] = whitened @ root * curvature[free]
    return log_bayes_factor(score, curvature - 1 / variance, variance)
