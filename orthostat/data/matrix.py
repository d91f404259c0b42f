"""Turn one part of a formula into columns, with formulaic, and do the same again for new rows."""

import re
from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd
import psutil
from formulaic import Formula, ModelSpec
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.types import Factor, Term

from orthostat.core.rows import Array, Selection
from orthostat.data.columns import Variable, is_missing, require_columns
from orthostat.data.formula import ALIAS, FUNCTIONS, Part
from orthostat.errors import OrthostatError, listing
from orthostat.numerics.least_squares import independent_in_order
from orthostat.state import warning_filter

MOST_COLUMNS = 5000
# Fitting holds about this many copies of the matrix at its peak.
COPIES = 4
CLIPPING = ", extrapolation='clip'"
COLUMN_OR_FACTOR = re.compile(r"(?:(?P<wrapper>C|factor)\()?(?P<alias>_v\d+_)(?(wrapper)(?:,.*)?\))")
# Rows that are centred at a time, to bound the copy.
GRAM_BLOCK = 50_000
# formulaic only warns of a new level, and gives its rows the first level's columns.
_refusing_new_levels = warning_filter("error", DataMismatchWarning)


def evaluate(part: Part, frame: pd.DataFrame, spec: ModelSpec | None = None) -> Any:
    """The part's model matrix, from a frame whose columns go by their aliases."""
    context = {**part.context, **FUNCTIONS}
    try:
        with _refusing_new_levels, np.errstate(all="ignore"):
            if spec is not None:
                return spec.get_model_matrix(frame, context=context)
            terms = [Term([Factor("1", eval_method="literal")]), *map(_clipping_splines, part.terms)]
            return Formula(terms, _ordering="none").get_model_matrix(frame, context=context, na_action="ignore")
    except (FormulaicError, DataMismatchWarning, ValueError, TypeError) as error:
        raise OrthostatError(f"The terms {part.label!r} cannot be computed. {part.spelled(error)}") from None


def _clipping_splines(term: Term) -> Term:
    return Term(map(_clipped, term.factors))


def _clipped(factor: Factor) -> Factor:
    """A B-spline holds its edge value outside the training range, unless the formula says otherwise."""
    if re.fullmatch(r"bs\(.*\)", factor.expr) and "extrapolation" not in factor.expr:
        return Factor(f"{factor.expr[:-1]}{CLIPPING})", eval_method="python")
    return factor


def factor_levels(part: Part, factor: Factor, variables: Mapping[str, Variable]) -> pd.Index | None:
    """The levels of a factor that is a column, or `C()` of one."""
    match = COLUMN_OR_FACTOR.fullmatch(factor.expr)
    if not match:
        return None
    variable = variables[part.spelled(match["alias"])]
    return variable.levels if match["wrapper"] or not variable.numeric else None


def _width(part: Part, term: Term, variables: Mapping[str, Variable]) -> int:
    """The product of the numbers of levels of a term's factors."""
    levels = [factor_levels(part, factor, variables) for factor in term.factors]
    return prod(len(own) for own in levels if own is not None)


def require_room(part: Part, variables: Mapping[str, Variable], rows: int) -> None:
    widths = {part.spelled(term): _width(part, term, variables) for term in part.terms}
    width = sum(widths.values())
    if width > MOST_COLUMNS:
        raise OrthostatError(
            f"The terms make {width:,} columns, most of them from {max(widths, key=widths.__getitem__)!r}; the limit "
            f"is {MOST_COLUMNS:,}. A factor with many levels can be a control on its own, or go in `absorb=`."
        )
    needed = COPIES * 8 * width * rows
    free = psutil.virtual_memory().available
    if needed > free:
        raise OrthostatError(
            f"{rows:,} rows of {width:,} columns need about {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. "
            "Use fewer terms, or pass a Dask DataFrame."
        )


