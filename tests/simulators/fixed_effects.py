import numpy as np
import pandas as pd


def firms(seed=0, bend=0.0):
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(2000), 4)
    quality = rng.normal(size=500)[firm]
    x, v = quality + rng.normal(size=2000), rng.normal(size=2000)
    t = quality + 0.3 * year + x + bend * x**2 + rng.normal(size=2000)
    y = t * (1 + v) + 3 * quality + year**2 + x + 2 * bend * x**2 + rng.normal(size=2000)
    return pd.DataFrame({"y": y, "t": t, "x": x, "v": v, "firm": firm, "year": year}).sample(frac=0.9, random_state=0)


def states(count, size, seed=0):
    """Confounded by the state, with an effect of 1."""
    rng, state = np.random.default_rng(seed), np.arange(count * size) // size
    quality, x = rng.normal(size=count)[state], rng.normal(size=count * size)
    t = 1 * (quality + rng.normal(size=len(x)) > 0)
    return pd.DataFrame({"y": t + 2 * quality + rng.normal(size=len(x)), "t": t, "x": x, "state": state})
