import numpy as np
import pytest

import orthostat
from orthostat import OrthostatError
from tests.helpers import covers
from tests.simulators.did import panel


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
