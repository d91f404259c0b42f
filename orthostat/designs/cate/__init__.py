"""`cate`, which leads to four designs: unconfounded arms, a dose, an instrument and fixed effects."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, get_args

from orthostat.designs.entry import entry_point
from orthostat.errors import OrthostatError, require_choice
from orthostat.options import AbsorbOption, Columns, Shell, StrataOption, TreatmentCall

if TYPE_CHECKING:
    from orthostat.results.effects import EffectResult
    from orthostat.results.outcomes import Outcomes

LossName: TypeAlias = Literal["auto", "r", "dr", "riesz", "plugin"]


@dataclass(frozen=True, kw_only=True)
class CateCall(TreatmentCall):
    distributable = True
    several_outcomes = True
    compares_arms = True

    loss: Annotated[LossName, '`"auto"`, `"r"`, `"dr"`, `"riesz"`, or `"plugin"`, which is not orthogonal.'] = "auto"
    instrument: Annotated[
        Columns | None,
        'One or more columns. Write `"C(judge)"` for numbers that are labels.',
        Shell("An instrument. It can be repeated.", list[str] | None, numeric=True),
    ] = None
    absorb: AbsorbOption = None
    strata: StrataOption = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("loss", self.loss, get_args(LossName))
        if self.loss == "riesz" and self.propensity is not None:
            raise OrthostatError('loss="riesz" learns the weights that `propensity` would give. Leave out one of them.')
        if self.strata and (self.absorb or self.loss == "riesz"):
            other = "`absorb`" if self.absorb else 'loss="riesz"'
            raise OrthostatError(f"`strata` gives the arms' weights, so it cannot be combined with {other}.")


@entry_point(CateCall)
def cate(call: CateCall) -> "EffectResult | Outcomes":
    """Estimate a treatment's effect, and how it depends on some modifiers. `Y1 + Y2 ~ T` has several outcomes."""
    from orthostat.designs.cate.choice import estimate

    return estimate(call)
