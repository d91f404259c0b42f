"""A user's loss in the pipeline, with the automatic debiasing of Appendix D."""

from dataclasses import replace

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.risk import LOGISTIC, SQUARE, Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.designs.custom.written import Mean, PointwiseLoss, WrittenRisk
from orthostat.designs.unconfounded.losses import assignment_of
from orthostat.errors import OrthostatError, suggestion
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.learners import Nuisance
from orthostat.fitting.loss import Loss


class Custom(Loss):
    """With `debiased`, the loss gains <a(w), u - g(w)> theta for each nuisance g = E[u | w].

    a is the regression of the loss's mixed derivative in theta and g, taken at a first fit.
    """

    estimand = "the function of the modifiers that minimizes the given loss"
    assumption = "the loss is orthogonal in each nuisance, which `check_orthogonality` measures"

    def __init__(self, written: PointwiseLoss, dataset: Dataset) -> None:
        self.written, self.dataset, self.constants = written, dataset, written.constants
        self.outputs = written.outputs
        self.title, self.stages = ("debiased user-written", 3) if written.debiased else ("user-written", 1)
        self.means = {name: mean if isinstance(mean, Mean) else Mean(mean) for name, mean in written.nuisances.items()}
        self.declared = [self._nuisance(name, mean) for name, mean in self.means.items()]
        self.nuisances = list(self.declared)
        if written.debiased and any(mean.by_arm for mean in self.means.values()):
            self.assignment, self.populations = assignment_of(dataset), ("all",)
            self.nuisances.append(self.assignment.nuisance)
        self.known = [name for name, mean in self.means.items() if mean == Mean("t") and dataset.arms == 2]
        if dataset.roles.propensity is not None and not (self.known or self.assignment):
            raise OrthostatError("This loss has no nuisance that `propensity` could stand for. Leave it out.")
        self.template: WrittenRisk | None = None

    def _data(self, sample: Sample) -> dict[str, Array]:
        columns = {name: sample.values[f"column {name}"] for name in self.written.columns}
        return columns | {"y": sample.y} | ({"t": sample.t.astype(float)} if self.dataset.encoder.treatment else {})

    def _nuisance(self, name: str, mean: Mean) -> Nuisance:
        data = self._data(self.dataset.rows.held)
        if isinstance(mean.of, str) and mean.of not in data:
            raise OrthostatError(
                f"The nuisance {name!r} is a mean of {mean.of!r}, which the loss lacks. {suggestion(mean.of, data)}"
            )
        if mean.by_arm and not self.dataset.arms:
            raise OrthostatError(f"The nuisance {name!r} is by arm, so the formula needs a treatment with arms.")
        if name == "propensity" and (self.written.debiased or self.dataset.roles.propensity is not None):
            raise OrthostatError("The name 'propensity' is taken here. Give that nuisance another.")

        def response(sample: Sample) -> Array:
            data = self._data(sample)
            return np.asarray(data[mean.of] if isinstance(mean.of, str) else mean.of(data), float)

        values = response(self.dataset.rows.held)
        if values.shape != (len(self.dataset.rows.held),) or not np.isfinite(values).all():
            raise OrthostatError(f"The nuisance {name!r} must be the mean of one finite number per row.")
        role, shape = (
            "treatment" if mean.of == "t" else "outcome",
            LOGISTIC if np.isin(values, (0, 1)).all() else SQUARE,
        )
        return Nuisance(
            name, role, response, shape, arm=(lambda s: s.t) if mean.by_arm else None, arms=self.dataset.arms
        )

    def _plain(self, sample: Sample) -> WrittenRisk:
        nuisances = {n.name: sample.values[n.name] if n.arm else sample.values[n.name][:, 0] for n in self.declared}
        zeros, weight = np.zeros((len(sample), len(self.written.outputs))), sample.weight[:, None]
        risk = WrittenRisk(zeros, weight, loss=self.written, data=self._data(sample), nuisances=nuisances)
        self.template = self.template or risk.calibrated()[:1]
        return replace(risk, steps=self.template.steps, centre=self.template.centre, shape=self.template.shape)

    def _mixed_derivative(self, sample: Sample, nuisance: Nuisance, column: int) -> Array:
        values = sample.values[nuisance.name]
        step = 1e-3 * (
            np.minimum(values, 1 - values).clip(1e-4) if nuisance.shape is LOGISTIC else nuisance.observed(sample).std()
        )
        move = step * (np.arange(values.shape[1]) == column)
        above, below = (
            self._plain(sample.adding(**{nuisance.name: values + sign * move})).gradient(sample.values["first fit"])
            for sign in (1, -1)
        )
        return (above - below) / (2 * move.sum(-1, keepdims=True) * sample.weight[:, None])

    def _corrections(self) -> dict[str, tuple[Nuisance, int]]:
        columns = [(n, column) for n in self.declared for column in range(n.arms if n.arm else 1)]
        return {f"correction for {n.name}" + (f"[{j}]" if n.arm else ""): (n, j) for n, j in columns}

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        if "propensity" in rows.held.values:
            rows = rows.map(
                lambda sample: sample.adding(**dict.fromkeys(self.known, sample.values["propensity"][:, 1:]))
            )
        rows = crossfit(rows, *self.nuisances)
        self._plain(rows.held)
        if not self.written.debiased:
            return rows

        def first(sample: Sample) -> Problem:
            return sample.problem(self._plain(sample), constants=self.constants)

        held = crossfit(rows, Nuisance("first fit", "target", problem=first, stage=1)).held
        requests = []
        for name, (nuisance, column) in self._corrections().items():
            derivative = self._mixed_derivative(held, nuisance, column)
            # A derivative that is constant but for rounding needs no regression.
            flat = derivative.std(0) <= 1e-5 * np.abs(derivative).mean(0)
            held = held.adding(**{f"derivative {name}": np.where(flat, derivative.mean(0), derivative)})
            requests.append(Nuisance(name, "sieve", lambda s, key=f"derivative {name}": s.values[key], stage=2))  # type: ignore[misc]
        return crossfit(Rows(held), *requests)

    def risk(self, sample: Sample) -> Risk:
        risk = self._plain(sample)
        if not self.written.debiased:
            return risk
        linear = np.zeros(risk.response.shape)
        for name, (nuisance, column) in self._corrections().items():
            residual = nuisance.response(sample) - sample.values[nuisance.name][:, column]
            if nuisance.arm and self.assignment:
                residual = residual * (sample.t == column) / self.assignment.propensity(sample)[:, column]
            linear += sample.values[name] * (sample.weight * residual)[:, None]
        return replace(risk, linear=linear)

    def noise_weight(self, sample: Sample) -> Array | None:
        if not self.assignment:
            return None
        own = np.take_along_axis(self.assignment.propensity(sample), sample.t[:, None], 1)
        return np.tile(1 / own, len(self.outputs))

    @property
    def naive(self) -> Loss | None:
        return Custom(replace(self.written, debiased=False), self.dataset) if self.written.debiased else None
