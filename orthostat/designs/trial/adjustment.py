"""Lin's interacted regression, with the cross-fitted prediction as one more covariate.

In a trial no model can bias the average, so the choice between adjustments is one of precision alone. Cross-fitting
costs some, since each model sees only part of the rows. Least squares on all of them does not pay that, and the
prediction brings in whatever is not linear.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from orthostat.core.rows import TINY, Array, group_sums
from orthostat.data.sample import Sample
from orthostat.data.strata import Strata, group_means
from orthostat.designs.trial.evidence import about_folds
from orthostat.designs.trial.reading import about_arm_means, signed_weights
from orthostat.inference.estimates import Estimates
from orthostat.inference.sandwich import Influence

# The regression is tried if each arm has so many units for each of its slopes, and its matrix is no larger than this.
UNITS_PER_SLOPE = 2
MOST_ENTRIES = 10_000_000
# A unit's residual is scaled up for its leverage, as far as this leverage.
MOST_LEVERAGE = 0.99
# The fitted effects' variance counts from this multiple of what chance would give it.
CLEAR_SPREAD = 2.5
# By chance, one adjustment's standard error can be below another's by about this over the number of units.
CHANCE_GAIN = 10
# What a regression must save of the standard error where the data only look randomized.
WORTHWHILE_GAIN = 0.02


def _inverse(gram: Array, scale: float) -> Array:
    """The pseudo-inverse, where a direction with next to none of `scale` is one that the intercepts took."""
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-9 * scale
    return vectors[:, kept] / values[kept] @ vectors[:, kept].T


def _intercept_groups(strata: Strata) -> Array:
    """Each cell has an intercept. A stratum with a cell of one unit has just one, or it would say nothing of slopes."""
    has_lone_unit = (strata.counts == 1).any(1)[strata.code]
    return np.where(has_lone_unit, strata.code * strata.arms, strata.cell)


def _spare_units(strata: Strata) -> int:
    return int(strata.counts.sum()) - len(np.unique(_intercept_groups(strata)))


def _under_arm(covariates: Array, arm: int) -> Array:
    """The regressors if every row had this arm: n by (arms times p), zero but for that arm's columns."""
    arms, n, p = covariates.shape
    regressors = np.zeros((n, arms, p))
    regressors[:, arm] = covariates[arm]
    return regressors.reshape(n, -1)


def interacted(sample: Sample, strata: Strata, covariates: Array, index: pd.Index) -> Estimates:
    """The average effects, adjusted by a slope in each arm for each of the `covariates`, which are arms by n by p.

        estimate = sum c (y - z' slopes[own arm]) + mean(z' slopes[arm] - z' slopes[baseline]),

    where c are the design's signed weights, and the slopes are by least squares with the weights w / share. The
    variance is HC2, plus that of the mean of the fitted effects, since the average is the population's.
    """
    rows = np.arange(len(sample))
    arms = strata.arms
    omega = sample.weight / strata.shares[rows, strata.arm]
    groups = _intercept_groups(strata)
    indicators = np.eye(arms)[strata.arm]
    own = (indicators[:, :, None] * covariates[strata.arm, rows][:, None]).reshape(len(sample), -1)

    design = np.hstack([own, indicators])
    design -= group_means(design, groups, omega)
    weighted = design * omega[:, None]
    inverse = _inverse(weighted.T @ design, omega.sum())
    # Each row's weight in each slope.
    pull = weighted @ inverse[:, : own.shape[1]]
    slopes = sample.y @ pull
    adjusted = sample.y - own @ slopes
    residual = adjusted[:, None] - group_means(adjusted[:, None], strata.arm, omega)
    residual = (residual - group_means(residual, groups, omega))[:, 0]

    # The sandwich allows for the intercepts' leverage. This adds the slopes', as a share of what those leave.
    units = strata.unit.max() + 1
    unit_omega = np.bincount(strata.unit, omega)[strata.unit]
    unit_rows = group_sums(weighted, strata.unit, units)
    unit_pull = group_sums(pull, strata.unit, units)
    of_slopes = (unit_pull * unit_rows[:, : own.shape[1]]).sum(1)[strata.unit] / unit_omega
    left = np.maximum(1 - unit_omega / np.bincount(groups, omega)[groups], 1 - MOST_LEVERAGE)
    inflation = 1 / np.sqrt(1 - np.clip(of_slopes / left, 0, MOST_LEVERAGE))
    slope_noise = group_sums(pull * (residual * inflation / np.sqrt(left))[:, None], strata.unit, units)
    slope_covariance = slope_noise.T @ slope_noise

    signed = signed_weights(strata, sample.weight)
    influence = signed * about_arm_means(signed, adjusted)
    outcome_weights = np.empty_like(signed)
    for j in range(arms - 1):
        member = sample.weight * (strata.shares[:, 0] > 0) * (strata.shares[:, j + 1] > 0)
        member /= member.sum()
        change = _under_arm(covariates, j + 1) - _under_arm(covariates, 0)
        imbalance = signed[:, j] @ own - member @ change
        outcome_weights[:, j] = signed[:, j] - pull @ imbalance
        influence[:, j] += (outcome_weights[:, j] * inflation - signed[:, j]) * residual

        # Fitted effects vary by chance too. That noise is already counted, so only what stands clear of it is added.
        change -= member @ change
        effects = change @ slopes
        by_chance = member @ ((change @ slope_covariance) * change).sum(1)
        noise_share = min(CLEAR_SPREAD * by_chance / (member @ effects**2 + TINY), 1)
        influence[:, j] += member * effects * (1 - noise_share**2)

    leverage = (outcome_weights * (signed != 0)) ** 2
    terms = Influence.given(replace(sample, strata=strata), influence, leverage)
    estimates = Estimates.of(index, sample.y @ outcome_weights, terms)
    return replace(estimates, df=estimates.df * (1 - len(slopes) / _spare_units(strata)))


def _standardized(values: Array) -> Array:
    """Each column of a matrix."""
    return (values - values.mean(0)) / np.where(values.std(0) > 0, values.std(0), 1)


def candidates(sample: Sample, strata: Strata, predictions: Array, index: pd.Index) -> list[Estimates]:
    """The regression on the covariates, and on those and each arm's `predictions`, as far as the units allow."""
    x = _standardized(sample.x.values.T)
    learned = _standardized(about_folds(sample, predictions))
    most_slopes = min(
        min(strata.counts.sum(0).min(), _spare_units(strata) / strata.arms) / UNITS_PER_SLOPE,
        MOST_ENTRIES / (len(sample) * strata.arms),
    )
    found = []
    if 0 < x.shape[1] <= most_slopes:
        found.append(interacted(sample, strata, np.array([x] * strata.arms), index))
    if x.shape[1] + 1 <= most_slopes:
        found.append(interacted(sample, strata, np.array([np.column_stack([x, own]) for own in learned.T]), index))
    return found


def gain(estimates: Estimates, over: Estimates) -> float:
    """The mean share by which the standard errors are smaller."""
    return float(np.log((over.std_error + TINY) / (estimates.std_error + TINY)).mean())


def most_precise(options: list[Estimates], units: int) -> Estimates:
    """The first, unless a later one's standard errors are smaller by more than chance would make them.

    Taking the smallest outright would understate the error. One choice for all the contrasts keeps their covariance.
    """
    best = options[0]
    for other in options[1:]:
        if gain(other, best) > CHANCE_GAIN / units:
            best = other
    return best
