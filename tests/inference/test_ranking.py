import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.dummy import DummyRegressor

from orthostat.inference.ranking import ranked
from tests.helpers import quick
from tests.simulators.unconfounded import study


@pytest.mark.parametrize("keywords", [{}, {"absorb": "block"}])
def test_a_constant_prediction_ranks_no_one(keywords):
    data = study().sort_values("y").assign(block=np.arange(600) % 20)
    fit = quick("y ~ t | x | w", data, target=DummyRegressor(), **keywords)
    for table in (fit.ranking_curve("qini"), fit.ranking_curve("toc"), fit.sorted_effects(difference=True)):
        assert (table[["estimate", "std_error"]] == 0).all(axis=None)
    assert (fit.who_benefits()["p_value"] == 1).all()
    assert fit.heterogeneity().loc[["autoc", "qini"], "p_value"].tolist() == [1, 1]


def test_a_curve_is_its_mean_over_all_ways_of_breaking_ties():
    data = study(1000).eval("high = x > 0.5").eval("y = 5 * high * t + z")
    fit = quick("y ~ t | high", data, propensity=0.5)
    rows = ranked(fit._fit).sample
    means = fit.nuisances.iloc[rows.position, :2].to_numpy()
    scores = means @ [-1, 1] + (4 * rows.t - 2) * (rows.y - np.choose(rows.t, means.T))
    fifth = fit._fit.problems.held.inner_folds(5, 0)[rows.position]
    high = rows.frame.high.reset_index(drop=True)
    share = high.groupby(fifth).transform("mean")
    for top in (0.1, 0.5):
        chance = np.where(high, np.minimum(top / share, 1), np.maximum(top - share, 0) / (1 - share))
        expected = np.average(scores, weights=chance) - scores.mean()
        assert_allclose(fit.ranking_curve().loc[top, "estimate"], expected)
