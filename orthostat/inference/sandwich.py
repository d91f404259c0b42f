"""The one place that turns each row's influence on some estimates into their covariance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from orthostat.core.rows import TINY, Array, Rows, group_sums
from orthostat.data.sample import Sample
from orthostat.inference.stratified import deviations

# Sums over more units than this are pooled where they would not fit in memory, which keeps covariances unbiased.
POOLS = 4096
# Over this many estimates, they would not.
WIDE = 60


class Totals(NamedTuple):
    """The two terms of an `Influence`, summed by cluster. Each is clusters by estimates, on the clusters' labels."""

    values: pd.DataFrame
    leverage: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Influence:
    """To first order, the error in `size` estimates is the sum of the rows' influences.

    Attributes:
        terms: For some rows, their influences, n by `size` and already weighted; and those influences' variances if
            all rows were equally noisy, n by `size` or by 1. The latter give the degrees of freedom.
        fitted: The number of parameters behind each estimate.
        whole: Whether `terms` needs all the rows at once.
    """

    rows: Rows[Sample]
    terms: Callable[[Sample], tuple[Array, Array]]
    size: int
    fitted: int = 1
    whole: bool = False

    @classmethod
    def given(cls, sample: Sample, values: Array, leverage: Array | None = None, fitted: int = 1) -> Self:
        """From terms that are already worked out."""
        variances = np.ones((len(sample), 1)) if leverage is None else leverage
        return cls(Rows(sample), lambda _: (values, variances), values.shape[1], fitted, whole=True)

    def covariance(self) -> tuple[Array, Array]:
        """The sandwich with Stata's small-sample factor, HC1 or CR1, and each estimate's degrees of freedom.

        Those are the effective number of clusters less one, so an estimate that rests on few gets a wider interval.
        """
        if self.stratified:
            return self._within_strata()
        if self.rows.held.clustering is None:
            return self._robust()
        return self._clustered()

    @property
    def stratified(self) -> bool:
        """Whether the variance is the design's. Any clusters but those that were assigned get the usual sandwich."""
        held = self.rows.held
        strata = held.strata
        return strata is not None and (strata.independent or (strata.by_cluster and len(held.cluster_counts) == 1))

    def _within_strata(self) -> tuple[Array, Array]:
        held = self.rows.held
        assert held.strata is not None
        values, df = deviations(held.strata, held.weight, *self.terms(held))
        units = held.strata.unit
        groups = units if held.strata.independent else held.unit
        totals = group_sums(values, groups, groups.max() + 1)
        # A cluster that spans strata has a unit in each, and those count as one.
        distinct_share = np.count_nonzero(np.bincount(groups)) / np.count_nonzero(np.bincount(units))
        return totals.T @ totals * self._correction(len(held)), df * distinct_share

    @property
    def _in_blocks(self) -> bool:
        return not self.whole and not self.rows.held.absorbed and self.rows.held.strata is None

    def _correction(self, n: int) -> float:
        held = self.rows.held
        clusters = None if held.clustering is None else held.clustering.codes
        absorbed = held.absorbed.parameters(clusters) if held.absorbed else 0
        return (n - 1) / max(n - self.fitted - absorbed, 1)

    def _robust(self) -> tuple[Array, Array]:
        terms = self.terms

        def sums(sample: Sample) -> tuple[int, Array, Array, Array]:
            values, leverage = terms(sample)
            return len(sample), values.T @ values, leverage.sum(0), (leverage**2).sum(0)

        n, meat, leverage, squares = self.rows.sum(sums, blocks=self._in_blocks)
        return meat * self._correction(n) * n / (n - 1), np.resize(_effective(leverage, squares), self.size)

    def _clustered(self) -> tuple[Array, Array]:
        terms = self.terms
        counts = [min(count, POOLS) if self.size > WIDE else count for count in self.rows.held.cluster_counts]

        def sums(sample: Sample) -> tuple[Array, ...]:
            assert sample.clustering is not None
            columns = np.column_stack([np.ones(len(sample)), *terms(sample)])
            ways = zip(sample.clustering.codes.T, counts)
            return tuple(group_sums(columns, codes % count, count) for codes, count in ways)

        covariances = []
        degrees = []
        for totals in self.rows.sum(sums, blocks=self._in_blocks and max(counts) <= POOLS):
            sizes, values, leverage = np.split(totals, [1, 1 + self.size], axis=1)
            clusters = int(np.count_nonzero(sizes))
            factor = self._correction(int(sizes.sum())) * clusters / max(clusters - 1, 1)
            covariances.append(factor * values.T @ values)
            degrees.append(_effective(leverage.sum(0), (leverage**2).sum(0)))
        return across_ways(covariances), np.resize(np.min(degrees[:2], axis=0), self.size)

    def totals(self) -> list[Totals]:
        """For each way of clustering. With none, a row is labelled by its number in the caller's frame."""
        held = self.rows.held
        terms = self.terms
        stratified = self.stratified

        def columns(sample: Sample) -> Array:
            values, leverage = terms(sample)
            if stratified and sample.strata is not None:
                values, _ = deviations(sample.strata, sample.weight, values, leverage)
            return np.hstack(np.broadcast_arrays(values, leverage))

        def labelled(totals: Array, labels: pd.Index) -> Totals:
            return Totals(*(pd.DataFrame(half, labels) for half in np.hsplit(totals, 2)))

        if held.clustering is None and not self.rows.partitioned:
            return [labelled(columns(held), pd.Index(held.numbers, name="row"))]
        labels = (pd.RangeIndex(POOLS, name="pool"),) if held.clustering is None else held.clustering.labels
        counts = [len(way) for way in labels]

        def sums(sample: Sample) -> tuple[Array, ...]:
            values = columns(sample)
            ways = [sample.numbers % POOLS] if sample.clustering is None else sample.clustering.codes.T
            return tuple(group_sums(values, codes, count) for codes, count in zip(ways, counts))

        ways = list(map(labelled, self.rows.sum(sums, blocks=False), labels))
        # Which way the folds follow may differ between two fits to the same data.
        return sorted(ways[:2], key=lambda way: str(way.values.index.name)) + ways[2:]


