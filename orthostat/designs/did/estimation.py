"""From the call to the result."""

from dataclasses import replace
from math import ceil
from numbers import Integral

from orthostat.designs.did import DidCall
from orthostat.designs.did.aggregates import Aggregator
from orthostat.designs.did.loss import Differences
from orthostat.designs.did.panel import read_panel
from orthostat.designs.did.reading import read
from orthostat.designs.did.result import DidResult
from orthostat.designs.did.sections import read_sections
from orthostat.designs.steps import cross_fit, finished, read_roles
from orthostat.errors import warn

# With fewer rows than this, cross-fitting is repeated until the repeats together have as many.
STEADY_ROWS = 200


def _steadied(call: DidCall, loss: Differences) -> DidCall:
    """With few units, one random split would move the estimate by much of its standard error."""
    if not loss.nuisances or call.scheme != "dml2" or not isinstance(call.folds, Integral | None):
        return call
    return replace(call, repeats=max(call.repeats, ceil(STEADY_ROWS / loss.dataset.nobs)))


def estimate(call: DidCall) -> DidResult:
    roles, frame = read_roles(call, reserved=[call.adopter, call.time])
    long = read(call, roles, frame)
    dataset, layout = read_sections(long, call.adopter) if call.unit is None else read_panel(long, call.adopter)
    loss = Differences(dataset, layout)
    fit = finished(cross_fit(_steadied(call, loss), loss.dataset, loss))
    assert loss.cells is not None
    if loss.cells.unsupported:
        warn(
            f"{loss.cells.unsupported:,} treated observations have a level of a covariate that none of their controls "
            "has. They are left out, and the effects are for the rest."
        )
    return DidResult(fit, str(call), Aggregator(loss.cells, layout, fit.prepared.held), call.control)
