import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from tests.helpers import FOLDS, covers, out_of_fold, quick
from tests.simulators.custom import R_LOSS
from tests.simulators.unconfounded import study


@pytest.mark.parametrize("clustered", [False, True])
def test_a_linear_target_is_robinsons_estimator(data, clustered):
    data["school"] = np.arange(600) % 60
    y, t = data.y - out_of_fold(data, "y"), data.t - out_of_fold(data, "t")
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": data.school}} if clustered else {"cov_type": "HC1"}
    expected = sm.OLS(y, np.column_stack([t, t * data.x])).fit(**errors)
    fit = quick(
        "y ~ t | x | w",
        data,
        loss="r",
        learner=LinearRegression(),
        folds=FOLDS,
        cluster="school" if clustered else None,
    )
    assert_allclose(fit.tidy()["estimate"], expected.params, rtol=1e-9)
    assert_allclose(fit.tidy()["std_error"], expected.bse, rtol=1e-9)


def test_averages_are_augmented_inverse_propensity_weighting(data):
    e, t, y = out_of_fold(data, "t", model=sm.Logit), data.t, data.y
    f0, f1 = (out_of_fold(data, "y", data.t == arm) for arm in (0, 1))
    scores, m = f1 - f0 + t * (y - f1) / e - (1 - t) * (y - f0) / (1 - e), e * f1 + (1 - e) * f0
    expected = {
        "all": scores.mean(),
        "treated": ((t - (1 - t) * e / (1 - e)) * (y - f0)).sum() / t.sum(),
        "untreated": ((t * (1 - e) / e - (1 - t)) * (y - f1)).sum() / (1 - t).sum(),
        "overlap": ((t - e) * (y - m)).sum() / ((t - e) ** 2).sum(),
    }
    for loss, target in [("auto", "sieve"), ("r", "constant"), ("plugin", "linear")]:
        fit = quick("y ~ t | x | w", data, folds=FOLDS, loss=loss, target=target)
        assert_allclose(
            [fit.ate(population)["estimate"].iloc[0] for population in expected], list(expected.values()), rtol=1e-7
        )
    assert fit.ate()["std_error"].iloc[0] == pytest.approx(scores.sem(), rel=1e-7)
    projection = sm.OLS(scores, sm.add_constant(data.x)).fit(cov_type="HC1")
    assert_allclose(fit.blp()[["estimate", "std_error"]].T, [projection.params, projection.bse], rtol=1e-6)
    assert_allclose(fit.nuisances[["propensity[t = 1]", "outcome[t = 0]", "fold"]].T, [e, f0, FOLDS], rtol=1e-6)


def test_no_covariates_gives_the_difference_in_means(data):
    expected = sm.OLS(data.y, sm.add_constant(data.t)).fit(cov_type="HC1")
    row = orthostat.cate("y ~ t", data).ate().iloc[0]
    assert row["estimate"] == pytest.approx(expected.params["t"]) and row["std_error"] == pytest.approx(
        expected.bse["t"], rel=2e-3
    )


def test_the_riesz_loss_learns_the_inverse_propensity():
    data = study(5000)
    fit = orthostat.cate("y ~ t | x | w", data, loss="riesz")
    assert covers(fit.ate().iloc[0], 1) and np.mean((fit.predict() - 1 - data.x) ** 2) < 0.03
    assert np.median(np.abs(fit.nuisances["representer[t = 1]"] / (1 + np.exp(-0.6 * data.w)) - 1)) < 0.08


@pytest.fixture
def stratified():
    """A trial with an effect of 1, in which only the propensity knows the stratum."""
    data = study(3000).assign(chance=lambda d: 1 / (1 + np.exp(-0.6 * d.w)))
    return data.assign(y=data.t + 2 * data.w + data.z)


def test_a_known_propensity_is_used_or_refused(stratified):
    assert covers(
        orthostat.learn(R_LOSS, "y ~ t", stratified, propensity="chance", target="constant").tidy().iloc[0], 1
    )
    with pytest.raises(OrthostatError, match="riesz"):
        quick("y ~ t", stratified, propensity="chance", loss="riesz")


def test_a_propensity_cannot_attach_to_the_wrong_arm(stratified):
    with pytest.raises(OrthostatError, match="dict by arm"):
        quick("y ~ t", stratified, propensity="chance", baseline=1)
    for wrong in ({0: "chance"}, 0.1):
        with pytest.raises(OrthostatError, match="does not fit the data"):
            quick("y ~ t", stratified, propensity=wrong)
    offered = stratified.assign(offer=stratified.t.map({0: "untreated", 1: "treated"}))
    for propensity in ("chance", {"treated": "chance"}):
        assert covers(quick("y ~ t", offered, instrument="offer", propensity=propensity).ate().iloc[0], 1)


def test_no_route_gets_around_a_lack_of_overlap():
    data = study(2000).assign(t=lambda d: 1 * (4 * d.x + d.z > 0))
    for loss in ("dr", "riesz"):
        with pytest.warns(OrthostatWarning, match="cannot support"):
            fit = quick("y ~ t | 1 | x", data, loss=loss)
        with pytest.raises(OrthostatError, match="do not overlap"):
            fit.ate(population=data)


def test_the_plugin_loss_owns_up_to_its_nuisances_error(data):
    plugin, robust = (quick("y ~ t | x + z | w", data, loss=loss).tidy() for loss in ("plugin", "dr"))
    assert (plugin["std_error"] >= robust["std_error"]).all()
