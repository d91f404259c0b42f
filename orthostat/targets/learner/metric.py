"""A kernel that learns its own metric, and so finds the directions and the scale on which a function varies.

Fit a kernel ridge regression, set the metric to the fit's average gradient outer product, and repeat (Radhakrishnan
and others, 2024). Then tilt the directions by Gauss-Newton steps, and shorten the length scale. The marginal
likelihood sets the penalty, and decides whether each move is kept.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from orthostat.core.features import Features
from orthostat.core.rows import TINY, Array
from orthostat.numerics.basis import Piece
from orthostat.numerics.kernels import spread_out
from orthostat.numerics.newton import solve
from orthostat.numerics.residuals import Residuals

FIRST_LANDMARKS = 80
ROWS_PER_LANDMARK = 4
# Landmarks are doubled while the fit's degrees of freedom are above this share of their number.
CROWDED = 0.45
# Nats. A move is repeated, up to so many times, while it adds this much evidence.
LEAST_PROGRESS = 3.0
MOST_REPEATS = 8
# Nats for each variable that a turn, a tilt and the whole kernel must gain, since the metric can fit noise too.
TURN_COST = 0.4
TILT_COST = 1.0
KERNEL_COST = 2.0
# The factor by which a move shortens the length scale.
SHORTER = 1.8
# Directions that are tilted.
TILTED = 3
# Prior variances to try, relative to the one that leaves the leading eigenfunction half shrunk.
VARIANCES = 2.0 ** np.arange(-2, 26)
# An eigenfunction is dropped if the fit keeps less than this share of it.
LEAST_KEPT = 0.02
# Prior odds, relative to a piece proposed blindly. The kernel has already shown its evidence.
ODDS = 10
# Rows whose similarities to the landmarks are worked out at a time, so that they stay in cache.
BLOCK = 256


def coordinates(x: Features, variables: Sequence[int]) -> Array:
    """(variables, n). Directions are straight in the data's own units, unless a column's skew must be tamed."""
    return np.array([x.position(j) if x.columns[j].skewed else np.clip(x.standardized(j), -4, 4) for j in variables])


def _matern(distance: Array) -> Array:
    return (1 + distance * (1 + distance / 3)) * np.exp(-distance)


def _matern_slope(distance: Array) -> Array:
    """Minus the kernel's derivative, over the distance."""
    return (1 + distance) * np.exp(-distance) / 3


def _pairwise(function: Callable[[Array], Array], landmarks: Array, points: Array) -> Array:
    """A function of the distance from each landmark to each point, of shape (landmarks, points)."""
    left = np.vstack([-2 * landmarks, (landmarks**2).sum(0), np.ones(landmarks.shape[1])]).T
    right = np.vstack([points, np.ones(points.shape[1]), (points**2).sum(0)])
    values = np.empty((len(left), points.shape[1]))
    for start in range(0, points.shape[1], BLOCK):
        squared = left @ right[:, start : start + BLOCK]
        values[:, start : start + BLOCK] = function(np.sqrt(np.abs(squared)))
    return values


def _with_ones(points: Array) -> Array:
    return np.vstack([np.ones(points.shape[1]), points])


@dataclass(frozen=True, eq=False)
class MetricKernel(Piece):
    """Eigenfunctions of a Matern kernel on `projection @ coordinates`, less their linear trends.

    Shapes: `projection` (directions, variables), `landmarks` (directions, m), `rotation` (functions, m), and `trend`
    (functions, 1 + variables).
    """

    projection: Array
    landmarks: Array
    rotation: Array
    trend: Array

    def _mixed(self, rotation: Array, trend: Array, x: Features) -> Array:
        points = coordinates(x, self.variables)
        return rotation @ _pairwise(_matern, self.landmarks, self.projection @ points) - trend @ _with_ones(points)

    def __call__(self, x: Features) -> Array:
        return self._mixed(self.rotation, self.trend, x)

    def combine(self, coef: Array, x: Features) -> Array:
        return self._mixed(coef @ self.rotation, coef @ self.trend, x)


