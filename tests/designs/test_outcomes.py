import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from sklearn.naive_bayes import GaussianNB
from typer.testing import CliRunner

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from orthostat.cli import app
from tests.helpers import LINEAR, quick
from tests.simulators.outcomes import trial

pytestmark = pytest.mark.filterwarnings("ignore:.*Dropped")


def long_panel():
    """`y1` is never seen for the first ten units."""
    rng = np.random.default_rng(0)
    data = pd.MultiIndex.from_product([range(150), range(4)], names=["id", "year"]).to_frame(index=False)
    data["t"] = 1 * (data.year >= rng.choice([2, 3, 9, 9], 150)[data.id])
    data["x"] = rng.normal(size=150)[data.id]
    data["y0"] = data.t + data.x * data.year + rng.normal(size=600)
    return data.assign(y1=(data.y0 + 0.1 * rng.normal(size=600)).where(data.id >= 10), y2=rng.normal(size=600))


PANEL = {"time": "year", "unit": "id"}
DATA = trial(missing=0.2, effect=0.3, clusters=60).assign(dose=lambda d: d.t + d.x**2, z=lambda d: d.t * (d.w > -1))


@pytest.mark.parametrize(
    ("function", "right", "data", "keywords"),
    [
        (orthostat.cate, "t | x | w", DATA, {"cluster": "village", "repeats": 2}),
        (orthostat.cate, "dose | x | w", DATA, {}),
        (orthostat.cate, "z | x | w", DATA, {"instrument": "t"}),
        (orthostat.cate, "dose | x | w", DATA, {"absorb": "village", "learner": "lasso"}),
        (orthostat.did, "t | x", long_panel(), PANEL),
    ],
    ids=["arms", "dose", "instrument", "absorb", "did"],
)
def test_each_outcome_gets_the_fit_that_it_would_alone(function, right, data, keywords):
    fits = function(f"y0 + y1 + y2 ~ {right}", data, **LINEAR | keywords)
    table = fits.ate()
    for outcome in ("y1", "y2"):
        alone = function(f"{outcome} ~ {right}", data, **LINEAR | keywords)
        assert_frame_equal(table.loc[outcome].drop(columns="p_adjusted"), alone.ate(), check_exact=True)
        assert_frame_equal(fits.blp().loc[outcome], alone.blp(), check_exact=True)
        assert fits[outcome].predict().equals(alone.predict()) and fits[outcome].call == alone.call
    assert (table["p_adjusted"] >= table["p_value"]).all()
    assert len(json.loads(fits.summary().as_json())["tables"]["Effects on each outcome"]) == 3


class Counted(GaussianNB):
    fits = 0

    def fit(self, X, y, sample_weight=None):
        Counted.fits += 1
        return super().fit(X, y, sample_weight)


def test_outcomes_with_the_same_rows_share_their_propensities():
    quick("y0 + y1 + y2 ~ t | x | w", DATA, learner={"outcome": "linear", "treatment": Counted()}, folds=3)
    # One set for y0 and y2, and one for y1's rows.
    assert Counted.fits == 2 * 3


def test_a_dot_leaves_out_every_outcome():
    data = DATA[["y0", "y2", "t", "x", "w"]].rename(columns={"y2": "a + b"})
    fits = quick("I(y0 + 1) + `a + b` ~ t | x | .", data)
    assert list(fits) == ["I(y0 + 1)", "a + b"]
    assert_allclose(fits["a + b"].ate(), quick("y2 ~ t | x | w", DATA).ate())
    assert_allclose(fits["I(y0 + 1)"].ate(), quick("y0 ~ t | x | w", DATA).ate(), rtol=1e-6)


def test_adjusted_p_values_follow_the_joint_normal_distribution():
    data = trial(3, n=1500, outcomes=2, correlation=0.9, missing=0.1)
    table = orthostat.cate("y0 + y1 ~ t", data).ate()
    long = data.reset_index().melt(["index", "t"], ["y0", "y1"]).dropna()
    model = smf.ols("value ~ 0 + variable + variable:t", long)
    covariance = model.fit(cov_type="cluster", cov_kwds={"groups": long["index"]}).cov_params().to_numpy()[2:, 2:]
    reach = np.sqrt(np.diag(covariance)) * stats.norm.isf(table["p_value"].min() / 2)
    neither = stats.multivariate_normal(cov=covariance).cdf(reach, lower_limit=-reach)
    assert table["p_adjusted"].min() == pytest.approx(1 - neither, abs=0.012)
    assert table["p_adjusted"].min() < 1.5 * table["p_value"].min()


