import numpy as np
import pytest
import statsmodels.api as sm

from tests.helpers import quick
from tests.simulators.unconfounded import study


def test_sensitivity_is_cinelli_and_hazletts_for_a_linear_model():
    data = study(4000).assign(t=lambda d: d.w + d.z)
    data["y"] = 0.2 * data.t + data.w + data.x
    ols = sm.OLS(data.y, sm.add_constant(data[["t", "w"]])).fit()
    f_squared = ols.tvalues["t"] ** 2 / ols.df_resid
    row = quick("y ~ t | 1 | w", data).sensitivity(outcome_share=0.1, treatment_share=0.2).iloc[0]
    assert row["robustness_value"] == pytest.approx((np.sqrt(f_squared**2 + 4 * f_squared) - f_squared) / 2, rel=0.02)
    assert row["estimate"] - row["bound_low"] == pytest.approx(
        ols.bse["t"] * np.sqrt(ols.df_resid * 0.1 * 0.2 / 0.8), rel=0.01
    )


def test_a_benchmark_measures_a_covariates_strength():
    table = quick("y ~ t | x | w + z", study(3000)).sensitivity(["w", "z"])
    assert table.loc["like w", "outcome_share"] > 0.5 and table.loc["like z", "outcome_share"] < 0.01
    assert table.loc["like w", "treatment_share"] == pytest.approx(0.09, abs=0.04)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_linear_benchmark_confounds_as_much_as_its_strength_allows(sign):
    data = study(2000).assign(t=lambda d: d.w + d.z)
    data["y"] = data.t + sign * data.w + data.x
    row = quick("y ~ t | 1 | w", data).sensitivity("w").loc["like w"]
    assert row["observed_rho"] == pytest.approx(sign, abs=0.05)
