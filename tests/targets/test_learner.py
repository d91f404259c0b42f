"""The default learner finds each kind of structure, and adds nothing where there is none."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from orthostat.core.features import Features, Problem
from orthostat.core.risk import LOGISTIC, Risk
from orthostat.core.rows import Rows
from orthostat.numerics.deep_trees import try_trees
from orthostat.numerics.residuals import Residuals
from orthostat.targets.learner import Learner
from orthostat.targets.learner.probes import Moments, Neighbours, strongest_patch
from orthostat.targets.learner.stepwise import Stepwise

NEW_ROWS = 2000


def problem_of(x, y, cluster=None):
    return Problem(Features.of(x), Risk(y[:, None], np.ones((len(y), 1))), cluster)


def error(function, rows, width=6, noise=1.0):
    """The share of the function's variance that a fit misses on new rows."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(width, rows + NEW_ROWS))
    truth = function(x)
    problem = problem_of(x, truth + noise * rng.normal(size=len(truth)))
    predictor = Learner().fit(Rows(problem[:rows]))
    return np.mean((predictor(problem.x[rows:])[:, 0] - truth[rows:]) ** 2) / truth.var()


def tree(x):
    left = np.where(x[1] > 0.3, np.where(x[2] > -0.5, 1.0, -1.5), np.where(x[3] > 0.6, 2.0, 0.0))
    right = np.where(x[4] > -0.2, np.where(x[1] > -0.7, -1.0, 1.5), np.where(x[5] * (x[2] > 0) > 0.1, -2.0, 1.0))
    return np.where(x[0] > 0.2, left, right)


@pytest.mark.parametrize(
    ("function", "width"),
    [
        (lambda x: np.sin(40 * x[2]), 6),
        (lambda x: np.sign((x[5] - 0.3) * x[22] * x[27]), 30),
        (lambda x: np.sign(x[:4].prod(0)), 6),
        (lambda x: np.cos(2 * x.sum(0) / 6**0.5), 6),
        (lambda x: np.sin(3 * x.sum(0) / 6**0.5), 6),
        (tree, 6),
    ],
    ids=["wave", "three-way", "four-way", "even ridge", "odd ridge", "tree"],
)
def test_structure_is_found(function, width):
    assert error(function, 3000, width, noise=0.7) < 0.08


def test_an_oblique_step_is_found_but_blurred():
    assert error(lambda x: 2.0 * (x[:4].sum(0) > 0.5), 3000, noise=0.7) < 0.12


def test_the_error_keeps_falling_with_rows():
    assert error(tree, 12_000) < error(tree, 1500) / 3


def test_a_slope_for_each_of_many_levels():
    rng = np.random.default_rng(0)
    level = rng.integers(40, size=6000)
    x = np.vstack([rng.normal(size=(3, 6000)), np.eye(40)[1:, level]])
    truth = rng.normal(size=40)[level] * x[1]
    problem = problem_of(x, truth + rng.normal(size=6000))
    fitted = Learner().fit(Rows(problem[:4000]))(problem.x[4000:])[:, 0]
    assert np.mean((fitted - truth[4000:]) ** 2) < 0.04


def test_a_line_costs_little():
    assert error(lambda x: x[0] + x[1], 3000) < 5 / 3000


def test_a_propensity_with_a_hidden_interaction():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(5, 3000))
    log_odds = np.sign(x[:3].prod(0))
    treated = 1.0 * (rng.random(3000) < expit(log_odds))
    problem = Problem(Features.of(x), Risk(treated[:, None], np.ones((3000, 1)), LOGISTIC))
    assert np.mean((Learner().fit(Rows(problem))(problem.x)[:, 0] - log_odds) ** 2) < 0.1


def test_weights_decide_which_rows_are_fitted():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6, 4000))
    counts = np.arange(4000) % 2 == 0
    problem = problem_of(x, np.where(counts, 1, -1) * tree(x) + 0.5 * rng.normal(size=4000))
    weighted = replace(problem, risk=replace(problem.risk, weight=np.where(counts, 2.0, 0.0)[:, None]))
    assert np.mean((Learner().fit(Rows(weighted))(problem.x)[:, 0] - tree(x)) ** 2) < 0.1


