"""Bias and coverage with `absorb`, beside linear controls; and its speed, beside pyfixest's."""

import time
from functools import partial

import harness
import numpy as np
import pandas as pd
from scipy import special

import orthostat

FIRST_SEED = 1000
# A placebo costs little, and its share of rejections needs many draws.
PLACEBO_MULTIPLE = 10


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


def trending(rng, trend, confounded):
    """One adoption date and no effect. The outcome trends with two fixed covariates, which may also drive adoption."""
    i, t = grid(1000, 6)
    a, b = rng.normal(size=(2, 1000))
    slope = trend(a, b)
    chance = special.expit(confounded * (slope - slope.mean()) / (slope.std() or 1))
    treated = (rng.random(1000) < chance)[i] * (t >= 3)
    y = slope[i] * t + rng.normal(size=1000)[i] + persistent(rng, 1000, 6, 0.5)
    data = pd.DataFrame({"y": y, "d": treated, "a": a[i], "b": b[i], "i": i, "t": t})
    fit = orthostat.cate("y ~ d | a | b", data, absorb="i + t")
    return {"ate": (fit.ate(), 0), "slope": (fit.blp().loc[["a"]], 0)}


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
    "trend_line": partial(trending, trend=lambda a, b: 0.3 * a, confounded=False),
    "trend_faint": partial(trending, trend=lambda a, b: 0.02 * a, confounded=False),
    "trend_corner": partial(trending, trend=lambda a, b: 0.5 * (a > 0) * (b > 0), confounded=True),
}
PLACEBOS = {
    "placebo_50": partial(placebo, states=50, months=60),
    "placebo_16": partial(placebo, states=16, months=12),
}


def one_draw(study, seed):
    measures = {}
    for name, (table, truth) in study(np.random.default_rng(FIRST_SEED + seed)).items():
        measures[f"{name} bias"] = np.mean(table["estimate"] - truth)
        measures[f"{name} std_error"] = table["std_error"].mean()
        measures[f"{name} covers"] = np.mean((table["conf_low"] <= truth) & (truth <= table["conf_high"]))
    return measures


def employees(n=1_000_000):
    """Workers over ten years, in 10,000 firms. One in ten moves each year."""
    rng = np.random.default_rng(0)
    worker, year = grid(n // 10, 10)
    data = pd.DataFrame(rng.normal(size=(n, 5))).add_prefix("x").assign(worker=worker, year=year)
    spell = np.cumsum((rng.random(n) < 0.1) | (year == 0))
    data["firm"] = rng.integers(10_000, size=spell.max() + 1)[spell]
    level = rng.normal(size=n // 10)[worker]
    data["d"] = 1 * (level + data.x0 + rng.normal(size=n) > 0)
    return data.assign(y=data.d + level + data.x0 + data.x1 + 0.1 * year + rng.normal(size=n))


def processor_time(job):
    """The better of two runs."""
    times = []
    for _ in range(2):
        start = time.process_time()
        job()
        times.append(time.process_time() - start)
    return min(times)


def relative_times(data, controls, absorb):
    import pyfixest

    regression = f"y ~ d + {controls}"
    cate = partial(orthostat.cate, f"y ~ d | 1 | {controls}", data, absorb=absorb, n_jobs=1)
    jobs = {
        "regress": lambda: orthostat.regress(regression, data, absorb=absorb, n_jobs=1).tidy(),
        "cate, linear": lambda: cate(learner="linear").ate(),
        "cate, default": lambda: cate().ate(),
    }
    peer = processor_time(lambda: pyfixest.feols(f"{regression} | {absorb}", data, vcov={"CRV1": "worker"}).tidy())
    return {"pyfixest seconds": peer} | {name: processor_time(job) / peer for name, job in jobs.items()}


def speed():
    data = employees()
    five = "x0 + x1 + x2 + x3 + x4"
    models = {
        "two ways": ("1", "worker + year"),
        "two ways, five covariates": (five, "worker + year"),
        "three ways, five covariates": (five, "worker + firm + year"),
    }
    return pd.DataFrame({name: relative_times(data, *model) for name, model in models.items()}).T


if __name__ == "__main__":
    chosen = harness.options(__doc__, 100)
    for cases, draws in ((STUDIES, chosen.draws), (PLACEBOS, PLACEBO_MULTIPLE * chosen.draws)):
        if any(name.startswith(tuple(chosen.only)) for name in cases):
            harness.show("Means over the draws", harness.by_case(harness.run(one_draw, cases, chosen, draws)))
    if "speed".startswith(tuple(chosen.only)):
        harness.show("Processor time at a million rows, relative to pyfixest's", speed())
