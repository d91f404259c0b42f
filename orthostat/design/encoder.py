"""Learn a formula's columns from one frame, and encode that frame or any partition the same way."""

from collections.abc import Mapping, Sequence
from numbers import Real

import numpy as np
import pandas as pd

from orthostat.design.columns import Variable, distinct, is_missing
from orthostat.design.matrix import Matrix, factor_levels, independent
from orthostat.design.roles import Roles, numbers
from orthostat.design.treatment import Treatment, single_column
from orthostat.errors import OrthostatError, listing, warn
from orthostat.features import Column, Features
from orthostat.parallel import LIGHT_ROWS, each
from orthostat.rows import Array
from orthostat.sample import Sample, Source

MANY_LEVELS = 100
FEWEST_DEFAULT_CLUSTERS = 20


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
        self.outcome = Matrix(
            roles.outcome, {v: Variable.learn(observed[v], ()) for v in roles.outcome.variables}, observed
        )
        y = single_column(self.outcome, observed, "outcome")
        if np.ptp(y) == 0:
            raise OrthostatError(f"The outcome {roles.outcome.label!r} is {y[0]:g} in every row.")
        self.binary_outcome = bool(np.isin(y, (0, 1)).all())
        self.treatment = roles.treatment and Treatment.learn(roles.treatment, frame, roles.baseline)
        self._learn_covariates(frame, sampled=bool(rows))
        self._learn_clusters(frame, cluster_levels, rows or len(frame))
        self.weight_scale = numbers(frame, roles.weights[0], "weight").mean() if roles.weights else 1.0
        self.instrument_values = {name: distinct(frame[name]) for name in roles.instruments}
        for name, values in self.instrument_values.items():
            if len(values) < 2:
                raise OrthostatError(f"The instrument {name!r} has the same value in every row.")

    def _learn_covariates(self, frame: pd.DataFrame, sampled: bool) -> None:
        roles = self.roles
        declared = roles.modifiers.declared_factors | roles.controls.declared_factors
        self.variables = {v: Variable.learn(frame[v], declared, roles.missing == "keep") for v in roles.covariates}
        wide = [
            term
            for term in roles.controls.terms
            if len(term.factors) == 1
            and (levels := factor_levels(roles.controls, term.factors[0], self.variables)) is not None
            and len(levels) > MANY_LEVELS
        ]
        self.factors = [self.variables[name] for name in roles.controls.keeping(wide).variables]
        self.factors += [Variable.learn(frame[name], [name]) for name in roles.absorb]
        self.modifiers = Matrix(roles.modifiers, self.variables, frame)
        self.controls = Matrix(
            roles.controls.keeping([t for t in roles.controls.terms if t not in wide]), self.variables, frame
        )
        first, second = self.modifiers.finite(frame), self.controls.finite(frame)
        self.modifiers.require_rowwise(frame, first)
        if sampled:
            self.controls.require_rowwise(frame, second)
        columns, names = first + second, self.modifiers.names + self.controls.names
        kept = independent(columns)
        self.kept = np.flatnonzero(kept)
        self.modifier_count = int(kept[: len(first)].sum())
        self.columns = tuple(each(lambda j: Column(names[j], columns[j]), self.kept, light=len(frame) < 4 * LIGHT_ROWS))
        self.terms = [(self.modifiers.terms + self.controls.terms)[j] for j in self.kept]
        used = {column.name for column in self.columns}
        self.redundant = [name for name in names if name not in used and not name.endswith(" is missing")]
        if self.redundant:
            warn(f"Dropped {listing(self.redundant)}: constant, or a combination of earlier terms.")

    def _learn_clusters(self, frame: pd.DataFrame, known: Sequence[pd.Index], rows: int) -> None:
        levels = dict(zip(self.roles.cluster, known or [distinct(frame[name]) for name in self.roles.cluster]))
        if self.roles.absorb and not levels:
            finest = max((distinct(frame[name]).rename(name) for name in self.roles.absorb), key=len)
            levels = {str(finest.name): finest} if len(finest) >= FEWEST_DEFAULT_CLUSTERS else {}
        for name, values in levels.items():
            if len(values) < 4:
                raise OrthostatError(f"{name!r} has {len(values)} clusters. Standard errors need at least 4.")
        ways = sorted(levels.items(), key=lambda item: len(item[1]))
        self.clusters = {name: values for name, values in ways if len(values) < rows}

    def observed(self, frame: pd.DataFrame) -> Array:
        return ~np.any([is_missing(frame[name]) for name in self.roles.outcome.variables], axis=0)

    def features(self, frame: pd.DataFrame) -> Features:
        columns = self.modifiers.finite(frame) + self.controls.finite(frame)
        return Features(np.array([columns[j] for j in self.kept]).reshape(len(self.kept), len(frame)), self.columns)

    def new_modifiers(self, frame: pd.DataFrame) -> tuple[Features, Array]:
        """Modifiers for the rows that have them, and which those are."""
        columns, unusable = self.modifiers.columns(frame)
        usable = np.ones(len(frame), bool)
        for mask in [*(~bad for bad in unusable.values()), *map(np.isfinite, columns)]:
            usable &= mask
        if not usable.all():
            counts = ", ".join(f"{name!r}: {bad.sum():,}" for name, bad in unusable.items()) or "a term is not finite"
            warn(
                f"{(~usable).sum():,} rows get NaN: a modifier is missing or has a level not seen in the fit ({counts})."
            )
        values = np.array([columns[j] for j in self.kept[: self.modifier_count]]).reshape(
            self.modifier_count, len(frame)
        )
        x = Features(values, self.columns[: self.modifier_count])
        return x if usable.all() else x[usable], usable

    def level_codes(self, frame: pd.DataFrame) -> tuple[Array | None, int]:
        codes, count = [], 0
        for factor in self.factors:
            assert factor.levels is not None
            values, unusable = factor.read(frame[factor.name])
            if unusable.any():
                raise OrthostatError(f"{factor.name!r} is missing or new in {unusable.sum():,} rows.")
            codes.append(count + factor.levels.get_indexer(values))
            count += len(factor.levels)
        return (np.column_stack(codes) if codes else None), count

    def _cluster_codes(self, frame: pd.DataFrame) -> tuple[Array | None, tuple[int, ...]]:
        codes = [levels.get_indexer(frame[name]) for name, levels in self.clusters.items()]
        counts = [len(levels) for levels in self.clusters.values()]
        if len(codes) == 2:
            cells, both = np.unique(codes[0] * counts[1] + codes[1], return_inverse=True)
            codes, counts = [*codes, both], [*counts, len(cells)]
        return (np.column_stack(codes) if codes else None), tuple(counts)

    @property
    def binary_instrument(self) -> bool:
        return [len(values) for values in self.instrument_values.values()] == [2]

    def _instruments(self, frame: pd.DataFrame) -> Array:
        if self.binary_instrument:
            ((name, values),) = self.instrument_values.items()
            return values.get_indexer(frame[name])[:, None]
        return np.column_stack([numbers(frame, name, "instrument") for name in self.roles.instruments])

    def _known_propensity(self, frame: pd.DataFrame) -> Array:
        given, treatment = self.roles.propensity, self.treatment
        if not treatment or treatment.arms is None or self.roles.absorb:
            raise OrthostatError("`propensity` needs a treatment with arms, and cannot be combined with `absorb`.")
        if not isinstance(given, Mapping) and treatment.count > 2:
            raise OrthostatError(
                f"With {treatment.count} arms, give `propensity` as a dict with an entry for each arm."
            )
        entries = treatment.per_arm("propensity", given) if isinstance(given, Mapping) else [None, given]
        if not all(isinstance(entry, str | Real | None) for entry in entries) or entries.count(None) > 1:
            raise OrthostatError("`propensity` takes a number or a column name for each arm, or for all but one.")
        columns = [
            numbers(frame, e, "propensity") if isinstance(e, str) else np.full(len(frame), e or 0.0) for e in entries
        ]
        if None in entries:
            columns[entries.index(None)] = 1 - np.sum(columns, axis=0)
        known = np.column_stack(columns)
        if count := (~((known > 0) & (known < 1)).all(1) | (np.abs(known.sum(1) - 1) > 1e-2)).sum():
            raise OrthostatError(f"`propensity` must lie strictly between 0 and 1 and sum to 1; {count:,} rows do not.")
        return known

    def encode(self, source: Source, usable: Array) -> Sample:
        roles, frame = self.roles, source.frame if usable.all() else source.frame.loc[usable, self.roles.columns]
        values = {f"column {name}": numbers(frame, name, "column") for name in roles.extras}
        if roles.missing == "model":
            values["observed"] = observed = self.observed(frame)
            y = np.zeros(len(frame))
            y[observed] = single_column(self.outcome, frame[observed], "outcome")
        else:
            y = single_column(self.outcome, frame, "outcome")
        if roles.instruments:
            values["instruments"] = self._instruments(frame)
        if roles.propensity is not None:
            values["propensity"] = self._known_propensity(frame)
        weight = (
            numbers(frame, roles.weights[0], "weight") / self.weight_scale if roles.weights else np.ones(len(frame))
        )
        t = self.treatment.encode(frame) if self.treatment else np.zeros(len(frame), int)
        return Sample(
            y,
            t,
            weight,
            self.features(frame).coded(),
            self.modifier_count,
            source,
            np.flatnonzero(usable),
            *self._cluster_codes(frame),
            *self.level_codes(frame),
            absorbed=bool(roles.absorb),
            values=values,
        )
