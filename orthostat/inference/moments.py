"""Estimates that solve a moment condition: sum w basis residual(coefficients) = 0."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.fitting.loss import Scores
from orthostat.inference.estimates import Estimates
from orthostat.inference.sandwich import Influence
from orthostat.numerics.least_squares import Coefficients

Basis = Callable[[Sample], Array]


class Moment(NamedTuple):
    """k moment conditions at their solution, each with the same p basis functions.

    Attributes:
        basis: p by n.
        residual: n by k.
        loading: The weight of each row's noise in its residual, n by k.
        further: Another basis and residual, whose product is added to the first two's.
    """

    basis: Array
    residual: Array
    loading: Array
    further: tuple[Array, Array] | None = None


def ones(sample: Sample) -> Array:
    return np.ones((1, len(sample)))


def solved(
    rows: Rows[Sample], moment: Callable[[Sample], Moment], coef: Array, inverse_jacobians: Array, index: pd.Index
) -> Estimates:
    """The solution `coef`, k by p, with each row's influence J^-1 w basis residual.

    J, which is k by p by p, is minus the moment's derivative in the coefficients. It need not be linear in them.
    """

    def terms(sample: Sample) -> tuple[Array, Array]:
        basis, residuals, loadings, further = moment(sample)
        pulls = [inverse @ basis * sample.weight for inverse in inverse_jacobians]
        influence = np.vstack([pull * residual for pull, residual in zip(pulls, residuals.T)])
        if further:
            parts = zip(inverse_jacobians, further[1].T)
            influence += np.vstack([inverse @ further[0] * sample.weight * residual for inverse, residual in parts])
        leverage = np.vstack([(pull * loading) ** 2 for pull, loading in zip(pulls, loadings.T)])
        return influence.T, leverage.T

    return Estimates.of(index, coef.ravel(), Influence(rows, terms, coef.size, fitted=coef.shape[1]))


def from_regression(sample: Sample, coefficients: Coefficients, index: pd.Index) -> Estimates:
    values, pull, residual, parameters = coefficients
    return Estimates.of(index, values, Influence.given(sample, (pull * residual).T, pull.T**2, parameters))


def _lost_in_centring(sample: Sample, scores: Scores, basis: Array) -> tuple[Array, Array] | None:
    if sample.strata is None or scores.centred is None:
        return None
    return sample.strata.lost_in_centring(basis, sample.weight), scores.centred


def project(rows: Rows[Sample], score: Callable[[Sample], Scores], basis: Basis, index: pd.Index) -> Estimates:
    """The linear case: for each contrast, the residual is numerator - denominator basis' coefficients."""
    held = rows.held
    if held.absorbed and (regression := score(held).regression):
        return from_regression(held, regression(basis(held)), index)

    def sums(sample: Sample) -> tuple[Array, Array]:
        scores = score(sample)
        values = basis(sample)
        weighted = values * sample.weight
        jacobians = [weighted @ (values * denominator).T for denominator in scores.denominator.T]
        targets = weighted @ scores.numerator
        if further := _lost_in_centring(sample, scores, values):
            targets += further[0] * sample.weight @ further[1]
        return np.array(jacobians), targets.T

    jacobians, targets = rows.sum(sums, blocks=held.strata is None)
    inverses = np.linalg.pinv(jacobians, rtol=1e-13)
    coef = np.einsum("kab,kb->ka", inverses, targets)

    def moment(sample: Sample) -> Moment:
        scores = score(sample)
        values = basis(sample)
        explained = (coef @ values).T * scores.denominator
        return Moment(values, scores.numerator - explained, scores.riesz, _lost_in_centring(sample, scores, values))

    return solved(rows, moment, coef, inverses, index)


def allowing(
    estimates: Estimates, bias: Array, rows: Rows[Sample], score: Callable[[Sample], Scores], basis: Basis
) -> Estimates:
    """A projection whose covariance allows for a `bias` in each contrast, taken to be the same for every unit."""
    if not bias.any():
        return estimates

    def of_bias(sample: Sample) -> Scores:
        scores = score(sample)
        return Scores(scores.denominator * bias, scores.denominator, scores.riesz)

    shift = project(rows, of_bias, basis, estimates.index).estimate
    return replace(estimates, covariance=estimates.covariance + np.outer(shift, shift))


def weighted_means(sample: Sample, values: Array, index: pd.Index) -> Estimates:
    """The mean of each column of `values`, which is n by k."""
    share = sample.weight[:, None] / sample.weight.sum()
    mean = share[:, 0] @ values
    return Estimates.of(index, mean, Influence.given(sample, share * (values - mean), share**2))
