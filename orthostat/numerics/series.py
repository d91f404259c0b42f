"""Series terms: lines, curves, interactions and links, proposed where the data hint at them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from orthostat.core.features import SMOOTH_TERMS, Column, Features, Problem
from orthostat.core.rows import Array
from orthostat.numerics.basis import Basis, BoundedLine, Curves, Link, Piece, Products
from orthostat.numerics.likelihood import Settled, settle
from orthostat.numerics.newton import constant

BROAD_CURVES = 3
MOST_LINES = 400
MOST_CURVED = 40


def _curves(x: Features, j: int, output: int, kind: str, part: slice) -> Curves:
    table, variances = x.columns[j].smooth
    spectrum = variances[part] / variances[part][0] if len(variances[part]) else variances[part]
    return Curves(kind, output, (j,), table[part], spectrum=spectrum)


def _best(problem: Problem, pieces: list[Piece], gradient: Array, most: int) -> list[Piece]:
    """The pieces that line up best with the gradient. Their odds pay for the selection."""
    if len(pieces) <= most:
        return pieces
    scores = [piece.spectrum @ (piece(problem.x) @ gradient) ** 2 for piece in pieces]
    return [replace(pieces[i], odds=most / len(pieces)) for i in np.sort(np.argsort(scores)[-most:])]


def _broad(x: Features, variables: Iterable[int], output: int) -> list[Piece]:
    return [_curves(x, j, output, "curve", slice(BROAD_CURVES)) for j in variables if len(x.columns[j].bins) > 2]


def additive_fit(problem: Problem) -> Settled:
    """A line in each variable for every output, and a few broad curves for the first."""
    base, x, pieces = constant(problem), problem.x, []
    gradient = problem.risk.gradient(np.tile(base, (len(x), 1)))
    for output in problem.varying:
        lines: list[Piece] = [BoundedLine("line", output, (j,)) for j in range(x.width)]
        lines += [
            Curves("line", output, (j,), column.rank[None]) for j, column in enumerate(x.columns) if column.skewed
        ]
        pieces += _best(
            problem, lines, gradient[:, output], MOST_LINES // (4 * len(problem.varying) - 4 if output else 1)
        )
        pieces += [] if output else _best(problem, _broad(x, range(x.width), 0), gradient[:, 0], MOST_CURVED)
    basis = Basis(len(base), pieces)
    return settle(problem, basis, np.append(base, np.zeros(basis.size - len(base))))


def relevance(fit: Settled, width: int, kind: str | None = None) -> Array:
    """Squared z statistics by output and variable."""
    totals = np.zeros((fit.basis.outputs, width))
    for piece, strength in zip(fit.basis.pieces, fit.strength):
        if kind in (None, piece.kind):
            totals[piece.output, list(piece.variables)] += strength / len(piece.variables)
    return totals


def heredity(strength: Array) -> Array:
    """Prior odds, of mean one, that favour variables already seen to matter."""
    weight = 0.15 + strength / (strength + 4)
    return weight / weight.mean()


def leading(strength: Array, most: int, above: float) -> list[int]:
    return [int(j) for j in np.argsort(-strength, kind="stable")[:most] if strength[j] > above]


def _factors(column: Column) -> Array:
    return np.vstack([column.position, column.smooth[0][:2]])


def _pairs(problem: Problem, t: Array, strength: Array, output: int, noise: float) -> tuple[list[Piece], Array]:
    """Products for the most promising pairs of variables, and how promising each variable is in a pair."""
    x, gradient = problem.x, problem.risk.gradient(t)[:, output]
    pool = leading(strength, 64, above=-1)
    promise = np.zeros(x.width)
    if len(pool) < 2:
        return [], promise
    factors: Array = np.zeros((2, len(pool), len(x)), np.float32)
    for i, j in enumerate(pool):
        table = _factors(x.columns[j])[:2]
        factors[: len(table), i] = table.take(x.code(j), 1)
    factors = factors.reshape(-1, len(x))
    scale = np.sqrt(np.mean(gradient**2)) or 1.0
    signed = (gradient / scale).astype(np.float32)
    # Half of the variance is the model's and half the sample's, so that neither an outlier nor a rare cell wins.
    variance = (signed**2 + noise * problem.risk.curvature(t)[:, output] / scale**2).astype(np.float32) / 2
    weighted = factors**2 * np.sqrt(variance)
    z_squared = ((factors * signed) @ factors.T) ** 2 / (weighted @ weighted.T + 1e-6)
    by_pair = np.einsum("aibj,ab->ij", z_squared.reshape(2, len(pool), 2, len(pool)), [[0.9, 0.6], [0.6, 0.4]])
    odds = np.outer(*[heredity(strength)[pool]] * 2)
    first, second = np.triu_indices(len(pool), 1)
    merit = (by_pair / 2 + np.log(odds))[first, second] - np.log(len(first))
    chosen = leading(merit, 8 if output else 16, above=0.5)
    pieces: list[Piece] = []
    for a, b in zip(first[chosen], second[chosen]):
        left, right = _factors(x.columns[pool[a]]), _factors(x.columns[pool[b]])
        i, j = np.array([(i, j) for i in range(len(left)) for j in range(len(right)) if i + j <= 2]).T
        prior = odds[a, b] * min(3 / len(first), 1)
        pair = (pool[a], pool[b])
        pieces.append(Products("pair", output, pair, (left[i], right[j]), spectrum=0.2 ** (i + j), odds=prior))
        promise[list(pair)] += max(by_pair[a, b] - 4 - 2 * np.log(len(first)), 0) / 2
    return pieces, promise


@dataclass(frozen=True, eq=False)
class Survey:
    """Pieces worth fitting.

    By output, `strength` has each variable's squared z, and `curvature` their sum beyond lines.
    """

    pieces: list[Piece]
    strength: Array
    curvature: Array


def survey(problem: Problem, fit: Settled, interactions: bool) -> Survey:
    """Keep an additive fit's live pieces, and add finer curves and pairs where it points to them."""
    x, strength, noise = problem.x, relevance(fit, problem.x.width), fit.likelihood.noise.own
    slopes, curvature, pieces = relevance(fit, x.width, "line"), relevance(fit, x.width, "curve").sum(1), []
    if not x.width:
        return Survey([], strength, curvature)
    gradient, information = problem.risk.gradient(fit.t), noise * problem.risk.curvature(fit.t).sum(0)
    named = leading(strength[0], 8, above=-1)
    for piece, explained in zip(fit.basis.pieces, fit.strength):
        if piece.kind == "line":
            pieces.append(piece)
        elif explained > 0.1 or piece.variables[0] in named:
            pieces.append(replace(piece, odds=piece.odds * heredity(slopes[0])[piece.variables[0]]))
    for output in problem.varying:
        hint = strength[output] + (np.minimum(strength[0], 4) if output else 0)
        if output:
            broad = _broad(x, leading(hint, 6, above=1), output)
            scores = [np.sum((piece(x) @ gradient[:, output]) ** 2) / information[output] for piece in broad]
            pieces += [piece for piece, score in zip(broad, scores) if score > 4]
            curvature[output] += np.maximum(np.subtract(scores, 8), 0).sum()
        finest = int(np.clip(len(x) ** 0.33, BROAD_CURVES + 3, SMOOTH_TERMS))
        pieces += [
            _curves(x, j, output, "detail", slice(BROAD_CURVES, finest))
            for j in leading(strength[output], 2 if output else 5, above=8)
        ]
        if interactions:
            pairs, promise = _pairs(problem, fit.t, hint, output, noise)
            pieces += pairs
            strength[output] += promise
            curvature[output] += promise.sum()
    return Survey(pieces, strength, curvature)


