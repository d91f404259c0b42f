"""Read long data: each row's adopter, period, outcome and weight, and from them the dates of adoption."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from orthostat.core.rows import Array, Record, Rows
from orthostat.data.columns import Variable, distinct, is_missing, require_columns
from orthostat.data.dataset import Dataset, account_for
from orthostat.data.encoder import Encoder
from orthostat.data.matrix import Matrix
from orthostat.data.roles import Roles, numbers
from orthostat.data.sample import Source
from orthostat.data.treatment import Treatment, single_column
from orthostat.designs.did import DidCall
from orthostat.designs.did.adoption import Adoption
from orthostat.designs.fixed_effects.assignment import assigner
from orthostat.designs.fixed_effects.panel import Factor
from orthostat.errors import OrthostatError, warn


@dataclass(frozen=True, eq=False)
class Observations(Record):
    """The rows with an outcome. `position` is each one's place in the data."""

    position: Array
    adopter: Array
    period: Array
    treated: Array
    y: Array
    weight: Array

    def spread(self, values: Array, shape: tuple[int, int], fill: float) -> Array:
        """One value for each row, laid out adopters by periods."""
        table = np.full(shape, fill)
        table[self.adopter, self.period] = values
        return table


@dataclass(frozen=True, eq=False)
class LongData:
    """The data as they were given, and what has been read of them.

    Attributes:
        dropped: Describes what was left out so far.
        coarser: Where the clusters were not the user's choice, any column by which adoption seems to be assigned.
    """

    roles: Roles
    frame: pd.DataFrame
    treatment: Treatment
    adoption: Adoption
    rows: Observations
    dropped: list[str]
    coarser: str | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.adoption.start), len(self.adoption.periods)

    def keeping(self, adopters: Array, reason: str) -> "LongData":
        """Only the adopters that the mask keeps, numbered afresh. The loss of any other is announced."""
        if adopters.all():
            return self
        note = f"{np.count_nonzero(~adopters):,} {reason}"
        warn(f"Dropped {note}.")
        rows = self.rows[adopters[self.rows.adopter]]
        rows = replace(rows, adopter=(np.cumsum(adopters) - 1)[rows.adopter])
        return replace(self, adoption=self.adoption.take(adopters), rows=rows, dropped=[*self.dropped, note])


def _periods(column: pd.Series) -> pd.Index:
    periods = distinct(column)
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return pd.Index(periods, dtype=object)
    if periods.inferred_type in ("string", "mixed", "mixed-integer"):
        raise OrthostatError(
            f"{column.name!r} is text, which has no order in time. Use numbers, dates or an ordered category."
        )
    return periods.sort_values()


def _treatment_table(rows: tuple[Array, Array], treated: Array, shape: tuple[int, int], call: DidCall) -> Array:
    """Adopters by periods: 0, 1, or NaN where there is no row."""
    cell = np.ravel_multi_index(rows, shape)
    counts = np.bincount(cell, minlength=np.prod(shape))
    if call.unit is not None and (repeats := np.maximum(counts - 1, 0).sum()):
        raise OrthostatError(
            f"{repeats:,} rows repeat a pair of {call.unit!r} and {call.time!r}. A panel has one row for each. "
            f'If they are different people in the same group, use group="{call.unit}" in place of `unit`.'
        )
    shares = np.bincount(cell, treated, len(counts)) / np.where(counts > 0, counts, np.nan)
    if mixed := np.count_nonzero((shares > 0) & (shares < 1)):
        raise OrthostatError(
            f"In {mixed:,} pairs of {call.group!r} and {call.time!r}, only some rows are treated. The treatment must "
            "be 1 for a whole group from its adoption on. Split the groups or the periods."
        )
    return shares.reshape(shape)


def _clustered_by_default(long: LongData, call: DidCall) -> LongData:
    """By whatever adopts, unless another column plainly is where adoption was decided."""
    frame = long.frame.iloc[long.rows.position]
    adopter = Factor.of(call.adopter, frame[call.adopter])
    time = Factor((call.time,), long.rows.period, long.adoption.periods)
    found = assigner(frame.drop(columns=long.roles.essential), adopter, time, [long.rows.treated])
    if found is None:
        return long
    if found.plain:
        require_columns(long.frame, [found.group.name], "`cluster`")
        return replace(long, roles=replace(long.roles, cluster=(found.group.name,)))
    return replace(long, coarser=found.group.name)


