"""Choose a penalty for every coefficient from the loss itself, by hierarchical Bayes.

Each piece of a basis is absent, or has Gaussian coefficients of unknown scale. Pieces of one kind share their
chance of being present and their typical scale, and both are integrated out. So a kind can be absent, sparse or
dense, as the data say. Expectation propagation does the integral: it needs only the Gram matrix, and no inner folds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from orthostat.core.rows import Array
from orthostat.numerics.basis import Piece
from orthostat.targets.auto import tuning

# Log ratios are cut off here, so that products of their exponentials stay above zero.
LOG_RANGE = 200


def _normalized(weights: Array) -> Array:
    return weights / weights.sum(-1, keepdims=True)


def _share_prior(power: float, floor: float, extra: float) -> Array:
    return _normalized(SHARES**power + floor + extra * (SHARES == 0))


_STEPS = np.arange(tuning.SCALE_COUNT)
SCALES = tuning.SMALLEST_SCALE * tuning.SCALE_RATIO**_STEPS
SCALE_PRIOR = _normalized(SCALES**-tuning.SCALE_DECAY)
# The chance of each scale for a piece (columns), given its kind's (rows).
SPREAD = _normalized((1.0 + np.abs(np.subtract.outer(_STEPS, _STEPS))) ** -tuning.SPREAD_DECAY)
SHARES = np.array(tuning.SHARES)
SHARE_PRIORS = {"line": _share_prior(*tuning.LINE_SHARE_PRIOR), "rule": _share_prior(*tuning.RULE_SHARE_PRIOR)}
OTHER_SHARES = _share_prior(*tuning.OTHER_SHARE_PRIOR)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The posterior of p slopes.

    Attributes:
        mean: Each slope's posterior mean.
        variances: The Gaussian prior variances that reproduce that mean.
        inclusion: Each piece's chance of being present.
        degrees_of_freedom: How much of one each slope uses.
        between_scales: The variance of each slope's mean that comes from not knowing its scale.
        evidence: The log marginal likelihood, against all slopes at zero.
    """

    mean: Array
    variances: Array
    inclusion: Array
    degrees_of_freedom: Array
    between_scales: Array
    evidence: float


def _inverse_factor(precision: Array, deviations: Array) -> Array:
    """The inverse of L, where L L' = I + D precision D and D has the prior's standard deviations on its diagonal."""
    system = precision * deviations
    system *= deviations[:, None]
    system.flat[:: len(deviations) + 1] += 1
    factor, failed = lapack.dpotrf(system.T, lower=True, overwrite_a=True)
    if failed:
        # Rounding has made the precision indefinite.
        ridge = 1e-6 * np.abs(np.diag(precision)) + 1 / deviations**2
        return _inverse_factor(precision + np.diag(ridge), deviations)
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


def covariance(precision: Array, variances: Array) -> Array:
    """The inverse of `precision` plus the prior's."""
    if not len(variances):
        return precision
    deviations = np.sqrt(variances)
    half = _inverse_factor(precision, deviations) * deviations
    return half.T @ half


class Hierarchy:
    """The prior on pieces. Those of one kind and output form a group, which has a share present and a scale.

    Attributes:
        group: Each piece's group.
        members: Groups by pieces, 0 or 1.
        odds: Each piece's prior odds, relative to its group's.
        presence: Pieces by shares by 1. The piece's chance of being present, if its group has that share.
        prior: Groups by shares by scales.
    """

    def __init__(self, pieces: Sequence[Piece]) -> None:
        groups = list(dict.fromkeys((piece.kind, piece.output) for piece in pieces))
        self.group = np.array([groups.index((piece.kind, piece.output)) for piece in pieces])
        self.members = np.eye(len(groups))[:, self.group]
        self.odds = np.array([piece.odds for piece in pieces])
        self.presence = np.minimum(self.odds[:, None] * SHARES, SHARES[-1])[:, :, None]
        share_priors = np.array([SHARE_PRIORS.get(kind, OTHER_SHARES) for kind, _ in groups])
        self.prior = share_priors[:, :, None] * SCALE_PRIOR

    def update(self, log_ratio: Array) -> tuple[Array, float]:
        """From each piece's evidence for each scale against absence: its chance of each, and the joint evidence.

        The argument and the chances are pieces by scales.
        """
        # Each piece's likelihood, over its largest value, given its group's share and scale.
        peak = np.maximum(log_ratio.max(1), 0)
        ratio = np.exp(np.maximum(log_ratio - peak[:, None], -LOG_RANGE))
        absent = (1 - self.presence) * np.exp(-np.minimum(peak, LOG_RANGE))[:, None, None]
        marginal = absent + self.presence * (ratio @ SPREAD.T)[:, None, :]

        # Each group's posterior over shares and scales.
        joint = self.members @ np.log(marginal).reshape(len(peak), -1)
        top = joint.max(1, keepdims=True)
        weights = np.exp(np.maximum(joint - top, -LOG_RANGE)).reshape(self.prior.shape) * self.prior
        total = weights.sum((1, 2), keepdims=True)
        posterior = weights / total

        # Dividing by a piece's own likelihood leaves the prior that the rest of its group gives it.
        piece_prior = (posterior[self.group] * self.presence / marginal).sum(1) @ SPREAD
        return ratio * piece_prior, top.sum() + np.log(total).sum() + peak.sum()


