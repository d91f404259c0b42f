"""Append another population's covariates to the rows, marked as having no outcome."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.features import Features
from orthostat.core.rows import Array
from orthostat.data.columns import as_frame, is_missing, require_columns
from orthostat.data.encoder import Encoder
from orthostat.data.roles import numbers
from orthostat.data.sample import Clustering, Sample, Source
from orthostat.errors import OrthostatError, warn

FEWEST_ROWS = 10


def _usable(encoder: Encoder, frame: pd.DataFrame) -> tuple[pd.DataFrame, Array]:
    """The complete rows and their weights, which come from the fit's weight column if the frame has it."""
    roles = encoder.roles
    require_columns(frame, roles.covariates, "`population`")
    weight = np.ones(len(frame))
    for name in set(roles.weights) & set(frame.columns):
        weight = numbers(frame, name, "weight")
        if (weight < 0).any():
            raise OrthostatError(f"The population's weight {name!r} is negative in {(weight < 0).sum():,} rows.")
    gaps = np.isnan(weight)
    for name in roles.covariates:
        gaps |= is_missing(frame[name]) & (encoder.variables[name].fill is None)
    if gaps.any():
        if roles.missing == "raise":
            raise OrthostatError(f"The population has {gaps.sum():,} rows with missing values.")
        warn(f"Dropped {gaps.sum():,} rows of the population with missing values.")
    kept = ~gaps & (weight > 0)
    if kept.sum() < FEWEST_ROWS:
        raise OrthostatError(f"The population has {kept.sum()} usable rows. At least {FEWEST_ROWS} are needed.")
    return frame[kept], weight[kept]


def _require_same_constants(encoder: Encoder, frame: pd.DataFrame) -> None:
    """A term that the fit dropped as constant says nothing of other values."""
    controls = encoder.controls.finite(frame)
    encoder.controls.require_rowwise(frame, controls)
    columns = encoder.modifiers.finite(frame) + controls
    names = encoder.modifiers.names + encoder.controls.names
    for j, value in encoder.constants.items():
        if (columns[j] != value).any():
            raise OrthostatError(
                f"The populations do not overlap: {names[j]!r} is always {value:g} in the data, but not there."
            )


def encode_population(encoder: Encoder, data: Any) -> Sample:
    frame, weight = _usable(encoder, as_frame(data))
    _require_same_constants(encoder, frame)
    n = len(frame)
    return Sample(
        y=np.zeros(n),
        t=np.zeros(n, int),
        weight=weight / weight.mean(),
        x=encoder.features(frame),
        modifier_count=encoder.modifier_count,
        source=Source(frame),
        position=np.arange(n),
        observed=np.zeros(n, bool),
        levels=encoder.levels(frame),
    )


def _pooled_clustering(own: Clustering, other: Sample) -> Clustering:
    """The other rows form new clusters: by the fit's cluster column if they have it, and else one each."""
    name = own.labels[0].name
    frame = other.source.frame
    codes = pd.factorize(frame[name], use_na_sentinel=False)[0] if name in frame.columns else other.position
    new_labels = pd.Index([f"population {code}" for code in range(codes.max() + 1)])
    counts = [len(labels) for labels in own.labels]
    labels = tuple(labels.to_flat_index().append(new_labels).rename(labels.name) for labels in own.labels)
    return Clustering(np.vstack([own.codes, codes[:, None] + counts]), labels)


def pool(sample: Sample, other: Sample) -> Sample:
    """Both sets of rows, with the quantities that both carry."""
    levels = None
    if sample.levels is not None and other.levels is not None:
        levels = replace(sample.levels, codes=np.vstack([sample.levels.codes, other.levels.codes]))
    shared = sample.quantities.keys() & other.quantities.keys()
    return Sample(
        y=np.append(sample.y, other.y),
        t=np.append(sample.t, other.t),
        weight=np.append(sample.weight, other.weight),
        x=Features(np.hstack([sample.x.values, other.x.values]), sample.x.columns),
        modifier_count=sample.modifier_count,
        source=sample.source,
        position=np.append(sample.position, -1 - other.position),
        observed=np.append(sample.observed, other.observed),
        clustering=None if sample.clustering is None else _pooled_clustering(sample.clustering, other),
        levels=levels,
        quantities={key: np.concatenate([sample.quantities[key], other.quantities[key]]) for key in shared},
    )
