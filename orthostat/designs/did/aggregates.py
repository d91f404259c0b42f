"""Averages of the cells, weighted by their treated rows (Callaway and Sant'Anna), with their covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.designs.did.cells import Cells
from orthostat.designs.did.layout import Layout
from orthostat.designs.did.noise import Noise, effective_counts, membership
from orthostat.inference.estimates import Estimates
from orthostat.inference.sandwich import TINY, Influence, covariance_of_sums

# In judging an average's own noise, the controls count for as much as this many more treated clusters.
PRIOR_CLUSTERS = 4


@dataclass(frozen=True, eq=False)
class Aggregator:
    cells: Cells
    layout: Layout
    sample: Sample

    @cached_property
    def _clusters(self) -> sparse.csr_array:
        return membership(self.sample)

    @cached_property
    def _noise(self) -> Noise:
        return Noise.measure(self.cells, self.layout, self.sample)

    def by(self, labels: Array, chosen: Array, factor: Array | float = 1.0) -> Estimates:
        """The average of the `chosen` cells with each label. `factor` scales each cell's weight.

        A treated row's influence is its weight times its effect less the average, which allows for the cohorts'
        shares being estimates too.
        """
        cells = self.cells
        values, groups = np.unique(labels[chosen], return_inverse=True)
        scale = np.broadcast_to(factor, chosen.shape)[chosen]
        mass = np.bincount(groups, cells.mass[chosen] * scale)
        # Cells by averages: from a cell's total to its share of an average.
        pooling = sparse.csc_array((scale / mass[groups], (np.flatnonzero(chosen), groups)), (len(chosen), len(values)))

        weight = cells.treated.weight @ pooling
        totals = cells.treated.total @ pooling
        estimate = totals.sum(0)
        cluster_weight = self._clusters @ weight
        inflation, borrowed_share = _made_up(cluster_weight)
        of_treated = sum((side.total @ pooling for side in cells.earlier), totals - weight * estimate)
        of_treated = of_treated + of_treated * (self._clusters.T @ inflation)
        of_controls = sum(side.total @ pooling for side in cells.controls)
        influence = (of_treated + of_controls).toarray()

        borrowed = self._borrowed_covariance(pooling, borrowed_share)
        covariance = covariance_of_sums(self.sample, influence) + borrowed
        control_weight = self._clusters @ sum(abs(side.weight @ pooling) for side in cells.controls)
        treated_clusters = effective_counts(cluster_weight)
        of_all_treated = self._variances(of_treated) + np.diag(borrowed)
        # Effects vary, which no control can show. So a few residuals that are small by chance earn no more confidence.
        from_controls = np.minimum(np.diag(borrowed), of_all_treated / treated_clusters)
        df = _welch(
            [of_all_treated - from_controls, self._variances(of_controls), from_controls],
            [treated_clusters, effective_counts(control_weight), (control_weight != 0).sum(0)],
        )
        df = np.minimum(df, min(self.sample.cluster_counts[:2], default=np.inf) - 1)
        return Estimates(pd.Index(values), estimate, covariance, df, Influence.given(self.sample, influence).totals)

    def _variances(self, influence: sparse.sparray) -> Array:
        return (self._clusters @ influence).power(2).sum(0)

    def _borrowed_covariance(self, pooling: sparse.csc_array, borrowed_share: sparse.sparray) -> Array:
        """That share of each treated cluster's part in each average, if its noise were like the controls'."""
        noise = self._noise
        pooling = pooling[noise.thin]
        share = borrowed_share @ (pooling != 0).T
        weight = self._clusters @ self.cells.treated.weight[:, noise.thin]
        loading = sparse.diags_array(noise.scale) @ (weight * share.sqrt())
        by_cell = (loading.T @ loading) * noise.covariance
        variances, axes = np.linalg.eigh((pooling.T @ by_cell @ pooling).toarray())
        # Cells have different controls, so the covariances of their pairs need not fit together.
        return (axes * np.maximum(variances, 0)) @ axes.T


def _made_up(share: sparse.sparray) -> tuple[sparse.sparray, sparse.sparray]:
    """A cluster that is the share h of an average pulls it towards itself, which hides h of its variance.

    Where h is small, that is made up by inflating its residual, and where it is alone, from the controls' spread.
    The results, clusters by averages, are how far to inflate, and the share of its variance to borrow.
    """
    inflation = share.copy()
    borrowed = share.copy()
    h = share.data
    evidence = PRIOR_CLUSTERS * h + 1 - h
    inflation.data = np.sqrt(1 + h / evidence) - 1
    borrowed.data = h * PRIOR_CLUSTERS * h / evidence
    return inflation, borrowed


def _welch(variances: list[Array], clusters: list[Array]) -> Array:
    """The degrees of freedom of a sum of variances, each measured on some number of clusters."""
    shares = (np.array(variances) + TINY) / (np.sum(variances, axis=0) + len(variances) * TINY)
    return 1 / (shares**2 / np.maximum(np.array(clusters) - 1, 1)).sum(0)
