"""Trials: the textbook's formulas within strata, Lin's regression, and a trial's tables."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from typer.testing import CliRunner

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from orthostat.cli import app
from orthostat.designs.trial.adjustment import interacted
from orthostat.designs.trial.evidence import pooled_design
from tests.helpers import covers, quick
from tests.simulators.trial import assign, blocked, lin, neyman
from tests.simulators.unconfounded import study

ANSWER = ["estimate", "std_error"]
dropping = pytest.mark.filterwarnings("ignore:.*Dropped:orthostat.OrthostatWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def answer(data, formula="y ~ t", **keywords):
    return orthostat.cate(formula, data, **{"strata": "block"} | keywords).ate()[ANSWER].iloc[0].to_numpy()


def differences(data):
    means = data.groupby(["block", "t"]).y.mean().unstack()
    return means[1] - means[0]


@pytest.mark.parametrize("seed", range(3))
def test_blocks_give_neymans_formulas(rng, seed):
    data = blocked(rng, [10, 14, 30, 200])
    assert_allclose(answer(data, seed=seed), neyman(data))


def test_folds_that_split_blocks_change_nothing(rng):
    data = blocked(rng, [4] * 30)
    assert_allclose(answer(data, folds=rng.integers(2, size=120)), answer(data))


def test_pairs_give_the_paired_t_test(rng):
    data = blocked(rng, [2] * 12)
    expected = stats.ttest_1samp(differences(data), 0)
    found = orthostat.cate("y ~ t", data, strata="block").ate().iloc[0]
    assert_allclose(found[["p_value", "df"]], [expected.pvalue, 11])
    assert_allclose(found[["conf_low", "conf_high"]], expected.confidence_interval())


def test_a_mixture_adds_the_two_variances(rng):
    pairs = blocked(rng, [2] * 15)
    large = blocked(rng, [20, 50], effect=4).assign(block=lambda d: d.block + 100)
    estimate, std_error = neyman(large)
    expected = (
        0.3 * differences(pairs).mean() + 0.7 * estimate,
        np.hypot(0.3 * differences(pairs).sem(), 0.7 * std_error),
    )
    assert_allclose(answer(pd.concat([pairs, large])), expected)


def test_several_columns_are_crossed_and_clusters_count_once(rng):
    data = blocked(rng, [12] * 6).rename_axis("village").reset_index()
    split = data.assign(a=data.block // 2, b=data.block % 2).loc[data.index.repeat(3)]
    assert_allclose(answer(split, strata=["a", "b"], cluster="village"), neyman(data))


def test_clustering_by_the_pair_changes_nothing(rng):
    data = blocked(rng, [2] * 20)
    assert_allclose(answer(data, cluster="block"), answer(data))


@pytest.mark.parametrize("sizes", [[3] * 20 + [5] * 10, [2] + [10] * 8], ids=["lone units", "one pair"])
def test_the_variance_is_unbiased_over_assignments(rng, sizes):
    estimates, std_errors = np.array([answer(blocked(rng, sizes, spread=0)) for _ in range(50)]).T
    least, most = stats.chi2(50).interval(0.996)
    assert least < np.sum((estimates - 1) ** 2) / np.mean(std_errors**2) < most


def test_pairs_of_unequal_clusters_average_over_people(rng):
    """Each pair's own difference in means would give 0.5."""
    data = blocked(rng, [2] * 400, effect=0, spread=0).rename_axis("village").reset_index()
    large = data.village % 2
    data = data.assign(y=data.t * large + 0.2 * data.x).loc[data.index.repeat(1 + 8 * large)]
    assert covers(orthostat.cate("y ~ t", data, strata="block", cluster="village").ate().iloc[0], 0.9)


