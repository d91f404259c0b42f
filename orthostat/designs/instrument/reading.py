"""Instruments, as numbers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.columns import Variable, distinct
from orthostat.data.roles import numbers
from orthostat.data.sample import Quantity
from orthostat.data.treatment import Treatment, baseline_first
from orthostat.errors import OrthostatError

MOST_INSTRUMENTS = 100


@dataclass(frozen=True, eq=False)
class Instruments(Quantity):
    """n by instruments. One with two values has `arms`. Otherwise each is a number, or a column for each level."""

    columns: tuple[str, ...]
    arms: Treatment | None
    factors: dict[str, pd.Index]

    @classmethod
    def learn(cls, columns: tuple[str, ...], frame: pd.DataFrame, order_matters: bool) -> Self:
        """Which arm comes first matters only to a known propensity that does not name its arm."""
        values = {name: distinct(frame[name]) for name in columns}
        for name, levels in values.items():
            if len(levels) < 2:
                raise OrthostatError(f"The instrument {name!r} has the same value in every row.")
        if len(columns) == 1 and len(levels) == 2:
            if order_matters:
                levels = baseline_first(name, frame[name], levels, None, "propensity")
            return cls("instruments", columns, Treatment(name, name, None, levels), {})

        factors = {name: levels for name, levels in values.items() if not Variable.learn(frame[name], ()).numeric}
        count = len(columns) + sum(len(levels) - 2 for levels in factors.values())
        if count > MOST_INSTRUMENTS:
            raise OrthostatError(f"The instruments make {count:,} columns, and the limit is {MOST_INSTRUMENTS}.")
        return cls("instruments", columns, None, factors)

    @property
    def names(self) -> list[str]:
        """One for each of the n by instruments columns."""
        by_level = {name: [f"{name}[{level}]" for level in levels[1:]] for name, levels in self.factors.items()}
        return [label for name in self.columns for label in by_level.get(name, [name])]

    def encode(self, frame: pd.DataFrame) -> Array:
        if self.arms:
            return self.arms.encode(frame)[:, None]
        return np.column_stack([self._encode_one(frame, name) for name in self.columns])

    def _encode_one(self, frame: pd.DataFrame, name: str) -> Array:
        if name not in self.factors:
            return numbers(frame, name, "instrument")
        levels = self.factors[name]
        return np.eye(len(levels))[levels.get_indexer(frame[name]), 1:]
