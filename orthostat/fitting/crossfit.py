"""Cross-fitting: the one place that assigns folds, trains on some rows and predicts for the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from orthostat.core.rows import Array, Rows
from orthostat.data.columns import distinct, require_columns
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, listing, require_count
from orthostat.fitting.learners import Model, Nuisance, learn
from orthostat.parallel import LIGHT_ROWS, each
from orthostat.targets import Target

SCHEMES = ("dml2", "dml1", "split")
MOST_FOLDS = 1000


def default_folds(rows: float) -> int:
    """More folds train on more rows, which matters only while rows are scarce."""
    return 4 if rows <= 4000 else 3 if rows <= 30_000 else 2


def deal(sample: Sample, strata: Array, count: int, seed: int) -> Array:
    """Deal whole clusters out to folds in turn, stratum by stratum."""
    units = np.arange(len(sample)) if sample.cluster is None else sample.cluster
    if sample.cluster is not None:
        # A cluster belongs with its rarest stratum, so that every fold gets some of each.
        frequency = np.bincount(strata)[strata] * (strata.max() + 1) + strata
        strata = pd.Series(frequency).groupby(units).min().reindex(range(units.max() + 1)).to_numpy()
    shuffled = np.random.default_rng(seed).permutation(len(strata))
    order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    labels = np.empty(len(order), np.int16)
    labels[order] = np.arange(len(order)) % count
    return labels[units]


def _hashed(sample: Sample, count: int, seed: int) -> Array:
    """Folds that each partition can work out alone."""
    units = sample.numbers if sample.cluster is None else sample.cluster
    salt = np.random.default_rng(seed).integers(2**62)
    if sample.cluster is not None:
        return (np.random.default_rng(seed).permutation(sample.cluster_counts[0]) % count).astype(np.int16)[units]
    return (pd.util.hash_array(units + salt) % count).astype(np.int16)


def _given_folds(dataset: Dataset, folds: Any) -> tuple[Rows[Sample], int]:
    held = dataset.rows.held
    if isinstance(folds, str):
        require_columns(held.source.frame, [folds], "`folds`")
    elif dataset.rows.partitioned:
        raise OrthostatError("With a Dask DataFrame, give `folds` as a number or as the name of a column.")
    elif np.ndim(folds) != 1 or len(folds) != len(held.source.frame):
        raise OrthostatError(f"`folds` must be a number, or one label for each of the {len(held.source.frame):,} rows.")

    def labels(sample: Sample) -> pd.Series:
        return (sample.source.frame[folds] if isinstance(folds, str) else pd.Series(folds)).iloc[sample.position]

    names = distinct(labels(held))
    if not 2 <= len(names) <= MOST_FOLDS:
        raise OrthostatError(f"`folds` needs from 2 to {MOST_FOLDS:,} different labels, and has {len(names):,}.")

    def label(sample: Sample) -> Sample:
        fold = names.get_indexer(labels(sample))
        if (fold < 0).any():
            raise OrthostatError(f"`folds` has no label for {(fold < 0).sum():,} rows.")
        return replace(sample, fold=fold[:, None])

    rows = dataset.rows.map(label)
    fold = pd.Series(names.get_indexer(labels(held)))
    if held.cluster is not None and (broken := (fold.groupby(held.cluster).nunique() > 1).sum()):
        raise OrthostatError(f"`folds` splits {broken:,} clusters. Each cluster must lie in one fold.")
    treatment = dataset.encoder.treatment
    if treatment and treatment.arms is not None and (alone := fold.groupby(held.t).nunique() < 2).any():
        raise OrthostatError(
            f"`folds` puts all of arm {listing(treatment.arms[alone])} in one fold. Spread it over two."
        )
    return rows, len(names)


def assign_folds(dataset: Dataset, folds: Any, repeats: int, parts: int, seed: int) -> tuple[Rows[Sample], int]:
    """Rows with a fold for each repeat, and the number of folds. Sample splitting asks for `parts` of them."""
    held = dataset.rows.held
    if np.ndim(folds) or isinstance(folds, str):
        if repeats > 1:
            raise OrthostatError("`repeats` draws new folds each time, so it cannot be combined with fold labels.")
        rows, count = _given_folds(dataset, folds)
        if parts and count != parts:
            raise OrthostatError(f'scheme="split" needs {parts} folds here, and `folds` has {count}.')
        return rows, count
    units = held.cluster_counts[0] if held.cluster_counts else dataset.nobs
    if folds is not None:
        require_count("folds", folds, 2)
        if folds > min(units, MOST_FOLDS) or (parts and folds != parts):
            raise OrthostatError(
                f"folds={folds} is not possible here: the most is {parts or min(units, MOST_FOLDS):,}."
            )
    # With no covariates there is nothing to overfit, and one fold gives the plain difference in means.
    bare = not held.x.width and held.levels is None
    count = parts or folds or (1 if bare else min(default_folds(min(dataset.nobs, 20 * units)), units))

    whole = not dataset.rows.partitioned

    def label(sample: Sample) -> Sample:
        strata = sample.t if dataset.arms else sample.values.get("observed", np.zeros(len(sample))).astype(int)
        seeds = range(seed, seed + repeats)
        labels = [deal(sample, strata, count, s) if whole else _hashed(sample, count, s) for s in seeds]
        return replace(sample, fold=np.column_stack(labels))

    return dataset.rows.map(label), count


def fold_of(sample: Sample, repeat: int = 0) -> Array:
    assert sample.fold is not None
    return sample.fold[:, repeat]


@dataclass(eq=False)
class CrossFitter:
    """Fits nuisances on request and adds their out-of-fold predictions to the rows, averaged over repeats."""

    learners: Mapping[str, Target]
    folds: int
    repeats: int = 1
    scheme: str = "dml2"
    seed: int = 0
    progress: bool | None = None
    nuisances: dict[str, Nuisance] = field(default_factory=dict)
    models: dict[str, list[Model]] = field(default_factory=dict)

    def fresh(self) -> "CrossFitter":
        return replace(self, nuisances={}, models={}, progress=False)

    def trains(self, sample: Sample, nuisance: Nuisance, repeat: int, fold: int) -> Array:
        if self.scheme == "split":
            return fold_of(sample) == min(nuisance.stage, self.folds - 2)
        return (fold_of(sample, repeat) != fold) | (self.folds == 1)

    def evaluated(self, rows: Rows[Sample]) -> Rows[Sample]:
        """The rows that no nuisance was trained on."""
        return rows.where(lambda sample: fold_of(sample) == self.folds - 1) if self.scheme == "split" else rows

    def __call__(self, rows: Rows[Sample], *nuisances: Nuisance) -> Rows[Sample]:
        wanted = [nuisance for nuisance in nuisances if nuisance.name not in rows.held.values]
        rounds = list(product(range(self.repeats), range(1 if self.scheme == "split" else self.folds)))
        jobs = list(product(wanted, rounds))
        bare, learners, seed = self.fresh(), self.learners, self.seed

        def train(job: tuple[Nuisance, tuple[int, int]]) -> Model:
            nuisance, (repeat, fold) = job
            return learn(nuisance, learners, rows.where(lambda s: bare.trains(s, nuisance, repeat, fold)), seed)

        quiet = None if self.progress is None else not self.progress
        # Partitioned rows are already worked on in parallel.
        light = len(rows.held) < LIGHT_ROWS and not any(learner.releases_gil for learner in learners.values())
        fitted = map(train, jobs) if rows.partitioned else each(train, jobs, portable=True, light=light)
        models = list(
            tqdm(fitted, "Cross-fitting", len(jobs), leave=False, delay=0 if self.progress else 2, disable=quiet)
        )
        for i, nuisance in enumerate(wanted):
            self.nuisances[nuisance.name] = nuisance
            self.models[nuisance.name] = models[i * len(rounds) : (i + 1) * len(rounds)]
        chosen = {nuisance.name: self.models[nuisance.name] for nuisance in wanted}
        return rows.map(lambda sample: bare.attach(sample, chosen)) if wanted else rows

    def attach(self, sample: Sample, models: Mapping[str, list[Model]]) -> Sample:
        if self.scheme == "split" or not len(sample):
            return sample.adding(**{name: fits[0](sample) for name, fits in models.items()})
        rounds = [(r, k) for r, k in product(range(self.repeats), range(self.folds)) if (fold_of(sample, r) == k).any()]

        def predict(round_: tuple[int, int]) -> tuple[Array, list[Array]]:
            rows = np.flatnonzero(fold_of(sample, round_[0]) == round_[1])
            part = sample[rows]
            return rows, [fits[round_[0] * self.folds + round_[1]](part) for fits in models.values()]

        by_split: dict[str, Array] = {}
        for (repeat, _), (rows, predictions) in zip(rounds, each(predict, rounds, light=len(sample) < LIGHT_ROWS)):
            for name, predicted in zip(models, predictions):
                by_split.setdefault(name, np.empty((len(sample), self.repeats, predicted.shape[1])))[rows, repeat] = (
                    predicted
                )
        if self.repeats == 1:
            return sample.adding(**{name: values[:, 0] for name, values in by_split.items()})
        sample = sample.adding(**{f"{name} by split": values for name, values in by_split.items()})
        return sample.adding(**{name: values.mean(1) for name, values in by_split.items()})

    def predict(self, name: str, sample: Sample) -> Array:
        """A nuisance at rows that no fold has seen."""
        return np.mean([model(sample) for model in self.models[name]], axis=0)


def one_split(sample: Sample, repeat: int) -> Sample:
    """The rows with one repeat's nuisances in place of the average."""
    splits = {name: values for name, values in sample.values.items() if name.endswith(" by split")}
    return sample.adding(**{name.removesuffix(" by split"): values[:, repeat] for name, values in splits.items()})
