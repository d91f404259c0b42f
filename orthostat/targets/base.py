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
from orthostat.targets.complexity import Complexity, from_capacity, from_learning_curve, from_spectrum

# The most coefficients in one fit. Their Gram matrix takes about 300 MB.
LARGEST_GRAM = 6000


@dataclass(frozen=True, eq=False)
class Predictor(ABC):
    """A fitted function. A subclass gives `evaluate`.

    Attributes:
        note: How it was tuned, in words.
        weights: If it draws on several classes, the share of each.
    """

    note: str = field(default="", kw_only=True)
    weights: dict[str, float] | None = field(default=None, kw_only=True)

    @abstractmethod
    def evaluate(self, x: Features) -> Array:
        """The n by k outputs."""

    def __call__(self, x: Features) -> Array:
        return np.concatenate(list(blockwise(self.evaluate, x)))

    def as_expansion(self) -> "Expansion | None":
        """The linear combination of a basis that this fit is, or is built on, if there is one."""
        return None

    def squared_error(self, x: Features, of_expansion: Array) -> Array:
        """The fit's mean squared error, n by k, given that of the expansion on which it is built."""
        return of_expansion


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

    def as_expansion(self) -> "Expansion":
        return self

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
    risk = rows.held.risk
    varying = rows.held.varying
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

    A subclass gives `name` and `minimize`. The rest of the package learns what a class can do from the attributes
    and methods here, and never from its type or name.

    Attributes:
        name: How results refer to the class.
        parametric: Its fits are `Expansion`s of a line in each term, whose coefficients are results in themselves.
        unpenalized: It is parametric and minimizes the risk exactly, so the sandwich is its whole error.
        selects: It is parametric and drops terms, so inference is for debiased coefficients.
        varies: Its fits can depend on the features.
        estimates_bias: Its fits adapt to any shape and measure their own bias, so intervals need no second fit.
        distributable: It can be fitted from sums over partitions of the rows, and so on a Dask DataFrame.
        shares_arms: As a learner of each arm's outcome, it fits one baseline plus each arm's difference.
            Otherwise each arm is fitted alone.
        fits_means: As a learner, it can fit the mean of any number.
        fits_probabilities: As a learner, it can minimize the log loss. Otherwise a probability is fitted by
            least squares.
        releases_gil: It works in compiled code even on few rows, so threads always help.
    """

    name: str
    parametric = False
    unpenalized = False
    selects = False
    varies = True
    estimates_bias = False
    distributable = False
    shares_arms = True
    fits_means = True
    fits_probabilities = True
    releases_gil = False

    @abstractmethod
    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        """The member of the class with the least risk, for one of `split`'s problems."""

    def fit(self, rows: Rows[Problem], seed: int = 0) -> Predictor:
        """Minimize each independent part of the risk."""
        fits = [self.minimize(part, seed) if self._applies(part.held) else _flat(part.held) for part in split(rows)]
        return fits[0] if len(fits) == 1 else Columns(fits)

    @property
    def description(self) -> str:
        """What a methods paragraph calls the class, as a learner."""
        return self.name

    def lenient(self) -> "Target":
        """The class for uses where only predictions matter, so that the minimizer need not be unique."""
        return self

    def require_weights(self) -> None:  # noqa: B027
        """Raise if the class cannot weigh rows unequally."""

    def complexity(self, predictor: Predictor, rows: Rows[Problem], seed: int) -> Complexity:
        """The size of the class, as `predictor` was fitted from it to one of `split`'s problems."""
        expansion = predictor.as_expansion()
        if expansion is None:
            return from_learning_curve(self, predictor, rows, seed)
        if expansion.shrunk is not None:
            return from_spectrum(expansion, rows)
        return from_capacity(expansion.dimension, expansion.basis.size, "dimension", rows.size)

    def _applies(self, problem: Problem) -> bool:
        """Whether to call `minimize`. With nothing to vary, a constant is fitted to the rows in memory instead."""
        return self.distributable or (problem.x.width > 0 and len(problem.varying) > 0)


def _flat(problem: Problem) -> Predictor:
    return Expansion(Basis(problem.risk.outputs), constant(problem), note="a constant")


def require_gram(basis: Basis, name: str) -> None:
    if basis.size > LARGEST_GRAM:
        raise OrthostatError(
            f"The {name} class would need {basis.size:,} coefficients, and the limit is {LARGEST_GRAM:,}. "
            "Use fewer terms, or the default class, which screens them."
        )
