"""Difference-in-differences."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from orthostat.designs.entry import entry_point
from orthostat.options import Shell, TreatmentCall

if TYPE_CHECKING:
    from orthostat.designs.did.result import DidResult


@dataclass(frozen=True, kw_only=True)
class DidCall(TreatmentCall):
    unit: Annotated[str, "The column that names each unit."]
    time: Annotated[str, "The column of periods.", Shell(kind=str, numeric=True)]


@entry_point(DidCall)
def did(call: DidCall) -> "DidResult":
    """Doubly robust difference-in-differences on a long panel with one adoption date.

    The treatment is 1 for treated units from that date on. The effect is the mean over those periods against the
    last period before, from which the covariates are also taken.
    """
    from orthostat.designs.did.result import estimate

    return estimate(call)
