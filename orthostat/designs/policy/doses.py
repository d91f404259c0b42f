"""Scores for choosing among doses."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d

from orthostat.core.risk import GAMMA, Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample
from orthostat.data.treatment import FEW_DOSES
from orthostat.designs.dose.losses import dose_response
from orthostat.errors import OrthostatError
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import UNCONFOUNDED, Loss, Scores
from orthostat.fitting.nuisance import Nuisance, mean_treatment
from orthostat.fitting.population import EVERYONE, Population

# The standardized dose's density is not let below this, and is tabulated within this many units of zero.
LEAST_DENSITY = 0.01
REACH = 12


def dose_grid(dataset: Dataset, doses: Sequence[float] | None) -> Array:
    """The doses to choose from, baseline first."""
    observed = dataset.rows.held.t
    treatment = dataset.treatment
    if treatment.values <= FEW_DOSES:
        raise OrthostatError(
            f"{treatment.name!r} has only {treatment.values} values. Write C({treatment.name}) to choose among them."
        )
    if doses is None:
        decimals = 1 - int(np.floor(np.log10(observed.std())))
        grid = np.unique(np.round(np.quantile(observed, np.linspace(0.1, 0.9, 7)), decimals))
    else:
        grid = pd.unique(np.asarray(doses, float))
    in_range = doses is None or ((grid >= observed.min()) & (grid <= observed.max())).all()
    if len(grid) < 2 or not in_range:
        raise OrthostatError(
            f"`doses` needs two or more values from {observed.min():g} to {observed.max():g}, the range in the data."
        )
    return grid


class DoseGrid(Loss):
    """f(d, x) + K(T - d) / density(T | x) (Y - f(T, x)) for each dose d, less the same for the first.

    K is an Epanechnikov kernel, over which f(d, x) is averaged too.
    """

    title = "kernel-smoothed doubly robust"
    estimand = "the effect of each dose against the baseline dose, among units with the same modifiers"
    assumption = UNCONFOUNDED
    populations = (EVERYONE,)
    doubly_robust = True
    mean_treatment: Nuisance

    def __init__(self, dataset: Dataset, doses: Array) -> None:
        self.doses = doses
        self.outputs = [f"{dose:g} vs {doses[0]:g}" for dose in doses[1:]]
        self.bandwidth = 1.8 * dataset.rows.held.t.std() * dataset.nobs**-0.2
        # Two Gauss points average the outcome model over the kernel, exactly for a cubic.
        nodes = np.add.outer(doses, np.array([-1, 1]) * self.bandwidth / 5**0.5).ravel()
        self.outcome = dose_response(dataset, lambda sample: [np.full(len(sample), node) for node in nodes])
        self.mean_treatment = mean_treatment()
        self.nuisances = [self.outcome, self.mean_treatment]
        self.spread = Nuisance("spread", "additive", self._deviation, GAMMA)
        self.density = Quantity("density")

    def _deviation(self, sample: Sample) -> Array:
        return np.abs(self.mean_treatment.residual(sample)) + 1e-12

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        """The dose's density is a location-scale model, with a smoothed histogram for its shape."""
        sample = crossfit(crossfit(rows, *self.nuisances), self.spread).held
        standardized = (self.mean_treatment.residual(sample) / self.spread(sample))[:, 0]
        heights, edges = np.histogram(standardized, 600, (-REACH, REACH), density=True, weights=sample.weight)
        smoothed = gaussian_filter1d(heights, 25 * len(sample) ** -0.2)
        shape = np.interp(standardized, (edges[1:] + edges[:-1]) / 2, smoothed)
        return Rows(sample.carrying(self.density, np.maximum(shape, LEAST_DENSITY)[:, None] / self.spread(sample)))

    def modelled(self, sample: Sample) -> Array:
        """f(d, x): n by doses."""
        return self.outcome(sample)[:, 1:].reshape(len(sample), -1, 2).mean(2)

    def weights(self, sample: Sample) -> Array:
        """K(T - d) / density(T | x): n by doses."""
        distance = np.subtract.outer(sample.t, self.doses) / self.bandwidth
        kernel = 0.75 * np.maximum(1 - distance**2, 0) / self.bandwidth
        return kernel / self.density(sample)

    def scores(self, sample: Sample, population: Population) -> Scores:
        modelled = self.modelled(sample)
        weights = self.weights(sample)
        effect = modelled[:, 1:] - modelled[:, :1]
        riesz = weights[:, 1:] - weights[:, :1]
        residual = self.outcome.residual(sample)
        return Scores(effect + riesz * residual, np.ones_like(riesz), riesz, residual=residual)

    def risk(self, sample: Sample) -> Risk:
        return Risk(self.scores(sample, EVERYONE).numerator, sample.weight[:, None])
