import numpy as np
import pandas as pd
import pytest

import orthostat

FORMULA = "Y ~ T | X1 + X2 | X3 + X4"


def study(n=600, seed=0):
    """Confounded, with linear nuisances and the effect 1 + x."""
    rng = np.random.default_rng(seed)
    x, w, z = rng.normal(size=(3, n))
    t = (rng.random(n) < 1 / (1 + np.exp(-0.6 * w))).astype(int)
    y = (1 + x) * t + w + rng.normal(size=n)
    return pd.DataFrame({"y": y, "t": t, "x": x, "w": w, "z": z, "g": rng.choice(list("abc"), n)})


def quick(formula, data, **keywords):
    return orthostat.cate(formula, data, **{"target": "linear", "learner": "linear"} | keywords)


def covers(row, truth, errors=3):
    return abs(row["estimate"] - truth) < errors * row["std_error"]


@pytest.fixture
def data():
    return study()


@pytest.fixture(scope="session")
def setup_f():
    return orthostat.simulate("F", 2000, 6, 0.7, seed=1)


@pytest.fixture(scope="session")
def default_fit(setup_f):
    return orthostat.cate(FORMULA, setup_f)