def shrink(
    precision: Array,
    information: Array,
    pieces: Sequence[Piece],
    variances: Array,
    inflation: Array | float,
    sweeps: int,
) -> Posterior:
    """The posterior of p slopes b under the log likelihood information' b - b' precision b / 2.

    A Gaussian prior with `variances` stands in for the hierarchy. Each sweep finds what the data say of each slope
    with the others integrated out (its cavity), and moves its variance to give the mean that the hierarchy would.
    Variances that are NaN start afresh. A slope's evidence is discounted by its `inflation`.
    """
    if not pieces:
        empty = np.zeros(0)
        return Posterior(empty, empty, empty, empty, empty, evidence=0.0)
    hierarchy = Hierarchy(pieces)
    sizes = [len(piece.spectrum) for piece in pieces]
    starts = np.cumsum(sizes) - sizes
    owner = np.repeat(np.arange(len(pieces)), sizes)

    # Each slope's prior variance at a scale of 1: its spectrum, in its group's typical sampling variance.
    diagonal = np.abs(np.diag(precision))
    diagonal = diagonal + 1e-12 * diagonal.max() + 1e-100
    typical = hierarchy.members @ diagonal[starts] / hierarchy.members.sum(1)
    unit = np.concatenate([piece.spectrum for piece in pieces]) / typical[hierarchy.group][owner]
    fresh = tuning.SMALLEST_SCALE * unit * np.clip(hierarchy.odds, tuning.LEAST_STARTING_ODDS, 1)[owner]
    variances = np.where(np.isnan(variances), fresh, variances)

    for sweep in range(sweeps + 1):
        # The posterior under the Gaussian prior.
        variances = np.clip(variances, 1e-5 / diagonal, 1e9 / diagonal)
        deviations = np.sqrt(variances)
        inverse = _inverse_factor(precision, deviations)
        whitened = inverse @ (deviations * information)
        mean = deviations * (whitened @ inverse)
        variance_ratio = np.einsum("ij,ij->j", inverse, inverse)  # Posterior over prior.
        degrees_of_freedom = np.maximum(1 - variance_ratio, 1e-12)

        # The cavities.
        cavity_precision = degrees_of_freedom / (variance_ratio * variances)
        z_squared = (mean / (variances * variance_ratio)) ** 2 / cavity_precision

        # The share of its cavity mean that each slope keeps: at each scale (p by scales), then on average.
        signal = (cavity_precision * unit / inflation)[:, None] * SCALES
        kept_by_scale = signal / (1 + signal)
        twice_log_ratio = (z_squared / inflation)[:, None] * kept_by_scale - np.log1p(signal)
        chances, evidence = hierarchy.update(np.add.reduceat(twice_log_ratio, starts) / 2)
        kept = np.clip(np.einsum("js,js->j", chances[owner], kept_by_scale), 1e-9, 1 - 1e-10)

        if sweep < sweeps:
            wanted = kept / (1 - kept) / cavity_precision
            variances = np.maximum(wanted, tuning.DAMPING * variances + (1 - tuning.DAMPING) * wanted)

    # The Gaussian prior's evidence, with its terms for each slope swapped for the hierarchy's.
    gaussian = whitened @ whitened / 2 + np.log(np.diag(inverse)).sum()
    gaussian_terms = (z_squared * degrees_of_freedom + np.log(variance_ratio)).sum() / 2
    evidence += gaussian - gaussian_terms
    variance_of_kept = np.maximum((chances[owner] * kept_by_scale**2).sum(1) - kept**2, 0)
    between_scales = variance_of_kept * z_squared / cavity_precision
    return Posterior(mean, variances, chances.sum(1), degrees_of_freedom, between_scales, float(evidence))