def test_a_panels_units_are_matched_whichever_are_dropped():
    data = long_panel().eval("y0 = y0 - t").eval("y1 = y1 - t")
    fits = orthostat.did("y0 + y1 ~ t | x", data, **PANEL, **LINEAR)
    covariance = fits.vcov().to_numpy()
    assert covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1]) > 0.85
    assert_frame_equal(fits.event_study(window=1).loc["y1"], fits["y1"].event_study(window=1))
    assert fits._prediction_table(data).isna().sum().to_dict() == {"id": 0, "y0": 0, "y1": 10}


def test_a_weak_instruments_own_p_values_are_the_ones_adjusted():
    data = DATA.assign(noise=np.random.default_rng(0).normal(size=600))
    with pytest.warns(OrthostatWarning):
        table = quick("y0 + y2 ~ dose", data, instrument="noise").ate()
    assert table["p_adjusted"].min() == pytest.approx(1 - (1 - table["p_value"].min()) ** 2, abs=0.015)


def test_partitions_give_a_lazy_column_for_each_outcome():
    import dask.dataframe

    fits = quick("y0 + y1 ~ t | x", dask.dataframe.from_pandas(DATA, 2))
    assert fits.predict().compute().count().equals(DATA[["y0", "y1"]].count())


@pytest.fixture(scope="module")
def fits():
    with pytest.warns(OrthostatWarning, match="For y1: Dropped"):
        return quick("y0 + y1 + y2 ~ t | x | w", DATA)


def test_methods_are_stacked_by_outcome(fits):
    groups = fits.gate("g")
    assert_allclose(groups.loc["y2", "estimate"], fits["y2"].gate("g")["estimate"])
    assert groups.loc["y2", "p_adjusted"].min() > fits["y2"].gate("g")["p_adjusted"].min()
    assert fits.predict().count().equals(fits.nobs) and fits.nobs["y1"] == DATA.y1.count()
    assert hasattr(fits, "sensitivity") and not hasattr(fits, "event_study") and "blp" in dir(fits)
    assert_frame_equal(pickle.loads(pickle.dumps(fits)).ate(), fits.ate())
    assert [axes.get_title() for axes in fits.plot("averages").axes] == ["y0", "y1", "y2"]
    with pytest.raises(KeyError, match="Did you mean 'y1'"):
        fits["Y1"]


def test_a_trials_tables_are_by_outcome_unless_the_rows_settle_them(fits):
    assert_frame_equal(fits.attrition().loc["y1"], fits["y1"].attrition())
    assert list(fits.randomization_test(draws=20).index.get_level_values("outcome")) == list(fits)
    assert_frame_equal(fits.balance().loc["y1"], fits["y1"].balance())
    assert_frame_equal(quick("y0 + y2 ~ t | x | w", DATA).balance(), fits["y0"].balance())


def test_one_table_has_a_column_for_each(fits):
    cells = orthostat.table([fits, fits["y0"]]).frame.droplevel(0)
    assert list(cells.columns.get_level_values(0)) == ["y0", "y1", "y2", "y0"]
    assert cells.loc["Adjusted p"].tolist()[1:] == [*(f"{p:.3f}" for p in fits.ate()["p_adjusted"][1:]), ""]


@pytest.mark.parametrize(
    ("function", "formula", "message"),
    [
        (orthostat.cate, "y0 + yy2 ~ t", "Did you mean 'y2'"),
        (orthostat.cate, "y0 + y2 ~ t | y2", "both the outcome and a covariate"),
        (orthostat.cate, "y0 + y1:y2 ~ t", "one term"),
        (orthostat.cate, "y0 + y1 - y2 ~ t", "removes a term"),
        (orthostat.cate, "y0 + I(0 * y2) ~ t", r"For I\(0 \* y2\): .* does not vary"),
        (orthostat.policy, "y0 + y2 ~ t | x", "several outcomes"),
    ],
)
def test_errors_name_the_outcome(function, formula, message):
    with pytest.raises(OrthostatError, match=message):
        function(formula, DATA)


def test_the_command_line_writes_one_of_each_file(tmp_path):
    data = DATA.rename(columns={"y2": "=<b>"})
    data.to_csv(tmp_path / "data.csv", index=False)
    files = {"report": "report.html", "predictions": "effects.csv", "table": "table.tex"}
    options = [f"--{option}={tmp_path / name}" for option, name in files.items()]
    command = ["cate", "y1 + `=<b>` ~ t", str(tmp_path / "data.csv"), "--target", "linear", *options]
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 0 and "Adjusted p" in result.stdout, result.stderr
    assert list(pd.read_csv(tmp_path / "effects.csv")) == ["row", "y1", "'=<b>"]
    assert "=$<$b$>$" in (tmp_path / "table.tex").read_text("utf-8")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "=&lt;b&gt;" in page and "<b>" not in page and page.count("orthostat.cate(") == 1
