"""Read a data file. The formula says which names to expect, which is how a header below a title is found."""

import csv
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from orthostat.errors import OrthostatError, listing, warn

MISSING = ["", ".", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>"]
TOP_ROWS = 50
SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Format:
    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    na: Sequence[str] | None = None
    sheet: str | None = None

    @property
    def missing(self) -> list[str]:
        return [*MISSING, *(self.na or ())]


def mentions(text: str, name: Any) -> bool:
    return (
        bool(name := str(name).strip())
        and not name.isdigit()
        and bool(re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text))
    )


def _header(rows: Iterable[Sequence[Any]], formula: str) -> tuple[int, int]:
    """How many of the formula's names the best of these rows has, and which row that is."""
    counts = [len({cell for cell in row if isinstance(cell, str) and mentions(formula, cell)}) for row in rows]
    return max(counts, default=0), int(np.argmax(counts or [0]))


def _tidied(frame: pd.DataFrame, names: Sequence[Any]) -> pd.DataFrame:
    """Restore names that pandas renumbered, drop empty rows and margins, and refuse a row of totals."""
    names = ["" if pd.isna(name) else str(name).strip() for name in names] + [""] * frame.shape[1]
    frame = frame.set_axis(names[: frame.shape[1]], axis=1).loc[:, lambda frame: frame.columns != ""].dropna(how="all")
    for position in np.flatnonzero([pd.api.types.is_string_dtype(kind) for kind in frame.dtypes]):
        column = frame.iloc[:, position]
        if pd.api.types.infer_dtype(column) == "string":
            column = column.str.normalize("NFC").str.replace("\xa0", " ").str.strip()
            dates = column.dropna().str.fullmatch(r"\d{4}-\d\d-\d\d([ T][\d:.]+)?").all()
            frame.isetitem(position, pd.to_datetime(column, format="ISO8601") if dates else column)
    numbers = frame.select_dtypes("number").astype(float)
    last, sums = numbers.tail(1).sum(), numbers.iloc[:-1].sum()
    if len(frame) > 5 and ((last - sums).abs() <= 1e-3 * sums.abs())[
        sums.abs() > numbers.iloc[:-1].abs().max()
    ].sum() >= min(2, last.count() or 1):
        raise OrthostatError("The last row holds the columns' totals. Remove it.")
    return frame


def _refuse_doubtful_points(rows: list[list[str]]) -> None:
    """Where commas do not separate fields they may be decimal marks, and then 1.234 is over a thousand."""
    for name, *cells in zip(*rows):
        dotted = [cell for cell in cells if "." in cell and cell != "."]
        if dotted and all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell) for cell in dotted):
            raise OrthostatError(
                f"In {name!r}, {dotted[0]} could have a decimal point or a thousands mark. "
                "Pass --decimal . or --decimal , --thousands ."
            )


def _text(path: Path, formula: str, form: Format) -> pd.DataFrame:
    lines = pd.read_csv(
        path,
        sep="\x1f",
        header=None,
        nrows=1000,
        dtype=str,
        quoting=csv.QUOTE_NONE,
        skip_blank_lines=False,
        na_filter=False,
        encoding=form.encoding,
        names=["line"],
    )["line"]
    options = {
        sep: list(csv.reader(lines, delimiter=sep, skipinitialspace=True))
        for sep in (form.sep or SEPARATORS).replace("\\t", "\t")
    }
    sep = max(options, key=lambda sep: _header(options[sep][:TOP_ROWS], formula)[0])
    found, line = _header(options[sep][:TOP_ROWS], formula)
    if not found:
        raise OrthostatError(
            f"No column of the formula is named at the top of {path.name}, "
            f"which starts {listing(lines[:1].str[:80]) or 'empty'}. "
            "Check the names and their case, or pass --sep or --encoding."
        )
    names = options[sep][line]
    if sep != "," and not (form.decimal or form.thousands):
        _refuse_doubtful_points([row for row in options[sep][line:] if len(row) == len(names)])
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        frame = pd.read_csv(
            path,
            sep=sep,
            skiprows=line,
            index_col=False,
            skipinitialspace=True,
            na_values=form.missing,
            keep_default_na=False,
            decimal=form.decimal or ".",
            thousands=form.thousands,
            encoding=form.encoding,
            low_memory=False,
        )
    return _tidied(frame, names)


def _excel(path: Path, formula: str, form: Format) -> pd.DataFrame:
    with pd.ExcelFile(path) as book:
        top = book.parse(form.sheet or 0, header=None, nrows=TOP_ROWS, keep_default_na=False)
        found, line = _header(top.to_numpy(), formula)
        if not found:
            raise OrthostatError(
                "No column of the formula is named at the top of that sheet. "
                f"Pass --sheet with one of {listing(book.sheet_names)}."
            )
        return _tidied(
            book.parse(form.sheet or 0, skiprows=line, na_values=form.missing, keep_default_na=False),
            top.iloc[line].tolist(),
        )


def _stata(path: Path, factors: Callable[[pd.DataFrame], list[str]]) -> tuple[pd.DataFrame, dict[str, str]]:
    """A variable becomes a factor only if all its values are labelled."""
    with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
        frame, labels, labelled = reader.read(), reader.variable_labels(), reader.value_labels()
    for name in factors(frame) if labelled else ():
        codes = frame[name].dropna()
        if not pd.api.types.is_numeric_dtype(codes) or not any(
            codes.isin(list(table)).any() for table in labelled.values()
        ):
            continue
        try:
            column = pd.read_stata(path, columns=[name])[name]
        except ValueError:
            warn(
                f"{name!r} has the same label for several values, "
                f"so it is read as a number. Write C({name}) for a factor."
            )
            continue
        texts = [value for value in column.dropna().unique() if isinstance(value, str)]
        if len(texts) == codes.nunique():
            frame[name] = column
        elif texts:
            warn(
                f"{name!r} is read as a number, including its codes for {listing(texts)}. "
                "If those mean missing, pass them with --na."
            )
    return frame, labels


def read(
    path: Path, formula: str, form: Format, factors: Callable[[pd.DataFrame], list[str]]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The data, and its variable labels. `factors` lists the columns that may take their value labels."""
    if not path.exists():
        raise OrthostatError(f"There is no file {path}.")
    suffix = path.suffix.lower()
    try:
        if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
            return _excel(path, formula, form), {}
        if suffix not in (".dta", ".parquet", ".pq") and not path.is_dir():
            return _text(path, formula, form), {}
        frame, labels = _stata(path, factors) if suffix == ".dta" else (pd.read_parquet(path), {})
    except OrthostatError:
        raise
    except UnicodeError:
        raise OrthostatError(
            f"{path.name} is not {form.encoding} text. Pass --encoding, such as cp1252 or utf-16."
        ) from None
    except ImportError as error:
        raise OrthostatError(
            f'Reading {suffix or "Parquet"} needs another package; the "files" extra has the usual ones. {error}'
        ) from None
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise OrthostatError(
            f"Some rows of {path.name} have more fields than its header. Check --sep and the quoting. {error}"
        ) from None
    except Exception as error:
        raise OrthostatError(f"{path.name} cannot be read: {error}") from None
    markers = [*(form.na or ()), *pd.to_numeric(pd.Series(form.na or [], dtype=object), errors="coerce").dropna()]
    return frame.mask(frame.isin(markers)) if markers else frame, labels
