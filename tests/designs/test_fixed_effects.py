import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import orthostat
from orthostat import OrthostatError
from tests.helpers import covers, quick
from tests.simulators.fixed_effects import TWO_WAY, dummy_variables, firms, states, unbalanced_panel
from tests.simulators.unconfounded import study


def test_fixed_effects_with_linear_learners_are_two_way_least_squares():
    data = firms().assign(y=lambda d: d.y - d.t * d.v)
    expected = smf.ols("y ~ t + x + C(firm) + C(year)", data).fit()
    row = quick("y ~ t | 1 | x", data, absorb="firm + year").ate().iloc[0]
    assert row["estimate"] == pytest.approx(expected.params["t"], rel=1e-9)
    assert row["std_error"] == pytest.approx(expected.bse["t"], rel=0.12)


def test_fixed_effects_hold_with_nonlinear_confounding_and_varying_effects():
    data = firms(bend=0.5)
    fit = orthostat.cate("y ~ t | v | x", data, absorb="firm + year")
    assert covers(fit.blp().loc["Intercept"], 1) and covers(fit.blp().loc["v"], 1)
    assert np.mean((fit.predict() - 1 - data.v) ** 2) < 0.02
    assert "within levels of 'firm', 'year'" in fit.summary().facts["Estimand"]
    with pytest.raises(OrthostatError, match="does not vary within"):
        orthostat.cate("y ~ t | v", data.assign(t=data.firm % 2), absorb="firm")


@pytest.mark.parametrize("count", [40, 200])
def test_a_factor_within_clusters_must_be_absorbed(count):
    data = states(count, 20)
    with pytest.raises(OrthostatError, match='absorb="state"'):
        quick("y ~ t | x | C(state)", data, cluster="state")
    assert covers(quick("y ~ t | x", data, absorb="state").ate().iloc[0], 1)
    with pytest.raises(OrthostatError, match="does not vary within 'state'"):
        quick("y ~ t | x | C(state)", data.assign(t=data.state % 2))


def test_hand_made_indicators_within_clusters_are_refused_too():
    data = states(30, 20)
    with pytest.raises(OrthostatError, match="indicator columns"):
        quick("y ~ t | x | .", data.join(pd.get_dummies(data.state, prefix="s", drop_first=True)), cluster="state")


def test_sorted_effects_are_not_diluted_by_fixed_effects():
    data = study(6000).assign(firm=np.arange(6000) // 2)
    groups = quick("y ~ t | x | w", data, absorb="firm").sorted_effects()
    assert covers(groups.iloc[0], 1 - 1.4) and covers(groups.iloc[-1], 1 + 1.4)


def test_a_thin_period_adds_no_bias():
    gaps = []
    for seed in range(8):
        data = unbalanced_panel(np.random.default_rng(seed), count=250, years=5)
        estimate, std_error = dummy_variables(data, controls="w")
        gaps.append((TWO_WAY.fit(data).ate()["estimate"].iloc[0] - estimate) / std_error)
    assert abs(np.mean(gaps)) < 0.3
