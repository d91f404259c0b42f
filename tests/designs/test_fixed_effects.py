"""Effects within fixed effects, against pyfixest and simulated truth."""

import re

import numpy as np
import pandas as pd
import pyfixest
import pytest
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingRegressor

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from tests.helpers import covers, quick
from tests.simulators.fixed_effects import (
    TWO_WAY,
    corner,
    dummy_variables,
    firms,
    regions,
    staggered,
    states,
    unbalanced_panel,
    workers,
)
from tests.simulators.unconfounded import study

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")


def fixest(formula, data, cluster="worker", **keywords):
    vcov = {"CRV1": cluster} if cluster else "hetero"
    demeaner = pyfixest.MapDemeaner(fixef_tol=1e-13)
    return pyfixest.feols(formula, data, vcov=vcov, demeaner=demeaner, **keywords).tidy()


def assert_agree(found, expected):
    assert_allclose(found[["estimate", "std_error"]], expected[["Estimate", "Std. Error"]], rtol=1e-8)


@pytest.mark.parametrize("cluster", ["worker", "firm", None])
@pytest.mark.parametrize("absorb", ["worker", "year + worker", "worker + firm + year", "worker + region^year"])
def test_regress_agrees_with_pyfixest(absorb, cluster):
    data = workers()
    fit = orthostat.regress("y ~ t + x + C(g)", data, absorb=absorb, weights="weight", cluster=cluster or [])
    assert_agree(fit.tidy(), fixest(f"y ~ t + x + C(g) | {absorb}", data, cluster, weights="weight"))


@pytest.mark.parametrize("ways", [["worker", "year"], ["worker", "firm"]])
def test_two_way_errors_are_pyfixests_unless_one_way_gives_more(ways):
    data = workers()
    found = orthostat.regress("y ~ t", data, absorb="worker + year", cluster=ways).tidy()["std_error"].iloc[0]
    each_its_own = pyfixest.ssc(G_df="conventional")
    both = fixest("y ~ t | worker + year", data, "+".join(ways), ssc=each_its_own)["Std. Error"].iloc[0]
    # The same fixed effects count against the degrees of freedom in each way.
    plain = pyfixest.ssc(k_adj=False, G_df="conventional")
    errors = [
        fixest("y ~ t | worker + year", data, way, ssc=plain)["Std. Error"].iloc[0] for way in ["+".join(ways), *ways]
    ]
    assert found == pytest.approx(both * max(errors) / errors[0], rel=1e-8)


def test_regress_drops_and_names_what_the_fixed_effects_absorb():
    data = workers().assign(both=lambda d: d.x + d.year)
    with pytest.warns(OrthostatWarning, match="Dropped 'region', 'both'"):
        fit = orthostat.regress("y ~ region + t + x + both", data, absorb="worker + year")
    assert_agree(fit.tidy(), fixest("y ~ t + x | worker + year", data))
    with pytest.raises(OrthostatError, match="No term varies within 'worker'"):
        orthostat.regress("y ~ region", data, absorb="worker")


def test_regress_predicts_with_the_fixed_effects_at_their_mean():
    data = workers()
    fit = orthostat.regress("y ~ x", data, absorb="worker + year")
    slope = fit.tidy().iloc[0]
    found = fit.predict_interval(pd.DataFrame({"x": [data.x.mean() + 2]})).iloc[0]
    assert found["estimate"] == pytest.approx(data.y.mean() + 2 * slope["estimate"])
    assert found["std_error"] == pytest.approx(2 * slope["std_error"])


@pytest.mark.parametrize("keywords", [{"p": 3}, {"target": "boost"}, {"missing": "model"}, {"formula": "y ~ t | x"}])
def test_regress_with_absorb_is_only_least_squares(keywords):
    with pytest.raises(OrthostatError, match="`absorb`"):
        orthostat.regress(**{"formula": "y ~ t", "data": workers(), "absorb": "worker"} | keywords)


@pytest.mark.parametrize(
    ("formula", "keywords", "regression"),
    [
        ("y ~ t", {"seed": 1}, "y ~ t"),
        ("y ~ t", {"seed": 2, "repeats": 2}, "y ~ t"),
        ("y ~ t | 1 | x + C(g)", {"learner": "linear"}, "y ~ t + x + C(g)"),
        ("y ~ C(g)", {"baseline": "a"}, "y ~ C(g)"),
        ("y ~ C(g) | 1 | x", {"baseline": "a", "learner": "linear"}, "y ~ C(g) + x"),
    ],
)
def test_with_nothing_to_learn_the_average_is_the_regressions(formula, keywords, regression):
    data = workers()
    fit = orthostat.cate(formula, data, absorb="worker + year", weights="weight", **keywords)
    expected = fixest(f"{regression} | worker + year", data, weights="weight")
    assert_agree(fit.ate(), expected[: len(fit.ate())])
    assert "Cross-fitting" not in fit.summary().facts


