"""El Hanchi and Erdogdu's guarantees for linear p-norm regression, with sample moments in place of true ones."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from orthostat.core.risk import Power
from orthostat.core.rows import TINY, Array, subsample
from orthostat.errors import OrthostatError
from orthostat.fitting.pipeline import Estimation
from orthostat.numerics.levels import series

# Moments are estimated on at most this many rows.
MOMENT_ROWS = 20_000
# The ascent for the largest moment starts from this many axes, and this many of the longest points.
AXIS_STARTS = 30
POINT_STARTS = 5
ASCENT_STEPS = 15


@dataclass(frozen=True)
class Guarantee:
    """With probability 1 - `delta` the excess risk is at most `bound`, once there are `rows_required` rows.

    Attributes:
        theorem: 1 for p = 2, 4 above it, 5 below it, and 3 when the data are fitted exactly.
        sigma_squared: The kurtosis constant sigma_p^2.
        applies: Whether the theorem's assumptions and its condition on n appear to hold.
        failure_probability: Under Theorem 3, the bound on the chance that the exact fit is not the truth.
    """

    theorem: int
    applies: bool
    message: str
    delta: float
    sigma_squared: float = np.nan
    rows_required: float = np.nan
    bound: float = np.nan
    failure_probability: float = np.nan


def largest_moment(points: Array, power: float) -> float:
    """max over unit w of mean_i |<w, point_i>|^power, for `points` (d, n), by ascent from the likeliest directions."""
    axes = np.eye(len(points))[:, :AXIS_STARTS]
    longest = np.argsort(-np.linalg.norm(points, axis=0))[:POINT_STARTS]
    directions = np.hstack([axes, points[:, longest]])
    for _ in range(ASCENT_STEPS):
        directions /= np.linalg.norm(directions, axis=0) + TINY
        projections = directions.T @ points
        # Powers are taken relative to the largest projection, so that they stay finite.
        largest = np.abs(projections).max(1, keepdims=True) + TINY
        relative = np.abs(projections / largest)
        slopes = relative ** (power - 1)
        moments = largest[:, 0] ** power * (slopes * relative).mean(1)
        # The moment is convex in w, so moving to its gradient's direction never lowers it.
        directions = points @ (slopes * np.sign(projections)).T
    return float(moments.max())


def _exact_fit_guarantee(design: Array, delta: float) -> Guarantee:
    """Theorem 3: an exact fit is not the truth with probability at most choose(n, d - 1) rho^(n - d + 1).

    `design` is (d, n), with the constant first. Rho, the largest chance of a hyperplane, is taken from the commonest
    value of any one term, and is at least the share of d - 1 rows.
    """
    d, n = design.shape
    commonest_counts = [np.unique(term, return_counts=True)[1].max() for term in design[1:]]
    rho = max([d - 1, *commonest_counts]) / n
    log_choices = special.gammaln(n + 1) - special.gammaln(d) - special.gammaln(n - d + 2)
    log_chance = log_choices + special.xlogy(n - d + 1, rho)
    chance = float(np.exp(min(log_chance, 0)))
    message = (
        "The data are fitted exactly. By Theorem 3 the chance that these "
        f"are not the true coefficients is at most {chance:.2g}."
    )
    return Guarantee(3, chance <= delta, message, delta, bound=0.0, failure_probability=chance)


def _theorem_and_bound(
    p: float, rate: float, whitened: Array, curvature: Array, sigma_squared: float
) -> tuple[int, float]:
    """The theorem for this p, and its bound on the excess risk in terms of `rate` r:

    p = 2, Theorem 1:  16 r
    p > 2, Theorem 4:  2048 p^2 r + (512 p^4 c^2 r)^(p / 2),  c^p = max over unit w of E|<w, z>|^p
    p < 2, Theorem 5:  (2^15 r + (2^21 r k)^(1 / (p - 1))) / (p - 1),  k = sigma^(6 - 2p) (E|z|^2)^(2 - p) E[h^2]

    Here z is a column of `whitened` (d, n), and h an entry of `curvature` (n,).
    """
    if p == 2:
        return 1, 16 * rate
    if p > 2:
        c_squared = largest_moment(whitened, p) ** (2 / p)
        higher_order = (512 * p**4 * c_squared * rate) ** (p / 2)
        return 4, 2048 * p**2 * rate + higher_order
    mean_squared_norm = (whitened**2).sum(0).mean()
    k = sigma_squared ** (3 - p) * mean_squared_norm ** (2 - p) * np.mean(curvature**2)
    higher_order = (2**21 * rate * k) ** (1 / (p - 1))
    return 5, (2**15 * rate + higher_order) / (p - 1)


def _obstacle(shape: Power, residual: Array, terms: int) -> str | None:
    """Why Theorem 5, which needs residuals that are seldom near zero, cannot hold here."""
    if shape.p <= 1.5:
        return (
            "Theorem 5's bound does not apply: for p of 1.5 or less it needs residuals that avoid zero. "
            "Standard errors and the excess risk use a smoothed Hessian, and do not rely on it."
        )
    share_at_zero = np.mean(np.abs(residual) < 1e-8 * shape.scale)
    # A fit can pass through as many rows as it has terms.
    if shape.p < 2 and share_at_zero > 2 * terms / len(residual):
        return "Theorem 5's bound does not apply: many residuals are exactly zero."
    return None


def guarantee(fit: Estimation, excess: float, delta: float) -> Guarantee:
    """The bound that holds with probability 1 - delta once n >= 196 sigma^2 (d + 2 log(4 / delta)).

    With h the loss's curvature at a row and H = E[h x x'], z = H^(-1/2) x is the whitened row, and sigma^2 is the
    largest E[h^2 <w, z>^4] over unit w. `excess` estimates the excess risk, and the bounds' rate is 2 excess / delta.
    """
    if not 0 < delta <= 1:
        raise OrthostatError(f"delta={delta!r} must be a probability above 0.")
    shape = fit.problems.held.risk.shape
    assert isinstance(shape, Power)
    sample = subsample(fit.rows.held, MOMENT_ROWS)
    design = series(sample.modifiers, rich=False)
    terms, rows = design.shape
    residual = fit.predictor(sample.modifiers)[:, 0] - sample.y
    if np.abs(residual).max() <= 1e-9 * np.ptp(sample.y):
        return _exact_fit_guarantee(series(fit.rows.held.modifiers, rich=False), delta)
    obstacle = _obstacle(shape, residual, terms)
    if obstacle:
        return Guarantee(5, False, obstacle, delta)

    # Everything is worked out with the residual in units of the shape's scale, and converted at the end.
    curvature = replace(shape, scale=1.0).curvature(residual / shape.scale, np.zeros(rows))
    hessian = (design * curvature) @ design.T / rows
    whitened = np.linalg.solve(np.linalg.cholesky(hessian), design)
    sigma_squared = largest_moment(whitened * np.sqrt(curvature), 4)
    rows_required = 196 * sigma_squared * (terms + 2 * np.log(4 / delta))
    # A NumPy float overflows to infinity where Python's would raise.
    rate = np.float64(2 * excess / fit.loss.unit / delta)
    with np.errstate(over="ignore"):
        theorem, bound = _theorem_and_bound(shape.p, rate, whitened, curvature, sigma_squared)

    n = fit.dataset.nobs
    independent = sample.cluster is None and not fit.dataset.roles.weights
    applies = bool(n >= rows_required and independent)
    message = f"Theorem {theorem} needs {rows_required:,.0f} independent rows, and there are {n:,}"
    if not independent:
        message += " clustered or weighted ones"
    if applies:
        message += ", so its bound applies if the moments it assumes are finite."
    else:
        message += ", so its bound is not guaranteed."
    return Guarantee(theorem, applies, message, delta, sigma_squared, rows_required, float(bound * fit.loss.unit))
