"""What the summary and the report say of a difference-in-differences."""

from typing import TYPE_CHECKING

import numpy as np

from orthostat.designs.did.aggregates import Aggregator
from orthostat.report.document import Block, Section, Table
from orthostat.report.numbers import label, number
from orthostat.results.writer import Source, Story, Writer

if TYPE_CHECKING:
    from orthostat.designs.did.result import DidResult

# The summary's table shows this many periods on each side of adoption. The figure shows all.
WINDOW = 12
CONTROLS = {"not_yet": "those not yet treated", "never": "those never treated"}
CALLAWAY = Source(
    "Callaway and Sant'Anna 2021",
    "Callaway and Sant'Anna (2021), Difference-in-Differences with Multiple Time Periods, Journal of Econometrics "
    "225(2).",
)
RAMBACHAN = Source(
    "Rambachan and Roth 2023",
    "Rambachan and Roth (2023), A More Credible Approach to Parallel Trends, Review of Economic Studies 90(5).",
)


def describe(story: Story, writer: Writer, aggregator: Aggregator, control: str) -> None:
    """Add the facts and the method."""
    layout = aggregator.layout
    adoption = layout.adoption
    periods = adoption.periods
    cohorts = [
        f"{label(periods[cohort])} ({np.count_nonzero(adoption.start == cohort):,})"
        for cohort in np.unique(aggregator.cells.cohort)
    ]
    spacing = "" if adoption.evenly_spaced else "; unevenly spaced, and each counts as one step"
    unmatched = aggregator.cells.unmatched
    treated = np.count_nonzero(layout.observations.treated)
    story.facts |= {
        "Treatment": f"{writer.treatment}, in {treated:,} observations",
        "Observations": len(layout.observations),
        "Units" if len(layout.adopter) < len(layout.observations) else "Groups": len(adoption.start),
        "Periods": f"{len(periods):,}, from {label(periods[0])} to {label(periods[-1])}{spacing}",
        "Adoption": writer.listed(cohorts),
        "Compared with": CONTROLS[control],
        "Anticipation": adoption.anticipation or "",
        "Not compared": f"{unmatched:,} treated observations lack controls or a reference period" if unmatched else "",
    }
    before = "the last period before its adoption"
    if adoption.anticipation:
        before = f"the period {adoption.anticipation + 1} before its adoption"
    story.method = (
        f"Each cohort of adopters was compared in each period with {CONTROLS[control]}, against {before}, and these "
        f"effects were averaged over treated observations ({CALLAWAY.citation}). Where a cohort has few clusters, "
        "part of its variance comes from the controls."
    )
    story.sources.append(CALLAWAY)


def _bounds(result: "DidResult") -> list[Block]:
    table = result.trend_bounds(relative=[0, 0.5, 1, 2])
    breakdown = table["breakdown"].iloc[0]
    if breakdown == 0:
        verdict = "The effect at adoption is not significant even if trends are exactly parallel."
    else:
        verdict = (
            "The effect at adoption stays significant while the gap in trends is under "
            f"{number(breakdown)} times the largest seen in one period before it."
        )
    note = f"By that multiple. 95% intervals ({RAMBACHAN.citation})."
    return [verdict, Table("The effect at adoption", table[["estimate", "conf_low", "conf_high"]], note)]


def add_dynamics(story: Story, writer: Writer, result: "DidResult", staggered: bool, testable: bool) -> None:
    """The effects over time and, in a report, what a gap in trends would do to them."""
    caption = (
        "Effects by periods since adoption. Thick bars are pointwise 95% intervals, and thin ones hold all together. "
        "Hollow points come before adoption."
    )
    blocks = writer.figures({"event_study": caption})
    if staggered:
        note = "Against the reference period, which is the row of zeros. The intervals hold all together."
        blocks.append(Table("Event study", result.event_study(WINDOW), note))
        blocks.append(writer.table("Effects by cohort", result.by_cohort(), "By date of adoption, from then on."))
    else:
        note = "Against the reference period. Earlier periods are placebos."
        blocks.append(writer.table("Effects by period", result.by_period(), note))
    story.sections = {
        "estimates": story.sections["estimates"],
        "dynamics": Section("Over time", blocks),
    } | story.sections
    if writer.full and testable:
        story.sections["trends"] = Section("If trends are not parallel", writer.attempt(lambda: _bounds(result)))
        story.sources.append(RAMBACHAN)
