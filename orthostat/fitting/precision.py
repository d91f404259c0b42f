"""Weights for a doubly robust loss. They depend on the modifiers alone, so the conditional effect is unchanged."""

import numpy as np

from orthostat.core.risk import GAMMA
from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.learners import MODIFIERS, Getter, Nuisance


def add_precision(
    rows: Rows[Sample], crossfit: CrossFitter, assignment: Assignment, residual: Getter | None
) -> Rows[Sample]:
    """Estimate the score's variance given the modifiers: from the propensities, and from the size of `residual`."""
    held = rows.held
    if not held.modifier_count:
        return rows

    def inflation(sample: Sample) -> Array:
        inverse = 1 / assignment.propensity(sample)
        return inverse[:, 1:] + inverse[:, :1]

    controlled = held.x.width > held.modifier_count or held.levels is not None or assignment.known
    helpers = [Nuisance("inflation", "sieve", inflation, GAMMA, MODIFIERS)] if controlled else []
    if residual and (typical := np.abs(residual(held)).mean()):
        # Sizes are steadier than squares under heavy tails, and the constant keeps any one weight moderate.
        helpers += [Nuisance("noise", "additive", lambda s: np.abs(residual(s)) / typical + 0.2, GAMMA, MODIFIERS)]
    rows = crossfit(rows, *helpers)

    def precision(sample: Sample) -> Array:
        variance = sample.values["inflation"] if controlled else inflation(sample)
        return 1 / (variance * np.clip(sample.values.get("noise", 1.0), 0.2, 10) ** 2)

    mean = np.average(precision(rows.held), axis=0, weights=held.weight)
    return rows.map(lambda sample: sample.adding(precision=precision(sample) / mean))
