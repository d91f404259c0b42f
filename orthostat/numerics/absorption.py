"""Take fixed effects out of variables, with no dense column for any level."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg

from orthostat.core.rows import TINY, Array
from orthostat.errors import OrthostatError

# Up to this many effects beside the widest factor's, their equations are solved directly.
DIRECT = 600
# Equations that take more steps of conjugate gradients than this are worth multiplying out.
QUICK_STEPS = 25
# An effect is redundant if other effects leave less than this share of its sum of squares.
REDUNDANT = 1e-11
# What is left of a variable is rounding if it is less than this share of its norm.
ROUNDING = 1e-10
# The iterations stop once the equations' error is this share of the variable's norm.
TOLERANCE = 1e-13


def level_basis(codes: Array, weight: Array, slopes: Sequence[Array] = ()) -> list[Array]:
    """A constant and then each slope, orthonormal within every level under the weights.

    A slope is zero in a level where it adds nothing.
    """

    def total(values: Array) -> Array:
        return np.bincount(codes, weight * values)

    mass = np.bincount(codes, weight)
    basis = [(1 / np.sqrt(np.where(mass > 0, mass, np.inf)))[codes]]
    for slope in slopes:
        left = slope
        for earlier in basis:
            left = left - earlier * total(earlier * left)[codes]
        squares = total(left**2)
        adds = squares > REDUNDANT**2 * total(slope**2)
        basis.append(left / np.sqrt(np.where(adds, squares, np.inf))[codes])
    return basis


def _columns(factors: Sequence[tuple[Array, Array]]) -> sparse.csr_array:
    """n by effects: for each pair of codes and values, a column for each level, which holds its rows' values."""
    n = len(factors[0][0])
    starts = np.cumsum([0, *(codes.max() + 1 for codes, _ in factors)])
    places = np.column_stack([codes + start for (codes, _), start in zip(factors, starts)])
    entries = np.column_stack([values for _, values in factors])
    return sparse.csr_array((entries.ravel(), places.ravel(), len(factors) * np.arange(n + 1)), (n, starts[-1]))


class Absorber:
    """The residual of weighted least squares on an intercept, and any slopes, for each level of some factors.

    With rows scaled by the root of their weights, the widest factor's columns Q are orthonormal, and are projected
    out exactly. The other factors' columns R then have effects b that solve (R'R - C'C) b = R'(v - QQ'v), C = Q'R.

    Args:
        codes: For each factor, every row's level, counted from 0. A level may have no rows.
        weight: Positive, of length n.
        slopes: For each factor, the variables that get a slope in each of its levels.
    """

    def __init__(self, codes: Sequence[Array], weight: Array, slopes: Sequence[Sequence[Array]] = ()) -> None:
        self.root = np.sqrt(weight)
        factors = [
            [(own, self.root * values) for values in level_basis(own, weight, variables)]
            for own, variables in zip(codes, slopes or [()] * len(codes))
        ]
        widths = [len(factor) * (own.max() + 1) for factor, own in zip(factors, codes)]
        self.widest = _columns(factors.pop(np.argmax(widths)))
        self.others = _columns([pair for factor in factors for pair in factor]) if factors else None
        self._several_others = len(factors) > 1

    def within(self, values: Array, rough: bool = False) -> Array:
        """What the effects leave of `values`, which has n entries, or a row of n for each variable.

        A variable that they explain comes back as exactly zero. A `rough` answer stops any iterations early.
        """
        left = np.zeros(values.shape)
        for own, row in zip(np.atleast_2d(left), np.atleast_2d(values)):
            scaled = row * self.root
            size = np.linalg.norm(scaled)
            if size and np.linalg.norm(residual := self._residual(scaled, rough)) > ROUNDING * size:
                np.divide(residual, self.root, out=own)
        return left

    def within_widest(self, values: Array) -> Array:
        """What the widest factor alone leaves of each row of `values`."""
        scaled = (values * self.root).T
        return (scaled - self.widest @ (self.widest.T @ scaled)).T / self.root

    def _residual(self, scaled: Array, rough: bool) -> Array:
        scaled -= self.widest @ (self.widest.T @ scaled)
        if self.others is None:
            return scaled
        effects = self._solve(self.others.T @ scaled, TOLERANCE * np.linalg.norm(scaled), rough)
        scaled -= self.others @ effects
        scaled += self.widest @ (self._cross @ effects)
        return scaled

    @cached_property
    def _cross(self) -> Array | sparse.csr_array:
        """C, which is dense where most pairs of levels occur, as in a panel of units and periods."""
        assert self.others is not None
        cross = self.widest.T.tocsr() @ self.others
        return cross.toarray() if np.prod(cross.shape) < 4 * cross.nnz else cross

    @cached_property
    def _gram(self) -> sparse.csr_array:
        """R'R"""
        assert self.others is not None
        if self._several_others:
            return self.others.T.tocsr() @ self.others
        used = np.bincount(self.others.indices, self.others.data**2, self.others.shape[1])
        return sparse.diags_array(used).tocsr()

    @cached_property
    def _equations(self) -> sparse.csr_array:
        return self._gram - sparse.csr_array(self._cross.T @ self._cross)

    @cached_property
    def _inverse(self) -> Array:
        variances, axes = np.linalg.eigh(self._equations.toarray())
        kept = variances > REDUNDANT
        return axes[:, kept] / variances[kept] @ axes[:, kept].T

    @cached_property
    def _preconditioner(self) -> sparse.dia_array:
        diagonal = self._gram.diagonal() - (self._cross**2).sum(0)
        return sparse.diags_array(1 / np.where(diagonal > REDUNDANT, diagonal, np.inf))

    def _product(self, effects: Array) -> Array:
        return self._gram @ effects - self._cross.T @ (self._cross @ effects)

    def _solve(self, target: Array, tolerance: float, rough: bool) -> Array:
        size = len(target)
        if size <= DIRECT:
            return self._inverse @ target
        stopping = {"rtol": 0, "atol": tolerance + TINY, "M": self._preconditioner}
        product = LinearOperator((size, size), self._product, dtype=float)
        effects, unfinished = cg(product, target, maxiter=QUICK_STEPS, **stopping)
        if rough or not unfinished:
            return effects
        effects, unfinished = cg(self._equations, target, effects, **stopping)
        if unfinished:
            raise OrthostatError(
                "The fixed effects could not be separated: too few rows link their levels. Absorb fewer factors."
            )
        return effects
