"""Give residuals back what the fit took out of them.

Terms that vary mostly between clusters fit much of each cluster's noise, which the usual small-sample factor, a count
of terms against rows, does not see.
"""

import numpy as np

from orthostat.core.rows import Array, group_sums
from orthostat.data.sample import Sample
from orthostat.numerics.least_squares import LeastSquares

# The power series of (1 - h)^(-1/2), after its leading 1. Cut short, it stays finite where h is 1.
SERIES = (1 / 2, 3 / 8, 5 / 16, 35 / 128)
# No cluster is taken to have kept less of its variance than this.
LEAST_KEPT = 0.05


def _own_fit(fit: LeastSquares, cluster: Array, values: Array) -> Array:
    """H values, where H is the hat matrix with only the entries between rows of one cluster."""
    totals = group_sums((fit.design * (fit.weight * values)).T, cluster, cluster.max() + 1)
    return np.einsum("np,pn->n", (totals @ fit.inverse)[cluster], fit.design)


def _kept_by_trends(sample: Sample) -> Array | float:
    """In each period the slopes are a regression across clusters, and take each one's leverage from its variance."""
    absorbed = sample.absorbed
    if absorbed is None or absorbed.trends is None:
        return 1.0
    cluster = absorbed.unit if sample.cluster is None and absorbed.unit is not None else sample.unit
    slopes = absorbed.trends.slopes
    across = LeastSquares((slopes - np.average(slopes, 0, sample.weight)).T, sample.weight)
    by_row = np.einsum("pn,pn->n", across.pull(slice(None)), across.design)
    return np.maximum(1 - np.bincount(cluster, by_row), LEAST_KEPT)[cluster]


def restored(sample: Sample, fit: LeastSquares, residual: Array) -> Array:
    """(I - H)^(-1/2) residual, cluster by cluster, as in Bell and McCaffrey's CR2."""
    total = power = residual
    for coefficient in SERIES:
        power = _own_fit(fit, sample.unit, power)
        total = total + coefficient * power
    # The slopes were chosen for how well they fit, so they get the jackknife's correction, which is CR2's twice.
    return total / _kept_by_trends(sample)
