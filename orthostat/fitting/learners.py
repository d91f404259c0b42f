"""A nuisance is a request for a regression. A learner, which is any target class, answers it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from scipy.special import softmax

from orthostat.core.features import Features, Problem
from orthostat.core.risk import LOGISTIC, SQUARE, Risk, Shape
from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, require_choice
from orthostat.numerics.basis import Basis
from orthostat.numerics.levels import level_effects
from orthostat.targets import Auto, Linear, Sieve, Target
from orthostat.targets.aggregates import resolve
from orthostat.targets.auto import Additive
from orthostat.targets.base import Columns, Expansion, Predictor, split

ROLES = ("outcome", "treatment")
HELPERS = {"auto": Auto(thorough=False), "sieve": Sieve(), "additive": Additive(), "linear": Linear(strict=False)}
Getter = Callable[[Sample], Array]
Model = Callable[[Sample], Array]
COVARIATES: Callable[[Sample], Features] = attrgetter("x")
MODIFIERS: Callable[[Sample], Features] = attrgetter("modifiers")


@dataclass(frozen=True, eq=False)
class Nuisance:
    """The mean of `response` given `features`, learned from the rows that `where` keeps.

    Attributes:
        learner: A role, whose learner the user chooses; "target"; or a built-in helper from `HELPERS`.
        shape: The loss for the mean. `LOGISTIC` marks a probability.
        classes: If set, the response is a label, and the prediction is each label's probability.
        arm: If set, the mean is also given this label, and is predicted under each of `arms` labels.
        points: Other features to predict at, a column of predictions for each.
        problem: Instead of a response, a risk to minimize. The prediction is the minimizer.
        stage: Under sample splitting, which part of the rows it learns from.
    """

    name: str
    learner: str
    response: Getter = attrgetter("y")
    shape: Shape = SQUARE
    features: Callable[[Sample], Features] = COVARIATES
    where: Getter | None = None
    classes: int = 0
    arm: Getter | None = None
    arms: int = 0
    points: Callable[[Sample], list[Features]] | None = None
    problem: Callable[[Sample], Problem] | None = None
    stage: int = 0

    def observed(self, sample: Sample) -> Array:
        """What `own` predicts, with a column per class but the first."""
        response = self.response(sample)
        return (
            np.eye(self.classes)[response][:, 1:] if self.classes else response.reshape(len(sample), -1).astype(float)
        )

    def own(self, predictions: Array, sample: Sample) -> Array:
        """The predictions for what each row really had."""
        if self.arm:
            return np.take_along_axis(predictions, self.arm(sample)[:, None], 1)
        return predictions[:, 1:] if self.classes else predictions[:, :1] if self.points else predictions


def _chosen(choice: Any, role: str) -> Any:
    return choice.get(role, "auto") if isinstance(choice, Mapping) else choice


def choose_learners(choice: Any, weighted: bool) -> dict[str, Target]:
    if isinstance(choice, Mapping):
        for role in choice:
            require_choice("learner's key", role, ROLES)
    learners = {role: resolve(_chosen(choice, role), "learner") for role in ROLES}
    for role, learner in learners.items():
        learners[role] = HELPERS["auto"] if _chosen(choice, role) == "auto" else learner.lenient()
        if weighted:
            learner.require_weights()
    return learners


def _levelled(
    nuisance: Nuisance, learner: Target, rows: Rows[Sample], pose: Callable[[Sample], Problem]
) -> tuple[Rows[Sample], Callable[[Sample], Sample]]:
    """Estimate the effects of factors that have no columns, as an `offset`: for these rows, and for any others."""
    sample = rows.held
    if sample.levels is None or nuisance.features is MODIFIERS or "offset" in sample.values:
        return rows, lambda sample: sample
    problems, propensity = split(rows.map(pose)), nuisance.classes
    # Shrinking the outcome's level effects would leave confounding in, so they are shrunk less than would predict best.
    shrinkage = (
        0.0 if sample.absorbed else 1.0 if propensity else 0.3 if problems[0].held.risk.shape is LOGISTIC else 0.05
    )
    rich = sample.absorbed and not learner.unpenalized
    effects = np.column_stack(
        [level_effects(p.held, sample.levels, sample.level_count, shrinkage, rich) for p in problems]
    )
    rows = Rows(sample.adding(offset=effects[sample.levels].sum(1)))
    if sample.absorbed:
        # The loss takes fixed effects out of the residuals, but cannot if they differ by fold. Well-measured
        # ones are therefore part of each fold's prediction; the others would only add noise.
        effects = effects * (np.bincount(sample.levels.ravel(), minlength=sample.level_count) >= 30)[:, None]
    return rows, lambda sample: sample.adding(offset=effects[sample.levels].sum(1))


def _fit(
    nuisance: Nuisance, learner: Target, rows: Rows[Sample], pose: Callable[[Sample], Problem], seed: int
) -> Callable[[Sample, Features], tuple[Any, Any]]:
    """A function from a sample and its features to the outputs and the index's offset."""
    rows, levelled = _levelled(nuisance, learner, rows, pose)

    def with_offset(sample: Sample) -> Problem:
        problem = pose(sample)
        return replace(problem, risk=replace(problem.risk, offset=sample.values.get("offset")))

    predictor = _fit_varying(learner, rows.map(with_offset), seed)
    return lambda sample, x: (predictor(x), levelled(sample).values.get("offset", 0.0))


