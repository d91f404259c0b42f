import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from tests.helpers import FOLDS, covers, out_of_fold
from tests.simulators.unconfounded import study


@pytest.mark.parametrize("rule", ["tree", "linear", "unrestricted"])
def test_a_lottery_spends_the_budget_on_the_best_of_tied_groups(rule):
    data = study(2000).assign(y=lambda d: d.t * (1 + 2 * (d.g == "a")) + d.z)
    best = data.g == "a"
    for budget in (0.2, 0.45):
        fit = learn(data, "y ~ t | g", budget=budget, cost=0, rule=rule)
        arms = fit.predict()
        assert fit.probabilities()[1].mean() == pytest.approx(budget) and budget - 0.001 <= arms.mean() <= budget
        assert arms[best].mean() == pytest.approx(min(budget / best.mean(), 1), abs=0.002)
    assert fit.predict(data[::-7]).equals(arms[::-7]) and "lottery" in fit.rules()


def test_a_budget_is_set_against_spending_it_at_random():
    data = study(1000).assign(t=np.arange(1000) % 3).eval("y = t + z")
    fit = learn(data, "y ~ C(t) | g", budget=0.3, cost=0, target="constant")
    effects = orthostat.cate("y ~ C(t) | g", data, learner="linear", target="constant").ate()["estimate"]
    value = fit.value()["estimate"]
    assert_allclose(value.iloc[0] - value[["vs a random 30% t = 1", "vs a random 30% t = 2"]], 0.3 * effects)
    assert_allclose(fit.budget_curve()["estimate"], np.linspace(0, 1, 21) * effects.iloc[1], atol=1e-12)
    first, second, *_ = fit.summary().answer
    assert "at random: t = 2 for 30%" in first and "do not show" in second
    assert orthostat.table(fit).frame.index[0][1] == "vs a random 30% t = 2" and fit.plot("tree")


# With the effect 1 + x and a cost of 1, the best rule treats x > 0 and gains E[max(x, 0)].
BEST_GAIN = 1 / np.sqrt(2 * np.pi)


def learn(data, formula="y ~ t | x + z | w", **keywords):
    return orthostat.policy(formula, data, **{"learner": "linear", "target": "linear", "cost": 1} | keywords)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        *({"rule": rule} for rule in ("linear", "softmax", "unrestricted")),
        *({"loss": loss} for loss in ("dr", "direct", "ips")),
        {"loss": "dr", "variance_penalty": "auto"},
        {"depth": 3},
        {"target": "auto", "learner": "auto"},
    ],
    ids=str,
)
def test_every_rule_is_near_the_best_and_honestly_valued(keywords):
    data, new = study(2000), study(20_000, 1)
    fit = learn(data, **keywords)
    gain = np.mean(fit.probabilities(new)[1] * new.x)
    assert gain > 0.85 * BEST_GAIN and covers(fit.value().iloc[0], gain)


def test_the_printed_rules_are_the_rule():
    data = study(1500).assign(age=lambda d: (40 + 10 * d.x).round(), t=lambda d: d.t.map({0: "control", 1: "letter"}))
    data["y"] += 2 * (data.t == "letter") * (data.g == "a")
    fit, followed = learn(data, "y ~ t | age + g | w", cost=1.5), pd.Series("", data.index)
    assert "g == 'a'" in fit.rules()
    for line in fit.rules().splitlines():
        condition, action = line.removeprefix("if ").split(": t = ")
        followed[data.eval(condition)] = action
    assert (followed == fit.predict(data)).all()
    with pytest.warns(OrthostatWarning, match="1 rows get NaN"):
        assert fit.predict(data[:2].assign(g=["new", "a"])).isna().tolist() == [True, False]


def test_a_users_rule_is_valued_by_the_scores(data):
    fit, effect = learn(data), orthostat.cate("y ~ t | x + z | w", data, learner="linear")
    everyone = fit.value(1)["estimate"]
    net_on_treated = data.t.mean() * (effect.ate("treated")["estimate"].iloc[0] - 1)
    assert_allclose(everyone, [effect.ate()["estimate"].iloc[0] - 1, 0, everyone.iloc[0] - net_on_treated], atol=1e-12)
    for same in (data.x > 0, np.where(data.x > 0, 1, 0), (data.x > 0)[::-1]):
        assert_allclose(fit.value(same), fit.value(lambda frame: frame.x > 0))
    with pytest.raises(OrthostatError, match="the arms are 0, 1"):
        fit.value(np.full(600, 7))


