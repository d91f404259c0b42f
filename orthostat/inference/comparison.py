"""Compare fits: classes by held-out loss, and the estimate with textbook ones."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.features import Features
from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.averages import contrasts
from orthostat.inference.estimates import Estimates, sandwich, weighted_means
from orthostat.numerics.levels import Levels, series
from orthostat.numerics.newton import solve
from orthostat.targets.aggregates import held_out, resolve


def compare(fit: Estimation, targets: Any) -> pd.DataFrame:
    fit.require_memory("compare")
    choices = (
        targets.values()
        if isinstance(targets, Mapping)
        else targets
        if isinstance(targets, list | tuple)
        else [targets]
    )
    classes = [resolve(choice) for choice in choices]
    if not classes:
        raise OrthostatError("`compare` needs at least one target class.")
    names = list(targets) if isinstance(targets, Mapping) else [target.name for target in classes]
    names = [name if names.count(name) == 1 else f"{name} {i + 1}" for i, name in enumerate(names)]
    sample, problem = fit.rows.held, fit.problems.held
    labels = problem.inner_folds(5, fit.seed)
    losses = np.column_stack([problem.risk.value(held_out(target, problem, labels, fit.seed)) for target in classes])
    rows = Rows(sample.adding(losses=losses * fit.loss.unit / sample.weight[:, None]))
    means = weighted_means(rows, lambda part: part.values["losses"], pd.Index(names, name="target"))
    excess = means.combine(np.eye(len(names)) - np.eye(len(names))[means.estimate.argmin()], means.index)
    columns = {"loss": means.estimate, "excess": excess.estimate, "std_error": excess.std_error}
    return pd.DataFrame(columns, means.index).sort_values("loss", kind="stable")


def textbook(fit: Estimation, adjusted: bool) -> Estimates:
    """Least squares of the outcome on the treatment: raw, or with the covariates, fixed effects and instruments."""
    sample, arms = fit.rows.held, fit.dataset.arms
    treatment = np.eye(arms)[sample.t].T[1:] if arms else sample.t[None]
    instruments = sample.values["instruments"].T if adjusted and "instruments" in sample.values else treatment
    controls = series(sample.x if adjusted else Features(sample.x.values[:0], ()), rich=False)
    if len(controls) >= len(sample) / 2:
        raise OrthostatError("There are too many covariates for least squares.")
    variables = np.vstack([sample.y, treatment, instruments])
    if adjusted and sample.levels is not None:
        levels = Levels(sample.levels, sample.level_count, sample.weight)
        variables, controls = levels.within(variables), levels.within(controls)
        controls = controls[controls.std(1) > 1e-7]

    def fitted(values: Array, on: Array) -> Array:
        return solve((on * sample.weight) @ on.T, (on * sample.weight) @ values.T).T @ on

    variables = variables - fitted(variables, controls)
    y, treatment, instruments = np.split(variables, [1, 1 + len(treatment)])
    weighted = fitted(treatment, instruments) * sample.weight
    pull = np.linalg.pinv(weighted @ treatment.T) @ weighted
    coef = pull @ y[0]
    rows = Rows(sample.adding(pull=pull.T, residual=(y - coef @ treatment).T))

    def terms(part: Sample) -> tuple[Array, Array]:
        return part.values["pull"] * part.values["residual"], part.values["pull"] ** 2

    return Estimates(
        pd.Index(contrasts(fit), name="contrast"), coef, *sandwich(rows, terms, len(coef), len(coef) + len(controls))
    )
