"""A dataset: the encoder, the encoded rows, and counts of what was kept and lost."""

from dataclasses import dataclass
from functools import partial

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
    """The data as a fit sees them. Without arms, all the rows count as one.

    Attributes:
        dropped: Describes the rows lost to missing values. It is empty if there are none.
        counts: Each arm's rows.
        units: Each arm's clusters, or its rows where there are none.
        shares: Each arm's weighted share.
    """

    encoder: Encoder
    rows: Rows[Sample]
    nobs: int
    dropped: str
    counts: Array
    units: Array
    shares: Array
    # The column that names each row, where a row sums up several of the data's.
    unit: str = ""

    @property
    def roles(self) -> Roles:
        return self.encoder.roles

    @property
    def treatment(self) -> Treatment:
        """For callers that know that there is one."""
        assert self.encoder.treatment is not None
        return self.encoder.treatment

    @property
    def arms(self) -> int:
        return self.encoder.treatment.count if self.encoder.treatment else 0


def account_for(lost: pd.Series, kept: int, missing: str) -> str:
    """Warn of dropped rows, and describe them. The last entry of `lost` is their total."""
    description = ""
    if total := lost.iloc[-1]:
        by_column = ", ".join(f"{name}: {count:,}" for name, count in lost.iloc[:-1].items() if count)
        description = f"{total:,} rows with missing values ({by_column})"
    if description and missing == "raise":
        raise OrthostatError(f'The data has {description}. Fill them, or use missing="drop" or missing="keep".')
    if kept < FEWEST_ROWS:
        cause = f" after dropping {description}" if description else ""
        raise OrthostatError(f"The data has {kept or 'no'} rows to fit{cause}. At least {FEWEST_ROWS} are needed.")
    if description:
        warn(f"Dropped {description}.")
    return description


def _tally(arms: int, sample: Sample) -> tuple[Array, Array]:
    """The number of rows, clusters by arms, and each arm's weight. Without clusters, all the rows count as one."""
    arm = sample.t if arms > 1 else np.zeros(len(sample), int)
    weights = np.bincount(arm, sample.weight, arms)
    if sample.cluster is None:
        return np.bincount(arm, minlength=arms)[None], weights
    cells = sample.cluster * arms + arm
    return np.bincount(cells, minlength=sample.cluster_counts[0] * arms).reshape(-1, arms), weights


def _require_varying_outcome(roles: Roles, sample: Sample) -> None:
    y = sample.y[sample.observed]
    if np.ptp(y) == 0:
        raise OrthostatError(f"The outcome {roles.outcome.label!r} does not vary: it is {y[0]:g} throughout.")


def _require_two_in_each_arm(encoder: Encoder, counts: Array, units: Array) -> None:
    treatment = encoder.treatment
    smallest = units.argmin()
    if treatment is None or treatment.arms is None or units[smallest] >= 2:
        return
    unit = f"cluster of {next(iter(encoder.clusters.levels))!r}" if counts[smallest] > 1 else "row"
    raise OrthostatError(
        f"The arm {treatment.name} = {treatment.arms[smallest]} has {units[smallest]} {unit}. "
        "Each arm needs at least 2 for a standard error. Drop it, or merge it with another."
    )


def assemble(encoder: Encoder, rows: Rows[Sample], dropped: str) -> Dataset:
    _require_varying_outcome(encoder.roles, rows.held)
    arms = encoder.treatment.count if encoder.treatment else 0
    by_cluster, weights = rows.sum(partial(_tally, max(arms, 1)), blocks=False)
    counts = by_cluster.sum(0)
    units = np.count_nonzero(by_cluster, axis=0) if encoder.clusters.levels else counts
    _require_two_in_each_arm(encoder, counts, units)
    return Dataset(encoder, rows, int(counts.sum()), dropped, counts, units, weights / weights.sum())


def build(roles: Roles, frame: pd.DataFrame) -> Dataset:
    usable, lost = roles.usable(frame)
    dropped = account_for(lost, int(usable.sum()), roles.missing)
    encoder = Encoder(roles, frame if usable.all() else frame.loc[usable, roles.columns])
    return assemble(encoder, Rows(encoder.encode(Source(frame), usable)), dropped)
