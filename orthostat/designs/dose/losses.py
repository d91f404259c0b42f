"""Losses for the effect of one more unit of a continuous treatment."""

from collections.abc import Callable

import numpy as np

from orthostat.core.features import Column, Features, Problem
from orthostat.core.risk import Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample
from orthostat.designs.unconfounded.losses import Residual
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import UNCONFOUNDED, Loss, Scores
from orthostat.fitting.nuisance import Nuisance, mean_treatment, outcome_shape
from orthostat.fitting.population import EVERYONE, OVERLAP, Population

# Half the width of the numerical derivative, in standard deviations of the dose.
STEP = 0.15


class DoseResidual(Residual):
    """The R-loss for a dose. Its average is the regression of the outcome's residual on the dose's."""

    estimand = (
        "the effect of one more unit of treatment among units with the same modifiers, weighted towards "
        "those whose treatment varies most given the covariates"
    )
    populations = (EVERYONE, OVERLAP)

    def __init__(self, dataset: Dataset) -> None:
        self.mean_treatment = mean_treatment()
        super().__init__(dataset, self.mean_treatment)

    def scores(self, sample: Sample, population: Population) -> Scores:
        return Scores.of_residuals(self.outcome.residual(sample), self.treatment.residual(sample))


def dose_response(dataset: Dataset, doses: Callable[[Sample], list[Array]]) -> Nuisance:
    """f(t, x) = E[Y | T = t, x], at each row's own dose and then at each of `doses`: n by 1 + doses."""
    column = Column("dose", dataset.rows.held.t)

    def at(sample: Sample, dose: Array) -> Features:
        return sample.x.beside(Features(dose[None], (column,)))

    return Nuisance(
        "outcome",
        "outcome",
        shape=outcome_shape(dataset),
        features=lambda sample: at(sample, sample.t),
        points=lambda sample: [at(sample, dose) for dose in [sample.t, *doses(sample)]],
    )


def _representer_series(surprise: Array, scale: float) -> tuple[Array, Array]:
    """Four functions of the dose, and their derivatives in it, each n by 4. For a normal dose the first is exact."""
    u = surprise / scale
    one = np.ones(len(u))
    bend = np.tanh(u)
    root = np.sqrt(1 + u**2)
    functions = np.column_stack([u, one, bend, root])
    derivatives = np.column_stack([one, 0 * one, 1 - bend**2, u / root]) / scale
    return functions, derivatives


class Derivative(Loss):
    """(df/dt + a(T,x) (Y - f) - theta)^2, with a fitted by its own loss, a^2 - 2 da/dt."""

    title = "Riesz"
    estimand = "the average derivative of the outcome in the treatment, among units with the same modifiers"
    assumption = UNCONFOUNDED + "; and the treatment's density falls to zero at the ends of its range"
    populations = (EVERYONE,)
    doubly_robust = True
    mean_treatment: Nuisance

    def __init__(self, dataset: Dataset) -> None:
        self.step = step = STEP * dataset.rows.held.t.std()
        self.outcome = dose_response(dataset, lambda sample: [sample.t + step, sample.t - step])
        self.mean_treatment = mean_treatment()
        self.nuisances = [self.outcome, self.mean_treatment]
        self.representer = Quantity("a and da/dt")

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        if rows.held.has(self.representer):
            return rows
        rows = crossfit(rows, *self.nuisances)
        scale = self.mean_treatment.residual(rows.held).std()

        def series(sample: Sample) -> tuple[Array, Array]:
            return _representer_series(self.mean_treatment.residual(sample)[:, 0], scale)

        def problem(sample: Sample) -> Problem:
            """The first two functions' coefficients vary with the covariates, and the others' do not."""
            functions, derivatives = series(sample)
            weight = sample.weight[:, None]
            risk = Risk(0 * weight, weight, loading=functions, linear=-2 * weight * derivatives)
            return sample.problem(risk, sample.x, constants=2)

        coefficients = Nuisance("representer terms", "auto", problem=problem)

        def combine(sample: Sample) -> Sample:
            return sample.carrying(self.representer, np.einsum("nk,jnk->nj", coefficients(sample), series(sample)))

        return crossfit(rows, coefficients).map(combine)

    def scores(self, sample: Sample, population: Population) -> Scores:
        own, above, below = np.hsplit(self.outcome(sample), 3)
        riesz, riesz_moment = np.hsplit(self.representer(sample), 2)
        residual = sample.y[:, None] - own
        derivative = (above - below) / (2 * self.step)
        correction = riesz * residual if self.orthogonal else 0
        return Scores(derivative + correction, np.ones_like(riesz), riesz, riesz_moment, residual)

    def risk(self, sample: Sample) -> Risk:
        return Risk(self.scores(sample, EVERYONE).numerator, sample.weight[:, None])

    def uncorrected(self) -> "Derivative":
        return self.variant(title="plug-in (not orthogonal)", orthogonal=False)

    @property
    def averages(self) -> Loss:
        return self if self.orthogonal else self.variant(title=Derivative.title, orthogonal=True)

    @property
    def naive(self) -> Loss | None:
        return self.uncorrected() if self.orthogonal else None
