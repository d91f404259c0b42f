"""Confounding that smooth terms miss leaves the average effect, or else a check says that it has not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import Ridge

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from tests.helpers import covers, quick
from tests.simulators import confounding, problems
from tests.simulators.confounding import EFFECT, confounded, many_levels, never_treated
from tests.simulators.unconfounded import study

HIDDEN = [confounding.season, confounding.parity, confounding.oblique, confounding.weekends, confounding.hot_spots]


@pytest.mark.parametrize("shape", HIDDEN)
def test_the_default_removes_hidden_confounding(shape):
    formula, data = confounded(shape, 3000)
    assert not covers(quick(formula, data).ate().iloc[0], EFFECT, errors=5)
    assert covers(orthostat.cate(formula, data, folds=3).ate().iloc[0], EFFECT)


def test_many_weak_confounders_are_not_shrunk_into_bias():
    """Least squares is right here, and shares most of its noise with the default."""
    gaps = []
    for seed in range(4):
        formula, data = confounded(confounding.weak, 1000, seed)
        least_squares = orthostat.regress("Y ~ .", data).tidy().loc["T", "estimate"]
        gaps.append(orthostat.cate(formula, data).ate()["estimate"].iloc[0] - least_squares)
    assert abs(np.mean(gaps)) < 0.05


@pytest.mark.filterwarnings("ignore:The average over everyone")
def test_levels_have_an_effect_in_each_arm():
    table = pd.concat([quick(*many_levels(300, seed=seed)).ate() for seed in range(30)])
    assert table["estimate"].mean() == pytest.approx(EFFECT, abs=0.03)
    assert table["estimate"].std() == pytest.approx(table["std_error"].mean(), rel=0.3)


def test_the_balance_check_sees_a_factor_with_no_columns():
    formula, data = many_levels(300)
    wrong = quick(formula, data, propensity=data["T"].mean()).diagnostics(refit=False).loc["balance"]
    assert wrong["status"] == "fail" and " in g;" in wrong["message"]
    # The arms' difference in the best standardized function of the level is sd(e) / (p (1 - p)).
    chance = expit(np.random.default_rng(0).normal(size=100_000) - 1)
    assert wrong["value"] == pytest.approx(chance.std() / (chance.mean() * (1 - chance.mean())), rel=0.15)
    assert quick("Y ~ T | 1 | C(g)", data).diagnostics(refit=False).loc["balance", "status"] == "ok"


@pytest.mark.parametrize("shape", [confounding.season, confounding.parity, confounding.hot_spots])
def test_the_checks_see_what_a_smooth_learner_leaves(shape):
    fit = quick(*confounded(shape, 4000), learner="sieve")
    status = fit.diagnostics()["status"]
    assert status["outcome_model"] != "ok" and status["limited_by"] == "warn"
    assert fit.rates().remainder > 0.3 * (fit.ate()["estimate"].iloc[0] - EFFECT)


def test_the_checks_see_a_five_way_interaction():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(4000, 5))).add_prefix("x")
    confounder = np.sign(x.prod(axis=1))
    treated = 1 * (rng.random(4000) < expit(confounder))
    data = x.assign(t=treated, y=confounder + rng.normal(size=4000))
    check = quick("y ~ t | 1 | .", data).diagnostics().loc["outcome_model"]
    assert check["status"] != "ok"


def test_an_unexplained_gap_from_least_squares_is_flagged():
    formula, data = confounded(confounding.weak, 1500)
    shrunk = quick(formula, data, learner=Ridge(alpha=3000))
    assert shrunk.diagnostics().loc["least_squares", "status"] == "warn"


def test_a_gap_that_curvature_explains_is_not():
    data = study(3000)
    data["t"] = 1 * (np.random.default_rng(1).random(3000) < expit(np.abs(data.w) - 1))
    fit = orthostat.cate("y ~ t | 1 | w", data.assign(y=data.t + 2 * np.abs(data.w) + data.z))
    check = fit.diagnostics().loc["least_squares"]
    assert covers(fit.ate().iloc[0], 1) and check["status"] == "ok"
    assert float(check["message"].split()[3]) > 5


def test_an_outcome_too_intricate_for_its_rows_is_flagged(default_fit):
    problem = problems.confounded("tree", 12, rows=1500)
    fit = orthostat.cate(problem.formula, problem.train, target="constant")
    assert fit.diagnostics(refit=False).loc["stability", "status"] == "warn"
    assert default_fit.diagnostics(refit=False).loc["stability", "status"] == "ok"


@pytest.mark.parametrize("seed", range(3))
def test_units_that_cannot_be_treated_are_not_averaged_over(seed):
    with pytest.warns(OrthostatWarning, match="cannot support an average over everyone"):
        fit = orthostat.cate(*never_treated(6000, seed=seed))
    with pytest.raises(OrthostatError, match=r'for [789]% of those rows.*population="treated"'):
        fit.ate()
    assert covers(fit.ate("treated").iloc[0], 1)


def test_with_fewer_of_them_the_average_says_whom_it_is_measured_on():
    fit = orthostat.cate(*never_treated(6000, share=0.035))
    with pytest.warns(OrthostatWarning, match="measured only on the 9[678]%"):
        fit.ate()
    assert "measured only on" in " ".join(fit.summary().answer)


def test_a_few_untreated_clusters_are_no_lack_of_overlap():
    school = np.arange(6000) // 300
    rng = np.random.default_rng(0)
    size = np.sort(rng.normal(size=20))[school]
    data = pd.DataFrame({"school": school, "size": size, "t": (school > 3) * (school % 3 > 0) * 1})
    fit = quick("y ~ t | 1 | size", data.assign(y=rng.normal(size=6000)), cluster="school")
    assert np.isfinite(fit.ate()["estimate"].iloc[0])


@pytest.mark.parametrize("clip", [None, 0, 0.2])
def test_the_average_uses_the_propensities_that_can_be_read(clip):
    data = study(1000).assign(t=lambda d: 1 * (0.7 * d.w + d.z > 0))
    fit = quick("y ~ t | x | w", data, clip=clip)
    raw = fit.nuisances.filter(like="propensity").to_numpy()
    used = fit.propensities
    bound = 0.02 * np.bincount(data.t) / 1000 if clip is None else clip
    assert list(used) == ["t = 0", "t = 1"]
    assert_allclose(used, np.maximum(raw, bound))
    untreated, treated = fit.nuisances.filter(like="outcome").to_numpy().T
    scores = treated + data.t * (data.y - treated) / used["t = 1"]
    scores -= untreated + (1 - data.t) * (data.y - untreated) / used["t = 0"]
    assert fit.ate()["estimate"].iloc[0] == pytest.approx(scores.mean())
    if clip:
        message = fit.diagnostics(refit=False).loc["overlap", "message"]
        assert f"{(raw < clip).sum():,} rows have a propensity below 0.2" in message


@pytest.mark.parametrize("clip", [-0.1, 0.5, "low", np.nan])
def test_an_impossible_bound_is_refused(clip):
    with pytest.raises(OrthostatError, match="clip="):
        quick("y ~ t | x", study(), clip=clip)


@pytest.mark.parametrize("clusters", [40, 100])
def test_covariates_of_a_cluster_do_not_give_its_arm_away(clusters):
    rng = np.random.default_rng(0)
    school = np.arange(3000) * clusters // 3000
    data = pd.DataFrame(rng.normal(size=(clusters, 3))[school], columns=list("abc"))
    data = data.assign(school=school, t=school % 2, x=rng.normal(size=3000))
    data["y"] = EFFECT * data.t + data.x + 0.5 * rng.normal(size=clusters)[school] + rng.normal(size=3000)
    fit = orthostat.cate("y ~ t | 1 | a + b + c + x", data, cluster="school")
    assert fit.propensities.to_numpy().min() > 0.1 and covers(fit.ate().iloc[0], EFFECT)


@pytest.mark.parametrize("size", [1, 2], ids=["of rows", "of clusters"])
def test_hidden_confounding_is_found_beside_shocks_to_clusters(size):
    formula, data = confounded(confounding.parity, 3000 // size)
    data = data.loc[data.index.repeat(size)].assign(pair=np.arange(3000) // 2)
    data["Y"] += np.random.default_rng(1).normal(size=1500)[data.pair]
    assert covers(orthostat.cate(formula, data, cluster="pair").ate().iloc[0], EFFECT)


def test_a_group_that_is_never_given_a_rare_treatment_is_named():
    rng = np.random.default_rng(0)
    data = study(2000).assign(barred=1 * (rng.random(2000) < 0.09))
    data["t"] = (rng.random(2000) < 0.1) * (1 - data.barred)
    with pytest.warns(OrthostatWarning, match="measured only on the 9[012]%"):
        orthostat.cate("y ~ t | 1 | x + barred", data).ate()


@pytest.mark.parametrize("seed", [7, 45])
def test_a_few_clusters_that_separate_by_chance_keep_moderate_propensities(seed):
    rng = np.random.default_rng(seed)
    count = [20, 30, 40][seed % 3]
    school = np.repeat(np.arange(count), np.maximum(rng.lognormal(3.2, 0.6, count).astype(int), 5))
    treated = 1 * rng.permutation(np.arange(count) < 0.4 * count)
    data = pd.DataFrame(rng.normal(size=(count, 4))[school], columns=list("abcd"))
    data = data.assign(d=data.d > 0.5, school=school, t=treated[school], y=rng.normal(size=len(school)))
    assert orthostat.cate("y ~ t | 1 | a + b + c + d", data, cluster="school").propensities.to_numpy().min() > 0.05
