"""Any scikit-learn estimator as a class."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from orthostat.core.features import Features, Problem
from orthostat.core.risk import LOGISTIC
from orthostat.core.rows import Array, Rows
from orthostat.errors import OrthostatError
from orthostat.numerics.estimators import fit_estimator, is_classifier, predict_mean, weight_keyword
from orthostat.numerics.newton import constant
from orthostat.targets.base import Predictor, Target

# Passes over the outputs, where one regression cannot minimize the risk.
SWEEPS = 4


@dataclass(frozen=True, eq=False)
class Models(Predictor):
    """An estimator for each of the first outputs; the rest stay at `base`."""

    base: Array
    models: Sequence[Any]

    def __call__(self, x: Features) -> Array:
        # An estimator is slow to call, so it gets all rows at once.
        return self.evaluate(x)

    def evaluate(self, x: Features) -> Array:
        outputs = np.tile(self.base, (len(x), 1))
        if not len(x):
            return outputs
        for output, model in enumerate(self.models):
            mean = predict_mean(model, x.values)
            outputs[:, output] = LOGISTIC.link(mean) if is_classifier(model) else mean
        return outputs


class Estimator(Target):
    """Fit a copy of `model`, in the data's units, to the risk's weighted least-squares form."""

    shares_arms = False
    releases_gil = True

    def __init__(self, model: Any) -> None:
        self.model = deepcopy(model)
        self.name = type(model).__name__
        self.fits_probabilities = is_classifier(model)
        self.fits_means = not self.fits_probabilities

    def require_weights(self) -> None:
        weight_keyword(self.model)

    def __repr__(self) -> str:
        return " ".join(repr(self.model).split())

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = rows.held
        risk = problem.risk
        is_regression = risk.separable and risk.linear is None
        if self.fits_probabilities:
            self._require_classification(is_regression and risk.shape is LOGISTIC)
            response = risk.response.astype(int)
        elif is_regression and risk.shape.quadratic:
            response = risk.response if risk.offset is None else risk.response - risk.offset
        else:
            return self._backfit(problem, seed)
        return Models(np.zeros(1), [fit_estimator(self.model, problem, response[:, 0], risk.weight[:, 0], seed)])

    def _require_classification(self, is_log_loss: bool) -> None:
        if not is_log_loss:
            raise OrthostatError(f"{self.name} is a classifier, and what it would fit is not 0 or 1. Use a regressor.")
        if not hasattr(self.model, "predict_proba"):
            raise OrthostatError(f"{self.name} gives no probabilities. Use a classifier with `predict_proba`.")

    def _backfit(self, problem: Problem, seed: int) -> Models:
        """Newton's method, an output at a time: regress t - gradient / curvature, weighted by the curvature."""
        shape = problem.risk.shape
        is_least_squares = shape.quadratic and problem.risk.linear is None
        sweeps = 1 if is_least_squares and problem.risk.outputs == 1 else SWEEPS
        easiest = replace(problem.risk, shape=shape.relaxations()[0])
        constants = slice(len(problem.varying), None)
        t = np.tile(constant(problem), (len(problem), 1))
        models = {}
        for sweep in range(sweeps):
            risk = problem.risk if sweep else easiest
            for output in problem.varying:
                curvature = risk.curvature(t)[:, output]
                if not is_least_squares:
                    # A row with a gradient and no curvature must still be heard.
                    curvature = np.maximum(curvature, curvature.mean())
                working = t[:, output] - risk.gradient(t)[:, output] / np.where(curvature > 0, curvature, np.inf)
                models[output] = fit_estimator(self.model, problem, working, curvature, seed)
                t[:, output] = predict_mean(models[output], problem.x.values)
            t[:, constants] -= risk.gradient(t)[:, constants].sum(0) / risk.curvature(t)[:, constants].sum(0)
        return Models(t[0], list(models.values()))
