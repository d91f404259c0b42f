"""The six simulated designs of Foster and Syrgkanis, Appendix A.

Each setup maps the covariates `x`, (d, n), to the truth. They are uniform on [0, 1] in A and on [-1/2, 1/2] elsewhere.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from orthostat.errors import require_choice, require_count


class Truth(NamedTuple):
    tau: np.ndarray
    propensity: np.ndarray
    baseline: np.ndarray


def _softplus(z: np.ndarray) -> np.ndarray:
    return np.logaddexp(0, z)


def _setup_a(x: np.ndarray) -> Truth:
    """Difficult nuisances and an easy effect."""
    wave = np.sin(np.pi * x[0] * x[1])
    return Truth(
        tau=0.2 + (x[0] + x[1]) / 2,
        propensity=np.clip(wave, 0.2, 0.8),
        baseline=wave + 2 * (x[2] - 0.5) ** 2 + x[3] + 0.5 * x[4],
    )


def _setup_b(x: np.ndarray) -> Truth:
    """A randomized trial."""
    return Truth(
        tau=x[0] + _softplus(x[1]),
        propensity=np.full(x.shape[1], 0.5),
        baseline=np.maximum(0, np.maximum(x[0] + x[1], x[2])) + np.maximum(0, x[3] + x[4]),
    )


def _setup_c(x: np.ndarray) -> Truth:
    """An easy propensity and a constant effect."""
    return Truth(
        tau=np.ones(x.shape[1]),
        propensity=expit(-x[1] - x[2]),
        baseline=2 * _softplus(x[0] + x[1] + x[2]),
    )


def _setup_d(x: np.ndarray) -> Truth:
    """The two arms' outcomes are unrelated."""
    treated_mean = np.maximum(0, x[0] + x[1] + x[2])
    control_mean = np.maximum(0, x[3] + x[4])
    return Truth(
        tau=treated_mean - control_mean,
        propensity=1 / (1 + np.exp(-x[0]) + np.exp(-x[1])),
        baseline=(treated_mean + control_mean) / 2,
    )


def _setup_e(x: np.ndarray) -> Truth:
    """Setup F with an effect that jumps."""
    gains = (x[0] > 0.1) | (x[1] > 0.1)
    return _setup_f(x)._replace(tau=np.where(gains, 1.0, -1.0))


def _setup_f(x: np.ndarray) -> Truth:
    """Strong confounding and a smooth effect."""
    return Truth(
        tau=x[0] + _softplus(x[1]),
        propensity=expit(-3 * (x[1] + x[2])),
        baseline=5 * np.maximum(0, x[0] + x[1]),
    )


SETUPS = {"A": _setup_a, "B": _setup_b, "C": _setup_c, "D": _setup_d, "E": _setup_e, "F": _setup_f}


def simulate(setup: str = "A", n: int = 1000, d: int = 6, sigma: float = 1.0, seed: int = 0) -> pd.DataFrame:
    """Draw `Y = baseline + tau * (T - 1/2) + noise`, with `T` a coin of probability `propensity`.

    Args:
        setup: `"A"` to `"F"`.
        n: Rows.
        d: Covariates, at least 5.
        sigma: Standard deviation of the noise.
        seed: Seeds the draw.

    Returns:
        The columns `Y`, `T`, `X1` to `Xd`, and the truth: `tau`, `propensity` and `baseline`.
        Drop those three before using `.` in a formula.
    """
    require_choice("setup", setup, SETUPS)
    require_count("n", n, 1)
    require_count("d", d, 5)
    rng = np.random.default_rng(seed)
    x = rng.random((d, n))
    if setup != "A":
        x -= 0.5
    truth = SETUPS[setup](x)
    treated = (rng.random(n) < truth.propensity).astype(int)
    outcome = truth.baseline + truth.tau * (treated - 0.5) + sigma * rng.standard_normal(n)
    covariates = {f"X{j + 1}": column for j, column in enumerate(x)}
    return pd.DataFrame({"Y": outcome, "T": treated, **covariates, **truth._asdict()})
