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
from orthostat.designs.fixed_effects.leverage import restored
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

    The controls are the covariates. Where the learners are `flexible`, the covariates' parts of Y and T are taken from
    them, and that of Z is one more control.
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
        within = sample.within(self._variables(sample)[2:])
        left = self._residuals(sample)[2:]
        if ((left**2).sum(1) < NEGLIGIBLE * (within**2).sum(1)).any():
            raise OrthostatError(
                "The covariates determine an instrument, so it cannot identify anything. Remove one or the other."
            )
        return Rows(sample)

    def _variables(self, sample: Sample) -> Array:
        """Y and T, less anything learned of them, and then each instrument: variables by n."""
        variables = np.vstack([sample.y, sample.t, self.instruments(sample).T[self.used]]).astype(float)
        for variable, own in zip(variables, self.adjustments[:2]):
            variable -= own.nuisance(sample)[:, 0]
        return variables

    def _residuals(self, sample: Sample) -> Array:
        controls = LeastSquares(sample.within(adjustment.controls(sample, self.adjustments)), sample.weight)
        return controls.residual(sample.within(self._variables(sample)))

    def variation_left(self, sample: Sample) -> float:
        left = self._residuals(sample)[1]
        return float(left**2 @ sample.weight / (sample.within(sample.t) ** 2 @ sample.weight))

    def exposure(self, sample: Sample) -> float:
        outcome, treatment, predicted = self._stages(sample) * np.sqrt(sample.weight)
        effect = predicted @ outcome / (predicted @ treatment)
        return float((np.linalg.norm(outcome) + abs(effect) * np.linalg.norm(treatment)) / np.linalg.norm(predicted))

    def _stages(self, sample: Sample) -> Array:
        """The residuals of Y and of T, and the instruments' prediction of the latter: 3 by n."""
        residuals = self._residuals(sample)
        unpredicted = LeastSquares(residuals[2:], sample.weight).residual(residuals[1])
        return np.vstack([residuals[:2], residuals[1] - unpredicted])

    def _two_stages(self, sample: Sample, predicted: Array, basis: Array) -> Coefficients:
        """With the effect a combination of the basis, which is a control too."""
        outcome, treatment = self._variables(sample)[:2]
        held_fixed = np.vstack([adjustment.controls(sample, self.adjustments), basis])
        controls = LeastSquares(sample.within(held_fixed), sample.weight)
        regressors = sample.within(basis * treatment)
        first = LeastSquares(controls.residual(sample.within(basis * predicted)), sample.weight)
        second = LeastSquares(first.coef(regressors) @ first.design, sample.weight)
        coef = second.coef(sample.within(outcome))
        residual = controls.residual(sample.within(outcome) - coef @ regressors)
        values = np.where(second.flat.any(0), np.nan, coef)
        parameters = second.rank + 1
        if self.adjustments:
            residual = restored(sample, controls, residual)
        else:
            parameters += controls.rank
        return Coefficients(values, second.pull(slice(None)), residual, parameters)

    def scores(self, sample: Sample, population: Population) -> Scores:
        outcome, treatment, predicted = self._stages(sample)[:, :, None]
        regression = partial(self._two_stages, sample, predicted[:, 0])
        return Scores(predicted * outcome, predicted * treatment, predicted, regression=regression)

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
