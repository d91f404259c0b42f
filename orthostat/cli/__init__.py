"""The `orthostat` command. It imports nothing heavy until a job starts."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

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

Formula = Annotated[str, Argument(help='Such as "Y ~ T | X1 + X2 | W1".')]
Data = Annotated[Path, Argument(help="A CSV, Stata, Parquet or Excel file, or a Parquet folder.")]
Target = Annotated[
    str, Option(help="auto, constant, linear, lasso, sparse, sieve, kernel, boost, neural or forest. Commas aggregate.")
]
Learner = Annotated[str, Option(help="The class for the nuisances, named as for --target.")]
Folds = Annotated[str | None, Option(help="A number, or a column of labels.")]
Repeats = Annotated[int, Option(help="Random splits to average over.")]
Scheme = Annotated[str, Option(help="dml2, dml1 or split.")]
Cluster = Annotated[list[str] | None, Option(help="A column to cluster by. Repeat it for two ways.")]
Weights = Annotated[str | None, Option(help="A column of sampling weights.")]
Propensity = Annotated[
    str | None, Option(help="Known assignment probabilities: a number, a column, or ARM=VALUE,ARM=VALUE.")
]
Baseline = Annotated[str | None, Option(help="The arm that the others are compared with.")]
Missing = Annotated[str, Option(help="drop, keep or raise; for regress also model.")]
Seed = Annotated[int, Option(help="Seeds the folds and learners.")]
Jobs = Annotated[int | None, Option(help="Cores to use; by default all.")]
Progress = Annotated[bool | None, Option("--progress/--no-progress", help="Show a bar on standard error.")]
Report = Annotated[Path | None, Option(help="Write an HTML report here.")]
Predictions = Annotated[Path | None, Option(help="Write each row's prediction to this .csv, .parquet or .xlsx file.")]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
Separator = Annotated[str | None, Option(help="A text file's field separator; by default, the one in its header.")]
Decimal = Annotated[str | None, Option(help="A text file's decimal mark.")]
Thousands = Annotated[str | None, Option(help="A text file's thousands mark.")]
Encoding = Annotated[str, Option(help="A text file's encoding, such as cp1252 or utf-16.")]
Markers = Annotated[
    list[str] | None, Option(help="A further value that means missing, such as -99. It can be repeated.")
]
Sheet = Annotated[str | None, Option(help="An Excel sheet's name; by default the first.")]


def _start(command: str, options: dict[str, Any]) -> None:
    from orthostat.cli.job import run

    raise typer.Exit(run(command, options))


# fmt: off
@app.command()
def cate(
    formula: Formula, data: Data, target: Target = "auto",
    loss: Annotated[str, Option(help="auto, r, dr, riesz or plugin.")] = "auto",
    instrument: Annotated[list[str] | None, Option(help="An instrument. It can be repeated.")] = None,
    absorb: Annotated[str | None, Option(help='Fixed effects, as "firm + year".')] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler, for Parquet data.")] = None,
    propensity: Propensity = None, baseline: Baseline = None,
    learner: Learner = "auto", folds: Folds = None, repeats: Repeats = 1, scheme: Scheme = "dml2",
    cluster: Cluster = None, weights: Weights = None, missing: Missing = "drop", seed: Seed = 0, n_jobs: Jobs = None,
    progress: Progress = None, report: Report = None, predictions: Predictions = None, json: Json = False,
    sep: Separator = None, decimal: Decimal = None, thousands: Thousands = None, encoding: Encoding = "utf-8",
    na: Markers = None, sheet: Sheet = None,
) -> None:
    """Estimate a treatment's effect, and how it varies."""
    _start("cate", locals())


@app.command()
def policy(
    formula: Formula, data: Data,
    rule: Annotated[str, Option(help="tree, linear, softmax or unrestricted.")] = "tree",
    depth: Annotated[int, Option(help="A tree's most levels.")] = 2,
    cost: Annotated[str, Option(help="Of treating: a number, a column, or ARM=VALUE,ARM=VALUE.")] = "0",
    budget: Annotated[float | None, Option(help="The largest share of units to treat.")] = None,
    maximize: Annotated[bool, Option("--maximize/--minimize", help="Whether a higher outcome is better.")] = True,
    min_leaf: Annotated[int | None, Option(help="A tree's fewest rows in a leaf.")] = None,
    variance_penalty: Annotated[str, Option(help="A number, or auto.")] = "0",
    loss: Annotated[str, Option(help="auto, dr, direct or ips.")] = "auto",
    doses: Annotated[list[float] | None, Option("--dose", help="Repeat for each dose, baseline first.")] = None,
    target: Target = "auto", propensity: Propensity = None, baseline: Baseline = None,
    learner: Learner = "auto", folds: Folds = None, repeats: Repeats = 1, scheme: Scheme = "dml2",
    cluster: Cluster = None, weights: Weights = None, missing: Missing = "drop", seed: Seed = 0, n_jobs: Jobs = None,
    progress: Progress = None, report: Report = None, predictions: Predictions = None, json: Json = False,
    sep: Separator = None, decimal: Decimal = None, thousands: Thousands = None, encoding: Encoding = "utf-8",
    na: Markers = None, sheet: Sheet = None,
) -> None:
    """Learn who to treat, and what that is worth."""
    _start("policy", locals())


@app.command()
def regress(
    formula: Formula, data: Data,
    p: Annotated[float, Option("--p", help="The power of the loss, above 1.")] = 2,
    population: Annotated[Path | None, Option(help="A file of covariates, for whose distribution to fit.")] = None,
    target: Target = "linear",
    learner: Learner = "auto", folds: Folds = None, repeats: Repeats = 1, scheme: Scheme = "dml2",
    cluster: Cluster = None, weights: Weights = None, missing: Missing = "drop", seed: Seed = 0, n_jobs: Jobs = None,
    progress: Progress = None, report: Report = None, predictions: Predictions = None, json: Json = False,
    sep: Separator = None, decimal: Decimal = None, thousands: Thousands = None, encoding: Encoding = "utf-8",
    na: Markers = None, sheet: Sheet = None,
) -> None:
    """Regress under a p-norm loss."""
    _start("regress", locals())


@app.command()
def did(
    formula: Formula, data: Data,
    unit: Annotated[str, Option(help="The column that names each unit.")],
    time: Annotated[str, Option(help="The column of periods.")],
    target: Target = "auto", propensity: Propensity = None, baseline: Baseline = None,
    learner: Learner = "auto", folds: Folds = None, repeats: Repeats = 1, scheme: Scheme = "dml2",
    cluster: Cluster = None, weights: Weights = None, missing: Missing = "drop", seed: Seed = 0, n_jobs: Jobs = None,
    progress: Progress = None, report: Report = None, predictions: Predictions = None, json: Json = False,
    sep: Separator = None, decimal: Decimal = None, thousands: Thousands = None, encoding: Encoding = "utf-8",
    na: Markers = None, sheet: Sheet = None,
) -> None:
    """Difference-in-differences on a long panel with one adoption date."""
    _start("did", locals())
# fmt: on


def main() -> None:
    app(prog_name="orthostat")
