"""The report's textbook rows agree with statsmodels in every printed digit."""

import pytest
import statsmodels.formula.api as smf

from tests.pages import printed, tables
from tests.simulators import fixed_effects, instrument, unconfounded
from tests.simulators.case import least_squares, slope_on_treatment


@pytest.fixture
def averages(tmp_path):
    """A function from a fit to its report's table of average effects."""
    return lambda fit: tables(fit.report(tmp_path / "report.html").read_text("utf-8"))[0]


def assert_row(row, expected):
    numbers, steps = printed(" ".join(row.iloc[:2]))
    assert steps.max() < 0.1 * expected[1]
    assert numbers == pytest.approx(expected, abs=0.501 * steps.max())


def test_least_squares_has_the_fits_covariates_weights_and_clusters(averages):
    data = unconfounded.TWO_ARMS.data
    table = averages(unconfounded.TWO_ARMS.fit(data, "y ~ t | x | g + w + I(w**2)"))
    assert_row(table.loc["raw difference"], slope_on_treatment(data))
    assert_row(table.loc["OLS"], least_squares("y ~ t + x + g + w + I(w**2)", "t", data))


def test_each_arm_has_a_row_with_robust_errors(averages):
    data = unconfounded.THREE_ARMS.data
    table = averages(unconfounded.THREE_ARMS.fit(data, "y ~ C(t) | 1 | x + w", weights=None, cluster=None))
    for name, formula in {"raw difference": "y ~ C(t)", "OLS": "y ~ C(t) + x + w"}.items():
        expected = smf.ols(formula, data).fit(cov_type="HC1")
        for arm in (1, 2):
            term = f"C(t)[T.{arm}]"
            assert_row(table.loc[f"{name}, {arm} vs 0"], (expected.params[term], expected.bse[term]))


def test_two_stage_least_squares_with_an_offer(averages):
    data = instrument.COMPLIERS.data
    table = averages(instrument.COMPLIERS.fit(data, "y ~ t | 1 | g + w"))
    assert_row(table.loc["raw difference"], slope_on_treatment(data))
    assert_row(table.loc["2SLS"], instrument.two_stage_least_squares(data, "g + w"))


def test_two_stage_least_squares_with_several_instruments(averages):
    data = instrument.PARTIALLY_LINEAR.data.assign(other=lambda d: 1 * (d.g == "c"))
    data["t"] += 2 * data.other
    table = averages(instrument.PARTIALLY_LINEAR.fit(data, "y ~ t | 1 | w", instrument=["z", "other"]))
    assert_row(table.loc["raw slope"], slope_on_treatment(data))
    assert_row(table.loc["2SLS"], instrument.two_stage_least_squares(data, "w", "z + other"))


def test_least_squares_has_the_fixed_effects(averages):
    data = fixed_effects.TWO_WAY.data
    table = averages(fixed_effects.TWO_WAY.fit(data, "y ~ t | 1 | w"))
    assert_row(table.loc["OLS"], fixed_effects.dummy_variables(data, "w"))
