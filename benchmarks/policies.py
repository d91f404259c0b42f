"""Regret of the default depth-2 tree, beside a tree searched on grf's doubly robust scores; and claims under
the null."""

import time

import designs
import harness
import numpy as np
import pandas as pd
import peers
from paper import CELLS

import orthostat
from orthostat.designs.policy.search import TreeSearch


def gain(study, treated):
    return np.mean(treated * (study.test.tau - study.test.tau.mean()))


def ours(study):
    return orthostat.policy(study.formula, study.train, cost=study.test.tau.mean(), n_jobs=1).predict(study.test)


def regret(design, seed):
    study = design(seed)
    _, train, _, test = peers.arrays(study)
    cost = study.test.tau.mean()
    # policytree's search, with its default of one row in a leaf.
    on_scores = TreeSearch(train.T, 2, 2, 1).best(peers.grf(study)["scores"][:, None] - cost).actions(test.T)
    on_truth = TreeSearch(train.T, 2, 2, 1).best(study.train[["tau"]].to_numpy() - cost).actions(test.T)
    best = gain(study, study.test.tau > cost)
    return {
        name: best - gain(study, rule)
        for name, rule in {"orthostat": ours(study), "grf scores": on_scores, "best tree": on_truth}.items()
    }


def value(case, seed):
    study = designs.paper(*case, seed=1000 + seed)
    return {"orthostat": gain(study, ours(study))}


def claim(n, seed):
    data = orthostat.simulate("F", n, 6, 1, seed)
    fit = orthostat.policy("Y ~ T | X1 + X2 + X3 + X4", data.assign(Y=data.Y - data.tau * (data["T"] - 0.5)), n_jobs=1)
    return {"gain claimed": fit.value()["conf_low"].iloc[0] > 0}


def search_seconds(n):
    rng = np.random.default_rng(0)
    x, rewards, start = rng.normal(size=(10, n)), rng.normal(size=(n, 1)), time.perf_counter()
    TreeSearch(x, 2, 2, 20).best(rewards)
    return time.perf_counter() - start


if __name__ == "__main__":
    chosen = harness.options(
        __doc__, draws=4, published="a CSV of the paper's tables: metric, setup, n, d, sigma, method, mean"
    )
    cases = {name: design for name, design in designs.DESIGNS.items() if not name.startswith(("C-", "no_"))}
    table = harness.by_case(harness.run(regret, cases, chosen))
    table = table.groupby(table.index.str.split("-").str[0], sort=False).mean()
    table = table.assign(ratio=table["orthostat"] / table["grf scores"], floor=table["best tree"] / table["grf scores"])
    setups = table.index.str.len() == 1
    table.loc["paper"], table.loc["other"] = (
        harness.geometric_mean(table[["ratio", "floor"]][rows]) for rows in (setups, ~setups)
    )
    harness.show("Regret against the best unrestricted rule", table)
    values = harness.by_case(
        harness.run(value, {f"{s} {cell}": (s, *cell) for s in "ABDEF" for cell in CELLS}, chosen, 1)
    )
    values = values.groupby(values.index.str[0]).mean()
    if chosen.published:
        values["paper's dr"] = (
            pd.read_csv(chosen.published)
            .query("metric != 'cate_mse' and method == 'dr'")
            .groupby("setup")["mean"]
            .mean()
        )
    harness.show("Value, averaged over the 18 cells of Figures 8 to 12", values)
    harness.show("No effect", harness.by_case(harness.run(claim, {"500 rows": 500}, chosen, 50 * chosen.draws)))
    harness.show(
        "Seconds for a depth-2 search on 10 covariates",
        pd.Series({n: search_seconds(n) for n in (10**4, 10**5, 10**6)}),
    )
