"""Rambachan and Roth's (2023) intervals for an event study whose trends need not be parallel.

Each coefficient is an effect plus a violation of parallel trends. Before the reference period there is no effect, so
the placebos show the violation, and a restriction says how far it may stray from them afterwards.
"""

from collections.abc import Iterable
from numbers import Real
from typing import Protocol

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from orthostat.designs.did.bounds.relative import RelativeMagnitudes
from orthostat.designs.did.bounds.smoothness import Smoothness
from orthostat.designs.did.bounds.study import EventStudy, Interval
from orthostat.errors import OrthostatError
from orthostat.inference.estimates import Estimates
from orthostat.inference.tidy import require_level

DEFAULT_RELATIVE = (0.0, 0.5, 1.0, 1.5, 2.0)
# A conclusion that outlasts this many doublings of a slight bound never breaks down.
DOUBLINGS = 60


class Restriction(Protocol):
    @property
    def slight(self) -> float:
        """A bound so small that it hardly moves the interval."""

    def interval(self, bound: float) -> Interval: ...


def trend_bounds(
    study: Estimates,
    reference: int,
    relative: float | Iterable[float] | None,
    smoothness: float | Iterable[float] | None,
    event: int | Iterable[int],
    level: float,
) -> pd.DataFrame:
    """An interval for the mean effect at the `event` times, for each bound on the violation of parallel trends.

    Args:
        study: Indexed by increasing event time, without the `reference` period.
        relative: Bounds on the violation's change in a period, as multiples of the largest among the placebos.
        smoothness: Bounds on the change in its slope from one period to the next, in the outcome's units.

    Returns:
        `estimate`, `conf_low`, `conf_high` and `breakdown`, the least bound at which the interval includes zero. The
        index holds the bounds, under a level that names the restriction if both are given. Under smoothness the
        estimate is the interval's centre, from which the placebos' trend has been taken out.
    """
    require_level(level)
    if relative is None and smoothness is None:
        relative = DEFAULT_RELATIVE
    events = EventStudy.read(study, reference, event)
    tables = {}
    if relative is not None:
        tables["relative"] = _table(_bounds("relative", relative), RelativeMagnitudes(events, level))
    if smoothness is not None:
        tables["smoothness"] = _table(_bounds("smoothness", smoothness), Smoothness(events, level))
    if len(tables) == 1:
        return tables.popitem()[1]
    return pd.concat(tables, names=["restriction", "bound"])


def _bounds(keyword: str, given: float | Iterable[float]) -> pd.Index:
    values = list(given) if np.iterable(given) else [given]
    numbers = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    if not values or not numbers or not all(0 <= value < np.inf for value in values):
        raise OrthostatError(
            f"{keyword}={given!r} bounds the size of a violation of parallel trends, "
            "so it must be a finite number, zero or more, or a list of them."
        )
    return pd.Index(values, dtype=float, name=keyword)


def _table(bounds: pd.Index, restriction: Restriction) -> pd.DataFrame:
    table = pd.DataFrame([restriction.interval(bound) for bound in bounds], bounds)
    return table.assign(breakdown=_breakdown(restriction))


def _breakdown(restriction: Restriction) -> float:
    """The least bound at which the interval includes zero."""
    strictest = restriction.interval(0.0)
    if strictest.conf_low <= 0 <= strictest.conf_high:
        return 0.0

    def margin(bound: float) -> float:
        # One end is followed throughout, because an interval whose centre moves may pass over zero.
        interval = restriction.interval(bound)
        return interval.conf_low if strictest.conf_low > 0 else -interval.conf_high

    holds = 0.0
    for bound in restriction.slight * 2.0 ** np.arange(DOUBLINGS):
        if margin(bound) <= 0:
            return brentq(margin, holds, bound, xtol=1e-9 * bound)
        holds = bound
    return np.inf
