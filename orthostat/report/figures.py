"""Figures in one style. Series differ in line or marker as well as in colour, so they read in greyscale."""

import io
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Any, NamedTuple

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as BareFigure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from orthostat.core.rows import Array
from orthostat.report.numbers import label
from orthostat.state import SharedContext, warning_filter

# Okabe and Ito's palette.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE, ORANGE, GREEN = COLOURS[:3]
GREY = "#666666"
LINES = ("-", "--", "-.", ":")
MARKERS = "osD^vP"
STYLE: Any = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "text.parse_math": False,
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "orthostat",
}
# In inches.
PANEL_WIDTH = 4.1
PANEL_HEIGHT = 2.9
MOST_BALANCE_ROWS = 12


class Figure(BareFigure):
    """Shows in a notebook without pyplot."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=110)
        return buffer.getvalue()


Drawing = Callable[[Axes], None]


_styled = SharedContext(lambda: mpl.rc_context(STYLE))
# The browser draws the text, in fonts of its own.
_any_font = warning_filter("ignore", Warning, "Glyph .* missing|constrained_layout not applied")


def figure(drawings: Sequence[Drawing]) -> Figure:
    """A panel for each drawing, two to a row."""
    columns = min(len(drawings), 2)
    rows = ceil(len(drawings) / columns)
    with _styled, _any_font:
        result = Figure((PANEL_WIDTH * columns, PANEL_HEIGHT * rows), layout="constrained")
        for i, draw in enumerate(drawings):
            draw(result.add_subplot(rows, columns, i + 1))
    return result


def titled(drawing: Drawing, title: str) -> Drawing:
    def draw(axes: Axes) -> None:
        drawing(axes)
        # A legend may stand just above the panel.
        axes.set_title(_short(title, 40), pad=20)

    return draw


def svg(drawing: Drawing) -> str:
    """One panel as an element for a page: the same text every time, and as wide as the page makes it."""
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    with _styled, _any_font:
        figure([drawing]).savefig(buffer, format="svg", metadata=no_metadata)
    up_to_opening_tag = r'^.*?<svg [^>]*?(viewBox="[^"]*")[^>]*>'
    return re.sub(up_to_opening_tag, r'<svg role="img" \1>', buffer.getvalue(), count=1, flags=re.DOTALL)


class _Look(NamedTuple):
    colour: str
    line: str
    marker: str


def _look(series: int) -> _Look:
    return _Look(COLOURS[series % len(COLOURS)], LINES[series % len(LINES)], MARKERS[series % len(MARKERS)])


def _number(value: float, digits: int = 4) -> str:
    """Significant digits for a small number, and thousands marks for a large one."""
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:z,.{digits}g}"


def _short(text: Any, width: int = 26) -> str:
    text = label(text)
    return text if len(text) <= width else text[: width - 1] + "…"


def label_axes(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(textwrap.fill(_short(x, 90), 46))
    axes.set_ylabel(textwrap.fill(_short(y, 64), 34))


def plain_ticks(axis: Any) -> None:
    """Write the ticks in full, with no offset or power of ten at the axis's end."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: _number(value)))
    axis.set_minor_formatter(NullFormatter())


def _by_contrast(table: pd.DataFrame) -> list[tuple[str | None, pd.DataFrame]]:
    if table.index.nlevels == 1 or table.index.names[0] != "contrast":
        return [(None, table)]
    return [(_short(name), part.droplevel(0)) for name, part in table.groupby(level=0, sort=False)]


def _legend(axes: Axes, **options: Any) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(**options)


def _in_view(axes: Axes, table: pd.DataFrame) -> pd.DataFrame:
    """The table with each unbounded interval run to the edge of the axes. As it is, none would be drawn."""
    ends = ["conf_low", "conf_high"]
    if not np.isinf(table[ends].to_numpy()).any():
        return table
    values = np.append(table[["estimate", *ends]].to_numpy(), 0)
    finite = values[np.isfinite(values)]
    margin = 0.2 * (np.ptp(finite) or 1)
    view = (finite.min() - margin, finite.max() + margin)
    axes.set_ylim(view)
    return table.assign(**{end: table[end].clip(*view) for end in ends})