@pytest.mark.parametrize(
    "weight",
    ["1 / chance", "exp(0.6 * x + 0.2 * y) / chance", "exp(0.7 * x + 0.1 * u * t)"],
    ids=["inverse propensities", "tied to outcomes", "faintly"],
)
def test_weights_that_depend_on_the_arm_give_each_blocks_weighted_means(rng, weight):
    data = blocked(rng, [10] * 90)
    data["chance"] = data.groupby(["block", "t"]).t.transform("size") / 10
    data["weight"] = data.eval(weight)
    cells = data.assign(total=data.weight * data.y).groupby(["block", "t"])[["total", "weight"]].sum().unstack()
    means = cells["total"] / cells["weight"]
    expected = np.average(means[1] - means[0], weights=cells["weight"].sum(axis=1))
    assert answer(data, weights="weight")[0] == pytest.approx(expected)


def villages(rng, sizes, rows):
    data = blocked(rng, sizes, effect=0.5).rename_axis("village").reset_index()
    return data, data.loc[data.index.repeat(rows)].reset_index(drop=True)


@pytest.mark.parametrize("sizes", [[2] * 20, [10] * 4], ids=["pairs", "blocks"])
def test_clusters_that_span_strata_count_once(rng, sizes):
    data, people = villages(rng, sizes, 12)
    whole = orthostat.cate("y ~ t", data, strata="block")
    split = orthostat.cate("y ~ t", people.assign(wave=people.index % 2), strata=["block", "wave"], cluster="village")
    # In pairs, the small-sample factors count the strata: 40 against 20.
    assert_allclose(split.ate()[[*ANSWER, "df"]], whole.ate()[[*ANSWER, "df"]], rtol=0.03)
    assert_allclose(split.randomization_test(), whole.randomization_test())


def test_one_row_in_another_cluster_does_not_undo_the_design(rng):
    data, people = villages(rng, [2] * 20, 12)
    people.loc[0, "village"] = 1
    assert_allclose(answer(people, cluster="village"), answer(data), rtol=0.1)


def test_a_factor_that_varies_within_assigned_clusters_is_no_design(rng):
    _, people = villages(rng, [20, 20], 12)
    fit = quick("y ~ t | 1 | C(age)", people.assign(age=people.index % 6), cluster="village")
    assert "Strata" not in fit.summary().facts