@pytest.mark.parametrize("rule", ["tree", "linear", "softmax", "unrestricted"])
def test_a_budget_is_kept_and_used(rule):
    data = study(2000)
    chances = learn(data, rule=rule, budget=0.2).probabilities()[1]
    assert 0.16 < chances.mean() <= 0.2 + 1e-9 and np.average(data.x, weights=chances) > 1.1


def test_costs_by_row_and_by_arm_and_harmful_outcomes():
    data = study(2000).assign(price=lambda d: 1 + 2 * d.z)
    assert (learn(data, cost="price", rule="unrestricted").predict() == (data.x > 2 * data.z)).mean() > 0.95
    assert learn(data, cost={1: 1}).rules() == learn(data).rules()
    harmful = learn(data.assign(y=-data.y), maximize=False)
    assert harmful.rules() == learn(data).rules() and "lower y is better" in harmful.summary()


def test_several_arms_and_doses():
    data = study(4000)
    arms = data.assign(t=np.arange(4000) % 3).eval("y = (t == 1) * x - (t == 2) * x + w")
    assert (learn(arms, "y ~ C(t) | x + z", cost=0).predict() == np.where(data.x > 0, 1, 2)).mean() > 0.9
    doses = data.assign(t=data.z + 0.3 * data.w).eval("y = w - (t - (x > 0) + 0.5) ** 2")
    doses["y"] += 0.5 * np.random.default_rng(1).normal(size=4000)
    fit = orthostat.policy("y ~ t | x | w", doses, depth=1, doses=[0, -0.5, 0.5, 1], folds=2)
    assert (fit.predict() == np.where(data.x > 0, 0.5, -0.5)).mean() > 0.95 and covers(fit.value().iloc[0], 0.25)


def test_no_gain_is_claimed_where_there_is_none():
    claims = [
        learn(study(300, seed).assign(y=lambda d: d.z), "y ~ t | x + w", cost=0, depth=1, folds=2).value()
        for seed in range(100)
    ]
    assert np.mean([table["conf_low"].iloc[0] > 0 for table in claims]) <= 0.05


def test_policies_have_the_slow_rate(data):
    rates = learn(data).rates()
    assert rates.oracle_exponent == 0.5 and list(rates.p1_limits) == ["Theorem 7"]


@pytest.mark.parametrize("sign", [1, -1])
def test_the_budget_curve_adds_up_the_scores_of_the_best_groups(data, sign):
    """x takes four values, for 10%, 20%, 30% and 40% of the rows, and the effect is so steep that no fold misranks."""
    data["x"] = np.random.default_rng(1).permutation(np.repeat([2.0, 1.0, 0.0, -1.0], [60, 120, 180, 240]))
    data["y"] = 4 * data.x * data.t + data.w + data.z
    chance = out_of_fold(data, "t", model=sm.Logit)
    untreated = out_of_fold(data, "y", data.t == 0)
    treated = out_of_fold(data, "y", data.t == 1)
    correction = np.where(data.t == 1, (data.y - treated) / chance, (untreated - data.y) / (1 - chance))
    gains = pd.Series(treated - untreated + correction - 1)

    curve = learn(data.assign(y=sign * data.y), "y ~ t | x | w", folds=FOLDS, maximize=sign > 0).budget_curve()
    for share, lowest in {0: np.inf, 0.1: 2, 0.3: 1, 0.6: 0, 1: -1}.items():
        row = curve[np.isclose(curve.index, share)].iloc[0]
        expected = gains * (data.x >= lowest)
        assert_allclose(row[["estimate", "std_error"]], [expected.mean(), expected.sem()], rtol=1e-6)


def test_the_budget_curve_follows_the_truth_in_the_weighted_population():
    # The weights move x from N(0, 1) to N(0.5, 1), so treating the top share s gains s / 2 + density(quantile(s)).
    data = study(8000).assign(weight=lambda d: np.exp(0.5 * d.x))
    curve = learn(data, "y ~ t | x | w", weights="weight").budget_curve().iloc[1:]
    truth = curve.index / 2 + stats.norm.pdf(stats.norm.ppf(curve.index))
    assert covers(curve, truth).all()
    assert curve["std_error"].max() < 0.04
