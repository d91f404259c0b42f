import numpy as np
import pandas as pd


def encouragement(n=4000, seed=0, one_sided=False):
    """Compliers' effect is 1 + x. Those who always take the treatment differ from the rest."""
    rng = np.random.default_rng(seed)
    x, w, kind = rng.normal(size=n), rng.normal(size=n), rng.random(n)
    z = 1 * (rng.random(n) < 1 / (1 + np.exp(-0.5 * w)))
    always = (kind < 0.2) & (not one_sided)
    t = 1 * (always | ((kind > 0.4) & (z == 1)))
    return pd.DataFrame(
        {"y": t * (1 + x + 3 * always) + w - 2 * kind + rng.normal(size=n), "t": t, "z": z, "x": x, "w": w}
    )
