"""Which numbers go into the figures that any fit has. A plot gives its panels, or none if it has nothing to show."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from orthostat.diagnostics.balance import balance, has_covariates
from orthostat.diagnostics.learning import entropy_exponent
from orthostat.diagnostics.rates import Rates
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.groups import FEW_VALUES
from orthostat.inference.overlap import BIN_EDGES, overlap

Drawings: TypeAlias = list[Callable[[Any], None]]
Plot: TypeAlias = Callable[..., Drawings]
MOST_PANELS = 6
MOST_LEVELS = 20


def panel(name: str, *arguments: Any, **options: Any) -> Callable[[Any], None]:
    """One of `report.figures`' drawings, named so that matplotlib is loaded only when something is drawn."""
    from orthostat.report import figures

    return lambda axes: getattr(figures, name)(axes, *arguments, **options)


def along(table: pd.DataFrame, x: str, y: str) -> Callable[[Any], None]:
    """A band along a number with many values, and otherwise a dot for each."""
    points = table.index.get_level_values(-1).unique()
    smooth = len(points) > FEW_VALUES + 1 and pd.api.types.is_float_dtype(points)
    return panel("bands" if smooth else "dots", table, x, y)


def leading_modifiers(fit: Estimation, spreads: pd.Series) -> list[str]:
    """The columns behind the most important terms, of those that a panel can show."""
    part = fit.dataset.roles.modifiers
    uses = {part.spelled(term): part.aliases(term).values() for term in part.terms}
    names = dict.fromkeys(name for term in spreads.index for name in uses.get(term, ()))
    frame = fit.rows.held.source.frame
    showable = [n for n in names if pd.api.types.is_numeric_dtype(frame[n]) or frame[n].nunique() <= MOST_LEVELS]
    return showable[:MOST_PANELS]


def importance(spreads: pd.Series) -> Drawings:
    return [panel("bars", spreads.head(8).to_dict(), "Spread of the fit due to the term")] if len(spreads) else []


def propensities(fit: Estimation) -> Drawings:
    found = overlap(fit)
    if not found:
        return []
    labels = found.assignment.labels
    title = f"Probability of {labels[1]}" if len(labels) == 2 else f"Probability of not being {labels[0]}"
    return [panel("histograms", dict(zip(labels, found.histogram)), BIN_EDGES, title)]


def covariate_gaps(fit: Estimation) -> Drawings:
    return [panel("balance", balance(fit))] if has_covariates(fit.rows.held) else []


def learning_curves(rates: Rates) -> Drawings:
    curves = {}
    for curve in rates.curves:
        if np.isfinite(curve.exponent):
            spread = curve.exponent_error * np.std(np.log(curve.sizes)) * len(curve.sizes) ** 0.5
            curves[curve.name] = curve.sizes, curve.errors, spread
    return [panel("learning_curves", curves)] if curves else []


def rate_map(rates: Rates) -> Drawings:
    if not rates.curves or np.isnan(rates.p1) or np.isnan(rates.p2):
        return []
    slowest = min(rates.curves, key=lambda curve: curve.exponent)
    low, high = slowest.interval
    p1 = tuple(map(entropy_exponent, (high, slowest.exponent, low)))
    return [panel("rate_map", rates.slow_rate, (rates.p2,) * 3, p1)]


def orthogonality(rates: Rates) -> Drawings:
    return [panel("trace", rates.trace)] if (rates.trace["change"] > 0).any() else []


def error_budget(rates: Rates) -> Drawings:
    if not rates.curves or not np.isfinite(rates.remainder):
        return []
    noise = "Sampling noise (bound)" if rates.slow_rate else "Sampling noise (measured)"
    budget = {noise: rates.rmse, "Nuisance errors (bound)": rates.remainder}
    return [panel("bars", budget, "Error, in the target's units")]