def _index(fit: Settled, chosen: list[Piece]) -> Callable[[Features], Array]:
    """The part of a fit that is due to some of its pieces, all of one output."""
    basis = Basis(fit.basis.outputs, chosen)
    coef = basis.carry(fit.basis, fit.coef)
    coef[: basis.outputs] = 0
    return lambda x: basis.predict(coef, x)[:, chosen[0].output]


def _link(output: int, chosen: list[Piece], index: Callable[[Features], Array], column: Column, size: int) -> Link:
    variables, (table, variances) = tuple({j: j for piece in chosen for j in piece.variables}), column.smooth
    return Link("link", output, variables, index, column, table[:size], spectrum=variances[:size] / variances[:1])


def links(problem: Problem, fit: Settled) -> list[Piece]:
    """Curves of each output's linear index, and of the first output's, which is the baseline where there is one."""
    pieces: list[Piece] = []
    for source in problem.varying[:2]:
        lines = {
            p: z for p, z in zip(fit.basis.pieces, fit.strength) if p.kind == "line" and p.output == source and z > 0.5
        }
        if sum(strength > 4 for strength in lines.values()) > 1:
            index = _index(fit, list(lines))
            column = Column("index", index(problem.x))
            pieces += [
                _link(output, list(lines), index, column, 6) for output in ([source] if source else problem.varying)
            ]
    return pieces


def guided(problem: Problem, pieces: list[Piece], guide: Settled) -> list[Piece]:
    """Favour the variables that matter to `guide`, and add a line and curves in the guide itself."""
    strength = relevance(guide, problem.x.width)[0]
    if strength.sum() < 8:
        return pieces
    odds = 0.5 + strength / (strength + 0.03 * strength.sum())
    odds /= odds.mean()
    pieces = [replace(p, odds=p.odds * odds[p.variables[0]]) if p.kind in ("line", "curve") else p for p in pieces]
    chosen = [guide.basis.pieces[i] for i in leading(guide.strength, 40, above=0.2)]
    index = _index(guide, chosen)
    column = Column("guide", index(problem.x))
    curves = [_link(output, chosen, index, column, 3) for output in problem.varying]
    return pieces + curves + [replace(c, kind="guide", table=column.centres[None], spectrum=np.ones(1)) for c in curves]
