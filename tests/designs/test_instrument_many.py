"""Judges, and groups that the instrument does not move."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from orthostat.errors import quietly
from tests.helpers import covers, quick
from tests.simulators.instrument import courts, unmoved_group


def holds(table, truth):
    return (table["conf_low"] <= truth) & (truth <= table["conf_high"])


@pytest.mark.parametrize(
    ("design", "keywords"),
    [
        ({"judges": 100, "strength": 13, "cases": 60}, {}),
        ({"judges": 200, "cases": 10, "cell": 3, "together": 2}, {"absorb": "court^term", "cluster": "household"}),
    ],
    ids=["plain", "small cells and households"],
)
def test_judges_give_unbiased_estimates(design, keywords):
    """Two-stage least squares is off by over one standard error in both."""
    errors = []
    for seed in range(9):
        data, truth = courts(np.random.default_rng(seed), **{"strength": 4} | design)
        with quietly():
            row = orthostat.cate("y ~ t", data, instrument="judge", **keywords).ate().iloc[0]
        errors.append((row["estimate"] - truth) / row["std_error"])
    assert abs(np.mean(errors)) < 3 / np.sqrt(9) and 0.4 < np.std(errors) < 1.6


def test_thousands_of_judges():
    data, truth = courts(np.random.default_rng(0), judges=2000, strength=3, cases=12, cell=30)
    fit = orthostat.cate("y ~ t", data.rename(columns={"judge": "j"}), instrument="C(j)", absorb="court^term")
    assert covers(fit.ate().iloc[0], truth)
    assert fit.first_stage()["estimate"].iloc[0] > 0
    assert pickle.loads(pickle.dumps(fit)).reduced_form().equals(fit.reduced_form())


def test_the_effective_f_of_a_wide_factor():
    data, _ = courts(np.random.default_rng(0), judges=120, cases=15)
    fit = orthostat.cate("y ~ t", data, instrument="judge")
    means = data.groupby("judge").t.transform("mean")
    leverage = 1 / data.groupby("judge").t.transform("size") - 1 / len(data)
    by_chance = leverage @ (data.t - means) ** 2 * len(data) / (len(data) - data.judge.nunique())
    assert fit.first_stage_f == pytest.approx(np.sum((means - means.mean()) ** 2) / by_chance, rel=0.03)


def test_judges_who_act_on_the_outcome_are_found_out():
    rng = np.random.default_rng(0)
    data, _ = courts(rng, judges=50, varies=False)
    direct = data.assign(y=data.y + 0.25 * rng.normal(size=50)[data.judge])
    valid, invalid = (orthostat.cate("y ~ t", own, instrument="judge").overidentification() for own in (data, direct))
    assert valid["p_value"].iloc[0] > 0.01 and invalid["p_value"].iloc[0] < 0.001


@pytest.mark.parametrize("judges", [8, 150])
def test_clustering_by_judge_leaves_out_rows(judges):
    """Each judge's first-stage residuals add up to zero, so a clustered F would be infinite."""
    data, _ = courts(np.random.default_rng(0), judges=judges, cell=200)
    by_judge, by_row = (
        orthostat.cate("y ~ t", data, instrument="judge", absorb="court^term", cluster=cluster)
        for cluster in ("judge", [])
    )
    assert by_judge.first_stage_f == pytest.approx(by_row.first_stage_f)
    if judges > 8:
        assert_allclose(by_judge.overidentification(), by_row.overidentification())
        assert by_judge.ate()["estimate"].item() == pytest.approx(by_row.ate()["estimate"].item())
        assert by_judge.ate()["std_error"].item() == pytest.approx(by_row.ate()["std_error"].item(), rel=0.3)


def test_judges_with_one_case_each_are_refused():
    data, _ = courts(np.random.default_rng(0), judges=20, cases=10)
    with pytest.raises(OrthostatError, match="needs several rows"):
        orthostat.cate("y ~ t", data, instrument="C(household)")


def test_a_groups_test_is_that_of_its_own_reduced_form():
    data = unmoved_group(np.random.default_rng(0))
    fit = orthostat.cate("y ~ t", data, instrument="z")
    with pytest.warns(OrthostatWarning, match="weak for 'b'"):
        row = fit.gate("g").loc["b"]
    first, reduced = (smf.ols(f"{name} ~ z", data[data.g == "b"]).fit(cov_type="HC1") for name in "ty")
    assert row["first_stage_f"] == pytest.approx(first.tvalues["z"] ** 2, rel=0.005)
    assert row["p_value"] == pytest.approx(reduced.pvalues["z"], abs=0.005)
    assert list(row[["conf_low", "conf_high"]]) == [-np.inf, np.inf]


