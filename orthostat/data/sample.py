"""The numbers that a formula makes of the data."""

from dataclasses import dataclass, field, replace
from typing import Self
from uuid import UUID, uuid4

import numpy as np
import pandas as pd

from orthostat.core.features import Features, Problem
from orthostat.core.risk import Risk
from orthostat.core.rows import Array, Record, subsample
from orthostat.data.absorb import Absorbed
from orthostat.data.strata import SMALL, Strata


@dataclass(frozen=True, eq=False)
class Source:
    """The caller's frame, or one partition of it, and the number of each of its rows in the whole."""

    frame: pd.DataFrame
    numbers: Array | None = None


@dataclass(frozen=True, eq=False)
class Clustering(Record):
    """Each row's cluster.

    Attributes:
        codes: n by ways. The folds' way comes first. Two ways get a third column, for their intersection.
        labels: For each way, what its codes stand for.
    """

    codes: Array
    labels: tuple[pd.Index, ...]


@dataclass(frozen=True, eq=False)
class Levels(Record):
    """Factors that get a shrunken effect for each level, and no columns.

    Attributes:
        codes: n by factors, numbered across the factors.
        count: The number of levels in all.
    """

    codes: Array
    count: int


@dataclass(frozen=True, eq=False)
class Quantity:
    """Something with a value for each row, such as a nuisance's predictions. Call it on a sample to read them.

    Its key, unlike its name, is its own, and survives the trip to another process. Each process would give a
    module's constant a different key, so make quantities where a fit needs them.
    """

    name: str
    key: UUID = field(default_factory=uuid4, init=False, repr=False)

    def __call__(self, sample: "Sample") -> Array:
        return sample.quantities[self.key]


@dataclass(frozen=True, eq=False)
class Sample(Record):
    """The n rows in use.

    Attributes:
        y: The outcome. It is 0 where it is not `observed`.
        t: The arm, with 0 the baseline, or the dose.
        weight: Sampling weights, with a mean of about 1.
        x: The modifiers, which are the first `modifier_count` features, and then the controls.
        position: Each row's place in the source's frame. It is negative for a row from another frame.
        extras: Further numeric columns, by their names in the data.
        fold: n by repeats.
        quantities: The values of each `Quantity` worked out so far.
        by_repeat: For nuisances that were cross-fitted repeatedly, n by repeats by outputs.
    """

    y: Array
    t: Array
    weight: Array
    x: Features
    modifier_count: int
    source: Source
    position: Array
    observed: Array
    clustering: Clustering | None = None
    levels: Levels | None = None
    absorbed: Absorbed | None = None
    strata: Strata | None = None
    extras: dict[str, Array] = field(default_factory=dict)
    fold: Array | None = None
    quantities: dict[UUID, Array] = field(default_factory=dict)
    by_repeat: dict[UUID, Array] = field(default_factory=dict)

    @property
    def modifiers(self) -> Features:
        return self.x.select(range(self.modifier_count))

    @property
    def cluster(self) -> Array | None:
        """The way of clustering that folds keep whole."""
        return None if self.clustering is None else self.clustering.codes[:, 0]

    @property
    def tied(self) -> Array | None:
        """A code for the rows that tuning must keep together: a small stratum's, or else a cluster's."""
        strata = self.strata
        if strata is None or not strata.independent or not (strata.size < SMALL).any():
            return self.cluster
        return strata.keeping_whole(strata.size < SMALL)

    @property
    def cluster_counts(self) -> tuple[int, ...]:
        return () if self.clustering is None else tuple(map(len, self.clustering.labels))

    @property
    def unit(self) -> Array:
        """A label that rows share if they are not independent: the cluster, or else the row's own."""
        return self.position if self.cluster is None else self.cluster

    @property
    def frame(self) -> pd.DataFrame:
        whole = self.source.frame
        return whole if len(whole) == len(self) else whole.iloc[self.position]

    @property
    def index(self) -> pd.Index:
        return self.source.frame.index[self.position]

    def own_rows(self) -> Self:
        """Without the rows from another frame."""
        return self[self.position >= 0] if (self.position < 0).any() else self

    @property
    def numbers(self) -> Array:
        return self.position if self.source.numbers is None else self.source.numbers[self.position]

    def within(self, values: Array) -> Array:
        """What any fixed effects leave of `values`, which has n entries, or a row of n for each variable."""
        return values if self.absorbed is None else self.absorbed.absorber.within(values)

    def some(self, limit: int, seed: int = 0) -> Self:
        """About `limit` rows at most, drawn at random; with fixed effects, a unit's rows are drawn together."""
        if self.absorbed is None or len(self) <= limit:
            return subsample(self, limit, seed)
        return self[np.flatnonzero(self.absorbed.whole_levels(limit, seed))]

    def has(self, quantity: Quantity) -> bool:
        return quantity.key in self.quantities

    def carrying(self, quantity: Quantity, values: Array) -> Self:
        return replace(self, quantities=self.quantities | {quantity.key: values})

    def problem(self, risk: Risk, x: Features | None = None, constants: int = 0) -> Problem:
        """Minimize the risk over functions of `x`, which by default is the modifiers."""
        return Problem(self.modifiers if x is None else x, risk, self.tied, constants)
