"""Effects in groups that have no controls of their own, such as cohorts, or the kinds of a programme.

`gate` corrects a group's treated rows by the controls in that group. Where there are none, each group gets a
comparison of its own, with all the controls reweighted to it.
"""

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.designs.did.aggregates import Aggregator
from orthostat.designs.did.cells import Cells, NoComparisonError, estimate_cells
from orthostat.designs.did.loss import Differences
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.estimates import Estimates

# A group lacks controls if its own stand in for less than this share of its treated rows.
FEWEST_MATCHED = 0.1


def _lack_controls(cells: Cells, members: Array) -> bool:
    """Whether any of the groups does. `members` is groups by n."""
    after = cells.event >= 0
    treated = members @ cells.treated.weight[:, after]
    controls = members @ abs(cells.controls[0].weight[:, after])
    matched = np.minimum(treated, controls)
    return bool((matched.sum(1) < FEWEST_MATCHED * treated.sum(1)).any())


def _average_among(fit: Estimation, loss: Differences, among: Array) -> Estimates:
    assert loss.adjustment is not None
    sample = fit.prepared.held
    try:
        cells, _ = estimate_cells(loss.layout, sample, loss.adjustment, fit.crossfit.held_out(sample), among)
    except NoComparisonError:
        return Estimates.unknown(pd.RangeIndex(1))
    return Aggregator(cells, loss.layout, sample).by(0 * cells.event, cells.event >= 0)


def compared_apart(fit: Estimation, indicators: Array, index: pd.Index) -> Estimates | None:
    """Each group's average, or None if all have controls of their own. `indicators` is groups by held-out rows."""
    loss = fit.loss
    assert isinstance(loss, Differences) and loss.cells is not None
    sample = fit.prepared.held
    members = np.zeros((len(indicators), len(sample)))
    members[:, fit.crossfit.held_out(sample)] = indicators
    if not _lack_controls(loss.cells, members):
        return None
    return Estimates.stack([_average_among(fit, loss, among > 0) for among in members], index)
