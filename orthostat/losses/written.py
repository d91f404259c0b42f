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
        if not callable(self.value) or isinstance(self.outputs, str | int) or self.constants > len(self.outputs):
            raise OrthostatError("A loss needs a function, a list of output names, and no more constants than outputs.")


class Unknown(Square):
    quadratic = False


@dataclass(frozen=True, eq=False, kw_only=True)
class WrittenRisk(Risk):
    """`response` only sets the number of outputs. `steps` are for numerical derivatives, one per output,
    and `centre` is near the best constant."""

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

    def _call(self, name: str, t: Array, shape: tuple[int, ...]) -> Array:
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(
                    getattr(self.loss, name)(t[:, 0] if self.outputs == 1 else t.T, self.data, self.nuisances), float
                )
        except (KeyError, TypeError) as error:
            raise OrthostatError(
                f"The loss's {name} failed with {error!r}. It is called as {name}(theta, data, nuisances), where data "
                f"has {listing(self.data)} (list others in `columns=`) and "
                f"nuisances has {listing(self.nuisances) or 'nothing'}."
            ) from error
        expected = (len(t),) if self.outputs == 1 else (*shape, len(t))
        if result.shape != expected:
            raise OrthostatError(
                f"The loss's {name} returned the shape {result.shape}. It must be {expected}: one per row."
            )
        return result.reshape(*shape, len(t)).T

    def _raw(self, t: Array) -> Array:
        return self._call("value", t, ())

    def _differences(self, function: Callable[[Array], Array], t: Array) -> Array:
        moves = np.diag(self.steps)
        return np.stack([(function(t + move) - function(t - move)) / (2 * move.sum()) for move in moves], -1)

    def _slope(self, t: Array) -> Array:
        return self._call("gradient", t, (self.outputs,)) if self.loss.gradient else self._differences(self._raw, t)

    def _bend(self, t: Array) -> Array:
        k = self.outputs
        bend = self._call("hessian", t, (k, k)) if self.loss.hessian else self._differences(self._slope, t)
        if count := (~np.isfinite(bend)).any((1, 2)).sum():
            raise OrthostatError(
                f"The risk has no minimum, or is not finite, in {count:,} rows near theta = {t.mean(0).round(3)}."
            )
        return bend

    def value(self, t: Array) -> Array:
        return self.weight[:, 0] * self._raw(t) + (0 if self.linear is None else (self.linear * t).sum(1))

    def gradient(self, t: Array) -> Array:
        return self.weight * self._slope(t) + (0 if self.linear is None else self.linear)

    def root(self, t: Array) -> Array:
        bend = self._bend(t) * self.weight[:, :, None]
        if self.outputs == 1:
            return np.sqrt(np.maximum(bend, 0)).reshape(1, -1, 1)
        steps = np.array(self.steps)
        values, vectors = np.linalg.eigh(bend * np.outer(steps, steps))
        # A single-index loss has one direction of curvature in each row; the rest is rounding.
        real = np.flatnonzero(values.sum(0) >= 1e-5 * values.sum())[::-1]
        return (vectors * np.sqrt(np.maximum(values, 0))[:, None, :]).transpose(2, 0, 1)[real] / steps

    def _line_minimum(self, t: Array, move: Array) -> float:
        def total(length: float) -> float:
            return float(np.nan_to_num(self.weight[:, 0] @ self._raw(t + length * move), nan=np.inf))

        with np.errstate(all="ignore"):
            found = minimize_scalar(total, bracket=(0, 1), tol=1e-3)
        return float(found.x) if abs(found.x) < 1e15 else 0.0

    def _step(self, t: Array, name: str, move: Array) -> float:
        """The shortest step over which the loss's curvature stands well clear of rounding."""
        middle = self._raw(t)
        for step in 4.0 ** np.arange(-20, 26):
            above, below = self._raw(t + step * move), self._raw(t - step * move)
            if np.abs(above + below - 2 * middle).mean() > 1e-7 * (np.abs(above) + np.abs(below)).mean():
                return step
        raise OrthostatError(
            f"The risk has no minimum: the loss has no curvature in {name!r}. For a linear loss use `policy`."
        )

    def calibrated(self) -> Self:
        """Check the loss near its best constant, find steps on its own scale, and see whether it is quadratic."""
        t, moves = np.zeros(self.response.shape), np.eye(self.outputs)
        if count := (~np.isfinite(self._raw(t))).sum():
            raise OrthostatError(f"The loss is not finite in {count:,} of {len(t):,} rows at theta = 0.")
        for move in moves:
            t = t + self._line_minimum(t, move) * move
        steps = np.array([self._step(t, name, move) for name, move in zip(self.loss.outputs, moves)])
        risk = replace(self, steps=tuple(steps), centre=tuple(t[0]), shape=Unknown())
        bend, coarser = risk._bend(t), replace(risk, steps=tuple(8 * steps))._bend(t)
        curvatures = np.linalg.eigvalsh(bend * np.outer(steps, steps))
        if -np.minimum(curvatures, 0).sum() > 1e-4 * np.abs(curvatures).sum():
            raise OrthostatError("The risk may have no minimum: the loss is not convex in theta in every row.")
        if np.abs(bend - coarser).sum() > 0.5 * np.abs(bend).sum():
            raise OrthostatError(
                "The risk has a kink, or no minimum. The loss must be smooth in theta, so round off any corner."
            )
        spread = np.sqrt((risk._slope(t) ** 2).mean(0)) / np.einsum("nkk->k", bend) * len(t)
        with np.errstate(all="ignore"):
            slopes = [
                risk._slope(t + sign * 3 * spread) - risk._slope(t) - bend @ (sign * 3 * spread) for sign in (1, -1)
            ]
        if not np.abs(slopes).sum() <= 1e-5 * np.abs(bend @ spread).sum():
            return risk
        # Differences of a quadratic are exact at any step, and a long one has less rounding.
        return replace(risk, shape=Square(), steps=tuple(1000 * steps))
