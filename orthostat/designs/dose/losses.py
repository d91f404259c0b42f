"""Losses for the effect of one more unit of a continuous treatment."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from orthostat.core.features import Column, Features, Problem, skewness
from orthostat.core.risk import Risk
from orthostat.core.rows import TINY, Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample
from orthostat.designs.unconfounded.losses import Residual
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import UNCONFOUNDED, Loss, Scores
from orthostat.fitting.nuisance import Nuisance, mean_treatment, outcome_shape
from orthostat.fitting.population import EVERYONE, OVERLAP, Population

# Half the width of the numerical derivative, in standard deviations of the dose on its scale.
STEP = 0.15
# A positive dose is taken in logs if that removes this much skewness.
LOG_SKEWNESS = 0.3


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
        return Scores.of_residuals(self._outcome_residual(sample), self.treatment.residual(sample))


class NetDoseResidual(DoseResidual):
    """The same loss, with the outcome's residual found as (Y - b T - E[Y - b T | x]) + b (T - E[T | x]).

    A model of Y itself must learn the effect times E[T | x] over again, and its error there biases the average in
    proportion to the effect. The first slope b uses the dose's residual as an instrument, and takes that part out.
    """

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        self.first_slope = Quantity("first slope")
        self.outcome = Nuisance("mean outcome net of the dose", "outcome", self._net_outcome)
        self.nuisances = [self.outcome, self.treatment]

    def _net_outcome(self, sample: Sample) -> Array:
        return sample.y - self.first_slope(sample)[:, 0] * sample.t

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = crossfit(rows, self.treatment)
        held = crossfit.evaluated(rows).held
        surprise = self.treatment.residual(held)[:, 0]
        instrument = held.weight * (surprise - np.average(surprise, weights=held.weight))
        slope = instrument @ held.y / (instrument @ held.t + TINY)
        rows = rows.map(lambda sample: sample.carrying(self.first_slope, np.full((len(sample), 1), slope)))
        return crossfit(rows, self.outcome)

    def _outcome_residual(self, sample: Sample) -> Array:
        return self.outcome.residual(sample) + self.first_slope(sample) * self.treatment.residual(sample)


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


@dataclass(frozen=True)
class DoseScale:
    """The scale g on which a dose is nearest to symmetric: its own, or its log."""

    logged: bool

    @classmethod
    def of(cls, doses: Array) -> Self:
        return cls(bool(doses.min() > 0 and abs(skewness(np.log(doses))) < skewness(doses) - LOG_SKEWNESS))

    def __call__(self, doses: Array) -> Array:
        return np.log(doses) if self.logged else doses

    def moved(self, doses: Array, step: float) -> Array:
        """By a step on this scale."""
        return doses * np.exp(step) if self.logged else doses + step

    def derivatives(self, doses: Array) -> tuple[Array, Array]:
        """g' and g'', each n by 1."""
        t = doses[:, None]
        return (1 / t, -1 / t**2) if self.logged else (np.ones_like(t), np.zeros_like(t))


def _representer_series(surprise: Array, spread: float) -> tuple[Array, Array]:
    """Four functions of the dose, and their derivatives in it, each n by 4. For a normal dose the first is exact."""
    u = surprise / spread
    one = np.ones(len(u))
    bend = np.tanh(u)
    root = np.sqrt(1 + u**2)
    functions = np.column_stack([u, one, bend, root])
    derivatives = np.column_stack([one, 0 * one, 1 - bend**2, u / root]) / spread
    return functions, derivatives


class Derivative(Loss):
    """(df/dt + a(T,x) (Y - f) - theta)^2, where a is minus the derivative of the dose's log density.

    On the scale s = g(T), the same weight r is fitted by its own loss, r^2 - 2 dr/ds. Then a = g' r - g'' / g'.
    """

    title = "Riesz"
    estimand = "the average derivative of the outcome in the treatment, among units with the same modifiers"
    assumption = UNCONFOUNDED + "; and the treatment's density falls to zero at the ends of its range"
    populations = (EVERYONE,)
    doubly_robust = True
    mean_treatment: Nuisance

    def __init__(self, dataset: Dataset) -> None:
        self.scale = scale = DoseScale.of(dataset.rows.held.t)
        self.step = step = STEP * scale(dataset.rows.held.t).std()
        self.outcome = dose_response(dataset, lambda sample: [scale.moved(sample.t, way * step) for way in (1, -1)])
        self.mean_treatment = mean_treatment()
        if scale.logged:
            self.mean_treatment = Nuisance("mean log treatment", "treatment", lambda sample: scale(sample.t))
        self.nuisances = [self.outcome, self.mean_treatment]
        self.representer = Quantity("a and da/dt")

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        if rows.held.has(self.representer):
            return rows
        rows = crossfit(rows, *self.nuisances)
        spread = self.mean_treatment.residual(rows.held).std()

        def series(sample: Sample) -> tuple[Array, Array]:
            return _representer_series(self.mean_treatment.residual(sample)[:, 0], spread)

        def problem(sample: Sample) -> Problem:
            """The first two functions' coefficients vary with the covariates, and the others' do not."""
            functions, derivatives = series(sample)
            weight = sample.weight[:, None]
            risk = Risk(0 * weight, weight, loading=functions, linear=-2 * weight * derivatives)
            return sample.problem(risk, sample.x, constants=2)

        coefficients = Nuisance("representer terms", "auto", problem=problem)

        def combine(sample: Sample) -> Sample:
            r, r_slope = np.einsum("nk,jnk->jn", coefficients(sample), series(sample))[:, :, None]
            first, second = self.scale.derivatives(sample.t)
            a = first * r - second / first
            # For both scales, the derivative of g'' / g' is -g''.
            a_slope = second * r + first**2 * r_slope + second
            return sample.carrying(self.representer, np.hstack([a, a_slope]))

        return crossfit(rows, coefficients).map(combine)

    def scores(self, sample: Sample, population: Population) -> Scores:
        own, above, below = np.hsplit(self.outcome(sample), 3)
        riesz, riesz_moment = np.hsplit(self.representer(sample), 2)
        residual = sample.y[:, None] - own
        derivative = (above - below) / (2 * self.step) * self.scale.derivatives(sample.t)[0]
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
