"""Difference-in-differences on random lopsided panels: coverage, error beside diff-diff, stability and speed."""

import time
from dataclasses import replace

import causaldata
import harness
import numpy as np
import pandas as pd
from diff_diff import CallawaySantAnna

import orthostat
from tests.simulators import staggered

# The design was tuned on seeds below this.
FIRST_SEED = 20_000


def covered(table, truth):
    truth = truth.reindex(table.index) if isinstance(truth, pd.Series) else truth
    return ((table["conf_low"] <= truth) & (truth <= table["conf_high"]))[table["std_error"] > 0]


def fit(study, **keywords):
    return orthostat.did(study.formula, study.data, target="constant", n_jobs=1, **study.options | keywords)


def coverage(settings, seed):
    study = staggered.draw(FIRST_SEED + seed, **settings)
    try:
        found = fit(study)
        cohorts = covered(found.by_cohort(), study.truth("cohort"))
    except orthostat.OrthostatError:
        return {"refused": 1}
    sizes = study.data.groupby("cohort").id.nunique().reindex(cohorts.index)
    trends = found.diagnostics(refit=False).loc["parallel_trends", "value"]
    return {
        "refused": 0,
        "units": study.data.id.nunique(),
        "average": covered(found.ate(), study.truth()).mean(),
        "joint band": covered(found.event_study(), study.truth("event")).all(),
        "groups": covered(found.gate("region"), study.truth("region")).mean() if "|" in study.formula else np.nan,
        "cohorts of 1": cohorts[sizes == 1].mean(),
        "of 2 to 6": cohorts[sizes.between(2, 6)].mean(),
        "larger": cohorts[sizes > 6].mean(),
        "false pre-trend": np.nan if np.isnan(trends) else trends < 0.05,
    }


def lone_units(settings, seed):
    """Few random cohorts have one unit, so here each is cut down to its first."""
    study = staggered.draw(FIRST_SEED + seed, units=(30, 60, 90)[seed % 3], **settings)
    data = study.data
    data = data[(data.cohort == 10**6) | (data.id == data.groupby("cohort").id.transform("min"))]
    try:
        table = fit(replace(study, data=data)).by_cohort()
    except orthostat.OrthostatError:
        return {"refused": 1}
    own = data[data.t == 1].groupby("cohort").effect.mean()
    return {
        "refused": 0,
        "own effect": covered(table, own).mean(),
        "cohort's": covered(table, study.truth("cohort")).mean(),
    }


def peer(data, covariates, control="never"):
    """diff-diff's doubly robust estimator, which agrees with R's did."""
    data = data.assign(year=data.year + 1, first=np.where(data.cohort < 1e6, data.cohort + 1, 0))
    estimator = CallawaySantAnna({"never": "never_treated", "not_yet": "not_yet_treated"}[control])
    return estimator.fit(data, "y", "id", "year", "first", covariates).overall_att


def errors(settings, seed):
    """Balanced and unweighted, so that both aim at the same average. Errors are from the sample's own."""
    study = staggered.draw(FIRST_SEED + seed, gaps=0, **settings)
    data = pd.get_dummies(study.data, columns=["region"], dtype=float)
    truth = data.effect[data.t == 1].mean()
    theirs = peer(data, ["x", "w", "v", "region_south", "region_west"], study.options["control"])
    return {
        "orthostat": (fit(study, weights=None).ate()["estimate"].iloc[0] - truth) ** 2,
        "diff-diff": (theirs - truth) ** 2,
    }


def spread_over_seeds(study, _):
    answers = pd.concat([fit(study, seed=seed).ate() for seed in range(6)])
    return {"spread over standard error": answers["estimate"].std() / answers["std_error"].mean()}


def castle():
    states = causaldata.castle.load_pandas().data
    adoption = states.year.where(states.post > 0).groupby(states.sid).transform("min")
    formula = "l_homicide ~ post | 1 | unemployrt + poverty"
    options = {"unit": "sid", "time": "year"}
    return {
        "castle": staggered.Study(states, formula, options, None),
        "castle, 2007": staggered.Study(states[adoption.isna() | (adoption == 2007)], formula, options, None),
    }


def million_rows():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100_000, 5))
    cohort = np.array([1e6, 3, 4, 5, 6, 7])[
        (0.1 * np.outer(x[:, 0], range(6)) + rng.gumbel(size=(len(x), 6))).argmax(1)
    ]
    data = pd.DataFrame(x, columns=list("abcde")).assign(id=range(len(x)), cohort=cohort, level=rng.normal(size=len(x)))
    data = data.merge(pd.DataFrame({"year": range(10)}), how="cross")
    data["t"] = 1 * (data.year >= data.cohort)
    effect = 1 + 0.1 * (data.year - data.cohort) + 0.5 * data.b
    return data.assign(y=data.level + data.year * (0.2 + 0.1 * data.a) + data.t * effect + rng.normal(size=len(data)))


def seconds():
    data = million_rows()
    keywords = {"unit": "id", "time": "year", "control": "never"}
    jobs = {
        "orthostat": lambda: orthostat.did("y ~ t | 1 | a + b + c + d + e", data, **keywords).ate(),
        "diff-diff": lambda: peer(data, list("abcde")),
        "orthostat, no covariates": lambda: orthostat.did("y ~ t", data, **keywords).ate(),
        "diff-diff, no covariates": lambda: peer(data, None),
    }
    times = {name: [] for name in jobs}
    for _ in range(3):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    return pd.DataFrame(times).min()


if __name__ == "__main__":
    chosen = harness.options(__doc__, 200)
    cases = {f"coverage, {trend}": {"trend": trend} for trend in ("none", "linear", "curved")}
    if len(found := harness.run(coverage, cases, chosen)):
        harness.show("Coverage of 95% intervals", pd.concat([harness.by_case(found), found.mean().to_frame("all").T]))
        harness.show("By units", found.groupby(pd.cut(found["units"], [0, 50, 200, 1000, 5000])).mean())
    cases = {f"lone units, {trend}": {"trend": trend} for trend in ("none", "linear", "curved")}
    if len(found := harness.run(lone_units, cases, chosen)):
        harness.show("Coverage for cohorts of one unit", harness.by_case(found))
    cases = {
        f"error, {trend}, {n} units": {"trend": trend, "units": n, "periods": 8}
        for trend in ("linear", "curved")
        for n in (200, 2000)
    }
    if len(found := harness.run(errors, cases, chosen, chosen.draws // 10)):
        harness.show("Root mean squared error of the average", harness.by_case(found) ** 0.5)
    studies = {
        f"{n} units, {trend}": staggered.draw(FIRST_SEED + n, n, 10, trend)
        for n in (40, 150, 600)
        for trend in ("linear", "curved")
    }
    cases = {f"seeds, {name}": study for name, study in (castle() | studies).items()}
    if len(found := harness.run(spread_over_seeds, cases, chosen, 1)):
        harness.show("Across 6 seeds", harness.by_case(found))
    if "speed".startswith(tuple(chosen.only)):
        harness.show("Seconds at a million rows", seconds())
