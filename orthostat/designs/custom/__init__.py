"""A loss that the user writes."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from orthostat.designs.entry import entry_point
from orthostat.errors import OrthostatError
from orthostat.options import BULKY, Frame, TreatmentCall

if TYPE_CHECKING:
    import pandas as pd

    from orthostat.designs.custom.result import CustomResult
    from orthostat.designs.custom.written import PointwiseLoss
    from orthostat.results.base import Result


class LossFunction(Protocol):
    def __call__(self, theta: Any, data: Any, nuisances: Any, /) -> Any: ...


class WrittenLoss(Protocol):
    """An `orthostat.Loss`."""

    @property
    def nuisances(self) -> Any: ...


@dataclass(frozen=True)
class _LossFirst:
    loss: Annotated[
        WrittenLoss | LossFunction, "An `orthostat.Loss`, or just its function if it has no nuisances.", BULKY
    ]


@dataclass(frozen=True, kw_only=True)
class LearnCall(TreatmentCall, _LossFirst):
    formula: Annotated[str, 'As for `cate`. Write `1` for the treatment if there is none: `"Y ~ 1 | X | W"`.'] = field(
        kw_only=False
    )


@entry_point(LearnCall)
def learn(call: LearnCall) -> "CustomResult":
    """Minimize your own loss, with cross-fitted nuisances."""
    from orthostat.designs.custom.result import estimate

    return estimate(call)


def debias(loss: WrittenLoss | LossFunction) -> "PointwiseLoss":
    """The same loss, made orthogonal in its nuisances by the construction of Foster and Syrgkanis's Appendix D.

    `learn` then makes a first fit, regresses the loss's mixed derivative on the covariates, and adds the correction.
    With `scheme="split"` each step has a quarter of the rows, as in the paper.
    """
    from orthostat.designs.custom.written import as_loss

    return replace(as_loss(loss), debiased=True)


def check_orthogonality(
    loss: "WrittenLoss | LossFunction | str | Result",
    formula: str | None = None,
    data: Frame | None = None,
    **keywords: Any,
) -> "pd.DataFrame":
    """Measure whether a loss is orthogonal: a row per nuisance, with `orthogonal` False where it is not.

    `share` is how much of the loss's mixed derivative the covariates predict. It is near 0 for an orthogonal loss.

    Args:
        loss: An `orthostat.Loss`, the name of one of `cate`'s losses, or a finished fit.
        formula: As for `learn`.
        data: As for `learn`.
        keywords: Passed on to `learn` or `cate`.
    """
    from orthostat.designs.cate import cate
    from orthostat.results.base import Result

    if isinstance(loss, Result):
        return loss.rates().orthogonality()
    if formula is None or data is None:
        raise OrthostatError("`check_orthogonality` needs a formula and data, unless it is given a finished fit.")
    if isinstance(loss, str):
        keywords["loss"] = loss
        return cate(formula, data, **keywords).rates().orthogonality()
    return learn(loss, formula, data, **keywords).rates().orthogonality()
