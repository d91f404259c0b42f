"""Whether each kind of unit appears in every arm that an average needs it in."""

from dataclasses import dataclass

import numpy as np

from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError
from orthostat.fitting.assignment import FLOOR, Assignment
from orthostat.fitting.pipeline import Estimation

# An average is refused once this share of its population has almost no counterpart in another arm.
UNSUPPORTED = 0.10
BIN_EDGES = np.linspace(0, 1, 41)


@dataclass(frozen=True, eq=False)
class Overlap:
    """By population: the rows with a propensity below the floor, their weighted share, and each arm's effective size.

    `histogram` counts each arm's rows by their chance of not being in the baseline arm.
    """

    assignment: Assignment
    clipped: dict[str, int]
    share: dict[str, float]
    effective: dict[str, Array]
    counts: Array
    histogram: Array

    def supports(self, population: str) -> bool:
        return self.assignment.known or self.share.get(population, 0) <= UNSUPPORTED


def measure(rows: Rows[Sample], assignment: Assignment) -> Overlap:
    arms = len(assignment.shares)
    needed = np.isin(np.arange(arms), assignment.needs or range(arms))

    def sums(sample: Sample) -> tuple[Array, ...]:
        arm, propensity = assignment.arm(sample), sample.values["propensity"]
        low = (propensity < FLOOR * assignment.shares) & needed
        members = np.array([arm >= 0, arm > 0, arm == 0])
        lacking = members & np.array([low.any(1), low[:, 0], low[:, 1:].any(1)])
        ratios = [
            sample.weight * assignment.ratio(sample, p)[np.arange(len(arm)), arm]
            for p in ("all", "treated", "untreated")
        ]
        moments = np.array([[np.bincount(arm, ratio**power, arms) for ratio in ratios] for power in (1, 2)])
        histogram = np.array(
            [np.histogram(np.clip(1 - propensity[arm == a, 0], 0, 1), BIN_EDGES)[0] for a in range(arms)]
        )
        return lacking.sum(1), lacking @ sample.weight, members @ sample.weight, moments, histogram

    clipped, lacking, total, moments, histogram = rows.sum(sums)
    by_population = [
        dict(zip(("all", "treated", "untreated"), values))
        for values in (clipped, lacking / np.maximum(total, 1e-300), moments[0] ** 2 / np.maximum(moments[1], 1e-300))
    ]
    return Overlap(assignment, *by_population, histogram.sum(1), histogram)  # type: ignore[arg-type,call-arg]


def overlap(fit: Estimation) -> Overlap | None:
    assignment = fit.loss.assignment
    return fit.once("overlap", lambda: measure(fit.rows, assignment)) if assignment else None


def leading_population(fit: Estimation) -> str:
    """The first of the loss's populations that the data support."""
    found, populations = overlap(fit), fit.loss.averages.populations
    return next((p for p in populations if not found or found.supports(p)), populations[0])


def lack_of_support(fit: Estimation, population: str) -> str:
    """Why an average over this population cannot be had; empty if it can."""
    found = overlap(fit)
    if not found or found.supports(population):
        return ""
    leading, who = leading_population(fit), {"all": "everyone"}.get(population, f"the {population}")
    cure = f'Use population="{leading}".' if leading != population else "Keep only the rows where the groups overlap."
    return (
        f"The data cannot support an average over {who}: for {found.share[population]:.0%} of those rows, overlap "
        f"between {' and '.join(found.assignment.labels)} is next to none. {cure}"
    )


def require_support(fit: Estimation, population: str) -> None:
    if reason := lack_of_support(fit, population):
        raise OrthostatError(reason)
