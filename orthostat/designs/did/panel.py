"""Reshape a long panel with one adoption date into one row per unit, with its change in outcome."""

from dataclasses import replace

import numpy as np
import pandas as pd

from orthostat.core.rows import Array, Rows
from orthostat.data.columns import Variable, distinct, is_missing, require_columns
from orthostat.data.dataset import Dataset, account_for, assemble
from orthostat.data.encoder import Encoder
from orthostat.data.matrix import Matrix
from orthostat.data.roles import Roles
from orthostat.data.sample import Quantity, Source
from orthostat.data.treatment import Treatment, single_column
from orthostat.errors import OrthostatError, listing, warn


def _adoption(treated: Array, periods: pd.Index, name: str) -> int:
    """The first treated period, given a unit by period array of 0, 1 and NaN."""
    group = (treated == 1).any(1)
    if group.all():
        raise OrthostatError(
            "Every unit is treated at some time. Difference-in-differences needs units that never are."
        )
    if ((np.fmax.accumulate(treated, 1) == 1) & (treated == 0)).any():
        raise OrthostatError(
            f"{name!r} switches off for some units, "
            f"over the periods {listing(periods)} in that order. `did` needs it to stay on."
        )
    first = (treated[group] == 1).argmax(1)
    if (treated[group, first.min() :] == 0).any():
        raise OrthostatError(
            f"Adoption is staggered: units start {name!r} in {listing(periods[np.unique(first)])}. `did` handles one "
            "date. Keep one cohort and the never-treated units, or use a staggered estimator."
        )
    if first.min() == 0:
        raise OrthostatError(
            f"{name!r} is 1 from the first period. It must be 0 before adoption, for treated units too."
        )
    return int(first.min())


def build_panel(
    roles: Roles, frame: pd.DataFrame, unit: str, time: str, quantity: Quantity
) -> tuple[Dataset, pd.Index, int]:
    """The dataset, the periods, and the position of the first treated one.

    The outcome is its mean after adoption minus its value in the last period before. Covariates, weights and
    clusters come from that period. `quantity` has every period's change from it.
    """
    require_columns(frame, [unit, time], "`did`")
    assert roles.treatment is not None
    needed = [unit, time, *roles.outcome.variables, *roles.treatment.variables]
    present = ~np.any([is_missing(frame[name]) for name in needed], axis=0)
    if roles.missing == "raise" and not present.all():
        raise OrthostatError(f"{(~present).sum():,} rows lack one of {listing(needed)}.")
    long = frame[present]
    if not len(long):
        raise OrthostatError(f"No row has all of {listing(needed)}.")
    units, periods = distinct(long[unit]), distinct(long[time])
    if periods.inferred_type == "string" and not isinstance(long[time].dtype, pd.CategoricalDtype):
        raise OrthostatError(
            f"{time!r} is text, which has no order in time. Use numbers, dates or an ordered category."
        )
    cells = units.get_indexer(long[unit]), periods.get_indexer(long[time])
    if repeats := long.duplicated([unit, time]).sum():
        raise OrthostatError(f"{repeats:,} rows repeat a pair of {unit!r} and {time!r}. A panel has one row for each.")
    treatment = Treatment.learn(roles.treatment, long, roles.baseline)
    if treatment.count != 2:
        raise OrthostatError(f"`did` needs {treatment.name!r} to be 0 or 1.")
    outcome = Matrix(roles.outcome, {v: Variable.learn(long[v], ()) for v in roles.outcome.variables}, long)
    y, treated, position = np.full((3, len(units), len(periods)), np.nan)
    y[cells], treated[cells], position[cells] = (
        single_column(outcome, long, "outcome"),
        treatment.encode(long),
        range(len(long)),
    )
    start = _adoption(treated, periods, treatment.name)

    complete = np.isfinite(y[:, start - 1 :]).all(1)
    changes = (y - y[:, [start - 1]])[complete]
    base, last = (long.iloc[position[complete, period].astype(int)] for period in (start - 1, -1))
    for name in roles.cluster:
        if (long[name].groupby(cells[0]).nunique() > 1).any():
            raise OrthostatError(f"The cluster {name!r} changes within a unit. Clusters must hold whole units.")
    base = base.assign(**{name: last[name].array for name in roles.treatment.variables}).set_index(unit, drop=False)
    usable, lost = roles.usable(base)
    incomplete = (
        f"{frame[unit].nunique() - complete.sum():,} units not seen in every period from {periods[start - 1]} on"
    )
    notes = [incomplete] if frame[unit].nunique() > complete.sum() else []
    for note in notes:
        warn(f"Dropped {note}.")
    notes += filter(None, [account_for(lost, int(usable.sum()), roles.missing)])
    encoder = Encoder(roles, base[usable])
    encoder.binary_outcome = False
    sample = encoder.encode(Source(base), usable)
    sample = replace(sample, y=changes[usable, start:].mean(1)).carrying(quantity, changes[usable])
    return assemble(encoder, Rows(sample), " and ".join(notes)), periods, start
