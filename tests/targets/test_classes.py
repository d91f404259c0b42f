from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF, Matern
from sklearn.linear_model import Lasso as ReferenceLasso
from sklearn.linear_model import LinearRegression

import orthostat
from orthostat import OrthostatError, targets
from orthostat.core.risk import Risk
from orthostat.targets.aggregates import convex_weights, star_weights
from tests.helpers import quick
from tests.simulators.unconfounded import study

CLASSES = [
    "linear",
    "lasso",
    "sparse",
    "sieve",
    "kernel",
    "boost",
    "neural",
    "auto",
    "skeleton",
    LinearRegression(),
    ["constant", "linear"],
]


@pytest.fixture(scope="module")
def three_arms():
    rng, n = np.random.default_rng(0), 1500
    x, z = rng.normal(size=(2, n))
    t = (rng.gumbel(size=(3, n)) + np.outer([0, 0.4, -0.4], z)).argmax(0)
    effects = np.column_stack([5 + x, -5 + 0 * x])
    y = z + (t == 1) * effects[:, 0] + (t == 2) * effects[:, 1] + 0.5 * rng.normal(size=n)
    return pd.DataFrame({"y": y, "t": np.array(["control", "cash", "training"])[t], "x": x, "z": z}), effects


@pytest.mark.parametrize("target", CLASSES, ids=str)
@pytest.mark.parametrize("loss", ["r", "dr"])
def test_every_class_fits_every_loss_with_several_arms(three_arms, target, loss):
    data, effects = three_arms
    predicted = quick("y ~ t | x + z", data, target=target, loss=loss).predict()
    assert list(predicted.columns) == ["cash vs control", "training vs control"]
    assert np.mean((predicted.to_numpy() - effects) ** 2) < (0.35 if loss == "r" else 0.15)


@pytest.mark.parametrize("target", CLASSES, ids=str)
def test_every_class_has_intervals_and_rates(target):
    data = study(800)
    fit = quick("y ~ t | x + z | w", data, target=target)
    table = fit.predict_interval(data)
    assert (1 + data.x).between(table["conf_low"], table["conf_high"]).mean() > 0.75
    assert (
        table["std_error"].mean() < 0.45 and 0 < fit.rates().estimation_error < 0.3 and fit.rates().critical_radius > 0
    )


@pytest.fixture
def regression():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 8)) + rng.normal(size=(300, 1))
    data = pd.DataFrame(x * np.arange(1, 9)).add_prefix("x")
    return data.assign(y=x[:, 0] - 2 * x[:, 3] + 0.3 * x[:, 5] + rng.normal(size=300))


def test_the_lasso_matches_scikit_learn(regression):
    x = regression.drop(columns="y")
    expected = ReferenceLasso(0.2, tol=1e-14, max_iter=10**6).fit(x / x.std(ddof=0), regression.y).coef_
    for target in (targets.Lasso(penalty=0.2), targets.Lasso(radius=np.abs(expected).sum())):
        table = orthostat.regress("y ~ .", regression, target=target).tidy()
        assert_allclose(table["estimate"][1:] * x.std(ddof=0), expected, atol=1e-9)
        assert ((table["estimate"][1:] == 0) == (expected == 0)).all()
    assert_allclose(table["debiased"], sm.OLS(regression.y, sm.add_constant(x)).fit().params)


def test_the_sparse_class_finds_the_best_subset(regression):
    subsets = combinations(regression.columns[:8], 3)
    best = min(
        (sm.OLS(regression.y, sm.add_constant(regression[list(s)])).fit() for s in subsets), key=lambda fit: fit.ssr
    )
    fit = orthostat.regress("y ~ .", regression, target=targets.Sparse(3))
    assert_allclose(fit.predict(), best.fittedvalues)
    assert "exact search" in fit.summary()


@pytest.fixture
def wide():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(200, 300))).add_prefix("x")
    data["t"] = np.arange(200) % 2
    data["y"] = data.t * (3 * data.x0 - 3 * data.x7) + 0.5 * rng.normal(size=200)
    return data


@pytest.mark.parametrize("target", ["lasso", "sparse"])
def test_selection_works_with_more_columns_than_rows(wide, target):
    table = orthostat.cate("y ~ t | .", wide, target=target, propensity=0.5).tidy()
    assert set(table["estimate"].abs().nlargest(2).index) == {"x0", "x7"} and (table["estimate"] == 0).sum() > 250
    truth = pd.Series({"x0": 3, "x7": -3}).reindex(table.index, fill_value=0)
    assert 0.9 < truth.between(table["conf_low"], table["conf_high"]).mean() < 0.99


def test_a_linear_class_with_more_columns_than_rows_points_to_the_lasso(wide):
    with pytest.raises(OrthostatError, match="lasso"):
        orthostat.cate("y ~ t | .", wide, target="linear", propensity=0.5)


@pytest.mark.parametrize(("name", "kernel"), [("gaussian", RBF([1.0, 3.0])), ("matern", Matern([1.0, 3.0], nu=2.5))])
def test_an_exact_kernel_fit_is_kernel_ridge_regression(regression, name, kernel):
    gram, n = kernel(regression[["x0", "x1"]].to_numpy()), len(regression)
    system = np.block([[gram + 2 * n * 0.01 * np.eye(n), np.ones((n, 1))], [np.ones(n), 0]])
    *dual, intercept = np.linalg.solve(system, np.append(regression.y, 0))
    for limit in ({"penalty": 0.01}, {"norm_bound": np.sqrt(dual @ gram @ dual)}):
        fit = orthostat.regress("y ~ x0 + x1", regression, target=targets.Kernel(name, [1.0, 3.0], **limit))
        assert_allclose(fit.predict(), gram @ dual + intercept, atol=1e-4)


def test_a_network_keeps_its_limits(data):
    assert quick("y ~ t | x", data, target=targets.Neural(bound=1.2)).predict().abs().max() <= 1.2
    free, limited = (
        quick("y ~ t | x", data, target=targets.Neural(spectral_norm=limit)).predict() for limit in (None, 0.3)
    )
    assert limited.std() < 0.2 * free.std()


def test_aggregation_weights_by_hand():
    risk, members = (
        Risk(np.full((9, 1), 0.25), np.ones((9, 1))),
        np.array([0.0, 1.0, 9.0])[:, None, None] * np.ones((9, 1)),
    )
    assert_allclose(convex_weights(risk, members[:2], 0), [0.75, 0.25], atol=1e-5)
    assert_allclose(convex_weights(risk, members[:2], 0.25), [5 / 6, 1 / 6], atol=1e-5)
    assert star_weights(risk, members) @ [0, 1, 9] == pytest.approx(0.25, abs=1e-3)


@pytest.mark.parametrize("target", ["auto", "boost", "lasso", "kernel"])
def test_cluster_noise_is_not_mistaken_for_heterogeneity(target):
    def spread(seed, cluster):
        copies = study(80, seed).assign(y=lambda d: d.z, school=range(80)).loc[np.repeat(range(80), 15)]
        return quick("y ~ t | x + w", copies, cluster=cluster, target=target).predict().std()

    assert np.mean([spread(seed, "school") for seed in range(4)]) < 0.5 * spread(0, None)
