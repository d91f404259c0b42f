"""Trials randomized within blocks, and the textbook's estimators for them."""

import numpy as np
import pandas as pd
import statsmodels.api as sm

import orthostat
from tests.simulators.case import Case, skewed_noise, units


def assign(rng, block, treated_counts):
    """So many of each block's units, at random."""
    ranks = pd.Series(rng.random(len(block))).groupby(block).rank().to_numpy()
    return 1 * (ranks <= np.asarray(treated_counts)[block])


def blocked(rng, sizes, effect=1.0, spread=0.3):
    """From 20% to 80% of a block are treated. Its level rises with that share, and its effect by `spread` for each
    standard deviation. The average effect is `effect`, whatever the draw of x and the noise."""
    sizes = np.asarray(sizes)
    block = np.repeat(np.arange(len(sizes)), sizes)
    share = rng.permutation(np.linspace(0.2, 0.8, len(sizes)))
    t = assign(rng, block, np.clip(np.round(share * sizes), 1, sizes - 1))
    u = (share[block] - share[block].mean()) / share.std()
    x, w = rng.normal(size=(2, len(block)))
    y = 2 * u + (effect + spread * u) * t + skewed_noise(rng, 1 + 0.5 * t)
    return pd.DataFrame({"y": y, "t": t, "x": x, "w": w, "u": u, "block": block})


def neyman(data, arm=1):
    """The blocked estimate and its standard error, over the blocks that have both arms."""
    cells = data.groupby(["block", "t"]).y.agg(["mean", "var", "size"]).unstack()
    cells = cells[cells["size"][[0, arm]].notna().all(axis=1)]
    shares = cells["size"].sum(axis=1) / cells["size"].sum().sum()
    variances = (cells["var"] / cells["size"])[[0, arm]].sum(axis=1)
    return shares @ (cells["mean"][arm] - cells["mean"][0]), np.sqrt(shares**2 @ variances)


def lin(data, columns):
    """The interacted regression's estimate and HC2 standard error."""
    x = (data[columns] - data[columns].mean()).to_numpy(float)
    t = data[["t"]].to_numpy()
    fit = sm.OLS(data.y.to_numpy(), np.hstack([t, np.ones_like(t), x, t * x])).fit(cov_type="HC2")
    return fit.params[0], fit.bse[0]


def schools_in_districts(rng):
    """Five districts of 20 schools treat from 30% to 70% of them. Those that treat more have higher outcomes.

    The arms differ in w, as after an unlucky draw, so that adjusting for it matters.
    """
    data = units(rng, 1200)
    district = np.arange(100) // 2 % 5
    t = assign(rng, district, [6, 8, 10, 12, 14])[data.school]
    data["district"] = district[data.school]
    data["w"] += 0.4 * t
    effect = 1 + data.x + 0.5 * data.shock
    return data.assign(t=t, y=effect * t + data.district + 3 * data.w + skewed_noise(rng, 0.5 + t))


def by_district(data):
    """Each district's weighted difference in means, with the CR2 variance of each mean."""
    shares = data.groupby("district").weight.sum() / data.weight.sum()
    estimate = variance = 0
    for (district, t), cell in data.groupby(["district", "t"]):
        weight = cell.weight / cell.weight.sum()
        mean = weight @ cell.y
        totals = (weight * (cell.y - mean)).groupby(cell.school).sum()
        estimate += shares[district] * (2 * t - 1) * mean
        variance += shares[district] ** 2 * (totals**2 / (1 - weight.groupby(cell.school).sum())).sum()
    return estimate, np.sqrt(variance)


CLUSTERS_IN_BLOCKS = Case(
    entry=orthostat.cate,
    simulate=schools_in_districts,
    options={"strata": "district"},
    truth=1,
    textbook=by_district,
    faults={"a_slope_for_each_cluster": "No other fold can teach a cluster's slope. In a trial that biases nothing."},
)
