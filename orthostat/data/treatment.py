"""Decide whether a treatment is a dose or a set of arms, and which arm is the baseline."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.columns import Variable, are_whole, distinct, is_categorical
from orthostat.data.formula import ALIAS, Part
from orthostat.data.matrix import Matrix
from orthostat.errors import OrthostatError, listing, warn

CONTROL_WORDS = {"control", "controls", "untreated", "nottreated", "notreatment", "no", "none", "placebo", "false"}
CONTROL_WORDS |= {"comparison", "baseline", "controlgroup", "unexposed", "ineligible", "noteligible"}
MOST_ARMS = 30
# A dose's values are counted only as far as one more than this. The first rows usually show that it has more.
FEW_DOSES = 10
FIRST_ROWS = 1000


def _position(levels: pd.Index, label: Any) -> int | None:
    """Where the label is among the levels. It may be given as text, as it is on the command line."""
    for position, level in enumerate(levels):
        if level == label or str(level) == str(label):
            return position
    return None


def _sounds_like_control(level: Any) -> bool:
    letters = re.sub(r"[\W_]", "", str(level)).lower()
    return letters in CONTROL_WORDS


def _default_baseline(name: str, column: pd.Series, levels: pd.Index, keyword: str) -> Any:
    """The lowest number, the first of categories that somebody ordered, or the one label that means control."""
    if not any(isinstance(level, str) for level in levels):
        return levels[0]
    controls = [level for level in levels if _sounds_like_control(level)]
    if is_categorical(column):
        # pandas sorts categories by default, so an alphabetical order says nothing.
        order_was_chosen = column.dtype.ordered or not levels.is_monotonic_increasing
        if order_was_chosen or len(controls) != 1:
            if controls and levels[0] not in controls:
                warn(
                    f"The baseline of {name!r} is its first category, "
                    f"{levels[0]!r}, not {controls[0]!r}. See `baseline=`."
                )
            return levels[0]
    if len(controls) == 1:
        return controls[0]
    found = f"{name!r} has the values {listing(levels)}."
    if keyword == "baseline":
        raise OrthostatError(f"{found} Say which is the control with `baseline=`.")
    raise OrthostatError(f"{found} Give `{keyword}` as a dict by arm.")


def baseline_first(name: str, column: pd.Series, levels: pd.Index, asked: Any, keyword: str = "baseline") -> pd.Index:
    """The levels with the baseline, `asked` or inferred, in front. `keyword` is the option that can settle a doubt."""
    if asked is None:
        first = levels.get_loc(_default_baseline(name, column, levels, keyword))
    else:
        first = _position(levels, asked)
        if first is None:
            raise OrthostatError(f"baseline={asked!r} is not a value of {name!r}, which has {listing(levels)}.")
    others = [position for position in range(len(levels)) if position != first]
    return levels[[first, *others]]


def _unwrapped(part: Part) -> tuple[str, bool]:
    """The treatment's term without any `C()` around it, and whether it had one."""
    if not part.is_single:
        raise OrthostatError(
            f"The treatment must be one term, not {part.label or '1'!r}. Covariates follow a bar: `Y ~ T | X1 + X2`. "
            "Crossed treatments are written `T1 * T2`."
        )
    term = str(part.terms[0])
    wrapped = re.fullmatch(r"(?:C|factor)\((.*)\)", term)
    if wrapped is None:
        return term, False
    if "," in term and part.declared_factors:
        raise OrthostatError(
            f"Write the treatment as C({part.variables[0]}), and choose its baseline with `baseline=`."
        )
    if not ALIAS.fullmatch(wrapped[1]):
        name = part.spelled(wrapped[1])
        raise OrthostatError(f"Make {name!r} a column of the data, and then use it as the treatment.")
    return wrapped[1], True


def _crossed(part: Part) -> list[Part]:
    """The factors of `T1 * T2`, which has a term for every set of them. Any other part has none."""
    singles = [term for term in part.terms if len(term.factors) == 1]
    factors = {factor for term in part.terms for factor in term.factors}
    complete = len(part.terms) == 2 ** len(singles) - 1 and len(factors) == len(singles) > 1
    return [part.keeping([term]) for term in singles] if complete else []


def _cell_label(factors: Sequence["Treatment"], levels: Iterable[Any]) -> str:
    return " & ".join(f"{factor.name}={level}" for factor, level in zip(factors, levels))


def _cell_codes(factors: Sequence["Treatment"], frame: pd.DataFrame) -> Array:
    """Each row's place in the grid of all combinations of the factors' arms; -1 if it has an arm that is new."""
    codes = np.array([factor.encode(frame) for factor in factors])
    places = np.ravel_multi_index(tuple(codes), [factor.count for factor in factors], mode="clip")
    return np.where((codes < 0).any(0), -1, places)


def _is_numeric(column: pd.Series, declared: bool) -> bool:
    """Text that looks like numbers is refused, unless it can only mean arms."""
    only_arms = declared or is_categorical(column) or column.nunique() <= 2
    return Variable.learn(column, [str(column.name)] if only_arms else []).numeric


