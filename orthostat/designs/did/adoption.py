"""Who adopts when, and who can be compared with them. Periods go by their position, from 0."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.designs.did import DidCall
from orthostat.errors import OrthostatError, listing

# The start of an adopter that is never seen treated, or whose date the gaps in its rows hide.
NO_DATE = -1


@dataclass(frozen=True, eq=False)
class Adoption:
    """The adopters, which are units or groups.

    Attributes:
        start: Each one's first treated period, which names its cohort.
        last_untouched: The last period that the treatment cannot have touched, as far as is known.
        clean: The last period in which it can serve as a control; negative if there is none.
    """

    periods: pd.Index
    start: Array
    last_untouched: Array
    clean: Array
    anticipation: int

    @classmethod
    def read(cls, treated: Array, periods: pd.Index, name: str, call: DidCall) -> Self:
        """From the treatment `name`, adopters by periods, which is 0, 1, or NaN where it is not seen."""
        positions = np.arange(len(periods))
        first_treated = np.where(treated == 1, positions, len(periods)).min(1)
        last_untreated = np.where(treated == 0, positions, -1).max(1)
        if count := np.count_nonzero(last_untreated > first_treated):
            raise OrthostatError(
                f"{name!r} switches off for {count:,} of {call.adopter!r}, over the periods {listing(periods)} in that "
                "order. `did` needs it to stay on. For the effect of having ever been treated, set it to 1 from the "
                "first treatment on."
            )
        adopts = first_treated < len(periods)
        start = np.where(adopts, _dates(last_untreated, first_treated, adopts), NO_DATE)
        last_before = np.where(start == NO_DATE, last_untreated, start - 1)
        last_untouched = np.where(adopts, last_before - call.anticipation, len(periods) - 1)
        clean = last_untouched if call.control == "not_yet" else np.where(adopts, -1, last_untouched)
        adoption = cls(periods, start, last_untouched, clean, call.anticipation)
        adoption._require_cohorts(name, adopts, call)
        return adoption

    def _require_cohorts(self, name: str, adopts: Array, call: DidCall) -> None:
        if len(self.cohorts):
            return
        if call.control == "never" and adopts.all():
            raise OrthostatError(
                f'Every {call.adopter!r} is treated at some time, and control="never" needs some that never are. '
                'Use control="not_yet" to compare with those that adopt later.'
            )
        if not (self.start > self.anticipation).any():
            early = f", and for {self.anticipation} more periods of anticipation" if self.anticipation else ""
            raise OrthostatError(
                f"No {call.adopter!r} is seen to adopt: {name!r} is 1 from the first period, or gaps hide the switch. "
                f"It must be seen to be 0 just before adoption{early}. If units are seen in different waves, use "
                "`group` in place of `unit`."
            )
        raise OrthostatError(
            f"No {call.adopter!r} is still untreated when the others adopt {name!r}. Difference-in-differences needs "
            "some that adopt later, or never are treated."
        )

    def take(self, adopters: Array) -> Self:
        return replace(
            self, start=self.start[adopters], last_untouched=self.last_untouched[adopters], clean=self.clean[adopters]
        )

    def reference(self, cohort: int) -> int:
        """The last period that the treatment cannot have touched."""
        return cohort - 1 - self.anticipation

    @property
    def cohorts(self) -> Array:
        """Those with a reference period, and with a control when they adopt."""
        dates = np.unique(self.start[self.start > self.anticipation])
        return dates[dates <= self.clean.max(initial=-1)]

    @property
    def followed(self) -> Array:
        """Which adopters are in one of `cohorts`."""
        return np.isin(self.start, self.cohorts)

    @property
    def evenly_spaced(self) -> bool:
        """Months count as even, and so does an ordered category."""
        if not (pd.api.types.is_numeric_dtype(self.periods) or isinstance(self.periods, pd.DatetimeIndex)):
            return True
        steps = np.diff(self.periods.to_numpy())
        return bool(steps.max() / steps.min() < 1.2)

    def controls(self, cohort: int, period: int) -> Array:
        """Which adopters are untouched both in that period and in the cohort's reference period."""
        return (self.clean >= max(period, self.reference(cohort))) & (self.start != cohort)

    @property
    def untouched(self) -> Array:
        """Adopters by periods."""
        return np.arange(len(self.periods)) <= self.last_untouched[:, None]


def _dates(last_untreated: Array, first_treated: Array, adopts: Array) -> Array:
    """Where a gap hides the switch, it is the one date in that gap at which others are seen to adopt."""
    seen_to_switch = adopts & (last_untreated >= 0) & (first_treated == last_untreated + 1)
    known = np.unique(first_treated[seen_to_switch])
    earliest = np.searchsorted(known, last_untreated, side="right")
    candidates = np.searchsorted(known, first_treated, side="right") - earliest
    dated = (candidates == 1) & (last_untreated >= 0)
    return np.where(dated, np.append(known, NO_DATE)[earliest], NO_DATE)
