import json
import os

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import orthostat
from orthostat import OrthostatError, OrthostatWarning
from orthostat.cli import app
from orthostat.data import partitions
from tests.helpers import covers, quick
from tests.simulators.unconfounded import study

FORMULA = "y ~ t | bs(x, df=4) + g | w"
ROLES = {"folds": "fold", "cluster": "school", "weights": "weight"}
pytestmark = pytest.mark.xdist_group("dask")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as connected:
        yield connected


@pytest.fixture(scope="module")
def data():
    data = study(3000).sort_values(["g", "x"], ignore_index=True)
    return data.assign(school=data.index % 90, fold=data.index % 2, weight=np.exp(0.3 * data.z))


def same(left, right):
    for method in (lambda fit: fit.ate(), lambda fit: fit.tidy(), lambda fit: fit.gate("g")):
        assert_allclose(method(left), method(right), rtol=1e-8, atol=1e-12)


def test_a_cluster_gives_the_in_memory_result(client, data):
    expected, frame = quick(FORMULA, data, **ROLES), dd.from_pandas(data, 3)
    with client.as_current():
        fit = quick(FORMULA, frame, **ROLES)
        same(fit, expected)
        lazy = fit.predict(frame)
        assert isinstance(lazy, dd.Series)
        assert_allclose(lazy.compute(), expected.predict(), rtol=1e-8)
        assert_allclose(fit.nuisances.compute(), expected.nuisances, rtol=1e-8)


def test_losing_a_worker_changes_nothing(client, data, tmp_path):
    def crash_once(partition):
        # Partitions are read at every pass, so the twentieth read is well inside the fit.
        with (tmp_path / "reads").open("a") as reads:
            reads.write(".")
        if (tmp_path / "reads").stat().st_size >= 20 and not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return partition

    frame = dd.from_pandas(data, 3).map_partitions(crash_once, meta=data[:0])
    with client.as_current():
        fit = quick("y ~ t | x | w", frame, **ROLES)
        assert (tmp_path / "crashed").exists()
        same(fit, quick("y ~ t | x | w", data, **ROLES))


@pytest.mark.parametrize("target", ["auto", "lasso", "sieve", "kernel"])
def test_every_class_agrees_on_the_local_scheduler(data, target):
    fit, expected = (
        quick("y ~ t | x + g | w", rows, target=target, **ROLES) for rows in (dd.from_pandas(data, 2), data)
    )
    assert_allclose(fit.predict().compute(), expected.predict(), rtol=0, atol=1e-8)


def test_sums_reach_the_rows_outside_the_held_sample(data, monkeypatch, tmp_path):
    monkeypatch.setattr(partitions, "HELD_ROWS", 800)
    data = data.assign(w=data.w.mask(data.index < 1000), g=data.g.mask(data.index == 2999, "rare"))
    with pytest.warns(OrthostatWarning, match="1,000 rows"):
        fit, expected = (quick("y ~ t | x | w", rows, **ROLES) for rows in (dd.from_pandas(data, 4), data))
        default = orthostat.cate("y ~ t | x + g | w", dd.from_pandas(data, 3))
    assert_allclose(
        pd.concat([fit.ate(), fit.tidy(), fit.blp()])[["estimate", "std_error"]],
        pd.concat([expected.ate(), expected.tidy(), expected.blp()])[["estimate", "std_error"]],
        rtol=1e-8,
    )
    assert covers(default.ate().iloc[0], 1 + data.x[1000:].mean()) and default.predict(data[2990:]).notna().all()
    assert (
        "random sample" in default.summary().facts["Sampling"]
        and default.report(tmp_path / "r.html").stat().st_size > 0
    )


@pytest.mark.parametrize(
    "keywords", [{"target": "boost"}, {"instrument": "z"}, {"absorb": "school"}, {"loss": "riesz"}]
)
def test_what_is_unsupported_is_refused_before_any_work(data, keywords):
    unreadable = dd.from_pandas(data, 2).map_partitions(lambda partition: 1 / 0, meta=data[:0])
    with pytest.raises(OrthostatError, match=next(iter(keywords))):
        orthostat.cate("y ~ t | x", unreadable, **keywords)


def test_folds_go_to_the_cluster_through_joblib(client, data):
    class Where:
        def fit(self, x, y):
            self.process = os.getpid()

        def predict(self, x):
            return np.full(len(x), self.process)

    with client.as_current(), joblib.parallel_config("dask", client=client):
        fit = quick("y ~ t | x", data, learner={"outcome": Where(), "treatment": "linear"})
    assert os.getpid() not in set(fit.nuisances["outcome[t = 0]"])


def test_the_command_takes_a_folder_and_a_scheduler(client, data, tmp_path):
    dd.from_pandas(data, 2).to_parquet(tmp_path / "data")
    options = [
        "--folds",
        "fold",
        "--json",
        "--scheduler",
        client.scheduler.address,
        "--predictions",
        str(tmp_path / "out.parquet"),
    ]
    result = CliRunner().invoke(app, ["cate", "y ~ t | x | w", str(tmp_path / "data"), "--learner", "linear", *options])
    expected = orthostat.cate("y ~ t | x | w", data, learner="linear", folds="fold")
    assert json.loads(result.stdout)["tables"]["Average effects"][0]["estimate"] == pytest.approx(
        expected.ate()["estimate"].iloc[0]
    )
    assert_allclose(pd.read_parquet(tmp_path / "out.parquet")["effect"], expected.predict(), rtol=1e-7)
