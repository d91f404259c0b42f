"""Lines and curves in single variables: a first additive fit, and the series terms that it points to."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from orthostat.core.features import SMOOTH_TERMS, Features, Problem
from orthostat.core.rows import Array
from orthostat.numerics.basis import Basis, BoundedLine, Curves, Piece
from orthostat.numerics.newton import constant
from orthostat.targets.auto import tuning
from orthostat.targets.auto.likelihood import ShrunkenFit, fit_shrunken
from orthostat.targets.auto.pairs import propose_pairs
from orthostat.targets.auto.relevance import heredity, leading, relevance


def additive_fit(problem: Problem) -> ShrunkenFit:
    """A line in each variable for every output, and a few broad curves for the first."""
    x = problem.x
    base = constant(problem)
    gradient = problem.risk.gradient(np.tile(base, (len(x), 1)))
    contrasts = len(problem.varying) - 1
    pieces = []
    for output in problem.varying:
        if output == 0:
            pieces += _screen(x, _lines(x, output), gradient[:, output], tuning.MOST_LINES)
            pieces += _screen(x, _broad_curves(x, range(x.width), output), gradient[:, output], tuning.MOST_CURVED)
        else:
            most = tuning.MOST_LINES // (tuning.CONTRAST_LINE_DIVISOR * contrasts)
            pieces += _screen(x, _lines(x, output), gradient[:, output], most)
    basis = Basis(len(base), pieces)
    return fit_shrunken(problem, basis, np.append(base, np.zeros(basis.size - len(base))))


def _lines(x: Features, output: int) -> list[Piece]:
    """A line in each variable, and another in the rank of each skewed one."""
    is_indicator = np.array([len(column.bins) == 2 for column in x.columns], bool)
    is_level = is_indicator & (is_indicator.sum() >= tuning.MANY_INDICATORS)
    variances = np.where(is_level, tuning.LEVEL_VARIANCE, 1.0)
    in_values = [BoundedLine("line", output, (j,), spectrum=variances[j : j + 1]) for j in range(x.width)]
    in_ranks = [Curves("line", output, (j,), column.rank[None]) for j, column in enumerate(x.columns) if column.skewed]
    return [*in_values, *in_ranks]


def _curves(x: Features, j: int, output: int, kind: str, part: slice) -> Curves:
    """A part of variable j's smooth functions, which run from broad to fine."""
    table, variances = x.columns[j].smooth
    return Curves(kind, output, (j,), table[part], spectrum=variances[part] / variances[part][:1])


def _broad_curves(x: Features, variables: Iterable[int], output: int) -> list[Piece]:
    part = slice(tuning.BROAD_CURVES)
    return [_curves(x, j, output, "curve", part) for j in variables if len(x.columns[j].bins) > 2]


def _screen(x: Features, pieces: list[Piece], gradient: Array, most: int) -> list[Piece]:
    """The pieces that line up best with the gradient. Their odds pay for the selection."""
    if len(pieces) <= most:
        return pieces
    scores = [piece.spectrum @ (piece(x) @ gradient) ** 2 for piece in pieces]
    return [replace(pieces[i], odds=most / len(pieces)) for i in np.sort(np.argsort(scores)[-most:])]


@dataclass(frozen=True, eq=False)
class Survey:
    """What an additive fit says of where to look.

    Attributes:
        pieces: The series terms worth fitting.
        strength: Each variable's squared z, k by the number of variables.
        nonlinearity: For each output, the squared z that lines do not explain.
    """

    pieces: list[Piece]
    strength: Array
    nonlinearity: Array


def survey_series(problem: Problem, additive: ShrunkenFit, interactions: bool) -> Survey:
    """Keep an additive fit's live pieces, and add finer curves and pairs where it points to them."""
    x = problem.x
    strength = relevance(additive, x.width)
    nonlinearity = relevance(additive, x.width, "curve").sum(1)
    if not x.width:
        return Survey([], strength, nonlinearity)
    pieces = _live_pieces(additive, strength[0])
    for output in problem.varying:
        expected = strength[output].copy()
        if output:
            # What moves the baseline is likelier to move a contrast.
            expected += np.minimum(strength[0], tuning.INHERITED_STRENGTH)
            curves, curve_strength = _contrast_curves(problem, additive, expected, output)
            pieces += curves
            nonlinearity[output] += curve_strength
        pieces += _fine_curves(x, strength[output], output)
        if interactions:
            pairs, pair_strength = propose_pairs(problem, additive, expected, output)
            pieces += pairs
            strength[output] += pair_strength
            nonlinearity[output] += pair_strength.sum()
    return Survey(pieces, strength, nonlinearity)


def _live_pieces(additive: ShrunkenFit, strength: Array) -> list[Piece]:
    """Every line, and the curves that may matter, with better odds where the variable's line does."""
    protected = leading(strength, tuning.PROTECTED_CURVES)
    odds = heredity(relevance(additive, len(strength), "line")[0])
    pieces = []
    for piece, explained in zip(additive.basis.pieces, additive.strength):
        variable = piece.variables[0]
        if piece.kind == "line":
            pieces.append(piece)
        elif explained > tuning.LIVE_CURVE_STRENGTH or variable in protected:
            pieces.append(replace(piece, odds=piece.odds * odds[variable]))
    return pieces


def _contrast_curves(
    problem: Problem, additive: ShrunkenFit, strength: Array, output: int
) -> tuple[list[Piece], float]:
    """The broad curves that pass a score test in a later output, and their squared z beyond what noise gives."""
    gradient = problem.risk.gradient(additive.t)[:, output]
    score_variance = additive.likelihood.noise.own * problem.risk.curvature(additive.t).sum(0)[output]
    variables = leading(strength, tuning.CONTRAST_CURVED, above=tuning.CONTRAST_CURVE_POOL_STRENGTH)
    curves = _broad_curves(problem.x, variables, output)
    scores = np.array([np.sum((piece(problem.x) @ gradient) ** 2) / score_variance for piece in curves])
    passed = [piece for piece, score in zip(curves, scores) if score > tuning.CONTRAST_CURVE_SCORE]
    return passed, np.maximum(scores - tuning.CONTRAST_CURVE_NOISE, 0).sum()


def _fine_curves(x: Features, strength: Array, output: int) -> list[Piece]:
    """The functions after the broad ones, for the strongest variables."""
    fewest = tuning.BROAD_CURVES + tuning.FEWEST_DETAILS
    finest = int(np.clip(len(x) ** tuning.DETAIL_EXPONENT, fewest, SMOOTH_TERMS))
    most = tuning.CONTRAST_DETAILED if output else tuning.BASELINE_DETAILED
    variables = leading(strength, most, above=tuning.DETAIL_STRENGTH)
    return [_curves(x, j, output, "detail", slice(tuning.BROAD_CURVES, finest)) for j in variables]
