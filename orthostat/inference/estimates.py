"""Estimates that know their joint distribution, and can be combined and stacked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.rows import Array
from orthostat.errors import OrthostatError
from orthostat.inference.sandwich import TINY, Influence, across_ways
from orthostat.inference.tidy import critical_value, gaussian_draws, joint_level, satterthwaite, tidy_table


@dataclass(frozen=True, eq=False)
class Estimates:
    """k estimates, with their k by k covariance and each one's degrees of freedom. An unknown one is NaN.

    Attributes:
        influence: Gives the influence values, clusters by k, for each way of clustering. Only stacking needs them,
            so they are worked out on request.
    """

    index: pd.Index
    estimate: Array
    covariance: Array
    df: Array
    influence: Callable[[], list[pd.DataFrame]]

    @classmethod
    def of(cls, index: pd.Index, estimate: Array, influence: Influence) -> Self:
        covariance, df = influence.covariance()
        return cls(index, estimate, covariance, df, influence.totals)

    @classmethod
    def stack(cls, parts: Sequence["Estimates"], index: pd.Index) -> Self:
        """Estimates from the same data, though perhaps from different rows of it, as one set.

        Each keeps its own standard error. Their correlations come from the clusters that they share.
        """
        influences = [part.influence() for part in parts]
        if len({tuple(tuple(way.index.names) for way in ways) for ways in influences}) > 1:
            raise OrthostatError("These estimates are clustered in different ways, so they have no joint covariance.")
        ways = [pd.concat(frames, axis=1, ignore_index=True).fillna(0.0) for frames in zip(*influences)]
        joint = across_ways([way.to_numpy().T @ way.to_numpy() for way in ways])
        scale = np.concatenate([part.std_error for part in parts]) / np.sqrt(np.maximum(np.diag(joint), TINY))
        estimate = np.concatenate([part.estimate for part in parts])
        df = np.concatenate([part.df for part in parts])
        return cls(index, estimate, joint * scale * scale[:, None], df, lambda: ways)

    @property
    def std_error(self) -> Array:
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    def combine(self, matrix: Array, index: pd.Index) -> Self:
        """Linear combinations, one for each row of `matrix`, with Satterthwaite's degrees of freedom."""
        covariance = np.nan_to_num(self.covariance)
        influence = self.influence
        combined = type(self)(
            index,
            matrix @ np.nan_to_num(self.estimate),
            matrix @ covariance @ matrix.T,
            satterthwaite(matrix**2 * np.diag(covariance), self.df),
            lambda: [pd.DataFrame(way.to_numpy() @ matrix.T, way.index) for way in influence()],
        )
        return combined.blanked((matrix != 0) @ np.isnan(self.estimate))

    def take(self, positions: Array, index: pd.Index) -> Self:
        influence = self.influence
        return type(self)(
            index,
            self.estimate[positions],
            self.covariance[np.ix_(positions, positions)],
            self.df[positions],
            lambda: [way.iloc[:, positions] for way in influence()],
        )

    def blanked(self, unknown: Array) -> Self:
        mask = np.where(unknown, np.nan, 1.0)
        covariance = self.covariance * np.outer(mask, mask)
        return replace(self, estimate=self.estimate * mask, covariance=covariance, df=np.where(unknown, 1, self.df))

    def _standardized_draws(self) -> Array:
        return gaussian_draws(np.nan_to_num(self.covariance)) / np.where(self.std_error > 0, self.std_error, np.inf)

    def tidy(self, level: float = 0.95, joint: bool = False) -> pd.DataFrame:
        """With `joint`, the intervals hold all together."""
        critical = critical_value(level, self.df)
        if joint:
            wider = joint_level(self._standardized_draws(), level)
            critical = critical_value(max(level, wider), self.df)
        return tidy_table(self.index, self.estimate, self.std_error, self.df, critical)

    def adjusted_p_values(self) -> Array:
        """Romano and Wolf's step-down, on draws from the estimates' joint normal distribution."""
        p_values = self.tidy()["p_value"].to_numpy()
        order = np.argsort(p_values)
        # At each step, the largest statistic among the hypotheses that are no more significant.
        draws = np.abs(self._standardized_draws())[:, order]
        largest = np.maximum.accumulate(draws[:, ::-1], axis=1)[:, ::-1]
        simulated = (largest >= -special.ndtri(p_values[order] / 2)).mean(0)
        adjusted = np.empty(len(order))
        adjusted[order] = np.maximum.accumulate(np.maximum(simulated, p_values[order]))
        return adjusted
