"""From a basis chosen on a sample to a fit on all rows: one class alone, or several averaged by their evidence."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import softmax

from orthostat.core.features import Problem
from orthostat.core.rows import Array, Rows, subsample
from orthostat.numerics.basis import Basis
from orthostat.numerics.likelihood import Likelihood, Settled
from orthostat.numerics.shrinkage import Posterior, covariance
from orthostat.targets.base import Expansion, Response

LARGE_SAMPLE_FUNCTIONS = 120
# Evidence overstates a class whose pieces were chosen by looking at the data, and no class is exactly right.
TEMPER = 0.75
Member = tuple[float, Array, Posterior]


def pilot(rows: Rows[Problem], seed: int) -> Problem:
    """The rows on which a basis is chosen. Its coefficients are then fitted on all of them."""
    return subsample(rows.held, int(np.clip(rows.size / 25, 10_000, 40_000)), seed)


def on_all_rows(rows: Rows[Problem], fit: Settled, prune: bool = True) -> Settled:
    """One Newton step on every row, with the pieces that the pilot fit found most promising."""
    if rows.size <= len(fit.t):
        return fit
    pieces = fit.basis.pieces
    promise = fit.strength + fit.posterior.inclusion + [1.0 * (piece.kind == "line") for piece in pieces]
    order = np.argsort(-promise, kind="stable")
    room = np.cumsum([len(pieces[i].spectrum) for i in order]) <= (LARGE_SAMPLE_FUNCTIONS if prune else np.inf)
    basis = Basis(fit.basis.outputs, [pieces[i] for i in np.sort(order[room | (promise[order] > 1)])])
    coef, variances, inflation = (basis.carry(fit.basis, values) for values in (fit.coef, fit.variances, fit.inflation))
    likelihood = replace(Likelihood.over(rows, basis, coef, fit.likelihood.noise), inflation=inflation[basis.outputs :])
    posterior = likelihood.shrink(basis.pieces, variances[basis.outputs :])
    return Settled(basis, likelihood.quadratic.complete(posterior.mean), fit.t, likelihood, posterior)


def _response(likelihood: Likelihood, members: list[Member], mean: Array) -> Response:
    """Split a mixture's posterior covariance into the part that noise explains and the rest, which is bias."""
    inverse, spread = np.zeros((2, len(mean), len(mean)))
    for weight, columns, posterior in members:
        block, gap = np.ix_(columns, columns), -mean
        own = covariance(likelihood.precision[block], posterior.variances)
        inverse[block] += weight * own
        gap[columns] += posterior.mean
        spread += weight * np.outer(gap, gap)
        # When one coefficient's scale moves it, those that overlap with it give way.
        moves = own / np.diag(own)
        spread[block] += weight * (moves * posterior.scale_doubt) @ moves.T
    smoother = inverse @ likelihood.weigh(np.eye(len(mean)))
    bias = inverse + spread - smoother @ likelihood.score_covariance @ smoother.T
    return Response(likelihood.quadratic.smoother(smoother), likelihood.quadratic.lift(bias))


def single(fit: Settled, note: str) -> Expansion:
    members = [(1.0, np.arange(len(fit.posterior.mean)), fit.posterior)]
    respond = partial(_response, fit.likelihood, members, fit.posterior.mean)
    return Expansion(fit.basis, fit.coef, respond, fit.posterior.shrinkage.sum(), note=note)


def average(fit: Settled, classes: Sequence[tuple[str, tuple[str, ...], float]]) -> Expansion:
    """Refit each class on its own kinds of piece, and weigh the classes by prior times evidence."""
    pieces, likelihood = fit.basis.pieces, fit.likelihood
    kind_of = np.repeat([piece.kind for piece in pieces], [len(piece.spectrum) for piece in pieces])
    # A class whose own pieces were not proposed is the same as an earlier one, and is counted with it, unless
    # that is the constant.
    names: dict[tuple[str, ...], str] = {}
    priors: dict[tuple[str, ...], float] = {}
    for name, kinds, prior in classes:
        present = tuple(kind for kind in kinds if kind in kind_of)
        names.setdefault(present, name)
        priors[present] = priors.get(present, 0) + (prior if present or not kinds else 0)
    columns = [np.flatnonzero(np.isin(kind_of, kinds)) for kinds in names]
    posteriors = [
        likelihood.shrink([piece for piece in pieces if piece.kind in kinds], fit.posterior.variances[own], own)
        for kinds, own in zip(names, columns)
    ]
    weights = softmax(
        TEMPER * np.array([posterior.evidence for posterior in posteriors]) + np.log(list(priors.values()))
    )
    members, mean, shares = (
        list(zip(weights, columns, posteriors)),
        np.zeros(len(kind_of)),
        dict.fromkeys(names.values(), 0.0),
    )
    for name, (weight, own, posterior) in zip(names.values(), members):
        mean[own] += weight * posterior.mean
        shares[name] += float(weight)
    shrunk = sum(weight * posterior.shrinkage.sum() for weight, _, posterior in members)
    respond = partial(_response, likelihood, members, mean)
    return Expansion(
        fit.basis,
        likelihood.quadratic.complete(mean),
        respond,
        shrunk,
        note="classes averaged by evidence",
        weights=shares,
    )
