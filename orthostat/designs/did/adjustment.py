"""The features that a cohort's comparisons adjust for, and how far each is trusted."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from orthostat.core.rows import Array, group_sums
from orthostat.designs.did.layout import Side

# Outside the lines themselves, an outlying value counts as if it were this many standard deviations out.
REACH = 3.0
MOST_MULTIPLIED = 8
# Controls can show that a combination of indicators is absent only if they outnumber those by this much.
SPARE_CONTROLS = 5


def _on(features: Array, side: Side) -> Array:
    """The side's features, without their differences between its groups if those are not to be used."""
    own = features.take(side.rows, 1)
    if side.within is None:
        return own
    count = side.within.max() + 1
    mass = np.bincount(side.within, side.weight, count)[side.within]
    group_means = group_sums((own * side.weight).T, side.within, count)[side.within].T / mass
    return own - group_means + (own @ side.weight / side.weight.sum())[:, None]


@dataclass(frozen=True, eq=False)
class Adjustment:
    """Each kind of feature is a row for each by n.

    Attributes:
        lines: The covariates, standardized.
        trends: The learners' out-of-fold trends, in units of the noise about them.
        odds: The learners' out-of-fold log odds of adopting.
        curved: Whether the regression also has squares and products of the lines.
    """

    lines: Array
    trends: Array
    odds: Array
    curved: bool

    @cached_property
    def _is_indicator(self) -> Array:
        low = self.lines.min(1, keepdims=True)
        high = self.lines.max(1, keepdims=True)
        return ((self.lines == low) | (self.lines == high)).all(1)

    @cached_property
    def curves(self) -> Array:
        numbers = np.clip(self.lines[~self._is_indicator], -REACH, REACH) if self.curved else self.lines[:0]
        pairs = combinations(numbers, 2) if len(numbers) <= MOST_MULTIPLIED else []
        return np.vstack([numbers**2 / np.sqrt(2), *(first * second for first, second in pairs)])

    @cached_property
    def _tilting(self) -> Array:
        return np.vstack([self.lines, self.trends, self.odds])

    @cached_property
    def _regressors(self) -> Array:
        return np.vstack([self.trends, self.lines, self.curves])

    def tilting(self, side: Side) -> Array:
        return _on(self._tilting, side)

    def regressors(self, side: Side) -> Array:
        return _on(self._regressors, side)

    def tilt_precision(self) -> Array:
        """The lines share one unit of prior variance in the log odds, and each learned index has one of its own."""
        return np.repeat([len(self.lines), 1], [len(self.lines), len(self.trends) + len(self.odds)])

    def penalty(self, rows: float) -> Array:
        """On the squared slopes of the trends and lines, beside a mean square over this many rows.

        A trend is expected to explain as much as the noise, so a learner's chance fit, which is small, adds nothing.
        The lines are shrunk only as their number nears the rows'.
        """
        lines = len(self.lines)
        return np.repeat([1 / rows, (lines / rows) ** 2 / 4], [len(self.trends), lines])

    def supported(self, treated: Side, controls: Side) -> Array:
        """Which treated rows have only levels that some control has. For the rest, no regression can say anything."""
        if not 0 < self._is_indicator.sum() <= len(controls.rows) - SPARE_CONTROLS:
            return np.ones(len(treated.rows), bool)
        indicators = self.lines[self._is_indicator]
        own = indicators.take(controls.rows, 1)
        mean = own.mean(1, keepdims=True)
        variances, axes = np.linalg.eigh((own - mean) @ (own - mean).T)
        unseen = axes[:, variances < 1e-8 * len(controls.rows)]
        return (np.abs(unseen.T @ (indicators.take(treated.rows, 1) - mean)) < 1e-4).all(0)
