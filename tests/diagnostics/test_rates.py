import numpy as np
import pytest

import orthostat
from tests.helpers import quick
from tests.simulators.unconfounded import study


@pytest.mark.parametrize(("loss", "noise"), [("dr", 4), ("r", 1)])
def test_estimation_error_is_the_mean_excess_risk(loss, noise):
    # Least squares with three coefficients has the mean excess risk 3 noise / n. The outcome's noise is w, of
    # variance 1, and the doubly robust score divides it by a propensity of a half.
    estimated = []
    for seed in range(15):
        data = study(500, seed).assign(t=np.arange(500) % 2)
        fit = quick("y ~ t | x + z", data.assign(y=data.t * data.x + data.w), loss=loss, propensity=0.5, folds=2)
        estimated.append(fit.rates().estimation_error)
    assert np.mean(estimated) == pytest.approx(3 * noise / 500, rel=0.1)


def test_a_parametric_learner_shows_the_root_n_rate():
    fits = [quick("y ~ t | x | w + z + g", study(6000, seed)) for seed in range(6)]
    assert np.mean([fit.rates().nuisances["exponent"] for fit in fits]) == pytest.approx(0.5, abs=0.1)
    assert sum(fit.diagnostics().loc["nuisance_rate", "status"] == "ok" for fit in fits) >= 5


@pytest.mark.parametrize("loss", ["dr", "r"])
def test_the_trace_has_slope_two_against_the_plugins_one(loss):
    rates = quick("y ~ t | x | w", study(20_000), loss=loss).rates()
    assert rates.orthogonality_slope == pytest.approx(2, abs=0.3) and rates.naive_slope == pytest.approx(1, abs=0.01)
    assert rates.remainder < rates.rmse


def test_complexity_and_coverage_of_a_linear_class_in_a_trial():
    rates = quick("y ~ t | x + z", study(2000).assign(t=np.arange(2000) % 2), propensity=0.5).rates()
    assert (rates.effective_dimension, rates.p2, rates.oracle_exponent) == (3, 0, 1)
    assert rates.critical_radius == pytest.approx(np.sqrt(3 / 2000)) and rates.coverage_constant == pytest.approx(0.25)
    assert rates.overlap == 0.5 and rates.effective_sample_size == pytest.approx(2000)
    assert rates.rows_needed(rates.rmse / 2) == pytest.approx(8000, abs=1)


def test_the_sobolev_kernel_has_entropy_exponent_one():
    data = study(4000).assign(y=lambda d: np.sin(3 * d.x) + d.z)
    assert orthostat.regress("y ~ x", data, target=orthostat.targets.Kernel("sobolev")).rates().p2 == pytest.approx(
        1, abs=0.15
    )
