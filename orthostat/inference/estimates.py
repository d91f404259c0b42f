"""Estimates that know their joint distribution, and can be combined and stacked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from orthostat.core.rows import TINY, Array
from orthostat.errors import OrthostatError
from orthostat.inference.sandwich import Influence, Totals, across_ways
from orthostat.inference.stepdown import allowing_for_few, step_down
from orthostat.inference.tidy import critical_value, gaussian_draws, joint_level, tidy_table, variance_shares


def _cosines(products: Array) -> Array:
    """A matrix of inner products, scaled to a unit diagonal. A vector of length zero is at right angles to the rest."""
    lengths = np.sqrt(np.maximum(np.diag(products), TINY))
    cosines = products / np.outer(lengths, lengths)
    np.fill_diagonal(cosines, 1)
    return cosines


def _products(frame: pd.DataFrame) -> Array:
    values = frame.to_numpy()
    return values.T @ values


def _blank(covariance: Array, unknown: Array) -> Array:
    return np.where(unknown | unknown[:, None], np.nan, covariance)


@dataclass(frozen=True, eq=False)
class Estimates:
    """k estimates, with their k by k covariance and each one's degrees of freedom. What is unknown is NaN.

    Attributes:
        influence: Gives the influence values for each way of clustering, or nothing if all the estimates are unknown.
            Only stacking needs them, so they are worked out on request.
        sharing: How far each pair rests on the same clusters, from 0 to 1: k by k. Stacking works it out.
    """

    index: pd.Index
    estimate: Array
    covariance: Array
    df: Array
    influence: Callable[[], list[Totals]]
    sharing: Array | None = None

    @classmethod
    def of(cls, index: pd.Index, estimate: Array, influence: Influence) -> Self:
        covariance, df = influence.covariance()
        return cls(index, estimate, covariance, df, influence.totals).blanked(np.isnan(estimate))

    @classmethod
    def unknown(cls, index: pd.Index) -> Self:
        """Holds the place in a stack of estimates that could not be made."""
        count = len(index)
        return cls(index, np.full(count, np.nan), np.full((count, count), np.nan), np.ones(count), list)

    @classmethod
    def stack(cls, parts: Sequence["Estimates"], index: pd.Index) -> Self:
        """Estimates from one frame, though perhaps from different rows of it, as one set.

        Each keeps its own standard error. Their correlations come from the clusters that they share, which are matched
        by label. Without clusters, rows are matched by number, so select them from one `Sample`.
        """
        estimate = np.concatenate([part.estimate for part in parts])
        std_error = np.concatenate([part.std_error for part in parts])
        df = np.concatenate([part.df for part in parts])
        ways = _side_by_side(parts)
        if not ways:
            return cls.unknown(index)
        correlation = _cosines(across_ways([_products(way.values) for way in ways]))
        sharing = np.max([_cosines(_products(way.leverage)) for way in ways[:2]], axis=0)
        return cls(index, estimate, correlation * np.outer(std_error, std_error), df, lambda: ways, sharing)

    @property
    def std_error(self) -> Array:
        return np.sqrt(np.maximum(np.diag(self.covariance), 0))

    @property
    def statistic(self) -> Array:
        """The signed t statistic for each being zero."""
        return self.estimate / (self.std_error + TINY)

    def combine(self, matrix: Array, index: pd.Index) -> Self:
        """Linear combinations, one for each row of `matrix`. One that uses an unknown is unknown.

        The degrees of freedom are Satterthwaite's, extended to parts that share clusters and so do not add theirs:

            1 / df = sum over j, k of share_j share_k sharing_jk / sqrt(df_j df_k),

        where share_j is part j's share of the sum of the parts' variances.
        """
        covariance = np.nan_to_num(self.covariance)
        shares = variance_shares(matrix**2 * np.diag(covariance))
        loadings = shares / np.sqrt(self.df)
        products = loadings @ loadings.T if self.sharing is None else loadings @ self.sharing @ loadings.T
        influence = self.influence

        def combined_totals(way: Totals) -> Totals:
            leverage = way.leverage.fillna(0.0)
            return Totals(way.values.fillna(0.0) @ matrix.T, leverage / (leverage.sum() + TINY) @ shares.T)

        uses = matrix != 0
        combined = type(self)(
            index,
            matrix @ np.nan_to_num(self.estimate),
            _blank(matrix @ covariance @ matrix.T, uses @ np.isnan(self.std_error)),
            np.minimum(1 / np.diag(products), self.df.max()),
            lambda: list(map(combined_totals, influence())),
            None if self.sharing is None else _cosines(products),
        )
        return combined.blanked(uses @ np.isnan(self.estimate))

    def take(self, positions: Array, index: pd.Index) -> Self:
        influence = self.influence
        pairs = np.ix_(positions, positions)
        return type(self)(
            index,
            self.estimate[positions],
            self.covariance[pairs],
            self.df[positions],
            lambda: [Totals(way.values.iloc[:, positions], way.leverage.iloc[:, positions]) for way in influence()],
            None if self.sharing is None else self.sharing[pairs],
        )

    def mean(self) -> Self:
        count = len(self.index)
        return self.combine(np.full((1, count), 1 / count), pd.Index(["mean"]))

    def relabelled(self, index: pd.Index) -> Self:
        return replace(self, index=index)

    def blanked(self, unknown: Array) -> Self:
        estimate = np.where(unknown, np.nan, self.estimate)
        covariance = _blank(self.covariance, unknown)
        return replace(self, estimate=estimate, covariance=covariance, df=np.where(unknown, 1, self.df))

    def _standardized_draws(self) -> Array:
        return gaussian_draws(np.nan_to_num(self.covariance)) / np.where(self.std_error > 0, self.std_error, np.inf)

    def tidy(self, level: float = 0.95, joint: bool = False) -> pd.DataFrame:
        """With `joint`, the intervals hold all together."""
        critical = critical_value(level, self.df)
        if joint:
            wider = joint_level(self._standardized_draws(), level)
            critical = critical_value(max(level, wider), self.df)
        return tidy_table(self.index, self.estimate, self.std_error, self.df, critical)

    def adjusted_p_values(self, p_values: Array | None = None) -> Array:
        """Romano and Wolf's step-down, on draws from the estimates' joint normal distribution.

        Any of `p_values` that is not the estimate's own comes from another test, whose ties to the rest are not known.
        It counts as independent of them, which for two-sided tests errs on the safe side (Sidak).
        """
        own = self.tidy()["p_value"].to_numpy()
        given = own if p_values is None else p_values
        is_own = given == own
        tested = np.isfinite(given) & (self.std_error != 0)
        if tested.sum() < 2:
            return given
        allowed, correlation = allowing_for_few(own, _cosines(np.nan_to_num(self.covariance)), self.df)
        correlation = correlation * np.outer(is_own, is_own)
        np.fill_diagonal(correlation, 1)
        return step_down(np.where(is_own, allowed, given), correlation, tested)


def _side_by_side(parts: Sequence[Estimates]) -> list[Totals]:
    """The parts' influence values on all of their clusters. They are zero for an estimate with no standard error."""
    influences = [part.influence() for part in parts]
    clusterings = {tuple(tuple(way.values.index.names) for way in ways) for ways in influences if ways}
    if len(clusterings) > 1:
        raise OrthostatError("These estimates are clustered in different ways, so they have no joint covariance.")
    present = np.repeat([bool(ways) for ways in influences], [len(part.index) for part in parts])
    known = np.concatenate([np.isfinite(part.std_error) for part in parts])

    def joined(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
        frame = pd.concat(frames, axis=1, sort=False).set_axis(np.flatnonzero(present), axis=1)
        return frame.loc[:, known[present]].reindex(columns=range(len(known))).fillna(0.0)

    return [
        Totals(joined([way.values for way in ways]), joined([way.leverage for way in ways]))
        for ways in zip(*filter(None, influences))
    ]
