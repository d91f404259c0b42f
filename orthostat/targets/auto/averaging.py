"""From a shrunken fit to a predictor: one class alone, or several averaged by their evidence."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from orthostat.core.rows import Array
from orthostat.targets.auto import tuning
from orthostat.targets.auto.likelihood import Likelihood, ShrunkenFit
from orthostat.targets.auto.shrinkage import Posterior, covariance
from orthostat.targets.base import Expansion, Response

Kinds = tuple[str, ...]


class Member(NamedTuple):
    """A class in an average: its weight, which of the slopes it uses, and their posterior."""

    weight: float
    columns: Array
    posterior: Posterior


def single_class(fit: ShrunkenFit, note: str) -> Expansion:
    """The fit as it stands, with all its pieces in one class."""
    member = Member(1.0, np.arange(len(fit.posterior.mean)), fit.posterior)
    respond = partial(_response, fit.likelihood, [member], fit.posterior.mean)
    return Expansion(fit.basis, fit.coef, respond, fit.posterior.degrees_of_freedom.sum(), note=note)


def average_classes(fit: ShrunkenFit, classes: Sequence[tuple[str, Kinds, float]]) -> Expansion:
    """sum_c w_c b_c, where w_c is proportional to prior_c * exp(tempering * evidence_c).

    Each class is a name, its kinds of piece and its prior weight. b_c is the posterior mean with those pieces alone.
    """
    pieces = fit.basis.pieces
    slope_kinds = np.repeat([piece.kind for piece in pieces], [len(piece.spectrum) for piece in pieces])
    names, priors = _distinct(classes, {piece.kind for piece in pieces})
    columns = [np.flatnonzero(np.isin(slope_kinds, kinds)) for kinds in names]
    posteriors = [
        fit.likelihood.shrink([piece for piece in pieces if piece.kind in kinds], fit.posterior.variances[own], own)
        for kinds, own in zip(names, columns)
    ]
    evidence = np.array([posterior.evidence for posterior in posteriors])
    weights = softmax(tuning.TEMPERING * evidence + np.log(list(priors.values())))
    members = list(map(Member, weights, columns, posteriors))

    mean = np.zeros(len(slope_kinds))
    shares = dict.fromkeys(names.values(), 0.0)
    for name, member in zip(names.values(), members):
        mean[member.columns] += member.weight * member.posterior.mean
        shares[name] += float(member.weight)
    return Expansion(
        fit.basis,
        fit.likelihood.quadratic.complete(mean),
        respond=partial(_response, fit.likelihood, members, mean),
        shrunk=sum(member.weight * member.posterior.degrees_of_freedom.sum() for member in members),
        note="classes averaged by evidence",
        weights=shares,
    )


def _distinct(
    classes: Sequence[tuple[str, Kinds, float]], proposed: set[str]
) -> tuple[dict[Kinds, str], dict[Kinds, float]]:
    """The name and the prior weight of each distinct set of kinds.

    A class whose own pieces were not proposed is the same as an earlier one, and is counted with it, unless that
    is the constant.
    """
    names: dict[Kinds, str] = {}
    priors: dict[Kinds, float] = {}
    for name, kinds, prior in classes:
        present = tuple(kind for kind in kinds if kind in proposed)
        names.setdefault(present, name)
        if present or not kinds:
            priors[present] = priors.get(present, 0) + prior
    return names, priors


def _response(likelihood: Likelihood, members: list[Member], mean: Array) -> Response:
    """Split a mixture's posterior covariance into the part that noise explains and the rest, which is bias.

    The covariance is `within` the Gaussian posteriors plus `between` them: across classes, and across the scales
    that each coefficient may have. Both are p by p.
    """
    within = np.zeros((len(mean), len(mean)))
    between = np.zeros_like(within)
    for weight, columns, posterior in members:
        block = np.ix_(columns, columns)
        own = covariance(likelihood.precision[block], posterior.variances)
        within[block] += weight * own
        gap = -mean
        gap[columns] += posterior.mean
        between += weight * np.outer(gap, gap)
        # When one coefficient's scale moves it, those that overlap with it give way.
        moves = own / np.diag(own)
        between[block] += weight * (moves * posterior.between_scales) @ moves.T
    smoother = within @ likelihood.weigh(np.eye(len(mean)))
    bias = within + between - smoother @ likelihood.score_covariance @ smoother.T
    return Response(likelihood.quadratic.smoother(smoother), likelihood.quadratic.lift(bias))
