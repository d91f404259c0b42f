"""Fit scikit-learn estimators: seeded, on one thread, with weights and clusters passed to where they belong."""

from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from orthostat.core.features import Problem
from orthostat.core.rows import Array
from orthostat.errors import OrthostatError

_openmp = cache(lambda: ThreadpoolController().select(user_api="openmp"))


def is_estimator(candidate: object) -> bool:
    return not isinstance(candidate, type) and all(hasattr(candidate, name) for name in ("fit", "predict"))


def is_classifier(estimator: Any) -> bool:
    from sklearn import base

    if hasattr(estimator, "predict_proba"):
        return True
    return hasattr(estimator, "__sklearn_tags__") and base.is_classifier(estimator)


def weight_keyword(estimator: Any) -> str:
    """The keyword by which `fit` passes weights on to the estimator's last step."""
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import has_fit_parameter

    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{weight_keyword(last)}"
    if has_fit_parameter(estimator, "sample_weight"):
        return "sample_weight"
    for wrapped in ("estimator", "regressor"):
        if getattr(estimator, wrapped, None) is not None:
            return weight_keyword(getattr(estimator, wrapped))
    raise OrthostatError(
        f"{type(estimator).__name__} cannot take sample weights, and this fit needs them. Choose an estimator that "
        'can. As a target with no `weights=`, it also works with loss="dr", which weighs all rows alike.'
    )


def fit_estimator(estimator: Any, problem: Problem, response: Array, weight: Array, seed: int) -> Any:
    """A copy of the estimator, fitted to the problem's features on the rows with any weight."""
    import sklearn

    if not weight.all():
        used = weight > 0
        problem = problem[used]
        response = response[used]
        weight = weight[used]
    model = _prepared(estimator, problem, seed)
    is_weighted = np.ptp(weight) > 1e-12 * weight.max()
    weights = {weight_keyword(model): weight / weight.mean()} if is_weighted else {}
    with sklearn.config_context(enable_metadata_routing=False), _openmp().limit(limits=1):
        model.fit(problem.x.values.T, response, **weights)
    return model


def _prepared(estimator: Any, problem: Problem, seed: int) -> Any:
    """An unfitted copy that is seeded, uses one thread, and cross-validates on whole clusters."""
    from sklearn import clone
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = clone(estimator, safe=False)
    if type(model) is LinearRegression:
        # It zeroes coefficients when columns differ widely in scale. Scaling leaves least squares as it is.
        model = make_pipeline(StandardScaler(with_mean=model.fit_intercept), model)
    if not hasattr(model, "get_params"):
        return model
    # In scikit-learn n_jobs=None means one thread. In other libraries it may mean all.
    is_foreign = not type(model).__module__.startswith("sklearn")
    for name, value in model.get_params().items():
        setting = name.rpartition("__")[2]
        if setting == "random_state" and value is None:
            model.set_params(**{name: seed})
        elif setting == "n_jobs" and (value is not None or is_foreign):
            model.set_params(**{name: 1})
        elif setting == "cv" and problem.cluster is not None and isinstance(value, int | None):
            labels = problem.inner_folds(value or 5, seed)
            splits = [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in np.unique(labels)]
            model.set_params(**{name: splits})
    return model


def predict_mean(model: Any, values: Array) -> Array:
    """A regressor's prediction, or a classifier's probability of the label 1."""
    with _openmp().limit(limits=1):
        if is_classifier(model):
            labels = list(getattr(model, "classes_", [0, 1]))
            predicted = model.predict_proba(values.T)[:, labels.index(1)]
        else:
            predicted = np.asarray(model.predict(values.T), float).reshape(-1)
    if len(predicted) != values.shape[1] or not np.isfinite(predicted).all():
        raise OrthostatError(f"{type(model).__name__} did not predict one finite number for each row.")
    return predicted
