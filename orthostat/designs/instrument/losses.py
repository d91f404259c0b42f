"""What the losses for an instrument share, and the loss for a binary instrument and treatment."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import pandas as pd

from orthostat.core.features import Problem
from orthostat.core.risk import LOGISTIC, Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample
from orthostat.data.treatment import Treatment
from orthostat.designs.instrument.equations import Equations, Errors
from orthostat.designs.instrument.leave_out import LeaveOut
from orthostat.designs.instrument.ratios import Ratios
from orthostat.designs.instrument.stages import Stages
from orthostat.errors import OrthostatError
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import Loss, Scores
from orthostat.fitting.nuisance import MODIFIERS, OUTCOME, TREATMENT, Nuisance, outcome_shape
from orthostat.fitting.population import EVERYONE, Population
from orthostat.fitting.precision import add_precision
from orthostat.inference.moments import Basis

COMPLIERS = replace(EVERYONE, label="compliers", phrase="among compliers")


class Instrumented(Loss):
    """(N - first D - b(x) (theta - first))^2, for reduced-form and first-stage scores N and D.

    b = E[D | modifiers] is the instrument's strength and `first` a preliminary fit. Nothing is divided by b, so rows
    where the instrument is weak just count for less.

    Attributes:
        instruments: n by instruments. Where they are many, the one that they were combined into.
        leave_out: What combined them, if two-stage least squares would be biased.
    """

    title = "instrumental-variable"
    assumption = (
        "the instrument is as good as random given the covariates, and moves the outcome only through the treatment"
    )
    populations = (EVERYONE,)
    weighs = True
    endogenous = True
    leave_out: LeaveOut | None = None

    def __init__(self) -> None:
        self.instruments = Quantity("instruments")
        self.strength = Nuisance("strength", "auto", self._first_stage_score, features=MODIFIERS)
        self.first_fit = Quantity("first effect")

    @abstractmethod
    def prepare_scores(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        """The rows, carrying all that `scores` reads."""

    @abstractmethod
    def equations(self, sample: Sample, basis: Array) -> Equations:
        """For an effect that is a combination of the basis, which is functions by n."""

    @abstractmethod
    def regressions(self, sample: Sample) -> Stages:
        """On the `instruments`."""

    def projection(self, sample: Sample, basis: Basis, index: pd.Index) -> Ratios:
        return Ratios.solve(self.equations(sample, basis(sample)), index)

    def _first_stage_score(self, sample: Sample) -> Array:
        return self.scores(sample, EVERYONE).denominator

    def _own_scores(self, sample: Sample) -> Scores:
        """Scores whose ratio, at a row's modifiers, is the effect there."""
        return self.scores(sample, EVERYONE)

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = self.prepare_scores(rows, crossfit)
        if not rows.held.modifier_count:
            return rows
        rows = crossfit(rows, self.strength)
        average, _ = self._average(rows.held)

        def around_average(sample: Sample) -> Problem:
            return sample.problem(self._around(sample, average))

        first_fit = Nuisance("first effect", "auto", problem=around_average)
        return crossfit(rows, first_fit).map(lambda sample: sample.carrying(self.first_fit, first_fit(sample)))

    def _average(self, sample: Sample) -> tuple[Array, Array]:
        """The effect, and the mean of D."""
        scores = self.scores(sample, EVERYONE)
        strength = np.average(scores.denominator, axis=0, weights=sample.weight)
        if not strength.all():
            raise OrthostatError("The instrument does not move the treatment at all, so it cannot identify anything.")
        return np.average(scores.numerator, axis=0, weights=sample.weight) / strength, strength

    def _around(self, sample: Sample, first: Array) -> Risk:
        scores = self._own_scores(sample)
        strength = self.strength(sample)
        response = scores.numerator + first * (strength - scores.denominator)
        return Risk(response, sample.weight[:, None] * self.precision(sample), loading=strength)

    def risk(self, sample: Sample) -> Risk:
        if sample.modifier_count:
            return self._around(sample, self.first_fit(sample))
        # The minimizer is the average, and each row's gradient is that row's influence on it.
        scores = self.scores(sample, EVERYONE)
        average, strength = self._average(sample)
        return Risk(average + (scores.numerator - average * scores.denominator) / strength, sample.weight[:, None])


class Compliers(Instrumented):
    """A binary instrument for a binary treatment. N and D are doubly robust scores for its effects on Y and T."""

    estimand = (
        "the average effect among compliers (units whose treatment follows the instrument) with the same modifiers"
    )
    assumption = Instrumented.assumption + "; and it pushes no unit the opposite way to the rest"
    populations = (COMPLIERS,)
    doubly_robust = True
    assignment: Assignment
    precision_weights: Quantity

    def __init__(self, dataset: Dataset, variable: Treatment, arm: Array) -> None:
        super().__init__()
        assert variable.arms is not None
        held = dataset.rows.held
        for code, value in enumerate(variable.arms):
            if len(np.unique(held.unit[arm == code])) < 2:
                raise OrthostatError(
                    f"The instrument {variable.name!r} is {value} in one row or cluster only. It needs at least 2."
                )
        self.name = variable.name
        shares = np.bincount(arm, held.weight) / held.weight.sum()
        # A known propensity is checked against the arms at once.
        assigned = replace(dataset, rows=Rows(held.carrying(self.instruments, arm[:, None])))
        self.assignment = Assignment.of_variable(assigned, variable, shares, self._arm)
        self.outcome = self.assignment.regression("outcome", "outcome", OUTCOME, outcome_shape(dataset))
        self.uptake = self.assignment.regression("uptake", "treatment", TREATMENT, LOGISTIC)
        self.nuisances = [self.outcome, self.uptake, self.assignment.nuisance]
        self.precision_weights = Quantity("precision")

    def _arm(self, sample: Sample) -> Array:
        return self.instruments(sample)[:, 0]

    def prepare_scores(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = crossfit(rows, *self.nuisances)
        return add_precision(rows, crossfit, self.precision_weights, self.assignment, None)

    def scores(self, sample: Sample, population: Population) -> Scores:
        reduced_form = self.assignment.scores(sample, sample.y, self.outcome(sample), EVERYONE)
        first_stage = self.assignment.scores(sample, sample.t, self.uptake(sample), EVERYONE)
        return Scores(reduced_form.numerator, first_stage.numerator, reduced_form.riesz)

    def equations(self, sample: Sample, basis: Array) -> Equations:
        """The scores already hold the instrument, so z is 1.

        The baseline arm's means count as controls, except with strata, whose variance pays for each cell's mean.
        """
        scores = self.scores(sample, EVERYONE)
        errors = Errors(sample, len(basis) if sample.strata is None else 0, scores.riesz[:, 0])
        return Equations(errors, basis, basis, basis * scores.denominator[:, 0], scores.numerator[:, 0])

    def regressions(self, sample: Sample) -> Stages:
        average = self.equations(sample, np.ones((1, len(sample))))
        return Stages(average.errors, [self.name], average.instruments, average.regressors[0], average.outcome)
