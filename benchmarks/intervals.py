"""How often 95% intervals for averages, groups and projections cover, and how often tests reject a true null."""

from functools import partial

import harness
import numpy as np
import pandas as pd
import studies

import orthostat

PAPER = "Y ~ T | X1 + X2 + X3 + X4 | X5 + X6"
STUDY = "y ~ t | x | z + w1 + w2 + w3"


def covered(table, truth):
    return np.mean((table["conf_low"] <= truth) & (truth <= table["conf_high"]))


def paper_truth(setup):
    data = orthostat.simulate(setup, 2_000_000, 6, 1, seed=10**6)
    design = np.column_stack([np.ones(len(data)), data[["X1", "X2", "X3", "X4"]]])
    return (
        data.tau.mean(),
        data.tau.groupby(halves(data.X1, setup)).mean().to_numpy(),
        np.linalg.lstsq(design, data.tau)[0],
    )


def halves(x, setup=None):
    return x > (0.5 if setup == "A" else 0)


def paper(setup, truth, seed):
    data = orthostat.simulate(setup, 2000, 6, 1, seed)
    fit = orthostat.cate(PAPER, data, target="constant", n_jobs=1)
    tables = fit.ate(), fit.gate(halves(data.X1, setup)), fit.blp()
    return dict(zip(("average", "groups", "projection"), map(covered, tables, truth)))


def study(simulate, seed, entry=orthostat.cate, **keywords):
    """Averages do not depend on the target, so the cheapest is used."""
    data = simulate(np.random.default_rng(seed))
    fit = entry(STUDY, data.assign(half=halves(data.x)), target="constant", n_jobs=1, **keywords)
    tables = fit.ate(), fit.gate("half"), fit.blp()
    return dict(zip(("average", "groups", "projection"), map(covered, tables, (1, np.array([0.5, 1.5]), 1))))


def null(clustered, seed):
    rng, n = np.random.default_rng(seed), 1000
    data = pd.DataFrame(rng.normal(size=(n, 10))).add_prefix("x").assign(school=np.arange(n) % 40)
    data["t"] = data.school % 2 if clustered else 1 * (rng.random(n) < 1 / (1 + np.exp(-0.5 * data.x0)))
    data["y"] = data.t + data.x0 + rng.normal(size=n) + clustered * rng.normal(0, 0.5, 40)[data.school]
    fit = orthostat.cate("y ~ t | . - school", data, cluster="school" if clustered else None, n_jobs=1)
    tests = fit.heterogeneity()["p_value"] < 0.05
    return tests[["overall", "trends", "calibration", "autoc", "qini"]].to_dict() | {
        "each modifier": tests.filter(like="modifier x").mean(),
        "sorted effects": fit.sorted_effects(difference=True)["p_value"].iloc[0] < 0.05,
        "group differences": fit.gate("x1", differences=True)["p_adjusted"].min() < 0.05,
    }


CASES = {f"setup {setup}": partial(paper, setup, paper_truth(setup)) for setup in "AEF"} | {
    "40 clusters": partial(study, studies.schools, cluster="school"),
    "weights": partial(study, studies.survey, weights="weight"),
    "instrument": partial(study, studies.encouragement, instrument="offer"),
    "did": partial(study, studies.panel, entry=orthostat.did, unit="id", time="year"),
}
NULLS = {"null, confounded": partial(null, False), "null, 40 clusters": partial(null, True)}

if __name__ == "__main__":
    chosen = harness.options(__doc__, draws=300)
    for title, cases in {"Coverage": CASES, "Rejections at 5%": NULLS}.items():
        harness.show(title, harness.by_case(harness.run(lambda case, seed: case(seed), cases, chosen)))
