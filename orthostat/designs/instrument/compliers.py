"""Whom the instrument moves."""

from dataclasses import replace

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.designs.instrument.ratios import Ratios

# Where the instrument has many values, compliers are those whom it moves between these quantiles.
EXTREMES = (0.01, 0.99)


def share(first_stage: pd.DataFrame, instrument: Array) -> pd.DataFrame:
    """The one-row table of the first stage on `instrument`, times that instrument's range."""
    low, high = (0, 1) if np.isin(instrument, (0, 1)).all() else np.quantile(instrument, EXTREMES)
    table = first_stage.set_axis(["share"])
    ends = ["conf_low", "conf_high"]
    if table["estimate"].iloc[0] < 0:
        table["estimate"] *= -1
        table[ends] = -table[ends[::-1]].to_numpy()
    table[["estimate", "std_error", *ends]] *= high - low
    return table


def means(average: Ratios, level: float) -> list[pd.DataFrame]:
    """A row for each covariate x: sum w x D / sum w D, which is the effect of t on x t (Abadie 2003)."""
    equations = average.equations
    sample = equations.errors.sample
    rows = []
    for name, values in zip(sample.x.names, sample.x.values):
        product = replace(equations, outcome=values * equations.regressors[0])
        row = Ratios.solve(product, pd.Index([name])).tidy(level)
        rows.append(row.assign(everyone=np.average(values, weights=sample.weight)))
    return rows
