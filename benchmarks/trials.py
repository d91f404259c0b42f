"""Do a trial's intervals cover, and is its adjustment as precise as Lin's interacted regression?

`--only blocks` has no covariates, `--only control` types the blocks as a control, and `--only lin` has covariates.
"""

from functools import partial

import numpy as np
import pandas as pd
from harness import by_case, options, run, show

import orthostat
from tests.simulators.trial import assign, blocked, lin

# No setting was tuned on seeds from here on.
FIRST_SEED = 20_000
SIZES = {
    "80 pairs": [2] * 80,
    "15 pairs": [2] * 15,
    "60 of 3": [3] * 60,
    "50 of 4": [4] * 50,
    "90 of 10": [10] * 90,
    "20 of 30": [30] * 20,
    "5 of 200": [200] * 5,
    "2 to 200": [2] * 20 + [3] * 10 + [5] * 10 + [20] * 4 + [200],
}


def judged(fit, truth=1):
    row = fit.ate().iloc[0]
    error = row["estimate"] - truth
    covered = row["conf_low"] <= truth <= row["conf_high"]
    return {"bias": error, "rmse": error**2, "std_error": row["std_error"], "coverage": covered}


def declared(sizes, rng):
    return judged(orthostat.cate("y ~ t", blocked(rng, sizes), strata="block"))


def as_control(sizes, rng):
    return judged(orthostat.cate("y ~ t | 1 | C(block)", blocked(rng, sizes)))


def clustered(size, count, rng):
    """`count` blocks of `size` clusters. Larger clusters have higher outcomes and gain more."""
    data = blocked(rng, [size] * count, spread=0).rename_axis("village").reset_index()
    rows = rng.choice([4, 8, 24], len(data))
    # The mean size is 12, and the mean over rows is 164 / 9.
    data["y"] += 0.05 * (rows - 164 / 9) * (1 + data.t)
    data = data.loc[data.index.repeat(rows)]
    data["y"] += rng.normal(size=len(data))
    return judged(orthostat.cate("y ~ t", data, strata="block", cluster="village"))


def against_lin(design, shape, n, rng):
    """Five covariates, and 40% treated. With strata, Lin's regression has an intercept for each cell."""
    x = rng.normal(size=(n, 5))
    columns = list("abcde")
    block = np.arange(n) // 20
    t = assign(rng, block, [8] * (n // 20))
    signal = x @ [1, 0.7, 0.5, 0, 0]
    if shape == "nonlinear":
        signal += 2 * np.abs(x[:, 0]) + 1.5 * x[:, 1] * x[:, 2]
    effect = 1 + x[:, 0] * (shape == "uneven")
    data = pd.DataFrame(x, columns=columns).assign(t=t, block=block, y=signal + effect * t + rng.normal(size=n))
    keywords = {"strata": {"strata": "block"}, "propensity": {"propensity": 0.4}, "neither": {}}[design]
    if design == "strata":
        data["y"] += rng.normal(size=n // 20)[block]
        dummies = pd.get_dummies(block, prefix="block", drop_first=True)
        data = data.join(dummies)
        columns += list(dummies)
    found = judged(orthostat.cate("y ~ t | 1 | a + b + c + d + e", data, **keywords))
    estimate, std_error = lin(data, columns)
    ratio = found["std_error"] / std_error
    return found | {"over Lin's": ratio, "above 1.03": ratio > 1.03, "Lin covers": abs(estimate - 1) < 1.96 * std_error}


CASES = {f"blocks: {name}": partial(declared, sizes) for name, sizes in SIZES.items()}
CASES |= {f"blocks: {k} of {m} clusters": partial(clustered, m, k) for m, k in [(2, 20), (2, 100), (4, 60), (10, 8)]}
CASES |= {f"control: {name}": partial(as_control, SIZES[name]) for name in ["80 pairs", "90 of 10", "20 of 30"]}
CASES |= {
    f"lin: {shape}, {n}, {design}": partial(against_lin, design, shape, n)
    for shape, n in [("linear", 100), ("linear", 400), ("uneven", 100), ("nonlinear", 100), ("nonlinear", 1000)]
    for design in ["strata", "propensity", "neither"]
}


def draw(case, seed):
    return case(np.random.default_rng(FIRST_SEED + seed))


if __name__ == "__main__":
    table = by_case(run(draw, CASES, options(__doc__, draws=1000)))
    show("The average effect", table.assign(rmse=np.sqrt(table["rmse"])))
