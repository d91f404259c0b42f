"""Which fold each row is in."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.rows import Array, Rows
from orthostat.data.columns import distinct, require_columns
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.data.strata import SMALL, Strata
from orthostat.errors import OrthostatError, listing, require_count

MOST_FOLDS = 1000
# In the choice of how many folds to use, a cluster counts as this many rows at most.
ROWS_PER_CLUSTER = 20
# A stratum with up to this share of the units lies in one fold.
WHOLE_STRATUM = 0.05


def fold_of(sample: Sample, repeat: int = 0) -> Array:
    assert sample.fold is not None
    return sample.fold[:, repeat]


def default_folds(rows: float) -> int:
    """More folds train on more rows, which matters only while rows are scarce."""
    if rows <= 4000:
        return 4
    return 3 if rows <= 30_000 else 2


def deal(sample: Sample, strata: Array, count: int, seed: int, groups: Array | None = None) -> Array:
    """Deal whole `groups`, by default the clusters, out to `count` folds in turn, stratum by stratum."""
    groups = sample.cluster if groups is None else groups
    units = np.arange(len(sample)) if groups is None else groups
    if groups is not None:
        # A cluster belongs with its rarest stratum, so that every fold gets some of each.
        frequency = np.bincount(strata)[strata] * (strata.max() + 1) + strata
        strata = pd.Series(frequency).groupby(units).min().reindex(range(units.max() + 1)).to_numpy()
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    labels = np.empty(len(order), np.int16)
    labels[order] = np.arange(len(order)) % count
    return labels[units]


def _deal_trial(sample: Sample, design: Strata, count: int, seed: int) -> Array:
    """A stratum's training rows give away its held-out rows' arms, the more so the smaller it is. So strata are kept
    whole, but for those too large for that, whose every arm is spread over the folds."""
    whole = (design.size < SMALL) | (design.size <= WHOLE_STRATUM * len(design.first_rows))
    kinds = np.where(whole, design.arm, design.arms + design.cell)
    return deal(sample, kinds, count, seed, design.keeping_whole(whole))


def _hashed(sample: Sample, count: int, seed: int) -> Array:
    """Folds that each partition can work out alone."""
    random = np.random.default_rng(seed)
    if sample.cluster is not None:
        return (random.permutation(sample.cluster_counts[0]) % count).astype(np.int16)[sample.cluster]
    salt = random.integers(2**62)
    return (pd.util.hash_array(sample.numbers + salt) % count).astype(np.int16)


def _given_folds(dataset: Dataset, folds: Any) -> tuple[Rows[Sample], int]:
    held = dataset.rows.held
    if isinstance(folds, str):
        require_columns(held.source.frame, [folds], "`folds`")
    elif dataset.rows.partitioned:
        raise OrthostatError("With a Dask DataFrame, give `folds` as a number or as the name of a column.")
    elif np.ndim(folds) != 1 or len(folds) != len(held.source.frame):
        raise OrthostatError(f"`folds` must be a number, or one label for each of the {len(held.source.frame):,} rows.")

    def labels(sample: Sample) -> pd.Series:
        column = sample.source.frame[folds] if isinstance(folds, str) else pd.Series(folds)
        return column.iloc[sample.position]

    names = distinct(labels(held))
    if not 2 <= len(names) <= MOST_FOLDS:
        raise OrthostatError(f"`folds` needs from 2 to {MOST_FOLDS:,} different labels, and has {len(names):,}.")

    def label(sample: Sample) -> Sample:
        fold = names.get_indexer(labels(sample))
        if (fold < 0).any():
            raise OrthostatError(f"`folds` has no label for {(fold < 0).sum():,} rows.")
        return replace(sample, fold=fold[:, None])

    rows = dataset.rows.map(label)
    fold = pd.Series(fold_of(rows.held))
    if held.cluster is not None and (broken := (fold.groupby(held.cluster).nunique() > 1).sum()):
        raise OrthostatError(f"`folds` splits {broken:,} clusters. Each cluster must lie in one fold.")
    if dataset.arms and (alone := fold.groupby(held.t).nunique() < 2).any():
        arms = np.asarray(dataset.treatment.arms)[alone]
        raise OrthostatError(f"`folds` puts all of arm {listing(arms.tolist())} in one fold. Spread it over two.")
    return rows, len(names)


def _fold_count(dataset: Dataset, folds: Any, parts: int) -> int:
    held = dataset.rows.held
    units = held.cluster_counts[0] if held.cluster_counts else dataset.nobs
    if folds is not None:
        require_count("folds", folds, 2)
        most = min(units, MOST_FOLDS)
        if folds > most or (parts and folds != parts):
            raise OrthostatError(f"folds={folds} is not possible here: the most is {parts or most:,}.")
        return folds
    if parts:
        return parts
    if not held.x.width and held.levels is None:
        # With no covariates there is nothing to overfit, and one fold gives the plain difference in means.
        return 1
    return min(default_folds(min(dataset.nobs, ROWS_PER_CLUSTER * units)), units)


def assign_folds(dataset: Dataset, folds: Any, repeats: int, parts: int, seed: int) -> tuple[Rows[Sample], int]:
    """Rows with a fold for each repeat, and the number of folds. Sample splitting asks for `parts` of them."""
    if np.ndim(folds) or isinstance(folds, str):
        if repeats > 1:
            raise OrthostatError("`repeats` draws new folds each time, so it cannot be combined with fold labels.")
        rows, count = _given_folds(dataset, folds)
        if parts and count != parts:
            raise OrthostatError(f'scheme="split" needs {parts} folds here, and `folds` has {count}.')
        return rows, count

    count = _fold_count(dataset, folds, parts)
    seeds = range(seed, seed + repeats)
    partitioned = dataset.rows.partitioned

    def label(sample: Sample) -> Sample:
        if sample.strata is not None and sample.strata.independent:
            return replace(sample, fold=np.column_stack([_deal_trial(sample, sample.strata, count, s) for s in seeds]))
        strata = sample.t if dataset.arms else sample.observed.astype(int)
        labels = [_hashed(sample, count, s) if partitioned else deal(sample, strata, count, s) for s in seeds]
        return replace(sample, fold=np.column_stack(labels))

    return dataset.rows.map(label), count
