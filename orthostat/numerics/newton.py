"""The second-order expansion of a risk in the coefficients of a basis, and Newton's method on it.

There are n rows, k outputs and m functions: k intercepts, then the slopes. A basis's `values` are m by n.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product

import numpy as np
from scipy import linalg

from orthostat.core.features import Problem
from orthostat.core.risk import Risk, Shape
from orthostat.core.rows import TINY, Array, Record, Rows
from orthostat.numerics.basis import Basis

MAX_STEPS = 60
# In Newton steps. Far from its minimum, a high power's Newton step is much too short.
LONGEST_STEP = 64
# A line search ends once the slope has fallen to this share of its first value, or after this many trials.
REMAINING_SLOPE = 0.25
MAX_TRIALS = 40
# Products of this many rows at a time stay in cache.
CACHED_ROWS = 2048


def solve(matrix: Array, right: Array) -> Array:
    """Solve a positive semidefinite system, leaving directions with no curvature near zero."""
    if not len(matrix):
        return right
    diagonal = np.diag(matrix)
    jitter = 1e-12 * diagonal + 1e-15 * diagonal.max() + TINY
    factor = linalg.cho_factor(matrix + np.diag(jitter), check_finite=False)
    solution = linalg.cho_solve(factor, right, check_finite=False)
    # One refinement takes out the jitter's bias wherever there is curvature.
    return solution + linalg.cho_solve(factor, right - matrix @ solution, check_finite=False)


def gram(basis: Basis, values: Array, root: Array) -> Array:
    """The risk's m by m Hessian in the coefficients, from `Risk.root`."""
    total = np.zeros((basis.size, basis.size))
    for part, start in product(root, range(0, values.shape[1], CACHED_ROWS)):
        block = slice(start, start + CACHED_ROWS)
        weight = part[block].T
        if basis.outputs > 1:
            weight = weight[basis.output]
        weighted = values[:, block] * weight
        total += weighted @ weighted.T
    return total


def descent(basis: Basis, values: Array, gradient: Array) -> Array:
    """Minus the risk's gradient in the coefficients, from its n by k gradient in the outputs."""
    return -((values @ gradient) * basis.routing).sum(1)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """The risk near `centre`, with each output's intercept profiled out.

    Up to a constant it is slopes' hessian slopes / 2 - target' slopes.

    Attributes:
        full_hessian: The m by m Hessian in all coefficients.
        score: Minus the gradient in all coefficients.
        centre: The coefficients at which both were taken.
        outputs: The number of intercepts, k.
    """

    full_hessian: Array
    score: Array
    centre: Array
    outputs: int

    @cached_property
    def _loadings(self) -> Array:
        """How far each intercept falls as each slope rises, k by slopes."""
        k = self.outputs
        return solve(self.full_hessian[:k, :k], self.full_hessian[:k, k:])

    def profile(self, values: Array) -> Array:
        """The slopes' rows of a score or a Hessian, net of what the intercepts absorb."""
        return values[self.outputs :] - self._loadings.T @ values[: self.outputs]

    @cached_property
    def hessian(self) -> Array:
        hessian = self.profile(self.full_hessian[:, self.outputs :])
        # A column that is constant on these rows leaves only rounding error, which may be negative.
        return hessian + np.diag(1e-13 * np.diag(self.full_hessian)[self.outputs :])

    @cached_property
    def target(self) -> Array:
        return self.profile(self.score) + self.hessian @ self.centre[self.outputs :]

    def complete(self, slopes: Array) -> Array:
        """All coefficients: these slopes, and the best intercepts for them."""
        k = self.outputs
        step = solve(self.full_hessian[:k, :k], self.score[:k]) - self._loadings @ (slopes - self.centre[k:])
        return np.concatenate([self.centre[:k] + step, slopes])

    def lift(self, matrix: Array) -> Array:
        """Extend a covariance of the slopes to all coefficients."""
        half = np.vstack([-self._loadings @ matrix, matrix])
        return np.hstack([-half @ self._loadings.T, half])

    def smoother(self, inverse: Array) -> Array:
        """The map from the score to all coefficients, given that map for the slopes."""
        k = self.outputs
        smoother = self.lift(inverse)
        smoother[:k, :k] += solve(self.full_hessian[:k, :k], np.eye(k))
        return smoother

    def decrement(self, step: Array) -> float:
        """step' H step, which for a Newton step is twice the fall in the risk."""
        return step @ self.full_hessian @ step

    def change(self, coef: Array) -> float:
        """The risk at `coef`, less that at the centre."""
        step = coef - self.centre
        return float(self.decrement(step) / 2 - self.score @ step)


