"""What a panel and repeated cross-sections have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.designs.did.adoption import Adoption
from orthostat.designs.did.reading import Observations
from orthostat.errors import OrthostatError

MOST_LEVELS = 1000


class Side(NamedTuple):
    """Some of the sample's rows in one comparison.

    Attributes:
        values: Their outcomes or changes, rows by the comparison's periods.
        within: Their groups, if only differences within those are to be adjusted for.
    """

    rows: Array
    weight: Array
    values: Array
    within: Array | None = None

    def only(self, kept: Array) -> "Side":
        return Side(self.rows[kept], self.weight[kept], self.values[kept])


class Comparison(NamedTuple):
    """One cohort's effect in each of some periods is the gap between the treated and the controls.

    In a panel the values are changes. In cross-sections, the gap between the two sides `before` is subtracted.
    """

    periods: list[int]
    treated: Side
    controls: Side
    before: tuple[Side, Side] | None = None


def standardized(values: Array) -> Array:
    return (values - values.mean()) / (values.std() or 1.0)


def lines_of(sample: Sample) -> dict[str, Array]:
    """The features by name, and an indicator for each level of the factors that have no features."""
    lines = dict(zip(sample.x.names, sample.x.values))
    if sample.levels is None:
        return lines
    if sample.levels.count > MOST_LEVELS:
        raise OrthostatError(
            f"The factors among the controls have {sample.levels.count:,} levels, and `did` can adjust each comparison "
            f"for at most {MOST_LEVELS:,}. Merge some. A unit's own level needs no control: differencing removes it."
        )
    for codes in sample.levels.codes.T:
        lines |= {f"level {code}": (codes == code) * 1.0 for code in np.unique(codes)[1:]}
    return lines


@dataclass(frozen=True, eq=False)
class Layout(ABC):
    """How the sample's rows lie in time.

    Attributes:
        observations: The long data's rows.
        row: For each of those, the sample's row that it belongs to.
        adopter: For each of the sample's rows, its adopter.
    """

    adoption: Adoption
    observations: Observations
    row: Array
    adopter: Array

    @abstractmethod
    def comparisons(self, cohort: int, live: Array) -> Iterator[Comparison]:
        """For every period but the cohort's reference, among the `live` rows of the sample."""

    @abstractmethod
    def trends(self, sample: Sample) -> list[Array]:
        """A few numbers for each row, whose means given the covariates show how untreated outcomes move.

        Each is NaN where a row says nothing of it.
        """

    def covariates(self, sample: Sample, cohort: int) -> Array:
        """What the cohort's comparisons adjust for linearly, standardized: columns by n."""
        return np.reshape([standardized(line) for line in self._lines(sample, cohort)], (-1, len(sample)))

    def _lines(self, sample: Sample, cohort: int) -> Iterable[Array]:
        return lines_of(sample).values()

    def untouched_means(self) -> Array:
        """Each adopter's mean outcome in each period, or NaN where it is unseen or touched by the treatment."""
        rows = self.observations
        untouched = self.adoption.untouched
        cell = np.ravel_multi_index((rows.adopter, rows.period), untouched.shape)
        mass = np.bincount(cell, rows.weight, untouched.size).reshape(untouched.shape)
        total = np.bincount(cell, rows.weight * rows.y, untouched.size).reshape(untouched.shape)
        return total / np.where(untouched & (mass > 0), mass, np.nan)