def dots(axes: Axes, table: pd.DataFrame, x: str, y: str) -> None:
    """Estimates with their intervals, by category."""
    parts = _by_contrast(_in_view(axes, table))
    names = [_short(key, 18) for key in parts[0][1].index]
    for i, (name, part) in enumerate(parts):
        look = _look(i)
        # The contrasts stand side by side, within 0.6 of the space between categories.
        shift = 0.6 * ((i + 0.5) / len(parts) - 0.5)
        places = np.arange(len(part)) + shift
        axes.vlines(places, part["conf_low"], part["conf_high"], look.colour)
        axes.plot(places, part["estimate"], look.marker, color=look.colour, label=name, markersize=5)
    axes.axhline(0, color=GREY, linewidth=0.7)
    crowded = sum(map(len, names)) > 36
    slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if crowded else {}
    axes.set_xticks(range(len(names)), names, **slant)
    axes.set_xlim(-0.5, len(names) - 0.5)
    plain_ticks(axes.yaxis)
    label_axes(axes, x, y)
    _legend(axes)


def bands(axes: Axes, table: pd.DataFrame, x: str, y: str, shares: bool = False) -> None:
    """Curves with their bands."""
    for i, (name, part) in enumerate(_by_contrast(_in_view(axes, table))):
        look = _look(i)
        axes.fill_between(part.index, part["conf_low"], part["conf_high"], color=look.colour, alpha=0.16, linewidth=0)
        axes.plot(part.index, part["estimate"], look.line, color=look.colour, label=name)
    axes.axhline(0, color=GREY, linewidth=0.7)
    plain_ticks(axes.xaxis)
    if shares:
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    plain_ticks(axes.yaxis)
    label_axes(axes, x, y)
    _legend(axes)


def histograms(axes: Axes, counts: Mapping[str, Array], edges: Array, x: str) -> None:
    for i, (name, count) in enumerate(counts.items()):
        look = _look(i)
        shares = count / max(count.sum(), 1)
        axes.stairs(shares, edges, fill=True, color=look.colour, alpha=0.15)
        axes.stairs(shares, edges, color=look.colour, linestyle=look.line, linewidth=1.4, label=_short(name))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    label_axes(axes, x, "Share of the group's rows")
    _legend(axes)


def balance(axes: Axes, table: pd.DataFrame) -> None:
    """The covariates that are furthest out of balance, worst at the top."""
    imbalance = table[["raw", "weighted"]].abs().max(axis=1)
    worst = imbalance.nlargest(MOST_BALANCE_ROWS).index
    table = table.loc[worst[::-1]]
    axes.axvspan(-0.1, 0.1, color=GREY, alpha=0.12, linewidth=0)
    axes.plot(table["raw"], range(len(table)), "o", color=ORANGE, markerfacecolor="none", label="Raw")
    axes.plot(table["weighted"], range(len(table)), "s", color=BLUE, markersize=4.5, label="Weighted")
    axes.set_yticks(range(len(table)), [_short(name, 20) for name in table.index])
    label_axes(axes, "Standardized difference", "")
    _legend(axes, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))


def contours(axes: Axes, shares: Array, bound: Array, marks: Mapping[str, tuple[float, float]]) -> None:
    """A bound on the grid of `shares` by `shares`, with its zero dashed and each benchmark marked."""
    lines = axes.contour(shares, shares, bound, 6, colors=GREY, linewidths=0.7, linestyles="solid")
    axes.clabel(lines, fmt=_number, fontsize=8)
    if bound.min() < 0 < bound.max():
        axes.contour(shares, shares, bound, [0], colors=ORANGE, linewidths=2, linestyles="dashed")
    for name, (treatment, outcome) in marks.items():
        axes.plot(treatment, outcome, "D", color=BLUE, clip_on=False)
        axes.annotate(_short(name), (treatment, outcome), (6, 4), textcoords="offset points", color=BLUE)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    label_axes(axes, "Confounder's share of the treatment side", "Its share of the outcome's residual variance")


def _log_axes(axes: Axes, x: str, y: str) -> None:
    axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        # A short range holds too few powers of ten to tick only those.
        if high <= 4 * low:
            axis.set_major_locator(LogLocator(subs=(1, 1.5, 2, 3, 5, 7)))
        elif high < 60 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        plain_ticks(axis)
    label_axes(axes, x, y)
    _legend(axes)


def learning_curves(axes: Axes, curves: Mapping[str, tuple[Array, Array, float]]) -> None:
    """Each curve is its sizes, its errors and their standard error on a log scale."""
    for i, (name, (sizes, errors, spread)) in enumerate(curves.items()):
        look = _look(i)
        low = errors * np.exp(-1.96 * spread)
        high = errors * np.exp(1.96 * spread)
        axes.vlines(sizes, low, high, look.colour, linewidth=0.8)
        axes.plot(sizes, errors, marker=look.marker, color=look.colour, label=_short(name), markersize=5)
        quarter_rate = errors[0] * (sizes / sizes[0]) ** -0.25
        is_last = i == len(curves) - 1
        axes.plot(sizes, quarter_rate, ":", color=GREY, label="n^(-1/4)" if is_last else None)
    _log_axes(axes, "Training rows", "Error, relative to the noise")


