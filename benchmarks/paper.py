"""Figures 2 to 7 of Foster and Syrgkanis, with their six methods run through orthostat, and the default."""

from itertools import product

import designs
import harness
import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor

import orthostat

CELLS = list(product((500, 1000, 3000), (6, 12), (0.5, 1.0, 2.0)))
BOOSTED = {"target": "boost", "learner": "boost", "folds": 2}
METHODS = {
    "dml": BOOSTED | {"loss": "r"},
    "dml_split": BOOSTED | {"loss": "r", "scheme": "split"},
    "dr": BOOSTED | {"loss": "dr"},
    "dr_split": BOOSTED | {"loss": "dr", "scheme": "split"},
    "default": {},
}


def measure(case, seed):
    study = designs.paper(*case, seed=1000 + seed)
    train, modifiers, covariates = study.train, " + ".join(study.modifiers), [*study.modifiers, *study.controls]
    fits = {name: orthostat.cate(study.formula, train, n_jobs=1, **keywords) for name, keywords in METHODS.items()}
    # The oracle minimizes the R-loss at the true nuisances. The S-learner projects one model's effects, in sample.
    surprise, mean = train["T"] - train.propensity, train.baseline + train.tau * (train.propensity - 0.5)
    known = train.assign(ratio=(train.Y - mean) / surprise, weight=surprise**2)
    fits["oracle"] = orthostat.regress(f"ratio ~ {modifiers}", known, weights="weight", target="boost", n_jobs=1)
    model = HistGradientBoostingRegressor(max_depth=3, early_stopping=True, random_state=0).fit(
        train[["T", *covariates]], train.Y
    )
    treated, untreated = (model.predict(train.assign(T=arm)[["T", *covariates]]) for arm in (1, 0))
    modelled = train.assign(effect=treated - untreated + 1e-9 * train.Y)
    fits["slearner"] = orthostat.regress(
        f"effect ~ {modifiers}", modelled, target=orthostat.targets.Boost(rounds=60), n_jobs=1
    )
    return {name: np.mean((fit.predict(study.test) - study.test.tau) ** 2) for name, fit in fits.items()}


if __name__ == "__main__":
    chosen = harness.options(
        __doc__, draws=1, published="a CSV of the paper's tables: metric, setup, n, d, sigma, method, mean"
    )
    cases = {f"{setup} {cell}": (setup, *cell) for setup in "ABCDEF" for cell in CELLS}
    ours = harness.by_case(harness.run(measure, cases, chosen))
    order = ["oracle", "dml", "dml_split", "dr", "dr_split", "slearner"]
    harness.show(
        "Ours: mean squared error, averaged over the 18 cells",
        ours.groupby(ours.index.str[0]).mean()[[*order, "default"]],
    )
    if chosen.published:
        table = pd.read_csv(chosen.published).query("metric == 'cate_mse'")
        harness.show("Published", table.pivot_table("mean", "setup", "method")[order])
