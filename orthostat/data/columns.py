"""Read a frame's columns as float64 numbers or as factors, the same way at fitting and at prediction."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Self

import narwhals as nw
import numpy as np
import pandas as pd
from pandas.api import types

from orthostat.core.rows import Array
from orthostat.errors import OrthostatError, listing, suggestion

MISSING_LEVEL = "(missing)"
# Text that a person would read as a number, with any sign, currency or separators, or as a date.
NUMBER = r"\s*[-+−(]?[$€£]?\s*(?:\d[\d,. ']*|[.,]\d+)(?:[eE][-+]?\d+)?\s*[%$€£)-]?\s*"
DATE = r"\s*\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}(?:[ T].*)?"
DATE_KINDS = ("date", "datetime", "datetime64")
NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")
# A factor is taken for an identifier if it has more levels than this, and fewer than two rows to a level.
IDENTIFIER_LEVELS = 50


def is_partitioned(data: Any) -> bool:
    return nw.dependencies.is_dask_dataframe(data)


def _to_pandas(data: Any) -> pd.DataFrame:
    if is_partitioned(data):
        raise OrthostatError("Only `cate` and `predict` take a Dask DataFrame. Pass a sample, with `.compute()`.")
    table = nw.from_native(data, pass_through=True)
    if not isinstance(table, nw.DataFrame):
        raise OrthostatError(
            f"The data must be a pandas or polars DataFrame or an Arrow table, not a {type(data).__name__}."
        )
    # Only an Enum has an order that somebody chose.
    unordered = [name for name, kind in table.schema.items() if kind == nw.Categorical]
    if unordered:
        table = table.with_columns(nw.col(unordered).cast(nw.String))
    return table.to_pandas()


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas view of the data, which later changes to the caller's frame cannot reach."""
    frame = data if isinstance(data, pd.DataFrame) else _to_pandas(data)
    return frame.set_axis([str(name) for name in frame.columns], axis=1)


def require_columns(frame: pd.DataFrame, names: Iterable[str], role: str) -> None:
    for name in names:
        if not isinstance(name, str):
            raise OrthostatError(f"{role} must name a column; a {type(name).__name__} was given.")
        if name not in frame.columns:
            raise OrthostatError(
                f"{role} needs the column {name!r}, which is not there. {suggestion(name, frame.columns)}"
            )
        if not frame.columns.is_unique and (frame.columns == name).sum() > 1:
            raise OrthostatError(f"The data has more than one column named {name!r}. Rename one.")


