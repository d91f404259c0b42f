"""The one pipeline: design, cross-fitted nuisances, risk, target."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, require_choice, require_count
from orthostat.fitting.crossfit import SCHEMES, CrossFitter, assign_folds, fold_of
from orthostat.fitting.learners import choose_learners
from orthostat.fitting.loss import Loss
from orthostat.fitting.support import require_learnable_levels
from orthostat.targets import Target
from orthostat.targets.base import Blend, Columns, Expansion, Predictor, parts

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    """The keywords that every entry point shares."""

    learner: Any = "auto"
    folds: Any = None
    repeats: int = 1
    scheme: str = "dml2"
    seed: int = 0
    n_jobs: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        require_choice("scheme", self.scheme, SCHEMES)
        require_count("repeats", self.repeats, 1)
        require_count("seed", self.seed, 0)
        if self.n_jobs is not None and not (isinstance(self.n_jobs, int) and self.n_jobs):
            raise OrthostatError(f"n_jobs={self.n_jobs!r} must be a number of cores, or -1 or None for all.")
        if self.scheme != "dml2" and self.repeats > 1:
            raise OrthostatError(f'`repeats` works with scheme="dml2", not with {self.scheme!r}.')


@dataclass(frozen=True, eq=False)
class Estimation:
    """One run of the pipeline. `prepared` has every row with its nuisances. The later steps run when first needed."""

    dataset: Dataset
    loss: Loss
    target: Target
    settings: Settings
    crossfit: CrossFitter
    prepared: Rows[Sample]
    _memory: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._memory:
            self._memory[key] = compute()
        return self._memory[key]

    @property
    def seed(self) -> int:
        return self.settings.seed

    @cached_property
    def rows(self) -> Rows[Sample]:
        return self.crossfit.evaluated(self.prepared)

    @property
    def problems(self) -> Rows[Problem]:
        return self.rows.map(self.loss.problem)

    @cached_property
    def scored(self) -> Rows[Sample]:
        """The rows, with any further nuisances that averages need."""
        if self.loss.averages is self.loss:
            return self.rows
        return self.crossfit.evaluated(self.loss.averages.prepare(self.prepared, self.crossfit))

    @cached_property
    def predictor(self) -> Predictor:
        if self.settings.scheme != "dml1":
            return self.target.fit(self.problems, self.seed)
        folds = [self.rows.where(lambda s, k=k: fold_of(s) == k) for k in range(self.crossfit.folds)]  # type: ignore[misc]
        fits = [parts(self.target.fit(fold.map(self.loss.problem), self.seed)) for fold in folds]
        pooled = parts(self.target.fit(self.problems, self.seed)) if self.target.parametric else [None] * len(fits[0])
        shares = np.array([fold.sum(lambda sample: sample.weight.sum()) for fold in folds])
        averages = [_average(members, shares / shares.sum(), whole) for whole, *members in zip(pooled, *fits)]
        return averages[0] if len(averages) == 1 else Columns(averages)

    @cached_property
    def corrected(self) -> "Estimation":
        """The same fit under an orthogonal loss."""
        if self.loss.orthogonal:
            return self
        return replace(
            self, loss=self.loss.averages, prepared=self.loss.averages.prepare(self.prepared, self.crossfit), _memory={}
        )

    def require_memory(self, method: str) -> None:
        if self.rows.partitioned:
            raise OrthostatError(f"`{method}` is not available for a Dask DataFrame. Fit a sample in memory to use it.")


def _average(members: list[Any], shares: Array, pooled: Predictor | None) -> Predictor:
    """A mean of coefficients responds to noise as the pooled fit does."""
    note = f"the mean of {len(members)} folds' fits"
    if isinstance(pooled, Expansion):
        return replace(pooled, coef=shares @ [member.coef for member in members], note=note)
    return Blend(members, list(shares), note=note)


def run(dataset: Dataset, loss: Loss, target: Target, settings: Settings) -> Estimation:
    """Check what can be checked before any fitting, and cross-fit the loss's nuisances."""
    weighted = bool(dataset.roles.weights)
    learners = choose_learners(settings.learner, weighted)
    if weighted or loss.weighs:
        target.require_weights()
    for nuisance in loss.nuisances:
        learner = learners[nuisance.learner]
        if not learner.fits_means and nuisance.shape.quadratic:
            raise OrthostatError(
                f"{learner.name} is a classifier, but the {nuisance.learner} model here is not of a 0/1 variable. "
                'Give each role its own learner: learner={"outcome": ..., "treatment": ...}.'
            )
    settings = settings if loss.nuisances or settings.scheme != "split" else replace(settings, scheme="dml2")
    splits = loss.stages + 1 if settings.scheme == "split" else 0
    rows, folds = assign_folds(dataset, settings.folds, settings.repeats, splits, settings.seed)
    require_learnable_levels(dataset, rows.held)
    crossfit = CrossFitter(
        learners | {"target": target}, folds, settings.repeats, settings.scheme, settings.seed, settings.progress
    )
    rows = loss.prepare(rows, crossfit)
    dose = rows.held.t
    if (expected := rows.held.values.get("mean treatment")) is not None and np.var(
        dose - expected[:, 0]
    ) < 1e-5 * dose.var():
        raise OrthostatError(
            "The covariates determine the treatment, so its effect cannot be told from theirs. Remove those that do."
        )
    return Estimation(dataset, loss, target, settings, crossfit, rows)
