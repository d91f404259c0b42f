"""The strata within which units were randomized."""

from dataclasses import dataclass

import numpy as np

from orthostat.core.rows import TINY, Array, Record, group_sums

# A stratum with fewer units than this is small. Its units' arms all but give each other away, so it is never split
# between training and held-out rows, and its own mean is not taken out of its outcomes.
SMALL = 6


def group_means(values: Array, groups: Array, weight: Array) -> Array:
    """For each row, the weighted mean of `values` in its group. `values` is n by k."""
    count = groups.max() + 1
    means = group_sums(values * weight[:, None], groups, count) / (np.bincount(groups, weight)[:, None] + TINY)
    return means[groups]


@dataclass(frozen=True, eq=False)
class Strata(Record):
    """Each row's place in a randomized design. A unit is a row or, where clusters were assigned, a cluster's rows in
    one stratum and one arm.

    Attributes:
        code: Its stratum.
        arm: Its assigned arm.
        unit: Its unit.
        size: The number of units in its stratum.
        mass: What it counts for in `shares`.
        shares: Each arm's share of the mass in its stratum, n by arms.
        centred: Whether its stratum's mean can be taken out of its outcome.
        independent: Whether only the design ties units together. It is false if a cluster has several units.
        by_cluster: Whether clusters were assigned.
        fixed: Whether the design fixed the strata's sizes. If not, their sampling adds to the variance.
    """

    code: Array
    arm: Array
    unit: Array
    size: Array
    mass: Array
    shares: Array
    centred: Array
    independent: bool = True
    by_cluster: bool = False
    fixed: bool = True

    @property
    def arms(self) -> int:
        return self.shares.shape[1]

    @property
    def cell(self) -> Array:
        """A code for each stratum and arm."""
        return self.code * self.arms + self.arm

    @property
    def first_rows(self) -> Array:
        """One row for each unit, in the order of their codes."""
        return np.unique(self.unit, return_index=True)[1]

    @property
    def counts(self) -> Array:
        """The number of units, strata by arms."""
        cells = (self.code.max() + 1) * self.arms
        return np.bincount(self.cell[self.first_rows], minlength=cells).reshape(-1, self.arms)

    def keeping_whole(self, whole: Array) -> Array:
        """Codes that a stratum's rows share where it is to be kept `whole`, and a unit's rows share elsewhere."""
        return np.unique(np.where(whole, -1 - self.code, self.unit), return_inverse=True)[1]

    def lost_in_centring(self, basis: Array, weight: Array) -> Array:
        """What to add to a basis, p by n, when it multiplies scores of outcomes less their stratum's mean.

        That mean holds the unit's own outcome. So with m units, its effect's departure from the stratum's is
        multiplied by (m - 2) / (m - 1), and stretching the basis' departure by 1 / (m - 2) makes up for that.
        """
        departure = group_means(basis.T, self.unit, weight) - group_means(basis.T, self.code, weight)
        return departure.T * self.centred / np.maximum(self.size - 2, 1)
