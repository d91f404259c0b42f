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


def _normalized(weights: Array) -> Array:
    return weights / weights.sum(-1, keepdims=True)


# The prior variance of a piece's leading coefficient, in units of its sampling variance.
SCALES = 3 * 4.0 ** np.arange(14)
SCALE_PRIOR = _normalized(SCALES**-0.4)
# How a piece's own scale is spread around its kind's.
SPREAD = _normalized((1.0 + np.abs(np.subtract.outer(range(len(SCALES)), range(len(SCALES))))) ** -3.3)
# The share of a kind's pieces that are present. Terms were named because they might matter, so lines lean dense.
# Rules have already paid for their search. Any other kind is most likely absent.
SHARES = np.array([0, 0.02, 0.1, 0.3, 0.6, 0.95])
SHARE_PRIORS = {"line": _normalized(SHARES**1.6 + 0.005), "rule": _normalized(SHARES**0.3 + 0.5 * (SHARES == 0))}
USUAL_SHARES = _normalized(SHARES**0.3 + 12 * (SHARES == 0))


@dataclass(frozen=True, eq=False)
class Posterior:
    """`variances` are the Gaussian prior variances that reproduce the posterior `mean`.

    `inclusion` is each piece's chance of being present. For each coefficient, `shrinkage` is the degrees of
    freedom that it uses, and `scale_doubt` the variance that comes from not knowing its scale.
    """

    mean: Array
    variances: Array
    inclusion: Array
    shrinkage: Array
    scale_doubt: Array
    evidence: float


def _inverse_factor(precision: Array, root: Array) -> Array:
    system = precision * root
    system *= root[:, None]
    system.flat[:: len(root) + 1] += 1
    factor, failed = lapack.dpotrf(system.T, lower=True, overwrite_a=True)
    if failed:
        # Rounding has made the precision indefinite.
        return _inverse_factor(precision + np.diag(1e-6 * np.abs(np.diag(precision)) + 1 / root**2), root)
    return lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


def covariance(precision: Array, variances: Array) -> Array:
    """The inverse of `precision` plus the prior's."""
    if not len(variances):
        return precision
    half = _inverse_factor(precision, np.sqrt(variances)) * np.sqrt(variances)
    return half.T @ half


class Hierarchy:
    def __init__(self, pieces: Sequence[Piece]) -> None:
        kinds = list(dict.fromkeys((piece.kind, piece.output) for piece in pieces))
        self.kind = np.array([kinds.index((piece.kind, piece.output)) for piece in pieces])
        self.members = np.eye(len(kinds))[:, self.kind]
        self.odds = np.array([piece.odds for piece in pieces])
        self.share = np.minimum(self.odds[:, None] * SHARES, 0.95)[:, :, None]
        self.prior = np.array([SHARE_PRIORS.get(name, USUAL_SHARES) for name, _ in kinds])[:, :, None] * SCALE_PRIOR

    def update(self, log_ratio: Array) -> tuple[Array, float]:
        """From each piece's evidence for each scale against absence: its chance of each, and the joint evidence."""
        peak = np.maximum(log_ratio.max(1), 0)
        ratio = np.exp(np.maximum(log_ratio - peak[:, None], -200))
        absent = (1 - self.share) * np.exp(-np.minimum(peak, 200))[:, None, None]
        marginal = absent + self.share * (ratio @ SPREAD.T)[:, None, :]
        joint = self.members @ np.log(marginal).reshape(len(peak), -1)
        top = joint.max(1, keepdims=True)
        weights = np.exp(np.maximum(joint - top, -200)).reshape(self.prior.shape) * self.prior
        total = weights.sum((1, 2), keepdims=True)
        chances = ratio * (((weights / total)[self.kind] * self.share / marginal).sum(1) @ SPREAD)
        return chances, top.sum() + np.log(total).sum() + peak.sum()


def shrink(
    precision: Array, target: Array, pieces: Sequence[Piece], variances: Array, inflation: Array | float, sweeps: int
) -> Posterior:
    """The posterior under the log likelihood target' b - b' precision b / 2. NaN `variances` start afresh.

    A coefficient's evidence is discounted by its `inflation`.
    """
    if not pieces:
        return Posterior(target, target, target, target, target, 0.0)
    hierarchy, sizes = Hierarchy(pieces), [len(piece.spectrum) for piece in pieces]
    starts, owner = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(pieces)), sizes)
    information = np.abs(np.diag(precision)) + 1e-12 * np.abs(np.diag(precision)).max() + 1e-100
    typical = hierarchy.members @ information[starts] / hierarchy.members.sum(1)
    unit = np.concatenate([piece.spectrum for piece in pieces]) / typical[hierarchy.kind][owner]
    variances = np.where(np.isnan(variances), 3 * unit * np.clip(hierarchy.odds, 0.1, 1)[owner], variances)

    for sweep in range(sweeps + 1):
        variances = np.clip(variances, 1e-5 / information, 1e9 / information)
        root = np.sqrt(variances)
        inverse = _inverse_factor(precision, root)
        whitened = inverse @ (root * target)
        mean = root * (whitened @ inverse)
        kept = np.einsum("ij,ij->j", inverse, inverse)
        # What the data say of each coefficient once the others are integrated out.
        fitted = np.maximum(1 - kept, 1e-12)
        own_precision = fitted / (kept * variances)
        z_squared = (mean / (variances * kept)) ** 2 / own_precision
        signal = (own_precision * unit / inflation)[:, None] * SCALES
        factor = signal / (1 + signal)
        chances, evidence = hierarchy.update(
            np.add.reduceat((z_squared / inflation)[:, None] * factor - np.log1p(signal), starts) / 2
        )
        expected = np.clip(np.einsum("js,js->j", chances[owner], factor), 1e-9, 1 - 1e-10)
        if sweep < sweeps:
            # Pieces that explain the same thing would all leave at once, so variances rise fast and fall slowly.
            wanted = expected / (1 - expected) / own_precision
            variances = np.maximum(wanted, 0.3 * variances + 0.7 * wanted)

    # The Gaussian stand-in's evidence, with its terms for each coefficient swapped for the hierarchy's.
    evidence += whitened @ whitened / 2 + np.log(np.diag(inverse)).sum() - (z_squared * fitted + np.log(kept)).sum() / 2
    doubt = np.maximum((chances[owner] * factor**2).sum(1) - expected**2, 0) * z_squared / own_precision
    return Posterior(mean, variances, chances.sum(1), fitted, doubt, float(evidence))
