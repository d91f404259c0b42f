"""The effect on each cohort in each period, as a sum of the rows' parts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import psutil
from scipy import sparse

from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.designs.did.layout import Comparison, Layout, Side
from orthostat.designs.did.weighting import LEAST_KEPT, Adjustment, Reweighting, reweight
from orthostat.errors import OrthostatError

# A row's part in one cell takes about this many bytes at the peak.
BYTES_PER_PART = 120


class Part(NamedTuple):
    """What some rows add to one cell's total effect is weight * residual."""

    rows: Array
    weight: Array
    residual: Array


@dataclass(frozen=True, eq=False)
class Parts:
    """Sparse, and n by cells: each row's weight in each cell, and that times its residual."""

    weight: sparse.csc_array
    total: sparse.csc_array

    @classmethod
    def of(cls, by_cell: Sequence[Part], n: int) -> "Parts":
        starts = np.cumsum([0, *(len(part.rows) for part in by_cell)])
        rows, weight, residual = (np.concatenate(arrays) for arrays in zip(*by_cell))
        shape = (n, len(by_cell))
        weights = sparse.csc_array((weight, rows, starts), shape)
        return cls(weights, sparse.csc_array((weight * residual, rows, starts), shape))


@dataclass(frozen=True, eq=False)
class Cells:
    """Each cell's effect is the treated rows' total over their weight. The other rows' totals have a mean of zero.

    Attributes:
        cohort, period: Which cell each one is.
        treated: Their residuals are about their counterfactuals, and so hold their effects.
        earlier: In cross-sections, the cohort's own rows in its reference period.
        controls: One side in a panel, and two in cross-sections. Their weights are negative where they are
            subtracted. Their residuals, like the earlier rows', are scaled up for what the fit took out of them.
        unmatched: The treated rows and periods that are in no cell.
    """

    cohort: Array
    period: Array
    treated: Parts
    earlier: list[Parts]
    controls: list[Parts]
    unmatched: int

    @property
    def event(self) -> Array:
        return self.period - self.cohort

    @property
    def mass(self) -> Array:
        return self.treated.weight.sum(0)


@dataclass(frozen=True, eq=False)
class RowTotals:
    """Each row's parts, summed over the cells from adoption on: as a treated row, and as one that stands in.

    Each array is n by 2 + trends: the weight, the weight times the residual, and the weight times the residual's
    slope on each of the learners' trends.
    """

    treated: Array
    standing_in: Array
    # Weights of both signs can cancel, so the mean residual has sums of its own: n by 2.
    absolute: Array

    @classmethod
    def zeros(cls, n: int, trends: int) -> "RowTotals":
        return cls(np.zeros((n, 2 + trends)), np.zeros((n, 2 + trends)), np.zeros((n, 2)))


def _add(totals: Array, rows: Array, weight: Array, residual: Array, slopes: Array) -> None:
    """`residual` is rows by periods, and `slopes` trends by periods."""
    sums = np.empty((len(rows), totals.shape[1]))
    sums[:, 0] = residual.shape[1]
    sums[:, 1] = residual.sum(1)
    sums[:, 2:] = slopes.sum(1)
    totals[rows] += weight[:, None] * sums


def _kept_by_centring(shares: Array, own: Array) -> Array:
    """The share of its variance that a value keeps when a mean with these `shares`, its `own` too, is taken off."""
    return np.maximum(1 - 2 * own + shares @ shares, LEAST_KEPT)


def _restored(sample: Sample, side: Side, found: Reweighting) -> Array:
    """The residuals, scaled to the variance of the noise. With clusters, it is whole clusters that centring shrinks."""
    kept = found.kept
    if sample.cluster is not None and side.untreated:
        cluster = sample.cluster[side.rows]
        shares = np.bincount(cluster, found.weight)
        kept = kept * _kept_by_centring(shares, shares[cluster]) / _kept_by_centring(found.weight, found.weight)
    return found.residual / np.sqrt(kept)[:, None]


