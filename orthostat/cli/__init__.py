"""The `orthostat` command, with a subcommand for each entry point. It imports nothing heavy until a job starts."""

import inspect
from dataclasses import MISSING
from pathlib import Path
from typing import Annotated, Any, Literal, get_origin

import typer

from orthostat.designs.entry import ENTRY_POINTS, EntryPoint
from orthostat.options import Option, Shell

app = typer.Typer(
    help=(
        "Treatment effects, policies and regressions by orthogonal statistical learning. "
        "Formulas run Python, so use only those you trust."
    ),
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _parameter(name: str, kind: Any, info: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info])


def _own(name: str, kind: Any, description: str, default: Any = None) -> inspect.Parameter:
    return _parameter(name, kind, typer.Option(f"--{name}", help=description), default)


DATA = _parameter("data", Path, typer.Argument(help="A CSV, Stata, Parquet or Excel file, or a Parquet folder."))
SCHEDULER = _own("scheduler", str | None, "The address of a Dask scheduler, for Parquet data.")
CONTRAST = _own("contrast", list[str] | None, 'A combination of arms to report, such as "4 - 2". It can be repeated.')
FILES = [
    _own("report", Path | None, "Write an HTML report here."),
    _own("predictions", Path | None, "Write each row's prediction to this .csv, .parquet or .xlsx file."),
    _own("table", Path | None, "Write a table for a paper to this .tex, .docx or .html file."),
    _own("json", bool, "Print the summary as JSON.", False),
    _own("sep", str | None, "A text file's field separator; by default, the one in its header."),
    _own("decimal", str | None, "A text file's decimal mark."),
    _own("thousands", str | None, "A text file's thousands mark."),
    _own("encoding", str, "A text file's encoding, such as cp1252 or utf-16.", "utf-8"),
    _own("na", list[str] | None, "A further value that means missing, such as -99. It can be repeated."),
    _own("sheet", str | None, "An Excel sheet's name; by default the first."),
]


def _from_option(option: Option) -> inspect.Parameter:
    # The library checks a choice itself, with its own message.
    shell = option.shell or Shell(kind=str if get_origin(option.kind) is Literal else option.kind)
    description = (shell.help or option.description).replace("`", "")
    if option.positional:
        return _parameter(option.name, str, typer.Argument(help=description))
    info = typer.Option(*filter(None, [shell.flag]), help=description)
    if option.default is MISSING:
        return _parameter(option.name, shell.kind, info)
    as_text = shell.parse and option.default is not None
    return _parameter(option.name, shell.kind, info, str(option.default) if as_text else option.default)


def _add_command(entry: EntryPoint) -> None:
    def command(**arguments: Any) -> None:
        from orthostat.cli.job import run

        raise typer.Exit(run(entry, arguments))

    parameters = [DATA if option.name == "data" else _from_option(option) for option in entry.call.options()]
    if entry.call.compares_arms:
        parameters.append(CONTRAST)
    parameters += [SCHEDULER, *FILES] if entry.call.distributable else FILES
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    summary = (entry.function.__doc__ or "").partition("\n\nArgs:")[0]
    app.command(entry.call.function.replace("_", "-"), help=summary.replace("`", ""))(command)


for _entry in ENTRY_POINTS.values():
    if [option.name for option in _entry.call.options() if option.positional] == ["formula", "data"]:
        _add_command(_entry)


def main() -> None:
    app(prog_name="orthostat")
