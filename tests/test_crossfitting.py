import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import covers, quick, study
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import orthostat
from orthostat import OrthostatError

FOLDS = np.arange(600) % 3


def out_of_fold(data, name, rows=True, model=sm.OLS):
    x, predicted = sm.add_constant(data[["x", "w"]]), np.empty(len(data))
    for fold in range(3):
        train = (fold != FOLDS) & rows
        fitted = model(data[name][train], x[train]).fit(**({"disp": 0} if model is sm.Logit else {}))
        predicted[fold == FOLDS] = fitted.predict(x[fold == FOLDS])
    return predicted


@pytest.mark.parametrize("clustered", [False, True])
def test_a_linear_target_is_robinsons_estimator(data, clustered):
    data["school"] = np.arange(600) % 60
    y, t = data.y - out_of_fold(data, "y"), data.t - out_of_fold(data, "t")
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": data.school}} if clustered else {"cov_type": "HC1"}
    expected = sm.OLS(y, np.column_stack([t, t * data.x])).fit(**errors)
    fit = quick(
        "y ~ t | x | w",
        data,
        loss="r",
        learner=LinearRegression(),
        folds=FOLDS,
        cluster="school" if clustered else None,
    )
    assert_allclose(fit.tidy()["estimate"], expected.params, rtol=1e-9)
    assert_allclose(fit.tidy()["std_error"], expected.bse, rtol=1e-9)


def test_averages_are_augmented_inverse_propensity_weighting(data):
    e, t, y = out_of_fold(data, "t", model=sm.Logit), data.t, data.y
    f0, f1 = (out_of_fold(data, "y", data.t == arm) for arm in (0, 1))
    scores, m = f1 - f0 + t * (y - f1) / e - (1 - t) * (y - f0) / (1 - e), e * f1 + (1 - e) * f0
    expected = {
        "all": scores.mean(),
        "treated": ((t - (1 - t) * e / (1 - e)) * (y - f0)).sum() / t.sum(),
        "untreated": ((t * (1 - e) / e - (1 - t)) * (y - f1)).sum() / (1 - t).sum(),
        "overlap": ((t - e) * (y - m)).sum() / ((t - e) ** 2).sum(),
    }
    for loss, target in [("auto", "sieve"), ("r", "constant"), ("plugin", "linear")]:
        fit = quick("y ~ t | x | w", data, folds=FOLDS, loss=loss, target=target)
        assert_allclose(
            [fit.ate(population)["estimate"].iloc[0] for population in expected], list(expected.values()), rtol=1e-7
        )
    assert fit.ate()["std_error"].iloc[0] == pytest.approx(scores.sem(), rel=1e-7)
    projection = sm.OLS(scores, sm.add_constant(data.x)).fit(cov_type="HC1")
    assert_allclose(fit.blp()[["estimate", "std_error"]].T, [projection.params, projection.bse], rtol=1e-6)
    assert_allclose(fit.nuisances[["propensity[t = 1]", "outcome[t = 0]", "fold"]].T, [e, f0, FOLDS], rtol=1e-6)


def test_no_covariates_gives_the_difference_in_means(data):
    expected = sm.OLS(data.y, sm.add_constant(data.t)).fit(cov_type="HC1")
    row = orthostat.cate("y ~ t", data).ate().iloc[0]
    assert row["estimate"] == pytest.approx(expected.params["t"]) and row["std_error"] == pytest.approx(
        expected.bse["t"], rel=2e-3
    )


class Spy(RegressorMixin, BaseEstimator):
    """Predicts 1 where the first column holds a value that it was trained on."""

    def fit(self, x, y):
        self.seen_ = x[:, 0]
        return self

    def predict(self, x):
        return np.isin(x[:, 0], self.seen_) * 1.0


@pytest.mark.parametrize("scheme", ["dml2", "dml1", "split"])
def test_no_row_or_cluster_predicts_itself(data, scheme):
    data["school"] = np.arange(600) // 10
    fit = quick(
        "y ~ t | 1 | I(school + 0.5)", data, loss="r", learner={"outcome": Spy()}, cluster="school", scheme=scheme
    )
    assert (fit.nuisances["mean outcome"].dropna() == 0).all()
    assert fit.nuisances["mean outcome"].count() == (300 if scheme == "split" else 600)
    assert (fit.nuisances["fold"].groupby(data.school).nunique() == 1).all()


def test_dml1_averages_the_folds_fits(data):
    y, t = data.y - out_of_fold(data, "y"), data.t - out_of_fold(data, "t")
    each = [sm.OLS(y[k == FOLDS], np.column_stack([t, t * data.x])[k == FOLDS]).fit().params for k in range(3)]
    fit = quick("y ~ t | x | w", data, loss="r", learner=LinearRegression(), folds=FOLDS, scheme="dml1")
    assert_allclose(fit.tidy()["estimate"], np.mean(each, axis=0))


def test_folds_are_stratified_and_may_not_split_clusters(data):
    assert np.ptp(data.t.groupby(quick("y ~ t | x", data).nuisances["fold"]).sum()) <= 1
    with pytest.raises(OrthostatError, match="splits 60 clusters"):
        quick("y ~ t | x", data.assign(school=np.arange(600) // 10), folds=FOLDS, cluster="school")


def test_repeats_average_the_nuisances_and_show_their_spread(data):
    fit = quick("y ~ t | x | w", data, repeats=3)
    singles = [quick("y ~ t | x | w", data, seed=seed) for seed in range(3)]
    assert_allclose(fit.splits().iloc[:, 0], [single.ate()["estimate"].iloc[0] for single in singles])
    assert_allclose(fit.nuisances.iloc[:, 0], np.mean([single.nuisances.iloc[:, 0] for single in singles], axis=0))
    assert "across 3 splits" in fit.summary()


@pytest.mark.parametrize("learner", ["auto", RandomForestRegressor(10, min_samples_leaf=20)])
def test_one_seed_gives_the_same_numbers_on_any_cores(learner):
    data, state = study(20_000 if learner == "auto" else 500), np.random.get_state()[1].copy()  # noqa: NPY002
    one, two = (orthostat.cate("y ~ t | x | w", data, learner=learner, n_jobs=jobs) for jobs in (1, 2))
    pd.testing.assert_series_equal(one.predict(), two.predict(), check_exact=True)
    pd.testing.assert_frame_equal(one.ate(), two.ate(), check_exact=True)
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002
    assert not hasattr(learner, "estimators_") and getattr(learner, "random_state", None) is None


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


def test_the_progress_bar_goes_to_standard_error(data, capsys):
    quick("y ~ t | x", data, progress=True)
    captured = capsys.readouterr()
    assert "Cross-fitting" in captured.err and not captured.out
