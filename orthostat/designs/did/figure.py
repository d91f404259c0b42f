"""The event-study figure."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from orthostat.report.figures import COLOURS, GREY, label_axes, plain_ticks


def event_study(axes: Axes, pointwise: pd.DataFrame, joint: pd.DataFrame, reference: int, y: str) -> None:
    """Both tables are by event time. Placebos are hollow, so that the two sides differ in greyscale too."""
    estimated = pointwise.drop(reference, errors="ignore")
    joint = joint.loc[estimated.index]
    times = estimated.index
    colour = COLOURS[0]
    # Thinner marks keep a long study legible.
    size = min(1.0, 16 / max(len(times), 1)) ** 0.7
    axes.axhline(0, color=GREY, linewidth=0.7)
    axes.axvline(-0.5, color=GREY, linewidth=0.8, linestyle="--")
    axes.vlines(times, estimated["conf_low"], estimated["conf_high"], colour, lw=2.4 * size, label="95% pointwise")
    axes.vlines(times, joint["conf_low"], joint["conf_high"], colour, lw=0.8 * size, label="95% joint")
    for chosen, face in ((times < 0, "white"), (times >= 0, colour)):
        axes.plot(times[chosen], estimated["estimate"][chosen], "o", color=colour, mfc=face, markersize=5.5 * size)
    if reference in pointwise.index:
        axes.plot(reference, 0, "D", color=GREY, markersize=4.5, label="Reference")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    plain_ticks(axes.yaxis)
    label_axes(axes, "Periods since adoption", y)
    axes.legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1), handlelength=1.2, columnspacing=1.2)
