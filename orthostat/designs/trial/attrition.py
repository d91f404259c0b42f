"""Missing outcomes by arm, and Lee's bounds on the effect."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import optimize, special

from orthostat.core.rows import TINY, Array
from orthostat.data.dataset import Dataset, build
from orthostat.data.known import known_propensity
from orthostat.data.sample import Sample
from orthostat.designs.trial.evidence import pooled_design
from orthostat.designs.trial.reading import about_arm_means, by_treatment, signed_weights
from orthostat.errors import OrthostatError, quietly
from orthostat.fitting.nuisance import TREATMENT
from orthostat.inference.estimates import Estimates
from orthostat.inference.sandwich import Influence
from orthostat.inference.tidy import critical_value


def assigned_rows(dataset: Dataset) -> Sample:
    """Every row that was assigned, with or without its outcome and covariates, and with its design."""
    roles = dataset.roles
    nothing = roles.controls.keeping([])
    bare = replace(roles, modifiers=nothing, controls=nothing, missing="model")
    with quietly():
        everyone = build(bare, dataset.rows.held.source.frame)
        if everyone.arms != dataset.arms:
            raise OrthostatError(f"An arm of {dataset.treatment.name!r} has no complete row. Drop that arm first.")
        if roles.strata:
            return by_treatment(everyone).rows.held
    sample = everyone.rows.held
    known = known_propensity(everyone, everyone.treatment, TREATMENT)
    return replace(sample, strata=pooled_design(sample, everyone.arms, known(sample) if known else None))


def _estimates(sample: Sample, values: Array, influence: Array, signed: Array, index: pd.Index) -> Estimates:
    return Estimates.of(index, values, Influence.given(sample, influence, signed**2))


def _least_mean(y: Array, fuller: Array, other: Array, observed: Array) -> tuple[float, Array]:
    """The mean of the fuller arm's lowest outcomes, as many as the other arm has, and each row's influence on it.

    `fuller` and `other` are the arms' weights, each adding up to 1. With s the other arm's share observed, and c the
    outcome below which the fuller arm has that share, the mean is c + E[observed min(y - c, 0)] / s. That holds with
    ties, and an error in c has no first-order effect.
    """
    share = other @ observed
    order = np.flatnonzero(fuller * observed)
    order = order[np.argsort(y[order])]
    cut = y[order[min(int(np.searchsorted(np.cumsum(fuller[order]), share)), len(order) - 1)]]
    below = observed * np.minimum(y - cut, 0)
    mean_below = fuller @ below
    influence = fuller * (below - mean_below) / share - other * (observed - share) * mean_below / share**2
    return cut + mean_below / share, influence


def lee_bounds(sample: Sample, signed: Array) -> Estimates:
    """The least and greatest effect among units that have an outcome in either arm, for one contrast's weights."""
    observed = sample.observed * 1.0
    side = 1 if signed @ observed >= 0 else -1
    fuller = np.maximum(side * signed, 0)
    other = np.maximum(-side * signed, 0)
    seen = other * observed / (other @ observed)
    other_mean = seen @ sample.y

    bounds = []
    influences = []
    # The greatest mean of y is minus the least of -y.
    for sign in (side, -side):
        mean, influence = _least_mean(sign * sample.y, fuller, other, observed)
        bounds.append(side * (sign * mean - other_mean))
        influences.append(side * (sign * influence - seen * (sample.y - other_mean)))
    return _estimates(sample, np.array(bounds), np.column_stack(influences), signed[:, None], pd.Index(["low", "high"]))


def _interval(bounds: Estimates, level: float) -> Array:
    """Imbens and Manski's, for the effect itself: two-sided where the bounds meet, and one-sided when far apart."""
    df = max(bounds.df.min(), 1)
    width = max(bounds.estimate[1] - bounds.estimate[0], 0) / (bounds.std_error.max() + TINY)

    def excess(critical: float) -> float:
        return special.stdtr(df, critical + width) - special.stdtr(df, -critical) - level

    two_sided = float(critical_value(level, df))
    critical = 0.0 if excess(0) >= 0 else optimize.brentq(excess, 0, two_sided + 1)
    return bounds.estimate + critical * bounds.std_error * np.array([-1, 1])


def attrition_table(sample: Sample, contrasts: list[str], level: float) -> pd.DataFrame:
    assert sample.strata is not None
    signed = signed_weights(sample.strata, sample.weight)
    missing = 1.0 - sample.observed
    index = pd.Index(contrasts, name="contrast")
    table = _estimates(sample, missing @ signed, signed * about_arm_means(signed, missing), signed, index).tidy(level)
    table["missing_baseline"] = missing @ np.maximum(-signed, 0)
    table["missing_arm"] = missing @ np.maximum(signed, 0)
    bounds = [lee_bounds(sample, column) for column in signed.T]
    table[["bound_low", "bound_high"]] = [pair.estimate for pair in bounds]
    table[["bound_conf_low", "bound_conf_high"]] = [_interval(pair, level) for pair in bounds]
    return table
