"""The tables of each row's nuisance predictions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from orthostat.data.sample import Sample
from orthostat.fitting.folds import fold_of
from orthostat.fitting.pipeline import Estimation


def _column_names(name: str, outputs: int, arms: Sequence[object]) -> list[str]:
    if outputs == 1:
        return [name]
    keys = arms if outputs == len(arms) else range(outputs)
    return [f"{name}[{key}]" for key in keys]


def nuisance_table(fit: Estimation) -> Any:
    """A column for each output of each nuisance, and one for the fold. It is lazy if the rows are partitioned."""
    nuisances = fit.loss.nuisances
    arms = fit.loss.assignment.labels if fit.loss.assignment else []
    held_out = fit.crossfit.fresh().held_out

    def table(sample: Sample) -> pd.DataFrame:
        sample = sample.own_rows()
        # A list, since a written loss may give its nuisance a name that another column has.
        columns = []
        for nuisance in nuisances:
            values = np.where(held_out(sample)[:, None], nuisance(sample), np.nan)
            columns.append(pd.DataFrame(values, columns=_column_names(nuisance.name, values.shape[1], arms)))
        columns.append(pd.DataFrame({"fold": fold_of(sample).astype(int)}))
        return pd.concat(columns, axis=1).set_axis(sample.index)

    return fit.prepared.collect(table)


def propensity_table(fit: Estimation) -> Any:
    """A column for each arm, on the rows that averages use. It is lazy if the rows are partitioned."""
    assignment = fit.loss.assignment

    def table(sample: Sample) -> pd.DataFrame:
        sample = sample.own_rows()
        if assignment is None:
            return pd.DataFrame(index=sample.index)
        return pd.DataFrame(assignment.propensity(sample), sample.index, assignment.labels)

    return fit.rows.collect(table)