def rate_map(axes: Axes, slow: bool, p2: tuple[float, float, float], p1: tuple[float, float, float]) -> None:
    """Where the oracle rate is within reach, and this fit. Each of `p1` and `p2` is a low, central and high value."""
    most_p2 = 4
    most_p1 = 12
    grid = np.linspace(0, most_p2, 41)
    if slow:
        theorem = "Theorem 7"
        limit = np.maximum(2, 2 * grid - 2)
    else:
        theorem = "Theorem 5"
        limit = 2 * grid + 2
    axes.fill_between(grid, 0, limit, color=GREEN, alpha=0.15, linewidth=0)
    axes.plot(grid, limit, color=GREEN, label=theorem)
    if not slow:
        beyond_two = grid[grid >= 2]
        axes.plot(beyond_two, 4 * beyond_two - 2, "--", color=GREEN, label="Theorem 6")
    axes.text(3.9, 0.5, "oracle rate within reach", ha="right", color="#00664a")

    left, x, right = np.minimum(p2, most_p2)
    low, y, high = np.minimum(p1, most_p1)
    x_errors = [[x - left], [right - x]]
    y_errors = [[y - low], [high - y]]
    axes.errorbar(x, y, yerr=y_errors, xerr=x_errors, fmt="o", color=BLUE, label="This fit", clip_on=False)
    axes.set(xlim=(0, most_p2), ylim=(0, most_p1))
    label_axes(axes, "Complexity of the target, p2", "Complexity of the nuisances, p1")
    _legend(axes, loc="upper left")


def trace(axes: Axes, table: pd.DataFrame) -> None:
    """How far the fit moves as the nuisances are shifted, on log scales."""
    table = table.where(table > 0)
    axes.plot(table["change"], "o-", color=BLUE, label="This loss", markersize=4)
    if "naive" in table:
        axes.plot(table["naive"], "s--", color=ORANGE, label="Without its correction", markersize=4)
    axes.plot(2 * table["floor"], ":", color=GREY, label="Noise floor (2 std. errors)")
    _log_axes(axes, "Shift in the nuisances", "Change in the fit")


def bars(axes: Axes, values: Mapping[str, float], x: str) -> None:
    """A labelled bar for each value, the first at the top."""
    places = range(len(values))[::-1]
    drawn = axes.barh(places, list(values.values()), height=0.55, color=BLUE)
    axes.bar_label(drawn, [_number(value, digits=3) for value in values.values()], padding=3)
    axes.set_yticks(places, [textwrap.fill(_short(name, 40), 18) for name in values])
    axes.margins(x=0.2, y=0.6 / len(values))
    plain_ticks(axes.xaxis)
    label_axes(axes, x, "")


def _leaves(node: tuple) -> int:
    _, *children = node
    return sum(map(_leaves, children)) or 1


def tree(axes: Axes, root: tuple) -> None:
    """A node is its text, followed by its subtrees for yes and no. Each leaf is one unit wide."""
    font_size = min(9, 38 / _leaves(root))
    centred: dict[str, Any] = {"ha": "center", "va": "center"}

    def draw(node: tuple, left: int, level: int) -> float:
        """Draw a subtree from this left edge, and return where its root stands."""
        text, *children = node
        x = left + _leaves(node) / 2
        y = -level
        line_length = 24 if level == 0 else 14
        fill = "white" if children else "#dcebf5"
        box = {"boxstyle": "round,pad=0.35", "facecolor": fill, "edgecolor": BLUE}
        axes.text(x, y, textwrap.fill(_short(text, 48), line_length), bbox=box, fontsize=font_size, **centred)
        for answer, child in zip(("yes", "no"), children):
            child_x = draw(child, left, level + 1)
            axes.plot([x, child_x], [y, y - 1], color=GREY, linewidth=0.9)
            axes.text((x + child_x) / 2, y - 0.5, answer, backgroundcolor="white", fontsize=font_size - 1, **centred)
            left += _leaves(child)
        axes.update_datalim([(x, 0.3), (x, y - 0.3)])
        return x

    draw(root, left=0, level=0)
    axes.autoscale_view()
    axes.set(xlim=(0, _leaves(root)))
    axes.set_axis_off()
