"""Stepwise least squares on boxes: indicators that a few variables each lie on one side of a cut.

A greedy tree never mends a wrong first split. Here each round proposes to split, widen and re-cut every box, and
keeps the set that fits best, so a function that is made of boxes is found with few to spare.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from orthostat.core.features import BINS, Features
from orthostat.core.rows import TINY, Array
from orthostat.numerics.basis import Piece
from orthostat.numerics.residuals import Residuals
from orthostat.targets.learner.stepwise import Stepwise

MOST_SIDES = 5
MOST_BOXES = 50
FEWEST_ROWS = 4
# z^2 that a box must explain, and that each of its sides adds. The best of many boxes of noise explains about this.
BOX_COST = 8.0
SIDE_COST = 4.0
# z^2. A split is proposed if it explains this much alone, and a round must gain this much for another to follow.
PROMISING = 5.0
LEAST_PROGRESS = 8.0
# Shares of their cost that boxes pay in the first rounds, since a weak split may lead to a strong one.
EARLY_DISCOUNTS = (0.4, 0.5, 0.6)
# Cells in which a variable is scanned. The best variable's cut is then placed exactly.
CELLS = 32
# Variables in which the whole sample is split in each round. A box is split in one.
ROOT_SPLITS = 4


class Side(NamedTuple):
    variable: int
    cut: float
    above: bool

    def flipped(self) -> "Side":
        return self._replace(above=not self.above)

    def holds(self, x: Features) -> Array:
        return (x.values[self.variable] > self.cut) == self.above


Sides = tuple[Side, ...]


@dataclass(frozen=True, eq=False)
class Box(Piece):
    sides: Sides

    def __call__(self, x: Features) -> Array:
        return 1.0 * np.all([side.holds(x) for side in self.sides], axis=0)[None]


def _narrowed(box: Sides, side: Side) -> Sides:
    """The box with one more side, which replaces any that faces the same way."""
    others = [old for old in box if (old.variable, old.above) != (side.variable, side.above)]
    return tuple(sorted([*others, side]))


def _split_gains(pull: Array, mass: Array, ridge: float) -> Array:
    """What each cut explains, from the pull and the curvature of cells that are in order along the last axis."""
    pull = pull.cumsum(-1)
    mass = mass.cumsum(-1)
    share = mass / (mass[..., -1:] + TINY)
    return (pull - share * pull[..., -1:]) ** 2 / (mass * (1 - share) + ridge)


class _Search:
    """`boxes` and their `coef` are the fit so far, beside a constant and the unpenalized functions `free`."""

    def __init__(self, x: Features, residuals: Residuals, variables: Sequence[int], free: Sequence[Array]) -> None:
        self.x = x
        self.variables = variables
        self.curvature = residuals.curvature
        self.root = np.sqrt(residuals.curvature)
        self.ridge = FEWEST_ROWS * residuals.curvature.mean()
        self.cells = np.column_stack([x.code(j) * CELLS // BINS + CELLS * i for i, j in enumerate(variables)])
        weighted = np.array([np.ones(len(x)), *(values / (np.abs(values).max() or 1) for values in free)]) * self.root
        values, vectors = np.linalg.eigh(weighted @ weighted.T)
        live = values > 1e-10 * values[-1]
        self.free = (vectors[:, live] / np.sqrt(values[live])).T @ weighted
        fitted = self.free @ residuals.working
        self.response = residuals.working - fitted @ self.free
        # Rows of little curvature can make the response's own length far more than the noise accounts for.
        whole = residuals.noise * len(x)
        self.total = max(whole - fitted @ fitted, 0.01 * whole, 1e-200)
        self.pull = self.response * self.root
        self.noise = self.total / len(x)
        self.boxes: list[Sides] = []
        self.coef = np.zeros(0)
        self._holds: dict[Side, Array] = {}

    def _inside(self, box: Sides) -> Array:
        inside = np.ones(len(self.x), bool)
        for side in box:
            if side not in self._holds:
                self._holds[side] = side.holds(self.x)
            inside &= self._holds[side]
        return inside

    def _cut(self, j: int, rows: Array, pull: Array) -> float:
        """The best cut of these rows in variable j."""
        values, places = np.unique(self.x.values[j, rows], return_inverse=True)
        gains = _split_gains(np.bincount(places, pull), np.bincount(places, self.curvature[rows]), self.ridge)
        best = int((gains[:-1] >= gains[:-1].max() * (1 - 1e-9)).argmax())
        # Off-centre, so that rounding cannot move a point of a regular grid across the cut.
        return values[best] + 0.4993 * (values[best + 1] - values[best])

    def _splits(self, box: Sides, pull: Array, count: int = 1) -> Iterator[Sides]:
        """Both halves of the box, for its best split in each of `count` variables."""
        rows = np.flatnonzero(self._inside(box))
        width = len(self.variables)
        cells = self.cells.take(rows, 0).ravel()
        pull = pull[rows]
        sums = [np.bincount(cells, np.repeat(w, width), width * CELLS) for w in (pull, self.curvature[rows])]
        gains = _split_gains(sums[0].reshape(width, CELLS), sums[1].reshape(width, CELLS), self.ridge).max(1)
        for i in np.argsort(-np.round(gains / (gains.max() or 1), 9), kind="stable")[:count]:
            if gains[i] > PROMISING * self.noise:
                side = Side(self.variables[i], self._cut(self.variables[i], rows, pull), True)
                yield _narrowed(box, side)
                yield _narrowed(box, side.flipped())

    def candidates(self) -> list[Sides]:
        """The present boxes; each with a side cut afresh, dropped or flipped; and a split of every one of those."""
        recut: list[Sides] = []
        parents = list(self.boxes)
        for box, coef in zip(self.boxes, self.coef):
            without_box = self.pull + coef * self.curvature * self._inside(box)
            for side in box:
                wider = tuple(other for other in box if other != side)
                recut += self._splits(wider, without_box)
                parents += [wider, _narrowed(wider, side.flipped())]
        split = list(self._splits((), self.pull, ROOT_SPLITS))
        for parent in dict.fromkeys(parents):
            if 0 < len(parent) < MOST_SIDES:
                split += self._splits(parent, self.pull)
        return [box for box in dict.fromkeys(parents + recut + split) if box]

    def select(self, candidates: list[Sides], start: int, discount: float = 1.0) -> float:
        """Keep the best of the candidates, searching from the first `start`. Returns the criterion, to be minimized."""
        values = np.array([self._inside(box) for box in candidates]).reshape(-1, len(self.x)) * self.root
        shared = values @ self.free.T
        scores = values @ self.response
        table = np.block([[values @ values.T - shared @ shared.T, scores[:, None]], [scores, self.total]])
        costs = np.array([BOX_COST + SIDE_COST * len(box) for box in candidates])
        stepwise = Stepwise(table, discount * costs, len(self.x), least=self.curvature.mean() / 2)
        stepwise.search(start, MOST_BOXES)
        chosen = stepwise.chosen
        self.boxes = [box for box, kept in zip(candidates, chosen) if kept]
        self.coef = stepwise.coef
        self.noise = stepwise.noise
        fitted = self.coef @ values[chosen] - self.coef @ shared[chosen] @ self.free
        self.pull = (self.response - fitted) * self.root
        return stepwise.criterion


def find_boxes(
    x: Features,
    residuals: Residuals,
    output: int,
    variables: Sequence[int],
    free: Sequence[Array],
    start: Sequence[Box],
    rounds: int,
) -> list[Piece]:
    """Boxes in some variables that fit the residuals beside a constant and the functions `free`."""
    search = _Search(x, residuals, variables, free)
    if start:
        search.select([box.sides for box in start], len(start))
    else:
        for discount in EARLY_DISCOUNTS:
            search.select(search.candidates(), len(search.boxes), discount)
    best = np.inf
    for _ in range(rounds):
        criterion = search.select(search.candidates(), len(search.boxes))
        if not search.boxes or criterion > best - LEAST_PROGRESS:
            break
        best = criterion
    return [_piece(box, output) for box in search.boxes]


def _piece(box: Sides, output: int) -> Box:
    variables = tuple(dict.fromkeys(side.variable for side in box))
    return Box("box", output, variables, box, odds=np.exp(-SIDE_COST / 2 * len(box)))
