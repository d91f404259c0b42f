"""Averages of the cells, weighted by their treated rows (Callaway and Sant'Anna), with their covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from orthostat.core.rows import TINY, Array
from orthostat.data.sample import Sample
from orthostat.designs.did.cells import Cells
from orthostat.designs.did.layout import Layout
from orthostat.designs.did.noise import Noise, effective_counts, membership
from orthostat.inference.estimates import Estimates
from orthostat.inference.sandwich import Influence, covariance_of_sums

# In judging an average's own noise, the controls count for as much as this many more treated clusters.
PRIOR_CLUSTERS = 4
# With this many degrees of freedom, the treated clusters' noise is judged from them alone.
ENOUGH_EVIDENCE = 15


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

        The variance is sum over clusters of (inflated treated influence + control influence)^2, plus a borrowed part.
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

        own = self._variances(of_treated)
        borrowed = self._borrowed_covariance(pooling, borrowed_share, self._noise.scale)
        borrowed += self._shortfall(pooling, cluster_weight, own + np.diag(borrowed))
        covariance = covariance_of_sums(self.sample, influence) + borrowed
        control_weight = self._clusters @ sum(abs(side.weight @ pooling) for side in cells.controls)
        df = self._degrees(cluster_weight, control_weight, own, np.diag(borrowed), self._variances(of_controls))
        return Estimates(pd.Index(values), estimate, covariance, df, Influence.given(self.sample, influence).totals)

    def _degrees(
        self, treated: sparse.sparray, controls: sparse.sparray, own: Array, borrowed: Array, of_controls: Array
    ) -> Array:
        """Welch's 1 / sum(share^2 / df), over the three parts of the variance. The weights are clusters by averages.

        A part that rests on few clusters is often small by chance. So its share is not taken to be much below what
        equal noise would give.
        """
        treated_count = effective_counts(treated)
        control_count = effective_counts(controls)
        seen = of_controls / (own + borrowed + of_controls + TINY)
        expected = treated_count / (treated_count + control_count)
        control_share = np.maximum(seen, (seen + expected) / 2)
        borrowed_share = (1 - control_share) * np.minimum(borrowed / (own + borrowed + TINY), 1 / treated_count)
        own_share = 1 - control_share - borrowed_share

        donors = (controls != 0).sum(0)
        of_scales = self._noise.inverse_df @ treated.power(4) / treated.power(2).sum(0) ** 2
        inverse = (
            own_share**2 / np.maximum(treated_count - 1, 1)
            + control_share**2 / np.maximum(control_count - 1, 1)
            + borrowed_share**2 * (1 / np.maximum(donors - 1, 1) + of_scales)
        )
        return np.minimum(1 / inverse, min(self.sample.cluster_counts[:2], default=len(self.sample)) - 1)

    def _variances(self, influence: sparse.sparray) -> Array:
        return (self._clusters @ influence).power(2).sum(0)

    def _shortfall(self, pooling: sparse.csc_array, treated: sparse.sparray, found: Array) -> Array:
        """Some of the gap, where the variance `found` among the treated is below what the controls' noise would give.

        A few clusters are often quiet by chance. For a rare event, so are many: most samples lack
        the few values that make up most of the variance.
        """
        # A cluster with a noisy history shows that in its own residual.
        expected = self._borrowed_covariance(pooling, (treated != 0) * 1.0, np.minimum(self._noise.scale, 1))
        variances = np.diag(expected)
        evidence = self._noise.worth * (effective_counts(treated) - 1)
        trust_in_controls = np.maximum(1 - evidence / ENOUGH_EVIDENCE, 0)
        scale = np.sqrt(trust_in_controls * np.maximum(variances - found, 0) / (variances + TINY))
        return expected * np.outer(scale, scale)

    def _borrowed_covariance(self, pooling: sparse.csc_array, borrowed_share: sparse.sparray, scale: Array) -> Array:
        """That share of each treated cluster's part in each average, if its noise were the controls' times `scale`."""
        noise = self._noise
        pooling = pooling[noise.thin]
        share = borrowed_share @ (pooling != 0).T
        weight = self._clusters @ self.cells.treated.weight[:, noise.thin]
        loading = sparse.diags_array(scale) @ (weight * share.sqrt())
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
