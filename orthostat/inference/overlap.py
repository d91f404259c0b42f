"""Whether each kind of unit appears in every arm that an average needs it in."""

from dataclasses import dataclass, replace

import numpy as np

from orthostat.core.rows import TINY, Array, Rows
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import EVERYONE, TREATED, UNTREATED, Population

# An average is refused once this share of its population has a propensity below the floor. Above the second share, it
# comes with a caution.
UNSUPPORTED = 0.10
EXTRAPOLATED = 0.02
# Rows are stranded if they are the least likely to be in an arm, and the arm has under this share of what chance
# would give it among them. That needs no propensity to be right, only their order.
STRANDED_RATE = 0.01
# Any propensity has a thin tail, which fades out. So the finding counts only if the arm would have had this many
# units there, at its rate in the very next rows.
ABRUPT_UNITS = 10
# It is beyond doubt if chance would have given the arm this many. This share of a population is then refused.
CONCLUSIVE_UNITS = 100
UNSUPPORTED_STRANDED = 0.05
BIN_EDGES = np.linspace(0, 1, 41)
# For a propensity over its arm's share.
TAIL_EDGES = np.geomspace(1e-4, 1, 150)
MEASURED = (EVERYONE, TREATED, UNTREATED)


@dataclass(frozen=True, eq=False)
class Support:
    """How well the arms can stand for one population.

    Attributes:
        clipped: Its rows with a propensity below the bound in use.
        share: Its weighted share with a propensity below the floor.
        effective: Each arm's effective size, once it is reweighted to stand for the population.
        stranded: Its weighted share among rows of a kind that some arm has none of.
        conclusive: Whether those rows are too many for that to be the thin tail of a propensity.
    """

    clipped: int
    share: float
    effective: Array
    stranded: float
    conclusive: bool

    @property
    def unmatched(self) -> float:
        """The share that has next to no counterpart in another arm, by either measure."""
        return max(self.share, self.stranded)

    @property
    def enough(self) -> bool:
        return self.share <= UNSUPPORTED and not (self.conclusive and self.stranded > UNSUPPORTED_STRANDED)


@dataclass(frozen=True, eq=False)
class Overlap:
    """How far the arms overlap.

    Attributes:
        histogram: Arms by bins. It counts rows by their chance of not being in the baseline arm.
        left_out: The arms that alone lack overlap, each with the share of rows that could not have had it. The rest
            is measured without them.
    """

    assignment: Assignment
    by_name: dict[str, Support]
    histogram: Array
    left_out: tuple[tuple[int, float], ...] = ()

    @property
    def counts(self) -> Array:
        return self.histogram.sum(1)

    def support(self, population: Population) -> Support:
        return self.by_name[population.name]

    def is_at_stake(self, population: Population) -> bool:
        """Whether an average over the population divides by estimated propensities."""
        return not self.assignment.known and not population.tilted

    def supports(self, population: Population) -> bool:
        return not self.is_at_stake(population) or self.support(population).enough


def _needed(assignment: Assignment, population: Population) -> list[int]:
    """Treated members need a counterpart in the baseline arm, and untreated ones in each of the others."""
    return [arm for arm in assignment.needed if (population.untreated if arm else population.treated)]


def _support_sums(sample: Sample, assignment: Assignment, population: Population) -> tuple[Array, ...]:
    arms = len(assignment.shares)
    arm = assignment.arm(sample)
    needed = _needed(assignment, population)
    propensity = assignment.nuisance(sample)[:, needed]
    members = population.members(arm)
    clipped = members & (propensity < assignment.bound[needed]).any(1)
    lacking = members & (propensity < assignment.floor[needed]).any(1)
    ratio = sample.weight * assignment.ratio(sample, population)[np.arange(len(arm)), arm]
    return (
        clipped.sum(),
        lacking @ sample.weight,
        members @ sample.weight,
        np.bincount(arm, ratio, arms),
        np.bincount(arm, ratio**2, arms),
    )


def _tails(sample: Sample, assignment: Assignment) -> Array:
    """Rows and their weights, by an arm, by the bin of their propensity for it, and by their own arm."""
    arms = len(assignment.shares)
    bins = np.searchsorted(TAIL_EDGES, assignment.nuisance(sample) / (assignment.shares + TINY))
    cells = bins * arms + assignment.arm(sample)[:, None]
    size = (len(TAIL_EDGES) + 1) * arms
    sums = [[np.bincount(column, weight, size) for column in cells.T] for weight in (None, sample.weight)]
    return np.reshape(sums, (2, arms, -1, arms))


def _stranded(tails: Array, arm: int, population: Population, units: float) -> tuple[float, float]:
    """The population's share in the longest tail that the arm is absent from, and the units that chance would put
    there. `units` is the number of independent units in all."""
    counts, weights = tails[:, arm].cumsum(1)
    by_chance = counts.sum(1) * counts[-1, arm] / counts[-1].sum()
    empty = np.flatnonzero(counts[:, arm] <= STRANDED_RATE * by_chance)
    if not len(empty):
        return 0.0, 0.0
    members = weights @ population.members(np.arange(weights.shape[1]))
    end = empty[-1]
    rows = counts.sum(1)
    units_in_tail = rows[end] * units / rows[-1]
    expected = units_in_tail * counts[-1, arm] / rows[-1]
    following = min(np.searchsorted(rows, 3 * rows[end]), len(rows) - 1)
    next_rate = (counts[following, arm] - counts[end, arm]) / max(rows[following] - rows[end], 1)
    telling = expected >= CONCLUSIVE_UNITS or units_in_tail * next_rate >= ABRUPT_UNITS
    share = members[end] / max(members[-1], TINY)
    return (share if telling else 0.0), expected


