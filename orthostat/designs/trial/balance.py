"""The balance table: covariate means by arm, and tests that assignment is unrelated to them."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.rows import TINY, Array, group_sums
from orthostat.data.sample import Sample
from orthostat.data.strata import Strata, group_means
from orthostat.inference.estimates import Estimates
from orthostat.inference.sandwich import Influence, covariance_of_sums


def joint_p_value(sample: Sample, strata: Strata, signed: Array, contrast: int, x: Array) -> float:
    """Hansen and Bowers' test that the `signed` weights balance every column of x, which is n by p.

    The covariance is that over assignments, with the covariates held fixed. Unlike a sandwich, it does not collapse
    where a rare category misses one arm.
    """
    weight = np.abs(signed)
    centred = x - group_means(x, strata.code, weight)
    scale = np.sqrt(weight @ centred**2)
    varies = scale > 1e-9 * np.sqrt(weight @ x**2)
    centred = centred[:, varies] / scale[varies]
    terms = signed[:, None] * centred
    if strata.independent:
        # A weight of 1 / e_a with chance e_a, and of 1 / e_0 with chance e_0, have the mean square 1 / (e_a e_0).
        own = strata.shares[np.arange(len(strata)), strata.arm]
        other = np.where(strata.arm == 0, strata.shares[:, contrast + 1], strata.shares[:, 0])
        compared = strata.counts[:, [0, contrast + 1]].sum(1)[strata.code]
        spread = weight * np.sqrt(own / (other + TINY) * (signed != 0) * compared / np.maximum(compared - 1, 1))
        totals = group_sums(spread[:, None] * centred, strata.unit, strata.unit.max() + 1)
        covariance = totals.T @ totals
    else:
        covariance = covariance_of_sums(sample, terms)
    variances, axes = np.linalg.eigh(covariance)
    kept = variances > 1e-9 * variances.max(initial=0)
    if not kept.any():
        return 1.0
    return float(special.chdtrc(kept.sum(), ((terms.sum(0) @ axes[:, kept]) ** 2 / variances[kept]).sum()))


def _differences(sample: Sample, signed: Array, level: float) -> pd.DataFrame:
    """Each covariate's mean under the negative weights and the positive ones, and the tidy difference."""
    x = sample.x.values.T
    baseline = np.maximum(-signed, 0) @ x
    treated = np.maximum(signed, 0) @ x
    values = signed[:, None] * (x - np.where(signed[:, None] > 0, treated, baseline))
    influence = Influence.given(sample, values, signed[:, None] ** 2, fitted=1)
    estimates = Estimates.of(pd.Index(sample.x.names, name="term"), treated - baseline, influence)
    # What the design balances exactly differs by rounding alone, and so does its standard error.
    exact = np.maximum(np.abs(estimates.estimate), estimates.std_error) < 1e-10 * np.abs(x).max(0)
    estimates = replace(
        estimates, estimate=estimates.estimate * ~exact, covariance=estimates.covariance * np.outer(~exact, ~exact)
    )
    return estimates.tidy(level).assign(baseline=baseline, treated=treated)


def _unit_sums(signed: Array) -> Array:
    """With the weights of each sign adding up to 1."""
    return signed / np.where(signed > 0, signed[signed > 0].sum(), -signed[signed < 0].sum())


def balance_table(
    sample: Sample, design: Strata, pooled: Strata, signed: Array, contrast: int, level: float
) -> pd.DataFrame:
    """One contrast's table. `signed` are its average's weights under the `design`; `pooled` has constant shares."""
    x = sample.x.values.T
    signed = _unit_sums(signed)
    plain = _unit_sums(sample.weight * ((design.arm == contrast + 1) * 1.0 - (design.arm == 0)))
    raw = _differences(replace(sample, strata=None), plain, level)
    weighted = _differences(sample, signed, level)
    own_mean = np.where(plain[:, None] > 0, raw["treated"], raw["baseline"])
    deviation = np.sqrt(np.abs(plain) @ (x - own_mean) ** 2 / 2)
    columns = {
        "raw_baseline": raw["baseline"],
        "raw_arm": raw["treated"],
        "raw_p_value": raw["p_value"],
        "weighted_baseline": weighted["baseline"],
        "weighted_arm": weighted["treated"],
        "standardized": weighted["estimate"] / np.where(deviation > 0, deviation, np.nan),
    }
    table = pd.DataFrame(columns).join(weighted.drop(columns=["baseline", "treated"]))
    joint = {
        "raw_p_value": joint_p_value(sample, pooled, plain, contrast, x),
        "p_value": joint_p_value(sample, design, signed, contrast, x),
    }
    return pd.concat([table, pd.DataFrame(joint, pd.Index(["joint"], name="term"))])
