import numpy as np
import pandas as pd
import pytest

import orthostat
from orthostat import OrthostatError
from tests.helpers import covers, quick
from tests.simulators.unconfounded import study


def test_noise_covariates_do_not_hurt_a_trial():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(1000, 20))).add_prefix("x").assign(t=np.arange(1000) % 2)
    data["y"] = data.t + rng.normal(size=1000)
    fit = orthostat.cate("y ~ t | 1 | .", data)
    assert fit.nuisances["propensity[t = 1]"].between(0.4, 0.6).mean() > 0.99
    assert fit.ate()["std_error"].iloc[0] < 1.01 * orthostat.cate("y ~ t", data).ate()["std_error"].iloc[0]


def test_a_rare_arm_with_known_propensity_raises_no_alarm():
    data = study(5000).assign(t=1 * (np.arange(5000) % 50 == 0))
    for known in (0.02, {0: 0.98, 1: 0.02}, "chance"):
        fit = quick("y ~ t | x", data.assign(chance=0.02), propensity=known)
        assert (
            fit.diagnostics(refit=False).loc["overlap", "status"] == "ok"
            and (fit.nuisances["propensity[t = 1]"] == 0.02).all()
        )


def test_each_arm_has_a_labelled_contrast():
    data = study(900).assign(t=np.array(["control", "up", "down"])[np.arange(900) % 3])
    data["y"] = data.z + data.t.map({"control": 0, "up": 5, "down": -5})
    fit = orthostat.cate("y ~ t | x + g", data)
    for population in ("all", "treated", "untreated", "overlap"):
        table = fit.ate(population)
        assert covers(table.loc["up vs control"], 5) and covers(table.loc["down vs control"], -5)
    assert (
        fit.gate("g").shape[0] == 6
        and fit.heterogeneity().index[0] == "overall"
        and len(fit.predict_interval(data[:3])) == 6
    )
    assert len(fit.sorted_effects()) == 10 and len(fit.sensitivity()) == 2 and len(fit.gate("g", differences=True)) == 6


def test_an_effect_is_carried_to_another_population():
    data = study(4000)
    fit, other = orthostat.cate("y ~ t | x | w", data), study(3000, 1)[["x", "w"]] + 0.6
    assert covers(row := fit.ate(population=other).iloc[0], 1.6) and row["std_error"] < 0.08
    with pytest.raises(OrthostatError, match="do not overlap"):
        fit.ate(population=other + 8)
