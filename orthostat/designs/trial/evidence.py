"""Whether data that were not declared a trial look like one."""

from dataclasses import replace

import numpy as np
from scipy import special

from orthostat.core.rows import TINY, Array
from orthostat.data.dataset import Dataset
from orthostat.data.matrix import factor_levels
from orthostat.data.sample import Sample
from orthostat.data.strata import Strata, group_means
from orthostat.designs.trial.balance import joint_p_value
from orthostat.designs.trial.reading import by_weight, follows_clusters, signed_weights, stratum_codes
from orthostat.fitting.folds import fold_of
from orthostat.inference.sandwich import errors_of_sums

# Covariates are taken to predict the arm below this p-value, or above this z statistic for a learned propensity.
IMBALANCED = 0.005
PREDICTIVE_Z = 3
# Cross-fitting a factor's levels gives a bias of the order of levels / units, beside an error of 1 / sqrt(units).
# It counts from this ratio of the two, and this many levels.
NOTABLE_BIAS = 0.3
FEWEST_LEVELS = 5
# The share of rows whose levels may lack an arm with no sign of a design, and with one.
NEGLIGIBLE = 0.01
BROKEN = 0.3


def is_balanced(sample: Sample, strata: Strata, x: Array | None = None) -> bool:
    """Whether no line in the columns of x, by default the covariates, predicts the arm within the strata."""
    x = sample.x.values.T if x is None else x
    signed = signed_weights(strata, sample.weight)
    p_values = [joint_p_value(sample, strata, column, j, x) for j, column in enumerate(signed.T)]
    return min(p_values) * len(p_values) > IMBALANCED


def about_folds(sample: Sample, predictions: Array) -> Array:
    """Out-of-fold predictions less their fold's mean, which only mirrors the other folds' rows. Constants become 0."""
    departures = predictions - group_means(predictions, fold_of(sample), sample.weight)
    return departures * (departures.std(0) > 1e-12 * np.abs(predictions).max(0))


def looks_randomized(sample: Sample, strata: Strata, propensity: Array, means: Array) -> bool:
    """From out-of-fold propensities and mean outcomes, each n by arms.

    The predicted outcome is tested by itself, since it is the one function whose imbalance would be a bias.
    """
    prognosis = about_folds(sample, means.mean(1, keepdims=True))
    balanced = is_balanced(sample, strata) and is_balanced(sample, strata, prognosis)
    return balanced and not _predicts_arm(sample, strata, propensity)


def _predicts_arm(sample: Sample, strata: Strata, propensity: Array) -> bool:
    """Whether out-of-fold propensities, n by arms, know more of the arms than the strata's shares do."""
    surprise = np.eye(strata.arms)[strata.arm] - strata.shares
    forecast = about_folds(sample, propensity)
    forecast -= group_means(forecast, strata.code, sample.weight)
    terms = (sample.weight * (surprise * forecast).sum(1))[:, None]
    return bool(terms.sum() > PREDICTIVE_Z * errors_of_sums(sample, terms)[0] + TINY)


def _has_every_arm(strata: Strata) -> bool:
    """Whether next to no levels lack an arm, or far fewer than would if units were assigned one by one.

    Where levels differ in their propensities, still more would lack one. So this shows that the counts were fixed,
    and that the levels which do lack an arm have lost some rows.
    """
    counts = strata.counts
    sizes = counts.sum(1)
    lacking = (counts == 0).any(1)
    share = lacking[strata.code].mean()
    if share <= NEGLIGIBLE:
        return True
    roomy = sizes >= strata.arms
    # The chance of lacking an arm is at least that of lacking the rarest.
    expected = ((1 - counts.sum(0).min() / counts.sum()) ** sizes[roomy]).sum()
    found = lacking[roomy].sum()
    return bool(share <= BROKEN and found < expected / 2 and special.pdtr(found, expected) < IMBALANCED)


def block_factor(dataset: Dataset) -> str | None:
    """The control, if any, that looks like a trial's blocks: a factor with small levels, each with every arm."""
    controls = dataset.roles.controls
    variables = dataset.encoder.variables
    plain = [term for term in controls.terms if len(term.factors) == 1]
    sizes = {}
    for term in plain:
        if (levels := factor_levels(controls, term.factors[0], variables)) is not None:
            sizes[controls.keeping([term]).variables[0]] = len(levels)
    sample = dataset.rows.held
    units = min([len(sample), *sample.cluster_counts[:1]])
    for name in sorted(sizes, key=lambda name: -sizes[name]):
        if sizes[name] < max(NOTABLE_BIAS * np.sqrt(units), FEWEST_LEVELS) or variables[name].fill is not None:
            continue
        code = stratum_codes(sample, (name,))
        # Where clusters were assigned, what varies within them cannot have been the blocks.
        splits_units = follows_clusters(sample, sample.t) and not follows_clusters(sample, code)
        if not splits_units and _has_every_arm(by_weight(sample, code, sample.t, dataset.arms)):
            return name
    return None


def pooled_design(sample: Sample, arms: int, propensity: Array | None = None) -> Strata:
    """All the rows as one stratum, with these propensities or else the arms' shares."""
    design = by_weight(sample, np.zeros(len(sample), int), sample.t, arms)
    if propensity is None:
        return design
    return replace(design, shares=propensity, mass=sample.weight / propensity[np.arange(len(sample)), sample.t])
