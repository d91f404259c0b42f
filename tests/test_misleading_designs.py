"""Designs in which a careless fit gives a confident wrong number."""

import numpy as np
import pandas as pd
import pytest
from conftest import covers, quick, study
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from test_designs import panel
from test_general_losses import R_LOSS

import orthostat
from orthostat import OrthostatError, OrthostatWarning


def states(count, size, seed=0):
    """Confounded by the state, with an effect of 1."""
    rng, state = np.random.default_rng(seed), np.arange(count * size) // size
    quality, x = rng.normal(size=count)[state], rng.normal(size=count * size)
    t = 1 * (quality + rng.normal(size=len(x)) > 0)
    return pd.DataFrame({"y": t + 2 * quality + rng.normal(size=len(x)), "t": t, "x": x, "state": state})


@pytest.mark.parametrize("count", [40, 200])
def test_a_factor_within_clusters_must_be_absorbed(count):
    data = states(count, 20)
    with pytest.raises(OrthostatError, match='absorb="state"'):
        quick("y ~ t | x | C(state)", data, cluster="state")
    assert covers(quick("y ~ t | x", data, absorb="state").ate().iloc[0], 1)
    with pytest.raises(OrthostatError, match="does not vary within 'state'"):
        quick("y ~ t | x | C(state)", data.assign(t=data.state % 2))


def test_hand_made_indicators_within_clusters_are_refused_too():
    data = states(30, 20)
    with pytest.raises(OrthostatError, match="indicator columns"):
        quick("y ~ t | x | .", data.join(pd.get_dummies(data.state, prefix="s", drop_first=True)), cluster="state")


@pytest.mark.parametrize("learner", ["linear", "auto"])
def test_small_levels_are_adjusted_for(learner):
    estimates = [quick("y ~ t | 1 | x + C(state)", states(400, 10, seed), learner=learner).ate() for seed in range(3)]
    assert pd.concat(estimates)["estimate"].mean() == pytest.approx(1, abs=0.08)


def test_folds_follow_the_way_that_holds_the_modifiers():
    firm, year = np.divmod(np.arange(1000), 20)
    data = study(1000).assign(firm=firm, year=year, size=np.sin(firm), cycle=np.cos(year))
    fit = quick("y ~ t | size", data, cluster=["firm", "year"])
    assert (fit.nuisances["fold"].groupby(firm).nunique() == 1).all()
    crossed = quick("y ~ t | size + cycle", data, cluster=["firm", "year"])
    assert "calibration" not in crossed.heterogeneity().index
    with pytest.raises(OrthostatError, match="wholly new"):
        crossed.sorted_effects()


def test_a_long_series_cannot_group_a_panels_units():
    data = panel(200)
    with pytest.raises(OrthostatError, match="200 rows"):
        orthostat.did("y ~ t | x", data, unit="id", time="year", learner="linear").gate(data.x > 0)


@pytest.fixture
def stratified():
    """A trial with an effect of 1, in which only the propensity knows the stratum."""
    data = study(3000).assign(chance=lambda d: 1 / (1 + np.exp(-0.6 * d.w)))
    return data.assign(y=data.t + 2 * data.w + data.z)


def test_a_known_propensity_is_used_or_refused(stratified):
    assert covers(
        orthostat.learn(R_LOSS, "y ~ t", stratified, propensity="chance", target="constant").tidy().iloc[0], 1
    )
    with pytest.raises(OrthostatError, match="riesz"):
        quick("y ~ t", stratified, propensity="chance", loss="riesz")


def test_a_propensity_cannot_attach_to_the_wrong_arm(stratified):
    with pytest.raises(OrthostatError, match="dict by arm"):
        quick("y ~ t", stratified, propensity="chance", baseline=1)
    for wrong in ({0: "chance"}, 0.1):
        with pytest.raises(OrthostatError, match="does not fit the data"):
            quick("y ~ t", stratified, propensity=wrong)
    offered = stratified.assign(offer=stratified.t.map({0: "untreated", 1: "treated"}))
    for propensity in ("chance", {"treated": "chance"}):
        assert covers(quick("y ~ t", offered, instrument="offer", propensity=propensity).ate().iloc[0], 1)