def test_an_instrument_gives_two_stage_least_squares():
    data = workers()
    fit = quick("y ~ t | 1 | x", data, absorb="worker + year", instrument=["z", "g"], weights="weight")
    data = data.assign(b=1.0 * (data.g == "b"), c=1.0 * (data.g == "c"))
    expected = fixest("y ~ x | worker + year | t ~ z + b + c", data, weights="weight")
    assert_agree(fit.ate(), expected.loc[["t"]])


def test_an_instrument_that_adds_nothing_is_dropped_and_named():
    data = workers().assign(again=lambda d: d.z + d.year)
    alone = orthostat.cate("y ~ t", data, absorb="worker + year", instrument="z")
    with pytest.warns(OrthostatWarning, match="Dropped the instrument 'again'"):
        both = orthostat.cate("y ~ t", data, absorb="worker + year", instrument=["z", "again"])
    assert both.first_stage_f == pytest.approx(alone.first_stage_f)
    first_stage = fixest("t ~ z | worker + year", data)
    assert alone.first_stage_f == pytest.approx(first_stage["t value"].iloc[0] ** 2, rel=0.02)
    with pytest.raises(OrthostatError, match="instrument does not vary within"):
        orthostat.cate("y ~ t", data, absorb="worker", instrument="region")


@pytest.mark.parametrize("target", ["linear", "auto"])
def test_groups_and_predictions_are_the_regressions_interactions(target):
    data = regions()
    fit = quick("y ~ t | region | x", data, absorb="i + year", target=target)
    data = data.assign(first=data.t * (1 - data.region), second=data.t * data.region)
    expected = fixest("y ~ first + second + x | i + year", data, "i")[:2]
    assert_agree(fit.gate("region"), expected)
    found = fit.predict_interval(pd.DataFrame({"region": [0, 1]}))
    # The default class shrinks a little, and its intervals add its own uncertainty about the shape.
    tolerance = 1e-8 if target == "linear" else 0.02
    assert_allclose(found["estimate"], expected["Estimate"], atol=tolerance)
    ratios = found["std_error"].to_numpy() / expected["Std. Error"].to_numpy()
    assert (ratios > 0.999).all()
    assert target == "auto" or (ratios < 1.001).all()


def test_a_modifier_that_changes_over_time_gets_the_regressions_slope_in_each_arm():
    data = workers()
    fit = quick("y ~ C(g) | x", data, absorb="worker + year", baseline="a")
    arms = {arm: 1.0 * (data.g == arm) for arm in "bc"}
    data = data.assign(**arms, bx=arms["b"] * data.x, cx=arms["c"] * data.x)
    expected = fixest("y ~ b + bx + c + cx + x | worker + year", data)[:4]
    assert_agree(fit.tidy(), expected)
    at_zero = fit.predict_interval(pd.DataFrame({"x": [0.0]}))
    assert_allclose(at_zero[["estimate", "std_error"]], expected[["Estimate", "Std. Error"]][::2], rtol=2e-3)


def test_the_default_learner_leaves_the_groups_unbiased():
    groups = orthostat.cate("y ~ t | region | x", regions(), absorb="i + year").gate("region")
    assert covers(groups.iloc[0], 0) and covers(groups.iloc[1], 2)


@pytest.mark.parametrize("classes", ["linear", "auto"])
def test_a_group_in_which_no_one_is_treated_gets_no_estimate(classes):
    data = regions(shares=(0.3, 0.7, 0))
    fit = orthostat.cate("y ~ t | C(region) | x", data, absorb="i + year", target=classes, learner=classes)
    with pytest.warns(OrthostatWarning, match="No effect can be estimated for 2"):
        groups = fit.gate("region")
    new = pd.DataFrame({"region": [0, 1, 2]})
    with pytest.warns(OrthostatWarning, match="1 rows get NaN"):
        intervals = fit.predict_interval(new)
    with pytest.warns(OrthostatWarning, match="1 rows get NaN"):
        assert fit.predict(new).isna().tolist() == [False, False, True]
    for table in (groups, intervals, fit.blp()):
        assert covers(table.iloc[0], 0) and covers(table.iloc[1], 2)
        assert np.isnan(table.iloc[2]["estimate"])
    assert "nan" not in str(fit.summary())


