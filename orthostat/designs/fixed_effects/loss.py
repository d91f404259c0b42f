"""The residual loss within fixed effects."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from orthostat.core.risk import Risk
from orthostat.core.rows import Array, Rows
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Sample
from orthostat.designs.fixed_effects import adjustment, terms
from orthostat.designs.fixed_effects.adjustment import Adjustment
from orthostat.designs.fixed_effects.regression import Model, Rowwise
from orthostat.designs.fixed_effects.terms import Term
from orthostat.errors import OrthostatError, listing
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.loss import Loss, Scores
from orthostat.fitting.nuisance import OUTCOME, TREATMENT
from orthostat.fitting.population import EVERYONE, OVERLAP, Population

VARIANCE_WEIGHTED = Population(
    "variance-weighted", "variance-weighted", "with rows weighted by the variance of their treatment", tilted=True
)


def _in_arm(arm: int, sample: Sample) -> Array:
    return (sample.t == arm) * 1.0


def _one(sample: Sample) -> Array:
    return np.ones(len(sample))


def treatment_terms(dataset: Dataset) -> list[Term]:
    """The dose, or an indicator of each arm but the baseline."""
    return [partial(_in_arm, arm) for arm in range(1, dataset.arms)] or [TREATMENT]


def require_variation_within(dataset: Dataset, treatments: Array) -> None:
    """`treatments` is what the fixed effects leave of them."""
    absorbed = np.count_nonzero(treatments, axis=1) == 0
    if absorbed.any():
        arms = f" ({listing(np.array(dataset.treatment.contrasts)[absorbed].tolist())})" if len(absorbed) > 1 else ""
        raise OrthostatError(
            f"The treatment{arms} does not vary within {listing(map(str, dataset.roles.effects))}, "
            "so the fixed effects absorb it."
        )


class _Fits:
    """The regressions on one sample, which many methods share."""

    def __init__(self, loss: "FixedEffects", sample: Sample) -> None:
        self.loss = loss
        self.sample = sample
        expected = loss.adjustments[-1].nuisance(sample).T if loss.adjustments else None
        controls = adjustment.controls(sample, loss.adjustments)
        self.model = Model(sample, loss.outcome(sample), terms.evaluate(loss.treatments, sample), controls, expected)

    @cached_property
    def rowwise(self) -> Rowwise:
        return Rowwise(self.model.regression(terms.evaluate(self.loss.shapes(self.sample), self.sample)))


class FixedEffects(Loss):
    """Least squares for Y = theta(x)' T + g(x, w) + fixed effects + noise.

    Every estimate is a fixed-effects regression on the whole sample. Its controls are the covariates. Where the
    learners are `flexible`, a cross-fitted g is taken from Y, and e in T = e(x, w) + fixed effects + noise is one more
    control. An error in either then enters only multiplied by the other's.

    Args:
        flexible: Whether to learn g and e. If not, nothing is cross-fitted.
        linear: Whether the target is unpenalized, so that the first fit can be the target's own.
        varies: Whether the target can depend on the modifiers.
    """

    title = "within residual (R)"
    assumption = "treatment is as good as random given the covariates and the fixed effects, in every period"
    populations = (VARIANCE_WEIGHTED,)
    weighs = True
    ties_rows = True

    def __init__(self, dataset: Dataset, flexible: bool, linear: bool, varies: bool) -> None:
        self.linear = linear
        self.varies = varies
        self.treatments = treatment_terms(dataset)
        effect = "the effect of treatment" if dataset.arms else "the effect of one more unit of treatment"
        self.estimand = (
            f"{effect} within levels of {listing(map(str, dataset.roles.effects))}, weighted towards the rows "
            "whose treatment varies most there"
        )
        self.adjustments = []
        if flexible:
            self.adjustments = [
                Adjustment("mean outcome", "outcome", [OUTCOME], self.treatments),
                Adjustment("mean treatment", "treatment", self.treatments),
            ]
        self.nuisances = [own.nuisance for own in self.adjustments]
        self._latest: _Fits | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_latest": None}

    def population(self, name: str | None) -> Population:
        if name == EVERYONE.name:
            raise OrthostatError(
                "With `absorb`, the average is weighted by the variance of treatment within levels, and is not over "
                "all units alike. Leave out `population`. For an average over all units, give the factor as a "
                "control, as in `Y ~ T | 1 | C(school)`; for one over a panel's treated units, use `did`."
            )
        return super().population(None if name == OVERLAP.name else name)

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        return Rows(adjustment.learn(self.adjustments, rows.held, crossfit))

    def outcome(self, sample: Sample) -> Array:
        """Y - g"""
        return sample.y - self.adjustments[0].nuisance(sample)[:, 0] if self.adjustments else sample.y

    def _fits(self, sample: Sample) -> _Fits:
        fits = self._latest
        if fits is None or fits.sample is not sample:
            fits = self._latest = _Fits(self, sample)
        return fits

    def model(self, sample: Sample) -> Model:
        return self._fits(sample).model

    def variation_left(self, sample: Sample) -> float:
        """In the arm with the least."""
        model = self.model(sample)
        within = model.average.fit.design[model.average.own]
        return float(np.min(model.surprises**2 @ sample.weight / (within**2 @ sample.weight)))

    def exposure(self, sample: Sample) -> float:
        model = self.model(sample)
        return float(np.sqrt(model.average.residual**2 @ sample.weight / np.min(model.surprises**2 @ sample.weight)))

    def shapes(self, sample: Sample) -> list[Term]:
        """The first fit's basis: a constant, lines, and the bends that the effect is seen to have."""
        lines = terms.lines(sample.modifiers) if self.varies else []
        if self.linear or not lines:
            return [_one, *lines]
        few = terms.has_few_modifiers(sample)
        given: list[Term] = [_one, *lines] if few else [_one]
        optional = [*([] if few else lines), *terms.bends(sample.modifiers)]

        def effects(shapes: list[Term]) -> list[Term]:
            return [terms.times(shape, treatment) for shape in shapes for treatment in self.treatments]

        covariates = terms.lines(sample.x) if terms.fits_every_line(sample) else []
        chosen = terms.select(sample, self.outcome, covariates + effects(given), effects(optional))
        return given + [optional[j] for j in sorted({j // len(self.treatments) for j in chosen})]

    def risk(self, sample: Sample) -> Risk:
        rowwise = self._fits(sample).rowwise
        return Risk(rowwise.response[:, None], sample.weight[:, None], loading=rowwise.loading.T)

    def noise(self, sample: Sample, pull: Array) -> tuple[Array, Array]:
        rowwise = self._fits(sample).rowwise
        return rowwise.pull_on_outcome(pull), rowwise.regression.noise

    def scores(self, sample: Sample, population: Population) -> Scores:
        model = self.model(sample)
        surprises = model.surprises.T
        outcomes = model.average.residual[:, None] + surprises * model.average.coef
        return replace(Scores.of_residuals(outcomes, surprises), regression=model.coefficients)
