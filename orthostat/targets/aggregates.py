"""Aggregates of other classes, weighted by their held-out loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, minimize, minimize_scalar

from orthostat.core.features import Problem
from orthostat.core.risk import Risk
from orthostat.core.rows import Array, Rows, subsample
from orthostat.errors import OrthostatError, require_choice, require_count
from orthostat.numerics.estimators import is_estimator
from orthostat.parallel import LIGHT_ROWS, each
from orthostat.targets.auto import Auto, Sieve
from orthostat.targets.base import Blend, Predictor, Target
from orthostat.targets.boost import Boost
from orthostat.targets.complexity import Complexity, from_capacity
from orthostat.targets.estimator import Estimator
from orthostat.targets.kernel import Kernel
from orthostat.targets.lasso import Lasso
from orthostat.targets.linear import Constant, Linear
from orthostat.targets.neural import Neural
from orthostat.targets.sparse import Sparse

# The rows, and the folds of them, on which members are weighed.
WEIGHTING_ROWS = 30_000
WEIGHTING_FOLDS = 5
STANDARD = ("constant", "lasso", "sieve", "kernel", "boost")


def held_out(target: Target, problem: Problem, labels: Array, seed: int) -> Array:
    """Each row's outputs, from a fit to the other folds."""
    folds = np.unique(labels)
    fits = each(lambda fold: target.fit(Rows(problem[labels != fold]), seed), folds, light=len(problem) < LIGHT_ROWS)
    t = np.empty((len(problem), problem.risk.outputs))
    for fold, fit in zip(folds, fits):
        t[labels == fold] = fit(problem.x[labels == fold])
    return t


def convex_weights(risk: Risk, predictions: Array, caution: float) -> Array:
    """Minimize (1 - caution) L(sum_m w_m t_m) + caution sum_m w_m L(t_m) over weights w on the simplex.

    L is the total loss, and the `predictions` t are members by n by k. Q-aggregation has a caution of one half.
    """
    losses = np.array([risk.value(t).sum() for t in predictions])
    count = len(losses)
    # The solver's tolerance is absolute, so losses are measured from the best, in units of their range.
    excess = losses - losses.min()
    unit = excess.max() or 1.0

    def objective(shares: Array) -> tuple[float, Array]:
        t = np.tensordot(shares, predictions, 1)
        value = (1 - caution) * (risk.value(t).sum() - losses.min()) + caution * shares @ excess
        slope = (1 - caution) * np.tensordot(predictions, risk.gradient(t), 2) + caution * excess
        return value / unit, slope / unit

    shares = minimize(
        objective,
        np.full(count, 1 / count),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * count,
        constraints={"type": "eq", "fun": lambda shares: shares.sum() - 1, "jac": np.ones_like},
        tol=1e-12,
    ).x
    shares[shares < 1e-6] = 0
    return shares / shares.sum()


def star_weights(risk: Risk, predictions: Array) -> Array:
    """Minimize L((1 - s) t_best + s t_m) over members m and 0 <= s <= 1, where t_best has the least loss L alone."""
    best = int(np.argmin([risk.value(t).sum() for t in predictions]))

    def search(other: Array) -> OptimizeResult:
        segment = other - predictions[best]
        return minimize_scalar(lambda s: risk.value(predictions[best] + s * segment).sum(), bounds=(0, 1))

    searches = [search(other) for other in predictions]
    partner = int(np.argmin([found.fun for found in searches]))
    shares = np.zeros(len(predictions))
    shares[partner] += searches[partner].x
    shares[best] += 1 - searches[partner].x
    return shares


def _blend(classes: Sequence[Target], fits: Sequence[Predictor], shares: Array, note: str) -> Blend:
    """`fits` are those of the classes with a share."""
    names = np.array([kind.name for kind in classes])
    weights = {kind.name: float(shares[names == kind.name].sum()) for kind in classes}
    used = [kind for kind, share in zip(classes, shares) if share]
    return Blend(fits, list(shares[shares > 0]), used, note=note, weights=weights)


class Mixture(Target):
    """A class whose fits are weighted sums of fits from its `members`."""

    members: Sequence[Any]
    shares_arms = False

    def complexity(self, predictor: Predictor, rows: Rows[Problem], seed: int) -> Complexity:
        if not isinstance(predictor, Blend) or not predictor.classes:
            return super().complexity(predictor, rows, seed)
        sizes = [kind.complexity(fit, rows, seed) for kind, fit in zip(predictor.classes, predictor.members)]
        dimension = np.dot(predictor.shares, [member.dimension for member in sizes])
        exponent = np.dot(predictor.shares, [member.exponent for member in sizes])
        capacity = np.dot(predictor.shares, [member.capacity for member in sizes]) + np.log(len(self.members))
        return from_capacity(dimension, capacity, "the members' weighted capacity + log(M)", rows.size, exponent)