def expand(rows: Rows[Problem], basis: Basis, coef: Array) -> Quadratic:
    """The risk's expansion at `coef`, summed over all rows."""

    def moments(problem: Problem) -> tuple[Array, Array]:
        values = basis(problem.x)
        t = basis.combine(coef, values)
        return gram(basis, values, problem.risk.root(t)), descent(basis, values, problem.risk.gradient(t))

    hessian, score = rows.sum(moments)
    return Quadratic(hessian, score, coef, basis.outputs)


@dataclass(frozen=True, eq=False)
class Ray(Record):
    """The risk at the outputs origin + length * direction, which are both n by k."""

    risk: Risk
    origin: Array
    direction: Array

    def slope(self, length: float) -> float:
        with np.errstate(over="ignore", invalid="ignore"):
            return float(np.vdot(self.risk.gradient(self.origin + length * self.direction), self.direction))


def _ray(basis: Basis, coef: Array, step: Array, problem: Problem) -> Ray:
    return Ray(problem.risk, basis.predict(coef, problem.x), basis.predict(step, problem.x))


def _total_slope(rays: Rows[Ray], length: float) -> float:
    return rays.sum(lambda ray: ray.slope(length))


def step_length(slope: Callable[[float], float], longest: float) -> float:
    """Where a convex function's slope has mostly vanished. Slopes stay accurate after values stop changing."""
    first = slope(0.0)
    if not first < 0:
        return 0.0
    too_short = 0.0
    too_long = np.inf
    length = 1.0
    for _ in range(MAX_TRIALS):
        current = slope(length)
        if abs(current) <= -REMAINING_SLOPE * first or (current < 0 and length >= longest):
            return length
        if current < 0:
            too_short = length
        else:
            too_long = length
        if too_long == np.inf:
            length *= 2
        elif too_short == 0:
            length /= 8
        else:
            length = np.sqrt(too_short * too_long)
    return too_short


def line_search(slope: Callable[[float], float], quadratic: Quadratic, step: Array, longest: float) -> float:
    """How far to go along a step to the expansion's optimum, penalized or not. `slope` is the risk's, along it."""
    # At a penalized optimum the penalty's slope offsets the risk's by this much.
    penalty = quadratic.score @ step - quadratic.decrement(step)
    return step_length(lambda length: slope(length) + penalty, longest)


def newton(
    rows: Rows[Problem],
    basis: Basis,
    coef: Array,
    propose: Callable[[Quadratic], Array] | None = None,
    tolerance: float = 1e-11,
) -> tuple[Array, Quadratic]:
    """Minimize the risk from `coef`. A penalized fit gives `propose`, the best slopes for each expansion.

    It stops when a step gains less than `tolerance` times the noise for each row. Returns the coefficients and the
    expansion from which the last step was taken.
    """
    for _ in range(MAX_STEPS):
        quadratic = expand(rows, basis, coef)
        slopes = propose(quadratic) if propose else solve(quadratic.hessian, quadratic.target)
        step = quadratic.complete(slopes) - coef
        if rows.held.risk.shape.quadratic:
            return coef + step, quadratic
        rays = rows.map(partial(_ray, basis, coef, step))
        length = line_search(partial(_total_slope, rays), quadratic, step, longest=1 if propose else LONGEST_STEP)
        coef = coef + length * step
        noise = rays.held.risk.dispersion(rays.held.origin)
        if min(length, 1) * quadratic.decrement(step) <= tolerance * rows.size * noise:
            break
    return coef, quadratic


def constant(problem: Problem) -> Array:
    """The best constant outputs."""
    return minimize(Rows(problem), Basis(problem.risk.outputs), problem.risk.start(), tolerance=1e-8)[0]


def minimize(rows: Rows[Problem], basis: Basis, coef: Array, tolerance: float = 1e-11) -> tuple[Array, Quadratic]:
    """The unpenalized minimizer, reached through the shape's relaxations."""
    *easier, last = rows.held.risk.shape.relaxations()
    for shape in easier:
        coef = newton(rows.map(partial(_reshaped, shape)), basis, coef, tolerance=1e-9)[0]
    return newton(rows.map(partial(_reshaped, last)), basis, coef, tolerance=tolerance)


def _reshaped(shape: Shape, problem: Problem) -> Problem:
    return replace(problem, risk=replace(problem.risk, shape=shape))


def initial(problem: Problem, basis: Basis) -> Array:
    """The best intercepts, and slopes of zero."""
    return np.append(constant(problem), np.zeros(basis.size - basis.outputs))
