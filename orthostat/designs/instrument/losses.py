"""Effects identified by an instrument."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.risk import LOGISTIC, SQUARE, Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.designs.fixed_effects.loss import levels_of
from orthostat.designs.unconfounded.losses import outcome_mean
from orthostat.errors import OrthostatError
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.learners import MODIFIERS, Nuisance
from orthostat.fitting.loss import Loss, Scores
from orthostat.fitting.precision import add_precision
from orthostat.numerics.newton import solve


class Instrumented(Loss):
    """(N - first D - b(x) (theta - first))^2, for reduced-form and first-stage scores N and D.

    b = E[D | modifiers] is the instrument's strength and `first` a preliminary fit. Nothing is divided by b, so rows
    where the instrument is weak just count for less.
    """

    title = "instrumental-variable"
    populations = ("all",)
    weighs = True
    assumption = (
        "the instrument is as good as random given the covariates, and moves the outcome only through the treatment"
    )

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = self.first_stage(rows, crossfit)
        rows = crossfit(
            rows, Nuisance("strength", "auto", lambda s: self.scores(s, "all").denominator, features=MODIFIERS)
        )
        scores, weight = self.scores(rows.held, "all"), rows.held.weight
        average = weight @ scores.numerator / (weight @ scores.denominator)

        def around_average(sample: Sample) -> Problem:
            return sample.problem(self._around(sample, average))

        return crossfit(rows, Nuisance("first effect", "auto", problem=around_average))

    def first_stage(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        return crossfit(rows, *self.nuisances)

    def _around(self, sample: Sample, first: Array) -> Risk:
        scores, strength = self.scores(sample, "all"), sample.values["strength"]
        response = scores.numerator + first * (strength - scores.denominator)
        return Risk(response, sample.weight[:, None] * self.precision(sample), loading=strength)

    def risk(self, sample: Sample) -> Risk:
        return self._around(sample, sample.values["first effect"])

    def first_stages(self, sample: Sample) -> tuple[Array, Array]:
        """Reduced-form and first-stage scores, a column per instrument."""
        scores = self.scores(sample, "all")
        return scores.numerator, scores.denominator


class Compliers(Instrumented):
    """A binary instrument for a binary treatment."""

    estimand = (
        "the average effect among compliers (units whose treatment follows the instrument) with the same modifiers"
    )
    assumption = Instrumented.assumption + "; and it pushes no unit the opposite way to the rest"
    doubly_robust = True
    assignment: Assignment

    def __init__(self, dataset: Dataset) -> None:
        instrument, held = dataset.encoder.instruments.arms, dataset.rows.held
        assert instrument is not None and instrument.arms is not None
        name, values = instrument.name, instrument.arms

        def arm(sample: Sample) -> Array:
            return sample.values["instruments"][:, 0]

        for value, code in zip(values, range(2)):
            if len(np.unique((held.position if held.cluster is None else held.cluster)[arm(held) == code])) < 2:
                raise OrthostatError(
                    f"The instrument {name!r} is {value} in one row or cluster only. It needs at least 2."
                )
        shares = np.bincount(arm(held), held.weight) / held.weight.sum()
        self.assignment = Assignment(
            [f"{name} = {v}" for v in values], shares, dataset.roles.propensity is not None, arm
        )
        self.nuisances = [
            self.assignment.regression("outcome", "outcome", attrgetter("y"), dataset.encoder.binary_outcome),
            self.assignment.regression("uptake", "treatment", attrgetter("t"), binary=True),
            self.assignment.nuisance,
        ]

    def first_stage(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        return add_precision(crossfit(rows, *self.nuisances), crossfit, self.assignment, None)

    def scores(self, sample: Sample, population: str) -> Scores:
        reduced = self.assignment.scores(sample, sample.y, sample.values["outcome"], "all")
        first = self.assignment.scores(sample, sample.t, sample.values["uptake"], "all")
        return Scores(reduced.numerator, first.numerator, reduced.riesz)


class PartiallyLinear(Instrumented):
    """Any instruments for one treatment: two-stage least squares on the residuals."""

    estimand = (
        "the effect of one more unit of treatment among units with the same modifiers, "
        "weighted by how far the instrument moves them"
    )

    def __init__(self, dataset: Dataset) -> None:
        if dataset.arms > 2:
            raise OrthostatError("`instrument` needs a binary or a continuous treatment, not several arms.")
        if dataset.roles.propensity is not None:
            raise OrthostatError(
                "With `instrument`, `propensity` is the instrument's, and needs both it and the treatment binary."
            )
        binary = LOGISTIC if dataset.encoder.instruments.arms else SQUARE
        self.nuisances = [
            outcome_mean(dataset),
            Nuisance("mean treatment", "treatment", attrgetter("t"), LOGISTIC if dataset.arms else SQUARE),
            Nuisance("mean instrument", "treatment", lambda sample: sample.values["instruments"], binary),
        ]

        if dataset.roles.absorb:
            if dataset.encoder.modifier_count:
                raise OrthostatError(
                    "With both `instrument` and `absorb`, only the average is identified here. "
                    "Write `Y ~ T | 1 | controls`."
                )
            self.nuisances = [replace(nuisance, shape=SQUARE) for nuisance in self.nuisances]

    def _residuals(self, sample: Sample) -> list[Array]:
        return [
            n.observed(sample) - sample.values[n.name] - sample.values.get(f"levels of {n.name}", 0)
            for n in self.nuisances
        ]

    def first_stage(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        held = crossfit(rows, *self.nuisances).held
        for nuisance, residual in zip(self.nuisances, self._residuals(held)) if held.absorbed else ():
            held = held.adding(**{f"levels of {nuisance.name}": residual - levels_of(held).within(residual.T).T})
        _, treatment, instruments = self._residuals(held)
        if (instruments.var(0) < 1e-6 * held.values["instruments"].var(0)).any():
            raise OrthostatError(
                "The covariates determine an instrument, so it cannot identify anything. Remove one or the other."
            )
        weighted = instruments.T * held.weight
        combination = solve(weighted @ instruments, weighted @ treatment)
        return Rows(held.adding(combination=np.tile(combination.T, (len(held), 1))))

    def scores(self, sample: Sample, population: str) -> Scores:
        outcome, treatment, instruments = self._residuals(sample)
        instrument = (instruments * sample.values["combination"]).sum(1, keepdims=True)
        return Scores(instrument * outcome, instrument * treatment, instrument)

    def first_stages(self, sample: Sample) -> tuple[Array, Array]:
        outcome, treatment, instruments = self._residuals(sample)
        return instruments * outcome, instruments * treatment