def test_no_route_gets_around_a_lack_of_overlap():
    data = study(2000).assign(t=lambda d: 1 * (4 * d.x + d.z > 0))
    for loss in ("dr", "riesz"):
        with pytest.warns(OrthostatWarning, match="cannot support"):
            fit = quick("y ~ t | 1 | x", data, loss=loss)
        with pytest.raises(OrthostatError, match="do not overlap"):
            fit.ate(population=data)


def test_a_dose_that_the_covariates_determine_is_refused(data):
    with pytest.raises(OrthostatError, match="determine the treatment"):
        quick("y ~ dose | x", data.assign(dose=2 * data.x))


def test_a_piecewise_loss_is_not_taken_for_a_square(data):
    def expectile(theta, z, g):
        return np.abs(0.9 - (z["y"] < theta)) * (z["y"] - theta) ** 2

    data["y"] += 100
    exact = minimize_scalar(lambda theta: expectile(theta, data, None).sum(), bracket=(90, 110), tol=1e-10).x
    assert orthostat.learn(expectile, "y ~ 1", data, target="constant").predict().iloc[0] == pytest.approx(
        exact, abs=1e-4
    )
    with pytest.raises(OrthostatError, match="smooth"):
        orthostat.learn(lambda theta, z, g: np.abs(z["y"] - theta), "y ~ 1", data)


def test_sorted_effects_are_not_diluted_by_fixed_effects():
    data = study(6000).assign(firm=np.arange(6000) // 2)
    groups = quick("y ~ t | x | w", data, absorb="firm").sorted_effects()
    assert covers(groups.iloc[0], 1 - 1.4) and covers(groups.iloc[-1], 1 + 1.4)


def test_few_treated_clusters_widen_the_coefficients_too():
    school = np.arange(800) // 20
    fit = quick("y ~ t", study(800).assign(school=school, t=1 * (school < 3)), cluster="school")
    assert_allclose(fit.tidy(), fit.ate())


def test_a_level_of_one_row_has_no_standard_error(data):
    fit = orthostat.regress("y ~ x + lone", data.assign(lone=1 * (data.index == 0)))
    with pytest.warns(OrthostatWarning, match="rests on one row"):
        table, intervals = fit.tidy(), fit.predict_interval()
    assert table["std_error"].isna().tolist() == [False, False, True] and intervals["std_error"].isna().sum() == 1
    assert table["conf_high"].iloc[0] - table["estimate"].iloc[0] < 2.1 * table["std_error"].iloc[0]


def test_the_plugin_loss_owns_up_to_its_nuisances_error(data):
    plugin, robust = (quick("y ~ t | x + z | w", data, loss=loss).tidy() for loss in ("plugin", "dr"))
    assert (plugin["std_error"] >= robust["std_error"]).all()


def test_a_budget_that_cannot_be_used_says_so():
    data = study(2000).assign(y=lambda d: d.t * (1 + 2 * (d.g == "a")) + d.z)
    assert orthostat.policy("y ~ t | g", data, budget=0.45).predict().equals(1 * (data.g == "a").rename("arm"))
    with pytest.warns(OrthostatWarning, match="too large"):
        orthostat.policy("y ~ t | g", data, budget=0.2, target="linear")


def test_an_intercept_cannot_be_removed_and_a_saturated_game_is_refused(data):
    with pytest.raises(OrthostatError, match="intercept"):
        orthostat.regress("y ~ 0 + x", data)
    with pytest.raises(OrthostatError, match="not identified"):
        orthostat.entry_game("I(y > 0) ~ t | g", data)


def test_a_factor_can_be_an_instrument():
    data = study(3000).assign(dose=lambda d: d.g.map({"a": 0, "b": 1, "c": -1}) + d.z)
    assert covers(
        quick("y ~ dose | 1 | x", data.assign(y=2 * data.dose + data.z + data.w), instrument="g").ate().iloc[0], 2
    )
