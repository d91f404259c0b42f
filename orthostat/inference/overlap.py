"""Whether each kind of unit appears in every arm that an average needs it in."""

from dataclasses import dataclass

import numpy as np

from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError
from orthostat.fitting.assignment import FLOOR, Assignment
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import EVERYONE, TREATED, UNTREATED, Population
from orthostat.inference.sandwich import TINY

# An average is refused once this share of its population has almost no counterpart in another arm.
UNSUPPORTED = 0.10
BIN_EDGES = np.linspace(0, 1, 41)
MEASURED = (EVERYONE, TREATED, UNTREATED)


@dataclass(frozen=True, eq=False)
class Support:
    """How well the arms can stand for one population.

    Attributes:
        clipped: Its rows with a propensity below the floor.
        share: Their weighted share of it.
        effective: Each arm's effective size, once it is reweighted to stand for the population.
    """

    clipped: int
    share: float
    effective: Array


@dataclass(frozen=True, eq=False)
class Overlap:
    """`histogram`, arms by bins, counts rows by their chance of not being in the baseline arm."""

    assignment: Assignment
    by_name: dict[str, Support]
    histogram: Array

    @property
    def counts(self) -> Array:
        return self.histogram.sum(1)

    def support(self, population: Population) -> Support:
        return self.by_name[population.name]

    def supports(self, population: Population) -> bool:
        return self.assignment.known or population.tilted or self.support(population).share <= UNSUPPORTED


def _support_sums(sample: Sample, assignment: Assignment, population: Population) -> tuple[Array, ...]:
    arms = len(assignment.shares)
    arm = assignment.arm(sample)
    low = (assignment.nuisance(sample) < FLOOR * assignment.shares) & np.isin(np.arange(arms), assignment.needed)
    # Treated members need a counterpart in the baseline arm, and untreated ones in each of the others.
    lacking = (population.treated & low[:, 0]) | (population.untreated & low[:, 1:].any(1))
    members = population.members(arm)
    ratio = sample.weight * assignment.ratio(sample, population)[np.arange(len(arm)), arm]
    return (
        (lacking & members).sum(),
        (lacking & members) @ sample.weight,
        members @ sample.weight,
        np.bincount(arm, ratio, arms),
        np.bincount(arm, ratio**2, arms),
    )


def measure(rows: Rows[Sample], assignment: Assignment) -> Overlap:
    def sums(sample: Sample) -> tuple:
        arm = assignment.arm(sample)
        chance = np.clip(1 - assignment.nuisance(sample)[:, 0], 0, 1)
        histogram = [np.histogram(chance[arm == code], BIN_EDGES)[0] for code in range(len(assignment.shares))]
        return np.array(histogram), *(_support_sums(sample, assignment, population) for population in MEASURED)

    histogram, *totals = rows.sum(sums)
    by_name = {
        population.name: Support(clipped, lacking / max(members, TINY), ratios**2 / np.maximum(squares, TINY))
        for population, (clipped, lacking, members, ratios, squares) in zip(MEASURED, totals)
    }
    return Overlap(assignment, by_name, histogram)


def overlap(fit: Estimation) -> Overlap | None:
    assignment = fit.loss.assignment
    return fit.once("overlap", lambda: measure(fit.rows, assignment)) if assignment else None


def default_population(fit: Estimation) -> Population:
    populations = fit.loss.averages.populations
    return populations[0] if populations else EVERYONE


def leading_population(fit: Estimation) -> Population:
    """The first of the loss's populations that the data support."""
    found = overlap(fit)
    supported = (population for population in fit.loss.averages.populations if not found or found.supports(population))
    return next(supported, default_population(fit))


def lack_of_support(fit: Estimation, population: Population) -> str:
    """Why an average over this population cannot be had; empty if it can."""
    found = overlap(fit)
    if not found or found.supports(population):
        return ""
    who = "everyone" if population.treated and population.untreated else f"the {population.name}"
    leading = leading_population(fit)
    cure = "Keep only the rows where the groups overlap."
    if leading.name != population.name:
        cure = f'Use population="{leading.name}".'
    return (
        f"The data cannot support an average over {who}: for {found.support(population).share:.0%} of those rows, "
        f"overlap between {' and '.join(found.assignment.labels)} is next to none. {cure}"
    )


def require_support(fit: Estimation, population: Population) -> None:
    if reason := lack_of_support(fit, population):
        raise OrthostatError(reason)


def require_shared_support(found: Overlap, population: Population) -> None:
    """Rows with an outcome must be able to stand in for those without."""
    if not found.supports(population):
        first, second = found.assignment.labels
        raise OrthostatError(
            f"The groups '{first}' and '{second}' do not overlap: {found.support(population).share:.0%} of the "
            "population has covariates for which an outcome is almost never seen. Restrict it to the range that the "
            "outcomes cover."
        )
