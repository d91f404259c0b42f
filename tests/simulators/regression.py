import numpy as np
import pandas as pd


def survey(n=5000, seed=0):
    rng = np.random.default_rng(seed)
    x, w, noise = rng.normal(size=(3, n))
    seen = rng.random(n) < 1 / (1 + np.exp(-0.7 - w - 0.5 * x))
    return pd.DataFrame({"y": np.where(seen, 1 + x + 2 * w + noise, np.nan), "x": x, "w": w})
