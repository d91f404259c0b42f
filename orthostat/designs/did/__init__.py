"""Difference-in-differences, with any number of adoption dates.

reading, adoption       who adopts when, and who can be compared with them
panel, sections         the two kinds of data: which rows each cohort and period compares
adjustment, weighting   what each comparison adjusts for, and how
cells                   each comparison's estimate, and each row's part in it
aggregates, noise       averages of the cells, and their errors when few units stand behind them
loss                    the same parts as a risk, for effects as a function of the modifiers
bounds                  intervals that allow trends not to be parallel
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, get_args

from orthostat.designs.entry import entry_point
from orthostat.errors import OrthostatError, require_choice, require_count
from orthostat.options import Shell, TreatmentCall

if TYPE_CHECKING:
    from orthostat.designs.did.result import DidResult
    from orthostat.results.outcomes import Outcomes

Control: TypeAlias = Literal["not_yet", "never"]


@dataclass(frozen=True, kw_only=True)
class DidCall(TreatmentCall):
    several_outcomes = True

    time: Annotated[str, "The column of periods.", Shell(kind=str, numeric=True)]
    unit: Annotated[str | None, "For a panel, the column that names each unit."] = None
    group: Annotated[str | None, "For repeated cross-sections, the column of the groups that adopt together."] = None
    control: Annotated[Control, 'Compare with units `"not_yet"` treated, or only with those `"never"` treated.'] = (
        "not_yet"
    )
    anticipation: Annotated[int, "How many periods before adoption the outcome may already respond."] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("control", self.control, get_args(Control))
        require_count("anticipation", self.anticipation, 0)
        if (self.unit is None) == (self.group is None):
            raise OrthostatError(
                "`did` needs either `unit`, where the same units are seen again, or `group`, for repeated "
                "cross-sections. For units that adopt in groups, give `unit` and `cluster`."
            )

    @property
    def adopter(self) -> str:
        """The column of whatever adopts."""
        return str(self.group if self.unit is None else self.unit)


@entry_point(DidCall)
def did(call: DidCall) -> "DidResult | Outcomes":
    """Difference-in-differences and event studies, on a long panel or on repeated cross-sections.

    The treatment is 1 from a unit's or a group's adoption on. Each cohort of adopters is compared, in each period,
    with the untreated, against the last period before its adoption. `Y1 + Y2 ~ T` has several outcomes.
    """
    from orthostat.designs.did.estimation import estimate

    return estimate(call)
