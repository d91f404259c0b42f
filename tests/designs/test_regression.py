import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import orthostat
from orthostat import OrthostatError
from tests.helpers import covers
from tests.simulators.regression import survey
from tests.simulators.unconfounded import study


def test_the_square_loss_is_weighted_least_squares(data):
    data["weight"] = np.exp(data.z)
    expected = smf.wls("y ~ x + w", data, weights=data.weight).fit(cov_type="HC1")
    table = orthostat.regress("y ~ x + w", data, weights="weight").tidy()
    assert_allclose(table[["estimate", "std_error"]].T, [expected.params, expected.bse], rtol=1e-9)


@pytest.mark.parametrize("p", [1.05, 1.3, 1.75, 3, 10, 50])
def test_no_general_solver_can_improve_on_the_fit(data, p):
    fit = orthostat.regress("I(1e5 * y) ~ I(1e-6 * x) + I(1e8 * w + 1e9)", data, p=p)
    residual, design = data.y - fit.predict() / 1e5, np.column_stack([np.ones(600), data.x, data.w])

    def objective(step):
        return np.log(np.mean(np.abs(residual - design @ step) ** p))

    found = minimize(objective, np.full(3, 0.01), method="Nelder-Mead", options={"xatol": 1e-10, "fatol": 1e-13})
    assert objective(np.zeros(3)) < found.fun + 1e-9
    assert fit.tidy()["std_error"].between(0, np.inf, inclusive="neither").all()


@pytest.mark.parametrize("p", [1.05, 2, 50])
def test_an_exact_fit_is_recovered(data, p):
    fit = orthostat.regress("y ~ x + w", data.assign(y=1 + 2 * data.x - data.w), p=p)
    assert_allclose(fit.tidy()["estimate"], [1, 2, -1], rtol=1e-9)
    assert fit.rates().guarantee().theorem == 3 and fit.rates().guarantee().failure_probability < 1e-100


def test_mostly_zero_residuals_near_p_of_one(data):
    outliers = np.where(np.arange(600) % 10 == 0, 5 * data.z, 0)
    table = orthostat.regress("y ~ x", data.assign(y=2 * data.x + outliers), p=1.05).tidy()
    assert_allclose(table["estimate"], [0, 2], atol=1e-6)


@pytest.mark.parametrize(
    ("p", "message"), [(1, "quantile regression"), (0.5, "quantile regression"), (np.inf, "at most")]
)
def test_other_powers_are_refused(data, p, message):
    with pytest.raises(OrthostatError, match=message):
        orthostat.regress("y ~ x", data, p=p)


@pytest.mark.parametrize("p", [1.2, 4])
def test_intervals_cover(p):
    tables = [orthostat.regress("z ~ x + w", study(500, seed), p=p).tidy() for seed in range(100)]
    assert 0.92 < np.mean([(table["conf_low"] < 0) & (table["conf_high"] > 0) for table in tables]) < 0.98


def test_excess_risk_and_bounds_for_gaussian_data():
    data = study(20_000)
    square, fourth = (orthostat.regress("z ~ x + w", data, p=p).rates() for p in (2, 4))
    assert square.estimation_error == pytest.approx(3 / 2 / 20_000, rel=0.05)
    # The gradient r^3 / 3 has variance 15 / 9, and the curvature r^2 has mean 1.
    assert fourth.estimation_error == pytest.approx(15 / 9 * 3 / 2 / 20_000, rel=0.2)
    found = square.guarantee(0.1)
    assert (found.theorem, found.applies) == (1, True) and found.sigma_squared == pytest.approx(3, rel=0.1)
    assert found.bound == pytest.approx(16 * 3 / 20_000 / 0.1, rel=0.05)
    assert fourth.guarantee().theorem == 4 and fourth.guarantee().sigma_squared == pytest.approx(9, rel=0.25)
    assert orthostat.regress("z ~ x", data, p=1.75).rates().guarantee().theorem == 5
    assert "does not apply" in orthostat.regress("z ~ x", data, p=1.4).rates().guarantee().message


@pytest.mark.parametrize("target", ["lasso", "sparse", "sieve", "kernel", "boost", "neural", "auto", "forest"])
@pytest.mark.parametrize("p", [1.3, 3])
def test_every_class_takes_a_power(data, target, p):
    fit = orthostat.regress("y ~ x + w", data.assign(y=2 * data.x + 0.5 * data.z), p=p, target=target)
    assert np.mean((fit.predict() - 2 * data.x) ** 2) < 0.25


@pytest.mark.parametrize("p", [2, 1.5])
def test_missing_outcomes_are_corrected(p):
    fit = orthostat.regress("y ~ x | w", survey(), missing="model", p=p)
    assert fit.nobs == 5000 and all(covers(row, 1) for _, row in fit.tidy().iterrows())
    assert orthostat.regress("y ~ x", survey().dropna(), p=p).tidy()["estimate"].iloc[0] > 1.4


def test_rows_that_are_never_seen_are_refused():
    data = survey()
    with pytest.raises(OrthostatError, match="almost never seen"):
        orthostat.regress("y ~ x | w", data.assign(y=data.y.where(data.w > 0)), missing="model")


@pytest.mark.parametrize("target", ["linear", "auto"])
def test_a_fit_for_another_population(target):
    data, other = study(5000).assign(y=lambda d: d.x**2 + d.w + d.z), study(4000, 1)[["x", "w"]] * 0.8 + 0.5
    fit = orthostat.regress("y ~ x | w", data, population=other, target=target)
    # The best line through x^2 under N(m, s^2) has slope 2m and intercept s^2 - m^2; w adds its mean.
    assert covers(fit.tidy().loc["x"], 1) and covers(fit.tidy().loc["Intercept"], 0.64 - 0.25 + 0.5)
    assert fit.nobs == len(fit.predict()) == 5000 and 2000 < fit.summary().facts["Effective sample size"] < 4000
    with pytest.raises(OrthostatError, match="do not overlap"):
        orthostat.regress("y ~ x | w", data, population=other + 9)


def test_an_intercept_cannot_be_removed(data):
    with pytest.raises(OrthostatError, match="intercept"):
        orthostat.regress("y ~ 0 + x", data)
