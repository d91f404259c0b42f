"""An empirical risk with its nuisances plugged in: all that a target class needs to know of a loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from orthostat.core.rows import TINY, Array, Record

# Added to a Bernoulli variance that is divided by.
LEAST_VARIANCE = 1e-6


class Shape(ABC):
    """A convex function of an index and a response, with its derivatives in the index.

    `quadratic` says that the curvature is constant, so that one Newton step reaches the minimum.
    """

    quadratic = False

    @abstractmethod
    def value(self, index: Array, response: Array) -> Array: ...

    @abstractmethod
    def slope(self, index: Array, response: Array) -> Array: ...

    @abstractmethod
    def curvature(self, index: Array, response: Array) -> Array: ...

    def link(self, mean: Array) -> Array:
        """The index that predicts this mean response."""
        return mean

    def mean(self, index: Array) -> Array:
        """The mean response that this index predicts."""
        return index

    def relaxations(self) -> list["Shape"]:
        """Shapes whose minimizers lead to this one's, each easy from the last."""
        return [self]


class Square(Shape):
    """(index - response)^2"""

    quadratic = True

    def value(self, index: Array, response: Array) -> Array:
        return (index - response) ** 2

    def slope(self, index: Array, response: Array) -> Array:
        return 2 * (index - response)

    def curvature(self, index: Array, response: Array) -> Array:
        return np.full(index.shape, 2.0)


class Logistic(Shape):
    """log(1 + exp(index)) - response * index: the log loss of the probability expit(index)."""

    def value(self, index: Array, response: Array) -> Array:
        return np.maximum(index, 0) + np.log1p(np.exp(-np.abs(index))) - response * index

    def slope(self, index: Array, response: Array) -> Array:
        return expit(index) - response

    def curvature(self, index: Array, response: Array) -> Array:
        tail = np.exp(-np.abs(index))
        return tail / (1 + tail) ** 2

    def link(self, mean: Array) -> Array:
        mean = np.clip(mean, 1e-12, 1 - 1e-12)
        return np.log(mean / (1 - mean))

    def mean(self, index: Array) -> Array:
        return expit(index)


class Gamma(Shape):
    """response * exp(-index) + index, which fits the log of a positive mean. Curvature is its expected value."""

    def value(self, index: Array, response: Array) -> Array:
        return response * np.exp(-index) + index

    def slope(self, index: Array, response: Array) -> Array:
        return 1 - response * np.exp(-index)

    def curvature(self, index: Array, response: Array) -> Array:
        return np.ones(index.shape)

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def mean(self, index: Array) -> Array:
        return np.exp(index)


@dataclass(frozen=True)
class Power(Shape):
    """|r|^p / (p (p - 1)) for the residual r in units of `scale`, which keeps high powers finite.

    `rounding` replaces |r| by sqrt(r^2 + rounding^2). `bandwidth` leaves the loss alone and averages the
    curvature over a window: below p = 2 the raw curvature is unbounded at zero.
    """

    p: float
    scale: float = 1.0
    rounding: float = 0.0
    bandwidth: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "quadratic", self.p == 2)

    def _residual(self, index: Array, response: Array) -> tuple[Array, Array]:
        """The scaled residual, and its rounded square."""
        residual = (index - response) / self.scale
        return residual, residual**2 + max(self.rounding**2, TINY)

    def value(self, index: Array, response: Array) -> Array:
        _, square = self._residual(index, response)
        return square ** (self.p / 2) / (self.p * (self.p - 1))

    def slope(self, index: Array, response: Array) -> Array:
        residual, square = self._residual(index, response)
        return residual * square ** (self.p / 2 - 1) / ((self.p - 1) * self.scale)

    def curvature(self, index: Array, response: Array) -> Array:
        if self.bandwidth:
            window = self.bandwidth * self.scale
            return (self.slope(index + window, response) - self.slope(index - window, response)) / (2 * window)
        residual, square = self._residual(index, response)
        return square ** (self.p / 2 - 1) * (1 + (self.p - 2) * residual**2 / square) / ((self.p - 1) * self.scale**2)

    def relaxations(self) -> list[Shape]:
        if self.p < 2:
            # The last rounding changes the loss by at most 1e-10. Nearer to p = 1, the way there needs shorter steps.
            roundings = np.geomspace(0.1, 10 ** (-10 / self.p), round(10 / self.p**3) + 1)
            return [Power(2, self.scale), *(Power(self.p, self.scale, rounding) for rounding in roundings)]
        return [*(Power(p, self.scale) for p in (2, 6, 18) if p < self.p), self]


