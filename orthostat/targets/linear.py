"""Unpenalized classes."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import linalg

from orthostat.core.features import Problem
from orthostat.core.risk import LOGISTIC, Power
from orthostat.core.rows import Array, Rows, subsample
from orthostat.errors import OrthostatError
from orthostat.numerics.basis import Basis, Line
from orthostat.numerics.newton import Quadratic, expand, minimize, solve
from orthostat.targets.base import Expansion, Predictor, Response, Target, require_gram

# A logit on several times this many rows starts from a fit to a sample, which saves most passes over them.
WARM_START_ROWS = 20_000


def lines(problem: Problem, name: str) -> Basis:
    """A line in each standardized feature, for each varying output of the class called `name`."""
    pieces = (Line("line", output, (j,)) for output in problem.varying for j in range(problem.x.width))
    basis = Basis(problem.risk.outputs, pieces)
    require_gram(basis, name)
    return basis


def _newton_response(hessian: Array) -> Response:
    return Response(solve(hessian, np.eye(len(hessian))))


@dataclass(frozen=True)
class Linear(Target):
    """Minimize the risk over intercept + coefficients' x.

    Args:
        strict: Raise if the minimizer is not unique. Nuisance models turn this off: only their predictions matter.
    """

    strict: bool = True
    name = "linear"
    description = "linear or logistic regression"
    parametric = True
    unpenalized = True
    distributable = True
    shares_arms = False

    def lenient(self) -> Target:
        return replace(self, strict=False)

    def _basis(self, problem: Problem) -> Basis:
        return lines(problem, self.name)

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        basis = self._basis(rows.held)
        if self.strict and basis.size >= rows.size:
            raise OrthostatError(
                f"A linear class with {basis.size:,} coefficients cannot be fitted to {rows.size:,.0f} rows. "
                'Use target="lasso" or target="sparse".'
            )
        risk = rows.held.risk
        start = np.append(risk.start(), np.zeros(basis.size - basis.outputs))
        if rows.size > 4 * WARM_START_ROWS and risk.shape is LOGISTIC:
            start = minimize(Rows(subsample(rows.held, WARM_START_ROWS)), basis, start)[0]
        coef, quadratic = minimize(rows, basis, start)
        if isinstance(risk.shape, Power):
            # Standard errors need the loss's own curvature at the minimum, which the last step did not use.
            quadratic = expand(rows, basis, coef)
        elif self.strict:
            _require_minimum(quadratic, rows, basis, start)
        respond = partial(_newton_response, quadratic.full_hessian)
        return Expansion(basis, coef, respond, note=f"{basis.size} coefficients")


def _require_minimum(quadratic: Quadratic, rows: Rows[Problem], basis: Basis, start: Array) -> None:
    """Raise if the Hessian is singular. It is scaled by its size at zero, since separation drives it to nothing."""
    quadratic_risk = rows.held.risk.shape.quadratic
    reference = quadratic if quadratic_risk else expand(rows, basis, np.zeros_like(start))
    scale = np.sqrt(np.maximum(np.diag(reference.full_hessian), np.diag(quadratic.full_hessian))) + 1e-150
    smallest, direction = linalg.eigh(quadratic.full_hessian / np.outer(scale, scale), subset_by_index=[0, 0])
    if smallest[0] < (1e-13 if quadratic_risk else 1e-9):
        piece = basis.all_pieces[np.abs(direction).argmax()]
        term = repr(rows.held.x.names[piece.variables[0]]) if piece.variables else "the intercept"
        raise OrthostatError(
            f"The risk has no unique minimum: it is flat or keeps falling along {term}. That term may repeat "
            "others, separate the outcome, or have rows in one arm only. Remove it, or use a penalized class."
        )


@dataclass(frozen=True)
class Constant(Linear):
    """Minimize the risk over constants."""

    name = "constant"
    description = "a constant"
    varies = False

    def _basis(self, problem: Problem) -> Basis:
        return Basis(problem.risk.outputs)
