"""Losses for effects that an instrument identifies."""

from dataclasses import replace

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.risk import LOGISTIC, SQUARE, Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample
from orthostat.designs.instrument.reading import Instruments
from orthostat.errors import OrthostatError
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import Loss, Scores
from orthostat.fitting.nuisance import (
    MODIFIERS,
    OUTCOME,
    TREATMENT,
    Nuisance,
    mean_outcome,
    mean_treatment,
    outcome_shape,
)
from orthostat.fitting.population import EVERYONE, Population
from orthostat.fitting.precision import add_precision
from orthostat.numerics.newton import solve

COMPLIERS = replace(EVERYONE, label="compliers", phrase="among compliers")


def require_one_treatment(dataset: Dataset) -> None:
    if dataset.arms > 2:
        raise OrthostatError("`instrument` needs a binary or a continuous treatment, not several arms.")


class Instrumented(Loss):
    """(N - first D - b(x) (theta - first))^2, for reduced-form and first-stage scores N and D.

    b = E[D | modifiers] is the instrument's strength and `first` a preliminary fit. Nothing is divided by b, so rows
    where the instrument is weak just count for less.
    """

    title = "instrumental-variable"
    assumption = (
        "the instrument is as good as random given the covariates, and moves the outcome only through the treatment"
    )
    populations = (EVERYONE,)
    weighs = True
    endogenous = True

    def __init__(self, instruments: Instruments) -> None:
        self.instruments = instruments
        self.strength = Nuisance("strength", "auto", self._first_stage_score, features=MODIFIERS)
        self.first_fit = Quantity("first effect")

    def _first_stage_score(self, sample: Sample) -> Array:
        return self.scores(sample, EVERYONE).denominator

    def prepare_scores(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        return crossfit(rows, *self.nuisances)

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = crossfit(self.prepare_scores(rows, crossfit), self.strength)
        scores = self.scores(rows.held, EVERYONE)
        weight = rows.held.weight
        average = weight @ scores.numerator / (weight @ scores.denominator)

        def around_average(sample: Sample) -> Problem:
            return sample.problem(self._around(sample, average))

        first_fit = Nuisance("first effect", "auto", problem=around_average)
        return crossfit(rows, first_fit).map(lambda sample: sample.carrying(self.first_fit, first_fit(sample)))

    def _around(self, sample: Sample, first: Array) -> Risk:
        scores = self.scores(sample, EVERYONE)
        strength = self.strength(sample)
        response = scores.numerator + first * (strength - scores.denominator)
        return Risk(response, sample.weight[:, None] * self.precision(sample), loading=strength)

    def risk(self, sample: Sample) -> Risk:
        return self._around(sample, self.first_fit(sample))

    def stage_scores(self, sample: Sample) -> tuple[Array, Array]:
        """Reduced-form and first-stage scores, each n by instruments."""
        scores = self.scores(sample, EVERYONE)
        return scores.numerator, scores.denominator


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

    def __init__(self, dataset: Dataset, instruments: Instruments) -> None:
        super().__init__(instruments)
        variable = instruments.arms
        assert variable is not None and variable.arms is not None
        held = dataset.rows.held
        arm = self._arm(held)
        for code, value in enumerate(variable.arms):
            if len(np.unique(held.unit[arm == code])) < 2:
                raise OrthostatError(
                    f"The instrument {variable.name!r} is {value} in one row or cluster only. It needs at least 2."
                )
        shares = np.bincount(arm, held.weight) / held.weight.sum()
        self.assignment = Assignment.of_variable(dataset, variable, shares, self._arm)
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


class PartiallyLinear(Instrumented):
    """Any instruments for one treatment: two-stage least squares on what the covariates leave of Y, T and Z."""

    estimand = (
        "the effect of one more unit of treatment among units with the same modifiers, "
        "weighted by how far the instrument moves them"
    )
    mean_treatment: Nuisance

    def __init__(self, dataset: Dataset, instruments: Instruments) -> None:
        super().__init__(instruments)
        require_one_treatment(dataset)
        self.nuisances = [
            mean_outcome(dataset),
            mean_treatment(LOGISTIC if dataset.arms else SQUARE),
            Nuisance("mean instrument", "treatment", instruments, LOGISTIC if instruments.arms else SQUARE),
        ]
        self.mean_treatment = self.nuisances[1]
        self.first_stage_slopes = Quantity("first-stage slopes")

    def _residuals(self, sample: Sample) -> list[Array]:
        """Of the outcome, the treatment and the instruments."""
        return [nuisance.residual(sample) for nuisance in self.nuisances]

    def prepare_scores(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        sample = crossfit(rows, *self.nuisances).held
        _, treatment, instruments = self._residuals(sample)
        if (instruments.var(0) < 1e-6 * self.instruments(sample).var(0)).any():
            raise OrthostatError(
                "The covariates determine an instrument, so it cannot identify anything. Remove one or the other."
            )
        weighted = instruments.T * sample.weight
        slopes = solve(weighted @ instruments, weighted @ treatment)
        return Rows(sample.carrying(self.first_stage_slopes, np.tile(slopes.T, (len(sample), 1))))

    def scores(self, sample: Sample, population: Population) -> Scores:
        outcome, treatment, instruments = self._residuals(sample)
        instrument = (instruments * self.first_stage_slopes(sample)).sum(1, keepdims=True)
        return Scores(instrument * outcome, instrument * treatment, instrument)

    def stage_scores(self, sample: Sample) -> tuple[Array, Array]:
        outcome, treatment, instruments = self._residuals(sample)
        return instruments * outcome, instruments * treatment
