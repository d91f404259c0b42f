"""Checks for confounding that the nuisance models left in the average effect."""

import numpy as np

from orthostat.core.rows import TINY
from orthostat.designs.unconfounded.losses import DoublyRobust
from orthostat.diagnostics.checks import Check
from orthostat.errors import OrthostatError
from orthostat.fitting.pipeline import Estimation
from orthostat.inference import averages
from orthostat.inference.missed import allowance, missed_confounding
from orthostat.inference.overlap import lack_of_support, leading_population
from orthostat.inference.sandwich import errors_of_sums
from orthostat.inference.textbook import least_squares_weights

# In standard errors of the average: a possible bias, and a gap from least squares, that call for a warning.
LARGE_BIAS = 2
LARGE_GAP = 1.5
# The z statistic at which an unexplained gap is beyond chance.
CLEAR_GAP = 3


def stability_check(fit: Estimation, loss: DoublyRobust) -> list[Check]:
    """The likely bias from what both models missed, beside the sampling error."""
    population = leading_population(fit)
    one_model = len(fit.crossfit.models[loss.outcome.key]) < 2
    if one_model or loss.propensity_known or lack_of_support(fit, population) or not fit.scored.held.x.width:
        return []
    sampling_variance = averages.ate(fit, population).std_error ** 2 - allowance(fit, population) ** 2
    ratios = np.abs(missed_confounding(fit, population)) / np.sqrt(np.maximum(sampling_variance, TINY))

    ratio = float(np.nanmax(ratios))
    message = (
        "If what the outcome model missed confounds as what it found does, the average is off by about "
        f"{ratio:.1f} times its sampling error. Under {LARGE_BIAS} is good."
    )
    if not ratio > LARGE_BIAS:
        return [Check("stability", ratio, "ok", message)]
    remedy = "The outcome has more structure than these rows pin down: add known thresholds and interactions as terms."
    return [Check("stability", ratio, "warn", f"{message} {remedy}")]


def least_squares_check(fit: Estimation, loss: DoublyRobust) -> list[Check]:
    """Whether the outcome model accounts for the gap between the average and least squares.

    Curvature and uneven effects set the two apart, by what least squares would make of the model's own predictions.
    The rest of the gap is the model's residuals under one set of weights less the other, and should be noise.
    """
    population = leading_population(fit)
    if fit.rows.partitioned or loss.propensity_known or lack_of_support(fit, population):
        return []
    sample = fit.scored.held
    try:
        weights = least_squares_weights(fit)
    except OrthostatError:
        return []
    average = averages.ate(fit, population)
    scores = loss.scores(sample, population)
    own_weights = sample.weight[:, None] * scores.riesz / (sample.weight @ scores.denominator)
    terms = (own_weights - weights.T) * loss.outcome.residual(sample)
    gaps = average.estimate - weights @ sample.y
    unexplained = terms.sum(0)
    # Only as much as there is of the gap needs explaining.
    sizes = np.clip(unexplained * np.sign(gaps), 0, np.abs(gaps)) / (average.std_error + TINY)
    clear = np.abs(unexplained) > CLEAR_GAP * errors_of_sums(sample, terms)

    worst = int(np.nanargmax(sizes * (1 + clear)))
    size = float(sizes[worst])
    found = (
        f"The average is {abs(gaps[worst]) / (average.std_error[worst] + TINY):.1f} standard errors from least squares."
    )
    if not (clear[worst] and size > LARGE_GAP):
        return [Check("least_squares", size, "ok", f"{found} Curvature, uneven effects and chance account for that.")]
    message = (
        f"{found} The outcome model does not account for {size:.1f} of them; under {LARGE_GAP} is good. "
        "One of the two estimates is still confounded: try a richer outcome model."
    )
    return [Check("least_squares", size, "warn", message)]
