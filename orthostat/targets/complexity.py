"""Ways to measure how large a fitted class is. Each class picks its own, in `Target.complexity`."""

from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg
from scipy.optimize import brentq

from orthostat.core.features import Problem
from orthostat.core.rows import TINY, Array, Rows, subsample
from orthostat.numerics.newton import expand

if TYPE_CHECKING:
    from orthostat.targets.base import Expansion, Predictor, Target

MEASURING_ROWS = 20_000
FEWEST_REFITTING_ROWS = 25


@dataclass(frozen=True)
class Complexity:
    """The size of a fitted class.

    Attributes:
        dimension: The effective number of parameters.
        capacity: Divided by n, the class's bound on the excess risk, up to constants.
        formula: How the capacity was found, in words.
        radius: The critical radius, in units of the noise.
        exponent: The entropy exponent p2, which is zero for a parametric class.
    """

    dimension: float
    capacity: float
    formula: str
    radius: float
    exponent: float = 0.0


def from_capacity(dimension: float, capacity: float, formula: str, n: float, exponent: float = 0.0) -> Complexity:
    """A class whose critical radius is sqrt(capacity / n)."""
    return Complexity(dimension, capacity, formula, np.sqrt(capacity / n), exponent)


def from_spectrum(expansion: "Expansion", rows: Rows[Problem]) -> Complexity:
    """A shrunken fit, whose critical radius d solves (n d^2)^2 = sum_j min(n d^2, s_j).

    The fit keeps a share s_j / (1 + s_j) of direction j, so s_j is that direction's signal-to-noise ratio.
    If s_j falls like j^-a, the entropy exponent is 2 / a.
    """
    problem = subsample(rows.held, MEASURING_ROWS)
    hessian = expand(Rows(problem), expansion.basis, expansion.coef).full_hessian * rows.size / len(problem)
    kept = linalg.eigvals(expansion.response.smoother @ hessian).real
    kept = np.sort(np.clip(kept, 0, 1 - 1e-9))[::-1]
    signal = kept / (1 - kept)
    root = brentq(lambda u: np.minimum(u, signal).sum() - u**2, 1e-6, len(signal) + 1)
    radius = np.sqrt(root / rows.size)
    exponent = 2 / max(_decay(signal[expansion.basis.outputs :]), 0.5)
    return Complexity(expansion.dimension, expansion.dimension, "effective dimension", radius, exponent)


def _decay(signal: Array) -> float:
    """The a for which sorted values fall like j^-a, from those neither shrunk away nor left alone."""
    tail = signal[(signal > 0.01) & (signal < 1e8)]
    if len(tail) <= 2:
        return np.inf
    return -np.polyfit(np.log(np.arange(1, len(tail) + 1)), np.log(tail), 1)[0]


def from_learning_curve(target: "Target", predictor: "Predictor", rows: Rows[Problem], seed: int) -> Complexity:
    """Any class, from how far its fits to disjoint rows disagree.

    Their variance, in units of the noise, is measured on halves and on eighths of the rows. It falls like n^-a, and
    the effective dimension is n times its value at the full n.
    """
    problem = subsample(rows.held, MEASURING_ROWS)
    t = predictor(problem.x)
    curvature = problem.risk.curvature(t)
    noise = problem.risk.dispersion(t) + TINY
    variances = []
    for count, used in ((2, 2), (8, 3)):
        labels = problem.inner_folds(count, seed)
        if np.bincount(labels, minlength=count).min() < FEWEST_REFITTING_ROWS:
            return Complexity(np.nan, np.nan, "too few rows to measure", np.nan, np.nan)
        fits = [target.fit(Rows(problem[labels == k]), seed)(problem.x) for k in range(used)]
        disagreements = [(curvature * (a - b) ** 2).sum(1).mean() / 2 for a, b in combinations(fits, 2)]
        variances.append(np.mean(disagreements) / noise + TINY)
    on_halves, on_eighths = variances
    decay = np.clip(np.log(on_eighths / on_halves) / np.log(4), 1 / 3, 1)
    dimension = rows.size * on_halves * (2 * rows.size / len(problem)) ** -decay
    formula = "effective dimension, from its learning curve"
    return from_capacity(dimension, dimension, formula, rows.size, exponent=2 / decay - 2)
