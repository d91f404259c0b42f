"""Changes to the data that carry no information change no result.

The folds are given, so fits agree to rounding, except where a check allows for `SPLITTING`.
"""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

# Tolerances are in standard errors. Splits made inside a fit, to tune a class or to value a rule, follow row order.
ROUNDING = 1e-4
SPLITTING = 0.3
# Corrections for degrees of freedom count rows.
COUNTING = 0.02

UNITS = {"y": 1e5, "t": 1e-3, "z": 50.0, "x": 1e-4, "w": 1e6}
# Names that the package might use for arrays of its own, and names that a formula must quote.
NAMES = {
    "y": "propensity",
    "t": "größe",
    "x": "hours worked",
    "w": "weight",
    "g": "class",
    "z": "offset",
    "id": "index",
    "year": "x",
    "school": "fold",
    "weight": "outcome",
    "fold": "cluster",
}


def assert_same_answer(found, expected, tolerance):
    columns = ["estimate", "std_error"]
    assert_allclose(found[columns], expected[columns], rtol=0, atol=tolerance * expected["std_error"])


def assert_same_shape(found, expected):
    """Predictions agree in all but their units."""
    found, expected = (pd.DataFrame(predictions).iloc[:, 0] for predictions in (found, expected))
    assert_allclose(
        (found - found.mean()) / found.std(), (expected - expected.mean()) / expected.std(), rtol=0, atol=ROUNDING
    )


def copies(data, counts):
    """Each unit `counts` times, under new identifiers and in its own school."""
    positions = np.repeat(np.arange(len(data)), counts)
    copy = pd.Series(positions).groupby(positions).cumcount().to_numpy()
    repeated = data.iloc[positions].reset_index(drop=True)
    return repeated.assign(id=repeated.id + copy * len(data))


@pytest.fixture(params=["linear", "default"])
def classes(request, case):
    """The keywords for the learner and the target, and the shared fit that has them."""
    return ({}, case.linear_fit) if request.param == "linear" else (case.default_classes, case.default_fit)


def test_units_change_nothing(case, classes):
    keywords, expected = classes
    data = case.data.copy()
    for name in {"x", "w", *case.dimension}:
        data[name] *= UNITS[name]
    for name in {"y", "w"} & {"w", *case.dimension}:
        data[name] += 100 * UNITS[name]
    data["weight"] *= 1e4
    fit = case.fit(data, **keywords)
    unit = np.prod([UNITS[name] ** power for name, power in case.dimension.items()])
    assert_same_answer(case.answer(fit) / unit, case.answer(expected), ROUNDING)
    assert_same_shape(fit.predict(data), expected.predict(case.data))


def test_row_order_changes_nothing(case, classes):
    keywords, expected = classes
    fit = case.fit(case.data.sample(frac=1, random_state=0), **keywords)
    if keywords or case.inner_splits:
        assert_same_answer(case.answer(fit), case.answer(expected), SPLITTING)
    else:
        assert_same_answer(case.answer(fit), case.answer(expected), ROUNDING)
        assert_same_shape(fit.predict().sort_index(), expected.predict().sort_index())


def test_names_change_nothing(case):
    def renamed(text, quote):
        if not isinstance(text, str):
            return text
        return re.sub(r"\w+", lambda word: quote + NAMES[word[0]] + quote if word[0] in NAMES else word[0], text)

    data = case.data.rename(columns=NAMES)
    options = {"weights": "weight", "cluster": "school", "folds": "fold"} | case.options
    options = {keyword: renamed(value, "") for keyword, value in options.items()}
    fit = replace(case, formula=renamed(case.formula, "`"), options=options).fit(data)
    assert_same_answer(case.answer(fit), case.answer(case.linear_fit), ROUNDING)
    assert_same_shape(fit.predict(data), case.linear_fit.predict(case.data))


def small_integers(data):
    return data.assign(**{name: pd.to_numeric(data[name], downcast="integer") for name in data.select_dtypes(int)})


def huge_identifiers(data):
    return data.assign(id=data.id + 2**60, school=data.school + 2**60)


def categories(data):
    labelled = data.assign(id=data.id.map("u{:05}".format), school=data.school.map("s{:03}".format))
    return labelled.astype(dict.fromkeys(["id", "school", "fold", "g"], "category"))


DTYPES = {
    "small_integers": small_integers,
    "huge_identifiers": huge_identifiers,
    "categories": categories,
    "arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
}


@pytest.mark.parametrize("dtypes", DTYPES)
def test_dtypes_change_nothing(case, dtypes):
    data = DTYPES[dtypes](case.data)
    fit = case.fit(data)
    assert_same_answer(case.answer(fit), case.answer(case.linear_fit), ROUNDING)
    assert_same_shape(fit.predict(data), case.linear_fit.predict(case.data))


def assert_zero_weights_are_absent(case, absent):
    data = case.data
    wrong = data.assign(weight=data.weight.mask(absent, 0), y=data.y.mask(absent, -99), w=data.w.mask(absent, 1e6))
    fit = case.fit(wrong)
    expected = case.fit(data[~absent])
    assert fit.nobs == expected.nobs
    assert_same_answer(case.answer(fit), case.answer(expected), ROUNDING)


def test_zero_weights_are_absent_clusters(case):
    assert_zero_weights_are_absent(case, case.data.school % 7 == 0)


@pytest.mark.filterwarnings("ignore:Dropped:orthostat.OrthostatWarning")
def test_zero_weights_are_absent_rows(case):
    assert_zero_weights_are_absent(case, case.data.index % 23 == 0)


def test_copies_within_a_cluster_add_nothing(case):
    found = case.answer(case.fit(copies(case.data, 3)))
    assert_same_answer(
        found, case.answer(case.linear_fit), SPLITTING if case.inner_splits or case.shrinks else COUNTING
    )


def test_weights_act_like_copies(case):
    found = case.answer(case.fit(copies(case.data, case.data.weight), weights=None))
    assert_same_answer(
        found, case.answer(case.linear_fit), SPLITTING if case.inner_splits or case.shrinks else COUNTING
    )


def test_the_callers_frame_is_left_alone(case):
    case.answer(case.linear_fit)
    pd.testing.assert_frame_equal(case.data, case.simulate(np.random.default_rng(0)))
