import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import quick, study
from numpy.testing import assert_allclose

import orthostat
from orthostat import OrthostatError, OrthostatWarning


def same(left, right, rtol=1e-8):
    assert_allclose(left.tidy().to_numpy(), right.tidy().to_numpy(), rtol=rtol, atol=1e-12)


def test_small_integers_do_not_overflow(data):
    data["age"], data["educ"] = np.arange(600) % 40 + 20, np.arange(600) % 11 + 8
    formula = "y ~ t | age + I(age**2) + age:educ"
    same(quick(formula, data.astype({"age": "int8", "educ": "int8"})), quick(formula, data.astype({"age": float})))


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        lambda frame: frame.astype(object),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).with_columns(pl.col("g").cast(pl.Categorical)),
        pa.Table.from_pandas,
    ],
)
def test_every_kind_of_frame_gives_the_same_fit(data, convert):
    data["flag"] = data.z > 0
    formula = "y ~ t | x + g + flag | w"
    fit = quick(formula, convert(data))
    same(fit, quick(formula, data))
    assert_allclose(fit.predict(convert(data)), fit.predict())


def test_the_default_fit_does_not_depend_on_units(data):
    data["income"] = np.exp(data.w + 10)
    formula = "y ~ t | x + income | I(income**2)"
    base = orthostat.cate(formula, data)
    other = orthostat.cate(formula, data.assign(income=data.income / 1000, y=1000 * data.y + 1e6))
    assert_allclose(other.predict() / 1000, base.predict(), atol=1e-6)
    assert_allclose(other.ate()[["estimate", "std_error"]] / 1000, base.ate()[["estimate", "std_error"]], rtol=1e-6)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(np.arange(600) // 3),
        pd.Index(np.arange(600)[::-1]),
        pd.MultiIndex.from_product([range(300), list("ab")]),
    ],
)
def test_results_carry_the_callers_index(data, index):
    expected = quick("y ~ t | x", data.drop(5)).predict().to_numpy()
    data.loc[5, "x"] = np.nan
    before = data.set_axis(index).copy()
    with pytest.warns(OrthostatWarning, match="1 rows"):
        fit = quick("y ~ t | x", indexed := data.set_axis(index))
    assert fit.predict().index.equals(index.delete(5)) and fit.nuisances.index.equals(index.delete(5))
    assert_allclose(fit.predict(), expected)
    pd.testing.assert_frame_equal(indexed, before)


