"""The variance of a sum of influences, when each arm's size in each stratum was fixed by design.

A cell is one arm in one stratum. Where the cells that an estimate uses have two units or more, the variance is
Neyman's, from the spread within cells. A stratum with a cell of one unit has no such spread. Those strata are compared
with each other, as matched pairs are, and the two parts are added.
"""

import numpy as np

from orthostat.core.rows import TINY, Array, group_sums
from orthostat.data.strata import Strata

# A share of a total this close to 1, or to a half, is taken to be there.
ROUNDING = 1e-9


def _within_cells(values: Array, cell: Array, mass: Array) -> tuple[Array, Array]:
    """(value - p * the cell's total) / sqrt(1 - p) for each unit, and p, its share of the cell's mass."""
    share = (mass / np.bincount(cell, mass)[cell])[:, None]
    totals = group_sums(values, cell, cell.max() + 1)[cell]
    return (values - share * totals) / np.sqrt(np.maximum(1 - share, ROUNDING)), share


def _between_strata(totals: Array, weight: Array, paired: Array) -> tuple[Array, Array]:
    """The `paired` strata's totals about their mean, and each one's share p in that mean. All are strata by estimates.

    The squares add up to sum[(t - p sum t)^2 / (1 - 2p)] / (1 + sum[p^2 / (1 - 2p)]), which is unbiased if the strata
    have one effect and too large otherwise. For K strata of one size, it is K / (K - 1) times the sum of squares.
    It needs every p to be below a half. Failing that, the totals stay centred on the estimate from all the strata.
    """
    share = weight * paired / ((weight * paired).sum(0) + TINY)
    comparable = share.max(0) < 0.5 - ROUNDING
    room = np.where(comparable, 1 - 2 * share, 1)
    about_their_mean = (totals - share * (totals * paired).sum(0)) / np.sqrt(room * (1 + (share**2 / room).sum(0)))

    overall_share = weight / (weight.sum(0) + TINY)
    about_estimate = totals / np.sqrt(np.maximum(1 - overall_share, ROUNDING))
    return np.where(comparable, about_their_mean, about_estimate), np.where(comparable, share, overall_share)


def deviations(strata: Strata, weight: Array, values: Array, leverage: Array) -> tuple[Array, Array]:
    """From the two terms of an `Influence`: what stands in for the influences, n by k, and the degrees of freedom.

    Summed by unit, the deviations' squares and products add up to the covariance.
    """
    _, first, unit = np.unique(strata.unit, return_index=True, return_inverse=True)
    stratum = strata.code[first]
    counts = strata.counts
    sizes = np.maximum(counts.sum(1, keepdims=True), 1)
    leverage = group_sums(np.broadcast_to(leverage, values.shape), unit, len(first))
    values = group_sums(values, unit, len(first))
    totals = group_sums(values, stratum, len(counts))
    total_leverage = group_sums(leverage, stratum, len(counts))

    # An estimate uses the arms and the strata whose noise it is open to.
    uses_arm = group_sums(leverage, strata.arm[first], strata.arms) > 0
    uses_stratum = total_leverage > 0
    paired = ((counts == 1) @ uses_arm) & uses_stratum

    within, unit_share = _within_cells(values, strata.cell[first], np.bincount(unit, strata.mass))
    if not strata.fixed:
        # A total's square also holds the noise within its stratum, so that is counted less.
        within = within * np.sqrt(1 - 1 / sizes)[stratum] + (totals / sizes)[stratum]
    stratum_weight = np.bincount(strata.code, weight)[:, None] * uses_stratum

    def by_units(compared: Array) -> tuple[Array, Array]:
        between, share = _between_strata(totals, stratum_weight, compared)
        return np.where(compared[stratum], (between / np.sqrt(sizes))[stratum], within), share

    by_unit, stratum_share = by_units(paired)
    # Deviations within cells are at right angles to those between strata, which would hide a shared baseline's noise.
    # So correlations come from treating a stratum alike in all the estimates, and each keeps its own variance.
    paired_in_any = paired.any(1, keepdims=True) & uses_stratum
    if (paired_in_any != paired).any():
        alike, _ = by_units(paired_in_any)
        length = np.linalg.norm(alike, axis=0)
        by_unit = np.where(length > 0, alike * np.linalg.norm(by_unit, axis=0) / (length + TINY), by_unit)

    # Satterthwaite's, where each square loses the share of a degree that it gave to its mean.
    of_units = (~paired[stratum] * leverage**2 / np.maximum(1 - unit_share, ROUNDING)).sum(0)
    of_strata = (paired * total_leverage**2 / np.maximum(1 - stratum_share, ROUNDING)).sum(0)
    df = np.maximum(leverage.sum(0) ** 2 / (of_units + of_strata + TINY), 1e-3)
    return (by_unit / np.bincount(unit)[:, None])[unit], df
