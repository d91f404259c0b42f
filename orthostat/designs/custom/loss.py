"""A user's loss in the pipeline, with the automatic debiasing of Appendix D."""

from dataclasses import dataclass, replace

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.risk import LOGISTIC, SQUARE, Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample
from orthostat.designs.custom.written import Mean, PointwiseLoss, WrittenRisk
from orthostat.errors import OrthostatError, suggestion
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import Loss
from orthostat.fitting.nuisance import TREATMENT, Nuisance
from orthostat.fitting.population import EVERYONE

# A nuisance is moved by this share of its scale, to take a derivative.
STEP = 1e-3


class Custom(Loss):
    """The loss as it was written."""

    title = "user-written"
    estimand = "the function of the modifiers that minimizes the given loss"
    assumption = "the loss is orthogonal in each nuisance, which `check_orthogonality` measures"

    def __init__(self, written: PointwiseLoss, dataset: Dataset) -> None:
        self.written = written
        self.outputs = written.outputs
        self.constants = written.constants
        self.has_treatment = dataset.encoder.treatment is not None
        self.nuisances = [
            self._nuisance(dataset, name, mean if isinstance(mean, Mean) else Mean(mean))
            for name, mean in written.nuisances.items()
        ]
        self.calibration: WrittenRisk | None = None

    def _data(self, sample: Sample) -> dict[str, Array]:
        data = {name: sample.extras[name] for name in self.written.columns} | {"y": sample.y}
        return data | {"t": sample.t.astype(float)} if self.has_treatment else data

    def _nuisance(self, dataset: Dataset, name: str, mean: Mean) -> Nuisance:
        held = dataset.rows.held
        if isinstance(mean.of, str) and mean.of not in self._data(held):
            raise OrthostatError(
                f"The nuisance {name!r} is a mean of {mean.of!r}, which the loss lacks. "
                f"{suggestion(mean.of, self._data(held))}"
            )
        if mean.by_arm and not dataset.arms:
            raise OrthostatError(f"The nuisance {name!r} is by arm, so the formula needs a treatment with arms.")

        def response(sample: Sample) -> Array:
            data = self._data(sample)
            return np.asarray(data[mean.of] if isinstance(mean.of, str) else mean.of(data), float)

        values = response(held)
        if values.shape != (len(held),) or not np.isfinite(values).all():
            raise OrthostatError(f"The nuisance {name!r} must be the mean of one finite number per row.")
        role = "treatment" if mean.of == "t" else "outcome"
        shape = LOGISTIC if np.isin(values, (0, 1)).all() else SQUARE
        nuisance = Nuisance(name, role, response, shape, arm=TREATMENT if mean.by_arm else None, arms=dataset.arms)
        if mean == Mean("t") and dataset.arms == 2 and (known := Assignment.of_treatment(dataset).nuisance.known):
            return replace(nuisance, known=lambda sample: known(sample)[:, 1:])
        return nuisance

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = crossfit(rows, *self.nuisances)
        self.calibration = self._uncalibrated(rows.held).calibrated()[:1]
        return rows

    def _uncalibrated(self, sample: Sample) -> WrittenRisk:
        nuisances = {n.name: n(sample) if n.arm else n(sample)[:, 0] for n in self.nuisances}
        zeros = np.zeros((len(sample), len(self.outputs)))
        weight = sample.weight[:, None]
        return WrittenRisk(zeros, weight, loss=self.written, data=self._data(sample), nuisances=nuisances)

    def risk(self, sample: Sample) -> Risk:
        found = self.calibration
        assert found is not None
        return replace(self._uncalibrated(sample), steps=found.steps, centre=found.centre, shape=found.shape)


@dataclass(frozen=True, eq=False)
class Correction:
    """For one column of one nuisance: the loss's mixed derivative at the first fit, and its regression a."""

    nuisance: Nuisance
    column: int
    derivative: Quantity
    regression: Nuisance

    @classmethod
    def of(cls, nuisance: Nuisance, column: int) -> "Correction":
        derivative = Quantity(f"derivative in {nuisance.name}")
        regression = Nuisance(f"correction for {nuisance.name}", "sieve", derivative, stage=2)
        return cls(nuisance, column, derivative, regression)


class Debiased(Loss):
    """The written loss, plus <a(w), u - g(w)> theta for each nuisance g = E[u | w].

    a is the regression of the loss's mixed derivative in theta and g, taken at a first fit. Where g is by arm, the
    residual u - g is seen in that arm only, and is weighted by its inverse propensity.
    """

    title = "debiased user-written"
    estimand = Custom.estimand
    assumption = Custom.assumption
    stages = 3

    def __init__(self, plain: Custom, dataset: Dataset) -> None:
        self.plain = plain
        self.outputs = plain.outputs
        self.constants = plain.constants
        self.nuisances = list(plain.nuisances)
        if any(nuisance.arm for nuisance in plain.nuisances):
            self.assignment = Assignment.of_treatment(dataset)
            self.populations = (EVERYONE,)
            self.nuisances.append(self.assignment.nuisance)
        self.first_fit = Nuisance("first fit", "target", problem=self._plain_problem, stage=1)
        self.corrections = [
            Correction.of(nuisance, column)
            for nuisance in plain.nuisances
            for column in range(nuisance.arms if nuisance.arm else 1)
        ]

    def _plain_problem(self, sample: Sample) -> Problem:
        return self.plain.problem(sample)

    def _mixed_derivative(self, sample: Sample, nuisance: Nuisance, column: int) -> Array:
        """By central differences: n by outputs."""
        values = nuisance(sample)
        if nuisance.shape is LOGISTIC:
            scale = np.minimum(values, 1 - values).clip(1e-4)
        else:
            scale = nuisance.observed(sample).std()
        move = STEP * scale * (np.arange(values.shape[1]) == column)
        first = self.first_fit(sample)
        above = self.plain.risk(sample.carrying(nuisance, values + move)).gradient(first)
        below = self.plain.risk(sample.carrying(nuisance, values - move)).gradient(first)
        derivative = (above - below) / (2 * move.sum(-1, keepdims=True) * sample.weight[:, None])
        # A derivative that is constant but for rounding needs no regression.
        flat = derivative.std(0) <= 1e-5 * np.abs(derivative).mean(0)
        return np.where(flat, derivative.mean(0), derivative)

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        rows = self.plain.prepare(crossfit(rows, *self.nuisances), crossfit)
        sample = crossfit(rows, self.first_fit).held
        for correction in self.corrections:
            derivative = self._mixed_derivative(sample, correction.nuisance, correction.column)
            sample = sample.carrying(correction.derivative, derivative)
        return crossfit(Rows(sample), *(correction.regression for correction in self.corrections))

    def risk(self, sample: Sample) -> Risk:
        risk = self.plain.risk(sample)
        linear = np.zeros(risk.response.shape)
        for correction in self.corrections:
            nuisance = correction.nuisance
            column = correction.column
            residual = nuisance.response(sample) - nuisance(sample)[:, column]
            if nuisance.arm and self.assignment:
                residual = residual * (sample.t == column) / self.assignment.propensity(sample)[:, column]
            linear += correction.regression(sample) * (sample.weight * residual)[:, None]
        return replace(risk, linear=linear)

    def noise_weight(self, sample: Sample) -> Array | None:
        if not self.assignment:
            return None
        own = np.take_along_axis(self.assignment.propensity(sample), sample.t[:, None], 1)
        return np.tile(1 / own, len(self.outputs))

    @property
    def naive(self) -> Loss:
        return self.plain
