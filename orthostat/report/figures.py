"""Figures in one style. Series differ in line or marker as well as in colour, so they read in greyscale."""

import io
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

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
LINES, MARKERS, GREY = ("-", "--", "-.", ":"), "osD^vP", "#666666"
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
PANEL = (4.1, 2.9)


class Figure(BareFigure):
    """Shows in a notebook without pyplot."""

    def _repr_png_(self) -> bytes:
        self.savefig(buffer := io.BytesIO(), format="png", dpi=110)
        return buffer.getvalue()


Drawing = Callable[[Axes], None]


_styled = SharedContext(lambda: mpl.rc_context(STYLE))
# The browser draws the text, in fonts of its own.
_any_font = warning_filter("ignore", Warning, "Glyph .* missing|constrained_layout not applied")


def figure(drawings: Sequence[Drawing]) -> Figure:
    columns = min(len(drawings), 2)
    rows = -(-len(drawings) // columns)
    with _styled, _any_font:
        result = Figure((PANEL[0] * columns, PANEL[1] * rows), layout="constrained")
        for i, draw in enumerate(drawings):
            draw(result.add_subplot(rows, columns, i + 1))
    return result


def svg(drawing: Drawing) -> str:
    with _styled, _any_font:
        figure([drawing]).savefig(
            buffer := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return re.sub(
        r'^.*?<svg [^>]*?(viewBox="[^"]*")[^>]*>', r'<svg role="img" \1>', buffer.getvalue(), count=1, flags=re.S
    )


def _short(text: Any, width: int = 26) -> str:
    text = label(text)
    return text if len(text) <= width else text[: width - 1] + "…"


def _titles(axes: Axes, x: str, y: str) -> None:
    axes.set_xlabel(textwrap.fill(_short(x, 90), 46))
    axes.set_ylabel(textwrap.fill(_short(y, 64), 34))


def _plain(axis: Any) -> None:
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: f"{value:z,.0f}" if abs(value) >= 1000 else f"{value:z.4g}")
    )
    axis.set_minor_formatter(NullFormatter())


def _by_contrast(table: pd.DataFrame) -> list[tuple[str | None, pd.DataFrame]]:
    if table.index.nlevels == 1 or table.index.names[0] != "contrast":
        return [(None, table)]
    return [(_short(name), part.droplevel(0)) for name, part in table.groupby(level=0, sort=False)]


def _legend(axes: Axes, **options: Any) -> None:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(**options)


def dots(axes: Axes, table: pd.DataFrame, x: str, y: str) -> None:
    """Estimates with their intervals, by category."""
    parts = _by_contrast(table)
    names = [_short(key, 18) for key in parts[0][1].index]
    for i, (name, part) in enumerate(parts):
        places, colour = np.arange(len(part)) + 0.6 * ((i + 0.5) / len(parts) - 0.5), COLOURS[i % 6]
        axes.vlines(places, part["conf_low"], part["conf_high"], colour)
        axes.plot(places, part["estimate"], MARKERS[i % 6], color=colour, label=name, markersize=5)
    axes.axhline(0, color=GREY, linewidth=0.7)
    crowded = sum(map(len, names)) > 36
    axes.set_xticks(range(len(names)), names, rotation=35 * crowded, ha="right" if crowded else "center")
    axes.set_xlim(-0.5, len(names) - 0.5)
    _plain(axes.yaxis)
    _titles(axes, x, y)
    _legend(axes)


def bands(axes: Axes, table: pd.DataFrame, x: str, y: str, shares: bool = False) -> None:
    """Curves with their bands."""
    for i, (name, part) in enumerate(_by_contrast(table)):
        axes.fill_between(
            part.index, part["conf_low"], part["conf_high"], color=COLOURS[i % 6], alpha=0.16, linewidth=0
        )
        axes.plot(part.index, part["estimate"], LINES[i % 4], color=COLOURS[i % 6], label=name)
    axes.axhline(0, color=GREY, linewidth=0.7)
    _plain(axes.xaxis)
    if shares:
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    _plain(axes.yaxis)
    _titles(axes, x, y)
    _legend(axes)


def histograms(axes: Axes, counts: Mapping[str, Array], edges: Array, x: str) -> None:
    for i, (name, count) in enumerate(counts.items()):
        shares = count / max(count.sum(), 1)
        axes.stairs(shares, edges, fill=True, color=COLOURS[i % 6], alpha=0.15)
        axes.stairs(shares, edges, color=COLOURS[i % 6], linestyle=LINES[i % 4], linewidth=1.4, label=_short(name))
    axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    _titles(axes, x, "Share of the group's rows")
    _legend(axes)


def balance(axes: Axes, table: pd.DataFrame) -> None:
    table = table.loc[table[["raw", "weighted"]].abs().max(axis=1).nlargest(12).index[::-1]]
    axes.axvspan(-0.1, 0.1, color=GREY, alpha=0.12, linewidth=0)
    axes.plot(table["raw"], range(len(table)), "o", color=COLOURS[1], markerfacecolor="none", label="Raw")
    axes.plot(table["weighted"], range(len(table)), "s", color=COLOURS[0], markersize=4.5, label="Weighted")
    axes.set_yticks(range(len(table)), [_short(name, 20) for name in table.index])
    _titles(axes, "Standardized difference", "")
    _legend(axes, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))


