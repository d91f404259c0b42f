"""What a target class is, and what fitting one gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from orthostat.core.features import Features, Problem
from orthostat.core.rows import Array, Rows, blockwise
from orthostat.errors import OrthostatError
from orthostat.numerics.basis import Basis
from orthostat.numerics.newton import constant

LARGEST_GRAM = 6000


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    """A fitted function. `note` says how it was tuned, and `weights` which classes it draws on."""

    note: str = field(default="", kw_only=True)
    weights: dict[str, float] = field(default_factory=dict, kw_only=True)

    @abstractmethod
    def evaluate(self, x: Features) -> Array:
        """The n by k outputs."""

    def __call__(self, x: Features) -> Array:
        return np.concatenate(list(blockwise(self.evaluate, x)))


@dataclass(frozen=True, eq=False)
class Response:
    """How coefficients answer to noise: they move by `smoother` times the score. `bias` is the mean squared
    bias that shrinkage leaves, as a matrix."""

    smoother: Array
    bias: Array | float = 0.0


@dataclass(frozen=True, eq=False)
class Expansion(Predictor):
    """A linear combination of a basis. `respond` is called only when intervals are wanted. `shrunk` is the
    slopes' effective number, where they were shrunk."""

    basis: Basis
    coef: Array
    respond: Callable[[], Response] | None = None
    shrunk: float | None = None

    def evaluate(self, x: Features) -> Array:
        return self.basis.predict(self.coef, x)

    @property
    def dimension(self) -> float:
        """Degrees of freedom used."""
        return float(np.count_nonzero(self.coef)) if self.shrunk is None else self.basis.outputs + self.shrunk

    @cached_property
    def response(self) -> Response:
        assert self.respond is not None
        return self.respond()


@dataclass(frozen=True, eq=False)
class Blend(Predictor):
    """A weighted sum of predictors. In an aggregate, `classes` says where each came from."""

    members: Sequence[Predictor]
    shares: Sequence[float]
    classes: Sequence["Target"] = ()

    def evaluate(self, x: Features) -> Array:
        return np.sum([share * member.evaluate(x) for member, share in zip(self.members, self.shares)], axis=0)


@dataclass(frozen=True, eq=False)
class Columns(Predictor):
    """One predictor for each output."""

    members: Sequence[Predictor]

    def evaluate(self, x: Features) -> Array:
        return np.hstack([member.evaluate(x) for member in self.members])


def split(rows: Rows[Problem]) -> list[Rows[Problem]]:
    """Independent problems: one per output where the risk allows it."""
    risk, varying = rows.held.risk, rows.held.varying
    if not risk.separable or risk.outputs == 1:
        return [rows]

    def column(j: int) -> Rows[Problem]:
        return rows.map(lambda problem: replace(problem, risk=problem.risk.column(j), constants=int(j not in varying)))

    return [column(j) for j in range(risk.outputs)]


def parts(predictor: Predictor) -> Sequence[Predictor]:
    """The fits of `split`'s problems."""
    return predictor.members if isinstance(predictor, Columns) else [predictor]


class Target(ABC):
    """A class of functions, with a way to fit it to any risk.

    Attributes:
        name: How results refer to the class.
        parametric: Whether its coefficients are results in their own right.
        additive: Whether it can be fitted from sums over partitions of the rows.
    """

    name: str
    parametric = False
    additive = False

    @abstractmethod
    def _fit(self, rows: Rows[Problem], seed: int) -> Predictor: ...

    def fit(self, rows: Rows[Problem], seed: int = 0) -> Predictor:
        fits = [self._fit(part, seed) if self._applies(part.held) else _flat(part.held) for part in split(rows)]
        return fits[0] if len(fits) == 1 else Columns(fits)

    def _applies(self, problem: Problem) -> bool:
        return self.additive or (problem.x.width > 0 and len(problem.varying) > 0)


def _flat(problem: Problem) -> Predictor:
    return Expansion(Basis(problem.risk.outputs), constant(problem), note="a constant")


def require_gram(basis: Basis, name: str) -> None:
    if basis.size > LARGEST_GRAM:
        raise OrthostatError(
            f"The {name} class would need {basis.size:,} coefficients, and the limit is {LARGEST_GRAM:,}. "
            "Use fewer terms, or the default class, which screens them."
        )
