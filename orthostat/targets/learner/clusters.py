"""The search counts rows as independent. A variable that names a row's cluster would let it memorize clusters' shocks.

So such variables are searched on a few rows from each cluster, and only the others on all the rows.
"""

import numpy as np
import pandas as pd

from orthostat.core.features import Problem
from orthostat.core.rows import TINY, Array
from orthostat.numerics.residuals import Residuals

# The share by which clustering may raise a statistic's variance before the rows count as dependent.
TOLERATED = 0.3


def _intraclass(values: Array, cluster: Array) -> float:
    """The correlation between two rows of one cluster, for values of mean zero."""
    sizes = np.bincount(cluster)
    sums = np.bincount(cluster, values)
    pairs = sizes @ (sizes - 1)
    return float((sums @ sums - values @ values) / (pairs * np.mean(values**2) + TINY))


def independent_variables(problem: Problem, residuals: Residuals) -> list[int]:
    """Those whose functions can be tested against the residuals as if the rows were independent."""
    everything = list(range(problem.x.width))
    if problem.cluster is None:
        return everything
    cluster = problem.cluster
    # Moulton's factor, less one, for a variable that is constant within clusters.
    excess = (np.bincount(cluster)[cluster].mean() - 1) * _intraclass(residuals.pull, cluster)
    if excess <= TOLERATED:
        return everything
    positions = [problem.x.position(j) for j in everything]
    return [j for j in everything if excess * _intraclass(positions[j] - positions[j].mean(), cluster) <= TOLERATED]


def independent_rows(problem: Problem, residuals: Residuals, seed: int) -> Array:
    """From each cluster, as many rows as can be taken for independent: at least one."""
    assert problem.cluster is not None
    most = 1 + int(TOLERATED / _intraclass(residuals.pull, problem.cluster))
    shuffled = np.random.default_rng(seed).permutation(len(problem))
    place = pd.Series(shuffled).groupby(problem.cluster[shuffled]).cumcount().to_numpy()
    return np.sort(shuffled[place < most])
