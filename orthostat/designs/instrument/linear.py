"""Any instruments for one treatment, combined into one."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from orthostat.core.risk import LOGISTIC, SQUARE
from orthostat.core.rows import TINY, Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample
from orthostat.designs.fixed_effects import terms
from orthostat.designs.instrument.controls import Controls, lines
from orthostat.designs.instrument.equations import Equations, Errors
from orthostat.designs.instrument.leave_out import LeaveOut
from orthostat.designs.instrument.losses import Instrumented
from orthostat.designs.instrument.screening import Columns
from orthostat.designs.instrument.stages import Stages
from orthostat.errors import OrthostatError
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import Scores
from orthostat.fitting.nuisance import Nuisance, mean_outcome, mean_treatment
from orthostat.fitting.population import Population
from orthostat.numerics.least_squares import NEGLIGIBLE, LeastSquares

# The bias of two-stage least squares is under sqrt(k / F) standard errors. It is used from this F / k on.
F_PER_INSTRUMENT = 20
# A first slope is half-way from least squares to the instruments' own where their F is this.
HALF_TRUSTED = 4
NET_OUTCOME = "mean outcome net of the treatment"


class PartiallyLinear(Instrumented):
    """N = z y and D = z t, for what the covariates leave of Y, of T, and of the instruments' prediction of T.

    Where the learners are `flexible`, the covariates' parts are cross-fitted. Otherwise the covariates are controls,
    and with few and strong instruments this is two-stage least squares exactly.

    A model of Y itself must learn the effect times E[T | x] over again, and its error there grows with the effect. So
    where `net`, the model is of Y - b T for a first slope b, and y is its residual plus b t.

    Attributes:
        slopes: Each instrument's weight in z.
        offsets: What the controls and leaving out take from y, t and z, n by 3. With it a row's scores are its own.
    """

    estimand = (
        "the effect of one more unit of treatment among units with the same modifiers, "
        "weighted by how far the instrument moves them"
    )

    def __init__(self, dataset: Dataset, columns: Columns, flexible: bool, net: bool) -> None:
        super().__init__()
        self.columns = columns
        self.flexible = flexible
        self.net = net
        self.first_slope = Quantity("first slope")
        self.many = columns.many
        self.names = ["leave-out prediction"] if self.many else columns.names
        self.slopes = np.ones(1)
        self.offsets = Quantity("offsets")
        self.nuisances = self._request(dataset) if flexible else []

    def _request(self, dataset: Dataset) -> list[Nuisance]:
        """The means of Y, T and the instruments."""
        binary = not self.many and np.isin(self.columns.dense, (0, 1)).all() and len(self.names) == 1
        self.mean_treatment = mean_treatment(LOGISTIC if dataset.arms else SQUARE)
        mean_instrument = Nuisance("mean instrument", "treatment", self.instruments, LOGISTIC if binary else SQUARE)
        outcome = Nuisance(NET_OUTCOME, "outcome", self._net_outcome) if self.net else mean_outcome(dataset)
        return [outcome, self.mean_treatment, mean_instrument]

    def _net_outcome(self, sample: Sample) -> Array:
        return sample.y - self.first_slope(sample)[:, 0] * sample.t

    def _with_first_slope(self, sample: Sample, crossfit: CrossFitter) -> Sample:
        """From the means of T and the instruments. Like Fuller's estimate, it stays tame however weak they are."""
        slope = 0.0
        if self.net:
            _, mean_treatment, mean_instrument = self.nuisances
            controls = Controls(sample, lines(sample), levels=False)
            weight = sample.weight * crossfit.held_out(sample)
            instruments = controls.residual((self.instruments(sample) - mean_instrument(sample)).T)
            surprise = controls.residual(sample.t - mean_treatment(sample)[:, 0])
            predicted = surprise - LeastSquares(instruments, weight).residual(surprise)
            pull = weight * (predicted + surprise * HALF_TRUSTED * len(instruments) / len(sample))
            reduced_form, first_stage = controls.residual(np.vstack([sample.y, sample.t])) @ pull
            slope = reduced_form / (first_stage + TINY)
        return sample.carrying(self.first_slope, np.full((len(sample), 1), slope))

    def _learn(self, sample: Sample, crossfit: CrossFitter) -> Sample:
        outcome, *others = self.nuisances
        sample = self._with_first_slope(crossfit(Rows(sample), *others).held, crossfit)
        return crossfit(Rows(sample), outcome).held

    def _control_terms(self, sample: Sample) -> Array:
        if not self.flexible:
            return terms.evaluate(terms.lines(sample.x), sample)
        return lines(sample) if self.many else np.zeros((0, len(sample)))

    def controls(self, sample: Sample, *beside: Array) -> Controls:
        held_fixed = np.vstack([self._control_terms(sample), *beside])
        return Controls(sample, held_fixed, levels=self.many or not self.flexible)

    def _errors(self, sample: Sample, controls: Controls) -> Errors:
        return Errors(sample, controls.parameters)

    def _variables(self, sample: Sample) -> Array:
        """Y, T and then each instrument, less anything learned of them: variables by n."""
        variables = np.vstack([sample.y, sample.t, self.instruments(sample).T]).astype(float)
        if not self.flexible:
            return variables
        means = np.hstack([nuisance(sample) for nuisance in self.nuisances]).T
        means[0] += self.first_slope(sample)[:, 0] * means[1]
        return variables - means

    def _combined(self, sample: Sample) -> Array:
        variables = self._variables(sample)
        return np.vstack([variables[:2], self.slopes @ variables[2:]])

    def residuals(self, sample: Sample) -> Array:
        """y, t and z: 3 by n."""
        return self._combined(sample) - self.offsets(sample).T

    def _leaving_out(self, sample: Sample, blocks: list[csr_array], controls: Controls, treatment: Array) -> LeaveOut:
        leave_out = LeaveOut(sample, blocks, self.columns.count, controls, treatment)
        if np.linalg.norm(leave_out.instrument) < NEGLIGIBLE * np.linalg.norm(leave_out.noise):
            raise OrthostatError(
                "No row's treatment can be predicted from the instruments of other rows. Each level of an instrument "
                "needs several rows."
            )
        return leave_out

    def prepare_scores(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        sample = rows.held
        instruments = self.columns.dense
        if self.many:
            linear = Controls(sample, lines(sample), levels=True)
            self.leave_out = self._leaving_out(sample, self.columns.blocks(linear), linear, sample.t * 1.0)
            instruments = self.leave_out.instrument[None]
        sample = sample.carrying(self.instruments, instruments.T)
        if self.flexible:
            sample = self._learn(sample, crossfit)

        stages = self.regressions(sample)
        if (stages.instruments.var(1) < NEGLIGIBLE * sample.within(instruments).var(1)).any():
            raise OrthostatError(
                "The covariates determine an instrument, so it cannot identify anything. Remove one or the other."
            )
        if not stages.treatment.any():
            raise OrthostatError(
                "The covariates determine the treatment, so its effect cannot be told from theirs. "
                "Remove those that do."
            )
        count = len(instruments)
        self.slopes = stages.fit.coef(stages.treatment) if count > 1 else np.ones(1)
        instrument = self.slopes @ stages.instruments
        if count > 1 and stages.effective_f < F_PER_INSTRUMENT * count:
            blocks = [csr_array(column[:, None]) for column in stages.instruments]
            self.leave_out = self._leaving_out(sample, blocks, self.controls(sample), stages.treatment)
            instrument = self.leave_out.instrument
        offsets = self._combined(sample) - [stages.outcome, stages.treatment, instrument]
        return Rows(sample.carrying(self.offsets, offsets.T))

    def scores(self, sample: Sample, population: Population) -> Scores:
        outcome, treatment, instrument = self.residuals(sample)[:, :, None]
        return Scores(instrument * outcome, instrument * treatment, instrument)

    def equations(self, sample: Sample, basis: Array) -> Equations:
        """The effect multiplies T itself, and the controls are then taken out of the product. The basis is one too."""
        controls = self.controls(sample, basis)
        outcome, treatment, _ = self._combined(sample)
        instruments = controls.residual(basis * self.residuals(sample)[2])
        regressors = controls.residual(basis * treatment)
        errors = self._errors(sample, controls)
        # On some of the rows, such as the held-out ones, the instrument counts as given.
        leave_out = self.leave_out if self.leave_out and len(self.leave_out.unit) == len(sample) else None
        if leave_out and leave_out.nesting is not None:
            # A cluster's total already holds the noise that its own rows put in each other's instruments.
            errors = replace(errors, inflation=leave_out.inflation)
            leave_out = None
        return Equations(errors, basis, instruments, regressors, controls.residual(outcome), leave_out)

    def regressions(self, sample: Sample) -> Stages:
        controls = self.controls(sample)
        left = controls.residual(self._variables(sample))
        return Stages(self._errors(sample, controls), self.names, left[2:], left[1], left[0])

    def variation_left(self, sample: Sample) -> float:
        """The share of the treatment's variation, within any fixed effects, that the covariates leave."""
        whole = sample.within(sample.t - np.average(sample.t, weights=sample.weight))
        return float(self.residuals(sample)[1] ** 2 @ sample.weight / (whole**2 @ sample.weight))
