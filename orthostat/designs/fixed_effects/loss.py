"""The residual loss within fixed effects."""

from dataclasses import replace

import numpy as np

from orthostat.core.risk import Risk
from orthostat.core.rows import Array
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, listing
from orthostat.fitting.loss import Loss, Scores
from orthostat.fitting.nuisance import Nuisance, mean_treatment
from orthostat.fitting.population import EVERYONE, OVERLAP, Population
from orthostat.numerics.levels import LevelRegression, series, within_slopes


def _regression_on_levels(sample: Sample) -> LevelRegression:
    assert sample.levels is not None
    return LevelRegression(sample.levels.codes, sample.levels.count, sample.weight)


class FixedEffects(Loss):
    """The R-loss for Y = theta(x) T + g(x, w) + fixed effects + noise.

    The covariates' part is learned first, and the fixed effects are then taken out of the residuals. Taking them
    out of the covariates instead would be wrong unless g were linear.
    """

    title = "within residual (R)"
    assumption = "treatment is as good as random given the covariates and the fixed effects, in every period"
    populations = (EVERYONE, OVERLAP)
    weighs = True

    def __init__(self, dataset: Dataset, flexible: bool) -> None:
        if dataset.arms > 2:
            raise OrthostatError("`absorb` needs a binary or a continuous treatment. Compare two arms at a time.")
        held = dataset.rows.held
        absorbed = listing(dataset.roles.absorb)
        if held.within(held.t - held.t.mean()).var() < 1e-10 * held.t.var():
            raise OrthostatError(f"The treatment does not vary within {absorbed}, so the fixed effects absorb it.")
        self.estimand = (
            f"the effect of one more unit of treatment within levels of {absorbed}, weighted towards the rows "
            "whose treatment varies most there"
        )
        self.flexible = flexible
        self.mean_treatment = mean_treatment()
        self.nuisances = [Nuisance("mean outcome", "outcome"), self.mean_treatment]

    def _residuals(self, sample: Sample) -> Array:
        """Of the outcome and the treatment, centred: 2 by n."""
        residuals = np.array([nuisance.residual(sample)[:, 0] for nuisance in self.nuisances])
        return residuals - residuals.mean(1, keepdims=True)

    def risk(self, sample: Sample) -> Risk:
        levels = _regression_on_levels(sample)
        outcome, treatment = self._residuals(sample)
        # Demeaning mixes in other rows' effects. A first fit of the effect takes them out again.
        basis = series(sample.modifiers, self.flexible)
        first = within_slopes(levels, basis * treatment, outcome, sample.weight) @ basis
        within = levels.within(treatment)
        response = levels.within(outcome - first * treatment) + first * within
        return Risk(response[:, None], sample.weight[:, None], loading=within[:, None])

    def scores(self, sample: Sample, population: Population) -> Scores:
        levels = _regression_on_levels(sample)
        residuals = self._residuals(sample)
        outcome, treatment = levels.within(residuals)[:, :, None]

        def exposure(basis: Array) -> Array:
            return levels.within(basis * residuals[1]) * treatment.T

        return replace(Scores.of_residuals(outcome, treatment), exposure=exposure)