def across_ways(covariances: Sequence[Array]) -> Array:
    """One way's covariance, or Cameron, Gelbach and Miller's from two ways' and their intersection's."""
    if len(covariances) == 1:
        return covariances[0]
    first, second, intersection = covariances
    both = first + second - intersection
    # By chance that can come out below a one-way variance, or not positive definite.
    variances = np.max([np.diag(first), np.diag(second), np.diag(both)], axis=0)
    np.fill_diagonal(both, variances)
    scale = np.sqrt(np.maximum(variances, TINY))
    # An unknown variance comes back through `scale`, and leaves the others alone.
    values, vectors = np.linalg.eigh(np.nan_to_num(both / np.outer(scale, scale)))
    return (vectors * np.maximum(values, 0)) @ vectors.T * np.outer(scale, scale)


def _cluster_totals(sample: Sample, terms: Array) -> list[Array]:
    if sample.clustering is None:
        return [terms]
    return [group_sums(terms, codes, count) for codes, count in zip(sample.clustering.codes.T, sample.cluster_counts)]


def covariance_of_sums(sample: Sample, terms: Array) -> Array:
    """The covariance of the column sums of `terms`, n by p, if their mean is zero. For a quick score test."""
    return across_ways([totals.T @ totals for totals in _cluster_totals(sample, terms)])


def errors_of_sums(sample: Sample, terms: Array) -> Array:
    """The roots of that covariance's diagonal, without the cost of the rest."""
    variances = [(totals**2).sum(0) for totals in _cluster_totals(sample, terms)]
    if len(variances) == 1:
        return np.sqrt(variances[0])
    first, second, intersection = variances
    return np.sqrt(np.max([first, second, first + second - intersection], axis=0))


def _effective(leverage: Array, squares: Array) -> Array:
    return np.maximum(leverage**2 / np.maximum(squares, TINY) - 1, 1e-3)
