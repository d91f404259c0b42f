"""Least squares on a fit's own rows, to set beside its estimate."""

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.estimates import Estimates
from orthostat.inference.sandwich import Influence
from orthostat.numerics.levels import LevelRegression, series


def _fitted(sample: Sample, values: Array, regressors: Array) -> Array:
    """The weighted least-squares fit to each row of `values`, variables by n."""
    from statsmodels.regression.linear_model import WLS

    return WLS(values.T, regressors.T, sample.weight).fit().params.T.reshape(len(values), -1) @ regressors


def _partialled(sample: Sample, variables: Array) -> tuple[Array, int]:
    """What the covariates and the factors' levels leave of the variables, and the number of coefficients spent."""
    controls = series(sample.x, rich=False)
    if len(controls) >= len(sample) / 2:
        raise OrthostatError("There are too many covariates for least squares.")
    if sample.levels is not None or sample.absorbed:
        levels = sample.levels
        within = sample.within if levels is None else LevelRegression(levels.codes, levels.count, sample.weight).within
        variables = within(variables)
        controls = within(controls)
        controls = controls[controls.std(1) > 1e-7]
    return (variables - _fitted(sample, variables, controls) if len(controls) else variables), len(controls)


def _solved(fit: Estimation, adjusted: bool, instruments: Array | None) -> tuple[Array, Array, int]:
    """Each row's weight in each coefficient, contrasts by n; what is left of the outcome and then of the treatment;
    and the number of other coefficients."""
    sample = fit.rows.held
    arms = fit.dataset.arms
    treatment = np.eye(arms)[sample.t].T[1:] if arms else sample.t[None]
    variables = np.vstack([sample.y, treatment, treatment if instruments is None else instruments.T])
    if adjusted:
        variables, spent = _partialled(sample, variables)
    else:
        variables = variables - np.average(variables, axis=1, weights=sample.weight)[:, None]
        spent = 1
    outcome, treatment, exogenous = np.split(variables, [1, 1 + len(treatment)])
    weighted = _fitted(sample, treatment, exogenous) * sample.weight
    return np.linalg.pinv(weighted @ treatment.T) @ weighted, np.vstack([outcome, treatment]), spent


def least_squares_weights(fit: Estimation) -> Array:
    """Contrasts by n. The adjusted coefficients are these times the outcome."""
    return _solved(fit, adjusted=True, instruments=None)[0]


def least_squares(fit: Estimation, adjusted: bool, instruments: Array | None = None) -> Estimates:
    """The coefficients on the treatment: alone, or `adjusted` for the covariates and any fixed effects.

    With `instruments`, n by instruments, it is two-stage least squares.
    """
    pull, variables, spent = _solved(fit, adjusted, instruments)
    coef = pull @ variables[0]
    residual = variables[0] - coef @ variables[1:]
    # The errors are the package's own, so that both sets of rows count clusters and degrees of freedom alike.
    influence = Influence.given(fit.rows.held, (pull * residual).T, pull.T**2, fitted=len(coef) + spent)
    return Estimates.of(pd.Index(fit.contrasts, name="contrast"), coef, influence)
