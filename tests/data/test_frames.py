import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from tests.helpers import quick, same
from tests.simulators.unconfounded import study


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


def test_dates_are_elapsed_days(data):
    days = 5 * (np.arange(600) % 18)  # Too few dates to bring any cycles.
    dated = quick("y ~ t | day", data.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")))
    assert_allclose(dated.tidy().loc["day"], quick("y ~ t | day", data.assign(day=days)).tidy().loc["day"], rtol=1e-6)


def test_later_changes_to_the_frame_do_not_reach_the_fit():
    data = study()
    fit, expected = quick("y ~ t | x + g", data), quick("y ~ t | x + g", study()).gate("g")
    data.loc[:, "y"], data.loc[:, "g"] = 0.0, "a"
    pd.testing.assert_frame_equal(fit.gate("g"), expected)