SQUARE = Square()
LOGISTIC = Logistic()
GAMMA = Gamma()


@dataclass(frozen=True, eq=False)
class Risk(Record):
    """Row i's loss at t, a vector of k outputs, is

        sum_j weight_ij * shape((loading_i t)_j + offset_ij, response_ij) + <linear_i, t>

    Without a `loading` each output has its own response. With one, they share a single index. The methods take
    every row's outputs at once, as an n by k array `t`.

    Attributes:
        response: n by k, or n by 1 with a loading.
        weight: The response's shape, or n by 1.
        loading: n by k.
        linear: n by k.
        offset: The response's shape, or n by 1.
    """

    response: Array
    weight: Array
    shape: Shape = SQUARE
    loading: Array | None = None
    linear: Array | None = None
    offset: Array | None = None

    @property
    def outputs(self) -> int:
        return (self.response if self.loading is None else self.loading).shape[1]

    @property
    def separable(self) -> bool:
        """Whether each output can be fitted alone."""
        return self.loading is None

    def index(self, t: Array) -> Array:
        """The shape's first argument, which is like `response`."""
        index = t if self.loading is None else np.einsum("nk,nk->n", t, self.loading)[:, None]
        return index if self.offset is None else index + self.offset

    def value(self, t: Array) -> Array:
        """Each row's loss."""
        value = (self.weight * self.shape.value(self.index(t), self.response)).sum(1)
        return value if self.linear is None else value + (self.linear * t).sum(1)

    def gradient(self, t: Array) -> Array:
        """Each row's gradient in its outputs, n by k."""
        slope = self.weight * self.shape.slope(self.index(t), self.response)
        gradient = slope if self.loading is None else slope * self.loading
        return gradient if self.linear is None else gradient + self.linear

    def root(self, t: Array) -> Array:
        """An r by n by k array whose rows' outer products, summed over r, are each row's Hessian."""
        root = np.sqrt(self.weight * self.shape.curvature(self.index(t), self.response))
        if self.loading is None:
            return root * np.eye(self.outputs)[:, None, :]
        return (root * self.loading)[None]

    def curvature(self, t: Array) -> Array:
        """The diagonal of each row's Hessian, n by k."""
        return (self.root(t) ** 2).sum(0)

    def gradient_variance(self, t: Array) -> Array:
        """An estimate of the variance of each row's gradient, n by k."""
        if self.shape is LOGISTIC and self.linear is None:
            # A Bernoulli variance is known, and residuals would understate it where classes separate.
            return self.weight * self.curvature(t)
        return self.gradient(t) ** 2

    def shock(self, t: Array) -> Array:
        """Up to a constant, how far noise that a cluster shares moves each row's index, n by 1."""
        if self.shape is LOGISTIC and self.linear is None:
            # Noise in a 0/1 response is sqrt(p (1 - p)), and a probability moves by p (1 - p) for a unit of its index.
            return 1 / np.sqrt(self.shape.curvature(self.index(t), self.response)[:, :1] + LEAST_VARIANCE)
        return np.ones((len(t), 1))

    def dispersion(self, t: Array) -> float:
        """The gradient's variance per unit of curvature: the noise level, on the scale of the loss."""
        return float(self.gradient_variance(t).sum() / max(self.curvature(t).sum(), TINY))

    def start(self) -> Array:
        """A rough constant minimizer."""
        if self.loading is not None or self.offset is not None:
            return np.zeros(self.outputs)
        weight = np.broadcast_to(self.weight, self.response.shape)
        mean = (weight * self.response).sum(0) / np.maximum(weight.sum(0), TINY)
        return self.shape.link(mean)

    def column(self, j: int) -> Self:
        """One output of a separable risk."""
        columns = {}
        for name in ("response", "weight", "linear", "offset"):
            array = getattr(self, name)
            if array is not None and array.shape[1] > 1:
                columns[name] = array[:, [j]]
        return replace(self, **columns)
