"""Which clusters there are, and which way of clustering the folds should follow."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from orthostat.core.rows import Array
from orthostat.data.columns import distinct
from orthostat.data.roles import Roles
from orthostat.data.sample import Clustering
from orthostat.errors import OrthostatError

FEWEST_CLUSTERS = 4


def between_share(values: Array, codes: Array) -> float:
    """The share of the variance that lies between groups, beyond what chance would put there."""
    sizes = np.bincount(codes)
    centred = values - values.mean()
    within = centred @ centred - (np.bincount(codes, centred) ** 2 / np.maximum(sizes, 1)).sum()
    spare = len(values) - np.count_nonzero(sizes)
    return 1 - within / spare / values.var(ddof=1) if spare and values.std() else 0.0


class Clusters:
    """`levels` has each way's clusters, the folds' way first.

    Held-out rows are new only if whatever is constant within a cluster is new too. So folds follow the way within
    which the treatment, or else a modifier, is constant. If both ways have such a modifier they are `crossed`.
    """

    def __init__(self, roles: Roles, frame: pd.DataFrame, known: Sequence[pd.Index], rows: int) -> None:
        levels = dict(zip(roles.cluster, known or [distinct(frame[name]) for name in roles.cluster]))
        for name, values in levels.items():
            if len(values) < FEWEST_CLUSTERS:
                raise OrthostatError(
                    f"{name!r} has {len(values)} clusters. Standard errors need at least {FEWEST_CLUSTERS}."
                )
        # Clusters of one row each are no clusters.
        self.levels = {name: values.rename(name) for name, values in levels.items() if len(values) < rows}
        self.crossed = False
        # Where the clusters were not the user's choice, any other column by which treatment seems to be assigned.
        self.coarser: str | None = None

    def orient(self, frame: pd.DataFrame, treatment: Array, columns: list[Array], modifiers: int) -> None:
        if len(self.levels) < 2:
            return
        codes = {name: levels.get_indexer(frame[name]) for name, levels in self.levels.items()}
        coarse, fine = sorted(codes, key=lambda name: len(self.levels[name]))
        nested = pd.Series(codes[coarse]).groupby(codes[fine]).nunique().max() == 1
        holds = {
            name: [between_share(column, code) > 0.5 for column in (treatment, *columns)]
            for name, code in codes.items()
        }
        priority = {name: (held[0], any(held[1 : 1 + modifiers]), any(held)) for name, held in holds.items()}
        first, second = (fine, coarse) if not nested and priority[fine] > priority[coarse] else (coarse, fine)
        self.levels = {name: self.levels[name] for name in (first, second)}
        self.crossed = not nested and priority[second][1]

    def encode(self, frame: pd.DataFrame) -> Clustering | None:
        if not self.levels:
            return None
        codes = {name: levels.get_indexer(frame[name]) for name, levels in self.levels.items()}
        if len(codes) == 1:
            return Clustering(np.column_stack(list(codes.values())), tuple(self.levels.values()))
        names = sorted(codes)
        levels = [self.levels[name] for name in names]
        shape = [len(values) for values in levels]
        cells, both = np.unique(np.ravel_multi_index([codes[name] for name in names], shape), return_inverse=True)
        pairs = pd.MultiIndex(levels, np.unravel_index(cells, shape), names=names, verify_integrity=False)
        return Clustering(np.column_stack([*codes.values(), both]), (*self.levels.values(), pairs))

    def require_uncrossed(self, method: str) -> None:
        if self.crossed:
            raise OrthostatError(
                f"`{method}` needs held-out rows, but each way of clustering has a modifier that is constant within "
                "it, so no rows are wholly new. Make one way's modifiers controls, or use `blp` and `gate`."
            )
