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

from orthostat import api
from orthostat.cli.reading import Format, mentions, read
from orthostat.data.columns import is_partitioned
from orthostat.data.formula import ALIAS, parse
from orthostat.errors import OrthostatError, OrthostatWarning, require_choice
from orthostat.files import replacing

KEYWORD = re.compile(
    r"`?\b(baseline|target|learner|loss|missing|folds|cluster|weights|absorb|instrument|propensity|depth|rule|scheme|budget|p)=`?"
)


def _for_the_shell(message: object) -> str:
    text = (
        KEYWORD.sub(r"--\1 ", " ".join(str(message).split())).replace(" .", ".")
        if "--" not in str(message)
        else str(message)
    )
    text = text.replace("Convert it with pd.to_datetime", "Write them as 2024-01-31")
    return text.replace("Convert it to numbers,", "Pass --decimal, --thousands or --na to read it as numbers,").strip()


def _value(text: str | None) -> Any:
    """A number, a column name, or ARM=VALUE pairs."""
    if text is None:
        return None
    if "=" in text:
        return {
            arm.strip(): _value(value.strip()) for arm, _, value in (pair.rpartition("=") for pair in text.split(","))
        }
    try:
        return int(text) if text.isdigit() else float(text)
    except ValueError:
        return text


def _may_be_factors(formula: str, options: dict[str, Any], frame: pd.DataFrame) -> list[str]:
    """Columns that appear only as plain terms on the right, where labels are welcome."""
    outcome, *parts = parse(formula, list(frame.columns), (), {})
    factors = [(part, str(factor)) for part in parts for term in part.terms for factor in term.factors]
    computed = {
        n
        for part, text in factors
        if not ALIAS.fullmatch(re.sub(r"^(C|factor)\((\w+)\)$", r"\2", text))
        for n in part.aliases(text).values()
    }
    numeric = " ".join(str(options.get(name)) for name in ("weights", "propensity", "cost", "instrument", "time"))
    used = dict.fromkeys(name for part in parts for name in part.variables)
    return [name for name in used if name not in {*computed, *outcome.variables} and not mentions(numeric, name)]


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


def _write_predictions(result: Any, command: str, data: Any, draft: Path) -> None:
    """A row for each row of the data, numbered from 1; under `did`, a row for each unit."""
    predictions = result.predict(None if command == "did" else data)
    table = predictions.to_frame() if predictions.ndim == 1 else predictions
    if is_partitioned(data):
        table.to_parquet(draft)
        return
    table = (
        table.reset_index()
        if command == "did"
        else table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row")).reset_index()
    )
    if draft.suffix.lower() == ".parquet":
        table.to_parquet(draft)
        return
    texts = table.select_dtypes(exclude="number")
    table = table.assign(**{name: column.map(_as_text) for name, column in texts.items()}).rename(columns=_as_text)
    (table.to_csv if draft.suffix.lower() == ".csv" else table.to_excel)(draft, index=False)


def _run(command: str, options: dict[str, Any], stack: ExitStack) -> str:
    formula, path, report, predictions, as_json = (
        options.pop(name) for name in ("formula", "data", "report", "predictions", "json")
    )
    form, scheduler = (
        Format(**{field.name: options.pop(field.name) for field in fields(Format)}),
        options.pop("scheduler", None),
    )
    partitioned = command == "cate" and (path.is_dir() or scheduler)
    _require_safe([p for p in (report, predictions) if p], [p for p in (path, options.get("population")) if p])
    if predictions:
        require_choice(
            "the ending of --predictions",
            predictions.suffix.lower(),
            [".parquet"] if partitioned else [".csv", ".parquet", ".xlsx"],
        )
    options |= {
        name: _value(options[name]) for name in ("folds", "propensity", "cost", "variance_penalty") if name in options
    }
    options |= {name: options[name].split(",") for name in ("target", "learner") if "," in options[name]}
    factors = partial(_may_be_factors, formula, options)
    if partitioned:
        try:
            import dask.dataframe
            import distributed
        except ImportError:
            raise OrthostatError('A Parquet folder needs Dask. Install orthostat with its "dask" extra.') from None
        if form.na:
            raise OrthostatError("--na cannot be used with a Parquet folder. Store missing values as nulls.")
        if scheduler:
            stack.enter_context(distributed.Client(scheduler, timeout=10))
        data, labels = dask.dataframe.read_parquet(path.resolve()), {}  # type: tuple[Any, dict[str, str]]
    else:
        data, labels = read(path, formula, form, factors)
    if options.get("population"):
        options["population"] = read(
            options["population"],
            formula,
            form,
            lambda frame: list(data.select_dtypes("category").columns.intersection(frame.columns)),
        )[0]
    result = getattr(api, command)(formula, data, **options)
    summary = result.summary()
    if predictions:
        _write_predictions(result, command, data, stack.enter_context(replacing(predictions)))
    if report:
        result.report(report, labels=labels)
    return summary.as_json() if as_json else summary.as_text()


def run(command: str, options: dict[str, Any]) -> int:
    """The exit status."""
    try:
        with warnings.catch_warnings(), ExitStack() as stack:
            warnings.simplefilter("default", OrthostatWarning)
            warnings.showwarning = lambda message, *_, **__: print(
                f"warning: {_for_the_shell(message)}", file=sys.stderr
            )
            output = _run(command, options, stack)
    except Exception as error:
        kind = "" if isinstance(error, OrthostatError | OSError) else f"{type(error).__name__}: "
        print(f"error: {kind}{_for_the_shell(error)}", file=sys.stderr)
        return 1
    encoding = sys.stdout.encoding or "utf-8"
    print(output.encode(encoding, "replace").decode(encoding))
    return 0
