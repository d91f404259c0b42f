import numpy as np
import pandas as pd
import pytest

from orthostat import OrthostatError
from tests.helpers import quick, same


def test_no_rows_and_one_treated_cluster(data):
    with pytest.raises(OrthostatError, match="no rows"):
        quick("y ~ t", data[:0])
    schools = np.arange(600) // 20
    with pytest.raises(OrthostatError, match="t = 1 has 1 cluster"):
        quick("y ~ t", data.assign(school=schools, t=1 * (schools == 0)), cluster="school")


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
