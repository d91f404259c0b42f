import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import orthostat
from tests.helpers import quick
from tests.simulators.unconfounded import study

TIDY = ["estimate", "std_error", "p_value", "conf_low", "conf_high"]


def tables(fit):
    return [fit.ate(), fit.ate("treated"), fit.blp(), fit.gate("g"), fit.tidy(), fit.predict_interval(study(5))]


def test_copies_within_clusters_add_no_information():
    rows = study(50).assign(school=range(50), fold=np.arange(50) % 5)
    copies = quick("y ~ t | x", rows.loc[np.repeat(range(50), 20)], cluster="school", folds="fold")
    for clustered, plain in zip(tables(copies), tables(quick("y ~ t | x", rows, folds="fold"))):
        assert_allclose(clustered["std_error"], plain["std_error"], rtol=0.03)


def test_few_clusters_use_the_t_distribution():
    school = np.arange(400) // 50
    row = orthostat.cate("y ~ t", study(400).assign(school=school, t=school % 2), cluster="school").ate().iloc[0]
    assert (row["conf_high"] - row["estimate"]) / row["std_error"] == pytest.approx(stats.t.ppf(0.975, 7))


def test_two_way_clusters_match_statsmodels():
    rng = np.random.default_rng(0)
    firm, year = rng.integers(0, 40, 2000), rng.integers(0, 30, 2000)
    x = rng.normal(size=40)[firm] + rng.normal(size=30)[year]
    data = pd.DataFrame(
        {"y": x + rng.normal(size=40)[firm] + rng.normal(size=30)[year], "x": x, "firm": firm, "year": year}
    )
    expected = sm.OLS(data.y, sm.add_constant(x)).fit(
        cov_type="cluster", cov_kwds={"groups": np.column_stack([firm, year])}
    )
    assert_allclose(
        orthostat.regress("y ~ x", data, cluster=["firm", "year"]).tidy()["std_error"], expected.bse, rtol=1e-8
    )


def test_weight_scale_zero_weights_and_singleton_clusters_change_nothing(data):
    data = data.assign(weight=np.exp(0.5 * data.z), person=range(600))
    padded = pd.concat([study(40, 1).assign(weight=0.0, y=np.nan), data.assign(weight=1000 * data.weight)])
    base = orthostat.cate("y ~ t | x + g | w", data, weights="weight")
    for other in (
        orthostat.cate("y ~ t | x + g | w", frame, weights="weight", cluster=by)
        for frame, by in [(padded, None), (data, "person")]
    ):
        for left, right in zip(tables(base), tables(other)):
            assert_allclose(left[TIDY], right[TIDY], rtol=1e-6, atol=1e-9)


def test_weights_act_like_copies(data):
    data = data.assign(weight=np.arange(600) % 4 + 1, fold=np.arange(600) % 3)
    weighted = quick("y ~ t | x | w", data, weights="weight", folds="fold")
    for left, right in zip(
        tables(weighted), tables(quick("y ~ t | x | w", data.loc[data.index.repeat(data.weight)], folds="fold"))
    ):
        assert_allclose(left["estimate"], right["estimate"], rtol=1e-7)


def test_intervals_cover_under_confounding_with_clusters_and_weights():
    hits = []
    for seed in range(120):
        data, school = study(600, seed), np.arange(600) // 15
        shock = np.random.default_rng(seed).normal(size=40)[school]
        data = data.assign(y=data.y + shock * data.t, school=school, weight=np.exp(0.4 * data.z))
        fit = quick("y ~ t | x | w", data, cluster="school", weights="weight")
        table = pd.concat([fit.ate(), fit.blp(), fit.gate("g")])
        hits.append((table["conf_low"] < 1) & (table["conf_high"] > 1))
    assert 0.925 < np.mean(hits) < 0.975


def test_few_treated_clusters_widen_the_coefficients_too():
    school = np.arange(800) // 20
    fit = quick("y ~ t", study(800).assign(school=school, t=1 * (school < 3)), cluster="school")
    assert_allclose(fit.tidy(), fit.ate())
