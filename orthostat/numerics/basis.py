"""Pieces of a basis: small groups of functions that enter or leave a fit together."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from orthostat.core.features import Column, Features
from orthostat.core.rows import Array


@dataclass(frozen=True, eq=False)
class Piece(ABC):
    """Functions of `variables` that add to one `output`.

    `spectrum` is each function's relative prior variance. `odds` scales the prior chance that the piece matters,
    relative to others of its `kind`.
    """

    kind: str
    output: int
    variables: tuple[int, ...]
    spectrum: Array = field(default_factory=lambda: np.ones(1), kw_only=True)
    odds: float = field(default=1.0, kw_only=True)

    @abstractmethod
    def __call__(self, x: Features) -> Array:
        """A row of values per function."""

    def combine(self, coef: Array, x: Features) -> Array:
        """The functions' weighted sum at each row. Some pieces find it without their separate values."""
        return coef @ self(x)

    def shape_variance(self, x: Features) -> Array | float:
        """The variance of the piece itself, where its shape was estimated."""
        return 0.0


class Intercept(Piece):
    """The constant 1."""

    def __call__(self, x: Features) -> Array:
        return np.ones((1, len(x)))


class Line(Piece):
    """One variable, standardized."""

    def __call__(self, x: Features) -> Array:
        return x.standardized(self.variables[0])[None]


class BoundedLine(Piece):
    """A line that levels off a little outside the training range."""

    def __call__(self, x: Features) -> Array:
        column = x.columns[self.variables[0]]
        values = np.clip(x.values[self.variables[0]], column.low - column.sd, column.high + column.sd)
        return ((values - column.mean) / column.sd)[None]


@dataclass(frozen=True, eq=False)
class Curves(Piece):
    """Functions of one variable, tabulated by rank."""

    table: Array

    def __call__(self, x: Features) -> Array:
        return self.table.take(x.code(self.variables[0]), 1)

    def combine(self, coef: Array, x: Features) -> Array:
        return (coef @ self.table)[x.code(self.variables[0])]


@dataclass(frozen=True, eq=False)
class Products(Piece):
    """Function by function, the product of one table per variable."""

    tables: tuple[Array, ...]

    def __call__(self, x: Features) -> Array:
        return np.prod([table.take(x.code(j), 1) for j, table in zip(self.variables, self.tables)], axis=0)


@dataclass(frozen=True, eq=False)
class Link(Piece):
    """Functions of an index, such as a weighted sum of the variables, tabulated by the index's rank."""

    index: Callable[[Features], Array]
    column: Column
    table: Array

    def __call__(self, x: Features) -> Array:
        return self.table.take(self.column.code(self.index(x)), 1)


class Basis:
    """An intercept for each output, then the pieces.

    Attributes:
        outputs: The number of outputs, k.
        pieces: Those given, without the intercepts. `all_pieces` starts with the intercepts.
        size: The number of functions, and so of coefficients.
        slices: Which functions belong to each of `all_pieces`.
        output: The output that each function adds to.
    """

    def __init__(self, outputs: int, pieces: Iterable[Piece] = ()) -> None:
        self.outputs = outputs
        self.pieces = [piece for piece in pieces if len(piece.spectrum)]
        self.all_pieces = [Intercept("constant", j, ()) for j in range(outputs)] + self.pieces
        sizes = [len(piece.spectrum) for piece in self.all_pieces]
        self.size = sum(sizes)
        self.slices = [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes))]
        self.output = np.repeat([piece.output for piece in self.all_pieces], sizes)

    @cached_property
    def routing(self) -> Array:
        """A 0/1 matrix from functions to outputs."""
        return np.eye(self.outputs)[self.output]

    def __call__(self, x: Features) -> Array:
        """The functions' values, `size` by n."""
        values = np.empty((self.size, len(x)))
        for piece, rows in zip(self.all_pieces, self.slices):
            values[rows] = piece(x)
        return values

    def combine(self, coef: Array, values: Array) -> Array:
        """The n by k outputs, from the basis's values."""
        return ((self.routing.T * coef) @ values).T

    def predict(self, coef: Array, x: Features) -> Array:
        """The n by k outputs, without holding every function's values at once."""
        outputs = np.zeros((self.outputs, len(x)))
        for piece, rows in zip(self.all_pieces, self.slices):
            if coef[rows].any():
                outputs[piece.output] += piece.combine(coef[rows], x)
        return outputs.T

    def carry(self, source: "Basis", values: Array, default: float = 0.0) -> Array:
        """Move one number per function of `source` to this basis. Pieces that it lacks get `default`."""
        known = dict(zip(source.pieces, source.slices[source.outputs :]))
        carried = np.full(self.size, default)
        carried[: self.outputs] = values[: self.outputs]
        for piece, rows in zip(self.pieces, self.slices[self.outputs :]):
            if piece in known:
                carried[rows] = values[known[piece]]
        return carried
