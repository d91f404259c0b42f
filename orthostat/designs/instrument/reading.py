"""Instruments, as numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from orthostat.core.rows import Array
from orthostat.data.columns import Variable, are_whole, distinct
from orthostat.data.roles import numbers
from orthostat.data.treatment import Treatment, baseline_first
from orthostat.designs.fixed_effects.panel import words
from orthostat.errors import OrthostatError

FACTOR = re.compile(r"\s*C\(\s*`?(?P<column>.+?)`?\s*\)\s*")
# Whole numbers are labels in a column whose name ends as `office id`, `judge`, `judgeid` or `judge no` does.
PEOPLE = "judge|examiner|caseworker|officer|prosecutor|doctor|physician"
LABEL = re.compile(rf"\b(id|({PEOPLE}) ?(id|code|no|num|number)?)$")
# They are amounts in one such as `miles to doctor` or `cases per judge`.
AMOUNT = re.compile(r"\b(to|from|per|as|dist|distance)\b")


def columns_of(given: Any, frame: pd.DataFrame) -> tuple[Any, set[str]]:
    """What `instrument=` says with each `C(name)` as `name`, and the names that were so written."""
    if given is None:
        return None, set()
    entries = list(given) if isinstance(given, list | tuple) else [given]
    declared = set()
    for position, entry in enumerate(entries):
        if isinstance(entry, str) and entry not in frame.columns and (match := FACTOR.fullmatch(entry)):
            entries[position] = match["column"]
            declared.add(match["column"])
    return entries, declared


def _is_factor(column: pd.Series, levels: pd.Index, declared: set[str]) -> bool:
    if column.name in declared or not Variable.learn(column, ()).numeric:
        return True
    name = " ".join(words(str(column.name)))
    names_people = bool(LABEL.search(name)) and not AMOUNT.search(name)
    return names_people and pd.api.types.is_numeric_dtype(levels) and are_whole(levels)


@dataclass(frozen=True, eq=False)
class Instrument:
    """One of the user's columns on the sample's rows: a number, or a code for each of `levels`."""

    name: str
    values: Array
    levels: pd.Index | None = None

    @property
    def names(self) -> list[str]:
        """A factor has a column for each level but the first."""
        return [self.name] if self.levels is None else [f"{self.name}[{level}]" for level in self.levels[1:]]

    @property
    def may_be_labels(self) -> bool:
        """Whether it was read as a number, though it has whole values that recur."""
        return self.levels is None and not (self.values % 1).any() and 2 < len(set(self.values)) < len(self.values) / 2

    @property
    def indicators(self) -> sparse.csr_array:
        """n by levels."""
        n = len(self.values)
        return sparse.csr_array((np.ones(n), self.values, np.arange(n + 1)))

    def dense(self) -> Array:
        """Columns by n."""
        return self.values[None] * 1.0 if self.levels is None else self.indicators.T[1:].toarray()

    def __str__(self) -> str:
        return self.name if self.levels is None else f"{self.name} ({len(self.levels):,} levels)"


@dataclass(frozen=True, eq=False)
class Instruments:
    """What the user named. A lone one with two values has `arms`."""

    each: Sequence[Instrument]
    arms: Treatment | None = None

    @classmethod
    def read(cls, columns: Sequence[str], declared: set[str], frame: pd.DataFrame, order_matters: bool) -> Self:
        """Which arm comes first matters only to a known propensity that does not name its arm."""
        values = {name: distinct(frame[name]) for name in columns}
        for name, levels in values.items():
            if len(levels) < 2:
                raise OrthostatError(f"The instrument {name!r} has the same value in every row.")
        if len(values) == 1 and len(levels) == 2:
            if order_matters:
                levels = baseline_first(name, frame[name], levels, None, "propensity")
            arms = Treatment(name, name, None, levels)
            return cls([Instrument(name, arms.encode(frame))], arms)

        each = []
        for name, levels in values.items():
            if _is_factor(frame[name], levels, declared):
                each.append(Instrument(name, levels.get_indexer(frame[name]), levels))
            else:
                each.append(Instrument(name, numbers(frame, name, "instrument")))
        return cls(each)
