"""A contrast in proportion to the baseline, as where a treatment multiplies the outcome."""

from dataclasses import dataclass

import numpy as np

from orthostat.core.features import Features
from orthostat.core.rows import Array
from orthostat.numerics.basis import Basis, Piece
from orthostat.numerics.residuals import Residuals
from orthostat.targets.auto.likelihood import ShrunkenFit

# z^2 at which the piece is proposed, and its prior odds relative to a piece proposed blindly.
LEAST_STRENGTH = 3
ODDS = 10


@dataclass(frozen=True, eq=False)
class Baseline(Piece):
    """The first output of an earlier fit, standardized."""

    basis: Basis
    coef: Array

    def __call__(self, x: Features) -> Array:
        return self.basis.predict(self.coef, x).T[:1]


def propose_baseline(fit: ShrunkenFit, residuals: Residuals, output: int) -> list[Piece]:
    """The fitted baseline as a term of another output, if that output's residuals line up with it."""
    baseline = fit.t[:, 0]
    centred = baseline - baseline.mean()
    varies = baseline.std() > 1e-9 * abs(baseline.mean())
    if not varies or (centred @ residuals.pull) ** 2 <= LEAST_STRENGTH * (centred**2 @ residuals.variance):
        return []
    coef = np.where(fit.basis.output == 0, fit.coef, 0)
    coef[0] -= baseline.mean()
    variables = tuple(dict.fromkeys(j for piece in fit.basis.pieces if piece.output == 0 for j in piece.variables))
    return [Baseline("baseline", output, variables, fit.basis, coef / baseline.std(), odds=ODDS)]
