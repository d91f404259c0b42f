"""Read a data file. The formula says which names to expect, which is how a header below a title is found."""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from orthostat.errors import OrthostatError, listing, warn
from orthostat.state import warning_filter

MISSING = ["", ".", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>"]
# The header is sought in the top rows, and the style of the numbers is judged on the first lines.
TOP_ROWS = 50
FIRST_LINES = 1000
SEPARATORS = ",;\t|"
SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
ISO_DATE = r"\d{4}-\d\d-\d\d([ T][\d:.]+)?"

# pandas only warns when it drops the fields that run past the header.
_refusing_long_rows = warning_filter("error", pd.errors.ParserWarning)


@dataclass(frozen=True)
class Format:
    """What the user said about the file."""

    sep: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    na: Sequence[str] | None = None
    sheet: str | None = None

    @property
    def missing(self) -> list[str]:
        return [*MISSING, *(self.na or ())]


class _Header(NamedTuple):
    row: int
    names_found: int


def mentions(text: str, name: Any) -> bool:
    """Whether the name stands in the text as a whole word. Blanks and whole numbers are not names."""
    name = str(name).strip()
    if not name or name.isdigit():
        return False
    return re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", text) is not None


def _header(rows: Iterable[Sequence[Any]], formula: str) -> _Header:
    """The first of the rows that hold the most of the formula's names."""
    best = _Header(row=0, names_found=0)
    for position, row in enumerate(rows):
        names = {cell for cell in row if isinstance(cell, str) and mentions(formula, cell)}
        if len(names) > best.names_found:
            best = _Header(position, len(names))
    return best


def _cleaned_text(column: pd.Series) -> pd.Series:
    """Text with one spelling for what looks alike, or dates if it holds nothing else."""
    column = column.str.normalize("NFC").str.replace("\xa0", " ").str.strip()
    if column.dropna().str.fullmatch(ISO_DATE).all():
        return pd.to_datetime(column, format="ISO8601")
    return column


def _refuse_totals(frame: pd.DataFrame) -> None:
    """Refuse a last row that sums the rows above it in two columns, or in the only numeric one."""
    if len(frame) <= 5:
        return
    numbers = frame.select_dtypes("number").astype(float)
    last = numbers.iloc[-1].fillna(0)
    above = numbers.iloc[:-1]
    sums = above.sum()
    equals_sum = (last - sums).abs() <= 1e-3 * sums.abs()
    # A sum no larger than an ordinary entry could be matched by chance.
    stands_out = sums.abs() > above.abs().max()
    needed = 2 if len(last) > 1 else 1
    if (equals_sum & stands_out).sum() >= needed:
        raise OrthostatError("The last row holds the columns' totals. Remove it.")


def _tidied(frame: pd.DataFrame, header: Sequence[Any]) -> pd.DataFrame:
    """Restore names that pandas renumbered, drop empty rows and unnamed columns, and refuse a row of totals."""
    width = frame.shape[1]
    names = ["" if pd.isna(name) else str(name).strip() for name in header[:width]]
    names += [""] * (width - len(names))
    frame = frame.set_axis(names, axis=1)
    frame = frame.loc[:, frame.columns != ""].dropna(how="all")
    # Names may repeat, so columns go by position.
    for position, kind in enumerate(frame.dtypes):
        column = frame.iloc[:, position]
        if pd.api.types.is_string_dtype(kind) and pd.api.types.infer_dtype(column) == "string":
            frame.isetitem(position, _cleaned_text(column))
    _refuse_totals(frame)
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


def _first_lines(path: Path, encoding: str) -> pd.Series:
    """Whole lines, by a separator that no file uses. pandas takes care of compression and byte order marks."""
    return pd.read_csv(
        path,
        sep="\x1f",
        header=None,
        nrows=FIRST_LINES,
        dtype=str,
        quoting=csv.QUOTE_NONE,
        skip_blank_lines=False,
        na_filter=False,
        encoding=encoding,
        names=["line"],
    )["line"]


def _text(path: Path, formula: str, form: Format) -> pd.DataFrame:
    """The separator is the one that reveals the most of the formula's names."""
    lines = _first_lines(path, form.encoding)
    separators = (form.sep or SEPARATORS).replace("\\t", "\t")
    rows = {sep: list(csv.reader(lines, delimiter=sep, skipinitialspace=True)) for sep in separators}
    headers = {sep: _header(rows[sep][:TOP_ROWS], formula) for sep in separators}
    sep = max(headers, key=lambda sep: headers[sep].names_found)
    header = headers[sep]
    if not header.names_found:
        raise OrthostatError(
            f"No column of the formula is named at the top of {path.name}, "
            f"which starts {listing(lines[:1].str[:80]) or 'empty'}. "
            "Check the names and their case, or pass --sep or --encoding."
        )
    names = rows[sep][header.row]
    if sep != "," and not (form.decimal or form.thousands):
        _refuse_doubtful_points([row for row in rows[sep][header.row :] if len(row) == len(names)])
    with _refusing_long_rows:
        frame = pd.read_csv(
            path,
            sep=sep,
            skiprows=header.row,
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


def _spreadsheet(path: Path, formula: str, form: Format) -> pd.DataFrame:
    sheet = form.sheet or 0
    with pd.ExcelFile(path) as book:
        top = book.parse(sheet, header=None, nrows=TOP_ROWS, keep_default_na=False)
        header = _header(top.to_numpy(), formula)
        if not header.names_found:
            raise OrthostatError(
                "No column of the formula is named at the top of that sheet. "
                f"Pass --sheet with one of {listing(book.sheet_names)}."
            )
        frame = book.parse(sheet, skiprows=header.row, na_values=form.missing, keep_default_na=False)
    return _tidied(frame, top.iloc[header.row].tolist())


def _with_value_labels(path: Path, name: str, codes: pd.Series) -> pd.Series:
    """A Stata variable as a factor if all its values are labelled, and otherwise its `codes`."""
    try:
        labelled = pd.read_stata(path, columns=[name])[name]
    except ValueError:
        warn(
            f"{name!r} has the same label for several values, so it is read as a number. Write C({name}) for a factor."
        )
        return codes
    labels = [value for value in labelled.dropna().unique() if isinstance(value, str)]
    if len(labels) == codes.nunique():
        return labelled
    if labels:
        warn(
            f"{name!r} is read as a number, including its codes for {listing(labels)}. "
            "If those mean missing, pass them with --na."
        )
    return codes


def _stata(path: Path, factors: Callable[[pd.DataFrame], list[str]]) -> tuple[pd.DataFrame, dict[str, str]]:
    with pd.read_stata(path, iterator=True, convert_categoricals=False) as reader:
        frame = reader.read()
        variable_labels = reader.variable_labels()
        labelled_codes = [code for table in reader.value_labels().values() for code in table]
    if labelled_codes:
        for name in factors(frame):
            codes = frame[name]
            # Labels cost another reading of the file, so skip the variables that cannot have any.
            if pd.api.types.is_numeric_dtype(codes) and codes.isin(labelled_codes).any():
                frame[name] = _with_value_labels(path, name, codes)
    return frame, variable_labels


def _masked(frame: pd.DataFrame, markers: Sequence[str] | None) -> pd.DataFrame:
    """Make the markers missing, as text or as numbers, in a file that stores its types."""
    if not markers:
        return frame
    numbers = pd.to_numeric(pd.Series(markers, dtype=object), errors="coerce").dropna()
    return frame.mask(frame.isin([*markers, *numbers]))


def read(
    path: Path, formula: str, form: Format, factors: Callable[[pd.DataFrame], list[str]]
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The data, and its variable labels. `factors` lists the columns that may take their value labels."""
    if not path.exists():
        raise OrthostatError(f"There is no file {path}.")
    suffix = path.suffix.lower()
    try:
        if suffix in SPREADSHEETS:
            return _spreadsheet(path, formula, form), {}
        if suffix == ".dta":
            frame, labels = _stata(path, factors)
            return _masked(frame, form.na), labels
        if suffix in (".parquet", ".pq") or path.is_dir():
            return _masked(pd.read_parquet(path), form.na), {}
        return _text(path, formula, form), {}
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
