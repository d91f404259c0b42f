"""Covariates whose bearing on the outcome changes over time, and those that vary only between clusters."""

import numpy as np
import pandas as pd
import pyfixest
import pytest
from scipy import linalg, special

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from orthostat.designs.fixed_effects import terms
from orthostat.fitting.nuisance import OUTCOME
from tests.helpers import covers, quick
from tests.simulators.fixed_effects import regions, trending

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")


def fit(formula, data, **keywords):
    return orthostat.cate(formula, data, absorb="i + year", target="linear", **keywords)


def by_year(name):
    return " + ".join(f"I({name} * (year == {year}))" for year in range(1, 6))


def assert_near(found, expected, term):
    assert found["estimate"] == pytest.approx(expected.coef()[term], abs=0.1 * expected.se()[term])
    assert found["std_error"] == pytest.approx(expected.se()[term], rel=0.02)


def test_a_trend_with_a_modifier_is_no_effect():
    data = trending(np.random.default_rng(0), lambda m, w: 0.3 * m)
    found = fit("y ~ t | m | w", data)
    assert_near(
        found.blp().loc["m"], pyfixest.feols(f"y ~ t + t:m + {by_year('m')} | i + year", data, {"CRV1": "i"}), "t:m"
    )
    assert covers(found.blp().loc["m"], 0)
    assert found.summary().facts["Slopes by period"] == "m, an index of the covariates"


def test_linear_controls_that_miss_a_trend_are_flagged():
    data = trending(np.random.default_rng(0), lambda m, w: 0.3 * m)
    check = quick("y ~ t | m", data, absorb="i + year").diagnostics().loc["linear_controls"]
    assert check["status"] == "fail" and "`blp`" in check["message"]


def test_a_curved_trend_that_goes_with_adoption_is_no_effect():
    data = trending(np.random.default_rng(0), lambda m, w: 0.3 * m**2, lambda m, w: special.expit(np.abs(m) - 1))
    found = fit("y ~ t | m | w", data)
    assert covers(found.ate().iloc[0], 0)
    assert all(covers(row, 0) for _, row in found.gate("m").iterrows())
    oracle = pyfixest.feols(f"y ~ t + {by_year('square')} | i + year", data.assign(square=data.m**2), {"CRV1": "i"})
    # What the learner misses of the curve is more noise.
    assert 1 < found.ate()["std_error"].iloc[0] / oracle.se()["t"] < 1.25
    assert not covers(quick("y ~ t | m | w", data, absorb="i + year").ate().iloc[0], 0)


def test_an_instrument_is_freed_of_trends_too():
    rng = np.random.default_rng(0)
    data = trending(rng, lambda m, w: 0.3 * w, lambda m, w: special.expit(w))
    data["dose"] = data.t + 0.3 * rng.normal(size=len(data))
    found = orthostat.cate("y ~ dose | 1 | w", data, absorb="i + year", instrument="t").ate().iloc[0]
    assert_near(found, pyfixest.feols(f"y ~ {by_year('w')} | i + year | dose ~ t", data, {"CRV1": "i"}), "dose")


@pytest.mark.parametrize("shares", [(0.15, 0.7), (0.3, 1)])
def test_with_no_trend_groups_keep_the_plain_regressions_precision(shares):
    data = regions(shares)
    groups = fit("y ~ t | region | x", data).gate("region")
    data = data.assign(first=data.t * (1 - data.region), second=data.t * data.region)
    expected = pyfixest.feols("y ~ first + second + x | i + year", data, {"CRV1": "i"})
    assert_near(groups.iloc[0], expected, "first")
    assert_near(groups.iloc[1], expected, "second")


def test_a_group_that_adopts_at_once_has_an_estimate_unless_it_trended_apart():
    data = regions((0.3, 1))
    growing = data.assign(y=data.y + data.region * data.t * (data.year - 4) ** 2)
    assert covers(fit("y ~ t | region | x", growing).gate("region").iloc[1], 2 + 2 / 3)
    apart = data.assign(y=data.y + 0.3 * data.region * data.year)
    with pytest.warns(OrthostatWarning, match="No effect can be estimated for 1"):
        groups = fit("y ~ t | region | x", apart).gate("region")
    assert covers(groups.iloc[0], 0)
    with pytest.raises(OrthostatError, match="outcome trends with 'region'"):
        fit("y ~ t | 1 | region", apart.assign(t=apart.t * apart.region))


