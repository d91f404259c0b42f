"""A class from outside the package is used through what it declares."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import lsq_linear

import orthostat
from orthostat import OrthostatError
from orthostat.targets import Lasso, Target
from orthostat.targets.complexity import from_capacity

FORMULA = "Y ~ T | X1 + X2"


@pytest.fixture(scope="module")
def data():
    return orthostat.simulate("D", n=400, seed=1)


@pytest.fixture(scope="module")
def increasing():
    """The manual's example."""
    page = (Path(__file__).parents[2] / "docs" / "classes.md").read_text("utf-8")
    names = {}
    exec(re.search(r"## Your own class.*?```python\n(.*?)\nincreasing =", page, re.S)[1], names)
    return names["Increasing"]


def test_the_manuals_class_is_bounded_least_squares(data, increasing):
    data = data.assign(Y=data["Y"] + 2 * data["X1"] - 5 * data["X2"], w=np.exp(data["X3"] / 2))
    design = np.column_stack([np.ones(len(data)), data["X1"], data["X2"]])
    root = np.sqrt(data["w"].to_numpy())
    coef = lsq_linear(design * root[:, None], data["Y"] * root, bounds=([-np.inf, 0, 0], np.inf), method="bvls").x
    assert coef[1] > 0 and coef[2] == 0

    fit = orthostat.regress("Y ~ X1 + X2", data, weights="w", target=increasing())
    np.testing.assert_allclose(fit.predict(), design @ coef, atol=1e-3)


def test_a_class_can_be_target_and_learner(data, increasing):
    fit = orthostat.cate(FORMULA, data, target=increasing(), learner=increasing())
    assert (fit.predict(data.assign(X1=data["X1"] + 1)) >= fit.predict(data)).all()
    assert "increasing" in fit.summary().as_text()


def test_a_class_states_its_own_complexity(data, increasing):
    class Counted(increasing):
        def complexity(self, predictor, rows, seed):
            return from_capacity(3, 7, "by hand", rows.size)

    rates = orthostat.cate(FORMULA, data, target=Counted(), learner="linear").rates()
    assert rates.critical_radius == pytest.approx(np.sqrt(7 / 400))


@pytest.mark.parametrize("role", ["target", "learner"])
def test_a_class_can_refuse_weights(data, increasing, role):
    class Unweighted(increasing):
        def require_weights(self):
            raise OrthostatError("This class takes no weights.")

    with pytest.raises(OrthostatError, match="takes no weights"):
        orthostat.cate(FORMULA, data.assign(w=np.exp(data["X3"])), weights="w", **{role: Unweighted()})


def test_debiasing_follows_what_a_class_declares(data):
    class Selecting(Target):
        name = "selecting"
        parametric = True
        selects = True

        def minimize(self, rows, seed):
            return Lasso().minimize(rows, seed)

    own, lasso = (orthostat.cate(FORMULA, data, target=t, learner="linear").tidy() for t in (Selecting(), Lasso()))
    assert "debiased" in own
    assert own.equals(lasso)
