"""The doubly robust loss within strata."""

from dataclasses import replace

import numpy as np

from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample
from orthostat.data.strata import group_means
from orthostat.designs.unconfounded.losses import DoublyRobust
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.folds import fold_of
from orthostat.fitting.loss import Scores
from orthostat.fitting.population import Population


class Stratified(DoublyRobust):
    """The propensities are the arms' shares of each stratum, and the outcome's model gains a level for each stratum.

    Neither is cross-fitted: with each arm's count fixed, the training rows' arms are opposed to the held-out rows'.
    The level cancels from any average over whole strata, and takes noise out of comparisons within them.
    """

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        self.level = Quantity("stratum's level")
        # A control that was taken for strata is no word from the user that anything was randomized.
        strata = dataset.rows.held.strata
        if strata is not None and strata.fixed:
            self.assumption = "treatment was assigned at random within the strata, and no covariate is affected by it"

    def _with_level(self, sample: Sample) -> Sample:
        strata = sample.strata
        assert strata is not None
        predictions = self.outcome(sample)
        # Where folds split strata, a model's intercepts depend on who was treated in the fold that it did not see.
        overall = np.average(predictions, axis=0, weights=sample.weight)
        shift = overall - group_means(predictions, fold_of(sample), sample.weight)
        residual = sample.y[:, None] - self.outcome.own(predictions + shift, sample)
        means = group_means(residual, strata.code, sample.weight)
        return sample.carrying(self.level, shift + means * strata.centred[:, None])

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        return super().prepare(crossfit(rows, *self.nuisances).map(self._with_level), crossfit)

    def _means(self, sample: Sample) -> Array:
        return self.outcome(sample) + (self.level(sample) if sample.has(self.level) else 0)

    def scores(self, sample: Sample, population: Population) -> Scores:
        scores = super().scores(sample, population)
        return replace(scores, centred=scores.riesz * self._residual(sample)[:, None])


def doubly_robust(dataset: Dataset) -> DoublyRobust:
    return DoublyRobust(dataset) if dataset.rows.held.strata is None else Stratified(dataset)
