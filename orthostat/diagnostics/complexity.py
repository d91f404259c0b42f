"""How large the fitted class is, and how much error sampling noise leaves in it."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import linalg
from scipy.optimize import brentq

from orthostat.core.features import Features, Problem
from orthostat.core.rows import Array, Rows, subsample
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.intervals import Uncertainty, uncertainties
from orthostat.numerics.basis import Basis, Line
from orthostat.numerics.newton import expand, gram
from orthostat.targets import Aggregate, Constant, Lasso, Neural, Skeleton, Sparse, Target
from orthostat.targets.adaptive import Boosted
from orthostat.targets.base import Blend, Expansion, Predictor, split

MOST_ROWS = 20_000


@dataclass(frozen=True)
class Complexity:
    """`capacity` / n is the class's bound, up to constants. `radius` is the critical radius in units of the noise.
    `exponent` is the entropy exponent p2: zero for a parametric class."""

    dimension: float
    capacity: float
    formula: str
    radius: float
    exponent: float = 0.0


def errors(fit: Estimation) -> tuple[float, float]:
    """The expected excess risk, tr(H^-1 S) / 2n for a linear class, and the root mean squared error."""
    excess, squares = 0.0, []
    for uncertainty, rows in zip(uncertainties(fit), split(fit.problems)):
        problem = subsample(rows.held, MOST_ROWS)
        squared = uncertainty.squared_error(problem.x)
        if not uncertainty.reference and (own := uncertainty.own):
            hessian = expand(Rows(rows.held), own.expansion.basis, own.expansion.coef).full_hessian
            excess += np.vdot(hessian, own.covariance) / (2 * len(rows.held))
        else:
            excess += (problem.risk.curvature(uncertainty.predictor(problem.x)) * squared).sum(1).mean() / 2
        squares.append(squared.mean())
    return float(excess * fit.loss.unit), float(np.sqrt(np.mean(squares)))


def _spectral(expansion: Expansion, rows: Rows[Problem]) -> Complexity:
    """From the eigenvalues of the smoother: the critical radius d solves n d^2 = sum_j min(d^2, mu_j) / d^2."""
    problem = subsample(rows.held, MOST_ROWS)
    hessian = expand(Rows(problem), expansion.basis, expansion.coef).full_hessian * rows.size / len(problem)
    kept = np.sort(np.clip(linalg.eigvals(expansion.response.smoother @ hessian).real, 0, 1 - 1e-9))[::-1]
    signal = kept / (1 - kept)
    squared = brentq(lambda u: np.minimum(u, signal).sum() - u**2, 1e-6, len(signal) + 1)
    tail = signal[expansion.basis.outputs :]
    tail = tail[(tail > 0.01) & (tail < 1e8)]
    decay = -np.polyfit(np.log(np.arange(1, len(tail) + 1)), np.log(tail), 1)[0] if len(tail) > 2 else np.inf
    return Complexity(
        expansion.dimension,
        expansion.dimension,
        "effective dimension",
        np.sqrt(squared / rows.size),
        2 / max(decay, 0.5),
    )


def _refitted(target: Target, predictor: Predictor, rows: Rows[Problem], seed: int) -> Complexity:
    """From the disagreement of fits to disjoint rows, at two sizes."""
    problem = subsample(rows.held, MOST_ROWS)
    t = predictor(problem.x)
    curvature, noise, variances = problem.risk.curvature(t), problem.risk.dispersion(t) + 1e-300, []
    for count, used in ((2, 2), (8, 3)):
        labels = problem.inner_folds(count, seed)
        if np.bincount(labels, minlength=count).min() < 25:
            return Complexity(np.nan, np.nan, "too few rows to measure", np.nan, np.nan)
        fits = [target.fit(Rows(problem[labels == k]), seed)(problem.x) for k in range(used)]
        variances.append(
            np.mean([(curvature * (a - b) ** 2).sum(1).mean() / 2 for a, b in combinations(fits, 2)]) / noise + 1e-300
        )
    decay = np.clip(np.log(variances[1] / variances[0]) / np.log(4), 1 / 3, 1)
    dimension = rows.size * variances[0] * (2 * rows.size / len(problem)) ** -decay
    return Complexity(
        dimension,
        dimension,
        "effective dimension, from its learning curve",
        np.sqrt(dimension / rows.size),
        2 / decay - 2,
    )


def _complexity(target: Target, predictor: Predictor, rows: Rows[Problem], seed: int) -> Complexity:
    expansion = predictor.expansion if isinstance(predictor, Boosted) else predictor
    if isinstance(expansion, Expansion) and expansion.shrunk is not None:
        return _spectral(expansion, rows)
    if isinstance(expansion, Expansion):
        size, width = expansion.dimension, max(expansion.basis.size, 2)
        capacity, formula = (expansion.basis.size, "dimension")
        if isinstance(target, Lasso):
            chosen = [
                piece for piece, coef in zip(expansion.basis.all_pieces, expansion.coef) if coef and piece.variables
            ]
            x = subsample(rows.held, MOST_ROWS).x
            values = Basis(1, [Line("line", 0, variables) for variables in {piece.variables for piece in chosen}])(x)
            smallest = max(np.linalg.eigvalsh(values @ values.T / len(x))[0], 1e-6)
            capacity, formula = size * np.log(width) / smallest, "s log(d) / restricted eigenvalue"
        elif isinstance(target, Sparse):
            capacity, formula = size * (1 + np.log(width / size)), "s log(e d / s)"
        return Complexity(size, capacity, formula, np.sqrt(capacity / rows.size))
    if isinstance(target, Aggregate | Skeleton) and isinstance(predictor, Blend) and predictor.classes:
        members = [_complexity(kind, member, rows, seed) for kind, member in zip(predictor.classes, predictor.members)]
        dimension, exponent = (
            np.dot(predictor.shares, [getattr(m, name) for m in members]) for name in ("dimension", "exponent")
        )
        capacity = np.dot(predictor.shares, [member.capacity for member in members]) + np.log(len(target.members))
        return Complexity(
            dimension, capacity, "the members' weighted capacity + log(M)", np.sqrt(capacity / rows.size), exponent
        )
    measured = _refitted(target, predictor, rows, seed)
    if not isinstance(target, Neural):
        return measured
    widths = [rows.held.x.width, *target.hidden, rows.held.risk.outputs]
    weights, depth = np.dot(np.add(widths[:-1], 1), widths[1:]), len(widths) - 1
    capacity, formula = weights * depth * np.log(weights), "W L log(W)"
    if (
        target.spectral_norm
        and (bound := target.spectral_norm**depth * np.sqrt(depth * max(widths) * rows.size)) < capacity
    ):
        capacity, formula = bound, "the product of spectral norms * sqrt(L * width * n)"
    return Complexity(measured.dimension, capacity, formula, measured.radius, measured.exponent)


def complexity(fit: Estimation) -> Complexity:
    found: list[Uncertainty] = uncertainties(fit)
    each = [_complexity(fit.target, part.predictor, rows, fit.seed) for part, rows in zip(found, split(fit.problems))]
    totals = [sum(getattr(part, name) for part in each) for name in ("dimension", "capacity")]
    return Complexity(
        totals[0], totals[1], each[0].formula, max(part.radius for part in each), max(part.exponent for part in each)
    )


def coverage_constant(fit: Estimation) -> float:
    """The least of E[(T - e)^2 theta^2] / E[theta^2] over linear theta: Eq.

    21. With no treatment, the loss's curvature.
    """
    sample, loss = subsample(fit.rows.held, MOST_ROWS), fit.loss
    if loss.assignment:
        propensity = np.clip(sample.values["propensity"], 0, 1)
        information = (
            propensity[:, 1:] * propensity[:, :1] / np.maximum(propensity[:, 1:] + propensity[:, :1], 1e-12)
        ).min(1)
    else:
        information = loss.risk(sample).curvature(fit.predictor(sample.modifiers))[:, 0] / (2 * sample.weight)
    width = 0 if isinstance(fit.target, Constant) else min(sample.modifier_count, len(sample) // 20, 200)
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
