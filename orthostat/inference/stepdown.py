"""Romano and Wolf's adjustment of p-values for testing several hypotheses."""

import numpy as np
from scipy import special

from orthostat.core.rows import Array
from orthostat.inference.tidy import gaussian_draws

# From this many degrees of freedom on, the sandwich is taken as it is.
MANY_DEGREES = 100
# Below that, a variance is raised by this over its degrees of freedom. About 1 makes up for the clusters' leverage,
# and the rest for the far tail, which decides a family of tests and is heavier than t's where outcomes are skewed.
VARIANCE_ALLOWANCE = 1.5
# Likewise, correlations are divided by 1 plus this over the degrees of freedom. Chance alone makes those of a few
# clusters large, and each statistic's own noisy denominator loosens its ties to the others.
CORRELATION_ALLOWANCE = 2


def allowing_for_few(p_values: Array, correlation: Array, df: Array) -> tuple[Array, Array]:
    """Two-sided p-values, (k,), and their statistics' correlations, k by k, as far as few clusters can vouch for."""
    df = np.maximum(df, 1)
    few = df < MANY_DEGREES
    statistic = special.stdtrit(df, p_values / 2) / np.sqrt(1 + VARIANCE_ALLOWANCE / df)
    allowed = np.where(few & (p_values > 0), 2 * special.stdtr(df, statistic), p_values)
    kept = 1 / np.sqrt(1 + few * CORRELATION_ALLOWANCE / df)
    loosened = correlation * np.outer(kept, kept)
    np.fill_diagonal(loosened, 1)
    return np.maximum(allowed, p_values), loosened


def step_down(p_values: Array, correlation: Array, tested: Array) -> Array:
    """For each hypothesis, the chance that any which is no more significant would by chance be as significant.

    The statistics are taken to be normal, with this correlation. Those that are not `tested` count against no other.
    """
    order = np.argsort(p_values)
    ordered = p_values[order]
    draws = np.abs(gaussian_draws(correlation) * tested)[:, order]
    largest = np.maximum.accumulate(draws[:, ::-1], axis=1)[:, ::-1]
    exceeding = (largest >= -special.ndtri(ordered / 2)).sum(0)
    simulated = (exceeding + 1) / (len(draws) + 1)
    # Holm's bound holds whatever the correlations, and takes over where the draws are too few to tell.
    remaining = np.cumsum(tested[order][::-1])[::-1]
    holm = ordered * np.maximum(remaining, 1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.clip(simulated, ordered, holm))
    return adjusted
