"""Choose the columns that minimize  residual sum of squares / noise + the sum of the chosen columns' costs."""

import numpy as np

from orthostat.core.rows import TINY, Array

# z^2. A move must gain this much, which ends the search.
LEAST_GAIN = 0.5
# Degrees of freedom that a column uses up, having been chosen from many. Without this, chance fits would feed on
# their own low estimate of the noise.
FREEDOM_PER_COLUMN = 4
# The least share of the response's variance that is taken for noise, so that an exact fit ends the search too.
LEAST_NOISE = 1e-4


class Stepwise:
    """Least squares by the sweep operator, on the cross products of p columns and, last, the response.

    For a chosen column the table's last row holds the coefficient, and its diagonal minus the inverse Gram matrix's.
    For any other they hold the score and the sum of squares, both given the chosen columns.

    Args:
        table: Cross products, p + 1 by p + 1.
        costs: What each column must explain, in z^2.
        rows: The number of rows.
        least: The smallest sum of squares that counts as new.
    """

    def __init__(self, table: Array, costs: Array, rows: int, least: float) -> None:
        self.table = table
        self.costs = costs
        self.rows = rows
        self.least = least
        self.chosen = np.zeros(len(costs), bool)
        self.floor = LEAST_NOISE * table[-1, -1] + TINY

    @property
    def left(self) -> float:
        """The residual sum of squares."""
        return max(self.table[-1, -1], self.floor)

    @property
    def noise(self) -> float:
        return self.left / max(self.rows - FREEDOM_PER_COLUMN * self.chosen.sum(), self.rows / 4)

    @property
    def coef(self) -> Array:
        return self.table[-1, :-1][self.chosen]

    @property
    def criterion(self) -> float:
        return self.rows * np.log(self.left) + self.costs[self.chosen].sum()

    def toggle(self, column: int) -> None:
        """Add a column, or take it out."""
        pivot = self.table[column, column]
        row = self.table[column].copy()
        self.table -= np.outer(row, row / pivot)
        self.table[column] = self.table[:, column] = row / abs(pivot)
        self.table[column, column] = -1 / pivot
        self.chosen[column] = not self.chosen[column]

    def _adding(self, scores: Array, squares: Array) -> Array:
        """The gain from adding each column."""
        gains = scores**2 / np.maximum(squares, self.least) / self.noise - self.costs
        return np.where(~self.chosen & (squares > self.least), gains, -np.inf)

    def _move(self, most: int) -> list[int]:
        """The columns to toggle next: the best to drop, or else to add, or else to swap."""
        squares = self.table.diagonal()[:-1]
        scores = self.table[-1, :-1]
        inside = np.flatnonzero(self.chosen)
        dropping = self.costs[inside] + scores[inside] ** 2 / squares[inside] / self.noise
        if dropping.max(initial=0) > 0:
            return [inside[dropping.argmax()]]
        adding = self._adding(scores, squares)
        if len(inside) < most and adding.max(initial=0) > LEAST_GAIN:
            return [_first_best(adding)]
        cross = self.table[inside, :-1]
        ratio = cross / squares[inside, None]
        swapping = dropping[:, None] + self._adding(scores - ratio * scores[inside, None], squares - ratio * cross)
        if swapping.max(initial=0) > LEAST_GAIN:
            dropped, added = divmod(_first_best(swapping.ravel()), len(scores))
            return [inside[dropped], added]
        return []

    def search(self, start: int, most: int) -> None:
        """From the first `start` columns, move until nothing gains. At most `most` are chosen."""
        for column in range(start):
            if self.table[column, column] > self.least:
                self.toggle(column)
        for _ in range(4 * most):
            move = self._move(most)
            if not move:
                return
            for column in move:
                self.toggle(column)


def _first_best(gains: Array) -> int:
    """Rounding would otherwise break ties between equivalent columns, so that units changed the fit."""
    return int((gains >= gains.max() - 1e-6 * abs(gains.max())).argmax())
