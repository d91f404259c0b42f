"""A dataset: the encoder, the encoded rows, and counts of what was kept and lost."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from orthostat.core.rows import Array, Rows
from orthostat.data.encoder import Encoder
from orthostat.data.roles import Roles
from orthostat.data.sample import Sample, Source
from orthostat.data.treatment import Treatment
from orthostat.errors import OrthostatError, warn

FEWEST_ROWS = 4


@dataclass(frozen=True, eq=False)
class Dataset:
    """`units` counts each arm's clusters, or its rows where there are none. `shares` are the arms' weighted shares."""

    encoder: Encoder
    rows: Rows[Sample]
    nobs: int
    dropped: str
    counts: Array
    units: Array
    shares: Array

    @property
    def roles(self) -> Roles:
        return self.encoder.roles

    @property
    def treatment(self) -> Treatment:
        """For a design that must have one."""
        assert self.encoder.treatment is not None
        return self.encoder.treatment

    @property
    def arms(self) -> int:
        return self.encoder.treatment.count if self.encoder.treatment else 0


def account_for(lost: pd.Series, kept: int, missing: str) -> str:
    """Warn of dropped rows, and describe them. The last entry of `lost` is their total."""
    by_column = ", ".join(f"{name}: {count:,}" for name, count in lost.iloc[:-1].items() if count)
    description = f"{lost.iloc[-1]:,} rows with missing values ({by_column})" if lost.iloc[-1] else ""
    if description and missing == "raise":
        raise OrthostatError(f'The data has {description}. Fill them, or use missing="drop" or missing="keep".')
    if kept < FEWEST_ROWS:
        cause = f" after dropping {description}" if description else ""
        raise OrthostatError(f"The data has {kept or 'no'} rows to fit{cause}. At least {FEWEST_ROWS} are needed.")
    if description:
        warn(f"Dropped {description}.")
    return description


def assemble(encoder: Encoder, rows: Rows[Sample], dropped: str) -> Dataset:
    treatment = encoder.treatment
    arms = max(treatment.count if treatment else 0, 1)

    def tally(sample: Sample) -> tuple[Array, Array, Array]:
        arm = sample.t if arms > 1 else np.zeros(len(sample), int)
        clusters = sample.cluster_counts[0] if sample.cluster is not None else 1
        cells = arm if sample.cluster is None else sample.cluster * arms + arm
        by_cluster = np.bincount(cells, minlength=clusters * arms).reshape(-1, arms)
        return by_cluster.sum(0), by_cluster, np.bincount(arm, sample.weight, arms)

    y = rows.held.y[rows.held.observed]
    if np.ptp(y) == 0:
        raise OrthostatError(f"The outcome {encoder.roles.outcome.label!r} does not vary: it is {y[0]:g} throughout.")
    counts, by_cluster, weights = rows.sum(tally, blocks=False)
    units = (by_cluster > 0).sum(0) if encoder.clusters.levels else counts
    if treatment and treatment.arms is not None and units.min() < 2:
        unit = f"cluster of {next(iter(encoder.clusters.levels))!r}" if counts[units.argmin()] > 1 else "row"
        raise OrthostatError(
            f"The arm {treatment.name} = {treatment.arms[units.argmin()]} has {units.min()} {unit}. "
            "Each arm needs at least 2 for a standard error. Drop it, or merge it with another."
        )
    return Dataset(encoder, rows, int(counts.sum()), dropped, counts, units, weights / weights.sum())


def build(roles: Roles, frame: pd.DataFrame) -> Dataset:
    usable, lost = roles.usable(frame)
    dropped = account_for(lost, int(usable.sum()), roles.missing)
    encoder = Encoder(roles, frame if usable.all() else frame.loc[usable, roles.columns])
    return assemble(encoder, Rows(encoder.encode(Source(frame), usable)), dropped)
