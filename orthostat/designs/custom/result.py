"""Fit a written loss."""

from orthostat.designs.custom import LearnCall
from orthostat.designs.custom.loss import Custom, Debiased
from orthostat.designs.custom.written import as_loss
from orthostat.designs.steps import cross_fit, finished, read_dataset
from orthostat.errors import OrthostatError
from orthostat.fitting.population import EVERYONE
from orthostat.inference.overlap import require_support
from orthostat.results.function import FunctionResult
from orthostat.targets import Constant


class CustomResult(FunctionResult):
    """What `learn` returns."""

    _title = "Orthogonal learning"


def estimate(call: LearnCall) -> CustomResult:
    written = as_loss(call.loss)
    dataset = read_dataset(call, treatment="optional", extras=written.columns)
    plain = Custom(written, dataset)
    loss = Debiased(plain, dataset) if written.debiased else plain
    if call.propensity is not None and not loss.propensity_known:
        raise OrthostatError("This loss has no nuisance that `propensity` could stand for. Leave it out.")
    fit = cross_fit(call, dataset, loss)
    require_support(fit, EVERYONE)
    # A penalty would hide a risk that has no minimum, and the best constant does not.
    Constant().fit(fit.problems)
    return CustomResult(finished(fit), str(call))