def test_missing_values_share_one_mask_and_one_warning(data):
    data = data.assign(school=np.arange(600.0) // 6, weight=1 + data.z.abs())
    for row, name in enumerate(["y", "x", "school", "weight", "w"]):
        data.loc[row, name] = np.nan
    formula, roles = "y ~ t | scale(x) | I(w > 1)", {"cluster": "school", "weights": "weight"}
    with pytest.warns(OrthostatWarning) as caught:
        fit = quick(formula, data, **roles)
    assert len(caught) == 1 and fit.nobs == 595
    assert "school: 1" in str(caught[0].message) and "weight: 1" in fit.summary().facts["Dropped"]
    same(fit, quick(formula, data.dropna(), **roles))
    with pytest.raises(OrthostatError, match="5 rows with missing"):
        quick(formula, data, missing="raise", **roles)


def test_rows_that_lack_only_a_covariate_can_stay(data):
    data.loc[:99, "x"], data.loc[100:149, "g"] = np.nan, None
    fit = quick("y ~ t | x + g | w", data, missing="keep")
    assert fit.nobs == 600 and fit.predict(data).notna().all()
    assert {"x is missing", "g[T.(missing)]"} <= set(fit.tidy().index)


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        ("log(wage) ~ t", {"wage": np.arange(600) % 200}, r"log\(wage\).* 3 of 600"),
        ("y ~ t | x", {"x": np.r_[np.inf, np.arange(599)]}, "infinite or undefined in 1 "),
        ("y ~ t | x", {"x": ["."] + [str(i) for i in range(599)]}, r"'\.'.*C\(x\)"),
        ("y ~ t | x", {"x": ["1,5", "2,5", "3"] * 200}, "'1,5'"),
        ("y ~ t | x", {"x": pd.Categorical([8, 12, 16, "refused"] * 150)}, "refused"),
        ("y ~ t | x", {"x": ["2020-01-05", "2021-03-04"] * 300}, "to_datetime"),
        ("y ~ t | x^2", {}, r"I\(x\^2\)"),
        ("y - w ~ t | w", {}, r"I\(a - b\)"),
        ("y ~ t | x - z", {}, "range"),
        ("y ~ t | x + y", {}, "'y' is both the outcome and a covariate"),
        ("y ~ t | t:x", {}, "'t' is both the treatment and a covariate"),
        ("y ~ t | incme", {"income": 1.0}, "Did you mean 'income'"),
        ("y ~ t + x", {}, "follow a bar"),
        ("y / w ~ t", {}, "one term"),
        ("y ~ t | | w", {}, "empty part"),
        ("t | x", {}, "one outcome"),
        ("g ~ t", {}, "one number per row"),
        ("y ~ t | lag(x)", {}, "across units"),
        ("y ~ t | I(x - x.mean())", {}, r"center\(x\)"),
        ("y ~ t | I(x > np.median(x))", {}, "depends on the other rows"),
        ("y ~ t", {"t": 1}, "one arm only: all 600 rows"),
        ("y ~ t", {"t": [1] + [0] * 599}, "t = 1 has 1 row"),
        ("y ~ t", {"t": ["red", "blue"] * 300}, "baseline="),
        ("y ~ t | name", {"name": [f"n{i}" for i in range(600)]}, "identifier"),
    ],
)
def test_bad_input_is_named(data, formula, change, message):
    with pytest.raises(OrthostatError, match=message):
        quick(formula, data.assign(**change))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"target": "lassso"}, "lasso"),
        ({"cluster": "scool"}, "scool"),
        ({"weights": "x"}, "negative"),
        ({"folds": 1}, "2 or more"),
        ({"folds": [0, 1]}, "each of the 600 rows"),
        ({"propensity": 1.2}, "between 0 and 1"),
        ({"baseline": 7}, "not a value"),
        ({"learner": {"outcom": "linear"}}, "outcome"),
        ({"missing": "model"}, "keep"),
        ({"seed": None}, "whole number"),
    ],
)
def test_bad_keywords_are_named(data, keywords, message):
    with pytest.raises(OrthostatError, match=message):
        quick("y ~ t | w", data, **keywords)


def test_no_rows_and_one_treated_cluster(data):
    with pytest.raises(OrthostatError, match="no rows"):
        quick("y ~ t", data[:0])
    schools = np.arange(600) // 20
    with pytest.raises(OrthostatError, match="t = 1 has 1 cluster"):
        quick("y ~ t", data.assign(school=schools, t=1 * (schools == 0)), cluster="school")


def test_a_design_too_large_is_refused_before_it_is_built(data):
    data = data.assign(a=np.arange(600) % 90, b=np.arange(600) % 97)
    with pytest.raises(OrthostatError, match="limit is 5,000"):
        quick("y ~ t | C(a):C(b)", data)