@pytest.mark.parametrize("binary", [False, True])
def test_tables_keep_their_size_where_a_group_has_no_first_stage(binary):
    """The usual intervals miss about half the time in that group."""
    held = []
    for seed in range(16):
        with quietly():
            data = unmoved_group(np.random.default_rng(seed), 600, binary=binary)
            fit = orthostat.cate("y ~ t", data, instrument="z", target="constant")
            held.append([holds(fit.gate("g"), 1)["b"], holds(fit.blp("g"), 0).iloc[1]])
    assert (np.sum(held, axis=0) >= 13).all()


def test_heterogeneity_and_the_summary_name_the_weak_group():
    fit = quick("y ~ t | g", unmoved_group(np.random.default_rng(0), 600), instrument="z")
    with pytest.warns(OrthostatWarning, match="weak where g is 'b'"):
        assert fit.heterogeneity()["p_value"].iloc[0] > 0.05
    with pytest.warns(OrthostatWarning, match="weak where g is 'b'.*far off"):
        fit.predict()
    assert "weak where g is 'b'" in " ".join(str(fit.summary()).split())
    with quietly():
        (lines,) = fit.plot("effect").axes[0].collections
    assert all(np.isfinite(ends).all() and len(ends) == 2 for ends in lines.get_segments())


def test_predictions_are_unbounded_in_a_group_with_no_first_stage():
    """Nothing in the data tells that the effect in group b is 3."""
    data = unmoved_group(np.random.default_rng(0), 600)
    data["y"] += 2 * data.t * (data.g == "b")
    fit = quick("y ~ t | g", data, instrument="z")
    with pytest.warns(OrthostatWarning, match="weak where g is 'b'"):
        own = fit.predict_interval()
    with quietly():
        new = fit.predict_interval(pd.DataFrame({"g": ["b", "a", None]}))
    assert (np.isinf(own["conf_high"]) == (data.g == "b")).all()
    assert holds(new, [3, 1, 1]).tolist() == [True, True, False] and new.iloc[2].isna().all()


def test_effects_by_a_modifier_that_changes_within_units():
    """With two periods, half of a row's outcome is the other row's, so a rowwise fit would halve the slope."""
    rng = np.random.default_rng(0)
    unit = np.arange(4000) // 2
    x, z, hidden, noise = rng.normal(size=(4, 4000))
    fixed = rng.normal(size=2000)[unit]
    t = z + 2 * fixed + hidden
    data = pd.DataFrame({"unit": unit, "x": x, "z": z + fixed, "t": t, "y": (1 + x) * t + 3 * fixed + hidden + noise})
    fit = quick("y ~ t | x", data, instrument="z", absorb="unit")
    table = fit.blp()
    assert covers(table.loc["Intercept"], 1) and covers(table.loc["x"], 1) and table["std_error"].max() < 0.1
    assert_allclose(np.polyfit(x, fit.predict(), 1), [1, 1], atol=0.15)


def test_numbered_judges_that_were_read_as_a_number_are_pointed_out():
    data, _ = courts(np.random.default_rng(1), judges=200, strength=2, cases=10)
    with pytest.warns(OrthostatWarning, match=r'write "C\(j\)"'):
        orthostat.cate("y ~ t", data.rename(columns={"judge": "j"}), instrument="j")


@pytest.mark.parametrize(
    ("name", "columns"), [("judgeid", 4), ("judge_code", 4), ("miles_to_doctor", 1), ("cases_per_judge", 1)]
)
def test_a_name_tells_labels_from_amounts(name, columns):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({name: np.arange(200) % 5, "y": rng.normal(size=200)})
    data["t"] = 2 * data[name] + rng.normal(size=200)
    assert len(orthostat.cate("y ~ t", data, instrument=name).first_stage()) == columns


def test_a_band_over_a_weak_range_is_scheffes():
    fit = orthostat.cate("y ~ t", unmoved_group(np.random.default_rng(0)), instrument="z")
    with quietly():
        # Three knots make three functions.
        pointwise = fit.effect_curve("x", level=stats.chi2.cdf(stats.chi2.ppf(0.95, 3), 1), joint=False)
        assert_allclose(fit.effect_curve("x"), pointwise)
