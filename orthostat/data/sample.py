"""The numbers that a formula makes of the data."""

from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from orthostat.core.features import Features, Problem
from orthostat.core.risk import Risk
from orthostat.core.rows import Array, Record


@dataclass(frozen=True, eq=False)
class Source:
    """The caller's frame, or one partition of it, and the number of each of its rows in the whole."""

    frame: pd.DataFrame
    numbers: Array | None = None


@dataclass(frozen=True, eq=False)
class Sample(Record):
    """Rows in use. `x` holds the modifiers first and then the controls.

    `t` is the arm, with 0 the baseline, or the dose. `clusters` has a column per way of clustering, and for two ways
    a third for their intersection. `levels` codes the factors that get no columns. `values` holds other named
    arrays: instruments, known propensities, and nuisance predictions as they are made.
    """

    y: Array
    t: Array
    weight: Array
    x: Features
    modifier_count: int
    source: Source
    position: Array
    clusters: Array | None = None
    cluster_counts: tuple[int, ...] = ()
    levels: Array | None = None
    level_count: int = 0
    absorbed: bool = False
    fold: Array | None = None
    values: dict[str, Array] = field(default_factory=dict)

    @property
    def modifiers(self) -> Features:
        return self.x.select(range(self.modifier_count))

    @property
    def cluster(self) -> Array | None:
        return None if self.clusters is None else self.clusters[:, 0]

    @property
    def frame(self) -> pd.DataFrame:
        whole = self.source.frame
        return whole if len(whole) == len(self) else whole.iloc[self.position]

    @property
    def numbers(self) -> Array:
        return self.position if self.source.numbers is None else self.source.numbers[self.position]

    def adding(self, **values: Array) -> Self:
        return replace(self, values=self.values | values)

    def problem(self, risk: Risk, x: Features | None = None, constants: int = 0) -> Problem:
        return Problem(self.modifiers if x is None else x, risk, self.cluster, constants)
