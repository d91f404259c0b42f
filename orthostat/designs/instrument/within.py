"""Instruments within fixed effects."""

from dataclasses import replace
from functools import partial

import numpy as np

from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample
from orthostat.designs.fixed_effects import adjustment, terms
from orthostat.designs.fixed_effects.adjustment import Adjustment
from orthostat.designs.fixed_effects.leverage import restored
from orthostat.designs.instrument.controls import Controls
from orthostat.designs.instrument.equations import Errors
from orthostat.designs.instrument.linear import NET_OUTCOME, PartiallyLinear
from orthostat.designs.instrument.screening import Columns
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import Scores
from orthostat.fitting.nuisance import TREATMENT, Nuisance
from orthostat.fitting.population import EVERYONE

INSTRUMENT_WEIGHTED = replace(EVERYONE, label="instrument-weighted")


def _instrument(instruments: Quantity, j: int, sample: Sample) -> Array:
    return instruments(sample)[:, j]


class InstrumentedWithin(PartiallyLinear):
    """The covariates are controls beside the fixed effects. Where the learners are `flexible`, the covariates' parts
    of Y and T are taken from them, and that of Z is one more control.

    Attributes:
        mixing: What taking out the fixed effects moves into a row's outcome of the differing effects of other rows.
    """

    populations = (INSTRUMENT_WEIGHTED,)

    def __init__(self, dataset: Dataset, columns: Columns, flexible: bool) -> None:
        self.adjustments: list[Adjustment] = []
        self.mixing = Quantity("mixing")
        super().__init__(dataset, columns, flexible, net=True)

    def _request(self, dataset: Dataset) -> list[Nuisance]:
        instruments = [partial(_instrument, self.instruments, j) for j in range(len(self.names))]
        self.adjustments = [
            Adjustment(NET_OUTCOME, "outcome", [self._net_outcome]),
            Adjustment("mean treatment", "treatment", [TREATMENT]),
            Adjustment("mean instrument", "treatment", instruments),
        ]
        return [own.nuisance for own in self.adjustments]

    def _learn(self, sample: Sample, crossfit: CrossFitter) -> Sample:
        outcome, *others = self.adjustments
        sample = self._with_first_slope(adjustment.learn(others, sample, crossfit), crossfit)
        return adjustment.fit([outcome], sample, crossfit)

    def _control_terms(self, sample: Sample) -> Array:
        return adjustment.controls(sample, self.adjustments)

    def _errors(self, sample: Sample, controls: Controls) -> Errors:
        if not self.flexible:
            return super()._errors(sample, controls)
        # A restored residual has already paid for the terms.
        return Errors(sample, 1, restore=partial(restored, sample, controls.fit))

    def prepare_scores(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        sample = super().prepare_scores(rows, crossfit).held
        if not sample.modifier_count:
            return Rows(sample)
        shapes = terms.lines(sample.modifiers) if terms.has_few_modifiers(sample) else []
        first = self.equations(sample, np.vstack([np.ones(len(sample)), terms.evaluate(shapes, sample)]))
        mixing = first.coef @ (first.regressors - first.basis * self.residuals(sample)[1])
        return Rows(sample.carrying(self.mixing, mixing[:, None]))

    def _own_scores(self, sample: Sample) -> Scores:
        scores = self.scores(sample, EVERYONE)
        return replace(scores, numerator=scores.numerator - scores.riesz * self.mixing(sample))

    def exposure(self, sample: Sample) -> float:
        outcome, treatment, instrument = self.residuals(sample) * np.sqrt(sample.weight)
        effect = instrument @ outcome / (instrument @ treatment)
        predicted = abs(instrument @ treatment) / np.linalg.norm(instrument)
        return float((np.linalg.norm(outcome) + abs(effect) * np.linalg.norm(treatment)) / predicted)
