import numpy as np
import pytest
from conftest import quick, study
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.neighbors import KNeighborsRegressor

import orthostat

SETUP_E = "Y ~ T | X1 + X2 + X3 + X4 | X5 + X6"


def test_the_table_has_the_promised_checks(default_fit):
    table = default_fit.diagnostics()
    assert {"overlap", "balance", "outcome_model", "treatment_model", "nuisance_rate", "limited_by"} <= set(table.index)
    assert list(table.columns) == ["value", "status", "message"] and set(table["status"]) <= {"ok", "unknown"}
    assert "sample size" in table.loc["limited_by", "message"]
    assert set(default_fit.rates().table()["basis"]) == {"measured", "bound, up to constants"}


@pytest.mark.parametrize("loss", ["dr", "r"])
def test_estimation_error_is_the_mean_excess_risk(loss):
    excess, estimated = [], []
    for seed in range(150):
        data = study(500, seed).assign(t=np.arange(500) % 2)
        fit = quick("y ~ t | x + z", data.assign(y=data.t * data.x + data.w), loss=loss, propensity=0.5, folds=2)
        excess.append(((fit.tidy()["estimate"] - [0, 1, 0]) ** 2).sum() * (0.25 if loss == "r" else 1))
        estimated.append(fit.rates().estimation_error)
    assert np.mean(estimated) == pytest.approx(np.mean(excess), rel=0.2)


def test_a_linear_outcome_model_is_flagged_where_it_is_wrong():
    data = orthostat.simulate("E", 2000, 6, 1, seed=3)
    wrong, right = (
        orthostat.cate(SETUP_E, data, learner=learner).diagnostics()["status"] for learner in ("linear", "auto")
    )
    assert wrong["outcome_model"] == "fail" and wrong["nuisance_rate"] != "ok" and wrong["treatment_model"] == "ok"
    assert right["outcome_model"] == "ok"


class Slow(RegressorMixin, BaseEstimator):
    """Right, but for a smooth error that shrinks like n^-0.1."""

    def fit(self, x, y):
        self.error_ = len(y) ** -0.1
        return self

    def predict(self, x):
        return x[:, 1] + self.error_ * np.sin(2 * x[:, 0])


@pytest.mark.parametrize("learner", [Slow(), KNeighborsRegressor(1)])
def test_a_slow_learner_does_not_pass(learner):
    fit = quick(
        "y ~ t | x | w", study(4000).assign(y=lambda d: d.w + d.z), learner={"outcome": learner, "treatment": "linear"}
    )
    assert fit.diagnostics().loc["nuisance_rate", "status"] == "warn"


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


def test_imbalance_is_flagged_when_the_propensity_is_wrong():
    checks = quick("y ~ t | x | w", study(3000), propensity=0.5).diagnostics(refit=False)
    assert checks.index[0] == "balance" and checks["status"].iloc[0] == "fail" and " w;" in checks["message"].iloc[0]


def test_too_few_rows_give_unknown():
    assert quick("y ~ t | x", study(60)).diagnostics().loc["nuisance_rate", "status"] == "unknown"
