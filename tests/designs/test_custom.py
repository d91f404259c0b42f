import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit

import orthostat
from orthostat import Loss, OrthostatError
from tests.helpers import LINEAR, covers, quick, same
from tests.simulators.custom import PLUGIN, R_LOSS
from tests.simulators.unconfounded import study


@pytest.mark.parametrize("unit", [1, 1e6, 1e-5])
def test_a_written_r_loss_is_the_built_in_one(data, unit):
    data["y"] *= unit
    expected = quick("y ~ t | x | w", data, loss="r").tidy()
    assert_allclose(orthostat.learn(R_LOSS, "y ~ t | x | w", data, **LINEAR).tidy(), expected, rtol=1e-5, atol=1e-12)


def test_a_written_logistic_loss_is_a_logit(data):
    expected = smf.logit("t ~ w", data).fit(disp=0, cov_type="HC0")
    loss = Loss(lambda theta, z, g: np.logaddexp(0, theta) - z["y"] * theta)
    exact = Loss(
        loss.value,
        gradient=lambda theta, z, g: expit(theta) - z["y"],
        hessian=lambda theta, z, g: expit(theta) * expit(-theta),
    )
    for written in (loss, exact):
        table = orthostat.learn(written, "t ~ 1 | w", data, target="linear").tidy()
        assert_allclose(table["estimate"], expected.params, atol=1e-6)
        assert_allclose(table["std_error"], expected.bse, rtol=3e-3)


@pytest.mark.parametrize("target", ["auto", "lasso", "kernel", "boost", "neural", "forest"])
def test_a_written_loss_takes_every_class(target):
    data = study(1000)
    fit = orthostat.learn(R_LOSS, "y ~ t | x | w", data, target=target, learner="linear")
    assert np.mean((fit.predict() - 1 - data.x) ** 2) < 0.45


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (lambda theta, z, g: np.mean((z["y"] - theta) ** 2), "shape"),
        (lambda theta, z, g: np.log(z["y"]) + theta**2, "not finite"),
        (lambda theta, z, g: z["y"] * theta, "no minimum"),
        (lambda theta, z, g: -((z["y"] - theta) ** 2), "no minimum"),
        (lambda theta, z, g: np.exp(theta), "minimum"),
    ],
)
@pytest.mark.parametrize("target", ["linear", "auto"])
def test_bad_losses_are_named(data, value, message, target):
    with pytest.raises(OrthostatError, match=message):
        orthostat.learn(value, "y ~ 1 | x", data, target=target)


def test_debiasing_the_plugin_loss_gives_the_dr_learner(data):
    debiased = orthostat.learn(orthostat.debias(PLUGIN), "y ~ t | x | w", data, **LINEAR)
    assert_allclose(debiased.tidy(), quick("y ~ t | x | w", data, loss="dr").tidy(), rtol=1e-5, atol=1e-12)


def test_the_four_way_split_uses_a_quarter():
    fit = orthostat.learn(orthostat.debias(PLUGIN), "y ~ t | x | w", study(4000), scheme="split", **LINEAR)
    assert fit.nuisances.iloc[:, 0].count() == 1000 and covers(fit.tidy().loc["x"], 1)


def test_a_piecewise_loss_is_not_taken_for_a_square(data):
    def expectile(theta, z, g):
        return np.abs(0.9 - (z["y"] < theta)) * (z["y"] - theta) ** 2

    data["y"] += 100
    exact = minimize_scalar(lambda theta: expectile(theta, data, None).sum(), bracket=(90, 110), tol=1e-10).x
    assert orthostat.learn(expectile, "y ~ 1", data, target="constant").predict().iloc[0] == pytest.approx(
        exact, abs=1e-4
    )
    with pytest.raises(OrthostatError, match="smooth"):
        orthostat.learn(lambda theta, z, g: np.abs(z["y"] - theta), "y ~ 1", data)


@pytest.mark.parametrize("name", ["offset", "first fit", "propensity", "weight", "fold", "y"])
def test_a_nuisances_name_changes_nothing(data, name):
    def fit(name):
        def plug_in(theta, z, g):
            return (g[name][:, 1] - g[name][:, 0] - theta) ** 2

        loss = orthostat.debias(orthostat.Loss(plug_in, {name: orthostat.Mean("y", by_arm=True)}))
        return orthostat.learn(loss, "y ~ t | x | w", data, **LINEAR)

    named = fit(name)
    plain = fit("anything")
    same(named, plain)
    assert_allclose(named.nuisances, plain.nuisances)
