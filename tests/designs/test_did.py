import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import orthostat
from orthostat import OrthostatError
from tests.helpers import covers
from tests.simulators.case import slope_on_treatment
from tests.simulators.did import ONE_DATE, changes, panel


def test_did_recovers_the_effect_on_the_treated():
    data = panel()
    fit = orthostat.did("y ~ t | x", data.sample(frac=1, random_state=0), unit="id", time="year")
    assert covers(fit.ate().iloc[0], 1 + data.x[data.t == 1].mean()) and covers(fit.blp().loc["x"], 1)
    assert list(fit.placebo().index) == [2000, 2001] and all(covers(row, 0) for _, row in fit.placebo().iterrows())
    assert np.mean((fit.predict() - 1 - data.groupby("id").x.first()) ** 2) < 0.1 and fit.nobs == 1500


def test_did_without_covariates_is_the_double_difference():
    data = panel().query("year in (2002, 2003)")
    expected = data.groupby(["group", "year"]).y.mean() @ [1, -1, -1, 1]
    assert orthostat.did("y ~ t", data, unit="id", time="year").ate()["estimate"].iloc[0] == pytest.approx(expected)


def test_did_flags_diverging_trends():
    fit = orthostat.did("y ~ t | x", panel(drift=0.3), unit="id", time="year", learner="linear")
    assert fit.diagnostics(refit=False).loc["parallel_trends", "status"] == "fail"


@pytest.mark.parametrize(
    ("treated", "message"),
    [
        ("group * (year >= 2002 + id % 2)", "staggered"),
        ("group * (year == 2002)", "switches off"),
        ("group", "first period"),
        ("1 * (year >= 2003)", "never are"),
    ],
)
def test_did_refuses_other_designs(treated, message):
    data = panel(100)
    with pytest.raises(OrthostatError, match=message):
        orthostat.did("y ~ t | x", data.assign(t=data.eval(treated, engine="python")), unit="id", time="year")


def test_a_long_series_cannot_group_a_panels_units():
    data = panel(200)
    with pytest.raises(OrthostatError, match="200 rows"):
        orthostat.did("y ~ t | x", data, unit="id", time="year", learner="linear").gate(data.x > 0)


@pytest.fixture(scope="module")
def gappy_panel():
    """Some units were first seen in 2001."""
    return ONE_DATE.data.query("year > 2000 or id % 5 > 0")


def test_without_covariates_each_period_is_a_double_difference(gappy_panel):
    table = ONE_DATE.fit(gappy_panel, "y ~ t", folds=None).by_period()
    assert list(table.index) == [2000, 2002, 2003]
    expected = pd.DataFrame([slope_on_treatment(changes(gappy_panel, [year])) for year in table.index])
    assert_allclose(table["estimate"], expected[0], rtol=1e-9)
    assert_allclose(table["std_error"], expected[1], rtol=0.002)


def doubly_robust_change(units):
    """Sant'Anna and Zhao's score for the effect on the treated, cross-fitted: the estimate and its standard error."""
    residual = pd.Series(np.nan, units.index)
    odds = pd.Series(np.nan, units.index)
    for fold, held_out in units.groupby("fold"):
        others = units[units.fold != fold]
        residual[held_out.index] = held_out.y - smf.ols("y ~ x + w", others[others.t == 0]).fit().predict(held_out)
        chance = smf.logit("t ~ x + w", others).fit(disp=0).predict(held_out)
        odds[held_out.index] = chance / (1 - chance)
    scores = (units.t - (1 - units.t) * odds) * residual
    estimate = scores.sum() / units.t.sum()
    return estimate, (scores - estimate * units.t).sem() / units.t.mean()


def test_with_covariates_each_period_is_doubly_robust(gappy_panel):
    fit = ONE_DATE.fit(gappy_panel, weights=None, cluster=None)
    table = fit.by_period()
    expected = pd.DataFrame([doubly_robust_change(changes(gappy_panel, [year])) for year in table.index])
    assert_allclose(table["estimate"], expected[0], rtol=1e-6)
    assert_allclose(table["std_error"], expected[1], rtol=1e-6)
    assert table.loc[2002:, "estimate"].mean() == pytest.approx(fit.ate()["estimate"].iloc[0])


def test_the_default_finds_each_periods_effect():
    table = ONE_DATE.default_fit.by_period()
    for year, truth in {2000: 0, 2002: 1.3, 2003: 2.6}.items():
        assert covers(table.loc[year], truth)
