"""Fit the effect of a dose."""

from orthostat.data.dataset import Dataset
from orthostat.designs.dose.losses import Derivative, DoseResidual, NetDoseResidual
from orthostat.designs.steps import cross_fit, finished
from orthostat.errors import OrthostatError
from orthostat.fitting.learners import chosen_learner
from orthostat.fitting.loss import Loss
from orthostat.options import Call
from orthostat.results.confounding import SensitiveResult


class DoseResult(SensitiveResult):
    """What `cate` returns for a continuous treatment. Effects are per unit of it."""


def _choose_loss(call: Call, dataset: Dataset, name: str) -> Loss:
    if name == "dr":
        raise OrthostatError('loss="dr" needs arms. For a dose use "r" or "riesz"; for its values as arms, write C(T).')
    if name == "riesz":
        return Derivative(dataset)
    if name == "plugin":
        return Derivative(dataset).uncorrected()
    # The user's own learner gets the outcome as it is, which may be a classifier's labels.
    if chosen_learner(call.learner, "outcome") != "auto" or dataset.encoder.binary_outcome:
        return DoseResidual(dataset)
    return NetDoseResidual(dataset)


def estimate(call: Call, dataset: Dataset, loss: str) -> DoseResult:
    return DoseResult(finished(cross_fit(call, dataset, _choose_loss(call, dataset, loss))), str(call))
