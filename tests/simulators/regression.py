"""Outcomes with no treatment."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import orthostat
from tests.simulators.case import Case, least_squares, skewed_noise, units


def survey(n=5000, seed=0):
    rng = np.random.default_rng(seed)
    x, w, noise = rng.normal(size=(3, n))
    seen = rng.random(n) < 1 / (1 + np.exp(-0.7 - w - 0.5 * x))
    return pd.DataFrame({"y": np.where(seen, 1 + x + 2 * w + noise, np.nan), "x": x, "w": w})


def correlated_covariates(rng):
    """The slope on x is 1 on average over schools, and the noise grows with x."""
    data = units(rng, 1000)
    data["w"] += 0.6 * data.x
    slope = 1 + 0.7 * data.shock
    return data.assign(y=slope * data.x + 3 * data.w + skewed_noise(rng, 0.5 + data.x.abs()))


def selective_response(rng):
    """The slope on x alone is 1. Among the two thirds who answer, x and w are related, which flattens it."""
    data = units(rng, 2000)
    y = (1 + 0.3 * data.shock) * data.x + 3 * data.w + skewed_noise(rng, 0.5 + 0.3 * data.x.abs())
    answers = rng.random(len(data)) < expit(1.1 + data.w + 0.8 * data.x)
    return data.assign(y=y.where(answers))


LEAST_SQUARES = Case(
    entry=orthostat.regress,
    simulate=correlated_covariates,
    formula="y ~ x + w",
    answer=lambda fit: fit.tidy().iloc[1],
    truth=1,
    dimension={"y": 1, "x": -1},
    bare_formula="y ~ x",
    empty_plots=("overlap", "balance", "learning_curves", "rate_map", "orthogonality", "error_budget"),
    textbook=partial(least_squares, "y ~ x", "x"),
)
MISSING_OUTCOMES = Case(
    entry=orthostat.regress,
    simulate=selective_response,
    formula="y ~ x | w",
    options={"missing": "model"},
    answer=lambda fit: fit.tidy().iloc[-1],
    truth=1,
    dimension={"y": 1, "x": -1},
    bare_formula="y ~ 1",
    empty_plots=("balance",),
    textbook=lambda data: least_squares("y ~ 1", "Intercept", data.dropna()),
    faults={"slope_for_each_cluster": "A control whose levels lie within clusters is accepted and not adjusted for."},
)
