"""Everything that a result offers works. Its members and plots are discovered, so new ones are covered."""

import inspect
import json
import pickle
import re
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import orthostat
from orthostat import OrthostatError
from tests.pages import leaks, printed, tables

# A trial's tables say so where the arms were not randomized.
pytestmark = pytest.mark.filterwarnings("ignore:The covariates predict the arm:orthostat.OrthostatWarning")
# A value for each parameter that has no default.
ARGUMENTS = {"by": "x", "targets": ["constant", "linear"], "rmse": 0.01}
# Each of these has tests of its own.
APART = {"contrast", "plot", "report"}


def members(owner):
    return [name for name in dir(owner) if not name.startswith("_") and name not in APART]


def use(owner, name, **keywords):
    """Read an attribute, or call a method with the arguments that it needs."""
    member = getattr(owner, name)
    if not inspect.isroutine(member):
        return member
    parameters = inspect.signature(member).parameters.values()
    needed = [parameter.name for parameter in parameters if parameter.default is parameter.empty]
    return member(**{name: ARGUMENTS[name] for name in needed} | keywords)


def values_of(owner):
    """What each member gives, by name."""
    return {name: use(owner, name) for name in members(owner)}


@cache
def shared_values(case):
    return values_of(case.default_fit)


def is_ours(value):
    return type(value).__module__.startswith("orthostat")


def assert_sound(name, value):
    assert value is not None, name
    if isinstance(value, pd.DataFrame | pd.Series | str):
        assert len(value), name
    if isinstance(value, pd.DataFrame) and {"estimate", "conf_low", "conf_high"} <= set(value):
        estimated = value.dropna(subset="estimate")
        assert len(estimated), name
        assert estimated["estimate"].between(estimated["conf_low"], estimated["conf_high"]).all(), name


def test_every_entry_point_has_a_case(cases):
    covered = {getattr(case.entry, "func", case.entry) for case in cases}
    for name in orthostat.__all__:
        entry = getattr(orthostat, name)
        if inspect.isfunction(entry) and "cluster" in inspect.signature(entry).parameters:
            assert entry in covered, f"Add a line for `{name}` to CASES."


def test_every_member_works(case):
    values = shared_values(case)
    assert {"predict", "tidy", "summary", "diagnostics", "rates"} <= set(values)
    for name, value in values.items():
        assert_sound(name, value)
        if is_ours(value):
            assert "object at 0x" not in repr(value), name
            values_of(value)


def total_width(table):
    return table.filter(like="conf_high").sum().sum() - table.filter(like="conf_low").sum().sum()


def test_level_sets_the_width_of_every_interval(case):
    fit = case.default_fit
    for name, usual in shared_values(case).items():
        method = getattr(fit, name)
        if not inspect.isroutine(method) or "level" not in inspect.signature(method).parameters:
            continue
        narrow = use(fit, name, level=0.5)
        assert total_width(narrow) < total_width(usual), name
        with pytest.raises(OrthostatError, match="level=95"):
            use(fit, name, level=95)


def plot_kinds(fit):
    with pytest.raises(OrthostatError, match="Choose from") as refusal:
        fit.plot("pie")
    choices = str(refusal.value).partition("Choose from")[2]
    assert " more" not in choices, "The message must list every kind."
    return re.findall(r"'(\w+)'", choices)


def test_every_plot_works(case):
    fit = case.default_fit
    drawn = []
    for kind in plot_kinds(fit):
        try:
            figure = fit.plot(kind)
        except OrthostatError as error:
            if kind in case.empty_plots and "nothing to show" in str(error):
                continue
            raise
        assert isinstance(figure, Figure), kind
        assert all(axes.has_data() or axes.texts for axes in figure.axes), kind
        drawn.append(kind)
    assert drawn


def test_the_default_plot_shows_in_a_notebook(case):
    assert case.default_fit.plot()._repr_png_().startswith(b"\x89PNG")


def shows(text, row):
    """Whether some number in the text is the estimate, to a tenth of its standard error."""
    numbers, _ = printed(text)
    return (np.abs(numbers - row["estimate"]) < 0.1 * row["std_error"]).any()


def test_every_rendering_has_the_answer(case):
    fit = case.default_fit
    answer = case.answer(fit)
    summary = fit.summary()
    renderings = {name: use(summary, name) for name in members(summary) if name.startswith("as_")}
    renderings |= {"str": str(summary), "notebook": fit._repr_html_(), "table": orthostat.table([fit]).as_latex()}
    for name, text in renderings.items():
        assert shows(text, answer), name
        assert not re.search(r"\bnan\b", text), name
    content = json.loads(renderings["as_json"])
    assert fit.nobs in (content["facts"]["Observations"], content["facts"].get("Units"))
    assert answer["estimate"] in [row.get("estimate") for table in content["tables"].values() for row in table]


def test_the_report_has_the_answer_and_no_ones_row(case, tmp_path):
    fit = case.default_fit
    page = fit.report(tmp_path / "report.html").read_text("utf-8")
    assert shows(tables(page)[0].to_string(), case.answer(fit))
    assert "<svg" in page
    assert not re.search(r"<script|\bnan\b", page)
    if leaks(page, case.data):
        # A small statistic can equal someone's value by chance. A leak recurs on other data.
        other = case.simulate(np.random.default_rng(1))
        page = case.fit(other, **case.default_classes).report(tmp_path / "other.html").read_text("utf-8")
        assert not leaks(page, other)


def test_a_result_pickles(case):
    fit = case.default_fit
    restored = pickle.loads(pickle.dumps(fit))
    assert case.answer(restored).equals(case.answer(fit))
    assert restored.predict(case.data).equals(fit.predict(case.data))
    assert str(restored.summary()) == str(fit.summary())


def test_what_a_result_returns_pickles(case):
    for name, value in shared_values(case).items():
        assert repr(pickle.loads(pickle.dumps(value))) == repr(value), name
