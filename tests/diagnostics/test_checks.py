import numpy as np
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.neighbors import KNeighborsRegressor

import orthostat
from tests.helpers import quick
from tests.simulators.unconfounded import study

SETUP_E = "Y ~ T | X1 + X2 + X3 + X4 | X5 + X6"


def test_the_table_has_the_promised_checks(default_fit):
    table = default_fit.diagnostics()
    assert {"overlap", "balance", "outcome_model", "treatment_model", "nuisance_rate", "limited_by"} <= set(table.index)
    assert list(table.columns) == ["value", "status", "message"] and set(table["status"]) <= {"ok", "unknown"}
    assert "sample size" in table.loc["limited_by", "message"]
    assert set(default_fit.rates().table()["basis"]) == {"measured", "bound, up to constants"}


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


def test_imbalance_is_flagged_when_the_propensity_is_wrong():
    checks = quick("y ~ t | x | w", study(3000), propensity=0.5).diagnostics(refit=False)
    assert checks.index[0] == "balance" and checks["status"].iloc[0] == "fail" and " w;" in checks["message"].iloc[0]


def test_too_few_rows_give_unknown():
    assert quick("y ~ t | x", study(60)).diagnostics().loc["nuisance_rate", "status"] == "unknown"
