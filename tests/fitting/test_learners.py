import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import orthostat
from orthostat import OrthostatError
from tests.helpers import covers, quick
from tests.simulators.fixed_effects import states
from tests.simulators.unconfounded import study


def test_classifiers_give_probabilities_for_a_rare_outcome():
    data = study(3000)
    data["y"] = 1 * (np.random.default_rng(1).random(3000) < 0.02 + 0.03 * data.t)
    fit = quick("y ~ t | x | w", data, learner=RandomForestClassifier(20, min_samples_leaf=100))
    assert fit.nuisances["outcome[t = 1]"].mean() == pytest.approx(0.05, abs=0.015) and covers(fit.ate().iloc[0], 0.03)
    with pytest.raises(OrthostatError, match="classifier"):
        quick("x ~ t | w", data, learner=LogisticRegression())


@pytest.mark.parametrize("role", ["learner", "target"])
def test_weights_reach_the_last_step(data, role):
    data["weight"] = np.exp(data.x)
    pipeline = make_pipeline(StandardScaler(), Ridge(1e-9))
    fits = [
        quick("y ~ t | x + z", data, loss="r", weights="weight", **{role: model})
        for model in (LinearRegression(), pipeline, GridSearchCV(pipeline, {"ridge__alpha": [1e-9]}, cv=2))
    ]
    for fit in fits[1:]:
        assert_allclose(fit.predict(), fits[0].predict(), atol=1e-6)
    with pytest.raises(OrthostatError, match="KNeighborsRegressor cannot take sample weights"):
        quick("y ~ t | x", data, weights="weight", **{role: KNeighborsRegressor()})


def test_least_squares_survives_columns_of_very_different_size(data):
    data["huge"] = 1e9 * data.z
    left, right = (quick(f"y ~ t | 1 | w + {name}", data, learner=LinearRegression()).ate() for name in ("huge", "z"))
    assert_allclose(left, right, rtol=1e-6)


@pytest.mark.parametrize(
    "learner", ["lasso", "sparse", "sieve", "kernel", "forest", "boost", "neural", ["linear", "sieve"], "skeleton"]
)
def test_every_named_learner_removes_confounding(learner):
    fit = quick("y ~ t | 1 | w + x", study(800, seed=3), learner=learner, folds=2)
    assert covers(fit.ate().iloc[0], 1) and fit.ate()["std_error"].iloc[0] < 0.13


def test_a_control_with_thousands_of_levels_removes_their_confounding():
    rng, n = np.random.default_rng(0), 60_000
    firm, quality, x = rng.integers(0, 3000, n), rng.normal(size=3000), rng.normal(size=n)
    t = 1 * (rng.random(n) < 1 / (1 + np.exp(-quality[firm])))
    data = pd.DataFrame({"y": t + 2 * quality[firm] + x + rng.normal(size=n), "t": t, "x": x, "firm": firm})
    with pytest.warns(orthostat.OrthostatWarning, match="Dropped 584 rows, whose levels of 'firm' lack an arm"):
        fit = orthostat.cate("y ~ t | x | C(firm)", data)
    assert fit.ate()["estimate"].iloc[0] == pytest.approx(1, abs=0.035)


@pytest.mark.parametrize("learner", ["linear", "auto"])
def test_small_levels_are_adjusted_for(learner):
    estimates = [quick("y ~ t | 1 | x + C(state)", states(400, 10, seed), learner=learner).ate() for seed in range(3)]
    assert pd.concat(estimates)["estimate"].mean() == pytest.approx(1, abs=0.08)
