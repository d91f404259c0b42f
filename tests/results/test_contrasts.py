import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import orthostat
from orthostat import OrthostatError
from orthostat.cli import app
from orthostat.data.combination import arm_weights
from orthostat.data.treatment import Treatment
from tests.helpers import quick
from tests.simulators.outcomes import trial

DATA = trial(n=1500, arms=4, effect=0.05, clusters=150).eval("a = t % 2").eval("b = t // 2")


def regression(formula, data=DATA):
    return smf.ols(formula, data).fit(cov_type="cluster", cov_kwds={"groups": data.village}, use_t=True)


def assert_same(table, test):
    assert_allclose(table["estimate"], test.effect)
    assert_allclose(table["std_error"], np.ravel(test.sd), rtol=2e-3)


@pytest.mark.parametrize(
    ("labels", "text", "weights"),
    [
        ([0, 2, 4], "4 - 2", [-1, 1]),
        ([0, 2, 4], "2*4 - 2 - 0", [-1, 2]),
        ([0, 2, 4], "(2+4)/2-0", [0.5, 0.5]),
        ([0, 1, 2], "1/2*1 + .5 * 2", [0.5, 0.5]),
        ([0, 1, 10], "0 - 10", [0, -1]),
        ([0, -1, 1], "0-1 - -1", [-1, -1]),
        (["none", "a", "b", "a-b"], "a-b - a", [-1, 0, 1]),
        (["none", "a", "b", "a-b"], "`a`-'b'", [1, -1, 0]),
        (["none", "cash (low)", "cash + 2*talk"], "-(cash (low) - cash + 2*talk)", [-1, 1]),
        ([0, 2, 4], {4: 1, "2": -0.5}, [-0.5, 1]),
    ],
)
def test_a_combination_is_read_by_the_arms_labels(labels, text, weights):
    assert_allclose(arm_weights(text, Treatment("t", "t", None, pd.Index(labels))), weights)


@pytest.mark.parametrize("text", ["4 - 3", "4 * 0.5", "4 -", "(4", "4 2", "", "0", "4 - 4", "4 / 0", {3: 1}, 4, []])
def test_what_is_no_combination_is_refused(text):
    with pytest.raises(OrthostatError, match="contrast"):
        arm_weights(text, Treatment("t", "t", None, pd.Index([0, 2, 4])))


def test_contrasts_and_their_test_are_the_regressions():
    fit = orthostat.cate("y0 ~ C(t)", DATA, cluster="village")
    truth = regression("y0 ~ C(t)")
    assert_same(fit.contrast(["3 - 1", "0 - (1 + 2) / 2"]), truth.t_test([[0, -1, 0, 1], [0, -0.5, -0.5, 0]]))
    assert_allclose(fit.vcov(), truth.cov_params().iloc[1:, 1:], rtol=4e-3)
    test = fit.joint_test().iloc[0]
    hotelling = test["df"] / (test["df"] + 2)
    assert test["statistic"] == pytest.approx(truth.f_test(np.eye(4)[1:]).fvalue * hotelling, rel=4e-3)
    assert "Differences between arms" in fit.summary() and "Joint test" in fit.summary()
    with pytest.raises(OrthostatError, match="different units"):
        fit.contrast("3 - 1", population="treated")


@pytest.mark.filterwarnings("ignore::orthostat.OrthostatWarning")
def test_arms_are_compared_in_the_strata_that_have_both():
    data = DATA.assign(block=DATA.index % 4).query("block < 2 or t != 3").eval("y = y0 + 5 * (t > 0) * (block > 1)")
    shared = data[data.block < 2]
    cells = shared.groupby(["t", "block"]).y
    share = shared.block.value_counts(normalize=True).sort_index()
    found = orthostat.cate("y ~ C(t)", data, strata="block").contrast("3 - 1").iloc[0]
    assert found["estimate"] == pytest.approx(share @ (cells.mean()[3] - cells.mean()[1]))
    assert found["std_error"] == pytest.approx(np.sqrt(share**2 @ (cells.sem()[3] ** 2 + cells.sem()[1] ** 2)), 0.01)


def test_one_effects_joint_test_is_its_own():
    fit = quick("y0 ~ a | x", DATA)
    assert fit.joint_test()["p_value"].iloc[0] == pytest.approx(fit.ate()["p_value"].iloc[0])


def test_a_factorial_gives_the_long_regression_and_the_main_effects():
    data = DATA.eval("y = y0 + a - 2 * a * b")
    fit = orthostat.cate("y ~ a * b", data, cluster="village")
    truth = regression("y ~ a * b", data)
    assert list(fit.factorial_effects().index) == ["a", "b", "a:b"]
    assert_same(fit.factorial_effects("baseline"), truth.t_test(np.eye(4)[1:]))
    assert_same(fit.factorial_effects(), regression("y ~ I(a - 0.5) * I(b - 0.5)", data).t_test(np.eye(4)[1:]))
    assert_same(fit.contrast("a=1 & b=1 - a=0 & b=1"), truth.t_test([0, 1, 0, 1]))
    assert "Main effects and interactions" in fit.summary() and "(interaction)" in repr(orthostat.table(fit))


def test_a_factorial_takes_text_more_arms_and_an_empty_cell():
    data = DATA.assign(dose=DATA.village % 3).query("not (g == 'a' and dose == 2)")
    fit = orthostat.cate("y0 ~ g * C(dose)", data, baseline={"g": "b"})
    means = data.groupby(["g", "dose"]).y0.mean()
    found = fit.factorial_effects("baseline")["estimate"]
    assert found["g[a]:dose[1]"] == pytest.approx(means["a", 1] - means["a", 0] - means["b", 1] + means["b", 0])
    assert found["dose[2]"] == pytest.approx(means["b", 2] - means["b", 0]) and np.isnan(found["g[a]:dose[2]"])
    assert fit.factorial_effects()["estimate"].dropna().index.tolist() == ["dose[1]", "g[a]:dose[1]"]


@pytest.mark.parametrize(
    ("formula", "keywords", "message"),
    [
        ("y0 ~ a * x", {}, "follows a bar"),
        ("y0 ~ a + b", {}, r"T1 \* T2"),
        ("y0 ~ a * b", {"baseline": 1}, "as a dict"),
        ("y0 ~ a * b | b", {}, "one role"),
    ],
)
def test_a_misstated_factorial_is_refused(formula, keywords, message):
    with pytest.raises(OrthostatError, match=message):
        orthostat.cate(formula, DATA, **keywords)


def test_the_command_line_reports_contrasts(tmp_path):
    DATA.to_csv(path := tmp_path / "data.csv", index=False)
    options = ["--contrast", "3 - 1", "--json", "--table", str(tmp_path / "table.tex")]
    result = CliRunner().invoke(app, ["cate", "y0 + y1 ~ C(t)", str(path), *options])
    assert result.exit_code == 0, result.stderr
    means = DATA.groupby("t").y1.mean()
    assert json.loads(result.stdout)["tables"]["Contrasts"][1]["estimate"] == pytest.approx(means[3] - means[1])
    assert "3 - 1" in (tmp_path / "table.tex").read_text("utf-8")
