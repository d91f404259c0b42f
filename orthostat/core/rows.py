"""Rows of data that can be mapped and summed over, whether in memory or spread over machines."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import reduce
from typing import Any, Generic, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from orthostat.parallel import each

Array: TypeAlias = NDArray[Any]
Selection: TypeAlias = Array | slice

# Rows worked on at a time.
BLOCK = 8192
# Added to a divisor that may be zero.
TINY = 1e-300


@dataclass(frozen=True, eq=False)
class Record:
    """A dataclass whose arrays all have one entry per row, so that it can be indexed by row."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self, rows: Selection) -> Self:
        return replace(self, **{field.name: _take(getattr(self, field.name), rows) for field in fields(self)})


def _take(value: Any, rows: Selection) -> Any:
    if isinstance(value, dict):
        return {key: _take(entry, rows) for key, entry in value.items()}
    if isinstance(value, pd.DataFrame):
        return value.iloc[rows]
    return value[rows] if isinstance(value, np.ndarray | Record) else value


R = TypeVar("R", bound=Record)
S = TypeVar("S", bound=Record)


def add(left: Any, right: Any) -> Any:
    """Add numbers or arrays, or tuples of them entry by entry."""
    return tuple(map(add, left, right)) if isinstance(left, tuple) else left + right


def blockwise(function: Callable[[R], Any], record: R) -> Iterable[Any]:
    """Apply `function` to blocks of rows small enough to stay in cache."""
    if len(record) <= BLOCK:
        return [function(record)]
    return each(lambda start: function(record[start : start + BLOCK]), range(0, len(record), BLOCK))


def group_sums(values: Array, groups: Array, count: int) -> Array:
    """Sum the rows of `values` within each of `count` groups."""
    n = len(groups)
    return sparse.csc_array((np.ones(n), groups, np.arange(n + 1)), shape=(count, n)) @ values


def subsample(record: R, limit: int, seed: int = 0) -> R:
    """At most `limit` rows, drawn at random and kept in order."""
    if len(record) <= limit:
        return record
    return record[np.sort(np.random.default_rng(seed).choice(len(record), limit, replace=False))]


@dataclass(frozen=True, eq=False)
class Rows(Generic[R]):
    """All rows, in memory. `orthostat.data.partitions` overrides this for rows that are not.

    `map` and `sum` reach every row. Work that cannot be written with them uses `held`, which for
    partitioned data is a random sample.
    """

    held: R
    partitioned = False

    @property
    def held_share(self) -> float:
        """The share of all rows that `held` has."""
        return 1.0

    @property
    def size(self) -> float:
        """The number of rows, held or not."""
        return len(self.held) / self.held_share

    def map(self, function: Callable[[R], S]) -> "Rows[S]":
        return Rows(function(self.held))

    def sum(self, function: Callable[[R], Any], *, blocks: bool = True) -> Any:
        """Add up `function` over parts of the rows. Turn `blocks` off where each result is large."""
        return reduce(add, blockwise(function, self.held)) if blocks else function(self.held)

    def collect(self, function: Callable[[R], Any]) -> Any:
        """The Series or DataFrame that `function` makes of the rows: lazy, if they are partitioned."""
        return function(self.held)

    def where(self, keep: Callable[[R], Array]) -> "Rows[R]":
        return self.map(lambda record: record[keep(record)])
