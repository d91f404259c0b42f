"""A report can be shared: it holds no one's row."""

import io

import pytest
from matplotlib.figure import Figure

import orthostat
from tests.helpers import quick
from tests.pages import leaks

COLUMNS = ["Y", "X1", "X2", "X3", "X4", "X5"]
pytestmark = pytest.mark.xdist_group("privacy")


def people(n):
    data = orthostat.simulate("F", n, seed=0)[["T", *COLUMNS]]
    return data.assign(name=data.index.map("person-{:05}".format)).set_index("name", drop=False)


def report(data, folder):
    fit = quick("Y ~ T | X1 | X2 + X3 + X4 + X5", data, cluster="name")
    return fit.report(folder / "report.html").read_text("utf-8")


DATA = people(1000)
SOMEONE = DATA.iloc[417]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return report(DATA, tmp_path_factory.mktemp("report"))


def test_a_report_holds_no_ones_row(page):
    assert not leaks(page, DATA)


def test_a_report_does_not_grow_with_the_rows(page, tmp_path):
    assert len(report(people(10_000), tmp_path)) < 1.3 * len(page)


def drawn(method, **options):
    figure = Figure()
    getattr(figure.add_subplot(), method)(DATA.X1, DATA.Y, **options)
    figure.savefig(buffer := io.StringIO(), format="svg")
    return buffer.getvalue()


LEAKS = {
    "rounded_row": lambda: DATA.iloc[[417]][COLUMNS].to_html(index=False, float_format="{:.3g}".format),
    "sentence": lambda: f"<p>One has Y = {SOMEONE.Y:.4f}, X1 = {SOMEONE.X1:.4f} and X2 = {SOMEONE.X2:.4f}.</p>",
    "comment": lambda: f"<!-- {SOMEONE.Y:.6f} -->",
    "attribute": lambda: f"<div data-rows='{SOMEONE[COLUMNS].to_json()}'></div>",
    "name": lambda: f"<p>The most influential cluster is {SOMEONE.name}.</p>",
    "points": lambda: drawn("scatter"),
    "line": lambda: drawn("plot"),
    "picture": lambda: drawn("scatter", rasterized=True),
}


@pytest.mark.parametrize("leak", LEAKS)
def test_the_check_fails_on_a_page_that_leaks(page, leak):
    assert leaks(page.replace("</section>", LEAKS[leak]() + "</section>", 1), DATA)
