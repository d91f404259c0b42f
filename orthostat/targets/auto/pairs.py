"""Products of two variables, proposed where a score test finds an additive fit wanting."""

import numpy as np

from orthostat.core.features import Column, Features, Problem
from orthostat.core.rows import Array
from orthostat.numerics.basis import Piece, Products
from orthostat.targets.auto import tuning
from orthostat.targets.auto.likelihood import ShrunkenFit
from orthostat.targets.auto.relevance import heredity, leading


def propose_pairs(problem: Problem, additive: ShrunkenFit, strength: Array, output: int) -> tuple[list[Piece], Array]:
    """Products for the most promising pairs, and each variable's squared z in them beyond what noise gives."""
    pool = leading(strength, tuning.PAIR_POOL)
    pair_strength = np.zeros(problem.x.width)
    if len(pool) < 2:
        return [], pair_strength
    first, second = np.triu_indices(len(pool), 1)
    count = len(first)
    scores = _score_tests(problem, additive, pool, output)[first, second]
    variable_odds = heredity(strength)[pool]
    odds = variable_odds[first] * variable_odds[second]
    evidence = scores / 2 + np.log(odds) - np.log(count)
    most = tuning.CONTRAST_PAIRS if output else tuning.BASELINE_PAIRS
    pieces: list[Piece] = []
    for i in leading(evidence, most, above=tuning.PAIR_EVIDENCE):
        pair = (pool[first[i]], pool[second[i]])
        pieces.append(_products(problem.x, pair, output, odds[i] * min(tuning.EXPECTED_PAIRS / count, 1)))
        excess = max(scores[i] - tuning.PAIR_NOISE - 2 * np.log(count), 0)
        pair_strength[list(pair)] += excess / 2
    return pieces, pair_strength


def _factors(column: Column, degree: int) -> Array:
    """A line and up to `degree` curves, a row each, by rank."""
    return np.vstack([column.position, column.smooth[0][:degree]])


def _products(x: Features, pair: tuple[int, int], output: int, odds: float) -> Products:
    left, right = (_factors(x.columns[j], tuning.PAIR_DEGREE) for j in pair)
    degrees = np.add.outer(np.arange(len(left)), np.arange(len(right)))
    i, j = np.nonzero(degrees <= tuning.PAIR_DEGREE)
    return Products("pair", output, pair, (left[i], right[j]), spectrum=tuning.PAIR_DECAY ** (i + j), odds=odds)


def _score_tests(problem: Problem, additive: ShrunkenFit, pool: list[int], output: int) -> Array:
    """For every two variables of the pool, a weighted sum over their factors f and h of

        z^2 = (sum_i f_i h_i gradient_i)^2 / sum_i f_i^2 h_i^2 variance_i.

    Single precision is enough for a screen, and takes half the time.
    """
    x = problem.x
    per_variable = len(tuning.PAIR_SCORE_WEIGHTS)
    factors: Array = np.zeros((per_variable, len(pool), len(x)), np.float32)
    for i, j in enumerate(pool):
        table = _factors(x.columns[j], per_variable - 1)
        factors[: len(table), i] = table.take(x.code(j), 1)
    factors = factors.reshape(-1, len(x))

    gradient = problem.risk.gradient(additive.t)[:, output]
    scale = np.sqrt(np.mean(gradient**2)) or 1.0
    gradient = (gradient / scale).astype(np.float32)
    modelled = additive.likelihood.noise.own * problem.risk.curvature(additive.t)[:, output] / scale**2
    # Half of the variance is the model's and half the sample's, so that neither an outlier nor a rare cell wins.
    variance = (gradient**2 + modelled).astype(np.float32) / 2
    weighted = factors**2 * np.sqrt(variance)
    z_squared = ((factors * gradient) @ factors.T) ** 2 / (weighted @ weighted.T + 1e-6)
    z_squared = z_squared.reshape(per_variable, len(pool), per_variable, len(pool))
    return np.einsum("aibj,ab->ij", z_squared, np.array(tuning.PAIR_SCORE_WEIGHTS))
