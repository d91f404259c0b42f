"""Refuse factor covariates that cross-fitting could not adjust for."""

import numpy as np
import pandas as pd

from orthostat.core.rows import subsample
from orthostat.data.clusters import between_share
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, warn

SMALL_LEVELS = 8


def require_learnable_levels(dataset: Dataset, sample: Sample) -> None:
    """A level's effect can be learned only if it has rows in other folds, and only separated from a treatment
    that varies within it."""
    if dataset.roles.propensity is not None or sample.fold is None or not dataset.encoder.treatment:
        return
    sample = subsample(sample, 300_000)
    assert sample.fold is not None
    fold, treatment = pd.Series(sample.fold[:, 0]), dataset.encoder.treatment.name
    for name, variable in dataset.encoder.variables.items():
        if variable.levels is None or name in dataset.roles.absorb:
            continue
        codes = variable.levels.get_indexer(variable.read(sample.frame[name])[0])
        if between_share(sample.t * 1.0, codes) > 0.99 and not dataset.roles.instruments:
            raise OrthostatError(
                f"{treatment!r} does not vary within {name!r}, so their effects cannot be told apart. "
                f'If whole groups were assigned, use cluster="{name}" and leave it out of the formula.'
            )
        if (fold.groupby(codes).transform("nunique") == 1).mean() > 0.5 and not sample.absorbed:
            raise _unseen(repr(name), f'absorb="{name}"')
        if len(variable.levels) > 100 and dataset.nobs < SMALL_LEVELS * len(variable.levels):
            warn(
                f"{name!r} has few rows in each level, so some of its confounding may remain. "
                f'absorb="{name}" removes it all.'
            )
    if sample.cluster is None or sample.absorbed:
        return
    # The same for indicators that the user made.
    indicators = [j for j, column in enumerate(sample.x.columns) if len(column.bins) == 2]
    rare = [sample.x.values[j] != np.median(sample.x.values[j]) for j in indicators]
    lonely = [rows for rows in rare if fold[rows].nunique() == 1]
    if len(lonely) > 2 and np.any(lonely, axis=0).mean() > 0.5:
        raise _unseen("the indicator columns", "`absorb`")


def _unseen(what: str, cure: str) -> OrthostatError:
    return OrthostatError(
        f"Most levels of {what} lie in one fold, as they do when they lie within clusters, so cross-fitting cannot "
        f"adjust for them. Use {cure} instead."
    )
