import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import covers, quick, study
from numpy.testing import assert_allclose
from scipy.special import expit

import orthostat
from orthostat import Loss, Mean, OrthostatError

LINEAR = {"target": "linear", "learner": "linear"}
R_LOSS = Loss(lambda theta, z, g: (z["y"] - g["m"] - theta * (z["t"] - g["e"])) ** 2, {"m": "y", "e": "t"})
PLUGIN = Loss(lambda theta, z, g: (theta - g["f"][:, 1] + g["f"][:, 0]) ** 2, {"f": Mean("y", by_arm=True)})


def log_loss(theta, z, g):
    index = theta[0] + theta[1] * g["rival"]
    return np.logaddexp(0, index) - z["y"] * index


ENTRY = Loss(log_loss, {"rival": "t"}, outputs=["payoff", "b"], constants=1)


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


def markets(n=6000, seed=0):
    rng = np.random.default_rng(seed)
    x, w = rng.normal(size=(2, n))
    rival = expit(0.5 * x + 1.5 * w)
    return pd.DataFrame(
        {"a": 1 * (rng.random(n) < expit(0.5 + x - 2 * rival)), "b": 1 * (rng.random(n) < rival), "x": x, "w": w}
    )


def test_debiasing_the_entry_game_gives_equation_69():
    built_in = orthostat.entry_game("a ~ b | x | w", markets()).tidy()
    assert (
        list(built_in.index) == ["Intercept", "x", "b"]
        and covers(built_in.loc["b"], -2)
        and covers(built_in.loc["x"], 1)
    )
    debiased = orthostat.learn(orthostat.debias(ENTRY), "a ~ b | x | w", markets(), target="linear").tidy()
    assert ((debiased["estimate"] - built_in["estimate"]).abs() < 0.3 * built_in["std_error"]).all()
    assert_allclose(debiased["std_error"], built_in["std_error"], rtol=0.05)


def test_an_entry_game_with_a_flexible_payoff_needs_an_exclusion():
    assert orthostat.entry_game("a ~ b | x | w", markets(), target="auto").predict()["b"].mean() == pytest.approx(
        -2, abs=0.4
    )
    with pytest.raises(OrthostatError, match="not identified"):
        orthostat.entry_game("a ~ b | x", markets(), target="sieve")


@pytest.mark.parametrize(
    ("loss", "failing"),
    [
        ("r", []),
        ("dr", []),
        ("auto", []),
        ("plugin", ["outcome"]),
        (R_LOSS, []),
        (PLUGIN, ["f"]),
        (orthostat.debias(PLUGIN), []),
    ],
)
def test_orthogonality_is_measured_for_each_nuisance(loss, failing):
    table = orthostat.check_orthogonality(loss, "y ~ t | x | w", study(3000), **LINEAR)
    assert list(table.index[~table["orthogonal"]]) == failing


def test_the_other_losses_are_orthogonal_and_the_naive_game_is_not():
    data, game = study(3000), "a ~ b | x | w"
    fits = [
        orthostat.entry_game(game, markets()),
        orthostat.learn(orthostat.debias(ENTRY), game, markets(), target="linear"),
        orthostat.regress("y ~ x | w", data.assign(y=data.y.where(data.t == 1)), missing="model"),
        orthostat.regress("y ~ x | w", data, population=study(2000, 1)[["x", "w"]] + 0.3),
        quick("y ~ d | x | w", data.assign(d=data.t + data.z), instrument="z"),
        quick("y ~ t | x | w", data, loss="riesz"),
    ]
    assert all(orthostat.check_orthogonality(fit)["orthogonal"].all() for fit in fits)
    assert not orthostat.check_orthogonality(ENTRY, game, markets(), target="linear")["orthogonal"].any()


def test_the_riesz_loss_learns_the_inverse_propensity():
    data = study(5000)
    fit = orthostat.cate("y ~ t | x | w", data, loss="riesz")
    assert covers(fit.ate().iloc[0], 1) and np.mean((fit.predict() - 1 - data.x) ** 2) < 0.03
    assert np.median(np.abs(fit.nuisances["representer[t = 1]"] / (1 + np.exp(-0.6 * data.w)) - 1)) < 0.08


def test_the_riesz_loss_gives_the_average_derivative_of_a_dose():
    data = study(5000)
    data["dose"] = 0.5 * data.w + data.z * np.where(data.x > 0, 1.5, 0.5) + (data.x > 0)
    data["y"] = data.dose**2 / 2 + data.w + np.random.default_rng(1).normal(size=5000)
    assert covers(orthostat.cate("y ~ dose | x | w", data, loss="riesz").ate().iloc[0], data.dose.mean())
    assert orthostat.cate("y ~ dose | x | w", data).ate()["estimate"].iloc[0] > 0.75
