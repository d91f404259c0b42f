"""The average effect along one column."""

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

from orthostat.core.rows import Array
from orthostat.data.columns import require_columns
from orthostat.data.roles import numbers
from orthostat.data.sample import Sample
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import Population
from orthostat.inference.averages import projected, require_pretreatment
from orthostat.inference.estimates import Estimates
from orthostat.inference.groups import FEW_VALUES, gate
from orthostat.inference.tidy import labelled

# A curve is shown at these quantiles of its column.
GRID = np.linspace(0.025, 0.975, 39)


def _knots(values: Array, units: int) -> Array:
    count = int(np.clip(units**0.18, 3, 9))
    knots = np.unique(np.nanquantile(values, np.linspace(0.05, 0.95, count)))
    return knots if len(knots) > 1 else np.array([np.nanmin(values), np.nanmax(values)])


def natural_spline(knots: Array, values: Array) -> Array:
    """A row for each knot, straight beyond the outer ones, and a last row that marks missing values."""
    spline = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    inside = np.clip(values, knots[0], knots[-1])
    rows = spline(inside).T + spline(inside, 1).T * (values - inside)
    return np.vstack([np.nan_to_num(rows), np.isnan(values)])


def curve(fit: Estimation, name: str, population: Population) -> Estimates:
    """The projection on a natural cubic spline in the column; or the average by group, if it has few values."""
    held = fit.scored.held
    require_columns(held.source.frame, [name], "`effect_curve`")
    column = held.frame[name]
    if not pd.api.types.is_numeric_dtype(column) or column.nunique() <= FEW_VALUES:
        return gate(fit, name, 4, population)[0]
    require_pretreatment(fit, [name], "effect_curve")
    members = (fit.loss.averages.scores(held, population).denominator != 0).any(1)
    values = numbers(held.frame, name, "column")[members]
    knots = _knots(values, min([len(values), *held.cluster_counts[:1]]))

    def basis(sample: Sample) -> Array:
        return natural_spline(knots, numbers(sample.frame, name, "column"))

    contrasts = len(fit.contrasts)
    coefficients = projected(fit, population, basis, pd.RangeIndex((len(knots) + 1) * contrasts))
    grid = np.unique(np.nanquantile(values, GRID))
    matrix = np.kron(np.eye(contrasts), natural_spline(knots, grid).T)
    return coefficients.combine(matrix, labelled(fit.contrasts, pd.Index(grid, name=name)))
