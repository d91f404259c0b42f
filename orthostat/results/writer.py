"""The tools with which a result writes its summary and its report."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pandas as pd

from orthostat.errors import OrthostatError, quietly
from orthostat.fitting.pipeline import Estimation
from orthostat.report.document import Block, Figures, Section, Table
from orthostat.results.plots import Plot

MOST_ROWS = 40
MOST_NAMES = 14


class Source(NamedTuple):
    """A work, as it is cited in a sentence and as it is listed."""

    citation: str
    reference: str


FOSTER = Source(
    "Foster and Syrgkanis 2023",
    "Foster and Syrgkanis (2023), Orthogonal Statistical Learning, Annals of Statistics 51(3).",
)


@dataclass
class Story:
    """What a design has to say. The checks, rates and methods sections are added to it.

    Attributes:
        answer: The sentences that come first.
        facts: Added to the facts that every fit has. An empty one is left out.
        method: Added to the methods paragraph.
        sources: The first is cited for the estimator.
    """

    answer: list[str]
    sections: dict[str, Section]
    facts: dict[str, Any] = field(default_factory=dict)
    method: str = ""
    sources: list[Source] = field(default_factory=lambda: [FOSTER])

    def add(self, key: str, blocks: Iterable[Block]) -> None:
        """Append to a section that is already there."""
        section = self.sections[key]
        self.sections[key] = Section(section.title, [*section.blocks, *blocks])


def error_type(fit: Estimation) -> str:
    clusters = [f"{name} ({len(levels):,})" for name, levels in fit.dataset.encoder.clusters.levels.items()]
    if not clusters and fit.dataset.unit:
        clusters = [f"{fit.dataset.unit} ({fit.dataset.nobs:,})"]
    kind = f"clustered by {' and '.join(clusters)}" if clusters else "heteroskedasticity-robust"
    strata = fit.prepared.held.strata
    if strata is None or not (strata.independent or (strata.by_cluster and len(clusters) == 1)):
        return kind
    return f"{kind}, within strata of {' and '.join(fit.dataset.roles.strata)}"


@dataclass(frozen=True)
class Writer:
    """Builds blocks for one fit. A summary is not `full`: it has no figures and refits nothing."""

    fit: Estimation
    plots: Mapping[str, Plot]
    full: bool
    labels: Mapping[str, str]

    def named(self, name: str) -> str:
        return f"{self.labels[name]} ({name})" if self.labels.get(name) else name

    @property
    def outcome(self) -> str:
        return self.named(self.fit.dataset.roles.outcome.label)

    @property
    def treatment(self) -> str:
        return self.named(self.fit.dataset.treatment.name)

    @staticmethod
    def listed(names: Iterable[str]) -> str:
        names = list(names)
        rest = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
        return ", ".join(names[:MOST_NAMES]) + rest

    @property
    def sample_note(self) -> str:
        fit = self.fit
        parts = [f"n = {fit.dataset.nobs:,}"]
        if fit.dataset.dropped:
            parts.append(f"{fit.dataset.dropped} dropped")
        if fit.cross_fitted:
            parts.append(f"{fit.crossfit.folds} folds")
        return "; ".join([*parts, f"standard errors {error_type(fit)}."])

    def attempt(self, build: Callable[[], list[Block]]) -> list[Block]:
        """Blocks that may not apply to this fit. A report says why they do not."""
        try:
            with quietly():
                return build()
        except OrthostatError as error:
            return [f"Not shown: {error}"] if self.full else []

    def table(self, title: str, frame: pd.DataFrame, note: str = "") -> Table:
        if len(frame) > MOST_ROWS and "p_value" in frame:
            note = f"The {MOST_ROWS} of {len(frame):,} rows with the smallest p-values. {note}"
            frame = frame[frame["p_value"].rank(method="first") <= MOST_ROWS]
        if self.full and "std_error" in frame:
            note = f"{note} {self.sample_note}"
        return Table(title, frame, note.strip())

    def figures(self, captions: Mapping[str, str]) -> list[Block]:
        """One row of panels, from each of these kinds of plot that has something to show."""
        if not self.full:
            return []
        from orthostat.report.figures import svg

        drawn = {kind: self.plots[kind]() for kind in captions if kind in self.plots}
        panels = [svg(drawing) for drawings in drawn.values() for drawing in drawings]
        caption = " ".join(captions[kind] for kind, drawings in drawn.items() if drawings)
        return [Figures(panels, caption)] if panels else []
