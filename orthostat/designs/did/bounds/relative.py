"""Relative magnitudes: no later change in the violation exceeds a multiple of the largest among the placebos.

If s is the placebos' steepest slope, M the multiple and b the mean of coefficients that lie on average h periods after
the reference, the restriction says of the mean effect θ exactly that

    b - M h |s|  ≤  θ  ≤  b + M h |s|.

The effects at single times have dropped out, so no linear program is needed. For each slope and sign that |s| may be,
these are two linear moment inequalities, which Andrews, Roth and Pakes's (2023) hybrid test takes. The interval spans
every θ that any of those tests accepts.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from orthostat.core.rows import Array
from orthostat.designs.did.bounds.study import ROUNDING, EventStudy, Interval, widening

# The share of the test's size that its least-favourable first stage spends, as both papers advise.
FIRST_STAGE = 0.1
HALVINGS = 45


@dataclass(frozen=True)
class RelativeMagnitudes:
    study: EventStudy
    level: float
    slight = 2.0**-10

    def interval(self, bound: float) -> Interval:
        study = self.study
        slopes = study.slopes(study.placebos)
        drifts = bound * study.horizon * np.vstack([slopes, -slopes])
        # Each candidate's upper limit for θ is the lower limit of the candidate with the opposite sign.
        limits = study.combine(study.target + drifts)
        upper = np.arange(len(drifts))
        lower = np.roll(upper, len(slopes))

        error = study.std_error(limits)
        correlation = -limits.covariance[upper, lower] / error[upper] / error[lower]
        correlation = np.clip(correlation, ROUNDING - 1, 1 - ROUNDING)
        error = error * widening(self.level, limits.df)

        # The two standardized moments are equal at one θ, where the larger of them is least.
        tie = (limits.estimate[lower] - limits.estimate[upper]) / (error[upper] + error[lower])
        test = HybridTest(tie, correlation, 1 - self.level)
        cutoff = test.least_favourable()
        high = limits.estimate[upper] + error[upper] * test.largest_accepted(error[upper] / error[lower], cutoff)
        low = limits.estimate[lower] - error[lower] * test.largest_accepted(error[lower] / error[upper], cutoff)
        possible = tie <= cutoff
        estimate = float(study.target @ study.coefficients.estimate)
        return Interval(estimate, low[possible].min(), high[possible].max())


@dataclass(frozen=True)
class HybridTest:
    """Tests that two standardized normal moments have means of at most zero. Arrays hold an entry for each test.

    Attributes:
        tie: The moments' common value at the θ where they cross. One rises with θ and the other falls.
    """

    tie: Array
    correlation: Array
    size: float

    def least_favourable(self) -> Array:
        """The first stage's cutoff: a quantile of the larger moment when both means are zero."""
        size = FIRST_STAGE * self.size
        angle = np.sqrt((1 - self.correlation) / (1 + self.correlation))

        def rejects(moment: Array) -> Array:
            return special.ndtr(-moment) + 2 * special.owens_t(moment, angle) < size

        return _threshold(rejects, -special.ndtri(size), -special.ndtri(size / 2))

    def largest_accepted(self, fall: Array, cutoff: Array) -> Array:
        """How large one moment may grow, if the other falls by `fall` for each unit that it rises.

        Given that it is the larger and passed the first stage, and given the part of the other that is independent of
        it, the moment is normal between a floor and the cutoff. It rises faster than its floor and the normal hazard
        increases, so the p-value only falls. A moment below zero is never rejected.
        """
        size = (1 - FIRST_STAGE) * self.size / (1 - FIRST_STAGE * self.size)
        beyond = special.ndtr(-cutoff)

        def rejects(moment: Array) -> Array:
            lead = (moment - self.tie) * (1 + fall)
            floor = moment - lead / (1 - self.correlation)
            return special.ndtr(-moment) - beyond < size * (special.ndtr(-floor) - beyond)

        return _threshold(rejects, np.maximum(self.tie, 0), cutoff)


def _threshold(rejects: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Where each test starts to reject, by bisection."""
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        rejected = rejects(middle)
        low = np.where(rejected, low, middle)
        high = np.where(rejected, middle, high)
    return high
