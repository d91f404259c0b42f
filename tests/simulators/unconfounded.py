import numpy as np
import pandas as pd


def study(n=600, seed=0):
    """Confounded, with linear nuisances and the effect 1 + x."""
    rng = np.random.default_rng(seed)
    x, w, z = rng.normal(size=(3, n))
    t = (rng.random(n) < 1 / (1 + np.exp(-0.6 * w))).astype(int)
    y = (1 + x) * t + w + rng.normal(size=n)
    return pd.DataFrame({"y": y, "t": t, "x": x, "w": w, "z": z, "g": rng.choice(list("abc"), n)})
