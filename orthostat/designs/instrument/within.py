"""Two-stage least squares within fixed effects."""

from dataclasses import replace
from functools import partial

import numpy as np

from orthostat.core.risk import Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.designs.fixed_effects import adjustment
from orthostat.designs.fixed_effects.adjustment import Adjustment
from orthostat.designs.fixed_effects.loss import require_variation_within
from orthostat.designs.instrument.losses import Instrumented, PartiallyLinear, require_one_treatment
from orthostat.designs.instrument.reading import Instruments
from orthostat.errors import OrthostatError, listing, warn
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import Scores
from orthostat.fitting.nuisance import OUTCOME, TREATMENT
from orthostat.fitting.population import EVERYONE, Population
from orthostat.numerics.least_squares import NEGLIGIBLE, Coefficients, LeastSquares

INSTRUMENT_WEIGHTED = replace(EVERYONE, label="instrument-weighted")


def _instrument(instruments: Instruments, j: int, sample: Sample) -> Array:
    return instruments(sample)[:, j] * 1.0


def _without_redundant(dataset: Dataset, instruments: Instruments) -> Array:
    """The positions of the instruments that add to the fixed effects and to each other."""
    sample = dataset.rows.held
    kept = LeastSquares(sample.within(instruments(sample).T), sample.weight).kept
    absorbed = listing(map(str, dataset.roles.effects))
    if not kept.any():
        raise OrthostatError(f"The instrument does not vary within {absorbed}, so the fixed effects absorb it.")
    if not kept.all():
        dropped = listing(np.array(instruments.names)[~kept].tolist())
        warn(f"Dropped the instrument {dropped}: a combination of earlier ones and the fixed effects of {absorbed}.")
    return np.flatnonzero(kept)


class InstrumentedWithin(Instrumented):
    """Two-stage least squares for a constant effect, on what the fixed effects and the controls leave of Y, T and Z.

    The controls are the covariates and, where the learners are `flexible`, the covariates' parts of Y, T and Z.
    """

    estimand = PartiallyLinear.estimand
    populations = (INSTRUMENT_WEIGHTED,)

    def __init__(self, dataset: Dataset, instruments: Instruments, flexible: bool) -> None:
        super().__init__(instruments)
        require_one_treatment(dataset)
        if dataset.encoder.modifier_count:
            raise OrthostatError(
                "With both `instrument` and `absorb`, only the average is identified here. "
                "Write `Y ~ T | 1 | controls`."
            )
        sample = dataset.rows.held
        require_variation_within(dataset, sample.within(sample.t[None]))
        self.used = _without_redundant(dataset, instruments)
        self.adjustments = []
        if flexible:
            self.adjustments = [
                Adjustment("mean outcome", "outcome", [OUTCOME]),
                Adjustment("mean treatment", "treatment", [TREATMENT]),
                Adjustment("mean instrument", "treatment", [partial(_instrument, instruments, j) for j in self.used]),
            ]
        self.nuisances = [own.nuisance for own in self.adjustments]

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        sample = adjustment.learn(self.adjustments, rows.held, crossfit)
        within = self._within(sample)[2:]
        left = self._residuals(sample)[2:]
        if ((left**2).sum(1) < NEGLIGIBLE * (within**2).sum(1)).any():
            raise OrthostatError(
                "The covariates determine an instrument, so it cannot identify anything. Remove one or the other."
            )
        return Rows(sample)

    def _within(self, sample: Sample) -> Array:
        return sample.within(np.vstack([sample.y, sample.t, self.instruments(sample).T[self.used]]))

    def _residuals(self, sample: Sample) -> Array:
        """Of Y, T and then each instrument, variables by n."""
        controls = LeastSquares(sample.within(adjustment.controls(self.adjustments, sample)), sample.weight)
        return controls.residual(self._within(sample))

    def variation_left(self, sample: Sample) -> float:
        """The share of the treatment's variation within levels that the controls leave."""
        left = self._residuals(sample)[1]
        return float(left**2 @ sample.weight / (sample.within(sample.t) ** 2 @ sample.weight))

    def scores(self, sample: Sample, population: Population) -> Scores:
        residuals = self._residuals(sample)
        outcome, treatment = residuals[:2]
        predicted = treatment - LeastSquares(residuals[2:], sample.weight).residual(treatment)

        def regression(basis: Array) -> Coefficients:
            # The effect in a group multiplies T, and the group's own instrument is the prediction there.
            regressors = sample.within(basis * sample.t)
            held_fixed = np.vstack([adjustment.controls(self.adjustments, sample), basis])
            beside = LeastSquares(sample.within(held_fixed), sample.weight)
            exogenous = LeastSquares(beside.residual(sample.within(basis * predicted)), sample.weight)
            second = LeastSquares(exogenous.coef(regressors) @ exogenous.design, sample.weight)
            coef = second.coef(outcome)
            residual = beside.residual(sample.within(sample.y) - coef @ regressors)
            values = np.where(second.flat.any(0), np.nan, coef)
            return Coefficients(values, second.pull(slice(None)), residual, beside.rank + second.rank + 1)

        instrument = predicted[:, None]
        return Scores(instrument * outcome[:, None], instrument * treatment[:, None], instrument, regression=regression)

    def risk(self, sample: Sample) -> Risk:
        """Its minimizer is the average, and each row's gradient is that row's influence on it."""
        scores = self.scores(sample, EVERYONE)
        strength = np.average(scores.denominator[:, 0], weights=sample.weight)
        average = np.average(scores.numerator[:, 0], weights=sample.weight) / strength
        return Risk(average + (scores.numerator - average * scores.denominator) / strength, sample.weight[:, None])

    def stage_scores(self, sample: Sample) -> tuple[Array, Array]:
        """Each varies only by its regression's residual, so that a first stage that is all trend still looks strong."""
        residuals = self._residuals(sample)
        instruments = residuals[2:]
        noise = LeastSquares(instruments, sample.weight).residual(residuals[:2])
        means = (residuals[:2] * sample.weight) @ instruments.T / sample.weight.sum()
        return means[0] + (instruments * noise[0]).T, means[1] + (instruments * noise[1]).T
