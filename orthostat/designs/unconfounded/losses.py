"""Losses for the effect of a treatment that is as good as random given the covariates."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.risk import LOGISTIC, SQUARE, Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.fitting.assignment import POPULATIONS, Assignment
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.learners import Nuisance
from orthostat.fitting.loss import Loss, Scores
from orthostat.fitting.precision import add_precision

UNCONFOUNDED = "treatment is as good as random given the covariates, and none of them is affected by it"


def assignment_of(dataset: Dataset) -> Assignment:
    treatment = dataset.encoder.treatment
    assert treatment is not None and treatment.arms is not None
    labels = [f"{treatment.name} = {arm}" for arm in treatment.arms]
    return Assignment(labels, dataset.shares, known=dataset.roles.propensity is not None)


def outcome_mean(dataset: Dataset) -> Nuisance:
    return Nuisance("mean outcome", "outcome", shape=LOGISTIC if dataset.encoder.binary_outcome else SQUARE)


class DoublyRobust(Loss):
    """(f(1,x) - f(0,x) + (T - e) / (e (1 - e)) (Y - f(T,x)) - theta)^2, weighted by precision if `precise`."""

    estimand = "the average effect among units with the same modifiers"
    assumption = UNCONFOUNDED
    populations = POPULATIONS
    doubly_robust = True
    assignment: Assignment

    def __init__(self, dataset: Dataset, precise: bool = False) -> None:
        self.dataset, self.precise, self.assignment = dataset, precise, assignment_of(dataset)
        self.title = "precision-weighted doubly robust" if precise else "doubly robust"
        self.weighs = precise
        self.outcome = self.assignment.regression("outcome", "outcome", attrgetter("y"), dataset.encoder.binary_outcome)
        self.nuisances = [self.outcome, self.assignment.nuisance]

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows, outcome = crossfit(rows, *self.nuisances), self.outcome
        if not self.precise:
            return rows

        def residual(sample: Sample) -> Array:
            return sample.y - outcome.own(sample.values["outcome"], sample)[:, 0]

        return add_precision(rows, crossfit, self.assignment, None if outcome.shape is LOGISTIC else residual)

    def scores(self, sample: Sample, population: str) -> Scores:
        return self.assignment.scores(sample, sample.y, sample.values["outcome"], population)

    def risk(self, sample: Sample) -> Risk:
        return Risk(self.scores(sample, "all").numerator, sample.weight[:, None] * self.precision(sample))

    def noise_weight(self, sample: Sample) -> Array:
        return self.scores(sample, "all").riesz * self.precision(sample)

    def baseline(self, sample: Sample) -> Array:
        means = sample.values["outcome"]
        return sample.y - self.outcome.own(means, sample)[:, 0] + means @ self.assignment.shares

    @property
    def naive(self) -> Loss:
        return Plugin(self.dataset)


class Plugin(Loss):
    """(f(1,x) - f(0,x) - theta)^2. Errors in f pass straight into theta."""

    title = "plug-in (not orthogonal)"
    orthogonal = False
    estimand = DoublyRobust.estimand
    assumption = UNCONFOUNDED

    def __init__(self, dataset: Dataset) -> None:
        self.robust = DoublyRobust(dataset)
        self.nuisances, self.assignment = self.robust.nuisances, self.robust.assignment

    def risk(self, sample: Sample) -> Risk:
        means = sample.values["outcome"]
        return Risk(means[:, 1:] - means[:, :1], sample.weight[:, None])

    @property
    def averages(self) -> Loss:
        return self.robust


class Riesz(DoublyRobust):
    """The doubly robust loss, with each arm's weight a(x) fitted by its own loss, 1{T = t} a^2 - 2 a."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        self.title, arms = "Riesz", np.arange(dataset.arms)

        def problem(sample: Sample) -> Problem:
            weight, zeros = sample.weight[:, None], np.zeros((len(sample), len(arms)))
            return sample.problem(
                Risk(zeros, weight * np.equal.outer(sample.t, arms), linear=zeros - 2 * weight), sample.x
            )

        # An ordinary propensity is fitted too, but only to judge overlap, which the weight's own loss cannot.
        self.nuisances = [*self.nuisances, Nuisance("representer", "treatment", problem=problem)]
        self.assignment = replace(self.assignment, direct=True)


class Residual(Loss):
    """Robinson's R-loss: (Y - m(x) - <T - e(x), theta>)^2."""

    title = "residual (R)"
    weighs = True
    assumption = UNCONFOUNDED

    def __init__(self, dataset: Dataset) -> None:
        self.robust = DoublyRobust(dataset) if dataset.arms else None
        if self.robust:
            self.assignment, self.treatment = self.robust.assignment, self.robust.assignment.nuisance
            self.estimand = "the effect among units with the same modifiers, weighted by overlap across the controls"
        else:
            self.treatment, self.populations = (
                Nuisance("mean treatment", "treatment", attrgetter("t")),
                ("all", "overlap"),
            )
            self.estimand = (
                "the effect of one more unit of treatment among units with the same modifiers, weighted towards "
                "those whose treatment varies most given the covariates"
            )
        self.nuisances = [outcome_mean(dataset), self.treatment]

    def residuals(self, sample: Sample) -> tuple[Array, Array]:
        predicted = self.treatment.own(sample.values[self.treatment.name], sample)
        return sample.y[:, None] - sample.values["mean outcome"], self.treatment.observed(sample) - predicted

    def risk(self, sample: Sample) -> Risk:
        outcome, treatment = self.residuals(sample)
        return Risk(outcome, sample.weight[:, None], loading=treatment)

    def scores(self, sample: Sample, population: str) -> Scores:
        outcome, treatment = self.residuals(sample)
        return Scores(treatment * outcome, treatment**2, treatment, treatment**2, outcome, treatment)

    def baseline(self, sample: Sample) -> Array:
        return sample.y

    @property
    def averages(self) -> Loss:
        return self.robust or self

    @property
    def naive(self) -> Loss | None:
        return self.robust and self.robust.naive
