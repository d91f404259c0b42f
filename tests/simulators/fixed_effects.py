"""Rows that share an unobserved level with others."""

import numpy as np
import pandas as pd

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
    empty_plots=("overlap", "balance"),
    textbook=dummy_variables,
)
