import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LinearRegression

import orthostat
from orthostat import OrthostatError
from tests.helpers import FOLDS, out_of_fold, quick
from tests.simulators.unconfounded import study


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


def test_the_progress_bar_goes_to_standard_error(data, capsys):
    quick("y ~ t | x", data, progress=True)
    captured = capsys.readouterr()
    assert "Cross-fitting" in captured.err and not captured.out


def test_folds_follow_the_way_that_holds_the_modifiers():
    firm, year = np.divmod(np.arange(1000), 20)
    data = study(1000).assign(firm=firm, year=year, size=np.sin(firm), cycle=np.cos(year))
    fit = quick("y ~ t | size", data, cluster=["firm", "year"])
    assert (fit.nuisances["fold"].groupby(firm).nunique() == 1).all()
    crossed = quick("y ~ t | size + cycle", data, cluster=["firm", "year"])
    assert "calibration" not in crossed.heterogeneity().index
    with pytest.raises(OrthostatError, match="wholly new"):
        crossed.sorted_effects()
