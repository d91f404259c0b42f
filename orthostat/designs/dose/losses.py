"""Losses that model the outcome as a curve in a continuous treatment."""

from collections.abc import Callable
from operator import attrgetter

import numpy as np
from scipy.ndimage import gaussian_filter1d

from orthostat.core.features import Column, Features, Problem
from orthostat.core.risk import GAMMA, LOGISTIC, SQUARE, Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.designs.unconfounded.losses import UNCONFOUNDED
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.learners import Nuisance
from orthostat.fitting.loss import Loss, Scores

MEAN_DOSE = Nuisance("mean treatment", "treatment", attrgetter("t"))


def dose_response(dataset: Dataset, doses: Callable[[Sample], list[Array]]) -> Nuisance:
    """The outcome's mean at each row's own dose, and then at each of `doses`."""
    column = Column("dose", dataset.rows.held.t)

    def at(sample: Sample, dose: Array) -> Features:
        return sample.x.beside(Features(dose[None], (column,)))

    return Nuisance(
        "outcome",
        "outcome",
        shape=LOGISTIC if dataset.encoder.binary_outcome else SQUARE,
        features=lambda sample: at(sample, sample.t),
        points=lambda sample: [at(sample, dose) for dose in [sample.t, *doses(sample)]],
    )


def surprise(sample: Sample) -> Array:
    return sample.t - sample.values["mean treatment"][:, 0]


class Derivative(Loss):
    """(df/dt + a(T,x) (Y - f) - theta)^2, with a fitted by its own loss, a^2 - 2 da/dt.

    Without `corrected` it is the plug-in loss.
    """

    estimand = "the average derivative of the outcome in the treatment, among units with the same modifiers"
    assumption = UNCONFOUNDED + "; and the treatment's density falls to zero at the ends of its range"
    populations = ("all",)
    doubly_robust = True

    def __init__(self, dataset: Dataset, corrected: bool = True) -> None:
        self.dataset, self.orthogonal = dataset, corrected
        self.title = "Riesz" if corrected else "plug-in (not orthogonal)"
        self.step = step = 0.15 * dataset.rows.held.t.std()
        self.nuisances = [dose_response(dataset, lambda sample: [sample.t + step, sample.t - step]), MEAN_DOSE]

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = crossfit(rows, *self.nuisances)
        scale = surprise(rows.held).std()

        def series(sample: Sample) -> tuple[Array, Array]:
            """a is a sum of these functions of the dose. Under a normal dose the first alone is exact."""
            u = surprise(sample) / scale
            bend, root, one = np.tanh(u), np.sqrt(1 + u**2), np.ones(len(u))
            return np.column_stack([u, one, bend, root]), np.column_stack([one, 0 * one, 1 - bend**2, u / root]) / scale

        def problem(sample: Sample) -> Problem:
            (functions, slopes), weight = series(sample), sample.weight[:, None]
            return sample.problem(Risk(0 * weight, weight, loading=functions, linear=-2 * weight * slopes), sample.x, 2)

        rows = crossfit(rows, Nuisance("representer terms", "auto", problem=problem))

        def combine(sample: Sample) -> Sample:
            return sample.adding(
                representer=np.einsum("nk,jnk->nj", sample.values["representer terms"], series(sample))
            )

        return rows.map(combine)

    def scores(self, sample: Sample, population: str) -> Scores:
        (own, above, below), (riesz, moment) = (
            sample.values["outcome"].T[:, :, None],
            sample.values["representer"].T[:, :, None],
        )
        residual = sample.y[:, None] - own
        numerator = (above - below) / (2 * self.step) + self.orthogonal * riesz * residual
        return Scores(numerator, np.ones_like(riesz), riesz, moment, residual)

    def risk(self, sample: Sample) -> Risk:
        return Risk(self.scores(sample, "all").numerator, sample.weight[:, None])

    @property
    def averages(self) -> Loss:
        return self if self.orthogonal else Derivative(self.dataset)

    @property
    def naive(self) -> Loss | None:
        return Derivative(self.dataset, corrected=False) if self.orthogonal else None


class DoseGrid(Loss):
    """Doubly robust scores for giving each of `doses`, blurred by an Epanechnikov kernel, against the first."""

    title = "kernel-smoothed doubly robust"
    estimand = "the effect of each dose against the baseline dose, among units with the same modifiers"
    assumption = UNCONFOUNDED
    populations = ("all",)
    doubly_robust = True

    def __init__(self, dataset: Dataset, doses: Array) -> None:
        self.doses, self.outputs = doses, [f"{dose:g} vs {doses[0]:g}" for dose in doses[1:]]
        self.bandwidth = 1.8 * dataset.rows.held.t.std() * dataset.nobs**-0.2
        # Two Gauss points average the outcome model over the kernel, exactly for a cubic.
        nodes = np.add.outer(doses, np.array([-1, 1]) * self.bandwidth / 5**0.5).ravel()
        self.nuisances = [
            dose_response(dataset, lambda sample: [np.full(len(sample), node) for node in nodes]),
            MEAN_DOSE,
        ]

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        """The dose's density is a location-scale model with a smoothed histogram for its shape."""
        rows = crossfit(rows, *self.nuisances)
        rows = crossfit(rows, Nuisance("spread", "additive", lambda sample: np.abs(surprise(sample)) + 1e-12, GAMMA))
        held = rows.held
        standard = surprise(held) / held.values["spread"][:, 0]
        heights, edges = np.histogram(standard, 600, (-12, 12), density=True, weights=held.weight)
        shape = np.interp(standard, (edges[1:] + edges[:-1]) / 2, gaussian_filter1d(heights, 25 * len(held) ** -0.2))
        return Rows(held.adding(density=np.maximum(shape, 0.01)[:, None] / held.values["spread"]))

    def parts(self, sample: Sample) -> tuple[Array, Array]:
        """Each dose's modelled outcome, and each row's weight for it."""
        kernel = (
            0.75 * np.maximum(1 - (np.subtract.outer(sample.t, self.doses) / self.bandwidth) ** 2, 0) / self.bandwidth
        )
        return sample.values["outcome"][:, 1:].reshape(len(sample), -1, 2).mean(2), kernel / sample.values["density"]

    def scores(self, sample: Sample, population: str) -> Scores:
        effect, riesz = (part[:, 1:] - part[:, :1] for part in self.parts(sample))
        residual = sample.y[:, None] - sample.values["outcome"][:, :1]
        return Scores(effect + riesz * residual, np.ones_like(riesz), riesz, residual=residual)

    def risk(self, sample: Sample) -> Risk:
        return Risk(self.scores(sample, "all").numerator, sample.weight[:, None])
