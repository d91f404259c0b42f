"""Answers and their standard errors agree with the textbook and with the simulated truth."""

import re
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from orthostat import OrthostatError
from tests.helpers import covers

DRAWS = 40
# The chance that a right design fails each check on its draws. Standard errors may then be off by about a third.
FALSE_ALARM = 0.002


@pytest.mark.parametrize("seed", [0, 1])
def test_with_no_covariates_the_answer_is_the_textbooks(case, seed):
    keywords = case.default_classes | {"folds": None, "seed": seed}
    if case.textbook is None:
        with pytest.raises(OrthostatError, match="not identified"):
            case.fit(case.data, case.bare_formula, **keywords)
        return
    found = case.answer(case.fit(case.data, case.bare_formula, **keywords))
    estimate, std_error = case.textbook(case.data)
    assert found["estimate"] == pytest.approx(estimate, rel=1e-7)
    assert 0.995 < found["std_error"] / std_error < 1.005 + case.widening


def test_a_useless_covariate_leaves_the_standard_error_alone(case):
    """This holds a cross-fitted standard error far more tightly than DRAWS draws can."""
    if case.textbook is None:
        pytest.skip("The design needs covariates.")
    needed = {"w", *re.findall(r"\w+", case.bare_formula)}
    formula = re.sub(r"\w+", lambda word: word[0] if word[0] in needed else "1", case.formula)
    noise = np.random.default_rng(1).normal(size=len(case.data))
    found = case.answer(case.fit(case.data.assign(w=noise), formula, folds=None))
    estimate, std_error = case.textbook(case.data)
    assert found["estimate"] == pytest.approx(estimate, abs=0.5 * std_error)
    assert found["std_error"] == pytest.approx(std_error, rel=0.1)


def test_the_default_fit_finds_the_truth(case):
    found = case.answer(case.default_fit)
    assert covers(found, case.truth)
    assert found["std_error"] < 1.5 * case.answer(case.linear_fit)["std_error"]


def test_standard_errors_are_neither_too_small_nor_too_large(case):
    draws = (case.simulate(np.random.default_rng(seed)) for seed in range(DRAWS))
    answers = pd.DataFrame([case.answer(case.fit(data)) for data in draws])
    errors = answers["estimate"] - case.truth
    half_widths = (answers["conf_high"] - answers["conf_low"]) / 2
    assert stats.norm.ppf(0.975) <= np.median(half_widths / answers["std_error"]) < stats.t.ppf(0.975, 10)

    # These are about standard normal if the intervals, with their degrees of freedom, are right.
    standardized = stats.norm.ppf(0.975) * errors / half_widths
    least, most = stats.chi2.interval(1 - FALSE_ALARM, DRAWS)
    assert least < np.sum(standardized**2) < most
    assert abs(standardized.mean()) < stats.norm.isf(FALSE_ALARM / 2) / np.sqrt(DRAWS)


# Each of these terms holds what w does, or nearly.
GUISES = {"spline": "bs(rank, df=5)", "factor": "C(tenth)", "slope_by_level": "C(sign):size"}


@cache
def estimate_with(case, term):
    """The estimate when `term` stands in the place of w."""
    w = case.data.w
    noise = np.random.default_rng(1).normal(size=len(w))
    data = case.data.assign(rank=w.rank(), tenth=pd.qcut(w, 10, False), sign=np.sign(w), size=w.abs(), noise=noise)
    return case.answer(case.fit(data, re.sub(r"\bw\b", term, case.formula)))["estimate"]


def share_of_bias_left(case, term):
    """0 if the term adjusts as w does, and 1 if it does as little as noise."""
    adjusted = case.answer(case.linear_fit)
    bias = estimate_with(case, "noise") - adjusted["estimate"]
    assert abs(bias) > 2 * adjusted["std_error"], "The simulator's w must matter."
    return abs((estimate_with(case, term) - adjusted["estimate"]) / bias)


@pytest.mark.parametrize("guise", GUISES)
def test_a_term_is_adjusted_for(case, guise):
    assert share_of_bias_left(case, GUISES[guise]) < 0.3


@pytest.mark.filterwarnings("ignore:No standard error can be given:orthostat.OrthostatWarning")
def test_a_slope_for_each_cluster_is_adjusted_for_or_refused(case):
    with suppress(OrthostatError):
        assert share_of_bias_left(case, "C(school):w") < 0.3