def test_arms_share_the_baselines_noise_where_only_one_has_lone_units(rng):
    """A block's estimates have variances 9/2 + 1/2 and 9/2 + 1, and share the 9/2."""
    data = pd.DataFrame({"block": np.arange(5000) // 5, "t": [0, 0, 1, 1, 2] * 1000})
    data["y"] = data.block % 7 + rng.normal(size=5000) * np.where(data.t == 0, 3, 1)
    fit = orthostat.cate("y ~ C(t)", data, strata="block")
    assert_allclose(1000 * fit.vcov(), [[5, 4.5], [4.5, 5.5]], rtol=0.15)
    assert_allclose(fit.ate()[ANSWER].iloc[0], neyman(data))


@pytest.fixture
def three_arms(rng):
    """Arm 2 is absent from the first of four blocks, where arm 1 does most."""
    block = np.repeat(np.arange(4), [150, 60, 90, 300])
    t = np.where(block == 0, rng.integers(2, size=600), rng.integers(3, size=600))
    return pd.DataFrame({"block": block, "t": t, "y": block + t + 3 * (block == 0) * t + rng.normal(size=600)})


def test_a_block_that_lacks_an_arm_leaves_that_contrast_only(three_arms):
    fit = orthostat.cate("y ~ C(t)", three_arms, strata="block")
    assert_allclose(fit.ate()[ANSWER], [neyman(three_arms, 1), neyman(three_arms, 2)])
    shared = three_arms[three_arms.block > 0]
    assert fit.contrast("2 - 1")["estimate"].iloc[0] == pytest.approx(neyman(shared, 2)[0] - neyman(shared, 1)[0])
    assert "2 vs 0 leaves out 1 of 4 strata, with 150 rows" in " ".join(fit.summary().answer)


def test_an_arm_with_one_unit_in_a_block_leaves_the_other_contrasts_alone(three_arms):
    three_arms.loc[0, "t"] = 2
    assert_allclose(answer(three_arms, "y ~ C(t)"), neyman(three_arms, 1))


def test_among_controls_an_arm_without_overlap_is_named_and_the_rest_are_given(three_arms):
    fit = quick("y ~ C(t) | 1 | C(block)", three_arms)
    with pytest.warns(OrthostatWarning, match="No average over everyone is given for t = 2"):
        table = fit.ate()
    assert covers(table.loc["1 vs 0"], 1.75) and table.loc["2 vs 0"].isna().all()
    assert covers(fit.ate("treated").loc["2 vs 0"], 2)
    assert "given for t = 2" in " ".join(fit.summary().answer)
    assert fit.sensitivity()["robustness_value"].isna().tolist() == [False, True]


def test_blocks_with_one_arm_are_dropped_and_counted(rng):
    data = blocked(rng, [10] * 6)
    with pytest.warns(OrthostatWarning, match="10 rows in 1 of 6 strata"):
        found = answer(data.assign(t=data.t.mask(data.block == 0, 1)))
    assert_allclose(found, neyman(data[data.block > 0]))


@pytest.mark.parametrize("sizes", [[2] * 80, [2] * 150, [10] * 90], ids=["80 pairs", "150 pairs", "90 of 10"])
def test_blocks_typed_as_a_control_are_strata(rng, sizes):
    data = blocked(rng, sizes)
    estimate, std_error = answer(data)
    found = answer(data, "y ~ t | 1 | C(block)", strata=None)
    assert found[0] == pytest.approx(estimate) and found[1] == pytest.approx(std_error, rel=0.05)


def test_a_control_taken_for_strata_is_still_a_benchmark_for_confounding(rng):
    """Given as dummies, the blocks are ordinary controls."""
    data = blocked(rng, [40] * 12, spread=0).eval("y = y - 1.3 * u")
    dummies = pd.get_dummies(data.block, prefix="block", drop_first=True, dtype=int)
    expected = quick(f"y ~ t | 1 | {' + '.join(dummies)}", data.join(dummies)).sensitivity([list(dummies)])
    fit = quick("y ~ t | 1 | C(block)", data)
    assert "Strata" in fit.summary().facts
    assert fit.sensitivity("block")["outcome_share"].iloc[1] == pytest.approx(expected["outcome_share"].iloc[1], 0.05)


@dropping
def test_broken_pairs_do_not_hide_the_design(rng):
    data = blocked(rng, [2] * 80).drop([0, 7, 20, 33, 50, 91])
    assert_allclose(answer(data, "y ~ t | 1 | C(block)", strata=None), answer(data))


@pytest.mark.parametrize("shape", [lambda w: w, lambda w: 2 * np.abs(w) - 1.6], ids=["line", "curve"])
def test_a_factor_is_no_design_where_other_covariates_predict_the_arm(rng, shape):
    data = study(1200).assign(block=np.arange(1200) // 40)
    data["t"] = 1 * (shape(data.w) + rng.logistic(size=1200) > 0)
    assert "Strata" not in orthostat.cate("y ~ t | 1 | w + C(block)", data).summary().facts


@pytest.mark.parametrize("size", [2, 6])
def test_groups_within_blocks_are_not_drawn_together(rng, size):
    """The group is no covariate, so no model knows of it."""
    data = blocked(rng, [size] * (24_000 // size), effect=0, spread=0).assign(g=rng.integers(2, size=24_000))
    fit = orthostat.cate("y ~ t", data.assign(y=data.y + 6 * data.g * data.t), strata="block")
    assert covers(fit.gate("g", differences=True).iloc[0], 6)


def test_groups_of_blocks_have_their_own_textbook_answer(rng):
    data = blocked(rng, [20] * 30)
    table = orthostat.cate("y ~ t", data.assign(late=data.block >= 10), strata="block").gate("late")
    assert_allclose(table[ANSWER], [neyman(data[data.block < 10]), neyman(data[data.block >= 10])], rtol=1e-3)


def test_the_heterogeneity_test_keeps_its_size_in_pairs(rng):
    fits = (quick("y ~ t | x + w + u", blocked(rng, [2] * 30, spread=0), strata="block") for _ in range(30))
    assert stats.kstest([fit.heterogeneity().loc["trends", "p_value"] for fit in fits], "uniform").pvalue > 0.01


def test_with_non_compliance_the_estimate_is_the_ratio_of_blocked_effects(rng):
    data = blocked(rng, [10, 40, 100, 200])
    data["d"] = data.t * (rng.random(350) < 0.5 + 0.1 * data.block)
    ratio = neyman(data)[0] / neyman(data.assign(y=data.d))[0]
    std_error = neyman(data.assign(y=data.y - ratio * data.d))[1] / neyman(data.assign(y=data.d))[0]
    assert_allclose(answer(data, "y ~ d", instrument="t"), [ratio, std_error])


def test_a_policy_is_valued_within_strata(rng):
    data = blocked(rng, [10] * 60, effect=3)
    value = orthostat.policy("y ~ t | x", data, strata="block", learner="linear", target="linear", depth=0).value()
    assert_allclose(value[ANSWER].iloc[0], neyman(data), rtol=0.05)


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y ~ x", {}, "read as a dose"),
        ("y ~ t", {"strata": "blok"}, "block"),
        ("y ~ t", {"strata": "t"}, "stratum"),
        ("y ~ t", {"strata": "x"}, "hardly varies"),
        ("y ~ t", {"absorb": "block"}, "`absorb`"),
        ("y ~ t", {"instrument": "x"}, "one binary instrument"),
        ("y ~ t", {"propensity": "p"}, "varies within the strata"),
    ],
)
def test_bad_strata_are_refused(rng, formula, keywords, message):
    with pytest.raises(OrthostatError, match=message):
        answer(blocked(rng, [10] * 4).assign(p=rng.uniform(0.4, 0.6, 40)), formula, **keywords)


def simple_trial(rng, n=100):
    data = pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abcd")).assign(block=np.arange(n) // 20)
    t = assign(rng, data.block, [8] * (n // 20))
    return data.assign(t=t, y=t + data.a + 0.5 * data.b + rng.normal(size=n))


def test_the_interacted_regression_is_lins_with_hc2(rng):
    """The fitted slopes are made equal, so that sampling the covariates adds nothing."""
    data = simple_trial(rng)
    data["y"] = smf.ols("y ~ t * (a + b + c + d)", data).fit().resid + data.t + data.a
    sample = quick("y ~ t | 1 | a + b + c + d", data)._fit.rows.held
    found = interacted(sample, pooled_design(sample, 2), np.array([sample.x.values.T] * 2), pd.RangeIndex(1))
    estimate, std_error = lin(data, list("abcd"))
    assert found.estimate[0] == pytest.approx(estimate)
    # Unlike HC2, it centres the scaled residuals in each arm.
    assert found.std_error[0] == pytest.approx(std_error, rel=1e-4)


@pytest.mark.parametrize("keywords", [{"strata": "block"}, {"propensity": 0.4}, {}], ids=str)
def test_the_default_is_as_precise_as_lin_and_more_so_with_curves(rng, keywords):
    def ratio(data):
        blocks = pd.get_dummies(data.block, prefix="block", drop_first=True)
        columns = [*"abcd", *(blocks if "strata" in keywords else [])]
        return (
            answer(data, "y ~ t | 1 | a + b + c + d", **{"strata": None} | keywords)[1]
            / lin(data.join(blocks), columns)[1]
        )

    assert max(ratio(simple_trial(rng)) for _ in range(4)) < 1.03
    assert ratio(simple_trial(rng, 300).eval("y = y + 3 * abs(c)")) < 0.65


def test_faint_curved_confounding_biases_the_default_less_than_lins_regression(rng):
    """Lin's has a bias of about 0.11, and the tests of randomization seldom notice."""

    def bias_removed():
        data = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd"))
        data["t"] = 1 * (0.3 * data.a**2 + rng.logistic(size=400) > 0.3)
        data["y"] = data.t + 0.2 * data.a**2 + data.b + rng.normal(size=400)
        return lin(data, list("abcd"))[0] - answer(data, "y ~ t | 1 | a + b + c + d", strata=None)[0]

    assert np.median([bias_removed() for _ in range(7)]) > 0.02


def test_the_adjusted_average_allows_for_sampling_the_covariates(rng):
    data = simple_trial(rng, 400).eval("y = y + 4 * t * a")
    expected = np.hypot(lin(data, ["a", "b"])[1], 4 * data.a.sem())
    assert answer(data, "y ~ t | 1 | a + b", strata=None)[1] == pytest.approx(expected, rel=0.05)


def test_balance_shows_what_weighting_mends():
    data = study(1500)
    fit = quick("y ~ t | x | w", data)
    table = fit.balance()
    raw = smf.ols("w ~ t", data).fit(cov_type="HC1")
    weighted = sm.WLS(data.w, sm.add_constant(data.t), 1 / fit.propensities.to_numpy()[data.index, data.t]).fit()
    assert_allclose(table.loc["w", ["raw_baseline", "raw_arm"]], raw.params.cumsum())
    assert_allclose(table.loc["w", ["weighted_baseline", "weighted_arm"]], weighted.params.cumsum())
    assert table.loc["joint", "raw_p_value"] < 1e-6 and table.loc["joint", "p_value"] > 0.1


def test_balance_is_judged_within_strata(rng):
    data = blocked(rng, [20] * 20)
    table = quick("y ~ t | x | u", data, strata="block").balance()
    assert_allclose(table.loc["x", ANSWER], neyman(data.assign(y=data.x)))
    assert table.loc["u", "raw_p_value"] < 1e-6 and table.loc["u", "p_value"] == 1


def test_the_joint_test_of_one_covariate_in_pairs_is_the_score_test(rng):
    data = blocked(rng, [2] * 30)
    gaps = differences(data.assign(y=data.x))
    found = quick("y ~ t | 1 | x", data, strata="block").balance().loc["joint", "p_value"]
    assert found == pytest.approx(stats.chi2(1).sf(gaps.sum() ** 2 / (gaps**2).sum()))


def with_attrition(rng, n=400, fuller=1):
    """One arm loses 10% of its outcomes, and the other its lowest 30%."""
    t = np.repeat([0, 1], [n // 4, 3 * n // 4])
    y = t + rng.normal(size=n)
    rank = pd.Series(y).groupby(t).rank(pct=True)
    return pd.DataFrame({"t": t, "y": np.where(rank <= np.where(t == fuller, 0.1, 0.3), np.nan, y)})


@dropping
@pytest.mark.parametrize("fuller", [0, 1])
def test_lees_bounds_are_trimmed_means(rng, fuller):
    data = with_attrition(rng, fuller=fuller)
    fit = orthostat.cate("y ~ t", data)
    row = fit.attrition().iloc[0]
    ordered = np.sort(data.y[data.t == fuller].dropna())
    kept = len(ordered) * 7 // 9
    gaps = np.array([ordered[:kept].mean(), ordered[-kept:].mean()]) - data.y[data.t != fuller].mean()
    assert_allclose(row[["bound_low", "bound_high"]], np.sort(gaps * (2 * fuller - 1)))
    missing = smf.ols("gone ~ t", data.assign(gone=1 * data.y.isna())).fit(cov_type="HC2")
    assert_allclose(row[ANSWER], [missing.params["t"], missing.bse["t"]])
    assert "missing at different rates by arm" in " ".join(fit.summary().answer)


@dropping
def test_the_interval_for_lees_bounds_is_one_sided_at_each_end(rng):
    def row():
        data = blocked(rng, [100, 200, 300], spread=0)
        data["y"] = data.y.mask(rng.random(600) < 0.35 - 0.25 * data.t)
        return orthostat.cate("y ~ t", data, strata="block").attrition().iloc[0]

    rows = pd.DataFrame([row() for _ in range(40)])
    for end, sign in [("low", -1), ("high", 1)]:
        margin = sign * (rows[f"bound_conf_{end}"] - rows[f"bound_{end}"])
        assert margin.mean() == pytest.approx(1.645 * rows[f"bound_{end}"].std(), rel=0.25)


def test_with_no_missing_outcomes_the_bounds_are_the_estimate(rng):
    fit = orthostat.cate("y ~ t", blocked(rng, [20, 30]), strata="block")
    found = fit.attrition()[["bound_low", "bound_high", "bound_conf_low", "bound_conf_high"]]
    assert_allclose(found, fit.ate()[["estimate", "estimate", "conf_low", "conf_high"]])


def test_the_randomization_test_redraws_clusters_within_pairs(rng):
    data = blocked(rng, [2] * 8, effect=0.7).rename_axis("village").reset_index()
    gaps = differences(data).to_numpy()
    exact = np.mean(np.abs(np.array(list(product([-1, 1], repeat=8))) @ gaps) >= abs(gaps.sum()) - 1e-12)
    fit = orthostat.cate("y ~ t", data.loc[data.index.repeat(4)], strata="block", cluster="village")
    row = fit.randomization_test(draws=20_000).iloc[0]
    assert row["statistic"] == pytest.approx(gaps.mean()) and row["p_value"] == pytest.approx(exact, abs=0.01)


@pytest.mark.parametrize("design", ["strata", "propensity"])
def test_the_randomization_test_is_exact(rng, design):
    def p_value():
        data = blocked(rng, [10] * 8, effect=0, spread=0)
        if design == "strata":
            return quick("y ~ t | 1 | x", data, strata="block").randomization_test(200)["p_value"].iloc[0]
        data["p"] = stats.norm.cdf(0.4 * data.u + 0.1 * data.x)
        data["t"] = 1 * (rng.random(80) < data.p)
        return orthostat.cate("y ~ t", data, propensity="p").randomization_test(200)["p_value"].iloc[0]

    assert stats.kstest([p_value() for _ in range(40)], "uniform").pvalue > 0.01


@dropping
def test_strata_reach_several_outcomes_tables_and_the_command_line(rng, tmp_path):
    data = blocked(rng, [20] * 6).assign(later=lambda d: (d.y + d.x).mask(d.index % 7 == 0))
    fits = orthostat.cate("y + later ~ t", data, strata="block")
    assert_allclose(fits.ate()[ANSWER], [neyman(data), neyman(data.assign(y=data.later).dropna())])
    assert fits.vcov().iloc[0, 1] > 0 and len(fits.attrition()) == 2
    assert "x" in repr(orthostat.table([quick("y ~ t | x", data, strata="block").balance().drop("joint")]))

    data.to_csv(tmp_path / "trial.csv")
    printed = CliRunner().invoke(app, ["cate", "y ~ t", str(tmp_path / "trial.csv"), "--strata", "block"]).output
    assert "block (6 of 20 rows)" in printed


def test_a_trials_methods_speak_up_on_other_data():
    fit = quick("y ~ t | x | w", study())
    for method in (fit.attrition, fit.randomization_test):
        with pytest.warns(OrthostatWarning, match="covariates predict the arm"):
            method()
    with pytest.raises(OrthostatError, match="draws=0"):
        fit.randomization_test(0)
    with pytest.raises(OrthostatError, match="needs covariates"):
        orthostat.cate("y ~ t", study()).balance()
