"""El Hanchi and Erdogdu's guarantees for linear p-norm regression, with sample moments in place of true ones."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from orthostat.core.risk import Power
from orthostat.core.rows import Array, subsample
from orthostat.errors import OrthostatError
from orthostat.fitting.pipeline import Estimation
from orthostat.numerics.levels import series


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
    """The largest mean |<w, point>|^power over unit w, by ascent from the likeliest directions."""
    norms = np.linalg.norm(points, axis=0)
    directions = np.hstack([np.eye(len(points))[:, :30], points[:, np.argsort(-norms)[:5]]])
    for _ in range(15):
        directions /= np.linalg.norm(directions, axis=0) + 1e-300
        projections = directions.T @ points
        top = np.abs(projections).max(1, keepdims=True) + 1e-300
        scaled = np.abs(projections / top) ** (power - 1)
        moments = top[:, 0] ** power * (scaled * np.abs(projections / top)).mean(1)
        directions = points @ (scaled * np.sign(projections)).T
    return float(moments.max())


def _exact(design: Array, delta: float) -> Guarantee:
    """Theorem 3. Rho, the largest chance of a hyperplane, is taken from the commonest value of any one term."""
    d, n = design.shape
    rho = max([(d - 1) / n, *(np.unique(row, return_counts=True)[1].max() / n for row in design[1:])], default=0.0)
    log_choices = special.gammaln(n + 1) - special.gammaln(d) - special.gammaln(n - d + 2)
    chance = float(np.exp(min(log_choices + special.xlogy(n - d + 1, rho), 0)))
    message = (
        "The data are fitted exactly. By Theorem 3 the chance that these "
        f"are not the true coefficients is at most {chance:.2g}."
    )
    return Guarantee(3, chance <= delta, message, delta, bound=0.0, failure_probability=chance)


def guarantee(fit: Estimation, excess: float, delta: float) -> Guarantee:
    if not 0 < delta <= 1:
        raise OrthostatError(f"delta={delta!r} must be a probability above 0.")
    sample, shape = subsample(fit.rows.held, 20_000), fit.problems.held.risk.shape
    assert isinstance(shape, Power)
    p, n, design = shape.p, fit.dataset.nobs, series(sample.modifiers, rich=False)
    t, y = fit.predictor(sample.modifiers)[:, 0], sample.y
    if np.abs(y - t).max() <= 1e-9 * np.ptp(y):
        return _exact(series(fit.rows.held.modifiers, rich=False), delta)
    theorem = 1 if p == 2 else 4 if p > 2 else 5
    if p <= 1.5:
        message = (
            "Theorem 5's bound does not apply: for p of 1.5 or less it needs residuals that avoid zero. "
            "Standard errors and the excess risk use a smoothed Hessian, and do not rely on it."
        )
        return Guarantee(5, False, message, delta)
    if p < 2 and np.mean(np.abs(y - t) < 1e-8 * shape.scale) > 2 * len(design) / len(y):
        return Guarantee(5, False, "Theorem 5's bound does not apply: many residuals are exactly zero.", delta)

    # Everything is worked out with the residual in units of the shape's scale, and converted at the end.
    curvature = replace(shape, scale=1.0, bandwidth=shape.bandwidth).curvature((t - y) / shape.scale, 0 * y)
    whitened = np.linalg.solve(np.linalg.cholesky((design * curvature) @ design.T / len(y)), design)
    sigma_squared = largest_moment(whitened * np.sqrt(curvature), 4)
    required, rate = (
        196 * sigma_squared * (len(design) + 2 * np.log(4 / delta)),
        np.float64(2 * excess / fit.loss.unit / delta),
    )
    with np.errstate(over="ignore"):
        if p == 2:
            bound = 16 * rate
        elif p > 2:
            bound = 2048 * p**2 * rate + (512 * p**4 * largest_moment(whitened, p) ** (2 / p) * rate) ** (p / 2)
        else:
            constants = sigma_squared ** (3 - p) * (whitened**2).sum(0).mean() ** (2 - p) * np.mean(curvature**2)
            bound = (32768 * rate + (2097152 * rate * constants) ** (1 / (p - 1))) / (p - 1)
    independent = sample.cluster is None and not fit.dataset.roles.weights
    message = f"Theorem {theorem} needs {required:,.0f} independent rows, and there are {n:,}" + (
        "" if independent else " clustered or weighted ones"
    )
    applies = bool(n >= required and independent)
    message += (
        ", so its bound applies if the moments it assumes are finite."
        if applies
        else ", so its bound is not guaranteed."
    )
    return Guarantee(theorem, applies, message, delta, sigma_squared, required, float(bound * fit.loss.unit))
