"""Learn a formula's columns from one frame, and encode that frame or any partition the same way."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from formulaic.parser.types import Term

from orthostat.core.features import Column, Features
from orthostat.core.rows import Array
from orthostat.data.calendar import Calendar
from orthostat.data.clusters import Clusters
from orthostat.data.columns import Variable, is_date, is_missing
from orthostat.data.matrix import Matrix, factor_levels, independent
from orthostat.data.roles import Roles, numbers
from orthostat.data.sample import Levels, Sample, Source
from orthostat.data.treatment import Treatment, single_column
from orthostat.errors import OrthostatError, listing, warn
from orthostat.parallel import LIGHT_ROWS, each

# A control with more levels than this gets an effect for each, and no columns.
MANY_LEVELS = 100


class Encoder:
    """What the usable rows in `frame` teach: kinds, levels, transforms, and which columns are redundant.

    Where `frame` is only a sample, `cluster_levels` lists all clusters and `rows` counts all rows.
    """

    def __init__(
        self, roles: Roles, frame: pd.DataFrame, cluster_levels: Sequence[pd.Index] = (), rows: int = 0
    ) -> None:
        self.roles = roles
        observed = frame[self.observed(frame)] if roles.missing == "model" else frame
        if not len(observed):
            raise OrthostatError(f"{roles.outcome.label!r} is missing in every row.")
        outcome_variables = {name: Variable.learn(observed[name], ()) for name in roles.outcome.variables}
        self.outcome = Matrix(roles.outcome, outcome_variables, observed)
        y = single_column(self.outcome, observed, "outcome")
        self.binary_outcome = bool(np.isin(y, (0, 1)).all())
        self.treatment = Treatment.learn(roles.treatment, frame, roles.baseline) if roles.treatment else None
        self._learn_terms(frame)
        columns = self._learn_columns(frame, sampled=bool(rows))
        self.clusters = Clusters(roles, frame, cluster_levels, rows or len(frame))
        self.clusters.orient(frame, self._treatments(frame), columns, self.modifier_count)
        self.weight_scale = numbers(frame, roles.weights[0], "weight").mean() if roles.weights else 1.0

    def _learn_terms(self, frame: pd.DataFrame) -> None:
        """Sort the covariates into modifiers, controls, and `factors` that get no columns."""
        roles = self.roles
        declared = roles.modifiers.declared_factors | roles.controls.declared_factors
        keep = roles.missing == "keep"
        self.variables = {name: Variable.learn(frame[name], declared, keep) for name in roles.covariates}
        wide = [term for term in roles.controls.terms if self._is_wide(term)]
        narrow = [term for term in roles.controls.terms if term not in wide]
        self.factors = [self.variables[name] for name in roles.controls.keeping(wide).variables]
        self.modifiers = Matrix(roles.modifiers, self.variables, frame)
        self.controls = Matrix(roles.controls.keeping(narrow), self.variables, frame)
        # Only nuisance models see the cycles, and without a treatment or controls there are none.
        adjusted = self.modifiers.terms + self.controls.terms if roles.treatment or roles.controls.terms else []
        dates = [variable for name, variable in self.variables.items() if name in adjusted and is_date(frame[name])]
        self.calendars = [Calendar.learn(date, frame) for date in dates]

    def _cycles(self, frame: pd.DataFrame) -> list[Array]:
        return [column for calendar in self.calendars for column in calendar.columns(frame).values()]

    def _is_wide(self, term: Term) -> bool:
        if len(term.factors) > 1:
            return False
        levels = factor_levels(self.roles.controls, term.factors[0], self.variables)
        return levels is not None and len(levels) > MANY_LEVELS

    def _learn_columns(self, frame: pd.DataFrame, sampled: bool) -> list[Array]:
        """Keep the columns that are not redundant, and return them."""
        modifiers = self.modifiers.finite(frame)
        controls = self.controls.finite(frame)
        self.modifiers.require_rowwise(frame, modifiers)
        if sampled:
            self.controls.require_rowwise(frame, controls)
        columns = modifiers + controls
        names = self.modifiers.names + self.controls.names
        terms = self.modifiers.terms + self.controls.terms
        written = len(columns)
        for calendar in self.calendars:
            for name, column in calendar.columns(frame).items():
                columns.append(column)
                names.append(name)
                terms.append(calendar.date.name)

        kept = independent(columns)
        dropped = np.flatnonzero(~kept[:written])
        self.kept = np.flatnonzero(kept)
        self.modifier_count = int(kept[: len(modifiers)].sum())
        periods = {calendar.date.name: calendar.periods for calendar in self.calendars}

        def describe(j: int) -> Column:
            return Column(names[j], columns[j], periods.get(names[j], ()))

        self.columns = tuple(each(describe, self.kept.tolist(), light=len(frame) < 4 * LIGHT_ROWS))
        self.terms = [terms[j] for j in self.kept]
        self.constants = {j: columns[j][0] for j in dropped if np.ptp(columns[j]) == 0}
        used = {column.name for column in self.columns}
        self.redundant = [name for name in names[:written] if name not in used and not name.endswith(" is missing")]
        if self.redundant:
            warn(f"Dropped {listing(self.redundant)}: constant, or a combination of earlier terms.")
        return [columns[j] for j in self.kept]

    def _treatments(self, frame: pd.DataFrame) -> Array:
        return self.treatment.encode(frame) if self.treatment else np.zeros(len(frame), int)

    def observed(self, frame: pd.DataFrame) -> Array:
        return ~np.any([is_missing(frame[name]) for name in self.roles.outcome.variables], axis=0)

    def features(self, frame: pd.DataFrame) -> Features:
        columns = self.modifiers.finite(frame) + self.controls.finite(frame) + self._cycles(frame)
        return self._first_features(columns, len(self.kept), len(frame))

    def _first_features(self, columns: list[Array], count: int, rows: int) -> Features:
        """The first `count` of the columns that were kept."""
        values = np.array([columns[j] for j in self.kept[:count]]).reshape(count, rows)
        return Features(values, self.columns[:count])

    def new_modifiers(self, frame: pd.DataFrame) -> tuple[Features, Array]:
        """Modifiers for the rows that have them, and which those are."""
        columns, unusable = self.modifiers.columns(frame)
        usable = np.ones(len(frame), bool)
        for bad in unusable.values():
            usable &= ~bad
        for column in columns:
            usable &= np.isfinite(column)
        x = self._first_features(columns, self.modifier_count, len(frame))
        if usable.all():
            return x, usable
        counts = ", ".join(f"{name!r}: {bad.sum():,}" for name, bad in unusable.items()) or "a term is not finite"
        warn(f"{(~usable).sum():,} rows get NaN: a modifier is missing or has a level not seen in the fit ({counts}).")
        return x[usable], usable

    def levels(self, frame: pd.DataFrame) -> Levels | None:
        codes = []
        count = 0
        for factor in self.factors:
            assert factor.levels is not None
            values, unusable = factor.read(frame[factor.name])
            if unusable.any():
                raise OrthostatError(f"{factor.name!r} is missing or new in {unusable.sum():,} rows.")
            codes.append(count + factor.levels.get_indexer(values))
            count += len(factor.levels)
        return Levels(np.column_stack(codes), count) if codes else None

    def _outcomes(self, frame: pd.DataFrame) -> tuple[Array, Array]:
        """The outcome, and where it is observed."""
        if self.roles.missing != "model":
            return single_column(self.outcome, frame, "outcome"), np.ones(len(frame), bool)
        observed = self.observed(frame)
        y = np.zeros(len(frame))
        y[observed] = single_column(self.outcome, frame[observed], "outcome")
        return y, observed

    def weights(self, frame: pd.DataFrame) -> Array:
        if not self.roles.weights:
            return np.ones(len(frame))
        return numbers(frame, self.roles.weights[0], "weight") / self.weight_scale

    def encode(self, source: Source, usable: Array) -> Sample:
        frame = source.frame if usable.all() else source.frame.loc[usable, self.roles.columns]
        y, observed = self._outcomes(frame)
        return Sample(
            y=y,
            t=self._treatments(frame),
            weight=self.weights(frame),
            x=self.features(frame).coded(),
            modifier_count=self.modifier_count,
            source=source,
            position=np.flatnonzero(usable),
            observed=observed,
            clustering=self.clusters.encode(frame),
            levels=self.levels(frame),
            extras={name: numbers(frame, name, "column") for name in self.roles.extras},
        )