def _fit_varying(learner: Target, problems: Rows[Problem], seed: int) -> Predictor:
    """Fit each output, except that a response which never varies is its own prediction."""
    fits = []
    for part in split(problems):
        risk = part.held.risk
        seen = risk.response[risk.weight[:, 0] > 0]
        if not len(seen):
            raise OrthostatError("A training fold has no rows of one arm. Use fewer folds, or folds that mix the arms.")
        flat = risk.separable and risk.linear is None and np.ptp(seen) == 0
        fits.append(Expansion(Basis(1), risk.shape.link(seen[0])) if flat else learner.fit(part, seed))
    return fits[0] if len(fits) == 1 else Columns(fits)


def _mean_model(nuisance: Nuisance, learner: Target, rows: Rows[Sample], shape: Shape, seed: int) -> Model:
    def pose(sample: Sample) -> Problem:
        return sample.problem(Risk(nuisance.observed(sample), sample.weight[:, None], shape), nuisance.features(sample))

    fit = _fit(nuisance, learner, rows, pose, seed)

    def predict(sample: Sample) -> Array:
        points = nuisance.points(sample) if nuisance.points else [nuisance.features(sample)]
        means = np.hstack([shape.mean(np.add(*fit(sample, x))) for x in points])
        return np.column_stack([1 - means.sum(1), means]) if nuisance.classes else means

    return predict


def _class_model(nuisance: Nuisance, learner: Target, rows: Rows[Sample], seed: int) -> Model:
    """The log odds of each label against the commonest, which together give a multinomial logit."""
    pivot = int(np.bincount(nuisance.response(rows.held)).argmax())
    others = np.delete(np.arange(nuisance.classes), pivot)

    def pose(sample: Sample) -> Problem:
        labels = nuisance.response(sample)[:, None]
        weight = sample.weight[:, None] * ((labels == others) | (labels == pivot))
        return sample.problem(Risk((labels == others).astype(float), weight, LOGISTIC), nuisance.features(sample))

    fit = _fit(nuisance, learner, rows, pose, seed)
    return lambda sample: softmax(np.insert(np.add(*fit(sample, nuisance.features(sample))), pivot, 0, axis=1), axis=1)


def _in_arm(arm_of: Getter, arm: int, sample: Sample) -> Array:
    return arm_of(sample) == arm


def _arm_model(nuisance: Nuisance, learner: Target, rows: Rows[Sample], shape: Shape, seed: int) -> Model:
    """Classes that shrink fit a shared baseline plus each arm's difference. Others fit each arm alone."""
    arm_of, held = nuisance.arm, rows.held
    assert arm_of is not None
    labels, response = arm_of(held), nuisance.response(held)
    varies = all((labels == arm).any() and np.ptp(response[labels == arm]) > 0 for arm in range(nuisance.arms))
    coding = np.eye(nuisance.arms) - np.bincount(labels, held.weight, nuisance.arms) / held.weight.sum()
    coding[:, 0] = 1

    def pose(sample: Sample) -> Problem:
        risk = Risk(nuisance.observed(sample), sample.weight[:, None], shape, loading=coding[arm_of(sample)])
        return sample.problem(risk, nuisance.features(sample))

    if not varies or not held.x.width or not learner.shares_arms:
        rows, levelled = _levelled(nuisance, learner, rows, pose)
        subsets = [rows.where(partial(_in_arm, arm_of, arm)) for arm in range(nuisance.arms)]
        models = [_mean_model(nuisance, learner, subset, shape, seed) for subset in subsets]
        return lambda sample: np.hstack([model(levelled(sample)) for model in models])
    fit = _fit(nuisance, learner, rows, pose, seed)

    def predict(sample: Sample) -> Array:
        t, offset = fit(sample, nuisance.features(sample))
        return shape.mean(t @ coding.T + offset)

    return predict


def learn(nuisance: Nuisance, learners: Mapping[str, Target], rows: Rows[Sample], seed: int) -> Model:
    """Fit a nuisance on these rows."""
    learner = {**HELPERS, **learners}[nuisance.learner]
    rows = rows.where(nuisance.where) if nuisance.where else rows
    if pose := nuisance.problem:
        predictor = learner.fit(rows.map(pose), seed)
        return lambda sample: predictor(pose(sample).x)
    # A regressor answers a request for a probability by least squares.
    shape = nuisance.shape if learner.fits_probabilities else SQUARE
    if nuisance.arm:
        return _arm_model(nuisance, learner, rows, shape, seed)
    if nuisance.classes > 2 and shape is LOGISTIC:
        return _class_model(nuisance, learner, rows, seed)
    return _mean_model(nuisance, learner, rows, shape, seed)
