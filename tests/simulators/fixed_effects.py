"""Rows that share an unobserved level with others."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import signal

import orthostat
from tests.simulators.case import Case, least_squares, skewed_noise, units


def firms(seed=0, bend=0.0):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(2000), 4)
    quality = rng.normal(size=500)[firm]
    x, v = quality + rng.normal(size=2000), rng.normal(size=2000)
    t = quality + 0.3 * year + x + bend * x**2 + rng.normal(size=2000)
    y = t * (1 + v) + 3 * quality + year**2 + x + 2 * bend * x**2 + rng.normal(size=2000)
    data = pd.DataFrame({"y": y, "t": t, "x": x, "v": v, "firm": firm, "year": year}).sample(frac=0.9, random_state=0)
    return data[data.duplicated("firm", keep=False)]


def states(count, size, seed=0):
    """Confounded by the state, with an effect of 1."""
    rng, state = np.random.default_rng(seed), np.arange(count * size) // size
    quality, x = rng.normal(size=count)[state], rng.normal(size=count * size)
    t = 1 * (quality + rng.normal(size=len(x)) > 0)
    return pd.DataFrame({"y": t + 2 * quality + rng.normal(size=len(x)), "t": t, "x": x, "state": state})


def workers(count=200, years=6):
    """An unbalanced, weighted panel in which some workers change firms. z is an instrument for the dose t."""
    rng = np.random.default_rng(0)
    worker, year = np.divmod(np.arange(count * years), years)
    n = len(worker)
    spell = np.cumsum((year == 0) | (rng.random(n) < 0.3))
    firm = rng.integers(20, size=spell.max() + 1)[spell]
    quality = rng.normal(size=count)[worker] + firm / 10
    x = quality + rng.gamma(2, size=n)
    z = rng.normal(size=n)
    t = quality + z + 0.5 * x + rng.normal(size=n)
    columns = {
        "y": t + x + 2 * quality + year**2 + skewed_noise(rng, 1 + year),
        "t": t,
        "x": x,
        "z": z,
        "g": rng.choice(["a", "b", "c"], n, p=[0.6, 0.3, 0.1]),
        "worker": worker,
        "firm": firm,
        "region": worker % 4,
        "year": 2000 + year,
        "weight": rng.lognormal(size=n),
    }
    return pd.DataFrame(columns)[(year < 2) | (rng.random(n) < 0.6)]


def regions(shares=(0.15, 0.7), count=1000, years=6):
    """One adoption date. Each region treats its own share of units, and its effect is twice its number."""
    rng = np.random.default_rng(0)
    i, year = np.divmod(np.arange(count * years), years)
    region = i % len(shares)
    t = (rng.random(count)[i] < np.array(shares)[region]) * (year >= years // 2) * 1
    x = rng.normal(size=len(i))
    y = 2 * region * t + x + rng.normal(size=count)[i] + 0.3 * year + rng.normal(size=len(i))
    return pd.DataFrame({"y": y, "t": t, "x": x, "region": region, "i": i, "year": year})


def trending(rng, trend, chance=lambda m, w: 0.5, count=600, years=6):
    """One adoption date and no effect. The outcome's trend and the chance of adopting go with the fixed m and w."""
    i, year = np.divmod(np.arange(count * years), years)
    m, w = rng.normal(size=(2, count))
    t = (rng.random(count) < chance(m, w))[i] * (year >= years // 2) * 1
    y = trend(m, w)[i] * year + rng.normal(size=count)[i] + rng.normal(size=len(i))
    return pd.DataFrame({"y": y, "t": t, "m": m[i], "w": w[i], "i": i, "year": year})


def corner(count=1500):
    """Two periods, an effect of 1, and a confounder of both the dose and its instrument that no line can fit."""
    rng = np.random.default_rng(0)
    i = np.arange(2 * count) // 2
    quality = rng.normal(size=count)[i]
    a, b = rng.normal(size=(2, len(i)))
    confounder = 2 * ((a > 0.5) & (b > 0))
    z = confounder + rng.normal(size=len(i))
    t = z + quality + 0.5 * rng.normal(size=len(i))
    y = t + confounder + 2 * quality + rng.normal(size=len(i))
    return pd.DataFrame({"y": y, "t": t, "z": z, "a": a, "b": b, "i": i})


def staggered(dates=(3, 7, 11, 15), growth=0.2, count=40, years=20):
    """States take the dates in turn. The effect starts at 1, and grows each year."""
    rng = np.random.default_rng(0)
    state, year = np.divmod(np.arange(count * years), years)
    since = year - np.resize(dates, count)[state]
    t = (since >= 0) * 1
    y = t * (1 + growth * since) + rng.normal(size=count)[state] + rng.normal(size=len(t))
    return pd.DataFrame({"y": y, "t": t, "state": state, "year": year})


def placebo(rng, count, months, in_order=False):
    """A law with no effect in half of the states, which `in_order` are the last. Errors are AR(1), at 0.8."""
    state, month = np.divmod(np.arange(count * months), months)
    rank = np.arange(count) if in_order else rng.permutation(count)
    t = (rank >= count / 2)[state] * (month >= months // 2) * 1
    y = signal.lfilter([1], [1, -0.8], rng.normal(size=(count, months))).ravel()
    return pd.DataFrame({"y": y, "t": t, "state": state, "month": month})


def unbalanced_panel(rng, count=320, years=4):
    """Units leave after two or more years. The dose follows their quality and the year; its effect is 1 + x / 2."""
    data = units(rng, count)
    data["quality"] = rng.normal(size=len(data))
    data = data.loc[data.index.repeat(rng.integers(2, years + 1, len(data)))].reset_index(drop=True)
    data["year"] = data.groupby("id").cumcount()
    data["w"] += rng.normal(size=len(data))
    t = data.quality + 0.3 * data.year + 0.6 * data.w + rng.normal(size=len(data))
    effect = 1 + 0.5 * data.x + 0.4 * data.shock
    untreated = 3 * data.quality + data.year**2 + 3 * data.w
    return data.assign(t=t, y=effect * t + untreated + skewed_noise(rng, 0.5 + 0.3 * data.year))


def dummy_variables(data, controls="1"):
    """Two-way least squares. Unit effects lie within clusters, so they use up no degrees of freedom."""
    estimate, std_error = least_squares(f"y ~ t + {controls} + C(id) + C(year)", "t", data)
    return estimate, std_error * np.sqrt(1 - data.id.nunique() / len(data))


TWO_WAY = Case(
    entry=orthostat.cate,
    simulate=unbalanced_panel,
    options={"absorb": "id + year"},
    truth=1,
    dimension={"y": 1, "t": -1},
    empty_plots=("overlap", "balance", "orthogonality"),
    textbook=dummy_variables,
)
REGRESSION = replace(
    TWO_WAY,
    entry=orthostat.regress,
    formula="y ~ t + w",
    answer=lambda fit: fit.tidy().iloc[0],
    empty_plots=(*TWO_WAY.empty_plots, "learning_curves", "rate_map", "error_budget"),
)
