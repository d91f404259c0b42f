"""Fit an entry game."""

import numpy as np
import pandas as pd

from orthostat.data.dataset import Dataset
from orthostat.designs.entry_game.loss import Entry
from orthostat.designs.steps import cross_fit, finished, read_dataset
from orthostat.errors import OrthostatError
from orthostat.options import Call
from orthostat.report.numbers import with_interval
from orthostat.results.function import FunctionResult
from orthostat.results.writer import Writer
from orthostat.targets.aggregates import resolve

CHECKED_ROWS = 50_000


class EntryResult(FunctionResult):
    """What `entry_game` returns. `tidy()` has the rival's effect in the row named after the rival."""

    _title = "Entry game"

    def _answer(self, writer: Writer, coefficients: pd.DataFrame) -> list[str]:
        effect = with_interval(coefficients.loc[self._fit.dataset.treatment.name])
        return [
            f"Entry by {writer.treatment} changes the payoff of {writer.outcome} from entry by {effect}, in log odds."
        ]


def _require_identified(dataset: Dataset, parametric: bool) -> None:
    """The rival's chance of entry must vary in a way that the payoff's own terms cannot."""
    if dataset.arms != 2 or not dataset.encoder.binary_outcome:
        raise OrthostatError("In an entry game both players' choices must be 0 or 1.")
    kinds_of_market = np.unique(dataset.rows.held.x.values[:, :CHECKED_ROWS], axis=1).shape[1]
    saturated = kinds_of_market <= dataset.encoder.modifier_count + 1
    if saturated or not (dataset.roles.controls.terms or parametric):
        raise OrthostatError(
            "The rival's effect is not identified here. Add something that shifts only the rival: `A ~ B | X | W`."
        )


def estimate(call: Call) -> EntryResult:
    dataset = read_dataset(call)
    _require_identified(dataset, resolve(call.target).parametric)
    return EntryResult(finished(cross_fit(call, dataset, Entry(dataset.treatment.name))), str(call))
