import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import covers, quick
from numpy.testing import assert_allclose

import orthostat
from orthostat import OrthostatError, OrthostatWarning


def encouragement(n=4000, seed=0, one_sided=False):
    """Compliers' effect is 1 + x. Those who always take the treatment differ from the rest."""
    rng = np.random.default_rng(seed)
    x, w, kind = rng.normal(size=n), rng.normal(size=n), rng.random(n)
    z = 1 * (rng.random(n) < 1 / (1 + np.exp(-0.5 * w)))
    always = (kind < 0.2) & (not one_sided)
    t = 1 * (always | ((kind > 0.4) & (z == 1)))
    return pd.DataFrame(
        {"y": t * (1 + x + 3 * always) + w - 2 * kind + rng.normal(size=n), "t": t, "z": z, "x": x, "w": w}
    )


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


def firms(seed=0, bend=0.0):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(2000), 4)
    quality = rng.normal(size=500)[firm]
    x, v = quality + rng.normal(size=2000), rng.normal(size=2000)
    t = quality + 0.3 * year + x + bend * x**2 + rng.normal(size=2000)
    y = t * (1 + v) + 3 * quality + year**2 + x + 2 * bend * x**2 + rng.normal(size=2000)
    return pd.DataFrame({"y": y, "t": t, "x": x, "v": v, "firm": firm, "year": year}).sample(frac=0.9, random_state=0)


def test_fixed_effects_with_linear_learners_are_two_way_least_squares():
    data = firms().assign(y=lambda d: d.y - d.t * d.v)
    expected = smf.ols("y ~ t + x + C(firm) + C(year)", data).fit()
    row = quick("y ~ t | 1 | x", data, absorb="firm + year").ate().iloc[0]
    assert row["estimate"] == pytest.approx(expected.params["t"], abs=0.2 * expected.bse["t"])
    assert row["std_error"] == pytest.approx(expected.bse["t"], rel=0.12)


def test_fixed_effects_hold_with_nonlinear_confounding_and_varying_effects():
    data = firms(bend=0.5)
    fit = orthostat.cate("y ~ t | v | x", data, absorb="firm + year")
    assert covers(fit.blp().loc["Intercept"], 1) and covers(fit.blp().loc["v"], 1)
    assert np.mean((fit.predict() - 1 - data.v) ** 2) < 0.02
    assert "within levels of 'firm', 'year'" in fit.summary().facts["Estimand"]
    with pytest.raises(OrthostatError, match="does not vary within"):
        orthostat.cate("y ~ t | v", data.assign(t=data.firm % 2), absorb="firm")


def panel(n=1500, seed=0, drift=0.0):
    """Trends depend on x, as does adoption. The effect is 1 + x from 2003 on."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    units = pd.DataFrame({"id": range(n), "x": x, "group": 1 * (rng.random(n) < 1 / (1 + np.exp(0.5 - 0.7 * x)))})
    long = units.merge(pd.DataFrame({"year": range(2000, 2005)}), how="cross")
    long["t"] = long.group * (long.year >= 2003)
    trend = (0.5 * long.x + drift * long.group) * (long.year - 2000)
    return long.assign(y=2 * long.group + trend + long.t * (1 + long.x) + rng.normal(size=len(long)))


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