def test_a_group_that_adopts_at_once_is_not_lost_to_another_covariates_trend():
    data = regions((0.3, 1), count=500)
    data["w"] = np.random.default_rng(1).normal(size=500)[data.i]
    data["y"] += 0.3 * data.w**2 * data.year
    found = fit("y ~ t | region | w + x", data)
    assert "learned" in found.summary().facts["Slopes by period"]
    data = data.assign(first=data.t * (1 - data.region), second=data.t * data.region, square=data.w**2)
    oracle = pyfixest.feols(f"y ~ first + second + x + {by_year('square')} | i + year", data, {"CRV1": "i"})
    at_once = found.gate("region").iloc[1]
    assert covers(at_once, 2)
    assert at_once["std_error"] < 1.25 * oracle.se()["second"]


def test_trends_too_faint_to_see_one_by_one_do_not_add_up_to_an_effect():
    rng = np.random.default_rng(0)
    names = [f"x{j}" for j in range(16)]
    units = pd.DataFrame(rng.normal(size=(600, 16)), columns=names)
    index = units.sum(axis=1) / 4
    units = units.assign(i=range(600), index=index, adopts=rng.random(600) < special.expit(2 * index))
    data = units.merge(pd.DataFrame({"year": range(6)}), how="cross")
    data["t"] = 1 * (data.adopts & (data.year >= 3))
    data["y"] = 0.08 * data["index"] * data.year + rng.normal(size=len(data))
    found = fit(f"y ~ t | 1 | {' + '.join(names)}", data).ate().iloc[0]
    oracle = pyfixest.feols(f"y ~ t + {' + '.join(map(by_year, names))} | i + year", data, {"CRV1": "i"})
    assert found["estimate"] == pytest.approx(oracle.coef()["t"], abs=0.1 * oracle.se()["t"])
    assert covers(found, 0)


def state_noise(rng, states=30, counties=5, years=8):
    """No effect. The outcome's noise and the three covariates are each state's own random walks."""
    i, year = np.divmod(np.arange(states * counties * years), years)
    state = i // counties
    walks = rng.normal(size=(4, states, years)).cumsum(2)[:, state, year]
    data = pd.DataFrame(walks.T, columns=["y", "a", "b", "c"]).assign(i=i, year=year, state=state)
    return data.assign(y=data.y + 0.3 * rng.normal(size=len(i)), t=(state % 2) * (year >= years // 2))


def test_curves_in_state_level_noise_are_seldom_chosen():
    chosen = 0
    for seed in range(10):
        data = state_noise(np.random.default_rng(seed))
        sample = quick("y ~ t | 1 | a + b + c", data, absorb="i + year", cluster="state")._fit.rows.held
        chosen += len(terms.select(sample, OUTCOME, terms.lines(sample.x), terms.bends(sample.x)))
    assert chosen <= 10


def test_errors_with_learned_controls_allow_for_each_clusters_leverage():
    data = state_noise(np.random.default_rng(1), states=16)
    found = fit("y ~ t | 1 | a + b + c", data, cluster="state")
    assert "Slopes by period" not in found.summary().facts

    # The treatment is the last of the terms.
    y, x = found._model.outcome, found._model.average.fit.design.T
    pull = np.linalg.pinv(x)
    residual = y - x @ pull @ y
    influences = []
    for rows in data.groupby("state").indices.values():
        kept = np.eye(len(rows)) - x[rows] @ pull[:, rows]
        influences.append(pull[-1, rows] @ linalg.solve(linalg.sqrtm(kept), residual[rows]))
    # The period effects take one cluster's worth, and count as terms.
    factor = 16 / 15 * (len(y) - 1) / (len(y) - 8)
    assert found.ate()["std_error"].iloc[0] == pytest.approx(np.sqrt(factor) * np.linalg.norm(influences), rel=0.005)