def measure(rows: Rows[Sample], assignment: Assignment) -> Overlap:
    def sums(sample: Sample) -> tuple:
        arm = assignment.arm(sample)
        chance = np.clip(1 - assignment.nuisance(sample)[:, 0], 0, 1)
        histogram = [np.histogram(chance[arm == code], BIN_EDGES)[0] for code in range(len(assignment.shares))]
        supports = (_support_sums(sample, assignment, population) for population in MEASURED)
        return np.array(histogram), _tails(sample, assignment), *supports

    histogram, tails, *totals = rows.sum(sums)
    units = min([histogram.sum(), *rows.held.cluster_counts[:1]])
    by_name = {}
    for population, (clipped, lacking, members, ratios, squares) in zip(MEASURED, totals):
        by_arm = [_stranded(tails, arm, population, units) for arm in _needed(assignment, population)]
        stranded, expected = max(by_arm, default=(0.0, 0.0))
        effective = ratios**2 / np.maximum(squares, TINY)
        share = lacking / max(members, TINY)
        by_name[population.name] = Support(clipped, share, effective, stranded, expected >= CONCLUSIVE_UNITS)
    return Overlap(assignment, by_name, histogram)


def _by_contrast(rows: Rows[Sample], assignment: Assignment) -> Overlap:
    """An arm that some kinds of unit never get spoils its own contrast, and no other."""
    found = measure(rows, assignment)
    arms = assignment.needed[1:]
    if len(arms) < 2 or found.supports(EVERYONE):
        return found
    alone = {arm: measure(rows, replace(assignment, needs=(0, arm))).support(EVERYONE) for arm in arms}
    rest = [arm for arm, support in alone.items() if support.enough]
    if not rest:
        return found
    without = measure(rows, replace(assignment, needs=(0, *rest)))
    left_out = tuple((arm, support.unmatched) for arm, support in alone.items() if not support.enough)
    return replace(without, left_out=left_out) if without.supports(EVERYONE) else found


def overlap(fit: Estimation) -> Overlap | None:
    assignment = fit.loss.assignment
    return fit.once("overlap", lambda: _by_contrast(fit.rows, assignment)) if assignment else None


def unsupported_contrasts(fit: Estimation, population: Population) -> Array:
    """Which contrasts have no average over this population, though others do."""
    unsupported = np.zeros(len(fit.contrasts), bool)
    found = overlap(fit)
    if found and found.is_at_stake(population) and population.untreated:
        unsupported[[arm - 1 for arm, _ in found.left_out]] = True
    return unsupported


def default_population(fit: Estimation) -> Population:
    populations = fit.loss.averages.populations
    return populations[0] if populations else EVERYONE


def leading_population(fit: Estimation) -> Population:
    """The first of the loss's populations that the data support."""
    found = overlap(fit)
    supported = (population for population in fit.loss.averages.populations if not found or found.supports(population))
    return next(supported, default_population(fit))


def _who(population: Population) -> str:
    return "everyone" if population.treated and population.untreated else f"the {population.name}"


def extrapolation(fit: Estimation, population: Population) -> str:
    """Whom an average over this population does not really cover; empty if that is next to no one."""
    found = overlap(fit)
    if not found or not found.is_at_stake(population) or not found.supports(population):
        return ""
    labels = found.assignment.labels
    sentences = [
        f"No average over {_who(population)} is given for {labels[arm]}: {share:.0%} of rows could hardly have had "
        'that arm. Use population="treated" or "overlap" for it, or `strata` if it was randomized within blocks.'
        for arm, share in found.left_out
        if population.untreated
    ]
    unmatched = found.support(population).unmatched
    if unmatched > EXTRAPOLATED:
        sentences.append(
            f"The average over {_who(population)} is measured only on the {1 - unmatched:.0%} of those rows that could "
            f"have had another arm. For the other {unmatched:.0%}, overlap between "
            f"{' and '.join(labels)} is next to none, and their effect is extrapolated."
        )
    return " ".join(sentences)


def lack_of_support(fit: Estimation, population: Population) -> str:
    """Why an average over this population cannot be had; empty if it can."""
    found = overlap(fit)
    if not found or found.supports(population):
        return ""
    unmatched = found.support(population).unmatched
    leading = leading_population(fit)
    cure = "Keep only the rows where the groups overlap."
    if leading.name != population.name:
        cure = f'Use population="{leading.name}".'
    return (
        f"The data cannot support an average over {_who(population)}: for {unmatched:.0%} of those rows, "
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
            f"The groups '{first}' and '{second}' do not overlap: {found.support(population).unmatched:.0%} of the "
            "population has covariates for which an outcome is almost never seen. Restrict it to the range that the "
            "outcomes cover."
        )