def is_categorical(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def is_missing(column: pd.Series) -> Array:
    """Which rows hold NA, NaN or blank text."""
    if types.is_float_dtype(column) and types.is_extension_array_dtype(column):
        # These types can hold a NaN that `isna` does not see.
        return np.isnan(column.to_numpy(float, na_value=np.nan))
    missing = column.isna().to_numpy()
    if types.is_numeric_dtype(column) or types.is_datetime64_any_dtype(column):
        return missing
    blanks = [value for value in column.dropna().unique() if isinstance(value, str) and not value.strip()]
    if not blanks:
        return missing
    return missing | column.isin(blanks).to_numpy()


def are_whole(levels: pd.Index) -> bool:
    return bool((levels.to_numpy() % 1 == 0).all())


def _days(durations: pd.Series) -> Array:
    return (pd.to_timedelta(durations) / pd.Timedelta(days=1)).to_numpy(float, na_value=np.nan)


def is_date(column: pd.Series) -> bool:
    return types.infer_dtype(column, skipna=True) in DATE_KINDS


def _numbers(column: pd.Series) -> Array | None:
    """The column as float64, with dates and durations in days; None for a factor."""
    if is_categorical(column):
        return None
    kind = "floating" if types.is_numeric_dtype(column) else types.infer_dtype(column, skipna=True)
    if kind in DATE_KINDS:
        return _days(pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC"))
    if kind in ("timedelta", "timedelta64"):
        return _days(column)
    if kind == "complex" or types.is_complex_dtype(column):
        raise OrthostatError(f"{column.name!r} holds {column.dtype} values. Convert them to real numbers.")
    if kind in NUMBER_KINDS:
        return column.to_numpy(float, na_value=np.nan)
    return None


def holds_numbers(column: pd.Series) -> bool:
    return _numbers(column) is not None


def _exceeds_floats(column: pd.Series) -> bool:
    """Whether it has whole numbers so large that float64 would merge some."""
    return types.is_integer_dtype(column) and column.notna().any() and max(column.max(), -int(column.min())) > 2**53


def _refuse_disguised(name: str, counts: pd.Series, categorical: bool) -> None:
    """Numbers or dates stored as text would become one dummy per value. `counts` has the rows at each level."""
    if isinstance(counts.index, pd.PeriodIndex):
        raise OrthostatError(f"{name!r} holds periods. Convert it with .dt.to_timestamp(), or write C({name}).")
    text = counts.index.to_series().astype(str)
    if text.str.fullmatch(DATE).mean() > 0.5:
        raise OrthostatError(f"{name!r} holds dates as text. Convert it with pd.to_datetime, or write C({name}).")
    numeric = text.str.fullmatch(NUMBER).to_numpy(bool)
    share_of_rows = counts[numeric].sum() / counts.sum()
    share_of_levels = numeric.mean()
    numbered_categories = categorical and numeric.all()
    if max(share_of_rows, share_of_levels) > 0.5 and not numbered_categories:
        unreadable = text[pd.to_numeric(text, errors="coerce").isna()]
        examples = unreadable if len(unreadable) else text
        raise OrthostatError(
            f"{name!r} looks numeric but is stored as text, with values such as {listing(examples)}. "
            f"Convert it to numbers, or write C({name}) if it is a factor."
        )
    if len(counts) > max(IDENTIFIER_LEVELS, counts.sum() / 2):
        raise OrthostatError(
            f"{name!r} has {len(counts):,} different values, like an identifier. "
            "Leave it out, or make it a number or a date."
        )


def distinct(column: pd.Series) -> pd.Index:
    """The values present, in the categories' order or sorted."""
    present = column[~is_missing(column)]
    if is_categorical(column):
        return present.cat.remove_unused_categories().cat.categories
    # Unlike `sorted`, this orders a mixture of numbers and text.
    _, values = pd.factorize(np.asarray(present.unique()), sort=True)
    return pd.Index(values).infer_objects()


@dataclass(frozen=True, eq=False)
class Variable:
    """One column as the fit saw it. A factor has `levels`. `fill` stands in for a missing value, if those are kept."""

    name: str
    numeric: bool
    levels: pd.Index | None = None
    fill: Any = None

    @classmethod
    def learn(cls, column: pd.Series, declared: Collection[str], keep: bool = False) -> Self:
        """`declared` names the columns that the formula makes factors. With `keep`, missing values get a stand-in."""
        name = str(column.name)
        numbers = None if name in declared and _exceeds_floats(column) else _numbers(column)
        needs_fill = keep and is_missing(column).any()
        if numbers is not None:
            if np.isnan(numbers).all():
                raise OrthostatError(f"{name!r} has no values. Leave it out.")
            # The lower median is a value that occurs, so it is also one of any levels.
            median = float(np.nanquantile(numbers, 0.5, method="lower")) if needs_fill else None
            levels = distinct(pd.Series(numbers)) if name in declared else None
            return cls(name, numeric=True, levels=levels, fill=median)
        levels = distinct(column)
        if name not in declared:
            _refuse_disguised(name, column.value_counts().reindex(levels), is_categorical(column))
        if needs_fill:
            return cls(name, numeric=False, levels=levels.append(pd.Index([MISSING_LEVEL])), fill=MISSING_LEVEL)
        return cls(name, numeric=False, levels=levels)

    def read(self, column: pd.Series) -> tuple[Any, Array]:
        """The values, and which are unusable: missing with no stand-in, or a level that the fit never saw."""
        return self._read_numbers(column) if self.numeric else self._read_labels(column)

    def _read_labels(self, column: pd.Series) -> tuple[pd.Categorical, Array]:
        assert self.levels is not None
        codes = self.levels.get_indexer(column)
        if self.fill is not None:
            codes[is_missing(column)] = len(self.levels) - 1
        return pd.Categorical.from_codes(codes, self.levels), codes < 0

    def _read_numbers(self, column: pd.Series) -> tuple[Array, Array]:
        numbers = _numbers(column)
        if numbers is None:
            # New rows may hold the same numbers as categories, or among blanks.
            numbers = _numbers(column.astype(object).mask(is_missing(column)))
        if numbers is None:
            raise OrthostatError(f"{self.name!r} was numeric in the fit, but holds {listing(column.unique(), 3)} here.")
        if self.fill is not None:
            numbers = np.where(np.isnan(numbers), self.fill, numbers)
        if self.levels is None:
            return numbers, np.isnan(numbers)
        unseen = self.levels.get_indexer(pd.Index(numbers)) < 0
        numbers = np.where(unseen, self.levels[0], numbers)
        # Whole levels are then named 1 and not 1.0.
        return numbers.astype(int if are_whole(self.levels) else float), unseen
