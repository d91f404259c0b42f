"""A panel: the sample has a row for each unit, and each comparison is of changes within units."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from orthostat.core.features import Features
from orthostat.core.rows import TINY, Array, subsample
from orthostat.data.columns import is_missing
from orthostat.data.dataset import Dataset
from orthostat.data.encoder import Encoder
from orthostat.data.sample import Sample, Source
from orthostat.designs.did.layout import Comparison, Layout, Side, lines_of
from orthostat.designs.did.reading import LongData, dataset_of
from orthostat.errors import OrthostatError, quietly
from orthostat.numerics.levels import series

# The learner is asked about this many patterns over time, which are found on at most this many units.
PATTERNS = 3
PATTERN_UNITS = 10_000
# A unit speaks for a pattern if its untreated periods hold this share of what the best-seen unit's do.
ENOUGH_SEEN = 0.5
# A step seen in a smaller share of the units is not scaled up further, since it is mostly noise.
LEAST_SHARE_SEEN = 0.1
# A pattern under this share of the largest is rounding.
ROUNDING = 1e-8


@dataclass(frozen=True, eq=False)
class Panel(Layout):
    """`outcome` and `weight` are periods by units, and 0 where a unit is not seen.

    Attributes:
        names: Of the sample's features.
        later: By cohort and then by name, the features in its reference period, where they differ from the sample's.
    """

    outcome: Array
    weight: Array
    names: frozenset[str]
    later: dict[int, dict[str, Array]]

    def comparisons(self, cohort: int, live: Array) -> Iterator[Comparison]:
        """A change takes its later or earlier period's weight, and not the reference's."""
        reference = self.adoption.reference(cohort)
        anchored = live & (self.weight[reference] > 0)
        members = self.adoption.start == cohort
        # Periods with the same units and weights share one reweighting.
        alike: dict[bytes, list[int]] = {}
        for period in range(len(self.weight)):
            if period != reference:
                compared = anchored & (members | self.adoption.controls(cohort, period))
                alike.setdefault((self.weight[period] * compared).tobytes(), []).append(period)

        for key, periods in alike.items():
            weight = np.frombuffer(key)
            changes = self.outcome[periods] - self.outcome[reference]
            treated = np.flatnonzero((weight > 0) & members)
            controls = np.flatnonzero((weight > 0) & ~members)
            sides = [Side(rows, weight[rows], changes[:, rows].T) for rows in (treated, controls)]
            yield Comparison(periods, sides[0], sides[1])

    def _lines(self, sample: Sample, cohort: int) -> Iterable[Array]:
        """As of the cohort's reference period. A modifier that has changed keeps its own values too."""
        if cohort not in self.later:
            return super()._lines(sample, cohort)
        # A benchmark takes some features out of the sample.
        left_out = self.names.difference(sample.x.names)
        later = {name: line for name, line in self.later[cohort].items() if name not in left_out}
        modifiers = zip(sample.modifiers.names, sample.modifiers.values)
        return [*later.values(), *(line for name, line in modifiers if not np.array_equal(line, later.get(name, [])))]

    def trends(self, sample: Sample) -> list[Array]:
        """Each unit's slope on each of the patterns, over its untreated periods and net of the common path."""
        outcomes = self.untouched_means()
        steps = np.diff(outcomes, axis=1)
        # Units come and go, so the common path is built from mean changes, and not from mean levels.
        units_seen = np.isfinite(steps).sum(0)
        mean_steps = np.nansum(steps, axis=0) / np.maximum(units_seen, 1)
        departures = outcomes - _paths(mean_steps)
        return [_slopes(departures, pattern) for pattern in _patterns(sample, steps - mean_steps)]


def _paths(steps: Array) -> Array:
    """The levels that start at zero and take these steps, along the last axis."""
    return np.insert(np.cumsum(steps, axis=-1), 0, 0, axis=-1)


def _slopes(outcomes: Array, pattern: Array) -> Array:
    """Each unit's least-squares slope on the pattern, or NaN if it is seen too little. Unseen outcomes are NaN."""
    seen = np.isfinite(outcomes)
    own_means = seen @ pattern / seen.sum(1)
    centred = seen * (pattern - own_means[:, None])
    squares = (centred**2).sum(1)
    products = (centred * np.nan_to_num(outcomes)).sum(1)
    enough = squares > ENOUGH_SEEN * squares.max()
    return products / np.where(enough, squares, np.nan)


def _curves(x: Features) -> Array:
    """Orthonormal functions of the covariates, units by functions.

    Straight lines are left out where there are curves enough, since every comparison adjusts for them anyway.
    """
    orthonormal = np.linalg.qr(series(x, rich=True).T)[0]
    after_constant = orthonormal[:, 1:]
    after_lines = after_constant[:, x.width :]
    return after_lines if after_lines.shape[1] >= PATTERNS else after_constant


