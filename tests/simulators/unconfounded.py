"""Arms that are as good as random given the covariates."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import orthostat
from tests.simulators.case import Case, least_squares, skewed_noise, slope_on_treatment, units


def study(n=600, seed=0):
    """Confounded, with linear nuisances and the effect 1 + x."""
    rng = np.random.default_rng(seed)
    x, w, z = rng.normal(size=(3, n))
    t = (rng.random(n) < 1 / (1 + np.exp(-0.6 * w))).astype(int)
    y = (1 + x) * t + w + rng.normal(size=n)
    return pd.DataFrame({"y": y, "t": t, "x": x, "w": w, "z": z, "g": rng.choice(list("abc"), n)})


def two_arms(rng):
    """A quarter are treated. They gain more than the average of 1, and their outcomes are noisier."""
    data = units(rng, 1200)
    t = rng.binomial(1, expit(0.6 * data.w - 1.2))
    effect = 1 + data.x + 0.5 * data.w + 0.7 * data.shock
    return data.assign(t=t, y=effect * t + 3 * data.w + skewed_noise(rng, 0.5 + t))


def three_arms(rng):
    """The arms have about 55%, 25% and 20% of the rows, and average effects of 1 and -2."""
    data = units(rng, 1200)
    chances = softmax(np.outer(data.w, [0, -0.3, 0.6]) + np.array([0, -0.8, -1.1]), axis=1)
    t = rng.multinomial(1, chances).argmax(axis=1)
    effect = (t == 1) * (1 + data.x) + (t == 2) * (-2 + 0.5 * data.w + 0.7 * data.shock)
    return data.assign(t=t, y=effect + 3 * data.w + skewed_noise(rng, 0.5 + 0.5 * t))


TWO_ARMS = Case(
    entry=orthostat.cate, simulate=two_arms, formula="y ~ t | x + g | w", truth=1, textbook=slope_on_treatment
)
THREE_ARMS = Case(
    entry=orthostat.cate,
    simulate=three_arms,
    formula="y ~ C(t) | x | w",
    answer=lambda fit: fit.ate().loc["2 vs 0"],
    truth=-2,
    bare_formula="y ~ C(t)",
    textbook=partial(least_squares, "y ~ C(t)", "C(t)[T.2]"),
)
