"""Refuse what a loss or cross-fitting could not adjust for."""

import numpy as np
import pandas as pd

from orthostat.core.rows import subsample
from orthostat.data.clusters import between_share
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, warn
from orthostat.fitting.folds import fold_of
from orthostat.fitting.loss import Loss

SMALL_LEVELS = 8
MOST_ROWS = 300_000


def require_learnable_levels(dataset: Dataset, loss: Loss, sample: Sample) -> None:
    """A level's effect needs rows in other folds, and can be told from a treatment only if that varies within it."""
    if loss.propensity_known or not dataset.encoder.treatment or sample.absorbed:
        return
    sample = subsample(sample, MOST_ROWS)
    fold = pd.Series(fold_of(sample))
    for name, variable in dataset.encoder.variables.items():
        if variable.levels is None:
            continue
        codes = variable.levels.get_indexer(variable.read(sample.frame[name])[0])
        if between_share(sample.t * 1.0, codes) > 0.99 and not loss.endogenous:
            raise OrthostatError(
                f"{dataset.treatment.name!r} does not vary within {name!r}, so their effects cannot be told apart. "
                f'If whole groups were assigned, use cluster="{name}" and leave it out of the formula.'
            )
        in_one_fold = fold.groupby(codes).transform("nunique") == 1
        if in_one_fold.mean() > 0.5:
            raise _unseen(repr(name), f'absorb="{name}"')
        if len(variable.levels) > 100 and dataset.nobs < SMALL_LEVELS * len(variable.levels):
            warn(
                f"{name!r} has few rows in each level, so some of its confounding may remain. "
                f'absorb="{name}" removes it all.'
            )
    if sample.cluster is not None:
        _require_learnable_indicators(sample, fold)


def _require_learnable_indicators(sample: Sample, fold: pd.Series) -> None:
    """The same for indicators that the user made."""
    indicators = [values for values, column in zip(sample.x.values, sample.x.columns) if len(column.bins) == 2]
    rarer_side = [values != np.median(values) for values in indicators]
    in_one_fold = [rows for rows in rarer_side if fold[rows].nunique() == 1]
    if len(in_one_fold) > 2 and np.any(in_one_fold, axis=0).mean() > 0.5:
        raise _unseen("the indicator columns", "`absorb`")


def _unseen(what: str, cure: str) -> OrthostatError:
    return OrthostatError(
        f"Most levels of {what} lie in one fold, as they do when they lie within clusters, so cross-fitting cannot "
        f"adjust for them. Use {cure} instead."
    )


def require_variation(loss: Loss, sample: Sample) -> None:
    """Something must be left of the treatment once the covariates are known."""
    if loss.mean_treatment and loss.mean_treatment.unexplained(sample) < 1e-5:
        raise OrthostatError(
            "The covariates determine the treatment, so its effect cannot be told from theirs. Remove those that do."
        )
