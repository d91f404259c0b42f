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
NUMBER = r"\s*[-+−(]?[$€£]?\s*(?:\d[\d,. ']*|[.,]\d+)(?:[eE][-+]?\d+)?\s*[%$€£)-]?\s*"
DATE = r"\s*\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}(?:[ T].*)?"
NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty")


def is_partitioned(data: Any) -> bool:
    return nw.dependencies.is_dask_dataframe(data)


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas view of the data, which later changes to the caller's frame cannot reach."""
    if not isinstance(data, pd.DataFrame):
        if is_partitioned(data):
            raise OrthostatError("Only `cate` and `predict` take a Dask DataFrame. Pass a sample, with `.compute()`.")
        table = nw.from_native(data, pass_through=True)
        if not isinstance(table, nw.DataFrame):
            raise OrthostatError(
                f"The data must be a pandas or polars DataFrame or an Arrow table, not a {type(data).__name__}."
            )
        # Only an Enum has an order that somebody chose.
        unordered = [name for name, kind in table.schema.items() if kind == nw.Categorical]
        data = table.with_columns(nw.col(unordered).cast(nw.String)).to_pandas() if unordered else table.to_pandas()
    return data.set_axis([str(name) for name in data.columns], axis=1)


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


def is_missing(column: pd.Series) -> Array:
    missing = column.isna().to_numpy()
    if types.is_float_dtype(column) and types.is_extension_array_dtype(column):
        return np.isnan(column.to_numpy(float, na_value=np.nan))
    if types.is_numeric_dtype(column) or types.is_datetime64_any_dtype(column):
        return missing
    blanks = [value for value in column.dropna().unique() if isinstance(value, str) and not value.strip()]
    return missing | column.isin(blanks).to_numpy() if blanks else missing


def _numbers(column: pd.Series) -> Array | None:
    """The column as float64, with dates and durations in days; None for a factor."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return None
    kind = "floating" if types.is_numeric_dtype(column) else types.infer_dtype(column, skipna=True)
    if kind in ("date", "datetime", "datetime64"):
        column, kind = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC"), "timedelta"
    if kind in ("timedelta", "timedelta64"):
        column, kind = pd.to_timedelta(column) / pd.Timedelta(days=1), "floating"
    if kind == "complex" or types.is_complex_dtype(column):
        raise OrthostatError(f"{column.name!r} holds {column.dtype} values. Convert them to real numbers.")
    return column.to_numpy(float, na_value=np.nan) if kind in NUMBER_KINDS else None


def _refuse_disguised(name: str, counts: pd.Series, categorical: bool) -> None:
    """Numbers or dates stored as text would become one dummy per value."""
    if isinstance(counts.index, pd.PeriodIndex):
        raise OrthostatError(f"{name!r} holds periods. Convert it with .dt.to_timestamp(), or write C({name}).")
    text = counts.index.to_series().astype(str)
    if text.str.fullmatch(DATE).mean() > 0.5:
        raise OrthostatError(f"{name!r} holds dates as text. Convert it with pd.to_datetime, or write C({name}).")
    numeric = text.str.fullmatch(NUMBER).to_numpy(bool)
    if max(counts[numeric].sum() / counts.sum(), numeric.mean()) > 0.5 and not (categorical and numeric.all()):
        odd = text[pd.to_numeric(text, errors="coerce").isna()]
        raise OrthostatError(
            f"{name!r} looks numeric but is stored as text, with values such as {listing(odd if len(odd) else text)}. "
            f"Convert it to numbers, or write C({name}) if it is a factor."
        )
    if len(counts) > max(50, counts.sum() / 2):
        raise OrthostatError(
            f"{name!r} has {len(counts):,} different values, like an identifier. "
            "Leave it out, or make it a number or a date."
        )


def distinct(column: pd.Series) -> pd.Index:
    """The values present, in the categories' order or sorted."""
    present = column[~is_missing(column)]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return present.cat.remove_unused_categories().cat.categories
    return pd.Index(pd.factorize(np.asarray(present.unique()), sort=True)[1]).infer_objects()


@dataclass(frozen=True, eq=False)
class Variable:
    """One column as the fit saw it. A factor has `levels`. `fill` stands in for a missing value, if those are kept."""

    name: str
    numeric: bool
    levels: pd.Index | None = None
    fill: Any = None

    @classmethod
    def learn(cls, column: pd.Series, declared: Collection[str], keep: bool = False) -> Self:
        name, numbers = str(column.name), _numbers(column)
        gaps = keep and is_missing(column).any()
        if numbers is not None:
            if np.isnan(numbers).all():
                raise OrthostatError(f"{name!r} has no values. Leave it out.")
            fill = float(np.nanquantile(numbers, 0.5, method="lower")) if gaps else None
            return cls(name, True, distinct(pd.Series(numbers)) if name in declared else None, fill)
        levels = distinct(column)
        if name not in declared:
            counts = column.value_counts().reindex(levels)
            _refuse_disguised(name, counts, isinstance(column.dtype, pd.CategoricalDtype))
        return cls(
            name, False, levels.append(pd.Index([MISSING_LEVEL])) if gaps else levels, MISSING_LEVEL if gaps else None
        )

    def read(self, column: pd.Series) -> tuple[Any, Array]:
        """The values, and which are unusable: missing with no stand-in, or a level that the fit never saw."""
        if not self.numeric:
            assert self.levels is not None
            codes = self.levels.get_indexer(column)
            if self.fill is not None:
                codes[is_missing(column)] = len(self.levels) - 1
            return pd.Categorical.from_codes(codes, self.levels), codes < 0
        numbers = _numbers(column)
        if numbers is None:
            numbers = _numbers(column.astype(object).mask(is_missing(column)))
        if numbers is None:
            raise OrthostatError(f"{self.name!r} was numeric in the fit, but holds {listing(column.unique(), 3)} here.")
        if self.fill is not None:
            numbers = np.where(np.isnan(numbers), self.fill, numbers)
        if self.levels is None:
            return numbers, np.isnan(numbers)
        unseen = self.levels.get_indexer(pd.Index(numbers)) < 0
        whole = bool((self.levels.to_numpy() % 1 == 0).all())
        return np.where(unseen, self.levels[0], numbers).astype(int if whole else float), unseen
