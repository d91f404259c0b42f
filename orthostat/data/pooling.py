"""Append another population's covariates to the rows, marked as having no outcome."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.features import Features
from orthostat.data.columns import as_frame, is_missing, require_columns
from orthostat.data.encoder import Encoder
from orthostat.data.roles import numbers
from orthostat.data.sample import Sample, Source
from orthostat.errors import OrthostatError, warn


def encode_population(encoder: Encoder, data: Any) -> Sample:
    """The frame's rows. They carry the fit's weight column if they have it."""
    frame, roles = as_frame(data), encoder.roles
    require_columns(frame, roles.covariates, "`population`")
    gaps = np.zeros(len(frame), bool)
    for name in roles.covariates:
        gaps |= is_missing(frame[name]) & (encoder.variables[name].fill is None)
    weight = np.ones(len(frame))
    for name in set(roles.weights) & set(frame.columns):
        weight = numbers(frame, name, "weight")
        if (weight < 0).any():
            raise OrthostatError(f"The population's weight {name!r} is negative in {(weight < 0).sum():,} rows.")
    if (gaps := gaps | np.isnan(weight)).any():
        if roles.missing == "raise":
            raise OrthostatError(f"The population has {gaps.sum():,} rows with missing values.")
        warn(f"Dropped {gaps.sum():,} rows of the population with missing values.")
    frame, weight = frame[kept := ~gaps & (weight > 0)], weight[kept]
    if (n := len(frame)) < 10:
        raise OrthostatError(f"The population has {n} usable rows. At least 10 are needed.")
    x = encoder.features(frame)
    columns = encoder.modifiers.finite(frame) + (controls := encoder.controls.finite(frame))
    encoder.controls.require_rowwise(frame, controls)
    for j, value in encoder.constants.items():
        if (columns[j] != value).any():
            name = (encoder.modifiers.names + encoder.controls.names)[j]
            raise OrthostatError(
                f"The populations do not overlap: {name!r} is always {value:g} in the data, but not there."
            )
    levels, count = encoder.level_codes(frame)
    sample = Sample(
        np.zeros(n), np.zeros(n, int), weight / weight.mean(), x, encoder.modifier_count, Source(frame), np.arange(n)
    )
    return replace(sample, levels=levels, level_count=count)


def pool(encoder: Encoder, sample: Sample, other: Sample) -> Sample:
    """Both sets of rows. The other's are clustered as the fit's are if they have its cluster column."""
    clusters, counts = None, ()  # type: tuple[Any, tuple[int, ...]]
    if sample.clusters is not None:
        name, frame = next(iter(encoder.clusters.levels)), other.source.frame
        own = pd.factorize(frame[name], use_na_sentinel=False)[0] if name in frame.columns else other.position
        clusters = np.vstack([sample.clusters, own[:, None] + sample.cluster_counts])
        counts = tuple(count + own.max() + 1 for count in sample.cluster_counts)
    shared = sample.values.keys() & other.values.keys()
    return replace(
        sample,
        y=np.append(sample.y, other.y),
        t=np.append(sample.t, other.t),
        weight=np.append(sample.weight, other.weight),
        x=Features(np.hstack([sample.x.values, other.x.values]), sample.x.columns),
        position=np.append(sample.position, np.full(len(other), -1)),
        clusters=clusters,
        cluster_counts=counts,
        levels=None if sample.levels is None or other.levels is None else np.vstack([sample.levels, other.levels]),
        fold=None,
        values={name: np.concatenate([sample.values[name], other.values[name]]) for name in shared}
        | {"observed": np.arange(len(sample) + len(other)) < len(sample)},
    )
