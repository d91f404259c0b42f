"""A lopsided trial with many correlated outcomes."""

import numpy as np
import pandas as pd


def trial(seed=0, n=600, outcomes=3, arms=2, clusters=0, correlation=0.5, effect=0.0, missing=0.0):
    """The baseline is half as large again as each other arm. Noise is skewed, and clusters differ in size.

    Only `y0` has an effect, which is `effect` times the arm's number. Every other outcome may be missing.
    """
    rng = np.random.default_rng(seed)
    units = clusters or n
    sizes = rng.uniform(1, 3, units)
    cluster = np.sort(np.append(np.arange(units), rng.choice(units, n - units, p=sizes / sizes.sum())))
    t = rng.permutation(np.maximum((np.arange(units) + 0.5) / units * (arms + 0.5) - 0.5, 0).astype(int))[cluster]
    x, w = rng.normal(size=(2, n))

    def correlated(rows):
        shocks = (rng.gamma(4, size=(1 + outcomes, rows)) - 4) / 2
        return np.sqrt(correlation) * shocks[0] + np.sqrt(1 - correlation) * shocks[1:]

    y = 0.5 * w + correlated(n) + 0.6 * correlated(units)[:, cluster]
    y[0] += effect * t * (1 + x)
    y[1::2][rng.random(y[1::2].shape) < missing] = np.nan
    columns = {f"y{j}": values for j, values in enumerate(y)}
    return pd.DataFrame(columns | {"t": t, "x": x, "w": w, "g": rng.choice(["a", "b"], n), "village": cluster})
