"""What a panel and repeated cross-sections have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.designs.did.adoption import Adoption
from orthostat.designs.did.reading import Observations


class Side(NamedTuple):
    """Some of the sample's rows in one comparison.

    Attributes:
        values: Their outcomes or changes, rows by the comparison's periods.
        sign: With which their mean enters the treated rows' counterfactual.
        untreated: Whether they are controls, and not the cohort's own earlier rows.
    """

    rows: Array
    weight: Array
    values: Array
    sign: int = 1
    untreated: bool = True


class Comparison(NamedTuple):
    """One cohort's effect in each of some periods is the treated side's mean, less the others' signed means."""

    periods: list[int]
    treated: Side
    others: list[Side]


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
        x = sample.x
        return np.array([x.standardized(j) for j in range(x.width)]).reshape(x.width, len(sample))

    def untouched_means(self) -> Array:
        """Each adopter's mean outcome in each period, or NaN where it is unseen or touched by the treatment."""
        rows = self.observations
        untouched = self.adoption.untouched
        cell = np.ravel_multi_index((rows.adopter, rows.period), untouched.shape)
        mass = np.bincount(cell, rows.weight, untouched.size).reshape(untouched.shape)
        total = np.bincount(cell, rows.weight * rows.y, untouched.size).reshape(untouched.shape)
        return total / np.where(untouched & (mass > 0), mass, np.nan)