@pytest.mark.parametrize("learner", ["auto", HistGradientBoostingRegressor(max_iter=40, max_leaf_nodes=6)])
def test_two_periods_are_enough_for_a_flexible_confounder(learner):
    fit = orthostat.cate("y ~ t | 1 | a + b", corner(), absorb="i", learner=learner)
    assert covers(fit.ate().iloc[0], 1)


def test_an_instrument_gets_flexible_controls_too():
    data = corner()
    assert covers(orthostat.cate("y ~ t | 1 | a + b", data, absorb="i", instrument="z").ate().iloc[0], 1)
    assert not covers(quick("y ~ t | 1 | a + b", data, absorb="i", instrument="z").ate().iloc[0], 1)


def test_linear_controls_are_checked_against_flexible_ones():
    assert quick("y ~ t | 1 | a + b", corner(), absorb="i").diagnostics().loc["linear_controls", "status"] == "fail"
    assert quick("y ~ t | 1 | x", regions(), absorb="i + year").diagnostics().loc["linear_controls", "status"] == "ok"


def test_fixed_effects_hold_with_nonlinear_confounding_and_varying_effects():
    data = firms(bend=0.5)
    fit = orthostat.cate("y ~ t | v | x", data, absorb="firm + year")
    assert covers(fit.blp().loc["Intercept"], 1) and covers(fit.blp().loc["v"], 1)
    assert np.mean((fit.predict() - 1 - data.v) ** 2) < 0.02
    assert "within levels of 'firm', 'year'" in fit.summary().facts["Estimand"]


def test_a_thin_period_adds_no_bias():
    gaps = []
    for seed in range(4):
        data = unbalanced_panel(np.random.default_rng(seed), count=250, years=5)
        estimate, std_error = dummy_variables(data, controls="w")
        gaps.append((TWO_WAY.fit(data, learner="auto").ate()["estimate"].iloc[0] - estimate) / std_error)
    assert abs(np.mean(gaps)) < 0.3


