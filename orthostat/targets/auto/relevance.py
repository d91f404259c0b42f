"""Which variables matter, as far as a fit has seen."""

import numpy as np

from orthostat.core.rows import Array
from orthostat.targets.auto import tuning
from orthostat.targets.auto.likelihood import ShrunkenFit


def relevance(fit: ShrunkenFit, width: int, kind: str | None = None) -> Array:
    """Squared z statistics, k by `width` variables, from all pieces or those of one kind."""
    totals = np.zeros((fit.basis.outputs, width))
    for piece, strength in zip(fit.basis.pieces, fit.strength):
        if kind in (None, piece.kind):
            totals[piece.output, list(piece.variables)] += strength / len(piece.variables)
    return totals


def heredity(strength: Array) -> Array:
    """Prior odds, of mean one, that favour variables already seen to matter."""
    weight = tuning.HEREDITY_FLOOR + strength / (strength + tuning.HEREDITY_STRENGTH)
    return weight / weight.mean()


def leading(strength: Array, most: int, above: float = -np.inf) -> list[int]:
    """The positions of the largest values, largest first."""
    return [int(j) for j in np.argsort(-strength, kind="stable")[:most] if strength[j] > above]
