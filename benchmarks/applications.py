"""The general method's applications at 10,000 rows: bias, coverage, and error beside an oracle with the true
nuisances."""

import time

import harness
import numpy as np
import pandas as pd
from scipy import special
from studies import bend, covariates

import orthostat

N, CONTROLS = 10_000, "z + w1 + w2 + w3"


def missing_outcomes(rng):
    data = covariates(rng, N)
    mean, chance = data.x + 2 * bend(data), special.expit(0.5 + bend(data) + data.x)
    data["y"] = (mean + rng.normal(size=N)).where(rng.random(N) < chance)
    oracle = (
        orthostat.regress("y ~ x", data.assign(y=mean + ((data.y - mean) / chance).fillna(0)))
        .tidy()["estimate"]
        .iloc[0]
    )
    naive = orthostat.regress("y ~ x", data.dropna()).tidy()["estimate"].iloc[0]
    return (
        lambda: orthostat.regress(f"y ~ x | {CONTROLS}", data, missing="model", n_jobs=1).tidy().iloc[0],
        0.0,
        naive,
        oracle,
    )


def tilted(rng):
    """A population in which w1 has density 1 + 0.8 w1 times the data's."""
    pool = covariates(rng, 2 * N)
    return pool[rng.random(2 * N) < (1 + 0.8 * pool.w1) / 2]


def covariate_shift(rng):
    data, other = covariates(rng, N), tilted(rng)
    data["y"] = data.x + 3 * data.w1 + data.w2**2 + (noise := rng.normal(size=N))
    oracle = np.polyfit(other.x, other.x + 3 * other.w1 + other.w2**2, 1)[1] + np.mean((1 + 0.8 * data.w1) * noise)
    naive = orthostat.regress("y ~ x", data).tidy()["estimate"].iloc[0]
    return (
        lambda: orthostat.regress(f"y ~ x | {CONTROLS}", data, population=other, n_jobs=1).tidy().iloc[0],
        0.8 + 1 / 3,
        naive,
        oracle,
    )


def transport(rng):
    data, other = covariates(rng, N).assign(t=np.arange(N) % 2), tilted(rng)
    data["y"] = data.t * (1 + 3 * data.w1) + bend(data) + (noise := rng.normal(size=N))
    oracle = 1 + 3 * other.w1.mean() + np.mean((1 + 0.8 * data.w1) * (4 * data.t - 2) * noise)
    naive = data.groupby("t").y.mean().diff().iloc[1]
    return lambda: orthostat.cate(f"y ~ t | x | {CONTROLS}", data, n_jobs=1).ate(other).iloc[0], 1.8, naive, oracle


def confounded(rng):
    data = covariates(rng, N)
    data["t"] = 1 * (rng.random(N) < (chance := special.expit(bend(data))))
    data["y"] = data.t * (1 + data.x) + 2 * bend(data) + (noise := rng.normal(size=N))
    oracle = np.mean(1 + data.x + (data.t - chance) / (chance * (1 - chance)) * noise)
    return data, data.groupby("t").y.mean().diff().iloc[1], oracle


def riesz(rng):
    data, naive, oracle = confounded(rng)
    return (
        lambda: orthostat.cate(f"y ~ t | x | {CONTROLS}", data, loss="riesz", n_jobs=1).ate().iloc[0],
        1.0,
        naive,
        oracle,
    )


def debiased(rng):
    data, naive, oracle = confounded(rng)
    loss = orthostat.Loss(
        lambda theta, z, g: (theta - g["f"][:, 1] + g["f"][:, 0]) ** 2, {"f": orthostat.Mean("y", by_arm=True)}
    )
    formula = f"y ~ t | x | {CONTROLS}"
    return (
        lambda: orthostat.learn(orthostat.debias(loss), formula, data, target="linear", n_jobs=1).tidy().iloc[0],
        1.0,
        naive,
        oracle,
    )


def derivative(rng):
    data, shock, noise = covariates(rng, N), *rng.normal(size=(2, N))
    data["t"] = bend(data) + shock
    data["y"] = data.t + data.t**2 / 4 + 2 * bend(data) + noise
    naive, oracle = np.polyfit(data.t, data.y, 1)[0], np.mean(1 + data.t / 2 + shock * noise)
    return (
        lambda: orthostat.cate(f"y ~ t | x | {CONTROLS}", data, loss="riesz", n_jobs=1).ate().iloc[0],
        1.0,
        naive,
        oracle,
    )


def entry_game(rng):
    data = covariates(rng, N)
    rival = special.expit(2 * bend(data) + data.x)
    data = data.assign(
        b=1 * (rng.random(N) < rival), a=1 * (rng.random(N) < special.expit(1 + data.x - 2 * rival)), rival=rival
    )
    logit = orthostat.Loss(lambda theta, z, g: np.logaddexp(0, theta) - z["y"] * theta)
    naive, oracle = (
        orthostat.learn(logit, f"a ~ 1 | x + {term}", data, target="linear").tidy().loc[term, "estimate"]
        for term in ("b", "rival")
    )
    return lambda: orthostat.entry_game(f"a ~ b | x | {CONTROLS}", data, n_jobs=1).tidy().loc["b"], -2.0, naive, oracle


def default_cate(rng):
    data, naive, oracle = confounded(rng)
    return lambda: orthostat.cate(f"y ~ t | x | {CONTROLS}", data, n_jobs=1).ate().iloc[0], 1.0, naive, oracle


def measure(application, seed):
    estimate, truth, naive, oracle = application(np.random.default_rng(seed))
    start, row = time.perf_counter(), estimate()
    errors = {"naive": naive - truth, "ours": row["estimate"] - truth, "oracle": oracle - truth}
    return errors | {"coverage": row["conf_low"] < truth < row["conf_high"], "seconds": time.perf_counter() - start}


if __name__ == "__main__":
    cases = [missing_outcomes, covariate_shift, transport, riesz, derivative, debiased, entry_game, default_cate]
    draws = harness.run(measure, {case.__name__: case for case in cases}, harness.options(__doc__, draws=100))
    means, rmse = harness.by_case(draws), np.sqrt(harness.by_case(draws**2))
    columns = {
        "naive bias": means["naive"],
        "bias": means["ours"],
        "rmse": rmse["ours"],
        "over oracle's": rmse["ours"] / rmse["oracle"],
    }
    harness.show("Applications", pd.DataFrame(columns | {"coverage": means["coverage"], "seconds": means["seconds"]}))
