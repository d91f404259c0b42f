"""Compare target classes by held-out loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from orthostat.errors import OrthostatError
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.moments import weighted_means
from orthostat.targets import Target
from orthostat.targets.aggregates import held_out, resolve

FOLDS = 5


def _named(targets: Any) -> dict[str, Target]:
    """From one class, a list of them, or a dict by name."""
    if isinstance(targets, Mapping):
        return {name: resolve(choice) for name, choice in targets.items()}
    classes = [resolve(choice) for choice in (targets if isinstance(targets, list | tuple) else [targets])]
    names = [target.name for target in classes]
    unique = [name if names.count(name) == 1 else f"{name} {i + 1}" for i, name in enumerate(names)]
    return dict(zip(unique, classes))


def compare(fit: Estimation, targets: Any) -> pd.DataFrame:
    fit.require_memory("compare")
    classes = _named(targets)
    if not classes:
        raise OrthostatError("`compare` needs at least one target class.")
    sample = fit.rows.held
    problem = fit.problems.held
    labels = problem.inner_folds(FOLDS, fit.seed)
    losses = [problem.risk.value(held_out(target, problem, labels, fit.seed)) for target in classes.values()]
    unweighted = np.column_stack(losses) * fit.loss.unit / sample.weight[:, None]
    means = weighted_means(sample, unweighted, pd.Index(list(classes), name="target"))
    identity = np.eye(len(classes))
    excess = means.combine(identity - identity[means.estimate.argmin()], means.index)
    columns = {"loss": means.estimate, "excess": excess.estimate, "std_error": excess.std_error}
    return pd.DataFrame(columns, means.index).sort_values("loss", kind="stable")
