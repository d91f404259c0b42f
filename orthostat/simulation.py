"""The six simulated designs of Foster and Syrgkanis, Appendix A."""

import numpy as np
import pandas as pd
from scipy.special import expit

from orthostat.errors import require_choice, require_count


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
    require_choice("setup", setup, "ABCDEF")
    require_count("n", n, 1)
    require_count("d", d, 5)
    rng = np.random.default_rng(seed)
    x = rng.random((d, n)) - (0.0 if setup == "A" else 0.5)
    sum3, hinge = x[0] + x[1] + x[2], np.maximum(0, x[3] + x[4])
    tau = x[0] + np.logaddexp(0, x[1])
    if setup == "A":
        wave = np.sin(np.pi * x[0] * x[1])
        propensity, tau = np.clip(wave, 0.2, 0.8), 0.2 + (x[0] + x[1]) / 2
        baseline = wave + 2 * (x[2] - 0.5) ** 2 + x[3] + 0.5 * x[4]
    elif setup == "B":
        propensity, baseline = np.full(n, 0.5), np.maximum(0, np.maximum(x[0] + x[1], x[2])) + hinge
    elif setup == "C":
        propensity, baseline, tau = expit(-x[1] - x[2]), 2 * np.logaddexp(0, sum3), np.ones(n)
    elif setup == "D":
        propensity = 1 / (1 + np.exp(-x[0]) + np.exp(-x[1]))
        baseline, tau = (np.maximum(0, sum3) + hinge) / 2, np.maximum(0, sum3) - hinge
    else:
        propensity, baseline = expit(-3 * (x[1] + x[2])), 5 * np.maximum(0, x[0] + x[1])
        if setup == "E":
            tau = np.where((x[0] > 0.1) | (x[1] > 0.1), 1.0, -1.0)
    treated = (rng.random(n) < propensity).astype(int)
    outcome = baseline + tau * (treated - 0.5) + sigma * rng.standard_normal(n)
    covariates = {f"X{j + 1}": column for j, column in enumerate(x)}
    truth = {"tau": tau, "propensity": propensity, "baseline": baseline}
    return pd.DataFrame({"Y": outcome, "T": treated, **covariates, **truth})