def _has_spread(sample: Sample, side: Side) -> bool:
    units = sample.unit[side.rows]
    return bool(len(units) and (not side.untreated or (units != units[0]).any()))


@dataclass(eq=False)
class _Ledger:
    """The cells so far."""

    sample: Sample
    totals: RowTotals
    # By cohort and period, the treated side's part and then the others'.
    parts: dict[tuple[int, int], list[Part]] = field(default_factory=dict)
    untreated: list[bool] = field(default_factory=list)

    def enter(self, cohort: int, comparison: Comparison, adjustment: Adjustment) -> None:
        periods, treated, others = comparison
        mass = treated.weight.sum()
        after = np.array(periods) >= cohort
        trends = len(adjustment.trends)
        effects = treated.values
        slopes = np.zeros((trends, len(periods)))
        stand_ins = []
        for side in others:
            found = reweight(adjustment, treated, side)
            effects = effects - side.sign * found.predicted
            slopes += side.sign * found.slopes[:trends]
            weight = -side.sign * mass * found.weight
            stand_ins.append((side.rows, weight, _restored(self.sample, side, found)))
            if after.any():
                _add(self.totals.standing_in, side.rows, weight, found.residual[:, after], found.slopes[:trends, after])
                _add(self.totals.absolute, side.rows, np.abs(weight), found.residual[:, after], slopes[:0])
        _add(self.totals.treated, treated.rows, treated.weight, effects[:, after], slopes[:, after])

        self.untreated = [side.untreated for side in others]
        sides = [(treated.rows, treated.weight, effects), *stand_ins]
        for j, period in enumerate(periods):
            self.parts[cohort, period] = [Part(rows, weight, residual[:, j]) for rows, weight, residual in sides]


def _require_room(layout: Layout) -> None:
    needed = BYTES_PER_PART * len(layout.observations) * len(layout.adoption.cohorts)
    free = psutil.virtual_memory().available
    if needed > free:
        raise OrthostatError(
            f"{len(layout.adoption.cohorts):,} cohorts on {len(layout.observations):,} rows need about "
            f"{needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. Merge periods, as months into quarters."
        )


def _comparisons(layout: Layout, sample: Sample, cohort: int, live: Array) -> Iterator[Comparison]:
    """None for a cohort that cannot be followed past its adoption, whose placebos would test nothing of use."""
    possible = [
        comparison
        for comparison in layout.comparisons(cohort, live)
        if len(comparison.treated.rows) and all(_has_spread(sample, side) for side in comparison.others)
    ]
    if any(comparison.periods[-1] >= cohort for comparison in possible):
        yield from possible


def estimate_cells(layout: Layout, sample: Sample, trends: Array, odds: Array, live: Array) -> tuple[Cells, RowTotals]:
    """`trends` and `odds` are as in `Adjustment`. Only the `live` rows are used."""
    _require_room(layout)
    ledger = _Ledger(sample, RowTotals.zeros(len(sample), len(trends)))
    for cohort in layout.adoption.cohorts:
        adjustment = Adjustment(layout.covariates(sample, cohort), trends, odds)
        for comparison in _comparisons(layout, sample, cohort, live):
            ledger.enter(cohort, comparison, adjustment)
    if not ledger.parts:
        raise OrthostatError(
            "No treated unit or group can be compared: each needs an outcome just before adoption and one after it, "
            "and at least 2 untreated ones, in different clusters, that have outcomes in both of those periods."
        )

    keys = sorted(ledger.parts)
    cohort, period = np.array(keys).T
    treated, *others = (Parts.of(side, len(sample)) for side in zip(*(ledger.parts[key] for key in keys)))
    earlier = [parts for parts, untreated in zip(others, ledger.untreated) if not untreated]
    controls = [parts for parts, untreated in zip(others, ledger.untreated) if untreated]
    wanted = np.count_nonzero(layout.observations.treated & live[layout.row])
    compared = np.diff(treated.weight.indptr)[period >= cohort].sum()
    return Cells(cohort, period, treated, earlier, controls, int(wanted - compared)), ledger.totals
