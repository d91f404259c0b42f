import json
import re
import shutil
import subprocess

import docx
import pytest
import statsmodels.formula.api as smf

import orthostat
from orthostat import OrthostatError
from orthostat.report.numbers import number
from tests.helpers import quick
from tests.simulators.unconfounded import study

HOSTILE = "<b>x</b> & 50%_share $a^$ <script>alert(1)</script>"
LINEAR = {"learner": "linear"}
# The contract suite renders each design's usual result. These are the unusual ones.
KINDS = {
    "trial": lambda: orthostat.cate("y ~ t", study()),
    "arms": lambda: quick("y ~ g | x", study(), baseline="a", target="lasso", repeats=2),
    "dose": lambda: quick("y ~ z | x + g | w", study(), target="boost"),
    "derivative": lambda: quick("y ~ z | x | w", study(), loss="riesz"),
    "plugin": lambda: quick("y ~ t | x | w", study(), loss="plugin", scheme="split"),
    "regress": lambda: orthostat.regress("y ~ x + g", study(), p=3),
    "shift": lambda: orthostat.regress("y ~ x | w", study(), population=study(300, 1), target="sieve", **LINEAR),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_result_renders_every_way(kind, tmp_path):
    fit = KINDS[kind]()
    page, summary = fit.report(tmp_path / "report.html").read_text("utf-8"), fit.summary()
    assert len(page) < 1e6 and "<script" not in page and "To reproduce" in page and not re.search(r"\bnan\b", page)
    assert json.loads(summary.as_json())["facts"]["Observations"] == fit.nobs
    assert f"{fit.nobs:,}" in summary and f"{fit.nobs:,}" in fit._repr_html_() and r"\toprule" in summary.as_latex()


def test_plots_are_figures(default_fit):
    for kind in [
        "effect",
        "averages",
        "overlap",
        "balance",
        "toc",
        "importance",
        "learning_curves",
        "rate_map",
        "error_budget",
    ]:
        assert default_fit.plot(kind).axes[0].has_data()
    assert default_fit.plot("sensitivity", benchmark="X3")._repr_png_().startswith(b"\x89PNG")
    for kind, message in [("pie", "overlap"), ("tree", "not known")]:
        with pytest.raises(OrthostatError, match=message):
            default_fit.plot(kind)


def test_a_block_of_the_template_can_be_replaced(tmp_path):
    (tmp_path / "report.html").write_text('{% extends "orthostat/report.html" %}{% block footer %}Draft{% endblock %}')
    page = orthostat.cate("y ~ t", study()).report(tmp_path / "out.html", templates=tmp_path, labels={"y": "Savings"})
    assert "Draft" in page.read_text("utf-8") and "changes Savings (y) by" in page.read_text("utf-8")


def test_a_failed_report_leaves_the_old_one(tmp_path):
    (tmp_path / "report.html").write_text("{{ undefined_name }}")
    (old := tmp_path / "out.html").write_text("old")
    fit = orthostat.cate("y ~ t", study())
    with pytest.raises(Exception, match="undefined_name"):
        fit.report(old, templates=tmp_path)
    with pytest.raises(OrthostatError, match="Cannot write"):
        fit.report(tmp_path / "absent" / "out.html")
    assert old.read_text() == "old" and len(list(tmp_path.iterdir())) == 2


@pytest.fixture(scope="module")
def hostile():
    return quick(f"`{HOSTILE}y` ~ t | `{HOSTILE}` + g | w", study().rename(columns={"x": HOSTILE, "y": HOSTILE + "y"}))


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser_the_report_is_offline_narrow_and_inert(hostile, tmp_path):
    from playwright.sync_api import sync_playwright

    address, requests = hostile.report(tmp_path / "report.html").as_uri(), []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 360, "height": 740}
        )
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert requests == [address] and page.evaluate("document.documentElement.scrollWidth") <= 360
        assert HOSTILE in page.inner_text("#heterogeneity table") and not page.query_selector("b, script")
        assert page.locator("svg").count() > 5


def test_fits_sit_beside_statsmodels(hostile, tmp_path):
    table = orthostat.table([hostile, smf.ols("y ~ t + w", study()).fit()], tmp_path / "table.docx")
    row = hostile.ate().iloc[0]
    assert (
        table.frame.loc[("coef", "t")].iloc[0]
        == f"{row['estimate']:.{3 - (row['std_error'] >= 0.1)}f}***\n({number(row['std_error'], row['std_error'])})"
    )
    assert HOSTILE + "y" in [cell.text for cell in docx.Document(tmp_path / "table.docx").tables[0].rows[0].cells]
    assert "<b>x</b>" not in table.as_html() and r"50\%\_share" in table.as_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_the_latex_compiles(hostile, tmp_path):
    other = orthostat.regress(f"y ~ `{HOSTILE}` * g", study().rename(columns={"x": HOSTILE}))
    body = orthostat.table([hostile, other], caption=HOSTILE).as_latex() + hostile.summary().as_latex()
    packages = r"\usepackage{booktabs,makecell,tabularx,threeparttable}"
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}{packages}\begin{{document}}{body}\end{{document}}", "utf-8"
    )
    assert (
        subprocess.run(
            ["pdflatex", "-interaction=nonstopmode", "paper.tex"], cwd=tmp_path, capture_output=True
        ).returncode
        == 0
    )
