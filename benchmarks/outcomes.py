"""Ten outcomes in one call: how often any true null is rejected, and the time beside one outcome's."""

import time

import harness
import numpy as np
import pandas as pd

import orthostat
from tests.simulators.outcomes import trial

# The allowance for few clusters was tuned on seeds below this.
FIRST_SEED = 10_000
OUTCOMES = " + ".join(f"y{j}" for j in range(10))
# The formula's right side, and the trial's settings.
ERRORS = {
    "600 rows, correlation 0.8": ("t", {"correlation": 0.8}),
    "8 clusters, correlation 0.5": ("t", {"n": 160, "clusters": 8}),
    "12 clusters, correlation 0.2": ("t", {"n": 240, "clusters": 12, "correlation": 0.2}),
    "30 clusters, three arms, gaps": ("C(t)", {"clusters": 30, "arms": 3, "missing": 0.2}),
    "covariates, 20 clusters": ("t | 1 | x + w", {"n": 400, "clusters": 20}),
}
SPEEDS = {
    "modifiers and controls": "T | X1 + X2 + X3 | X4 + X5 + X6",
    "modifiers": "T | X1 + X2 + X3 + X4 + X5 + X6",
    "controls": "T | 1 | X1 + X2 + X3 + X4 + X5 + X6",
    "no covariates": "T",
}


def false_rejections(case, seed):
    right_side, settings = case
    data = trial(FIRST_SEED + seed, outcomes=10, **settings)
    cluster = "village" if "clusters" in settings else None
    table = orthostat.cate(f"{OUTCOMES} ~ {right_side}", data, cluster=cluster, n_jobs=1).ate()
    return {"unadjusted": table["p_value"].min() < 0.05, "adjusted": table["p_adjusted"].min() < 0.05}


def seconds(formula, data):
    """For the fit and its averages, and then with its predictions too."""
    start = time.process_time()
    fit = orthostat.cate(formula, data, n_jobs=1)
    fit.ate()
    averaged = time.process_time()
    fit.predict()
    return np.array([averaged, time.process_time()]) - start


def speed(right_side):
    """One outcome's time is the mean over the ten, each fitted alone."""
    data = orthostat.simulate("F", 3000, 6, 0.7, seed=FIRST_SEED)
    noise = np.random.default_rng(0).normal(size=(10, len(data)))
    data = data.assign(**{f"y{j}": data.Y + noise[j] for j in range(10)})
    seconds(f"Y ~ {right_side}", data)
    one = np.mean([seconds(f"y{j} ~ {right_side}", data) for j in range(10)], axis=0)
    ten = seconds(f"{OUTCOMES} ~ {right_side}", data)
    return {"one, seconds": one[0], "ten over one": ten[0] / one[0], "with predictions": ten[1] / one[1]}


if __name__ == "__main__":
    chosen = harness.options(__doc__, draws=1000)
    if "speed".startswith(tuple(chosen.only)):
        harness.show("Processor time", pd.DataFrame({name: speed(right) for name, right in SPEEDS.items()}).T)
    if any(name.startswith(tuple(chosen.only)) for name in ERRORS):
        harness.show("Family-wise error at 5%", harness.by_case(harness.run(false_rejections, ERRORS, chosen)))
