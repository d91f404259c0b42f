"""Weights for a doubly robust loss. They depend on the modifiers alone, so the conditional effect is unchanged."""

import numpy as np

from orthostat.core.risk import GAMMA
from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Quantity, Sample
from orthostat.fitting.assignment import SMALLEST, Assignment
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.nuisance import MODIFIERS, Getter, Nuisance


def add_precision(
    rows: Rows[Sample], crossfit: CrossFitter, weights: Quantity, assignment: Assignment, residual: Getter | None
) -> Rows[Sample]:
    """The rows, carrying as `weights` 1 / (E[1 / e_a + 1 / e_0 | modifiers] E[|residual| | modifiers]^2).

    That is about the inverse of the score's variance. It is n by contrasts, and scaled to a mean of 1.
    """
    held = rows.held
    if not held.modifier_count:
        return rows

    def own_inflation(sample: Sample) -> Array:
        propensity = assignment.propensity(sample)
        # An arm that a stratum lacks adds no noise there.
        inverse = (propensity > SMALLEST) / propensity
        return np.maximum(inverse[:, 1:] + inverse[:, :1], 1)

    helpers = []
    inflation: Getter = own_inflation
    if held.x.width > held.modifier_count or held.levels is not None or assignment.known:
        # The propensity depends on more than the modifiers, and the weights must not.
        helpers.append(inflation := Nuisance("inflation", "sieve", own_inflation, GAMMA, MODIFIERS))

    noise = None
    if residual and (typical := np.abs(residual(held)).mean()):
        # Sizes are steadier than squares under heavy tails, and the constant keeps any one weight moderate.
        noise = Nuisance("noise", "additive", lambda sample: np.abs(residual(sample)) / typical + 0.2, GAMMA, MODIFIERS)
        helpers.append(noise)
    rows = crossfit(rows, *helpers)

    def precision(sample: Sample) -> Array:
        spread = np.clip(noise(sample), 0.2, 10) if noise else 1.0
        return 1 / (inflation(sample) * spread**2)

    mean = np.average(precision(rows.held), axis=0, weights=held.weight)
    return rows.map(lambda sample: sample.carrying(weights, precision(sample) / mean))