def test_sorted_effects_are_not_diluted_by_fixed_effects():
    data = study(6000).assign(firm=np.arange(6000) // 2)
    groups = quick("y ~ t | x | w", data, absorb="firm").sorted_effects()
    assert covers(groups.iloc[0], 1 - 1.4) and covers(groups.iloc[-1], 1 + 1.4)


@pytest.mark.parametrize(
    ("formula", "absorb"),
    [
        ("y ~ t", "state[year] + year"),
        ("y ~ t", "state + year + state[year]"),
        ("y ~ t | 1 | C(state):year", "state + year"),
    ],
)
def test_a_trend_for_each_state_is_absorbed(formula, absorb):
    data = staggered(dates=[10, 99], growth=0)
    data["y"] += 0.1 * data.year * (data.state % 2 == 0)
    fit = orthostat.cate(formula, data, absorb=absorb)
    trends = pd.get_dummies(data.state, prefix="trend", drop_first=True).mul(data.year, axis=0)
    expected = fixest(f"y ~ t + {' + '.join(trends)} | state + year", data.join(trends), "state").iloc[0]
    # Trends that lie within clusters use up no degrees of freedom, but pyfixest counts them as terms.
    spare = len(data) - 1 - data.year.nunique()
    assert fit.ate()["estimate"].iloc[0] == pytest.approx(expected["Estimate"], rel=1e-8)
    assert fit.ate()["std_error"].iloc[0] == pytest.approx(
        expected["Std. Error"] * np.sqrt(1 - trends.shape[1] / spare)
    )
    assert "state[year]" in fit.summary().facts["Fixed effects"]


def test_a_treatment_that_the_rest_determine_is_refused():
    data = workers()
    with pytest.raises(OrthostatError, match="does not vary within 'worker'"):
        orthostat.cate("y ~ region | x", data, absorb="worker")
    with pytest.raises(OrthostatError, match=r"\('c vs a'\) does not vary"):
        orthostat.cate(
            "y ~ g", data.assign(g=data.g.replace("c", "b").mask(data.region == 0, "c")), absorb="worker", baseline="a"
        )
    for learner in ("linear", "auto"):
        with pytest.raises(OrthostatError, match="determine the treatment"):
            orthostat.cate("y ~ t | 1 | x", data.assign(t=data.x + data.region), absorb="worker", learner=learner)


def test_the_average_is_named_as_variance_weighted():
    fit = orthostat.cate("y ~ t", regions(), absorb="i + year")
    assert "variance-weighted" in str(fit.summary())
    assert "variance-weighted" in orthostat.table([fit]).as_latex()
    assert fit.ate("variance-weighted").equals(fit.ate()) and fit.ate("overlap").equals(fit.ate())
    with pytest.raises(OrthostatError, match="Leave out `population`"):
        fit.ate("all")


def test_the_negative_weight_is_that_of_the_textbook_example():
    """Of two groups treated from periods 2 and 3, the earlier one's third period gets a weight of -1/2."""
    data = staggered(dates=[1, 2], years=3)
    with pytest.raises(OrthostatError, match=r"add to 0\.50"):
        orthostat.cate("y ~ t", data, absorb="state + year")
    # In another order, treatment does not stay on, so there is no other design to point to.
    check = orthostat.cate("y ~ t", data.assign(year=(data.year + 1) % 3), absorb="state + year").diagnostics(
        refit=False
    )
    assert check.loc["negative_weights", "value"] == pytest.approx(0.5)
    assert check.loc["negative_weights", "status"] == "warn"


def test_staggered_adoption_is_sent_to_did():
    data = staggered().assign(weight=2)
    with pytest.raises(OrthostatError) as refusal:
        orthostat.cate("y ~ t", data, absorb="year + state", weights="weight")
    assert 'orthostat.did("y ~ t", data, unit="state", time="year", weights="weight")' in str(refusal.value)
    printed = re.search(r"orthostat\.did\(.*?\)", str(refusal.value))[0]
    # Until the last cohort adopts, the three earlier ones are treated for 12, 8 and 4 years.
    assert covers(eval(printed).ate().iloc[0], 1 + 0.2 * np.mean([*range(12), *range(8), *range(4)]))
    with pytest.raises(OrthostatError, match='group="state"'):
        orthostat.cate("y ~ t", pd.concat([data, data]), absorb="state + year")
    with pytest.raises(OrthostatError, match=r"orthostat\.did"):
        orthostat.cate("y ~ t", data.assign(year=data.year.map("round {}".format)), absorb="state + year")
    with pytest.raises(OrthostatError, match=r"Only one level of 'state'.*orthostat\.did"):
        orthostat.cate("y ~ t", data.assign(t=data.t * (data.state == 0)), absorb="state + year")
    assert_agree(
        orthostat.regress("y ~ t", data, absorb="state + year").tidy(), fixest("y ~ t | state + year", data, "state")
    )


@pytest.mark.parametrize(
    ("formula", "absorb"),
    [
        ("y ~ t", "state + yr^quarter"),
        ("y ~ t", "quarter + yr + a^b"),
        ("y ~ t | 1 | C(year)", "state"),
        ("y ~ t | 1 | C(state):year", "state + year"),
        ("y ~ dose", "state + year"),
        ("y ~ legal", "state + year"),
    ],
)
def test_every_guise_of_staggered_adoption_gets_a_did_call_that_runs(formula, absorb):
    data = staggered().eval("yr = year // 4").eval("quarter = year % 4").eval("a = state // 5").eval("b = state % 5")
    data = data.assign(dose=data.t * (1 + data.b), legal=1 - data.t)
    with pytest.raises(OrthostatError, match="at different dates") as refusal:
        orthostat.cate(formula, data, absorb=absorb)
    printed = re.search(r"Use (.*)\. For the plain", str(refusal.value))[1]
    expected = orthostat.did("y ~ t", data, unit="state", time="year").ate()["estimate"].iloc[0]
    assert eval(printed).ate()["estimate"].iloc[0] == pytest.approx(expected)


def test_one_date_is_not_staggered_where_periods_are_labels():
    data = regions()
    labelled = data.assign(year=data.year.map(dict(enumerate(["Jan", "Feb", "Mar", "Apr", "May", "Jun"]))))
    assert_agree(orthostat.cate("y ~ t", labelled, absorb="i + year").ate(), fixest("y ~ t | i + year", data, "i"))


def test_no_effect_is_predicted_where_treatment_never_varies():
    fit = orthostat.cate("y ~ t | year", regions(), absorb="i + year", learner="linear", target="sieve")
    with pytest.warns(OrthostatWarning, match="3 rows get NaN"):
        assert fit.predict(pd.DataFrame({"year": range(6)})).isna().tolist() == [True] * 3 + [False] * 3


def test_staggered_adoption_with_no_negative_weight_is_estimated():
    fit = orthostat.cate("y ~ t", staggered(dates=[9, 11, 99, 99], growth=0), absorb="state + year")
    assert covers(fit.ate().iloc[0], 1)
    assert fit.diagnostics(refit=False).loc["negative_weights", "status"] == "ok"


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
