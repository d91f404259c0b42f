"""How `absorb` is read: its terms, singletons, and the clusters that it implies."""

import numpy as np
import pandas as pd
import pyfixest
import pytest

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from orthostat.errors import quietly
from tests.helpers import quick
from tests.simulators.fixed_effects import placebo, workers

pytestmark = pytest.mark.filterwarnings("ignore:The inplace keyword")


def errors(data, absorb, formula="y ~ t", **keywords):
    return orthostat.cate(formula, data, absorb=absorb, **keywords).summary().facts["Standard errors"]


@pytest.mark.parametrize("shape", [(50, 60), (16, 12), (8, 100), (200, 2), (200, 4)])
@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize("names", [("state", "month"), ("a", "b"), ("b", "a")])
def test_errors_are_clustered_by_the_unit_whatever_the_names_and_counts(shape, in_order, names):
    unit, time = names
    data = placebo(np.random.default_rng(0), *shape, in_order).rename(columns={"state": unit, "month": time})
    for absorb in ([unit, time], [time, unit]):
        assert errors(data.sample(frac=1, random_state=0), absorb) == f"clustered by {unit} ({shape[0]})"


def test_a_placebo_law_in_sixteen_states_is_rejected_one_time_in_twenty():
    draws = (placebo(np.random.default_rng(seed), 16, 12) for seed in range(100))
    p_values = np.array(
        [orthostat.cate("y ~ t", data, absorb="month + state").ate()["p_value"].iloc[0] for data in draws]
    )
    # 98% of binomial counts are in this range.
    assert 1 <= (p_values < 0.05).sum() <= 10


def test_errors_are_clustered_where_treatment_is_assigned():
    data = workers()
    by_firm = data.assign(t=np.sin(data.firm * (1 + data.year)))
    assert "by worker" in errors(data, "firm + worker + year")
    assert "by firm" in errors(by_firm, "worker + firm + year")
    assert "by worker" in errors(data, "region^year + worker")
    assert "by firm^parity" in errors(data.assign(parity=data.worker % 2), "firm^parity + year")


def test_a_law_is_clustered_by_state_even_if_it_is_not_quite_constant_there():
    rng = np.random.default_rng(0)
    counts = {"state": 20, "year": 6, "month": 12, "job": 40}
    data = pd.DataFrame({name: rng.integers(count, size=2000) for name, count in counts.items()})
    data[["y", "x"]] = rng.normal(size=(2000, 2))
    data["t"] = 1 * ((data.state < 10) & (12 * data.year + data.month >= 30))
    data["dose"] = data.t + 5 * data.x
    assert "by state" in errors(data, "state + year + job")
    assert "by state" in errors(data, "state + year^month + job")
    assert (
        "by state"
        in orthostat.regress("y ~ x + t", data, absorb="state + year + job").summary().facts["Standard errors"]
    )
    with quietly():
        assert "by state" in errors(data, "state + year + job", "y ~ dose", instrument="t")


def counties(states, size=4):
    """A law in half of the states, each of which has its own shocks."""
    rng = np.random.default_rng(0)
    data = placebo(rng, states, 6).merge(pd.DataFrame({"place": range(size)}), how="cross")
    data["county"] = size * data.state + data.pop("place")
    return data.assign(y=data.y + rng.normal(size=len(data)), area=np.sqrt(data.state), notes=[[]] * len(data))


@pytest.mark.parametrize("formula", ["y ~ t", "y ~ dose"])
def test_a_states_law_is_clustered_by_state_though_counties_are_absorbed(formula):
    data = counties(20).assign(dose=lambda d: np.sin(d.state * d.month + d.state))
    with pytest.warns(OrthostatWarning, match="clustered by 'state'"):
        fit = orthostat.cate(formula, data, absorb="county + month")
    expected = pyfixest.feols(f"{formula} | county + month", data, vcov={"CRV1": "state"})
    assert fit.ate()["std_error"].iloc[0] == pytest.approx(expected.se().iloc[0])
    assert fit.summary().facts["Standard errors"] == "clustered by state (20)"
    assert "by county" in errors(data, "county + month", formula, cluster="county")


def test_the_did_call_for_a_states_law_keeps_its_clusters():
    data = counties(20).assign(t=lambda d: 1 * (d.month > d.state % 4))
    with pytest.raises(OrthostatError, match='unit="county", time="month", cluster="state"'), quietly():
        orthostat.cate("y ~ t", data, absorb="county + month")


def test_a_few_groups_that_settle_the_treatment_are_only_flagged():
    def checks(data, **keywords):
        return orthostat.cate("y ~ t", data, absorb="county + month", **keywords).diagnostics(refit=False)

    data = counties(6)
    assert 'cluster="state"' in checks(data).loc["assignment", "message"]
    assert "assignment" not in checks(data, cluster="county").index
    assert "assignment" not in checks(data.drop(columns="area").assign(state=data.county % 5)).index


def test_the_default_clusters_can_be_replaced_or_turned_off():
    data = workers()
    assert "by firm" in errors(data, "worker + year", cluster="firm")
    assert errors(data, "worker + year", cluster=[]) == "heteroskedasticity-robust"
    unclustered = orthostat.regress("y ~ t", data[data.worker < 3], absorb="worker")
    assert unclustered.diagnostics(refit=False).loc["clusters", "status"] == "warn"
    assert errors(data, "year") == "heteroskedasticity-robust"


