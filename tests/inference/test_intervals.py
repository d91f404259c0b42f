import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import orthostat
from orthostat import OrthostatWarning
from tests.helpers import quick


def test_joint_bands_are_wider_and_match_scheffe(data):
    fit, grid = quick("y ~ t | x | w", data), pd.DataFrame({"x": np.tan(np.linspace(-1.55, 1.55, 200))})
    band = fit.predict_interval(grid, joint=True)
    assert_allclose(
        (band["conf_high"] - band["estimate"]) / band["std_error"], np.sqrt(stats.chi2.ppf(0.95, 2)), rtol=0.03
    )
    band = quick("y ~ t | x | w", data, target="sieve").predict_interval(data, joint=True)
    assert (1 + data.x).between(band["conf_low"], band["conf_high"]).mean() > 0.99
    curve = fit.effect_curve("x")
    assert pd.Series(1 + curve.index, curve.index).between(curve["conf_low"], curve["conf_high"]).all()
    for target in ("auto", "boost"):
        band = quick("y ~ t | x | w", data, target=target).predict_interval(joint=True)
        assert ((band["conf_high"] - band["estimate"]) / band["std_error"]).between(2.2, 4).all()


def test_a_level_of_one_row_has_no_standard_error(data):
    fit = orthostat.regress("y ~ x + lone", data.assign(lone=1 * (data.index == 0)))
    with pytest.warns(OrthostatWarning, match="rests on one row"):
        table, intervals = fit.tidy(), fit.predict_interval()
    assert table["std_error"].isna().tolist() == [False, False, True] and intervals["std_error"].isna().sum() == 1
    assert table["conf_high"].iloc[0] - table["estimate"].iloc[0] < 2.1 * table["std_error"].iloc[0]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_intervals_scale_with_an_outcome_in_billions(data):
    small, large = (quick("y ~ t | x | w", data.assign(y=data.y * unit)).predict_interval() for unit in (1, 1e9))
    assert_allclose(large["std_error"], 1e9 * small["std_error"], rtol=1e-6)
