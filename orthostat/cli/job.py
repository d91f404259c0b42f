"""Run one command: read, fit, write, and turn any failure into one message."""

import re
import sys
import warnings
from contextlib import ExitStack
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from orthostat.cli.reading import Format, mentions, read
from orthostat.data.columns import is_partitioned
from orthostat.data.formula import ALIAS, parse
from orthostat.designs.entry import EntryPoint
from orthostat.errors import OrthostatError, OrthostatWarning, require_choice
from orthostat.files import replacing
from orthostat.options import Shell
from orthostat.report.document import Table, with_estimates
from orthostat.report.tables import ENDINGS, table


def _for_the_shell(message: object, entry: EntryPoint) -> str:
    """With the command's options in place of Python's keywords."""
    text = str(message)
    if "--" not in text:
        keyword = re.compile(rf"`?\b({'|'.join(option.name for option in entry.call.options())})=`?")
        text = keyword.sub(lambda match: f"--{match[1].replace('_', '-')} ", " ".join(text.split())).replace(" .", ".")
    text = text.replace("Convert it with pd.to_datetime", "Write them as 2024-01-31")
    return text.replace("Convert it to numbers,", "Pass --decimal, --thousands or --na to read it as numbers,").strip()


def _may_be_factors(formula: str, numeric_options: str, frame: pd.DataFrame) -> list[str]:
    """Columns that appear only as plain terms on the right, where labels are welcome."""
    outcome, *parts = parse(formula, list(frame.columns), (), {})
    numeric = set(outcome.variables)
    for part in parts:
        for factor in (factor for term in part.terms for factor in term.factors):
            unwrapped = re.sub(r"^(C|factor)\((\w+)\)$", r"\2", str(factor))
            if not ALIAS.fullmatch(unwrapped):
                numeric.update(part.aliases(factor).values())
    used = dict.fromkeys(name for part in parts for name in part.variables)
    return [name for name in used if name not in numeric and not mentions(numeric_options, name)]


def _require_safe(outputs: list[Path], inputs: list[Path]) -> None:
    for i, output in enumerate(outputs):
        for other in [*inputs, *outputs[:i]]:
            same = output.exists() and other.exists() and output.samefile(other)
            if same or output.resolve().is_relative_to(other.resolve()):
                raise OrthostatError(f"Writing {output} would overwrite or alter {other}. Choose another path.")
        if not output.resolve().parent.is_dir() or output.is_dir():
            raise OrthostatError(f"Cannot write {output}: it is a folder, or its folder does not exist.")


def _as_text(cell: Any) -> Any:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def _write(table: Any, draft: Path) -> None:
    if is_partitioned(table) or draft.suffix.lower() == ".parquet":
        table.to_parquet(draft)
        return
    texts = table.select_dtypes(exclude="number")
    table = table.assign(**{name: column.map(_as_text) for name, column in texts.items()}).rename(columns=_as_text)
    write = table.to_csv if draft.suffix.lower() == ".csv" else table.to_excel
    write(draft, index=False)


def _read_partitioned(path: Path, form: Format, scheduler: str | None, stack: ExitStack) -> Any:
    try:
        import dask.dataframe
        import distributed
    except ImportError:
        raise OrthostatError('A Parquet folder needs Dask. Install orthostat with its "dask" extra.') from None
    if form.na:
        raise OrthostatError("--na cannot be used with a Parquet folder. Store missing values as nulls.")
    if scheduler:
        stack.enter_context(distributed.Client(scheduler, timeout=10))
    return dask.dataframe.read_parquet(path.resolve())


def _keywords(entry: EntryPoint, arguments: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """The entry point's keywords, and the text of those that name numeric columns."""
    keywords = {}
    numeric = []
    for option in entry.call.options():
        if option.positional:
            continue
        shell = option.shell or Shell()
        value = arguments[option.name]
        if shell.parse and value is not None:
            value = shell.parse(value)
        keywords[option.name] = value
        if shell.numeric:
            numeric.append(str(value))
    return keywords, " ".join(numeric)


def _run(entry: EntryPoint, arguments: dict[str, Any], stack: ExitStack) -> str:
    formula = arguments["formula"]
    path = arguments["data"]
    report = arguments["report"]
    predictions = arguments["predictions"]
    paper = arguments["table"]
    form = Format(**{field.name: arguments[field.name] for field in fields(Format)})
    keywords, numeric = _keywords(entry, arguments)
    files = {name: value for name, value in keywords.items() if isinstance(value, Path)}
    partitioned = entry.call.distributable and (path.is_dir() or arguments["scheduler"])
    _require_safe([output for output in (report, predictions, paper) if output], [path, *files.values()])
    if paper:
        require_choice("the ending of --table", paper.suffix.lower(), ENDINGS)
    if predictions:
        endings = [".parquet"] if partitioned else [".csv", ".parquet", ".xlsx"]
        require_choice("the ending of --predictions", predictions.suffix.lower(), endings)

    labels: dict[str, str] = {}
    if partitioned:
        data = _read_partitioned(path, form, arguments["scheduler"], stack)
    else:
        data, labels = read(path, formula, form, partial(_may_be_factors, formula, numeric))

    def same_factors(frame: pd.DataFrame) -> list[str]:
        return list(data.select_dtypes("category").columns.intersection(frame.columns))

    keywords |= {name: read(file, formula, form, same_factors)[0] for name, file in files.items()}
    result = entry.function(formula, data, **keywords)
    asked = arguments.get("contrast")
    contrasts = [Table("Contrasts", result.contrast(asked))] if asked else []
    summary = with_estimates(result.summary(), contrasts)
    if predictions:
        _write(result._prediction_table(data), stack.enter_context(replacing(predictions)))
    if paper:
        table([result, *(block.frame for block in contrasts)], paper, labels=labels)
    if report:
        result._write_report(report, labels, added=contrasts)
    return summary.as_json() if arguments["json"] else summary.as_text()


def run(entry: EntryPoint, arguments: dict[str, Any]) -> int:
    """The exit status."""

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        print(f"warning: {_for_the_shell(message, entry)}", file=sys.stderr)

    try:
        with warnings.catch_warnings(), ExitStack() as stack:
            warnings.simplefilter("default", OrthostatWarning)
            warnings.showwarning = show_warning
            output = _run(entry, arguments, stack)
    except Exception as error:
        kind = "" if isinstance(error, OrthostatError | OSError) else f"{type(error).__name__}: "
        print(f"error: {kind}{_for_the_shell(error, entry)}", file=sys.stderr)
        return 1
    encoding = sys.stdout.encoding or "utf-8"
    print(output.encode(encoding, "replace").decode(encoding))
    return 0
