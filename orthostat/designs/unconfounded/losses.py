"""Losses for arms. Here e is the propensity, f the outcome's mean by arm, and m its overall mean."""

from dataclasses import replace

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.risk import LOGISTIC, Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import UNCONFOUNDED, Loss, Scores
from orthostat.fitting.nuisance import OUTCOME, Nuisance, mean_outcome, outcome_shape
from orthostat.fitting.population import EVERYONE, OVERLAP, TREATED, UNTREATED, Population
from orthostat.fitting.precision import add_precision


class DoublyRobust(Loss):
    """(f(1,x) - f(0,x) + (T - e) / (e (1 - e)) (Y - f(T,x)) - theta)^2, for each arm against the baseline."""

    title = "doubly robust"
    estimand = "the average effect among units with the same modifiers"
    assumption = UNCONFOUNDED
    populations = (EVERYONE, TREATED, UNTREATED, OVERLAP)
    doubly_robust = True
    assignment: Assignment

    def __init__(self, dataset: Dataset) -> None:
        self.assignment = Assignment.of_treatment(dataset)
        self.outcome = self.assignment.regression("outcome", "outcome", OUTCOME, outcome_shape(dataset))
        self.nuisances = [self.outcome, self.assignment.nuisance]

    def weighted(self) -> "DoublyRobust":
        """The same loss, with each row weighted by its score's precision."""
        title = f"precision-weighted {self.title}"
        return self.variant(title=title, weighs=True, precision_weights=Quantity("precision"))

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = crossfit(rows, *self.nuisances)
        if not self.precision_weights:
            return rows
        # The size of a binary outcome's residual says nothing that its mean does not.
        residual = None if self.outcome.shape is LOGISTIC else self._residual
        return add_precision(rows, crossfit, self.precision_weights, self.assignment, residual)

    def _means(self, sample: Sample) -> Array:
        """f, n by arms."""
        return self.outcome(sample)

    def _residual(self, sample: Sample) -> Array:
        return sample.y - self.outcome.own(self._means(sample), sample)[:, 0]

    def scores(self, sample: Sample, population: Population) -> Scores:
        return self.assignment.scores(sample, sample.y, self._means(sample), population)

    def risk(self, sample: Sample) -> Risk:
        scores = self.scores(sample, EVERYONE)
        weight = sample.weight[:, None] * self.precision(sample)
        # A stratum that lacks an arm has no part in that contrast.
        return Risk(scores.numerator, weight if scores.denominator.all() else weight * scores.denominator)

    def noise_weight(self, sample: Sample) -> Array:
        return self.scores(sample, EVERYONE).riesz * self.precision(sample)

    def baseline(self, sample: Sample) -> Array:
        return self._residual(sample) + self._means(sample) @ self.assignment.shares

    @property
    def naive(self) -> Loss:
        return Plugin(self)


class Riesz(DoublyRobust):
    """The doubly robust loss, with each arm's weight a(x) fitted by its own loss, 1{T = t} a^2 - 2 a."""

    title = "Riesz"

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        arms = np.arange(dataset.arms)

        def problem(sample: Sample) -> Problem:
            weight = sample.weight[:, None]
            zeros = np.zeros((len(sample), len(arms)))
            risk = Risk(zeros, weight * np.equal.outer(sample.t, arms), linear=zeros - 2 * weight)
            return sample.problem(risk, sample.x)

        # An ordinary propensity is fitted too, but only to judge overlap, which the weight's own loss cannot.
        representer = Nuisance("representer", "treatment", problem=problem)
        self.nuisances = [*self.nuisances, representer]
        self.assignment = replace(self.assignment, representer=representer)


class Plugin(Loss):
    """(f(1,x) - f(0,x) - theta)^2. Errors in f pass straight into theta."""

    title = "plug-in (not orthogonal)"
    estimand = DoublyRobust.estimand
    assumption = UNCONFOUNDED
    orthogonal = False

    def __init__(self, robust: DoublyRobust) -> None:
        self.robust = robust
        self.nuisances = robust.nuisances
        self.assignment = robust.assignment

    def risk(self, sample: Sample) -> Risk:
        means = self.robust.outcome(sample)
        return Risk(means[:, 1:] - means[:, :1], sample.weight[:, None])

    @property
    def averages(self) -> Loss:
        return self.robust


class Residual(Loss):
    """Robinson's R-loss: (Y - m(x) - <T - E[T | x], theta>)^2."""

    title = "residual (R)"
    assumption = UNCONFOUNDED
    weighs = True

    def __init__(self, dataset: Dataset, treatment: Nuisance) -> None:
        self.outcome = mean_outcome(dataset)
        self.treatment = treatment
        self.nuisances = [self.outcome, treatment]

    def _outcome_residual(self, sample: Sample) -> Array:
        return self.outcome.residual(sample)

    def risk(self, sample: Sample) -> Risk:
        return Risk(self._outcome_residual(sample), sample.weight[:, None], loading=self.treatment.residual(sample))

    def baseline(self, sample: Sample) -> Array:
        return sample.y


class ArmResidual(Residual):
    """The R-loss for arms. Its averages are the doubly robust ones."""

    estimand = "the effect among units with the same modifiers, weighted by overlap across the controls"

    def __init__(self, dataset: Dataset, robust: DoublyRobust) -> None:
        self.robust = robust
        self.assignment = self.robust.assignment
        super().__init__(dataset, self.assignment.nuisance)

    @property
    def averages(self) -> Loss:
        return self.robust

    @property
    def naive(self) -> Loss:
        return self.robust.naive