def test_units_change_nothing():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6, 1500))
    y = tree(x) + np.cos(x.sum(0)) + 0.5 * rng.normal(size=1500)
    plain = problem_of(x, y)
    scaled = problem_of(1e3 * x + 5e4, 1e-4 * y + 3)
    fits = [Learner(undersmooth=True).fit(Rows(problem))(problem.x) for problem in (plain, scaled)]
    assert_allclose((fits[1] - 3) / 1e-4, fits[0], atol=1e-3)


def test_undersmoothing_leaves_weak_slopes_nearly_whole():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 800))
    truth = rng.choice([-0.08, 0.08], 100) @ x
    problem = problem_of(x, truth + rng.normal(size=800))
    least_squares = x.T @ np.linalg.lstsq(x.T, problem.risk.response)[0]
    shrunk, loose = (Learner(undersmooth).fit(Rows(problem))(problem.x) for undersmooth in (False, True))
    assert truth @ shrunk < 0.9 * truth @ least_squares and truth @ loose > 0.95 * truth @ least_squares


def test_probes_of_noise_are_standard_normal_or_less():
    """Shocks to clusters, and covariates that name the cluster, are no structure."""
    cluster = np.arange(1200) // 4
    neighbours, patches, moments = [], [], []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        shocks = rng.normal(size=300)[cluster]
        problem = problem_of(rng.normal(size=(4, 300))[:, cluster], 0.5 * shocks + rng.normal(size=1200), cluster)
        residuals = Residuals.of(problem, np.zeros((1200, 1)), 0)
        neighbours.append(Neighbours(problem, residuals, range(4), seed).z)
        patches.append(strongest_patch(problem, residuals, range(4), range(4), seed).z)
        moments.append(Moments(Features.of(rng.normal(size=(4, 1200))), residuals, range(4)).z)
    assert abs(np.mean(neighbours)) < 1 and np.median(patches) < 4 and np.median(moments) < 1.5


def test_deep_trees_help_only_where_there_is_something_to_fit():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6, 3000))
    noise = rng.normal(size=3000)
    start = np.zeros((3000, 1))
    assert not try_trees(problem_of(x, noise), start, 0, range(6), seed=0).helps
    problem = problem_of(x, tree(x) + noise)
    trial = try_trees(problem, start, 0, range(6), seed=0)
    assert trial.helps and np.var(trial.regrown(problem, start, seed=0)(problem.x) - tree(x)) < 0.15 * tree(x).var()


def test_stepwise_finds_the_least_squares_fit_of_the_true_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8, 500))
    x[0] = x[2] + x[5] + 0.5 * x[0]  # A decoy, which enters first and must leave.
    y = x[2] + x[5] + 0.3 * rng.normal(size=500)
    both = np.vstack([x, y])
    stepwise = Stepwise(both @ both.T, np.full(8, 12.0), 500, least=1.0)
    stepwise.search(start=1, most=5)
    assert list(np.flatnonzero(stepwise.chosen)) == [2, 5]
    assert_allclose(stepwise.coef, np.linalg.lstsq(x[[2, 5]].T, y)[0])


def test_each_level_feels_a_common_cycle_to_its_own_degree():
    rng = np.random.default_rng(0)
    level = rng.integers(40, size=5000)
    x = np.vstack([rng.uniform(-2, 2, size=(2, 5000)), np.eye(40)[1:, level]])
    truth = 2 * rng.gamma(2, 0.5, 40)[level] * np.exp(-2 * x[0] ** 2)
    problem = problem_of(x, truth + rng.normal(size=5000))
    fitted = Learner().fit(Rows(problem[:3000]))(problem.x[3000:])[:, 0]
    # One curve for all levels, beside their own intercepts, would leave about 0.24.
    assert np.mean((fitted - truth[3000:]) ** 2) < 0.08