@dataclass(frozen=True)
class Aggregate(Mixture):
    """A convex combination of classes, weighted by five-fold held-out loss.

    Args:
        members: Anything that `target=` takes.
        method: `"convex"` minimizes the combination's loss. `"q"` (Q-aggregation) minimizes the mean of that and
            the members' weighted losses. `"star"` mixes the best member with one other.
    """

    members: Sequence[Any] = STANDARD
    method: str = "q"
    name = "aggregate"

    def __post_init__(self) -> None:
        require_choice("method", self.method, ("convex", "q", "star"))
        object.__setattr__(self, "members", _resolve_all(self.members))

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = subsample(rows.held, WEIGHTING_ROWS, seed)
        labels = problem.inner_folds(WEIGHTING_FOLDS, seed)
        predictions = np.array([held_out(member, problem, labels, seed) for member in self.members])
        if self.method == "star":
            shares = star_weights(problem.risk, predictions)
        else:
            shares = convex_weights(problem.risk, predictions, caution=0.5 if self.method == "q" else 0.0)
        fits = [member.fit(rows, seed) for member, share in zip(self.members, shares) if share]
        return _blend(self.members, fits, shares, f"{self.method} aggregation")


@dataclass(frozen=True)
class Skeleton(Mixture):
    """Skeleton aggregation: cover the classes on one half of the rows, and star-aggregate the cover on the other.

    The cover is a greedy net over each member's fits to that half and to random parts of it.

    Args:
        members: Anything that `target=` takes.
        draws: Fits per member.
        radius: The net's spacing, as a root mean square. By default, one standard error of a constant fit.
    """

    members: Sequence[Any] = STANDARD
    draws: int = 3
    radius: float | None = None
    name = "skeleton"

    def __post_init__(self) -> None:
        require_count("draws", self.draws, 1)
        object.__setattr__(self, "members", _resolve_all(self.members))

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        half = rows.held.inner_folds(2, seed) == 0
        classes, fits = self._cover(rows.held[half], seed)
        other_half = rows.held[~half]
        shares = star_weights(other_half.risk, np.array([fit(other_half.x) for fit in fits]))
        used = [fit for fit, share in zip(fits, shares) if share]
        return _blend(classes, used, shares, f"star aggregation over a cover of {len(fits)}")

    def _cover(self, problem: Problem, seed: int) -> tuple[list[Target], list[Predictor]]:
        """Fits that are all more than the radius apart, and the class of each."""
        three_quarters = [problem[problem.inner_folds(4, seed + draw) > 0] for draw in range(1, self.draws)]
        radius = self.radius
        classes = []
        fits = []
        outputs: list[Array] = []
        for sample, member in product([problem, *three_quarters], self.members):
            fit = member.fit(Rows(sample), seed)
            t = fit(problem.x)
            if not radius:
                radius = np.sqrt(problem.risk.dispersion(t) / problem.risk.curvature(t).sum())
            if all(np.sqrt(np.mean((t - other) ** 2)) > radius for other in outputs):
                classes.append(member)
                fits.append(fit)
                outputs.append(t)
        return classes, fits


NAMED = {
    kind.name: kind
    for kind in (Auto, Constant, Linear, Lasso, Sparse, Sieve, Kernel, Boost, Neural, Aggregate, Skeleton)
}


def resolve(choice: Any, keyword: str = "target") -> Target:
    """The class that a name, estimator or list stands for."""
    if isinstance(choice, Target):
        return choice
    if isinstance(choice, list | tuple):
        return Aggregate(choice)
    if is_estimator(choice):
        return Estimator(choice)
    if isinstance(choice, type):
        raise OrthostatError(f"{keyword}={choice.__name__} is a class. Pass an instance: {choice.__name__}().")
    require_choice(keyword, choice, [*NAMED, "forest"])
    if choice == "forest":
        from sklearn.ensemble import RandomForestRegressor

        return Estimator(RandomForestRegressor(min_samples_leaf=10))
    return NAMED[choice]()


def _resolve_all(members: Sequence[Any]) -> tuple[Target, ...]:
    if isinstance(members, str) or not len(members):
        raise OrthostatError("An aggregate needs a list of at least one class.")
    return tuple(map(resolve, members))
