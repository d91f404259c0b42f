"""How large the fitted class is, and how much error sampling noise leaves in it."""

import numpy as np
import pandas as pd
from scipy import linalg

from orthostat.core.features import Features
from orthostat.core.rows import Array, Rows, subsample
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.intervals import Uncertainty, uncertainties
from orthostat.numerics.basis import Basis, Line
from orthostat.numerics.newton import expand, gram
from orthostat.targets.base import split
from orthostat.targets.complexity import MEASURING_ROWS, Complexity


def errors(fit: Estimation) -> tuple[float, float]:
    """The expected excess risk, tr(H^-1 S) / 2n for a linear class, and the root mean squared error."""
    excess, squares = 0.0, []
    for uncertainty, rows in zip(uncertainties(fit), split(fit.problems)):
        problem = subsample(rows.held, MEASURING_ROWS)
        squared = uncertainty.squared_error(problem.x)
        if not uncertainty.reference and (own := uncertainty.own):
            hessian = expand(Rows(rows.held), own.expansion.basis, own.expansion.coef).full_hessian
            excess += np.vdot(hessian, own.covariance) / (2 * len(rows.held))
        else:
            excess += (problem.risk.curvature(uncertainty.predictor(problem.x)) * squared).sum(1).mean() / 2
        squares.append(squared.mean())
    return float(excess * fit.loss.unit), float(np.sqrt(np.mean(squares)))


def complexity(fit: Estimation) -> Complexity:
    found: list[Uncertainty] = uncertainties(fit)
    each = [fit.target.complexity(part.predictor, rows, fit.seed) for part, rows in zip(found, split(fit.problems))]
    totals = [sum(getattr(part, name) for part in each) for name in ("dimension", "capacity")]
    return Complexity(
        totals[0], totals[1], each[0].formula, max(part.radius for part in each), max(part.exponent for part in each)
    )


def coverage_constant(fit: Estimation) -> float:
    """The least of E[(T - e)^2 theta^2] / E[theta^2] over linear theta: Eq.

    21. With no treatment, the loss's curvature.
    """
    sample, loss = subsample(fit.rows.held, MEASURING_ROWS), fit.loss
    if loss.assignment:
        propensity = np.clip(sample.values["propensity"], 0, 1)
        information = (
            propensity[:, 1:] * propensity[:, :1] / np.maximum(propensity[:, 1:] + propensity[:, :1], 1e-12)
        ).min(1)
    else:
        information = loss.risk(sample).curvature(fit.predictor(sample.modifiers))[:, 0] / (2 * sample.weight)
    width = min(sample.modifier_count, len(sample) // 20, 200) if fit.target.varies else 0
    basis = Basis(1, [Line("line", 0, (j,)) for j in range(width)])
    values = basis(sample.modifiers)
    weighted, plain = (gram(basis, values, np.sqrt(sample.weight * w)[None, :, None]) for w in (information, 1))
    ridge = 1e-9 * np.diag(np.diag(plain) + 1)
    return float(linalg.eigh(weighted + information.mean() * ridge, plain + ridge, eigvals_only=True)[0])


def importance(fit: Estimation) -> pd.Series:
    """For the terms that matter most, the standard deviation of the part of the fit that shuffling them changes."""
    x, terms = subsample(fit.rows.held.modifiers, 1000), fit.dataset.encoder.terms
    t, order = fit.predictor(x), np.random.default_rng(0).permutation(len(x))
    hints = pd.Series([_association(x, j, t - t.mean(0)) for j in range(x.width)], terms[: x.width], float)
    spreads = {}
    for term in hints.groupby(level=0).max().nlargest(30).index:
        own, values = np.flatnonzero(hints.index == term), x.values.copy()
        values[own] = values[own][:, order]
        spreads[term] = np.sqrt(np.mean((fit.predictor(Features(values, x.columns)) - t) ** 2) / 2)
    return pd.Series(spreads, name="spread", dtype=float).sort_values(ascending=False).rename_axis("term")


def _association(x: Features, j: int, centred: Array) -> float:
    position = x.position(j)
    return float(np.abs(np.array([position, np.abs(position)]) @ centred).sum())