class _Ridge:
    """Kernel ridge regression of the residuals, beside unpenalized lines, for one metric and number of landmarks.

    `kept` is the share of each eigenfunction's least-squares coefficient that the penalty leaves.
    """

    def __init__(self, points: Array, residuals: Residuals, projection: Array, count: int) -> None:
        self.points = points
        self.residuals = residuals
        self.projection = projection
        self.count = count
        self.projected = projection @ points
        self.landmarks = spread_out(self.projected, count)
        self.root = np.sqrt(residuals.curvature / residuals.curvature.sum())
        self.lines = _with_ones(points) * self.root
        self.values = _pairwise(_matern, self.landmarks, self.projected)
        self.values *= self.root
        on_lines = self.values @ self.lines.T
        self.line_inverse = np.linalg.pinv(self.lines @ self.lines.T, 1e-9, hermitian=True)
        self.trend = on_lines @ self.line_inverse

        # In these eigenfunctions both the prior and the likelihood are diagonal.
        gram = self.values @ self.values.T - self.trend @ on_lines.T
        prior = _pairwise(_matern, self.landmarks, self.landmarks) + 1e-5 * np.eye(len(gram))
        spectrum, vectors = linalg.eigh(gram, prior, check_finite=False)
        live = np.flatnonzero(spectrum > 1e-9)[::-1]
        self.spectrum = spectrum[live] / spectrum[-1]
        self.rotation = (vectors[:, live] / np.sqrt(spectrum[live])).T

        # The response has unit length, so that a squared score is a share explained.
        whole = residuals.working / np.sqrt(residuals.noise * len(residuals) + TINY)
        self.response = self._beyond_lines(whole)
        self.scores = self.rotation @ (self.values @ self.response)
        signal = np.outer(VARIANCES, self.spectrum)
        kept = signal / (1 + signal)
        left = np.maximum(1 - kept @ self.scores**2, 1e-4)
        evidence = -(len(residuals) * np.log(left) + np.log1p(signal).sum(1)) / 2
        self.evidence = float(evidence.max())
        self.kept = kept[evidence.argmax()]
        self.coef = (self.kept * self.scores) @ self.rotation

    def _beyond_lines(self, values: Array) -> Array:
        return values - values @ self.lines.T @ self.line_inverse @ self.lines

    @cached_property
    def gradients(self) -> Array:
        """The fit's gradient in the projected points, of shape (directions, n)."""
        slopes = _pairwise(_matern_slope, self.landmarks, self.projected)
        return (self.landmarks * self.coef) @ slopes - self.projected * (self.coef @ slopes)

    def _moved(self, projection: Array) -> "_Ridge":
        return _Ridge(self.points, self.residuals, projection, self.count)

    def turned(self) -> "_Ridge":
        """With the covariance of the fit's gradient as the metric."""
        metric = np.atleast_2d(np.cov(self.projection.T @ self.gradients))
        return self._moved(_projection(metric, self.points, _spread(self.projected)))

    def tilted(self) -> "_Ridge":
        """After a Gauss-Newton step in the leading directions, with the fitted function free to follow."""
        leading = self.gradients[-TILTED:]
        design = self._beyond_lines((leading[:, None] * self.points * self.root).reshape(-1, len(self.root)))
        followed = np.sqrt(self.kept)[:, None] * (self.rotation @ (self.values @ design.T))
        gram = design @ design.T
        damping = 0.01 * np.diag(gram) + 1e-6 * np.trace(gram)
        left = self.response - self._beyond_lines(self.coef @ self.values)
        step = solve(gram - followed.T @ followed + np.diag(damping), design @ left)
        projection = self.projection.copy()
        projection[-TILTED:] += step.reshape(len(leading), -1)
        return self._moved(projection)

    def finer(self, most: int) -> "_Ridge":
        """With more landmarks if they are crowded, and otherwise a shorter length scale."""
        if self.kept.sum() > CROWDED * self.count and self.count < most:
            return _Ridge(self.points, self.residuals, self.projection, min(2 * self.count, most))
        return self._moved(SHORTER * self.projection)


def _spread(projected: Array) -> float:
    """The root mean squared distance of the points from their centre, in length scales."""
    return float(np.sqrt(projected.var(1).sum()))


def _projection(metric: Array, points: Array, spread: float) -> Array:
    """A square root of the metric, leading direction last, scaled to give the points this spread."""
    values, vectors = np.linalg.eigh(metric)
    live = values >= 1e-6 * values[-1]
    projection = (vectors[:, live] * np.sqrt(values[live])).T
    return projection * spread / (_spread(projection @ points) + TINY)


def _repeat(move: Callable[[_Ridge], _Ridge], fit: _Ridge, cost: float = 0.0) -> _Ridge:
    """Make the move while it gains more evidence than its `cost`."""
    for _ in range(MOST_REPEATS):
        if not len(fit.kept):
            break
        moved = move(fit)
        gain = moved.evidence - fit.evidence - cost
        if gain < LEAST_PROGRESS:
            return moved if gain > 0 else fit
        fit = moved
    return fit


def learn_kernel(
    x: Features,
    residuals: Residuals,
    output: int,
    variables: Sequence[int],
    metric: Array,
    spread: float,
    landmarks: int,
) -> list[Piece]:
    """A kernel with at most so many landmarks, if one fits the residuals.

    It starts from `metric`, variables by variables, scaled so that the points have this `spread` in length scales.
    """
    most = _most_landmarks(x, landmarks)
    points = coordinates(x, variables)
    fit = _Ridge(points, residuals, _projection(metric, points, spread), min(FIRST_LANDMARKS, most))
    if len(variables) > 1:
        fit = _repeat(_Ridge.turned, fit, TURN_COST * len(variables))
    return _refined(fit, output, tuple(variables), most)


def relearn_kernel(x: Features, residuals: Residuals, kernel: MetricKernel, landmarks: int) -> list[Piece]:
    """The same, from a kernel's directions and with twice its landmarks."""
    most = _most_landmarks(x, landmarks)
    count = min(2 * kernel.landmarks.shape[1], most)
    fit = _Ridge(coordinates(x, kernel.variables), residuals, kernel.projection, count)
    return _refined(fit, kernel.output, kernel.variables, most)


def _most_landmarks(x: Features, landmarks: int) -> int:
    return min(landmarks, len(x) // ROWS_PER_LANDMARK + 1)


def _refined(fit: _Ridge, output: int, variables: tuple[int, ...], most: int) -> list[Piece]:
    """Tilt and sharpen the fit, and keep the eigenfunctions that it uses."""
    # On a line or a map there are no directions to find.
    oblique = len(variables) > 2
    coarse = _repeat(_Ridge.tilted, fit, TILT_COST * len(variables)) if oblique else fit
    fit = _repeat(lambda fit: fit.finer(most), coarse)
    if oblique and fit.evidence > coarse.evidence + LEAST_PROGRESS:
        fit = _repeat(_Ridge.tilted, fit, TILT_COST * len(variables))
    if fit.evidence < LEAST_PROGRESS + KERNEL_COST * len(variables):
        return []
    used = fit.kept > LEAST_KEPT
    rotation = fit.rotation[used]
    parts = (fit.projection, fit.landmarks, rotation, rotation @ fit.trend)
    return [MetricKernel("metric", output, variables, *parts, spectrum=fit.spectrum[used], odds=ODDS)]