def contours(axes: Axes, shares: Array, bound: Array, marks: Mapping[str, tuple[float, float]]) -> None:
    lines = axes.contour(shares, shares, bound, 6, colors=GREY, linewidths=0.7, linestyles="solid")
    axes.clabel(lines, fmt=lambda value: f"{value:z,.4g}" if abs(value) < 1000 else f"{value:,.0f}", fontsize=8)
    if bound.min() < 0 < bound.max():
        axes.contour(shares, shares, bound, [0], colors=COLOURS[1], linewidths=2, linestyles="dashed")
    for name, (treatment, outcome) in marks.items():
        axes.plot(treatment, outcome, "D", color=COLOURS[0], clip_on=False)
        axes.annotate(_short(name), (treatment, outcome), (6, 4), textcoords="offset points", color=COLOURS[0])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    _titles(axes, "Confounder's share of the treatment side", "Its share of the outcome's residual variance")


def _log_axes(axes: Axes, x: str, y: str) -> None:
    axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        if high < 60 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 4 * low else (1, 1.5, 2, 3, 5, 7)))
        _plain(axis)
    _titles(axes, x, y)
    _legend(axes)


def learning_curves(axes: Axes, curves: Mapping[str, tuple[Array, Array, float]]) -> None:
    """Each curve is its sizes, its errors and their standard error on a log scale."""
    for i, (name, (sizes, errors, spread)) in enumerate(curves.items()):
        axes.vlines(
            sizes, errors * np.exp(-1.96 * spread), errors * np.exp(1.96 * spread), COLOURS[i % 6], linewidth=0.8
        )
        axes.plot(sizes, errors, marker=MARKERS[i % 6], color=COLOURS[i % 6], label=_short(name), markersize=5)
        axes.plot(
            sizes,
            errors[0] * (sizes / sizes[0]) ** -0.25,
            ":",
            color=GREY,
            label=None if i < len(curves) - 1 else "n^(-1/4)",
        )
    _log_axes(axes, "Training rows", "Error, relative to the noise")


def rate_map(axes: Axes, slow: bool, p2: tuple[float, float, float], p1: tuple[float, float, float]) -> None:
    """Each of `p1` and `p2` is a low, central and high value."""
    top, grid = 12, np.linspace(0, 4, 41)
    limit = np.maximum(2, 2 * grid - 2) if slow else 2 * grid + 2
    axes.fill_between(grid, 0, limit, color=COLOURS[2], alpha=0.15, linewidth=0)
    axes.plot(grid, limit, color=COLOURS[2], label="Theorem 7" if slow else "Theorem 5")
    if not slow:
        axes.plot(grid[20:], 4 * grid[20:] - 2, "--", color=COLOURS[2], label="Theorem 6")
    axes.text(3.9, 0.5, "oracle rate within reach", ha="right", color="#00664a")
    (left, x, right), (low, y, high) = np.minimum(p2, 4), np.minimum(p1, top)
    axes.errorbar(
        x, y, [[y - low], [high - y]], [[x - left], [right - x]], "o", color=COLOURS[0], label="This fit", clip_on=False
    )
    axes.set(xlim=(0, 4), ylim=(0, top))
    _titles(axes, "Complexity of the target, p2", "Complexity of the nuisances, p1")
    _legend(axes, loc="upper left")


def trace(axes: Axes, table: pd.DataFrame) -> None:
    table = table.where(table > 0)
    axes.plot(table["change"], "o-", color=COLOURS[0], label="This loss", markersize=4)
    if "naive" in table:
        axes.plot(table["naive"], "s--", color=COLOURS[1], label="Without its correction", markersize=4)
    axes.plot(2 * table["floor"], ":", color=GREY, label="Noise floor (2 std. errors)")
    _log_axes(axes, "Shift in the nuisances", "Change in the fit")


def bars(axes: Axes, values: Mapping[str, float], x: str) -> None:
    drawn = axes.barh(range(len(values))[::-1], list(values.values()), 0.55, color=COLOURS[0])
    axes.bar_label(
        drawn, [f"{value:,.3g}" if value < 1000 else f"{value:,.0f}" for value in values.values()], padding=3
    )
    axes.set_yticks(range(len(values))[::-1], [textwrap.fill(_short(name, 40), 18) for name in values])
    axes.margins(x=0.2, y=0.6 / len(values))
    _plain(axes.xaxis)
    _titles(axes, x, "")


def tree(axes: Axes, root: tuple) -> None:
    """A node is its text, followed by its subtrees for yes and no."""

    def leaves(node: tuple) -> int:
        return sum(map(leaves, node[1:])) or 1

    def draw(node: tuple, start: int, level: int) -> float:
        size = min(9, 38 / leaves(root))
        x = start + leaves(node) / 2
        box = {"boxstyle": "round,pad=0.35", "facecolor": "white" if node[1:] else "#dcebf5", "edgecolor": COLOURS[0]}
        axes.text(
            x,
            -level,
            textwrap.fill(_short(node[0], 48), 24 if not level else 14),
            ha="center",
            va="center",
            bbox=box,
            fontsize=size,
        )
        for answer, child in zip(("yes", "no"), node[1:]):
            below = draw(child, start, level + 1)
            axes.plot([x, below], [-level, -level - 1], color=GREY, linewidth=0.9)
            axes.text(
                (x + below) / 2,
                -level - 0.5,
                answer,
                ha="center",
                va="center",
                backgroundcolor="white",
                fontsize=size - 1,
            )
            start += leaves(child)
        axes.update_datalim([(x, 0.3), (x, -level - 0.3)])
        return x

    draw(root, 0, 0)
    axes.autoscale_view()
    axes.set(xlim=(0, leaves(root)))
    axes.set_axis_off()
