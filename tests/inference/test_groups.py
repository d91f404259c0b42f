import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from orthostat import OrthostatError, OrthostatWarning
from tests.helpers import covers, quick
from tests.simulators.unconfounded import study


def test_groups_and_their_differences(default_fit, setup_f):
    groups, differences = default_fit.gate("X1"), default_fit.gate("X1", differences=True)
    truth = setup_f.tau.groupby(pd.qcut(setup_f.X1, 4)).mean()
    assert list(groups["rows"]) == [500] * 4 and all(
        covers(row, value) for (_, row), value in zip(groups.iterrows(), truth)
    )
    assert differences["estimate"].iloc[2] == pytest.approx(groups["estimate"].iloc[3] - groups["estimate"].iloc[0])
    assert (differences["p_adjusted"] >= differences["p_value"]).all()
    assert (differences["p_adjusted"] <= 6 * differences["p_value"] + 0.01).all()
    assert_allclose(default_fit.gate(pd.qcut(setup_f.X1, 4))["estimate"], groups["estimate"])
    assert list(default_fit.blp("X1 + I(X2 > 0)").index) == ["Intercept", "X1", "I(X2 > 0)"]


def test_romano_wolf_is_sidak_for_independent_groups():
    data = study(3000).assign(y=lambda d: d.z + 0.1 * d.t)
    table = quick("y ~ t | g", data).gate("g").sort_values("p_value")
    assert table["p_adjusted"].iloc[0] == pytest.approx(1 - (1 - table["p_value"].iloc[0]) ** 3, abs=0.01)


def test_groups_that_cannot_be_estimated_say_so(data):
    fit = quick("y ~ t | x | w", data.assign(site=np.where((data.t == 1) & (data.index < 12), "lonely", "main")))
    with pytest.warns(OrthostatWarning, match="lonely"):
        assert fit.gate("site")["estimate"].isna().tolist() == [True, False]
    with pytest.raises(OrthostatError, match="before treatment"):
        fit.gate("y")
    with pytest.warns(OrthostatWarning, match="'w' predicts treatment"):
        quick("y ~ t | x", data).gate("w", quantiles=2)
