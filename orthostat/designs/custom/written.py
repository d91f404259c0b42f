"""A loss written by the user, as a risk: its checks, and its derivatives where none are given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar

from orthostat.core.risk import Risk, Square
from orthostat.core.rows import Array
from orthostat.errors import OrthostatError, listing, require_count

Function = Callable[[Array, Mapping[str, Array], Mapping[str, Array]], Any]

# The steps tried for numerical derivatives, shortest first. They span the scales that theta may have.
TRIAL_STEPS = 4.0 ** np.arange(-20, 26)


@dataclass(frozen=True)
class Mean:
    """A nuisance: the mean of a variable given all the covariates.

    Args:
        of: `"y"`, `"t"`, one of the loss's `columns`, or a function of the data.
        by_arm: Also condition on the treatment arm. The loss then gets a column for each arm, baseline first.
    """

    of: str | Callable[[Mapping[str, Array]], Array]
    by_arm: bool = False


@dataclass(frozen=True)
class PointwiseLoss:
    """A loss for `learn`.

    Args:
        value: `value(theta, data, nuisances)` gives each row's loss, and must be convex in `theta`. `data` holds
            `"y"`, `"t"` and the `columns`. `theta` has one entry per row, or one row per output.
        nuisances: A `Mean` for each name, or just the variable whose mean it is.
        outputs: Names for the outputs of a vector target.
        constants: How many of the last outputs do not vary with the modifiers.
        columns: Further numeric columns that the loss needs.
        gradient: The derivative in `theta`, with its shape. By default it is found numerically.
        hessian: The second derivative: a number per row, or outputs by outputs by rows.
    """

    value: Function
    nuisances: Mapping[str, Mean | str] = field(default_factory=dict)
    outputs: Sequence[str] = ("theta",)
    constants: int = 0
    columns: Sequence[str] = ()
    gradient: Function | None = None
    hessian: Function | None = None
    debiased: bool = False

    def __post_init__(self) -> None:
        require_count("constants", self.constants, 0)
        outputs_are_listed = not isinstance(self.outputs, str | int)
        if not (callable(self.value) and outputs_are_listed and self.constants <= len(self.outputs)):
            raise OrthostatError("A loss needs a function, a list of output names, and no more constants than outputs.")


def as_loss(loss: Any) -> PointwiseLoss:
    if isinstance(loss, PointwiseLoss):
        return loss
    if not callable(loss):
        raise OrthostatError(f"The loss must be an orthostat.Loss or a function, not a {type(loss).__name__}.")
    return PointwiseLoss(loss)


class NotQuadratic(Square):
    """The shape of a written loss about which nothing more is known. It tells solvers to iterate."""

    quadratic = False


@dataclass(frozen=True, eq=False, kw_only=True)
class WrittenRisk(Risk):
    """Row i's loss at t, a vector of k outputs, is

        weight_i * loss.value(t, data_i, nuisances_i) + <linear_i, t>

    Every `t` below is (n, k). `response` only sets the number of outputs.

    Attributes:
        steps: For each output, the step of its numerical derivatives.
        centre: A point near the best constant.
    """

    loss: PointwiseLoss
    data: dict[str, Array]
    nuisances: dict[str, Array]
    steps: tuple[float, ...] = ()
    centre: tuple[float, ...] = ()

    @property
    def separable(self) -> bool:
        return False

    def start(self) -> Array:
        return np.array(self.centre)

    def value(self, t: Array) -> Array:
        value = self.weight[:, 0] * self._row_losses(t)
        return value if self.linear is None else value + (self.linear * t).sum(1)

    def gradient(self, t: Array) -> Array:
        gradient = self.weight * self._row_gradients(t)
        return gradient if self.linear is None else gradient + self.linear

    def root(self, t: Array) -> Array:
        hessians = self._row_hessians(t) * self.weight[:, :, None]
        if self.outputs == 1:
            return np.sqrt(np.maximum(hessians, 0)).reshape(1, -1, 1)
        # In units of the steps, the outputs' curvatures can be compared.
        steps = np.array(self.steps)
        curvatures, directions = np.linalg.eigh(hessians * np.outer(steps, steps))
        roots = directions * np.sqrt(np.maximum(curvatures, 0))[:, None, :]
        # A single-index loss has one direction of curvature in each row; the rest is rounding.
        is_real = curvatures.sum(0) >= 1e-5 * curvatures.sum()
        largest_first = np.flatnonzero(is_real)[::-1]
        return roots.transpose(2, 0, 1)[largest_first] / steps

    def _call(self, name: str, t: Array, shape: tuple[int, ...]) -> Array:
        """The user's function of that name, as (n, *shape). The user's arrays have the rows last."""
        rows = len(t)
        if self.outputs == 1:
            theta = t[:, 0]
            expected: tuple[int, ...] = (rows,)
        else:
            theta = t.T
            expected = (*shape, rows)
        function = getattr(self.loss, name)
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(function(theta, self.data, self.nuisances), float)
        except (KeyError, TypeError) as error:
            raise OrthostatError(
                f"The loss's {name} failed with {error!r}. It is called as {name}(theta, data, nuisances), where data "
                f"has {listing(self.data)} (list others in `columns=`) and "
                f"nuisances has {listing(self.nuisances) or 'nothing'}."
            ) from error
        if result.shape != expected:
            raise OrthostatError(
                f"The loss's {name} returned the shape {result.shape}. It must be {expected}: one per row."
            )
        return result.reshape(*shape, rows).T

    def _central_differences(self, function: Callable[[Array], Array], t: Array) -> Array:
        """The function's derivative in each output, along a new last axis."""
        derivatives = []
        for step, move in zip(self.steps, np.diag(self.steps)):
            rise = function(t + move) - function(t - move)
            derivatives.append(rise / (2 * step))
        return np.stack(derivatives, axis=-1)

    def _row_losses(self, t: Array) -> Array:
        """Unweighted, (n,)."""
        return self._call("value", t, ())

    def _row_gradients(self, t: Array) -> Array:
        """Unweighted, (n, k)."""
        if self.loss.gradient:
            return self._call("gradient", t, (self.outputs,))
        return self._central_differences(self._row_losses, t)

    def _row_hessians(self, t: Array) -> Array:
        """Unweighted, (n, k, k)."""
        if self.loss.hessian:
            hessians = self._call("hessian", t, (self.outputs, self.outputs))
        else:
            hessians = self._central_differences(self._row_gradients, t)
        undefined = np.count_nonzero(~np.isfinite(hessians).all(axis=(1, 2)))
        if undefined:
            raise OrthostatError(
                f"The risk has no minimum, or is not finite, in {undefined:,} rows near theta = {t.mean(0).round(3)}."
            )
        return hessians

    def calibrated(self) -> Self:
        """Check the loss near its best constant, find steps on its own scale, and see whether it is quadratic."""
        t = self._rough_minimum()
        steps = np.array([self._shortest_step(t, output) for output in range(self.outputs)])
        risk = replace(self, steps=tuple(steps), centre=tuple(t[0]), shape=NotQuadratic())
        hessians = risk._row_hessians(t)
        risk._require_smooth_and_convex(t, hessians)
        if not risk._is_quadratic(t, hessians):
            return risk
        # Differences of a quadratic are exact at any step, and a long one has less rounding.
        return replace(risk, shape=Square(), steps=tuple(1000 * steps))

    def _rough_minimum(self) -> Array:
        """A constant t, from one line search along each output in turn."""
        t = np.zeros(self.response.shape)
        undefined = np.count_nonzero(~np.isfinite(self._row_losses(t)))
        if undefined:
            raise OrthostatError(f"The loss is not finite in {undefined:,} of {len(t):,} rows at theta = 0.")
        for direction in np.eye(self.outputs):
            t = t + self._line_minimum(t, direction) * direction
        return t

    def _line_minimum(self, t: Array, direction: Array) -> float:
        """How far along `direction` the total loss is least, or zero if it falls without end."""

        def total_loss(length: float) -> float:
            total = self.weight[:, 0] @ self._row_losses(t + length * direction)
            return float(np.nan_to_num(total, nan=np.inf))

        with np.errstate(all="ignore"):
            length = minimize_scalar(total_loss, bracket=(0, 1), tol=1e-3).x
        return float(length) if abs(length) < 1e15 else 0.0

    def _shortest_step(self, t: Array, output: int) -> float:
        """The shortest step over which the loss's curvature stands well clear of rounding."""
        direction = np.eye(self.outputs)[output]
        middle = self._row_losses(t)
        for step in TRIAL_STEPS:
            above = self._row_losses(t + step * direction)
            below = self._row_losses(t - step * direction)
            second_difference = np.abs(above + below - 2 * middle).mean()
            size = (np.abs(above) + np.abs(below)).mean()
            if second_difference > 1e-7 * size:
                return step
        name = list(self.loss.outputs)[output]
        raise OrthostatError(
            f"The risk has no minimum: the loss has no curvature in {name!r}. For a linear loss use `policy`."
        )

    def _require_smooth_and_convex(self, t: Array, hessians: Array) -> None:
        steps = np.array(self.steps)
        coarser_hessians = replace(self, steps=tuple(8 * steps))._row_hessians(t)
        curvatures = np.linalg.eigvalsh(hessians * np.outer(steps, steps))
        concavity = -np.minimum(curvatures, 0).sum()
        if concavity > 1e-4 * np.abs(curvatures).sum():
            raise OrthostatError("The risk may have no minimum: the loss is not convex in theta in every row.")
        # At a corner the numerical curvature depends on the step.
        if np.abs(hessians - coarser_hessians).sum() > 0.5 * np.abs(hessians).sum():
            raise OrthostatError(
                "The risk has a kink, or no minimum. The loss must be smooth in theta, so round off any corner."
            )

    def _is_quadratic(self, t: Array, hessians: Array) -> bool:
        """Whether the gradient is linear in t, out to three times the spread of the rows' own minima."""
        gradients = self._row_gradients(t)
        total_curvature = np.einsum("nkk->k", hessians)
        spread = np.sqrt((gradients**2).mean(0)) / total_curvature * len(t)
        departures = []
        with np.errstate(all="ignore"):
            for move in (3 * spread, -3 * spread):
                change = self._row_gradients(t + move) - gradients
                departures.append(change - hessians @ move)
        return bool(np.abs(departures).sum() <= 1e-5 * np.abs(hessians @ spread).sum())
