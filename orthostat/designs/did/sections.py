"""Repeated cross-sections: the sample has the data's own rows, and each comparison is of changes within groups."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from orthostat.core.rows import Array
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample, Source
from orthostat.designs.did.layout import Comparison, Layout, Side
from orthostat.designs.did.reading import LongData, dataset_of
from orthostat.errors import OrthostatError
from orthostat.numerics.absorption import Absorber
from orthostat.numerics.levels import series
from orthostat.numerics.newton import solve

# With fewer groups to compare with, shocks to whole groups cannot be measured, and rows count as independent.
FEWEST_CONTROL_GROUPS = 3


@dataclass(frozen=True, eq=False)
class CrossSections(Layout):
    """The counterfactual is the cohort's own reference period, plus the controls' period, less their reference."""

    # Each row's outcome, less its group's level.
    outcome: Array

    def _sides(self, now: Array, then: Array, groups: Array) -> tuple[Side, Side]:
        """Of the rows in a period and in the reference period, those of these groups, where a group has both.

        Each group has the same share of both. So sample sizes that change from wave to wave do not pass differences
        between groups off as changes.
        """
        rows = self.observations
        mass_now = np.bincount(rows.adopter[now], rows.weight[now], len(groups))
        mass_then = np.bincount(rows.adopter[then], rows.weight[then], len(groups))
        in_both = groups & (mass_now > 0) & (mass_then > 0)
        now = now[in_both[rows.adopter[now]]]
        then = then[in_both[rows.adopter[then]]]
        growth = mass_now[rows.adopter[then]] / mass_then[rows.adopter[then]]
        later = Side(now, rows.weight[now], self.outcome[now, None])
        return later, Side(then, rows.weight[then] * growth, self.outcome[then, None])

    def comparisons(self, cohort: int, live: Array) -> Iterator[Comparison]:
        reference = self.adoption.reference(cohort)
        by_period = [np.flatnonzero(live & (self.observations.period == t)) for t in range(len(self.adoption.periods))]
        for period, now in enumerate(by_period):
            if period == reference:
                continue
            treated, before = self._sides(now, by_period[reference], self.adoption.start == cohort)
            controls, controls_before = self._sides(now, by_period[reference], self.adoption.controls(cohort, period))
            # A cohort may have too few groups to show what a difference between groups does.
            before = before._replace(within=self.observations.adopter[before.rows])
            yield Comparison([period], treated, controls, (before, controls_before))

    def trends(self, sample: Sample) -> list[Array]:
        """Outcomes about their period's mean: the controls' late and early on, and the followed groups' beforehand."""
        rows = self.observations
        untouched = self.adoption.untouched[rows.adopter, rows.period]
        followed = sample.t == 1
        late = rows.period >= np.median(np.unique(rows.period[untouched & ~followed]))
        responses = []
        for chosen in (untouched & ~followed & late, untouched & ~followed & ~late, untouched & followed):
            counts = np.bincount(rows.period, chosen)
            means = np.bincount(rows.period, chosen * self.outcome) / np.maximum(counts, 1)
            responses.append(np.where(chosen, self.outcome - means[rows.period], np.nan))
        return responses


def _slopes(regressors: Array, outcome: Array, weight: Array) -> Array:
    """A slight ridge gives a regressor with no variation left, of an original variance of 1, no slope."""
    weighted = regressors * weight
    return solve(weighted @ regressors.T + 1e-8 * weight.sum() * np.eye(len(regressors)), weighted @ outcome)


def _group_levels(long: LongData, sample: Sample) -> Array:
    """Each group's fixed effect before treatment, beside the periods' and the covariates'.

    With the levels left in, a comparison's slopes would mix differences between groups with those within them.
    """
    untouched = np.flatnonzero(long.adoption.untouched[long.rows.adopter, long.rows.period])
    rows = long.rows[untouched]
    lines = series(sample.x[untouched], rich=False)
    mass = np.bincount(rows.adopter, rows.weight)
    within = Absorber([rows.adopter, rows.period], rows.weight).within(np.vstack([rows.y, lines[1:]]))
    net = rows.y - _slopes(within[1:], within[0], rows.weight) @ lines[1:]
    levels = np.bincount(rows.adopter, rows.weight * net) / mass

    # Slopes that change over time leave a trace of each row's own covariates in those levels. This takes it out.
    residual = rows.y - levels[rows.adopter]
    for period in np.unique(rows.period):
        own = np.flatnonzero(rows.period == period)
        residual[own] -= _slopes(lines[:, own], residual[own], rows.weight[own]) @ lines[:, own]
    return levels + np.bincount(rows.adopter, rows.weight * residual) / mass


def read_sections(long: LongData, group: str) -> tuple[Dataset, CrossSections]:
    adoption = long.adoption
    rows = long.rows
    if not len(adoption.cohorts):
        raise OrthostatError(f"No treated {group!r} is left with an untreated one to compare it with.")
    first = adoption.cohorts[0]
    if not long.roles.cluster and adoption.controls(first, first).sum() >= FEWEST_CONTROL_GROUPS:
        long = replace(long, roles=replace(long.roles, cluster=(group,)))
    usable = np.zeros(len(long.frame), bool)
    usable[rows.position] = True
    dataset = dataset_of(long, Source(long.frame), usable, adoption.followed[rows.adopter], rows.weight)
    outcome = rows.y - _group_levels(long, dataset.rows.held)[rows.adopter]
    return dataset, CrossSections(adoption, rows, np.arange(len(rows)), rows.adopter, outcome)
