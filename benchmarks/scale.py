"""Fit setup F with 20 covariates from Parquet, on two Dask workers of 2 GB each."""

import argparse
import tempfile
import time

import dask
import dask.dataframe as dd
import numpy as np
from distributed import Client, LocalCluster

import orthostat

PARTITION = 250_000
COLUMNS = [f"X{j}" for j in range(1, 21)]


def partition(seed):
    return orthostat.simulate("F", PARTITION, 20, 1, seed)[["Y", "T", *COLUMNS]]


def peak_megabytes():
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=30_000_000)
    count = parser.parse_args().rows // PARTITION
    workers = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "memory_limit": "2GB",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    # By default Dask has its workers hand back memory after every array, which doubles the time of a fit.
    dask.config.set(
        {
            "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**28,
            "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
        }
    )
    with tempfile.TemporaryDirectory() as folder, LocalCluster(**workers) as cluster, Client(cluster) as client:
        dd.from_map(partition, range(count), meta=partition(0)[:0]).to_parquet(
            folder, write_index=False, use_dictionary=False
        )
        start = time.perf_counter()
        fit = orthostat.cate("Y ~ T | " + " + ".join(COLUMNS), dd.read_parquet(folder))
        fitted, row = time.perf_counter(), fit.ate().iloc[0]
        print(f"{fit.nobs:,} rows: fitted in {fitted - start:.0f} s, average in {time.perf_counter() - fitted:.0f} s")
        new, truth = (
            orthostat.simulate("F", 100_000, 20, 1, seed=10**6),
            np.logaddexp(0, np.linspace(-0.5, 0.5, 10**6)).mean(),
        )
        print(f"Average effect {row['estimate']:.4f} ({row['std_error']:.4f}); the truth is {truth:.4f}")
        print(
            "Root mean squared error of the effect on new rows: "
            f"{np.sqrt(np.mean((fit.predict(new) - new.tau) ** 2)):.4f}"
        )
        print(f"Peak MB: workers {list(client.run(peak_megabytes).values())}, this process {peak_megabytes()}")