@dataclass(frozen=True, eq=False)
class Treatment:
    """The treatment as the fit saw it.

    Attributes:
        column: The column that holds the arms, if they are read straight from one.
        matrix: Otherwise, what computes the treatment.
        arms: The labels, baseline first. A dose has none.
        values: How many values a dose has, up to `FEW_DOSES` + 1.
        factors: The treatments that are crossed, if it is factorial. Its arms are then their combinations.
        cells: Each of those arms' place in the grid of all combinations.
    """

    name: str
    column: str | None
    matrix: Matrix | None
    arms: pd.Index | None = None
    values: int = 0
    factors: tuple["Treatment", ...] = ()
    cells: tuple[int, ...] = ()

    @classmethod
    def learn(cls, part: Part, frame: pd.DataFrame, baseline: Any) -> Self:
        """A number with more than two values is a dose, unless it is wrapped in `C()`. Anything else has arms."""
        if crossed := _crossed(part):
            return cls._learn_factorial(crossed, frame, baseline)
        term, declared = _unwrapped(part)
        name = part.spelled(term)
        if ALIAS.fullmatch(term):
            matrix = None
            column = frame[name]
            may_be_dose = _is_numeric(column, declared) and not declared
        else:
            variables = {variable: Variable.learn(frame[variable], ()) for variable in part.variables}
            matrix = Matrix(part, variables, frame)
            column = pd.Series(single_column(matrix, frame, "treatment"))
            may_be_dose = True

        first_rows = column[:FIRST_ROWS]
        plainly_dose = may_be_dose and first_rows.nunique() > FEW_DOSES
        levels = distinct(first_rows if plainly_dose else column)
        if len(levels) < 2:
            raise OrthostatError(f"{name!r} has one arm only: all {len(column):,} rows have {listing(levels)}.")

        if may_be_dose and len(levels) > 2:
            if baseline is not None:
                raise OrthostatError(f"{name!r} is read as a dose, which has no baseline. Write C({name}) for arms.")
            matrix = matrix or Matrix(part, {name: Variable(name, numeric=True)}, frame)
            return cls(name, column=None, matrix=matrix, values=min(len(levels), FEW_DOSES + 1))

        if len(levels) > MOST_ARMS:
            raise OrthostatError(f"{name!r} has {len(levels):,} arms, and the limit is {MOST_ARMS}. Is it a dose?")
        if pd.api.types.is_float_dtype(levels) and are_whole(levels):
            levels = levels.astype(int)
        arms = baseline_first(name, column, levels, baseline)
        return cls(name, column=None if matrix else name, matrix=matrix, arms=arms)

    @classmethod
    def _learn_factorial(cls, parts: list[Part], frame: pd.DataFrame, baseline: Any) -> Self:
        """The arms are the combinations that occur. `baseline` is by factor."""
        names = [part.spelled(_unwrapped(part)[0]) for part in parts]
        name = " * ".join(names)
        baselines = {} if baseline is None else baseline
        if isinstance(baselines, str):
            # As on the command line, or as an arm's own label.
            baselines = dict(re.findall(r"\s*([^=,&]+?)\s*=\s*([^,&]*[^,&\s])", baselines)) or baselines
        if not isinstance(baselines, Mapping) or not set(baselines) <= set(names):
            raise OrthostatError(f"For {name!r}, give `baseline` as a dict whose keys are among {listing(names)}.")
        factors = tuple(cls.learn(part, frame, baselines.get(own)) for part, own in zip(parts, names))
        for factor in factors:
            if factor.arms is None:
                raise OrthostatError(
                    f"{name!r} crosses treatments with arms, and {factor.name!r} is read as a dose. For its values as "
                    f"arms write C({factor.name}). If it is a covariate, it follows a bar: `Y ~ T | {factor.name}`."
                )
        shape = [factor.count for factor in factors]
        seen = np.unique(_cell_codes(factors, frame))
        if len(seen) > MOST_ARMS:
            raise OrthostatError(f"{name!r} has {len(seen):,} arms, and the limit is {MOST_ARMS}.")
        # The first factor varies fastest, so that the arms come in the formula's order.
        cells = seen[np.lexsort(np.unravel_index(seen, shape))]
        levels = [np.asarray(factor.arms)[codes] for factor, codes in zip(factors, np.unravel_index(cells, shape))]
        arms = pd.Index([_cell_label(factors, cell) for cell in zip(*levels)])
        return cls(name, column=None, matrix=None, arms=arms, factors=factors, cells=tuple(cells.tolist()))

    def encode(self, frame: pd.DataFrame) -> Array:
        """Each row's dose, or the position of its arm in `arms`; -1 for an arm that the fit never saw."""
        if self.factors:
            return pd.Index(self.cells).get_indexer(_cell_codes(self.factors, frame))
        values = frame[self.column] if self.matrix is None else single_column(self.matrix, frame, "treatment")
        if self.arms is None:
            return np.asarray(values)
        return self.arms.get_indexer(pd.Index(values))

    @property
    def count(self) -> int:
        return 0 if self.arms is None else len(self.arms)

    @property
    def contrasts(self) -> list[str]:
        if self.arms is None:
            return [self.name]
        return [f"{arm} vs {self.arms[0]}" for arm in self.arms[1:]]

    def per_arm(self, keyword: str, given: Mapping[Any, Any]) -> list[Any]:
        """A dict's entry for each arm, or None where it has none. A factorial's arm may be given as a tuple."""
        assert self.arms is not None
        entries: list[Any] = [None] * len(self.arms)
        for key, value in given.items():
            is_cell = isinstance(key, tuple) and len(key) == len(self.factors)
            position = _position(self.arms, _cell_label(self.factors, key) if is_cell else key)
            if position is None:
                raise OrthostatError(f"`{keyword}` names the arm {key!r}, but {self.name!r} has {listing(self.arms)}.")
            entries[position] = value
        return entries


def single_column(matrix: Matrix, frame: pd.DataFrame, role: str) -> Array:
    """The matrix's one column, (n,). A factor's indicator, whose name has "[T." in it, does not count as one."""
    if len(matrix.names) != 1 or "[T." in matrix.names[0]:
        raise OrthostatError(
            f"The {role} {matrix.part.label!r} must be one number per row. For a category, write I(column == 'value')."
        )
    return matrix.finite(frame)[0]