def test_dates_are_elapsed_days(data):
    days = np.arange(600) % 90
    dated = quick("y ~ t | day", data.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")))
    assert_allclose(dated.tidy().loc["day"], quick("y ~ t | day", data.assign(day=days)).tidy().loc["day"], rtol=1e-6)


def test_powers_follow_r(data):
    data["k"] = np.arange(600) % 5
    same(quick("y ~ t | I(k^2)", data), quick("y ~ t | square", data.assign(square=data.k**2)))
    assert list(quick("y ~ t | (x + z)^2", data).tidy().index) == ["Intercept", "x", "z", "x:z"]


def test_the_dot_takes_columns_with_no_other_role(data):
    data["school"] = np.arange(600) // 6
    assert list(quick("scale(y) ~ t | . - g", data, cluster="school").tidy().index) == ["Intercept", "x", "w", "z"]
    assert quick("y ~ t | x | .", data, cluster="school").summary().facts["Controls"] == "w, z, g"
    assert "x" in quick("y ~ t | . + I(x**2)", data).tidy().index


@pytest.mark.parametrize(
    "name", ["exp", "C", "I", "class", "größe", "test.score", "`hours worked`", "np", "µ", "`Intercept`"]
)
def test_awkward_names_work_inside_calls(data, name):
    formula = "y ~ t | {0} + I({0}**2) + exp({0}) + C(g) + np.abs({0})"
    same(quick(formula.format(name), data.rename(columns={"x": name.strip("`")})), quick(formula.format("x"), data))


def test_the_callers_functions_and_constants_work(data):
    def twice(values):
        return 2 * values

    cutoff, C = 0.5, 1.0  # noqa: F841
    fit = orthostat.cate(
        "y ~ t | twice(x) + I(z > cutoff) + C(g) + sqrt(abs(w)) + factor(w > 0)", data, target="linear"
    )
    assert fit.tidy().loc["twice(x)", "estimate"] == pytest.approx(0.5, abs=0.15)


def test_redundant_terms_are_dropped_and_named(data):
    data = data.assign(female=1 * (data.z > 0), male=1 * (data.z <= 0), one=1)
    with pytest.warns(OrthostatWarning, match="'male', 'one'"):
        fit = quick("y ~ t | female + male + one + g", data.assign(g=pd.Categorical(data.g, list("qabc"))))
    same(fit, quick("y ~ t | female + g", data))


def test_a_control_with_thousands_of_levels_removes_their_confounding():
    rng, n = np.random.default_rng(0), 60_000
    firm, quality, x = rng.integers(0, 3000, n), rng.normal(size=3000), rng.normal(size=n)
    t = 1 * (rng.random(n) < 1 / (1 + np.exp(-quality[firm])))
    data = pd.DataFrame({"y": t + 2 * quality[firm] + x + rng.normal(size=n), "t": t, "x": x, "firm": firm})
    assert orthostat.cate("y ~ t | x | C(firm)", data).ate()["estimate"].iloc[0] == pytest.approx(1, abs=0.035)


@pytest.mark.parametrize(
    "labels",
    [
        (False, True),
        (0.0, 1.0),
        (1, 2),
        ("untreated", "treated"),
        ("no", "yes"),
        ("control", "drug"),
        ("Placebo", "Active"),
    ],
)
def test_the_baseline_is_the_control(data, labels):
    expected, coded = quick("y ~ t | x", data), data.t.map(dict(enumerate(labels)))
    same(quick("y ~ t | x", data.assign(t=coded)), expected)
    same(quick("y ~ t | x", data.assign(t=coded.astype("category"))), expected)


def test_the_first_category_or_the_named_arm_is_the_baseline(data):
    expected, coded = quick("y ~ t | x", data), data.t.map({0: "red", 1: "blue"})
    same(quick("y ~ t | x", data.assign(t=pd.Categorical(coded, ["red", "blue"]))), expected)
    same(quick("y ~ t | x", data.assign(t=coded), baseline="red"), expected)


def test_a_few_numeric_values_are_a_dose(data):
    data["t"] = np.arange(600) % 3
    assert "as a dose" in (summary := str(quick("y ~ t | x", data).summary())) and "C(t)" in summary
    assert list(quick("y ~ C(t) | x", data).ate().index) == ["1 vs 0", "2 vs 0"]


def test_later_changes_to_the_frame_do_not_reach_the_fit():
    data = study()
    fit, expected = quick("y ~ t | x + g", data), quick("y ~ t | x + g", study()).gate("g")
    data.loc[:, "y"], data.loc[:, "g"] = 0.0, "a"
    pd.testing.assert_frame_equal(fit.gate("g"), expected)
