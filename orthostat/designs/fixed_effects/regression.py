"""The fixed-effects regression behind every average, projection and fitted function."""

from functools import cached_property

import numpy as np

from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.designs.fixed_effects.leverage import restored
from orthostat.numerics.least_squares import NEGLIGIBLE, Coefficients, LeastSquares


def interacted(treatments: Array, basis: Array) -> Array:
    """Each treatment times each function, treatment by treatment."""
    return (treatments[:, None] * basis).reshape(-1, basis.shape[1])


class Model:
    """Y - g = sum over arms a of theta_a(x) T_a + controls + fixed effects + noise, on one sample.

    Args:
        outcome: Y - g, where g is the covariates' part if it was learned.
        treatments: T, arms by n.
        controls: Terms by n.
        expected: e, the covariates' part of T, if it was learned: arms by n.
    """

    def __init__(
        self, sample: Sample, outcome: Array, treatments: Array, controls: Array, expected: Array | None
    ) -> None:
        self.sample = sample
        self.treatments = treatments
        self.expected = expected
        self._raw_controls = controls
        self.controls = sample.within(controls)
        self.outcome = sample.within(outcome)

    @cached_property
    def predictable(self) -> Array:
        """Where e was learned, it and then what the controls predict of the fixed effects in T: rows of n.

        A product with a function that changes over time keeps those fixed effects in it.
        """
        if self.expected is None:
            return np.zeros((0, len(self.sample)))
        means = np.average(self._raw_controls, axis=1, weights=self.sample.weight)
        pooled = LeastSquares(self._raw_controls - means[:, None], self.sample.weight)
        unexpected = self.treatments - self.expected
        return np.vstack([self.expected, pooled.coef(unexpected) @ pooled.design])

    def trending(self, basis: Array) -> Array:
        """Where trends were learned, what they and the periods predict of T: rows of n.

        Its product with a group gives that group a path of its own. So there is none for groups that were spared one.
        """
        sample = self.sample
        assert sample.absorbed is not None
        trends = sample.absorbed.trends
        if self.expected is None or trends is None or not trends.learned:
            return self.treatments[:0]
        spared = sample.x.values[list(trends.spared)]
        beyond_basis = LeastSquares(basis, sample.weight).residual(spared)
        if (beyond_basis.std(1) < NEGLIGIBLE * spared.std(1)).any():
            return self.treatments[:0]
        return sample.absorbed.by_period(self.treatments - self.expected)

    @cached_property
    def average(self) -> "Regression":
        return Regression(self, np.ones((1, len(self.sample))))

    def regression(self, basis: Array) -> "Regression":
        return self.average if len(basis) == 1 and (basis == 1).all() else Regression(self, basis)

    def coefficients(self, basis: Array) -> Coefficients:
        return self.regression(basis).coefficients

    @cached_property
    def surprises(self) -> Array:
        """What the fixed effects, the controls and the other arms leave of each arm's treatment: arms by n."""
        average = self.average
        variances = np.diag(average.fit.inverse)[average.own, None]
        return average.pull / self.sample.weight / np.where(variances > 0, variances, np.inf)


class Regression:
    """The model with theta_a = coef_a' basis, for a basis that is functions by n.

    The effect multiplies T itself, and the fixed effects are then taken out of the product. The basis is a control
    too. So is the basis times what is predictable of T, which makes the coefficients insensitive to errors in g.

    Attributes:
        own: Where the effects' terms are in the fit.
        coef: Arm by arm. Where the data do not determine them, one of the solutions.
    """

    def __init__(self, model: Model, basis: Array) -> None:
        sample = model.sample
        self.model = model
        self.basis = basis
        varying = basis[np.ptp(basis, axis=1) > 0]
        beside = []
        if len(varying):
            beside = [varying, interacted(np.vstack([model.predictable, model.trending(basis)]), varying)]
        effects = interacted(model.treatments, basis)
        design = np.vstack([model.controls, *map(sample.within, [*beside, effects])])
        self.own = slice(len(design) - len(effects), None)
        self.fit = LeastSquares(design, sample.weight)
        coef = self.fit.coef(model.outcome)
        self.coef = coef[self.own]
        self.residual = model.outcome - coef @ design

    @cached_property
    def pull(self) -> Array:
        return self.fit.pull(self.own)

    @property
    def flat(self) -> Array:
        """The changes in `coef` that the data cannot see, a row each."""
        changes = self.fit.flat[:, self.own]
        return changes[changes.any(1)]

    @cached_property
    def noise(self) -> Array:
        """The residual for standard errors. With nothing learned, they are the textbook regression's."""
        if self.model.expected is None:
            return self.residual
        return restored(self.model.sample, self.fit, self.residual)

    @property
    def coefficients(self) -> Coefficients:
        values = np.where(self.flat.any(0), np.nan, self.coef)
        # A restored residual has already paid for the terms.
        parameters = self.fit.rank + 1 if self.model.expected is None else 1
        return Coefficients(values, self.pull, self.noise, parameters)


class Rowwise:
    """A regression, recast as one with no fixed effects that any class can fit: response = theta(x)' loading + noise.

    Taking out the fixed effects mixes in the effects of a unit's other rows. Here the regression's own fit has
    removed those, and least squares on its basis gives its coefficients back exactly.

    Attributes:
        loading: T - e, less the effects of the widest factor: arms by n. It is zero where a unit's treatment is fixed.
    """

    def __init__(self, regression: Regression) -> None:
        model = regression.model
        assert model.sample.absorbed is not None
        self.regression = regression
        unexpected = model.treatments if model.expected is None else model.treatments - model.expected
        self.loading = model.sample.absorbed.absorber.within_widest(unexpected)
        self._terms = LeastSquares(interacted(self.loading, regression.basis), model.sample.weight)
        self.response = regression.coef @ self._terms.design + self._terms.residual(regression.residual)

    def pull_on_outcome(self, pull: Array) -> Array:
        """How far some estimates move with each row's outcome, if `pull` is how far they move with its response."""
        regression = self.regression
        sample = regression.model.sample
        through_coef = pull @ self._terms.design.T @ regression.pull
        through_residual = regression.fit.residual(sample.within(self._terms.residual(pull / sample.weight)))
        return through_coef + through_residual * sample.weight
