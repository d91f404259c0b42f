"""How large the fitted class is, and how much error sampling noise leaves in it."""

import numpy as np
import pandas as pd
from scipy import linalg

from orthostat.core.features import Features
from orthostat.core.rows import Array, Rows, subsample
from orthostat.data.sample import Sample
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.intervals import uncertainties
from orthostat.numerics.basis import Basis, Line
from orthostat.numerics.newton import expand, gram
from orthostat.targets.base import parts, split
from orthostat.targets.complexity import MEASURING_ROWS, Complexity

# The coverage constant is found over at most this many terms, and leaves this many rows for each.
MOST_COVERED_TERMS = 200
ROWS_PER_TERM = 20
# Importance is measured on this many rows, for the terms that a quick screen ranks first.
SHUFFLED_ROWS = 1000
SHUFFLED_TERMS = 30


def errors(fit: Estimation) -> tuple[float, float]:
    """The expected excess risk, tr(H^-1 S) / 2n for a linear class, and the root mean squared error."""
    excess = 0.0
    squares = []
    for uncertainty, rows in zip(uncertainties(fit), split(fit.problems)):
        problem = subsample(rows.held, MEASURING_ROWS)
        squared = uncertainty.squared_error(problem.x)
        own = uncertainty.own
        if own and not uncertainty.reference:
            hessian = expand(Rows(rows.held), own.expansion.basis, own.expansion.coef).full_hessian
            excess += np.vdot(hessian, own.covariance) / (2 * len(rows.held))
        else:
            curvature = problem.risk.curvature(uncertainty.predictor(problem.x))
            excess += (curvature * squared).sum(1).mean() / 2
        squares.append(squared.mean())
    return float(excess * fit.loss.unit), float(np.sqrt(np.mean(squares)))


def complexity(fit: Estimation) -> Complexity:
    """The size of the whole class. Its independent parts' sizes add, and the slowest part sets the rate."""
    sizes = [fit.target.complexity(*part, fit.seed) for part in zip(parts(fit.predictor), split(fit.problems))]
    return Complexity(
        dimension=sum(size.dimension for size in sizes),
        capacity=sum(size.capacity for size in sizes),
        formula=sizes[0].formula,
        radius=max(size.radius for size in sizes),
        exponent=max(size.exponent for size in sizes),
    )


def coverage_constant(fit: Estimation) -> float:
    """The least of E[(T - e)^2 theta^2] / E[theta^2] over linear theta (Foster and Syrgkanis, Eq. 21).

    It is the least generalized eigenvalue of the two Gram matrices.
    """
    sample = fit.rows.held.some(MEASURING_ROWS)
    information = _information(fit, sample)
    width = min(sample.modifier_count, len(sample) // ROWS_PER_TERM, MOST_COVERED_TERMS) if fit.target.varies else 0
    basis = Basis(1, [Line("line", 0, (j,)) for j in range(width)])
    values = basis(sample.modifiers)
    weighted = gram(basis, values, np.sqrt(sample.weight * information)[None, :, None])
    plain = gram(basis, values, np.sqrt(sample.weight)[None, :, None])
    # With this ridge, a direction in which the terms do not vary gets the mean information.
    ridge = 1e-9 * np.diag(np.diag(plain) + 1)
    return float(linalg.eigh(weighted + information.mean() * ridge, plain + ridge, eigvals_only=True)[0])


def _information(fit: Estimation, sample: Sample) -> Array:
    """Each row's E[(T - e)^2 | X], for the arm with the least. With no arms, the loss's curvature stands in."""
    if not fit.loss.assignment:
        curvature = fit.loss.risk(sample).curvature(fit.predictor(sample.modifiers))
        return curvature[:, 0] / (2 * sample.weight)
    propensity = np.clip(fit.loss.assignment.nuisance(sample), 0, 1)
    control = propensity[:, :1]
    treated = propensity[:, 1:]
    return (treated * control / np.maximum(treated + control, 1e-12)).min(1)


def importance(fit: Estimation) -> pd.Series:
    """For the terms that matter most, the standard deviation of the part of the fit that shuffling them changes."""
    x = subsample(fit.rows.held.modifiers, SHUFFLED_ROWS)
    t = fit.predictor(x)
    order = np.random.default_rng(0).permutation(len(x))
    centred = t - t.mean(0)
    terms = fit.dataset.encoder.terms[: x.width]
    screen = pd.Series([_association(x, j, centred) for j in range(x.width)], terms, float)
    spreads = {}
    for term in screen.groupby(level=0).max().nlargest(SHUFFLED_TERMS).index:
        own = np.flatnonzero(screen.index == term)
        shuffled = x.values.copy()
        shuffled[own] = shuffled[own][:, order]
        change = fit.predictor(Features(shuffled, x.columns)) - t
        # The difference of two independent draws has twice their variance.
        spreads[term] = np.sqrt(np.mean(change**2) / 2)
    return pd.Series(spreads, name="spread", dtype=float).sort_values(ascending=False).rename_axis("term")


def _association(x: Features, j: int, centred: Array) -> float:
    """How far the centred outputs move with a line or a V in feature j."""
    position = x.position(j)
    return float(np.abs(np.array([position, np.abs(position)]) @ centred).sum())