def read(call: DidCall, roles: Roles, frame: pd.DataFrame) -> LongData:
    """A panel needs covariates only before adoption, so only cross-sections lose rows to them here."""
    require_columns(frame, [call.adopter, call.time], "`did`")
    for name in {call.adopter, call.time}.intersection(roles.controls.declared_factors):
        raise OrthostatError(f"`did` already allows for an effect of each {name!r}. Leave C({name}) out.")
    needed = replace(roles, extras=(*roles.extras, call.adopter, call.time))
    usable, lost = (needed if call.unit is None else replace(needed, missing="keep")).usable(frame)
    dropped = account_for(lost, int(usable.sum()), roles.missing)
    observed = frame if usable.all() else frame.loc[usable, needed.essential]
    periods = _periods(observed[call.time])
    adopters = distinct(observed[call.adopter])
    adopter = adopters.get_indexer(frame[call.adopter])
    period = periods.get_indexer(frame[call.time])

    # A row without an outcome still shows whether its unit had adopted.
    dated = roles.weighs(frame) & (adopter >= 0) & (period >= 0)
    for name in roles.treatment_variables:
        dated &= ~is_missing(frame[name])
    dating = frame.loc[dated, roles.treatment_variables]
    assert roles.treatment is not None
    treatment = Treatment.learn(roles.treatment, dating, roles.baseline)
    if treatment.count != 2:
        raise OrthostatError(f"`did` needs {treatment.name!r} to be 0 or 1.")
    shape = (len(adopters), len(periods))
    table = _treatment_table((adopter[dated], period[dated]), treatment.encode(dating), shape, call)
    adoption = Adoption.read(table, periods, treatment.name, call)

    variables = {name: Variable.learn(observed[name], ()) for name in roles.outcome.variables}
    y = single_column(Matrix(roles.outcome, variables, observed), observed, "outcome")
    if np.ptp(y) == 0:
        raise OrthostatError(f"The outcome {roles.outcome.label!r} does not vary: it is {y[0]:g} throughout.")
    weight = numbers(observed, roles.weights[0], "weight") if roles.weights else np.ones(len(y))
    place = adopter[usable], period[usable]
    rows = Observations(np.flatnonzero(usable), *place, table[place] == 1, y, weight / weight.mean())
    long = LongData(roles, frame, treatment, adoption, rows, [dropped] if dropped else [])

    seen_untouched = np.zeros(len(adopters), bool)
    seen_untouched[rows.adopter[adoption.untouched[rows.adopter, rows.period]]] = True
    long = long.keeping(seen_untouched, f"of {call.adopter!r} with no outcome known to be from before the treatment")
    return _clustered_by_default(long, call) if call.cluster is None else long


def dataset_of(long: LongData, source: Source, usable: Array, arm: Array, weight: Array, unit: str = "") -> Dataset:
    """The usable rows of the source, in two arms: those whose cohorts are followed, and the rest."""
    frame = source.frame
    encoder = Encoder(replace(long.roles, treatment=None), frame if usable.all() else frame[usable])
    sample = replace(encoder.encode(source, usable), t=arm.astype(int), weight=weight)
    # These rows need not show the treatment or the outcome's whole range. The long data do.
    encoder.roles = long.roles
    encoder.treatment = long.treatment
    encoder.clusters.coarser = long.coarser
    encoder.binary_outcome = bool(np.isin(long.rows.y, (0, 1)).all())
    counts = np.bincount(sample.t, minlength=2)
    units = np.array([len(pd.unique(sample.unit[sample.t == code])) for code in (0, 1)])
    shares = np.bincount(sample.t, weight, 2) / weight.sum()
    return Dataset(encoder, Rows(sample), len(sample), " and ".join(long.dropped), counts, units, shares, unit)
