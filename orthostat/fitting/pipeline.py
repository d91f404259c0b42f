"""The one pipeline: dataset, cross-fitted nuisances, risk, target."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.folds import assign_folds, fold_of
from orthostat.fitting.learners import choose_learners
from orthostat.fitting.loss import Loss
from orthostat.fitting.support import require_learnable_levels, require_variation
from orthostat.options import Settings
from orthostat.targets import Target
from orthostat.targets.base import Blend, Columns, Predictor, parts

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Estimation:
    """One run of the pipeline. `prepared` has every row with its nuisances. The later steps run when first needed."""

    dataset: Dataset
    loss: Loss
    target: Target
    settings: Settings
    crossfit: CrossFitter
    prepared: Rows[Sample]
    _memory: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._memory:
            self._memory[key] = compute()
        return self._memory[key]

    @property
    def seed(self) -> int:
        return self.settings.seed

    @property
    def contrasts(self) -> list[str]:
        """A name for each of the target's outputs."""
        if self.loss.outputs:
            return list(self.loss.outputs)
        treatment = self.dataset.encoder.treatment
        return treatment.contrasts if treatment else [self.dataset.roles.outcome.label]

    @property
    def cross_fitted(self) -> bool:
        return self.crossfit.folds > 1 and bool(self.crossfit.models)

    @cached_property
    def rows(self) -> Rows[Sample]:
        return self.crossfit.evaluated(self.prepared)

    @property
    def problems(self) -> Rows[Problem]:
        return self.rows.map(self.loss.problem)

    @cached_property
    def _prepared_for_averages(self) -> Rows[Sample]:
        if self.loss.averages is self.loss:
            return self.prepared
        return self.loss.averages.prepare(self.prepared, self.crossfit)

    @cached_property
    def scored(self) -> Rows[Sample]:
        """The rows, with any further nuisances that averages need."""
        return self.crossfit.evaluated(self._prepared_for_averages)

    @cached_property
    def predictor(self) -> Predictor:
        if self.settings.scheme == "dml1":
            return self._mean_of_folds()
        return self.target.fit(self.problems, self.seed)

    def _fold(self, fold: int) -> Rows[Sample]:
        return self.rows.where(lambda sample: fold_of(sample) == fold)

    def _mean_of_folds(self) -> Predictor:
        folds = [self._fold(fold) for fold in range(self.crossfit.folds)]
        weights = np.array([fold.sum(lambda sample: sample.weight.sum()) for fold in folds])
        shares = weights / weights.sum()
        by_part = list(zip(*(parts(self.target.fit(fold.map(self.loss.problem), self.seed)) for fold in folds)))
        note = f"the mean of {len(folds)} folds' fits"
        if self.target.parametric:
            pooled = parts(self.target.fit(self.problems, self.seed))
            means = [_mean_coefficients(whole, fits, shares, note) for whole, fits in zip(pooled, by_part)]
        else:
            means = [Blend(fits, list(shares), note=note) for fits in by_part]
        return means[0] if len(means) == 1 else Columns(means)

    @cached_property
    def corrected(self) -> "Estimation":
        """The same fit under an orthogonal loss."""
        if self.loss.orthogonal:
            return self
        return replace(self, loss=self.loss.averages, prepared=self._prepared_for_averages)

    def require_memory(self, method: str) -> None:
        if self.rows.partitioned:
            raise OrthostatError(f"`{method}` is not available for a Dask DataFrame. Fit a sample in memory to use it.")


def _mean_coefficients(pooled: Any, fits: Sequence[Any], shares: Array, note: str) -> Predictor:
    """The mean responds to noise as the pooled fit does, so it takes that fit's place."""
    return replace(pooled, coef=shares @ [fit.coef for fit in fits], note=note)


def _require_suitable(dataset: Dataset, loss: Loss, target: Target, learners: dict[str, Target]) -> None:
    if dataset.roles.weights or loss.weighs:
        target.require_weights()
    if dataset.roles.propensity is not None and not loss.propensity_known:
        raise OrthostatError(
            "`propensity` needs a treatment with arms, or else one binary instrument for a binary treatment, "
            "and cannot be combined with `absorb`."
        )
    for nuisance in loss.nuisances:
        learner = learners[nuisance.learner]
        if not learner.fits_means and nuisance.shape.quadratic:
            raise OrthostatError(
                f"{learner.name} is a classifier, but the {nuisance.learner} model here is not of a 0/1 variable. "
                'Give each role its own learner: learner={"outcome": ..., "treatment": ...}.'
            )


def run(dataset: Dataset, loss: Loss, target: Target, settings: Settings) -> Estimation:
    """Check what can be checked before any fitting, and cross-fit the loss's nuisances."""
    learners = choose_learners(settings.learner, weighted=bool(dataset.roles.weights), randomized=loss.propensity_known)
    _require_suitable(dataset, loss, target, learners)
    if settings.scheme == "split" and not loss.nuisances:
        settings = replace(settings, scheme="dml2")
    splits = loss.stages + 1 if settings.scheme == "split" else 0
    rows, folds = assign_folds(dataset, settings.folds, settings.repeats, splits, settings.seed)
    require_learnable_levels(dataset, loss, rows.held)

    learners["target"] = target
    crossfit = CrossFitter(learners, folds, settings.repeats, settings.scheme, settings.seed, settings.progress)
    rows = loss.prepare(rows, crossfit)
    require_variation(loss, rows.held)
    return Estimation(dataset, loss, target, settings, crossfit, rows)
