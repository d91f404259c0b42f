"""Regression under a p-norm, with missing outcomes, or for another population."""

from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from orthostat.designs.entry import entry_point
from orthostat.errors import OrthostatError
from orthostat.options import BULKY, AbsorbOption, Call, Frame, Shell, TargetOption

if TYPE_CHECKING:
    from orthostat.designs.regression.result import RegressionResult

HIGHEST_POWER = 100


@dataclass(frozen=True, kw_only=True)
class RegressCall(Call):
    formula: Annotated[str, '`"Y ~ X | W"`. W is used only to correct for missing outcomes or another population.'] = (
        field(kw_only=False)
    )
    p: Annotated[float, "The power of the loss: above 1, and at most 100.", Shell(kind=float, flag="--p")] = 2
    target: TargetOption = "linear"
    missing: Annotated[
        Literal["drop", "keep", "raise", "model"],
        '`"drop"`, `"keep"` or `"raise"`, as in `cate`; or `"model"`, which corrects for outcomes that are missing at '
        "random given X and W.",
    ] = "drop"  # type: ignore[assignment]
    population: Annotated[
        Frame | None,
        "A frame of covariates, for whose distribution to fit.",
        Shell("A file of covariates, for whose distribution to fit.", Path | None),
        BULKY,
    ] = None
    absorb: AbsorbOption = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.p, Real) or not self.p <= HIGHEST_POWER:
            raise OrthostatError(f"p={self.p!r} must be a number above 1 and at most {HIGHEST_POWER}.")
        if self.p <= 1:
            raise OrthostatError(
                f"p={self.p} must be above 1. For p = 1 use quantile regression, such as statsmodels' QuantReg."
            )
        if self.population is not None and self.missing == "model":
            raise OrthostatError(
                'Use `population` or missing="model", not both. Rows with no outcome can be part of the population.'
            )
        if self.absorb and (self.p != 2 or self.population is not None or self.missing == "model"):
            raise OrthostatError(
                '`absorb` is for least squares on the rows at hand. Leave out `p`, `population` and missing="model".'
            )


@entry_point(RegressCall)
def regress(call: RegressCall) -> "RegressionResult":
    """Regress under the loss |r|^p / (p (p - 1))."""
    from orthostat.designs.regression.result import estimate

    return estimate(call)
