"""Simulated studies for the designs other than unconfounded treatment."""

import numpy as np
import pandas as pd
from scipy.special import expit


def covariates(rng, n):
    return pd.DataFrame(rng.uniform(-1, 1, (n, 5)), columns=["x", "z", "w1", "w2", "w3"])


def bend(data):
    return np.sin(2.5 * data.w1) + data.w2**2 - 1 / 3


def encouragement(rng, n=2000):
    """Compliers' effect is 1 + x."""
    data, kind = covariates(rng, n), rng.random(n)
    data["offer"] = 1 * (rng.random(n) < expit(bend(data)))
    data["t"] = 1 * ((kind < 0.15) | ((kind > 0.4) & (data.offer == 1)))
    return data.assign(y=data.t * (1 + data.x + 2 * (kind < 0.15)) + bend(data) - kind + rng.normal(size=n))


def panel(rng, n=1500):
    """The effect is 1 + x, and x is independent of adoption."""
    units = covariates(rng, n).assign(id=range(n))
    units["group"] = 1 * (rng.random(n) < expit(bend(units) - 0.5))
    data = units.merge(pd.DataFrame({"year": range(3)}), how="cross")
    data["t"] = data.group * (data.year == 2)
    return data.assign(y=data.group + bend(data) * data.year + data.t * (1 + data.x) + rng.normal(size=3 * n))


def schools(rng, count=40):
    """Whole schools of unequal size are treated. The effect is 1 + x."""
    school = np.repeat(range(count), rng.integers(20, 60, count))
    data = covariates(rng, len(school)).assign(school=school, t=rng.permutation(np.arange(count) % 2)[school])
    shock = rng.normal(0, 0.5, (2, count))[:, school]
    return data.assign(
        y=data.t * (1 + data.x) + bend(data) + shock[0] + shock[1] * data.x + rng.normal(size=len(school))
    )


def survey(rng, n=2000):
    """Rows with high z are oversampled, and the effect is 1 + x + z."""
    data = covariates(rng, 4 * n)
    data = data[rng.random(4 * n) < (chance := 0.25 + 0.18 * data.z)].assign(weight=1 / chance)
    data["t"] = 1 * (rng.random(len(data)) < expit(bend(data)))
    return data.assign(y=data.t * (1 + data.x + data.z) + bend(data) + rng.normal(size=len(data)))
