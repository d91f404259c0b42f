"""An event study, split into its placebos and the effect in question."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.errors import OrthostatError, listing
from orthostat.inference.estimates import Estimates
from orthostat.inference.tidy import FEWEST_DEGREES, critical_value

# A standard error is taken to be at least this share of the study's scale, so that it can divide.
ROUNDING = 1e-12


class Interval(NamedTuple):
    estimate: float
    conf_low: float
    conf_high: float


@dataclass(frozen=True, eq=False)
class EventStudy:
    """k coefficients: the placebos, earliest first, and then the effects that are averaged.

    Attributes:
        times: The k times, counted from the reference period, so that the placebos' are negative.
    """

    coefficients: Estimates
    times: Array

    @classmethod
    def read(cls, study: Estimates, reference: int, event: int | Iterable[int]) -> Self:
        """A time with no estimate or no standard error counts as one that was not observed."""
        times = study.index.to_numpy()
        known = np.isfinite(study.estimate + study.std_error) & (study.df >= FEWEST_DEGREES)
        placebos = known & (times < reference)
        if not placebos.any():
            raise OrthostatError(
                f"No placebo before the reference period, event time {reference}, has an estimate and a standard "
                "error, so nothing shows how far trends differ. Add earlier periods to the data."
            )
        effects = times[known & (times > reference)].tolist()
        events = list(event) if np.iterable(event) else [event]
        numbers = all(isinstance(time, Real) and not isinstance(time, bool) for time in events)
        if not events or not numbers or not set(events) <= set(effects):
            raise OrthostatError(
                f"event={event!r} must be an event time after the reference period, or a list of them to average. "
                f"Those with an estimate and a standard error are: {listing(effects, 12) or 'none'}."
            )
        used = np.flatnonzero(placebos | np.isin(times, np.array(events)))
        return cls(study.take(used, study.index[used]), times[used] - reference)

    @property
    def target(self) -> Array:
        """The k weights that average the effects."""
        return (self.times > 0) / np.sum(self.times > 0)

    @property
    def horizon(self) -> float:
        """The mean number of periods over which a violation builds up."""
        return float(self.target @ self.times)

    @property
    def placebos(self) -> Array:
        """Their positions among the coefficients."""
        return np.flatnonzero(self.times < 0)

    @property
    def scale(self) -> float:
        """A positive number in the outcome's units."""
        return float(np.max(np.abs(self.coefficients.estimate) + self.coefficients.std_error)) or 1.0

    def slopes(self, placebos: Array) -> Array:
        """Weights, placebos by k, for the change per period from each of these to the next, or to the reference."""
        levels = np.eye(len(self.times))[placebos]
        return np.diff(levels, axis=0, append=0) / np.diff(self.times[placebos], append=0)[:, None]

    def combine(self, weights: Array) -> Estimates:
        matrix = np.atleast_2d(weights)
        return self.coefficients.combine(matrix, pd.RangeIndex(len(matrix)))

    def std_error(self, estimates: Estimates) -> Array:
        return np.maximum(estimates.std_error, ROUNDING * self.scale)


def widening(level: float, df: Array | float) -> Array:
    """The factor on a standard error that turns the normal interval into Student's."""
    return critical_value(level, df) / critical_value(level, np.inf)
