import numpy as np
import pandas as pd
import pytest

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from tests.helpers import quick, same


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


def test_a_design_too_large_is_refused_before_it_is_built(data):
    data = data.assign(a=np.arange(600) % 90, b=np.arange(600) % 97)
    with pytest.raises(OrthostatError, match="limit is 5,000"):
        quick("y ~ t | C(a):C(b)", data)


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
