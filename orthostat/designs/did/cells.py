"""The effect on each cohort in each period, as a sum of the rows' parts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import psutil
from scipy import sparse

from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.designs.did.adjustment import Adjustment
from orthostat.designs.did.layout import Comparison, Layout, Side
from orthostat.designs.did.weighting import Reweighting, reweight
from orthostat.errors import OrthostatError

# A row's part in one cell takes about this many bytes at the peak.
BYTES_PER_PART = 120


class NoComparisonError(OrthostatError):
    """There is not one cell."""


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
        unsupported: Those of them that have a level of a covariate that no control has.
    """

    cohort: Array
    period: Array
    treated: Parts
    earlier: list[Parts]
    controls: list[Parts]
    unmatched: int
    unsupported: int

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
    if not residual.shape[1]:
        return
    sums = np.empty((len(rows), totals.shape[1]))
    sums[:, 0] = residual.shape[1]
    sums[:, 1] = residual.sum(1)
    sums[:, 2:] = slopes.sum(1)
    totals[rows] += weight[:, None] * sums


class StandIn(NamedTuple):
    """One side, whose counterfactual is added to the treated's, with a `sign` of 1, or taken from it."""

    side: Side
    sign: int
    found: Reweighting


def _stand_ins(comparison: Comparison, adjustment: Adjustment, sample: Sample) -> list[StandIn]:
    """The controls; and in cross-sections the earlier controls and, last, the cohort's own earlier rows."""

    def controls(side: Side, target: Side) -> Reweighting:
        return reweight(adjustment, side, target, None if sample.cluster is None else sample.cluster[side.rows])

    stand_ins = [StandIn(comparison.controls, 1, controls(comparison.controls, comparison.treated))]
    if comparison.before is None:
        return stand_ins
    earlier, earlier_controls = comparison.before
    found = reweight(adjustment, earlier, comparison.treated, None)
    # Whatever the earlier rows could not be matched on, their controls are matched to them and not to the treated.
    matched = controls(earlier_controls, Side(earlier.rows, found.weight, earlier.values))
    return [*stand_ins, StandIn(earlier_controls, -1, matched), StandIn(earlier, 1, found)]


@dataclass(eq=False)
class _Ledger:
    """The cells so far. `parts` has, by cohort and period, the treated side's and then each stand-in's."""

    sample: Sample
    totals: RowTotals
    parts: dict[tuple[int, int], list[Part]] = field(default_factory=dict)

    def enter(self, cohort: int, comparison: Comparison, adjustment: Adjustment) -> None:
        treated = comparison.treated
        stand_ins = _stand_ins(comparison, adjustment, self.sample)
        level = np.sum([sign * found.level for _, sign, found in stand_ins], axis=0)
        slopes = np.sum([sign * found.slopes for _, sign, found in stand_ins], axis=0)
        features = adjustment.regressors(treated).T
        effects = treated.values - level - (features - np.average(features, 0, treated.weight)) @ slopes

        after = np.array(comparison.periods) >= cohort
        trends = len(adjustment.trends)
        _add(self.totals.treated, treated.rows, treated.weight, effects[:, after], slopes[:trends, after])
        sides = [(treated.rows, treated.weight, effects)]
        for side, sign, found in stand_ins:
            weight = -sign * treated.weight.sum() * found.weight
            restored = found.residual / np.sqrt(found.kept)[:, None]
            sides.append((side.rows, weight, restored))
            # Centred again, so that the rows' totals still add up to the estimate.
            centred = restored[:, after] - found.weight @ restored[:, after]
            _add(self.totals.standing_in, side.rows, weight, centred, found.slopes[:trends, after])
            _add(self.totals.absolute, side.rows, np.abs(weight), found.residual[:, after], slopes[:0])
        for j, period in enumerate(comparison.periods):
            self.parts[cohort, period] = [Part(rows, weight, residual[:, j]) for rows, weight, residual in sides]


def _require_room(layout: Layout) -> None:
    needed = BYTES_PER_PART * len(layout.observations) * len(layout.adoption.cohorts)
    free = psutil.virtual_memory().available
    if needed > free:
        raise OrthostatError(
            f"{len(layout.adoption.cohorts):,} cohorts on {len(layout.observations):,} rows need about "
            f"{needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. Merge periods, as months into quarters."
        )


def _is_possible(comparison: Comparison, sample: Sample) -> bool:
    """It needs treated rows, and controls in two clusters to show a spread."""
    controls = [comparison.controls, *(comparison.before or ())[1:]]
    units = [sample.unit[side.rows] for side in controls]
    return len(comparison.treated.rows) > 0 and all((own != own[:1]).any() for own in units)


def _comparisons(
    layout: Layout, sample: Sample, cohort: int, live: Array, adjustment: Adjustment
) -> tuple[list[Comparison], int]:
    """The cohort's comparisons, and how many treated observations they leave out for their levels.

    A cohort that cannot be followed past its adoption has none, since its placebos would test nothing of use.
    """
    comparisons = []
    unsupported = 0
    for comparison in layout.comparisons(cohort, live):
        if not _is_possible(comparison, sample):
            continue
        supported = adjustment.supported(comparison.treated, comparison.controls)
        unsupported += int(np.count_nonzero(~supported)) * sum(period >= cohort for period in comparison.periods)
        if supported.any():
            comparisons.append(comparison._replace(treated=comparison.treated.only(supported)))
    followed = any(comparison.periods[-1] >= cohort for comparison in comparisons)
    return comparisons if followed else [], unsupported


def estimate_cells(
    layout: Layout, sample: Sample, shared: Adjustment, live: Array, among: Array | bool = True
) -> tuple[Cells, RowTotals]:
    """Each cohort adds its own lines to the `shared` adjustment.

    Only the `live` rows are used; and of a cohort's own, only those `among` the ones asked about.
    """
    _require_room(layout)
    ledger = _Ledger(sample, RowTotals.zeros(len(sample), len(shared.trends)))
    unsupported = 0
    for cohort in layout.adoption.cohorts:
        adjustment = replace(shared, lines=layout.covariates(sample, cohort))
        others = layout.adoption.start[layout.adopter] != cohort
        comparisons, left_out = _comparisons(layout, sample, cohort, live & (among | others), adjustment)
        unsupported += left_out
        for comparison in comparisons:
            ledger.enter(cohort, comparison, adjustment)
    if not ledger.parts:
        raise NoComparisonError(
            "No treated unit or group can be compared. Each needs an outcome just before adoption and one after it, "
            "and overlap with at least 2 untreated ones, in different clusters, that have outcomes in both periods."
        )

    keys = sorted(ledger.parts)
    cohort, period = np.array(keys).T
    treated, *others = (Parts.of(side, len(sample)) for side in zip(*(ledger.parts[key] for key in keys)))
    wanted = np.count_nonzero(layout.observations.treated & live[layout.row])
    compared = np.diff(treated.weight.indptr)[period >= cohort].sum()
    return Cells(cohort, period, treated, others[2:], others[:2], int(wanted - compared), unsupported), ledger.totals
