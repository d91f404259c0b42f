"""What a rule can choose from: a treatment's arms, or a grid of doses."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.columns import require_columns
from orthostat.data.dataset import Dataset
from orthostat.data.roles import numbers
from orthostat.data.sample import Sample
from orthostat.designs.policy import Goal
from orthostat.designs.policy.doses import DoseGrid, dose_grid
from orthostat.designs.trial.loss import doubly_robust
from orthostat.errors import OrthostatError, warn
from orthostat.fitting.loss import Loss
from orthostat.fitting.population import TREATED

# A dose is out of a row's reach beyond this many of its mean absolute deviations.
FAR = 4


def _cost_columns(entries: list[Any], frame: pd.DataFrame) -> Array:
    require_columns(frame, [entry for entry in entries if isinstance(entry, str)], "`cost`")
    columns = [numbers(frame, e, "cost") if isinstance(e, str) else np.full(len(frame), e or 0.0) for e in entries]
    return np.column_stack(columns)


class Actions(ABC):
    """`labels` are the actions, baseline first, and `loss` gives a score for each of the others against it."""

    labels: pd.Index
    loss: Loss

    def __init__(self, dataset: Dataset, goal: Goal) -> None:
        self.treatment = dataset.treatment
        self.goal = goal

    @property
    def names(self) -> list[str]:
        return [f"{self.treatment.name} = {label}" for label in self.labels]

    @property
    def rivals(self) -> Sequence[int]:
        """The actions that a rule's value is compared with giving to everyone."""
        return range(len(self.labels))

    @abstractmethod
    def costs(self, frame: pd.DataFrame) -> Array:
        """Each action's cost above the baseline's: n by actions but the baseline."""

    @abstractmethod
    def observed_gain(self, sample: Sample, costs: Array) -> Array:
        """Scores for the net gain of the assignment in the data, over the baseline for all."""

    def caution(self, sample: Sample) -> None:  # noqa: B027
        """Warn of actions that the data can say little about."""


class Arms(Actions):
    def __init__(self, dataset: Dataset, goal: Goal) -> None:
        super().__init__(dataset, goal)
        self.labels = self.treatment.arms
        robust = doubly_robust(dataset)
        self.loss = robust.weighted() if goal.loss == "auto" else robust

    def costs(self, frame: pd.DataFrame) -> Array:
        cost = self.goal.cost
        if isinstance(cost, Mapping):
            entries = self.treatment.per_arm("cost", cost)
        else:
            entries = [0, *[cost] * (len(self.labels) - 1)]
        costs = _cost_columns(entries, frame)
        return costs[:, 1:] - costs[:, :1]

    def observed_gain(self, sample: Sample, costs: Array) -> Array:
        scores = self.loss.scores(sample, TREATED)
        return (self.goal.sign * scores.numerator - scores.denominator * costs).sum(1)


class Doses(Actions):
    loss: DoseGrid

    def __init__(self, dataset: Dataset, goal: Goal, doses: Sequence[float] | None) -> None:
        super().__init__(dataset, goal)
        if isinstance(goal.cost, Mapping):
            raise OrthostatError("For a continuous treatment, `cost` is one number or column: the cost of a unit.")
        self.loss = DoseGrid(dataset, dose_grid(dataset, doses))
        self.labels = pd.Index(self.loss.doses)

    @property
    def rivals(self) -> Sequence[int]:
        return [0, len(self.labels) - 1]

    def costs(self, frame: pd.DataFrame) -> Array:
        doses = self.loss.doses
        return _cost_columns([self.goal.cost], frame) * (doses[1:] - doses[0])

    def observed_gain(self, sample: Sample, costs: Array) -> Array:
        loss = self.loss
        at_baseline = loss.modelled(sample)[:, 0] + loss.weights(sample)[:, 0] * loss.outcome.residual(sample)[:, 0]
        unit_cost = costs[:, 0] / (loss.doses[1] - loss.doses[0])
        return self.goal.sign * (sample.y - at_baseline) - unit_cost * (sample.t - loss.doses[0])

    def caution(self, sample: Sample) -> None:
        distances = np.abs(self.loss.doses - self.loss.mean_treatment(sample)) / self.loss.spread(sample)
        share = (distances > FAR).any(1).mean()
        if share > 0.1:
            warn(f"For {share:.0%} of rows some dose is far from any that they could have had. Narrow `doses`.")


def choose_actions(dataset: Dataset, goal: Goal, doses: Sequence[float] | None) -> Actions:
    if not dataset.arms:
        return Doses(dataset, goal, doses)
    if doses is not None:
        raise OrthostatError("`doses` is for a continuous treatment, and this one has arms.")
    return Arms(dataset, goal)
