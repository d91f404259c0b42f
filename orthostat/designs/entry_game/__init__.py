"""A game of entry with incomplete information."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from orthostat.designs.entry import entry_point
from orthostat.options import Call, TargetOption

if TYPE_CHECKING:
    from orthostat.designs.entry_game.result import EntryResult


@dataclass(frozen=True, kw_only=True)
class EntryCall(Call):
    formula: Annotated[
        str, "`\"A ~ B | X | W\"`, with A and B 0 or 1. X shifts A's payoff. W, which may be left out, shifts only B's."
    ] = field(kw_only=False)
    target: TargetOption = "linear"


@entry_point(EntryCall)
def entry_game(call: EntryCall) -> "EntryResult":
    """Estimate A's payoff from entry, and the effect on it of rival B's entry."""
    from orthostat.designs.entry_game.result import estimate

    return estimate(call)
