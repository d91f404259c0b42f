"""Shorthands that many tests share."""

import numpy as np
import statsmodels.api as sm
from numpy.testing import assert_allclose

import orthostat

LINEAR = {"target": "linear", "learner": "linear"}
FOLDS = np.arange(600) % 3


def quick(formula, data, **keywords):
    return orthostat.cate(formula, data, **LINEAR | keywords)


def covers(row, truth, errors=3):
    return abs(row["estimate"] - truth) < errors * row["std_error"]


def out_of_fold(data, name, rows=True, model=sm.OLS):
    """Cross-fit a column of `study()` on x and w over FOLDS, by statsmodels."""
    x, predicted = sm.add_constant(data[["x", "w"]]), np.empty(len(data))
    for fold in range(3):
        train = (fold != FOLDS) & rows
        fitted = model(data[name][train], x[train]).fit(**({"disp": 0} if model is sm.Logit else {}))
        predicted[fold == FOLDS] = fitted.predict(x[fold == FOLDS])
    return predicted


def same(left, right, rtol=1e-8):
    assert_allclose(left.tidy().to_numpy(), right.tidy().to_numpy(), rtol=rtol, atol=1e-12)


def sampling_error(fit, data):
    """The standard error of the doubly robust scores' mean, by hand."""
    untreated, treated = fit.nuisances.filter(like="outcome").to_numpy().T
    without, with_ = fit.propensities.to_numpy().T
    scores = treated + data["T"] * (data.Y - treated) / with_
    scores -= untreated + (1 - data["T"]) * (data.Y - untreated) / without
    return scores.sem()
