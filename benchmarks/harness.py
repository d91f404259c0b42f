"""Run many seeded draws over the cores, and print tables."""

import argparse
import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

# The simulators are shared with the tests.
sys.path.append(str(Path(__file__).parents[1]))


def options(description, draws, **more):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--draws", type=int, default=draws)
    parser.add_argument("--only", nargs="*", default=[""], help="run the cases whose names start with one of these")
    for name, text in more.items():
        parser.add_argument(f"--{name}", help=text)
    return parser.parse_args()


def _quietly(function, *arguments):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return function(*arguments)


def run(function, cases, chosen, draws=None):
    """A frame of `function(case, seed)`, which returns a dict, indexed by case name and seed."""
    keys = list(product([name for name in cases if name.startswith(tuple(chosen.only))], range(draws or chosen.draws)))
    rows = Parallel(-1)(delayed(_quietly)(function, cases[name], seed) for name, seed in keys)
    return pd.DataFrame(rows, pd.MultiIndex.from_tuples(keys, names=["case", "seed"]), dtype=float)


def by_case(frame):
    return frame.groupby("case", sort=False).mean()


def geometric_mean(frame):
    return np.exp(np.log(frame).mean())


def show(title, table):
    print(f"\n{title}\n{table.to_string(float_format='{:.3g}'.format, na_rep='')}", flush=True)