def test_singletons_are_dropped_and_counted():
    data = workers()
    # The second new worker is left alone only once the firm that has one row is dropped.
    extra = data[:3].assign(worker=[1000, 1001, 1001], firm=[0, 0, 1000], y=99.0)
    with pytest.warns(OrthostatWarning, match="Dropped 3 singletons"):
        fit = orthostat.cate("y ~ t", pd.concat([extra, data]), absorb="worker + firm")
    expected = orthostat.cate("y ~ t", data, absorb="worker + firm")
    pd.testing.assert_frame_equal(fit.ate(), expected.ate())
    assert fit.nobs == len(data)
    assert fit.summary().facts["Dropped"].startswith("3 singletons")
    assert fit.summary().facts["Standard errors"] == expected.summary().facts["Standard errors"]


def test_two_rows_are_singletons_where_each_level_has_a_trend():
    data = workers()
    pairs = (data.groupby("worker").y.transform("size") == 2).sum()
    with pytest.warns(OrthostatWarning, match=f"Dropped {pairs} singletons"):
        orthostat.cate("y ~ t", data, absorb="worker[year]")
    with pytest.raises(OrthostatError, match="leaves nothing to compare"):
        orthostat.cate("y ~ t", data, absorb="worker^year")


def test_any_name_can_be_absorbed():
    data = workers()
    expected = orthostat.cate("y ~ t", data, absorb="worker + region^year").ate()
    renamed = data.rename(columns={"worker": "a + b[0]", "region": "north, south"})
    for absorb in (["a + b[0]", "`north, south` ^ year"], "`a + b[0]` + year^`north, south`"):
        pd.testing.assert_frame_equal(orthostat.cate("y ~ t", renamed, absorb=absorb).ate(), expected)


@pytest.mark.parametrize(
    ("absorb", "message"),
    [
        ("worker + yaer", "Did you mean 'year'"),
        ("worker[year", "cannot read"),
        ("worker + ", "cannot read"),
        ("worker[g]", "'g' must be numeric"),
        ("worker[t]", "one role"),
        (3, "must name a column"),
    ],
)
def test_bad_terms_are_refused(absorb, message):
    with pytest.raises(OrthostatError, match=message):
        orthostat.cate("y ~ t", workers(), absorb=absorb)


def test_an_outcome_that_the_fixed_effects_explain_is_refused():
    with pytest.raises(OrthostatError, match="outcome 'region' does not vary within"):
        orthostat.cate("region ~ t", workers(), absorb="worker + year")


def test_a_huge_identifier_stays_exact_as_a_factor():
    data = workers()
    huge = quick("y ~ t | 1 | C(region)", data.assign(region=data.region + 2**60))
    pd.testing.assert_frame_equal(huge.ate(), quick("y ~ t | 1 | C(region)", data).ate())


def test_a_panels_identifier_is_no_modifier():
    data = workers().assign(name=lambda d: "w" + d.worker.astype(str), serial=lambda d: d.worker)
    for unit in ("worker", "name", "serial"):
        with pytest.raises(OrthostatError, match=rf'absorb="{unit} \+ year"'):
            quick(f"y ~ t | {unit} + year", data)
    assert quick("y ~ t | I(worker) + year", data).nobs == len(data)


def test_a_quantity_that_tells_units_apart_is_still_a_modifier():
    data = workers().assign(size=lambda d: d.worker**2 + 7)
    cells = data[data.worker < 60].assign(age=lambda d: 20 + d.worker)
    assert quick("y ~ t | size + year", data).nobs == len(data)
    assert quick("y ~ t | age + year", cells).nobs == len(cells)


def test_a_state_that_is_also_a_control_is_still_the_cluster():
    with quietly():
        assert "by state" in errors(counties(20), "county + month", "y ~ t | 1 | C(state)", learner="linear")


def test_a_few_groups_that_settle_the_treatment_do_not_hide_the_states():
    data = counties(20)
    data["bloc"] = 2 * data.groupby("state").t.transform("max") + (data.state % 4 < 2)
    with quietly():
        assert "by state" in errors(data, "county + month")


def test_adoption_dates_are_no_clusters_though_some_lie_beyond_the_data():
    state, year = np.divmod(np.arange(48 * 10), 10)
    law = 1 + state % 12
    y = np.random.default_rng(0).normal(size=len(state))
    data = pd.DataFrame({"state": state, "year": year, "law": law, "t": 1 * (year >= law), "y": y})
    for fit in (
        orthostat.regress("y ~ t", data, absorb="state + year"),
        orthostat.did("y ~ t", data, unit="state", time="year"),
    ):
        assert fit.summary().facts["Standard errors"] == "clustered by state (48)"


@pytest.mark.parametrize("exposure", [lambda d: 1 + d.county % 3 / 2, lambda d: d.county % 39 > 0])
def test_a_states_law_is_flagged_where_counties_differ_in_their_exposure(exposure):
    data = counties(20).assign(t=lambda d: d.t * exposure(d))
    checks = orthostat.cate("y ~ t", data, absorb="county + month").diagnostics(refit=False)
    assert 'cluster="state"' in checks.loc["assignment", "message"]


def test_a_states_law_is_flagged_where_some_counties_have_no_state():
    data = counties(20).drop(columns="area").assign(state=lambda d: d.state.where(d.county > 0))
    fit = orthostat.cate("y ~ t", data, absorb="county + month")
    assert fit.nobs == len(data)
    assert 'cluster="state"' in fit.diagnostics(refit=False).loc["assignment", "message"]
