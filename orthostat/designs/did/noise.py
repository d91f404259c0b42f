"""How noisy a treated cluster is, judged from the untreated. A cohort of one cannot show its own noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.designs.did.cells import Cells
from orthostat.designs.did.layout import Layout
from orthostat.inference.sandwich import TINY

# A cell with more treated clusters than this, in effect, would borrow next to nothing.
MANY_CLUSTERS = 40
MOST_DONORS = 1000
# A cluster's own history is weighed against its size's as if the latter were one of these numbers of periods.
PRIOR_PERIODS = (0.5, 4)


def membership(sample: Sample) -> sparse.csr_array:
    """Clusters by n. Where there are none, each row is one."""
    n = len(sample)
    codes = np.arange(n) if sample.cluster is None else sample.cluster
    return sparse.csr_array((np.ones(n), (codes, np.arange(n))))


def effective_counts(weights: sparse.sparray) -> Array:
    """For each column of the clusters' weights, how many equal clusters would give the same variance."""
    return np.abs(weights).sum(0) ** 2 / np.maximum(weights.power(2).sum(0), TINY)


def _steps(layout: Layout, sample: Sample) -> tuple[Array, Array]:
    """Each cluster's untreated changes between periods, standardized in each period and NaN if unseen; and its size."""
    shares = membership(sample) @ sparse.csr_array((sample.weight, (np.arange(len(sample)), layout.adopter)))
    own = np.diff(layout.untouched_means(), axis=1)
    mass = shares @ np.isfinite(own)
    seen = mass > 0
    steps = shares @ np.nan_to_num(own) / np.maximum(mass, TINY)
    counts = np.maximum(seen.sum(0), 1)
    centred = seen * (steps - steps.sum(0) / counts)
    spread = np.sqrt((centred**2).sum(0) / np.maximum(counts - 1, 1))
    return np.where(seen & (spread > 0), centred / (spread + TINY), np.nan), shares.sum(1)


def relative_variances(layout: Layout, sample: Sample) -> tuple[Array, Array]:
    """Each cluster's noise variance over the typical one's, and the inverse of that ratio's degrees of freedom.

    A small cluster is first taken to be as noisy as a + b / size says (Ferman and Pinto), and a large one to be
    typical. Its own changes before adoption then have their say.
    """
    steps, size = _steps(layout, sample)
    counts = np.isfinite(steps).sum(1)
    steps = np.nan_to_num(steps)
    squares = (steps**2).sum(1)
    smallness = 1 / size - np.average(1 / size, weights=counts + TINY)
    slope = max(smallness @ squares / (counts @ smallness**2 + TINY), 0) if np.ptp(size) > 1e-9 * size.max() else 0
    by_size = np.maximum(1 + slope * smallness, 1)

    # A steady drift is left out, or a cohort whose trend differs would excuse itself.
    degrees = np.maximum(counts - 1, 0)
    scatter = squares - steps.sum(1) ** 2 / np.maximum(counts, 1)
    # It takes little to show that a cluster is noisier than expected, and more to show that it is quieter.
    variance = np.max([(prior * by_size + scatter) / (prior + degrees) for prior in PRIOR_PERIODS], axis=0)
    from_history = np.maximum(1 - by_size / variance, 0)
    return variance, from_history**2 / np.maximum(degrees, 1)


@dataclass(frozen=True, eq=False)
class Noise:
    """The noise in a cluster's mean change, in the cells that have few treated clusters.

    Attributes:
        thin: Which cells those are.
        covariance: Of a typical control cluster's changes, across those cells.
        scale: Each cluster's standard deviation over the typical one's.
        inverse_df: Of that ratio.
    """

    thin: Array
    covariance: Array
    scale: Array
    inverse_df: Array

    @classmethod
    def measure(cls, cells: Cells, layout: Layout, sample: Sample) -> Self:
        clusters = membership(sample)
        thin = np.flatnonzero(effective_counts(clusters @ cells.treated.weight) < MANY_CLUSTERS)
        if not len(thin):
            return cls(thin, np.zeros((0, 0)), np.ones(clusters.shape[0]), np.zeros(clusters.shape[0]))
        donors = np.flatnonzero(clusters @ sum(np.abs(side.weight[:, thin]).sum(1) for side in cells.controls))
        stride = -(-len(donors) // MOST_DONORS)
        donating = clusters[donors[::stride]]
        masses = [(donating @ np.abs(side.weight[:, thin])).toarray() for side in cells.controls]
        totals = [(donating @ side.total[:, thin]).toarray() for side in cells.controls]
        changes = np.sum([total / np.maximum(mass, TINY) for total, mass in zip(totals, masses)], axis=0)
        seen = np.any(masses, axis=0) * 1.0
        covariance = changes.T @ changes / np.maximum(seen.T @ seen, 1)
        variances, inverse_df = relative_variances(layout, sample)
        return cls(thin, covariance, np.sqrt(variances), inverse_df)
