"""Bias and coverage with `absorb`, beside the fixed-effects regression on linear controls.

python benchmarks/fixed_effects.py [draws] [study ...]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

import orthostat


def persistent(rng, units, periods, correlation):
    """Stationary AR(1) series of variance 1, unit by unit."""
    values = rng.normal(size=(units, periods))
    for period in range(1, periods):
        values[:, period] = correlation * values[:, period - 1] + np.sqrt(1 - correlation**2) * values[:, period]
    return values.ravel()


def grid(units, periods):
    return np.divmod(np.arange(units * periods), periods)


CONFOUNDERS = {
    "corner": lambda a, b: 2.0 * ((a > 0.5) & (b > 0)),
    "waves": lambda a, b: np.sin(2 * a) * np.cos(b) + np.abs(b),
    "line": lambda a, b: a - b,
}


def confounded(rng, shape, units, periods, correlation=0.0):
    """A dose with an effect of 1. The covariates, the dose and the outcome all follow the unit's level."""
    i, t = grid(units, periods)
    level = rng.normal(size=units)[i]
    a = persistent(rng, units, periods, correlation) + 0.5 * level
    b = persistent(rng, units, periods, correlation)
    confounder = CONFOUNDERS[shape](a, b)
    dose = confounder + level + 0.2 * t + rng.normal(size=len(i))
    y = dose + confounder + 2 * level + np.sin(t) + persistent(rng, units, periods, 0.5)
    data = pd.DataFrame({"y": y, "d": dose, "a": a, "b": b, "i": i, "t": t})
    return {
        learner: (orthostat.cate("y ~ d | 1 | a + b", data, absorb="i + t", learner=learner).ate(), 1)
        for learner in ("auto", "linear")
    }


def regions(rng):
    """One adoption date. The regions have effects of 0 and 2, and 15% and 70% treated; the control has a trend."""
    i, t = grid(2000, 8)
    region = rng.integers(2, size=2000)
    treated = (rng.random(2000) < np.where(region, 0.7, 0.15))[i] * (t >= 4)
    x = rng.normal(size=len(i)) + 0.3 * t
    y = 2 * region[i] * treated + np.sin(x) + rng.normal(size=2000)[i] + 0.1 * t**2 + persistent(rng, 2000, 8, 0.5)
    data = pd.DataFrame({"y": y, "d": treated, "region": region[i], "x": x, "i": i, "t": t})
    fit = orthostat.cate("y ~ d | region | x", data, absorb="i + t")
    both = pd.DataFrame({"region": [0, 1]})
    return {"gate": (fit.gate("region"), np.array([0, 2])), "predict": (fit.predict_interval(both), np.array([0, 2]))}


def modified(rng, strength):
    """Two periods. The effect varies with a covariate that changes over time and is part of a confounder."""
    i, t = grid(1500, 2)
    level = rng.normal(size=1500)[i]
    a = rng.normal(size=len(i)) + 0.5 * level
    v = rng.normal(size=len(i))
    confounder = CONFOUNDERS["corner"](a, v)
    dose = confounder + level + t + rng.normal(size=len(i))
    y = dose * (1 + strength * v) + confounder + a * v + 2 * level + t + rng.normal(size=len(i))
    data = pd.DataFrame({"y": y, "d": dose, "a": a, "v": v, "i": i, "t": t})
    fit = orthostat.cate("y ~ d | v | a", data, absorb="i + t")
    points = np.linspace(-1.5, 1.5, 7)
    return {
        "slope": (fit.blp().loc[["v"]], strength),
        "predict": (fit.predict_interval(pd.DataFrame({"v": points})), 1 + strength * points),
    }


def placebo(rng, states, months):
    """A law with no effect in half of the states, from a date near the middle."""
    state, t = grid(states, months)
    law = (rng.permutation(states) < states / 2)[state] * (t >= rng.integers(months // 3, 2 * months // 3))
    data = pd.DataFrame({"y": persistent(rng, states, months, 0.8), "law": law, "state": state, "t": t})
    return {"ate": (orthostat.cate("y ~ law", data, absorb="t + state").ate(), 0)}


def instrumented(rng):
    """Two periods, and an instrument that is valid only given the confounder."""
    i, t = grid(2000, 2)
    level = rng.normal(size=2000)[i]
    a, b, shock = rng.normal(size=(3, len(i)))
    confounder = CONFOUNDERS["corner"](a, b)
    z = confounder + level + rng.normal(size=len(i))
    dose = z + shock + level
    y = dose + confounder + 2 * level + t + shock + rng.normal(size=len(i))
    data = pd.DataFrame({"y": y, "d": dose, "z": z, "a": a, "b": b, "i": i, "t": t})
    return {
        learner: (orthostat.cate("y ~ d | 1 | a + b", data, absorb="i + t", instrument="z", learner=learner).ate(), 1)
        for learner in ("auto", "linear")
    }


STUDIES = {
    "corner": partial(confounded, shape="corner", units=3000, periods=2),
    "corner_persistent": partial(confounded, shape="corner", units=1000, periods=3, correlation=0.9),
    "waves": partial(confounded, shape="waves", units=500, periods=5, correlation=0.5),
    "line_40_states": partial(confounded, shape="line", units=40, periods=12, correlation=0.8),
    "regions": regions,
    "modified": partial(modified, strength=0.5),
    "instrumented": instrumented,
    "placebo_50": partial(placebo, states=50, months=60),
    "placebo_16": partial(placebo, states=16, months=12),
}


def measure(study, draws, first_seed=1000):
    rows = []
    for seed in range(first_seed, first_seed + draws):
        for name, (table, truth) in study(np.random.default_rng(seed)).items():
            covered = (table["conf_low"] <= truth) & (truth <= table["conf_high"])
            rows.append(table.assign(estimator=name, error=table["estimate"] - truth, covered=covered))
    grouped = pd.concat(rows).groupby("estimator")
    return grouped.agg(
        bias=("error", "mean"), spread=("error", "std"), std_error=("std_error", "mean"), coverage=("covered", "mean")
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", orthostat.OrthostatWarning)
    draws = int(sys.argv[1]) if len(sys.argv) > 1 else 100
    for name in sys.argv[2:] or STUDIES:
        print(name, measure(STUDIES[name], draws).round(3).to_string(), sep="\n", flush=True)
