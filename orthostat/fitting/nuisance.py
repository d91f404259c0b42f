"""A nuisance is a request for a regression."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from orthostat.core.features import Features, Problem
from orthostat.core.risk import LOGISTIC, SQUARE, Shape
from orthostat.core.rows import TINY, Array
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample

Getter = Callable[[Sample], Array]
OUTCOME: Getter = attrgetter("y")
TREATMENT: Getter = attrgetter("t")
COVARIATES: Callable[[Sample], Features] = attrgetter("x")
MODIFIERS: Callable[[Sample], Features] = attrgetter("modifiers")


@dataclass(frozen=True, eq=False)
class Nuisance(Quantity):
    """The mean of `response` given `features`, learned from the rows that `where` keeps.

    Once it is cross-fitted, calling it on a sample gives the out-of-fold predictions, n by outputs.

    Attributes:
        learner: A role, whose learner the user chooses; "target"; or one of the package's own helpers.
        shape: The loss for the mean. `LOGISTIC` marks a probability.
        classes: If set, the response is a label, and the prediction is each label's probability.
        arm: If set, the mean is also given this label, and is predicted under each of `arms` labels.
        points: Other features to predict at, a column of predictions for each.
        problem: Instead of a response, a risk to minimize. The prediction is the minimizer.
        known: The true values, where the user gave them. Nothing is then fitted.
        stage: Under sample splitting, which part of the rows it learns from.
    """

    learner: str
    response: Getter = OUTCOME
    shape: Shape = SQUARE
    features: Callable[[Sample], Features] = COVARIATES
    where: Getter | None = None
    classes: int = 0
    arm: Getter | None = None
    arms: int = 0
    points: Callable[[Sample], list[Features]] | None = None
    problem: Callable[[Sample], Problem] | None = None
    known: Getter | None = None
    stage: int = 0

    def observed(self, sample: Sample) -> Array:
        """What `own` predicts: n by responses, or n by each class but the first."""
        response = self.response(sample)
        if self.classes:
            return np.eye(self.classes)[response][:, 1:]
        return response.reshape(len(sample), -1).astype(float)

    def own(self, predictions: Array, sample: Sample) -> Array:
        """The predictions for the arm or dose that each row really had."""
        if self.arm:
            return np.take_along_axis(predictions, self.arm(sample)[:, None], 1)
        if self.classes:
            return predictions[:, 1:]
        return predictions[:, :1] if self.points else predictions

    def residual(self, sample: Sample) -> Array:
        return self.observed(sample) - self.own(self(sample), sample)

    def unexplained(self, sample: Sample) -> float:
        """The residual's variance, as a share of the response's."""
        return float(self.residual(sample).var() / (self.observed(sample).var() + TINY))


def outcome_shape(dataset: Dataset) -> Shape:
    return LOGISTIC if dataset.encoder.binary_outcome else SQUARE


def mean_outcome(dataset: Dataset) -> Nuisance:
    """E[Y | x]"""
    return Nuisance("mean outcome", "outcome", OUTCOME, outcome_shape(dataset))


def mean_treatment(shape: Shape = SQUARE) -> Nuisance:
    """E[T | x]"""
    return Nuisance("mean treatment", "treatment", TREATMENT, shape)
