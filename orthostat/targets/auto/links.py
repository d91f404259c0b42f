"""Curves of an index: of a fit's linear part, or of a fit to the problem's hint."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from orthostat.core.features import Column, Features, Problem
from orthostat.core.rows import Array
from orthostat.numerics.basis import Basis, Link, Piece
from orthostat.targets.auto import tuning
from orthostat.targets.auto.likelihood import ShrunkenFit
from orthostat.targets.auto.relevance import leading, relevance

Index = Callable[[Features], Array]


def propose_links(problem: Problem, additive: ShrunkenFit) -> list[Piece]:
    """Curves of an output's own linear index, and of the first output's, which is the baseline where there is one."""
    pieces: list[Piece] = []
    for source in problem.varying[: tuning.LINK_SOURCES]:
        strengths = {
            piece: strength
            for piece, strength in zip(additive.basis.pieces, additive.strength)
            if piece.kind == "line" and piece.output == source and strength > tuning.INDEX_STRENGTH
        }
        if sum(strength > tuning.CLEAR_LINE_STRENGTH for strength in strengths.values()) < 2:
            continue
        lines = list(strengths)
        index = _index(additive, lines)
        column = Column("index", index(problem.x))
        outputs = [source] if source else problem.varying
        pieces += [_link(output, lines, index, column, tuning.LINK_CURVES) for output in outputs]
    return pieces


def with_guide(problem: Problem, pieces: list[Piece], guide: ShrunkenFit) -> list[Piece]:
    """Favour the variables that matter to `guide`, and add a line and curves in the guide itself."""
    strength = relevance(guide, problem.x.width)[0]
    if strength.sum() < tuning.GUIDE_STRENGTH:
        return pieces
    odds = tuning.GUIDE_FLOOR + strength / (strength + tuning.GUIDE_SHARE * strength.sum())
    odds /= odds.mean()
    favoured = [
        replace(piece, odds=piece.odds * odds[piece.variables[0]]) if piece.kind in ("line", "curve") else piece
        for piece in pieces
    ]
    strongest = leading(guide.strength, tuning.GUIDE_PIECES, above=tuning.GUIDE_PIECE_STRENGTH)
    chosen = [guide.basis.pieces[i] for i in strongest]
    index = _index(guide, chosen)
    column = Column("guide", index(problem.x))
    curves = [_link(output, chosen, index, column, tuning.GUIDE_CURVES) for output in problem.varying]
    lines = [replace(curve, kind="guide", table=column.centres[None], spectrum=np.ones(1)) for curve in curves]
    return [*favoured, *curves, *lines]


def _index(fit: ShrunkenFit, chosen: list[Piece]) -> Index:
    """The part of a fit that is due to some of its pieces, all of one output."""
    basis = Basis(fit.basis.outputs, chosen)
    coef = basis.carry(fit.basis, fit.coef)
    coef[: basis.outputs] = 0
    return lambda x: basis.predict(coef, x)[:, chosen[0].output]


def _link(output: int, chosen: list[Piece], index: Index, column: Column, size: int) -> Link:
    """The first `size` smooth functions of an index made of the `chosen` pieces, whose distribution is `column`."""
    variables = tuple(dict.fromkeys(j for piece in chosen for j in piece.variables))
    table, variances = column.smooth
    return Link("link", output, variables, index, column, table[:size], spectrum=variances[:size] / variances[:1])
