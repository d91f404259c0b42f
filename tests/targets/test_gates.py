"""The part of the default class that has no fixed basis."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import orthostat
from orthostat.targets.auto.gates.regression import Design
from tests.simulators import problems


def regression(function, rows, noise, seed=0):
    """The fit, its error on new rows relative to the noise's variance, and its intervals' coverage there."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(rows + 1000, 5)), columns=list("abcde"))
    data["truth"] = function(data)
    data["y"] = data.truth + noise * rng.normal(size=len(data))
    fit = orthostat.regress("y ~ a + b + c + d + e", data[:rows], target="auto")
    table = fit.predict_interval(data[rows:])
    truth = data.truth[rows:]
    return (
        fit,
        np.mean((table["estimate"] - truth) ** 2) / noise**2,
        truth.between(table.conf_low, table.conf_high).mean(),
    )


def test_a_columns_evidence_is_the_ratio_of_two_gaussian_densities():
    rng = np.random.default_rng(0)
    old = rng.normal(size=(3, 40)).astype(np.float32)
    new = (old[0] + rng.normal(size=40)).astype(np.float32)
    response = (new + rng.normal(size=40)).astype(np.float32)
    variances = np.array([5.0, 0.1, 1.0])
    fit = Design(np.vstack([response, old]), np.ones(40), room=0).fit(variances, noise=1.7, without={2})
    without = 1.7 * np.eye(40) + 5.0 * np.outer(old[0], old[0]) + np.outer(old[2], old[2])
    densities = [stats.multivariate_normal(cov=without + v * np.outer(new, new)).logpdf(response) for v in (0.6, 0)]
    assert fit.evidence(new[None], 0.6)[0] == pytest.approx(densities[0] - densities[1], abs=1e-3)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.cos(1.2 * (x.a - x.b + x.c)),
        lambda x: 2 * (x.a + x.b - x.c > 0.3),
        lambda x: np.tanh(x.a * x.b * x.c),
    ],
    ids=["oblique wave", "oblique step", "product of three"],
)
def test_shapes_that_no_basis_holds_are_learned_and_covered(function):
    fit, error, coverage = regression(function, rows=1000, noise=0.7)
    assert error < 0.15
    assert coverage > 0.9
    assert fit.class_weights.loc["gates", "weight"] > 0.6
    assert fit.class_weights["weight"].sum() == pytest.approx(1)


def test_noise_is_not_taken_for_gates():
    results = [regression(lambda x: 0 * x.a, rows=1000, noise=1, seed=seed) for seed in range(5)]
    assert np.mean([error for _, error, _ in results]) < 4 / 1000
    assert np.mean([fit.class_weights.loc["gates", "weight"] for fit, _, _ in results]) < 0.1


def test_shocks_to_clusters_are_not_taken_for_gates():
    rng = np.random.default_rng(0)
    schools = pd.DataFrame(rng.normal(size=(40, 3)), columns=["size", "budget", "shock"]).rename_axis("school")
    data = schools.loc[schools.index.repeat(40)].reset_index()
    data["y"] = data.shock + rng.normal(size=len(data))
    table = orthostat.regress("y ~ size + budget", data, target="auto", cluster="school").predict_interval()
    assert np.mean(table["estimate"] ** 2) < 0.15
    assert np.mean((table.conf_low < 0) & (table.conf_high > 0)) > 0.9


def test_a_chain_does_not_depend_on_units():
    data = problems.draw("ridges", seed=1, rows=600).train
    formula = "untreated ~ x0 + x1 + x2 + x3"
    data = data.assign(untreated=np.sin(2 * (data.x0 + data.x1)) + 0.3 * data.Y)
    other = data.assign(untreated=1000 * data.untreated + 7, x0=data.x0 / 50 - 3)
    fit = orthostat.regress(formula, data, target="auto")
    assert fit.class_weights.loc["gates", "weight"] > 0.3
    assert_allclose((orthostat.regress(formula, other, target="auto").predict() - 7) / 1000, fit.predict(), atol=1e-5)


def test_a_proportional_effect_on_earnings_is_covered_where_earnings_are_high():
    covered = []
    predicted = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(4000, 4)), columns=list("abcd"))
        data["t"] = rng.integers(2, size=4000)
        mean = np.exp(0.6 * data.a + 0.3 * data.b)
        data["y"] = mean * (1 + 0.2 * data.t) * (rng.random(4000) < 0.7) / 0.7 * rng.lognormal(-0.32, 0.8, 4000)
        top = mean > mean.quantile(0.8)
        table = orthostat.cate("y ~ t | a + b + c + d", data, propensity=0.5).predict_interval(data[top])
        covered.append((0.2 * mean[top]).between(table.conf_low, table.conf_high).mean())
        predicted.append(table["estimate"].mean() / (0.2 * mean[top]).mean())
    assert np.mean(covered) > 0.85
    assert np.mean(predicted) == pytest.approx(1, abs=0.35)


def test_an_effect_that_follows_the_calendar_is_found_from_a_date():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"day": pd.Timestamp("2010-01-01") + pd.to_timedelta(rng.integers(3650, size=1500), "D")})
    data["t"] = rng.integers(2, size=1500)
    effect = 1.0 * (data.day.dt.day_of_week >= 5) + 0.7 * np.sin(2 * np.pi * (data.day.dt.day_of_year - 30) / 365)
    data["y"] = effect * data.t + rng.normal(0, 0.7, 1500)
    fit = orthostat.cate("y ~ t | day", data, learner="linear", propensity=0.5)
    assert np.mean((fit.predict() - effect) ** 2) < 0.15 * effect.var()
