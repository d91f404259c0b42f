"""The peers at their defaults. Results are cached by the data's content, since they take minutes."""

import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Memory

HERE = Path(__file__).parent
cached = Memory(HERE / ".cache", verbose=0).cache


@cached
def _grf(observed, everything, test):
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"observed": observed, "everything": everything, "test": test}.items():
            np.savetxt(Path(folder, f"{name}.csv"), values, delimiter=",")
        subprocess.run(["Rscript", HERE / "causal_forest.R", folder], check=True)
        effects, scores = (pd.read_csv(Path(folder, f"{name}.csv")).to_numpy() for name in ("effects", "scores"))
    return {"effect": effects[:, 0], "std_error": np.sqrt(effects[:, 1]), "scores": scores[:, 0]}


@cached
def _econml(name, observed, modifiers, controls, test):
    from econml import dml

    with warnings.catch_warnings(action="ignore"):
        model = getattr(dml, name)(discrete_treatment=True, random_state=0)
        model.fit(*observed.T, X=modifiers, W=controls if controls.size else None)
        return model.effect(test)


def _arrays(study):
    return [np.array(a, dtype=float, order="C") for a in (study.train[["Y", "T"]], *study.matrices())]


def grf(study):
    observed, modifiers, controls, test = _arrays(study)
    return _grf(observed, np.hstack([modifiers, controls]), test)


def econml(name, study):
    """`name` is "CausalForestDML" or "LinearDML"."""
    return _econml(name, *_arrays(study))
