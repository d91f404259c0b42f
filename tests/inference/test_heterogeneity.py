import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.helpers import quick


def test_real_heterogeneity_is_found_and_ranked(default_fit):
    tests, groups = default_fit.heterogeneity(), default_fit.sorted_effects()
    assert (tests.loc[["overall", "calibration", "autoc", "qini", "modifier X1"], "p_value"] < 0.01).all()
    assert groups["estimate"].iloc[-1] - groups["estimate"].iloc[0] > 0.5
    assert default_fit.sorted_effects(difference=True)["p_value"].iloc[0] < 0.01
    assert default_fit.who_benefits()["estimate"].idxmax() == "X1"
    toc, qini = default_fit.ranking_curve("toc"), default_fit.ranking_curve("qini")
    assert_allclose(qini["estimate"], toc["estimate"] * toc.index, atol=1e-12)
    assert qini["estimate"].mean() == pytest.approx(tests.loc["qini", "estimate"], rel=0.1)


def test_a_constant_effect_is_rejected_about_one_time_in_twenty():
    rejections = []
    for seed in range(150):
        rng = np.random.default_rng(seed)
        data = pd.DataFrame(rng.normal(size=(400, 10))).add_prefix("x").assign(t=np.arange(400) % 2)
        tests = quick(
            "y ~ t | .", data.assign(y=data.t + rng.normal(size=400)), propensity=0.5, folds=2
        ).heterogeneity()
        rejections.append(tests.loc[["overall", "calibration", "autoc"], "p_value"] < 0.05)
        assert (tests["p_value"][tests["estimate"] < 0] > 0.5).all()
    assert 0.02 < np.mean(rejections) < 0.08