def _leading(paths: Array) -> Array:
    """The principal components of some paths over time, largest first: components by periods."""
    centred = paths - paths.mean(1, keepdims=True)
    _, sizes, components = np.linalg.svd(centred, full_matrices=False)
    beyond_rounding = sizes > ROUNDING * sizes[0] + TINY
    return components[beyond_rounding][:PATTERNS]


def _patterns(sample: Sample, steps: Array) -> Array:
    """The patterns over time along which curves in the covariates move outcomes most: patterns by periods.

    `steps`, units by periods less one, are centred changes from each period to the next.
    """
    if not sample.x.width:
        return np.linspace(0, 1, steps.shape[1] + 1)[None]
    chosen = subsample(sample, PATTERN_UNITS)
    steps = steps[np.searchsorted(sample.position, chosen.position)]

    # Each curve's coefficient in each step. Unseen steps count as zero, which dilutes it by the share that is seen.
    diluted = _curves(chosen.x).T @ np.nan_to_num(steps)
    share_seen = np.maximum(np.isfinite(steps).mean(0), LEAST_SHARE_SEEN)
    patterns = _leading(_paths(diluted / share_seen))

    # Each rises, by one from its lowest to its highest, so that with two periods a slope is the change itself.
    falls = patterns[:, -1:] < patterns[:, :1]
    rising = np.where(falls, -patterns, patterns)
    return rising / np.ptp(rising, axis=1, keepdims=True)


def _covariate_rows(long: LongData) -> Array:
    """Units by periods: the data's row from which covariates are read, or -1 for a unit that has none.

    It is the latest untreated row that has them all, up to that period, or else the first.
    """
    rows = long.rows
    complete = long.adoption.untouched[rows.adopter, rows.period]
    if long.roles.missing != "keep":
        for name in long.roles.covariates:
            complete &= ~is_missing(long.frame[name])[rows.position]
    table = rows.spread(np.where(complete, rows.position, -1), long.shape, -1)
    first = (table >= 0).argmax(1)[:, None]
    latest = np.maximum.accumulate(np.where(table >= 0, np.arange(table.shape[1]), first), axis=1)
    return np.take_along_axis(table, latest, axis=1)


def _later_lines(long: LongData, sources: Array, own: Array) -> dict[int, dict[str, Array]]:
    """The features of each cohort whose reference period has other covariates than the rows `own`."""
    roles = replace(long.roles, treatment=None, cluster=())
    first = long.frame[roles.covariates].iloc[own].reset_index(drop=True)
    later = {}
    for cohort in long.adoption.cohorts[1:]:
        frame = long.frame[roles.columns].iloc[sources[:, long.adoption.reference(cohort)]].reset_index(drop=True)
        if not frame[roles.covariates].equals(first):
            # Levels, and which terms are redundant, may have changed too.
            with quietly():
                later[cohort] = lines_of(Encoder(roles, frame).encode(Source(frame), np.ones(len(frame), bool)))
    return later


def read_panel(long: LongData, unit: str) -> tuple[Dataset, Panel]:
    """A unit's row in the sample is from the last period before anyone's treatment."""
    sources = _covariate_rows(long)
    lacking = sources[:, 0] < 0
    if lacking.any() and long.roles.missing == "raise":
        raise OrthostatError(f"{lacking.sum():,} of {unit!r} have missing covariates in every period before treatment.")
    long = long.keeping(~lacking, f"of {unit!r} with missing covariates in every period before treatment")
    adoption = long.adoption
    rows = long.rows
    if not len(adoption.cohorts):
        raise OrthostatError(f"No treated {unit!r} is left with an untreated one to compare it with.")
    sources = sources[~lacking]
    own = sources[:, adoption.reference(adoption.cohorts[0])]
    for name in long.roles.cluster:
        codes = pd.factorize(long.frame[name])[0]
        if (codes[rows.position] != codes[own][rows.adopter]).any():
            raise OrthostatError(f"The cluster {name!r} changes within a unit. Clusters must hold whole units.")

    # A unit keeps its number whichever others are dropped, so that fits of several outcomes can be matched.
    source = Source(long.frame.iloc[own].set_index(unit, drop=False), pd.factorize(long.frame[unit])[0][own])
    units = np.arange(len(own))
    mean_weight = np.bincount(rows.adopter, rows.weight) / np.bincount(rows.adopter)
    dataset = dataset_of(long, source, np.ones(len(own), bool), adoption.followed, mean_weight, unit)
    names = frozenset(dataset.rows.held.x.names)
    outcome, weight = (rows.spread(values, long.shape, 0.0).T.copy() for values in (rows.y, rows.weight))
    return dataset, Panel(adoption, rows, rows.adopter, units, outcome, weight, names, _later_lines(long, sources, own))