class Matrix:
    """The columns of one part. `terms` names the term behind each column."""

    def __init__(self, part: Part, variables: Mapping[str, Variable], frame: pd.DataFrame) -> None:
        self.part = part
        self.variables = {name: variables[name] for name in part.variables}
        require_room(part, variables, len(frame))
        # Plain numeric columns need no evaluation, which saves a copy of the data.
        self.plain = all(
            len(term.factors) == 1 and ALIAS.fullmatch(str(term)) and variables[part.spelled(term)].numeric
            for term in part.terms
        )
        self.spec = None
        self.names = [part.spelled(term) for term in part.terms]
        self.terms = list(self.names)
        if not self.plain:
            self.spec = evaluate(part, self._aliased(frame)[0]).model_spec
            self.names = [self._spelled(name) for name in self.spec.column_names[1:]]
            self.terms = [self._spelled(term) for term, columns in self.spec.term_indices.items() for _ in columns][1:]
        self.flagged = [
            name for name, variable in self.variables.items() if variable.numeric and variable.fill is not None
        ]
        flags = [f"{name} is missing" for name in self.flagged]
        self.names += flags
        self.terms += flags

    def _spelled(self, text: object) -> str:
        return self.part.spelled(str(text).replace(CLIPPING, ""))

    def _aliased(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Array]]:
        require_columns(frame, self.variables, "The formula")
        read = {alias: self.variables[name].read(frame[name]) for alias, name in self.part.aliases().items()}
        unusable = {self.part.spelled(alias): bad for alias, (_, bad) in read.items() if bad.any()}
        columns = {alias: values for alias, (values, _) in read.items()}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(frame)), copy=False), unusable

    def columns(self, frame: pd.DataFrame) -> tuple[list[Array], dict[str, Array]]:
        """The columns, and for each variable that cannot be used somewhere, those rows. They hold NaN."""
        aliased, unusable = self._aliased(frame)
        if self.plain:
            columns = [aliased[str(term)].to_numpy(float) for term in self.part.terms]
        else:
            columns = list(self._evaluated(aliased, unusable))
        flags = [is_missing(frame[name]).astype(float) for name in self.flagged]
        return columns + flags, unusable

    def _evaluated(self, aliased: pd.DataFrame, unusable: dict[str, Array]) -> Array:
        """The terms' values, columns by rows."""
        values = np.full((len(self.names) - len(self.flagged), len(aliased)), np.nan)
        usable: Selection = slice(None)
        if unusable:
            usable = ~np.any(list(unusable.values()), axis=0)
            aliased = aliased[usable].reset_index(drop=True)
        if len(aliased):
            values[:, usable] = evaluate(self.part, aliased, self.spec).to_numpy(float).T[1:]
        return values

    def finite(self, frame: pd.DataFrame) -> list[Array]:
        """The columns, for rows that must all be usable."""
        columns, unusable = self.columns(frame)
        for name, bad in unusable.items():
            shown = listing(frame[name][bad].unique(), 3)
            raise OrthostatError(f"{name!r} is missing or new in {bad.sum():,} rows: {shown}. Drop or recode them.")
        for term, column in zip(self.terms, columns):
            count = np.count_nonzero(~np.isfinite(column))
            if count:
                raise OrthostatError(
                    f"{term!r} is infinite or undefined in {count:,} of {len(column):,} rows. "
                    "Drop those rows, or use a term that is finite there, such as log1p for a log of zero."
                )
        return columns

    def require_rowwise(self, frame: pd.DataFrame, columns: list[Array]) -> None:
        """Refuse terms such as `I(x - x.mean())`, whose value for a row changes with the other rows."""
        if self.plain:
            return
        last_columns = {term: j for j, term in enumerate(self.terms) if "(" in term or "{" in term}
        for term, j in last_columns.items():
            for row in (columns[j].argmax(), columns[j].argmin()):
                try:
                    alone = self.columns(frame.iloc[[row]])[0][j][0]
                except OrthostatError:
                    alone = np.nan
                if not abs(alone - columns[j][row]) <= 1e-8 * np.abs(columns[j]).max():
                    raise OrthostatError(
                        f"{term!r} depends on the other rows, so it would mean something else for new ones. "
                        "Use center(x) or scale(x), which remember the training data, or make the column first."
                    )


def independent(columns: list[Array]) -> Array:
    """Which columns add to a constant and the columns before them. With few rows, only copies fail that test."""
    width = len(columns)
    rows = len(columns[0]) if columns else 0
    means = np.array([column.mean() for column in columns])
    gram = np.zeros((width, width))
    for start in range(0, rows, GRAM_BLOCK):
        block = np.array([column[start : start + GRAM_BLOCK] for column in columns]) - means[:, None]
        gram += block @ block.T
    varies = np.diag(gram) > 1e-26 * rows * means**2
    scale = np.sqrt(np.where(varies, np.diag(gram), np.inf))
    correlation = gram / np.outer(scale, scale)
    if width >= rows - 1:
        is_copy = (np.abs(np.tril(correlation, -1)) > 1 - 1e-12).any(1)
        return varies & ~is_copy

    return independent_in_order(correlation)
