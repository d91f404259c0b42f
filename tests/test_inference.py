import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import covers, quick, study
from numpy.testing import assert_allclose
from scipy import stats

import orthostat
from orthostat import OrthostatError, OrthostatWarning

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


def test_noise_covariates_do_not_hurt_a_trial():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1000, 20))).add_prefix("x").assign(t=np.arange(1000) % 2)
    data["y"] = data.t + rng.normal(size=1000)
    fit = orthostat.cate("y ~ t | 1 | .", data)
    assert fit.nuisances["propensity[t = 1]"].between(0.4, 0.6).mean() > 0.99
    assert fit.ate()["std_error"].iloc[0] < 1.01 * orthostat.cate("y ~ t", data).ate()["std_error"].iloc[0]


def test_a_rare_arm_with_known_propensity_raises_no_alarm():
    data = study(5000).assign(t=1 * (np.arange(5000) % 50 == 0))
    for known in (0.02, {0: 0.98, 1: 0.02}, "chance"):
        fit = quick("y ~ t | x", data.assign(chance=0.02), propensity=known)
        assert (
            fit.diagnostics(refit=False).loc["overlap", "status"] == "ok"
            and (fit.nuisances["propensity[t = 1]"] == 0.02).all()
        )


def test_each_arm_has_a_labelled_contrast():
    data = study(900).assign(t=np.array(["control", "up", "down"])[np.arange(900) % 3])
    data["y"] = data.z + data.t.map({"control": 0, "up": 5, "down": -5})
    fit = orthostat.cate("y ~ t | x + g", data)
    for population in ("all", "treated", "untreated", "overlap"):
        table = fit.ate(population)
        assert covers(table.loc["up vs control"], 5) and covers(table.loc["down vs control"], -5)
    assert (
        fit.gate("g").shape[0] == 6
        and fit.heterogeneity().index[0] == "overall"
        and len(fit.predict_interval(data[:3])) == 6
    )
    assert len(fit.sorted_effects()) == 10 and len(fit.sensitivity()) == 2 and len(fit.gate("g", differences=True)) == 6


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


def test_groups_and_their_differences(default_fit, setup_f):
    groups, differences = default_fit.gate("X1"), default_fit.gate("X1", differences=True)
    truth = setup_f.tau.groupby(pd.qcut(setup_f.X1, 4)).mean()
    assert list(groups["rows"]) == [500] * 4 and all(
        covers(row, value) for (_, row), value in zip(groups.iterrows(), truth)
    )
    assert differences["estimate"].iloc[2] == pytest.approx(groups["estimate"].iloc[3] - groups["estimate"].iloc[0])
    assert (differences["p_adjusted"] >= differences["p_value"]).all()
    assert (differences["p_adjusted"] <= 6 * differences["p_value"] + 0.01).all()
    assert_allclose(default_fit.gate(pd.qcut(setup_f.X1, 4))["estimate"], groups["estimate"])
    assert list(default_fit.blp("X1 + I(X2 > 0)").index) == ["Intercept", "X1", "I(X2 > 0)"]


def test_romano_wolf_is_sidak_for_independent_groups():
    data = study(3000).assign(y=lambda d: d.z + 0.1 * d.t)
    table = quick("y ~ t | g", data).gate("g").sort_values("p_value")
    assert table["p_adjusted"].iloc[0] == pytest.approx(1 - (1 - table["p_value"].iloc[0]) ** 3, abs=0.01)


def test_groups_that_cannot_be_estimated_say_so(data):
    fit = quick("y ~ t | x | w", data.assign(site=np.where((data.t == 1) & (data.index < 12), "lonely", "main")))
    with pytest.warns(OrthostatWarning, match="lonely"):
        assert fit.gate("site")["estimate"].isna().tolist() == [True, False]
    with pytest.raises(OrthostatError, match="before treatment"):
        fit.gate("y")
    with pytest.warns(OrthostatWarning, match="'w' predicts treatment"):
        quick("y ~ t | x", data).gate("w", quantiles=2)


