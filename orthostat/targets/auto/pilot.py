"""A basis is chosen on a sample of the rows. Its coefficients are then fitted on all of them."""

from dataclasses import replace

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.rows import Rows, subsample
from orthostat.numerics.basis import Basis
from orthostat.targets.auto import tuning
from orthostat.targets.auto.likelihood import Likelihood, ShrunkenFit


def pilot_sample(rows: Rows[Problem], seed: int) -> Problem:
    """The rows on which a basis is chosen."""
    size = np.clip(rows.size / tuning.ROWS_PER_PILOT_ROW, tuning.FEWEST_PILOT_ROWS, tuning.MOST_PILOT_ROWS)
    return subsample(rows.held, int(size), seed)


def on_all_rows(rows: Rows[Problem], pilot: ShrunkenFit, prune: bool = True) -> ShrunkenFit:
    """One Newton step on every row, from the pilot fit and at its noise level. `t` stays the pilot's."""
    if rows.size <= len(pilot.t):
        return pilot
    basis = _most_promising(pilot) if prune else pilot.basis
    coef = basis.carry(pilot.basis, pilot.coef)
    variances = basis.carry(pilot.basis, pilot.variances)[basis.outputs :]
    inflation = basis.carry(pilot.basis, pilot.inflation)[basis.outputs :]
    likelihood = replace(Likelihood.over(rows, basis, coef, pilot.likelihood.noise), inflation=inflation)
    posterior = likelihood.shrink(basis.pieces, variances)
    return ShrunkenFit(basis, likelihood.quadratic.complete(posterior.mean), pilot.t, likelihood, posterior)


def _most_promising(pilot: ShrunkenFit) -> Basis:
    """The pieces that clearly matter, and as many of the next best as there is room for."""
    pieces = pilot.basis.pieces
    is_line = np.array([piece.kind == "line" for piece in pieces])
    promise = pilot.strength + pilot.posterior.inclusion + tuning.SURE_PROMISE * is_line
    order = np.argsort(-promise, kind="stable")
    has_room = np.cumsum([len(pieces[i].spectrum) for i in order]) <= tuning.LARGE_SAMPLE_FUNCTIONS
    kept = order[has_room | (promise[order] > tuning.SURE_PROMISE)]
    return Basis(pilot.basis.outputs, [pieces[i] for i in np.sort(kept)])
