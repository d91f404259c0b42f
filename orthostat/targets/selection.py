"""What the classes that select terms share: tuning on held-out rows, and Newton steps that keep exact zeros."""

from collections.abc import Callable

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.rows import Array, Rows, subsample
from orthostat.numerics.basis import Basis
from orthostat.numerics.newton import Quadratic, expand, initial, newton
from orthostat.targets.auto.likelihood import fit_shrunken

TUNING_ROWS = 200_000
TUNING_FOLDS = 5
CENTRING_ROWS = 20_000

# From an expansion and the number of rows that it sums, a row of slopes for each setting.
Path = Callable[[Quadratic, float], Array]


def tuning_centre(problem: Problem, basis: Basis) -> Array:
    """A point near enough to the solution for the expansion there to guide the tuning."""
    start = initial(problem, basis)
    if problem.risk.shape.quadratic:
        return start
    return fit_shrunken(subsample(problem, CENTRING_ROWS), basis, start).coef


def held_out_losses(problem: Problem, basis: Basis, centre: Array, path: Path, seed: int) -> Array:
    """The loss of each fit on a path, folds by settings, with whole clusters held out.

    Each fold is expanded once, at `centre`. The other folds' expansion is then the total less its own.
    """
    labels = problem.inner_folds(TUNING_FOLDS, seed)
    folds = [problem[labels == k] for k in np.unique(labels)]
    expansions = [expand(Rows(fold), basis, centre) for fold in folds]
    hessian = sum(own.full_hessian for own in expansions)
    score = sum(own.score for own in expansions)
    losses = []
    for fold, own in zip(folds, expansions):
        others = Quadratic(hessian - own.full_hessian, score - own.score, centre, basis.outputs)
        fits = [others.complete(slopes) for slopes in path(others, len(problem) - len(fold))]
        if problem.risk.shape.quadratic:
            losses.append([own.change(coef) for coef in fits])
        else:
            values = basis(fold.x)
            losses.append([fold.risk.value(basis.combine(coef, values)).sum() for coef in fits])
    return np.array(losses)


def minimize_selecting(rows: Rows[Problem], basis: Basis, start: Array, propose: Callable[[Quadratic], Array]) -> Array:
    """The coefficients at which `propose`, the selected slopes for each expansion, comes to rest."""
    _, quadratic = newton(rows, basis, start, propose, tolerance=1e-9)
    # A damped step leaves traces of dropped terms, so the last proposal itself is the answer.
    return quadratic.complete(propose(quadratic))
