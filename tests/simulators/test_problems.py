"""The generator of random problems tells the truth about what it draws."""

import numpy as np
import pandas as pd
import pytest

from tests.simulators import problems


@pytest.mark.parametrize("family", problems.FAMILIES)
def test_weighting_by_the_true_propensity_finds_the_stated_effects(family):
    problem = problems.confounded(family, seed=0, rows=50_000)
    data = problem.train
    score = (data["T"] - data.propensity) / (data.propensity * (1 - data.propensity)) * (data.Y - data.untreated)
    assert abs(score.mean() - problem.average) < 4 * score.sem()
    tilted = (score - data.tau) * (data.tau - problem.average)
    assert abs(tilted.mean()) < 4 * tilted.sem()


def test_more_rows_extend_the_same_problem():
    small = problems.draw("tree", seed=1, rows=500)
    large = problems.draw("tree", seed=1, rows=900)
    pd.testing.assert_frame_equal(small.train, large.train[:500])
    assert not np.allclose(small.test.tau, problems.draw("tree", seed=2, rows=500).test.tau)


def test_held_out_shapes_are_never_tuned_on():
    tuned = {family.shape for family in problems.TUNING_CONFOUNDERS.values()} | set(problems.TUNING_BACKGROUND)
    assert not tuned & {family.shape for family in problems.HELD_OUT_CONFOUNDERS.values()}
