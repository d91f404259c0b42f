"""Standard errors allow for the confounding that the default learner could learn only in part."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import orthostat
from tests.helpers import sampling_error
from tests.simulators import confounding, problems


def fitted(problem, **options):
    return orthostat.cate(f"Y ~ T | 1 | {' + '.join(problem.modifiers + problem.controls)}", problem.train, **options)


@pytest.fixture(scope="module")
def intricate():
    problem = problems.confounded("medley", 101, rows=700)
    return problem, fitted(problem)


def test_the_allowance_takes_up_most_of_the_excess_error():
    """A sum of three intricate functions is far more than 600 rows can show."""
    with_allowance = []
    without = []
    for seed in range(8):
        problem = problems.confounded("medley", seed, rows=600)
        fit = fitted(problem)
        row = fit.ate().iloc[0]
        with_allowance.append((row["estimate"] - problem.average) / row["std_error"])
        without.append((row["estimate"] - problem.average) / sampling_error(fit, problem.train))
    # A right standard error would give squared ratios with a mean of 1.
    excess_with, excess_without = np.mean(np.square([with_allowance, without]), axis=1) - 1
    assert 0 < excess_with < excess_without / 2


def test_the_summary_gives_both_errors(intricate):
    problem, fit = intricate
    assert f"sampling noise alone gives {sampling_error(fit, problem.train):.3g}" in " ".join(fit.summary().answer)


def test_groups_share_the_bias_so_their_difference_has_none(intricate):
    problem, fit = intricate
    allowed = fit.ate()["std_error"].iloc[0] ** 2 - sampling_error(fit, problem.train) ** 2
    halves = np.arange(700) % 2
    variances = fit.gate(halves)["std_error"] ** 2
    of_difference = fit.gate(halves, differences=True)["std_error"] ** 2
    assert allowed > 0
    assert_allclose(of_difference, (variances - allowed).sum(), rtol=1e-6)


@pytest.mark.parametrize("options", [{"learner": "sieve"}, {"propensity": "propensity"}])
def test_other_learners_and_known_propensities_get_the_plain_error(intricate, options):
    problem, _ = intricate
    fit = fitted(problem, **options)
    assert fit.blp()["std_error"].iloc[0] == pytest.approx(sampling_error(fit, problem.train))


@pytest.mark.filterwarnings("ignore:The average over everyone")
@pytest.mark.parametrize("draw", [confounding.confounded(confounding.weak, 1000), confounding.many_levels(300)])
def test_lines_and_levels_need_no_allowance(draw):
    formula, data = draw
    fit = orthostat.cate(formula, data)
    assert fit.ate()["std_error"].iloc[0] == pytest.approx(sampling_error(fit, data), rel=0.02)
    assert "sampling noise alone" not in " ".join(fit.summary().answer)


def test_the_same_rows_as_another_population_keep_the_allowance(intricate):
    problem, fit = intricate
    assert fit.ate(problem.train)["std_error"].iloc[0] == pytest.approx(fit.ate()["std_error"].iloc[0], rel=0.1)
