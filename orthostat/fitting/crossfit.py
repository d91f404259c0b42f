"""Cross-fitting: the one place that trains on some rows and predicts for the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple
from uuid import UUID

import numpy as np
from tqdm import tqdm

from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.fitting.folds import fold_of
from orthostat.fitting.learners import Model, train
from orthostat.fitting.nuisance import Nuisance
from orthostat.fitting.sharing import fingerprint, shared_models
from orthostat.parallel import LIGHT_ROWS, each
from orthostat.targets import Target


class Round(NamedTuple):
    """One fold of one repeat is held out."""

    repeat: int
    fold: int


@dataclass(eq=False)
class CrossFitter:
    """Fits nuisances on request and adds their out-of-fold predictions to the rows, averaged over repeats.

    Attributes:
        learners: The class for each role.
        models: By a nuisance's key, its model for each round.
    """

    learners: Mapping[str, Target]
    folds: int
    repeats: int = 1
    scheme: str = "dml2"
    seed: int = 0
    progress: bool | None = None
    models: dict[UUID, dict[Round, Model]] = field(default_factory=dict)

    def fresh(self) -> "CrossFitter":
        """The same settings, with no models and no progress bar."""
        return replace(self, models={}, progress=False)

    def fitted(self, nuisance: Nuisance) -> bool:
        return nuisance.key in self.models

    def held_out(self, sample: Sample) -> Array:
        """Which rows have out-of-fold predictions: under sample splitting, only the last part."""
        return (fold_of(sample) == self.folds - 1) | (self.scheme != "split")

    def evaluated(self, rows: Rows[Sample]) -> Rows[Sample]:
        return rows.where(self.fresh().held_out) if self.scheme == "split" else rows

    def predict(self, nuisance: Nuisance, sample: Sample) -> Array:
        """A nuisance at rows that no fold has seen."""
        return np.mean([model(sample) for model in self.models[nuisance.key].values()], axis=0)

    def out_of_fold(self, nuisance: Nuisance, sample: Sample) -> Array:
        """A nuisance at the fitted rows, whose features may have been changed, by the models that did not see each."""
        return nuisance(self._attach(sample, {nuisance.key: self.models[nuisance.key]}))

    def __call__(self, rows: Rows[Sample], *nuisances: Nuisance) -> Rows[Sample]:
        """The rows, carrying these nuisances. Those that they already carry are not fitted again."""
        missing = [nuisance for nuisance in nuisances if not rows.held.has(nuisance)]
        for nuisance in missing:
            if nuisance.known:
                rows = _with_known(rows, nuisance)
        models = self._models(rows, [nuisance for nuisance in missing if not nuisance.known])
        self.models |= models
        # Only the settings and the new models travel to a partition.
        bare = self.fresh()
        return rows.map(lambda sample: bare._attach(sample, models)) if models else rows

    @property
    def _rounds(self) -> list[Round]:
        held_out = range(1 if self.scheme == "split" else self.folds)
        return [Round(repeat, fold) for repeat in range(self.repeats) for fold in held_out]

    def _trains(self, sample: Sample, nuisance: Nuisance, round_: Round) -> Array:
        """Which rows a nuisance learns from."""
        if self.scheme == "split":
            return fold_of(sample) == min(nuisance.stage, self.folds - 2)
        return (fold_of(sample, round_.repeat) != round_.fold) | (self.folds == 1)

    def _models(self, rows: Rows[Sample], nuisances: list[Nuisance]) -> dict[UUID, dict[Round, Model]]:
        """Trained now, unless another outcome's fit has trained the same."""
        kept = shared_models()
        prints = {nuisance.key: fingerprint(nuisance, rows) for nuisance in nuisances}
        trained = self._train(rows, [nuisance for nuisance in nuisances if prints[nuisance.key] not in kept])
        kept |= {prints[key]: models for key, models in trained.items() if prints[key]}
        return {key: trained[key] if key in trained else kept[prints[key]] for key in prints}

    def _train(self, rows: Rows[Sample], nuisances: list[Nuisance]) -> dict[UUID, dict[Round, Model]]:
        bare = self.fresh()

        def run(job: tuple[Nuisance, Round]) -> Model:
            training = rows.where(lambda sample: bare._trains(sample, *job))
            return train(job[0], bare.learners, training, bare.seed)

        jobs = list(product(nuisances, self._rounds))
        light = len(rows.held) < LIGHT_ROWS and not any(learner.releases_gil for learner in self.learners.values())
        # Partitioned rows are already worked on in parallel.
        fitted = map(run, jobs) if rows.partitioned else each(run, jobs, portable=True, light=light)
        hidden = None if self.progress is None else not self.progress
        bar = tqdm(fitted, "Cross-fitting", len(jobs), leave=False, delay=0 if self.progress else 2, disable=hidden)

        models: dict[UUID, dict[Round, Model]] = {nuisance.key: {} for nuisance in nuisances}
        for model, (nuisance, round_) in zip(bar, jobs):
            models[nuisance.key][round_] = model
        return models

    def _attach(self, sample: Sample, models: Mapping[UUID, Mapping[Round, Model]]) -> Sample:
        """Predict each row by the models that did not see it."""
        if self.scheme == "split" or not len(sample):
            predictions = {key: by_round[Round(0, 0)](sample) for key, by_round in models.items()}
            return replace(sample, quantities=sample.quantities | predictions)

        held_out = {round_: np.flatnonzero(fold_of(sample, round_.repeat) == round_.fold) for round_ in self._rounds}
        rounds = [round_ for round_, rows in held_out.items() if len(rows)]

        def predict(round_: Round) -> dict[UUID, Array]:
            part = sample[held_out[round_]]
            return {key: by_round[round_](part) for key, by_round in models.items()}

        by_repeat: dict[UUID, Array] = {}
        for predicted, round_ in zip(each(predict, rounds, light=len(sample) < LIGHT_ROWS), rounds):
            for key, values in predicted.items():
                if key not in by_repeat:
                    by_repeat[key] = np.empty((len(sample), self.repeats, values.shape[1]))
                by_repeat[key][held_out[round_], round_.repeat] = values

        if self.repeats == 1:
            return replace(sample, quantities=sample.quantities | {key: v[:, 0] for key, v in by_repeat.items()})
        means = {key: values.mean(1) for key, values in by_repeat.items()}
        return replace(sample, quantities=sample.quantities | means, by_repeat=sample.by_repeat | by_repeat)


def _with_known(rows: Rows[Sample], nuisance: Nuisance) -> Rows[Sample]:
    known = nuisance.known
    assert known is not None
    return rows.map(lambda sample: sample.carrying(nuisance, known(sample)))


def one_repeat(sample: Sample, repeat: int) -> Sample:
    """The rows with one repeat's nuisances in place of the average."""
    own = {key: values[:, repeat] for key, values in sample.by_repeat.items()}
    return replace(sample, quantities=sample.quantities | own)