def test_real_heterogeneity_is_found_and_ranked(default_fit):
    tests, groups = default_fit.heterogeneity(), default_fit.sorted_effects()
    assert (tests.loc[["overall", "calibration", "autoc", "qini", "modifier X1"], "p_value"] < 0.01).all()
    assert groups["estimate"].iloc[-1] - groups["estimate"].iloc[0] > 0.5
    assert default_fit.sorted_effects(difference=True)["p_value"].iloc[0] < 0.01
    assert default_fit.who_benefits()["estimate"].idxmax() == "X1"
    toc, qini = default_fit.ranking_curve("toc"), default_fit.ranking_curve("qini")
    assert_allclose(qini["estimate"], toc["estimate"] * toc.index, atol=1e-12)
    assert qini["estimate"].mean() == pytest.approx(tests.loc["qini", "estimate"], rel=0.1)


def test_a_constant_effect_is_rejected_about_one_time_in_twenty():
    rejections = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(400, 10))).add_prefix("x").assign(t=np.arange(400) % 2)
        tests = quick(
            "y ~ t | .", data.assign(y=data.t + rng.normal(size=400)), propensity=0.5, folds=2
        ).heterogeneity()
        rejections.append(tests.loc[["overall", "calibration", "autoc"], "p_value"] < 0.05)
        assert (tests["p_value"][tests["estimate"] < 0] > 0.5).all()
    assert 0.02 < np.mean(rejections) < 0.08


def test_joint_bands_are_wider_and_match_scheffe(data):
    fit, grid = quick("y ~ t | x | w", data), pd.DataFrame({"x": np.tan(np.linspace(-1.55, 1.55, 200))})
    band = fit.predict_interval(grid, joint=True)
    assert_allclose(
        (band["conf_high"] - band["estimate"]) / band["std_error"], np.sqrt(stats.chi2.ppf(0.95, 2)), rtol=0.03
    )
    band = quick("y ~ t | x | w", data, target="sieve").predict_interval(data, joint=True)
    assert (1 + data.x).between(band["conf_low"], band["conf_high"]).mean() > 0.99
    curve = fit.effect_curve("x")
    assert pd.Series(1 + curve.index, curve.index).between(curve["conf_low"], curve["conf_high"]).all()
    for target in ("auto", "boost"):
        band = quick("y ~ t | x | w", data, target=target).predict_interval(joint=True)
        assert ((band["conf_high"] - band["estimate"]) / band["std_error"]).between(2.2, 4).all()


def test_sensitivity_is_cinelli_and_hazletts_for_a_linear_model():
    data = study(4000).assign(t=lambda d: d.w + d.z)
    data["y"] = 0.2 * data.t + data.w + data.x
    ols = sm.OLS(data.y, sm.add_constant(data[["t", "w"]])).fit()
    f_squared = ols.tvalues["t"] ** 2 / ols.df_resid
    row = quick("y ~ t | 1 | w", data).sensitivity(outcome_share=0.1, treatment_share=0.2).iloc[0]
    assert row["robustness_value"] == pytest.approx((np.sqrt(f_squared**2 + 4 * f_squared) - f_squared) / 2, rel=0.02)
    assert row["estimate"] - row["bound_low"] == pytest.approx(
        ols.bse["t"] * np.sqrt(ols.df_resid * 0.1 * 0.2 / 0.8), rel=0.01
    )


def test_a_benchmark_measures_a_covariates_strength():
    table = quick("y ~ t | x | w + z", study(3000)).sensitivity(["w", "z"])
    assert table.loc["like w", "outcome_share"] > 0.5 and table.loc["like z", "outcome_share"] < 0.01
    assert table.loc["like w", "treatment_share"] == pytest.approx(0.09, abs=0.04)


def test_an_effect_is_carried_to_another_population():
    data = study(4000)
    fit, other = orthostat.cate("y ~ t | x | w", data), study(3000, 1)[["x", "w"]] + 0.6
    assert covers(row := fit.ate(population=other).iloc[0], 1.6) and row["std_error"] < 0.08
    with pytest.raises(OrthostatError, match="do not overlap"):
        fit.ate(population=other + 8)


def test_methods_that_do_not_apply_say_what_to_use(data):
    with pytest.raises(OrthostatError, match="needs effect modifiers"):
        quick("y ~ t | 1 | w", data).heterogeneity()
    with pytest.raises(OrthostatError, match="`cate`"):
        orthostat.regress("y ~ x", data).ate()
    with pytest.raises(OrthostatError, match="'all', 'overlap'"):
        quick("y ~ z | x", data).ate("treated")
