import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import orthostat
from orthostat import OrthostatWarning
from tests.helpers import covers, quick
from tests.simulators.instrument import encouragement
from tests.simulators.unconfounded import study


@pytest.mark.parametrize("one_sided", [False, True])
def test_an_instrument_gives_the_compliers_effect(one_sided):
    data = encouragement(one_sided=one_sided)
    fit = orthostat.cate("y ~ t | x | w", data, instrument="z")
    assert covers(fit.ate().iloc[0], 1) and covers(fit.blp().loc["x"], 1)
    assert np.mean((fit.predict() - 1 - data.x) ** 2) < 0.08 and fit.heterogeneity()["p_value"].iloc[0] < 0.001
    assert_allclose(fit.anderson_rubin().iloc[0], fit.ate()[["conf_low", "conf_high"]].iloc[0], atol=0.02)
    assert "among compliers" in " ".join(str(fit.summary()).split())


def test_without_covariates_it_is_the_wald_ratio():
    data = encouragement()
    means = data.groupby("z").mean().diff().iloc[1]
    fit = orthostat.cate("y ~ t", data, instrument="z")
    assert fit.ate()["estimate"].iloc[0] == pytest.approx(means.y / means.t)
    assert fit.first_stage_f == pytest.approx(smf.ols("t ~ z", data).fit(cov_type="HC1").tvalues["z"] ** 2, rel=0.001)


def test_several_instruments_for_a_dose():
    rng = np.random.default_rng(0)
    a, b, w, u, e = rng.normal(size=(5, 3000))
    data = pd.DataFrame({"a": a + w, "b": b, "w": w, "t": 0.5 * a + 0.3 * b + np.sin(w) + u})
    fit = orthostat.cate("y ~ t | 1 | w", data.assign(y=2 * data.t + w**2 + 2 * u + e), instrument=["a", "b"])
    ((low, high),) = fit.anderson_rubin().to_numpy()
    assert covers(fit.ate().iloc[0], 2) and low < 2 < high < low + 0.5


def test_a_noise_instrument_is_not_identified(tmp_path):
    data = encouragement(1000).assign(z=np.arange(1000) % 2)
    with pytest.warns(OrthostatWarning, match="not identified"):
        fit = orthostat.cate("y ~ t | x | w", data, instrument="z")
    assert list(fit.ate()[["conf_low", "conf_high"]].iloc[0]) == [-np.inf, np.inf]
    assert "not identified" in fit.summary() and "not identified" in fit.report(tmp_path / "r.html").read_text("utf-8")


def test_a_factor_can_be_an_instrument():
    data = study(3000).assign(dose=lambda d: d.g.map({"a": 0, "b": 1, "c": -1}) + d.z)
    assert covers(
        quick("y ~ dose | 1 | x", data.assign(y=2 * data.dose + data.z + data.w), instrument="g").ate().iloc[0], 2
    )
