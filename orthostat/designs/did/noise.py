"""How noisy a treated cluster is, judged from the untreated. A cohort of one cannot show its own noise."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from orthostat.core.rows import TINY, Array
from orthostat.data.sample import Sample
from orthostat.designs.did.cells import Cells
from orthostat.designs.did.layout import Layout

# A cell whose treated clusters are worth more than this many with normal noise would borrow next to nothing.
MANY_CLUSTERS = 40
# Nor does one with more than this many, however heavy the tails.
MOST_CLUSTERS = 400
MOST_DONORS = 1000
# A cluster's own history is weighed against its size's as if the latter were one of these numbers of periods.
PRIOR_PERIODS = (0.5, 4)
# The other clusters are taken to hold at least this share of a period's squared changes, even if none of them moved.
LEAST_OF_OTHERS = 0.1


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
    # A noisy cluster would hide in a spread that it is part of, so each is measured by the others'.
    squares = (centred**2).sum(0)
    own_squares = centred**2 * counts / np.maximum(counts - 1, 1)
    others = np.maximum(squares - own_squares, LEAST_OF_OTHERS * squares)
    spread = np.sqrt(others / np.maximum(counts - 2, 1))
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


def _is_rare_event(y: Array) -> bool:
    """Whether most outcomes are the same. A sample with few events then understates both its mean and its noise."""
    return bool(np.mean(y == np.median(y)) > 0.5)


def _control_changes(cells: Cells, clusters: sparse.csr_array, chosen: Array) -> tuple[Array, Array]:
    """Some control clusters' mean residual changes in the chosen cells, and 1 where they have one: donors by cells."""
    donors = np.flatnonzero(clusters @ sum(np.abs(side.weight[:, chosen]).sum(1) for side in cells.controls))
    stride = -(-len(donors) // MOST_DONORS)
    donating = clusters[donors[::stride]]
    masses = [(donating @ np.abs(side.weight[:, chosen])).toarray() for side in cells.controls]
    totals = [(donating @ side.total[:, chosen]).toarray() for side in cells.controls]
    changes = np.sum([total / np.maximum(mass, TINY) for total, mass in zip(totals, masses)], axis=0)
    return changes, np.any(masses, axis=0) * 1.0


@dataclass(frozen=True, eq=False)
class Noise:
    """The noise in a cluster's mean change, in the cells that have few treated clusters.

    Attributes:
        thin: Which cells those are.
        covariance: Of a typical control cluster's changes, across those cells.
        scale: Each cluster's standard deviation over the typical one's.
        inverse_df: Of that ratio.
        worth: What one cluster tells of a variance, beside one with normal noise. For a rare event it is
            2 / (kurtosis - 1), and otherwise 1.
    """

    thin: Array
    covariance: Array
    scale: Array
    inverse_df: Array
    worth: float = 1.0

    @classmethod
    def measure(cls, cells: Cells, layout: Layout, sample: Sample) -> Self:
        clusters = membership(sample)
        counts = effective_counts(clusters @ cells.treated.weight)
        small = np.flatnonzero(counts < MOST_CLUSTERS)
        if not len(small):
            return cls(small, np.zeros((0, 0)), np.ones(clusters.shape[0]), np.zeros(clusters.shape[0]))
        changes, seen = _control_changes(cells, clusters, small)
        covariance = changes.T @ changes / np.maximum(seen.T @ seen, 1)
        fourth_moments = (changes**4).sum(0) / np.maximum(seen.sum(0), 1)
        kurtosis = fourth_moments.sum() / ((np.diag(covariance) ** 2).sum() + TINY)
        worth = 2 / max(kurtosis - 1, 2) if _is_rare_event(layout.observations.y) else 1.0
        thin = worth * counts[small] < MANY_CLUSTERS
        variances, inverse_df = relative_variances(layout, sample)
        return cls(small[thin], covariance[np.ix_(thin, thin)], np.sqrt(variances), inverse_df, worth)
