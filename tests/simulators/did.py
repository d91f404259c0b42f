import numpy as np
import pandas as pd


def panel(n=1500, seed=0, drift=0.0):
    """Trends depend on x, as does adoption. The effect is 1 + x from 2003 on."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    units = pd.DataFrame({"id": range(n), "x": x, "group": 1 * (rng.random(n) < 1 / (1 + np.exp(0.5 - 0.7 * x)))})
    long = units.merge(pd.DataFrame({"year": range(2000, 2005)}), how="cross")
    long["t"] = long.group * (long.year >= 2003)
    trend = (0.5 * long.x + drift * long.group) * (long.year - 2000)
    return long.assign(y=2 * long.group + trend + long.t * (1 + long.x) + rng.normal(size=len(long)))
