"""Decide whether a treatment is a dose or a set of arms, and which arm is the baseline."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.columns import Variable, distinct
from orthostat.data.formula import ALIAS, Part
from orthostat.data.matrix import Matrix
from orthostat.errors import OrthostatError, listing, warn

CONTROL_WORDS = {"control", "controls", "untreated", "nottreated", "notreatment", "no", "none", "placebo", "false"}
CONTROL_WORDS |= {"comparison", "baseline", "controlgroup", "unexposed", "ineligible", "noteligible"}
MOST_ARMS = 30


def _baseline(name: str, column: pd.Series, levels: pd.Index, asked: Any, keyword: str) -> Any:
    if asked is not None:
        matches = [level for level in levels if level == asked or str(level) == str(asked)]
        if not matches:
            raise OrthostatError(f"baseline={asked!r} is not a value of {name!r}, which has {listing(levels)}.")
        return matches[0]
    if not any(isinstance(level, str) for level in levels):
        return levels[0]
    controls = [level for level in levels if re.sub(r"[\W_]", "", str(level)).lower() in CONTROL_WORDS]
    if isinstance(column.dtype, pd.CategoricalDtype):
        alphabetical = not column.dtype.ordered and levels.is_monotonic_increasing
        if not (alphabetical and len(controls) == 1):
            if controls and levels[0] not in controls:
                warn(
                    f"The baseline of {name!r} is its first category, "
                    f"{levels[0]!r}, not {controls[0]!r}. See `baseline=`."
                )
            return levels[0]
    if len(controls) != 1:
        cure = (
            "Say which is the control with `baseline=`."
            if keyword == "baseline"
            else f"Give `{keyword}` as a dict by arm."
        )
        raise OrthostatError(f"{name!r} has the values {listing(levels)}. {cure}")
    return controls[0]


def baseline_first(name: str, column: pd.Series, levels: pd.Index, asked: Any, keyword: str = "baseline") -> pd.Index:
    first = levels.get_loc(_baseline(name, column, levels, asked, keyword))
    return levels[[first, *(i for i in range(len(levels)) if i != first)]]


@dataclass(frozen=True, eq=False)
class Treatment:
    """`arms` lists the labels, baseline first. A dose has none. `values` counts a dose's values, up to 11."""

    name: str
    column: str | None
    matrix: Matrix | None
    arms: pd.Index | None = None
    values: int = 0

    @classmethod
    def learn(cls, part: Part, frame: pd.DataFrame, baseline: Any) -> Self:
        if len(part.terms) != 1 or len(part.terms[0].factors) != 1:
            raise OrthostatError(
                f"The treatment must be one term, not {part.label or '1'!r}. "
                "Covariates follow a bar: `Y ~ T | X1 + X2`."
            )
        text, declared = str(part.terms[0]), bool(re.fullmatch(r"(C|factor)\(.*\)", str(part.terms[0])))
        if declared and "," in text and part.declared_factors:
            raise OrthostatError(
                f"Write the treatment as C({part.variables[0]}), and choose its baseline with `baseline=`."
            )
        inner = re.sub(r"^\w+\((.*)\)$", r"\1", text) if declared else text
        name, matrix = part.spelled(inner), None
        if ALIAS.fullmatch(inner):
            column = frame[name]
            text_or_factor = isinstance(column.dtype, pd.CategoricalDtype) or declared or column.nunique() <= 2
            numeric = Variable.learn(column, [name] if text_or_factor else []).numeric
        else:
            if declared:
                raise OrthostatError(f"Make {name!r} a column of the data, and then use it as the treatment.")
            matrix = Matrix(part, {v: Variable.learn(frame[v], ()) for v in part.variables}, frame)
            column, numeric = pd.Series(single_column(matrix, frame, "treatment")), True
        levels = distinct(column if not numeric or column[:1000].nunique() <= 10 or declared else column[:1000])
        if len(levels) < 2:
            raise OrthostatError(f"{name!r} has one arm only: all {len(column):,} rows have {listing(levels)}.")
        source = None if matrix else name
        if numeric and not declared and len(levels) > 2:
            if baseline is not None:
                raise OrthostatError(f"{name!r} is read as a dose, which has no baseline. Write C({name}) for arms.")
            matrix = matrix or Matrix(part, {name: Variable(name, True)}, frame)
            return cls(name, None, matrix, None, min(len(levels), 11))
        if len(levels) > MOST_ARMS:
            raise OrthostatError(f"{name!r} has {len(levels):,} arms, and the limit is {MOST_ARMS}. Is it a dose?")
        if pd.api.types.is_float_dtype(levels) and (levels.to_numpy() % 1 == 0).all():
            levels = levels.astype(int)
        return cls(name, source, matrix, baseline_first(name, column, levels, baseline))

    def encode(self, frame: pd.DataFrame) -> Array:
        values = frame[self.column] if self.matrix is None else single_column(self.matrix, frame, "treatment")
        return np.asarray(values) if self.arms is None else self.arms.get_indexer(pd.Index(values))

    @property
    def count(self) -> int:
        return 0 if self.arms is None else len(self.arms)

    @property
    def contrasts(self) -> list[str]:
        return [self.name] if self.arms is None else [f"{arm} vs {self.arms[0]}" for arm in self.arms[1:]]

    def per_arm(self, keyword: str, given: Mapping[Any, Any]) -> list[Any]:
        """A dict's entry for each arm, or None where it has none."""
        assert self.arms is not None
        labels = [str(arm) for arm in self.arms]
        entries: list[Any] = [None] * len(labels)
        for key, value in given.items():
            matches = [i for i, arm in enumerate(self.arms) if arm == key or labels[i] == str(key)]
            if not matches:
                raise OrthostatError(f"`{keyword}` names the arm {key!r}, but {self.name!r} has {listing(self.arms)}.")
            entries[matches[0]] = value
        return entries


def single_column(matrix: Matrix, frame: pd.DataFrame, role: str) -> Array:
    if len(matrix.names) != 1 or "[T." in matrix.names[0]:
        raise OrthostatError(
            f"The {role} {matrix.part.label!r} must be one number per row. For a category, write I(column == 'value')."
        )
    return matrix.finite(frame)[0]
