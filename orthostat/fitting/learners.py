"""A learner, which is any target class, answers a nuisance's request for a regression."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax

from orthostat.core.features import Features, Problem
from orthostat.core.risk import LOGISTIC, SQUARE, Risk, Shape
from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError, require_choice
from orthostat.fitting.nuisance import MODIFIERS, Getter, Nuisance
from orthostat.numerics.arm_levels import arm_deviations
from orthostat.numerics.basis import Basis
from orthostat.numerics.levels import level_effects
from orthostat.numerics.residuals import Residuals
from orthostat.targets import Linear, Sieve, Target
from orthostat.targets.aggregates import resolve
from orthostat.targets.auto import Additive
from orthostat.targets.base import Columns, Expansion, Predictor, split
from orthostat.targets.learner import Learner

ROLES = ("outcome", "treatment")
HELPERS = {"auto": Learner(), "sieve": Sieve(), "additive": Additive(), "linear": Linear(strict=False)}
# What `learner="auto"` means, by whether the fit is undersmoothed.
DEFAULTS = {undersmooth: Learner(undersmooth) for undersmooth in (False, True)}
# Of the penalty on levels' effects that would predict best, a propensity gets this share. With all of it, levels are
# left unbalanced, and standard errors come out too small.
PROPENSITY_SHRINKAGE = 0.5

Model = Callable[[Sample], Array]
Pose = Callable[[Sample], Problem]


def chosen_learner(choice: Any, role: str) -> Any:
    """What `learner=` says for one role."""
    return choice.get(role, "auto") if isinstance(choice, Mapping) else choice


def choose_learners(choice: Any, weighted: bool, randomized: bool = False) -> dict[str, Target]:
    """The class for each role, from what `learner=` says. If `randomized`, no error in a nuisance can cause a bias."""
    for role in choice if isinstance(choice, Mapping) else ():
        require_choice("learner's key", role, ROLES)
    learners: dict[str, Target] = {}
    for role in ROLES:
        chosen = chosen_learner(choice, role)
        if chosen == "auto":
            learners[role] = DEFAULTS[role == "outcome" and not randomized]
        else:
            learners[role] = resolve(chosen, "learner").lenient()
        if weighted:
            learners[role].require_weights()
    return learners


def _at_levels(effects: Array, sample: Sample) -> Array:
    assert sample.levels is not None
    return effects[sample.levels.codes].sum(1)


def _mean_shrinkage(shape: Shape) -> float:
    """Shrinking a mean's level effects would leave confounding in, so they are shrunk less than predicts best."""
    return 0.3 if shape is LOGISTIC else 0.05


def _level_effects(nuisance: Nuisance, rows: Rows[Sample], pose: Pose) -> Array | None:
    """What the factors that have no columns add to the index, levels by outputs."""
    levels = rows.held.levels
    if levels is None or nuisance.features is MODIFIERS:
        return None
    problems = [part.held for part in split(rows.map(pose))]
    shrinkage = PROPENSITY_SHRINKAGE if nuisance.classes else _mean_shrinkage(problems[0].risk.shape)
    return np.column_stack([level_effects(p, levels.codes, levels.count, shrinkage) for p in problems])


@dataclass(frozen=True, eq=False)
class Index:
    """A fitted function of the features, beside the levels' effects."""

    predictor: Predictor
    levels: Array | None

    @classmethod
    def fit(cls, learner: Target, rows: Rows[Sample], pose: Pose, levels: Array | None, seed: int) -> "Index":
        def with_offset(sample: Sample) -> Problem:
            problem = pose(sample)
            offset = None if levels is None else _at_levels(levels, sample)
            return replace(problem, risk=replace(problem.risk, offset=offset))

        fits = [_fit_output(learner, part, seed) for part in split(rows.map(with_offset))]
        return cls(fits[0] if len(fits) == 1 else Columns(fits), levels)

    def offset(self, sample: Sample) -> Array | float:
        return 0.0 if self.levels is None else _at_levels(self.levels, sample)

    def __call__(self, sample: Sample, x: Features) -> Array:
        return self.predictor(x) + self.offset(sample)


def _fit_output(learner: Target, rows: Rows[Problem], seed: int) -> Predictor:
    """A response that never varies is its own prediction."""
    risk = rows.held.risk
    seen = risk.response[risk.weight[:, 0] > 0]
    if not len(seen):
        raise OrthostatError("A training fold has no rows of one arm. Use fewer folds, or folds that mix the arms.")
    if risk.separable and risk.linear is None and np.ptp(seen) == 0:
        return Expansion(Basis(1), risk.shape.link(seen[0]))
    return learner.fit(rows, seed)


def _pose_mean(nuisance: Nuisance, shape: Shape, sample: Sample, loading: Array | None = None) -> Problem:
    risk = Risk(nuisance.observed(sample), sample.weight[:, None], shape, loading)
    problem = sample.problem(risk, nuisance.features(sample))
    # The parts of the outcome that matter most are those that the treatment shares.
    return replace(problem, hint=1.0 * sample.t) if nuisance.learner == "outcome" else problem


def _predict_mean(nuisance: Nuisance, shape: Shape, index: Index, sample: Sample) -> Array:
    points = nuisance.points(sample) if nuisance.points else [nuisance.features(sample)]
    means = np.hstack([shape.mean(index(sample, x)) for x in points])
    return np.column_stack([1 - means.sum(1), means]) if nuisance.classes else means


def _mean_model(nuisance: Nuisance, learner: Target, rows: Rows[Sample], shape: Shape, seed: int) -> Model:
    pose = partial(_pose_mean, nuisance, shape)
    index = Index.fit(learner, rows, pose, _level_effects(nuisance, rows, pose), seed)
    return partial(_predict_mean, nuisance, shape, index)


def _class_model(nuisance: Nuisance, learner: Target, rows: Rows[Sample], seed: int) -> Model:
    """The log odds of each label against the commonest, which together give a multinomial logit."""
    pivot = int(np.bincount(nuisance.response(rows.held)).argmax())
    others = np.delete(np.arange(nuisance.classes), pivot)

    def pose(sample: Sample) -> Problem:
        labels = nuisance.response(sample)[:, None]
        weight = sample.weight[:, None] * ((labels == others) | (labels == pivot))
        return sample.problem(Risk((labels == others).astype(float), weight, LOGISTIC), nuisance.features(sample))

    index = Index.fit(learner, rows, pose, _level_effects(nuisance, rows, pose), seed)

    def predict(sample: Sample) -> Array:
        log_odds = index(sample, nuisance.features(sample))
        return softmax(np.insert(log_odds, pivot, 0, axis=1), axis=1)

    return predict


def _in_arm(arm_of: Getter, arm: int, sample: Sample) -> Array:
    return arm_of(sample) == arm


def _arm_model(nuisance: Nuisance, learner: Target, rows: Rows[Sample], shape: Shape, seed: int) -> Model:
    """Classes that shrink fit a shared baseline plus each arm's difference. Others fit each arm alone."""
    arm_of = nuisance.arm
    assert arm_of is not None
    held = rows.held
    labels = arm_of(held)
    # Arms by outputs: the baseline, and then centred indicators of the other arms.
    coding = np.eye(nuisance.arms) - np.bincount(labels, held.weight, nuisance.arms) / held.weight.sum()
    coding[:, 0] = 1

    def pose(sample: Sample) -> Problem:
        return _pose_mean(nuisance, shape, sample, loading=coding[arm_of(sample)])

    levels = _level_effects(nuisance, rows, pose)
    response = nuisance.response(held)
    varies = all((labels == arm).any() and np.ptp(response[labels == arm]) > 0 for arm in range(nuisance.arms))
    predictor: Predictor
    if varies and held.x.width and learner.shares_arms:
        predictor = Index.fit(learner, rows, pose, levels, seed).predictor
        to_arms = coding.T
    else:
        subsets = [rows.where(partial(_in_arm, arm_of, arm)) for arm in range(nuisance.arms)]
        pose_alone = partial(_pose_mean, nuisance, shape)
        predictor = Columns([Index.fit(learner, subset, pose_alone, levels, seed).predictor for subset in subsets])
        to_arms = np.eye(nuisance.arms)

    def index(sample: Sample) -> Array:
        """n by arms, without the levels' effects."""
        return predictor(nuisance.features(sample)) @ to_arms

    if levels is None:
        return lambda sample: shape.mean(index(sample))
    effects = _effects_by_arm(nuisance, shape, held, index(held), levels)
    return lambda sample: shape.mean(index(sample) + _at_levels(effects, sample))


def _effects_by_arm(nuisance: Nuisance, shape: Shape, sample: Sample, index: Array, shared: Array) -> Array:
    """Levels by arms. Each factor's `shared` effects, levels by 1, are in turn allowed to differ by arm."""
    assert sample.levels is not None and nuisance.arm is not None
    arm = nuisance.arm(sample)
    problem = _pose_mean(nuisance, shape, sample)
    effects = np.tile(shared, nuisance.arms)
    # Where the effect is the same in every level, the deviations are all noise, so they are shrunk a little more.
    shrinkage = 2 * _mean_shrinkage(shape)
    for codes in sample.levels.codes.T:
        fitted = nuisance.own(index + _at_levels(effects, sample), sample)
        residuals = Residuals.of(problem, fitted, 0)
        seen, level = np.unique(codes, return_inverse=True)
        effects[seen] += arm_deviations(residuals, level, arm, nuisance.arms, shared[seen, 0], shrinkage)
    return effects


def train(nuisance: Nuisance, learners: Mapping[str, Target], rows: Rows[Sample], seed: int) -> Model:
    """Fit a nuisance on these rows."""
    learner = {**HELPERS, **learners}[nuisance.learner]
    if nuisance.where:
        rows = rows.where(nuisance.where)
    if pose := nuisance.problem:
        predictor = learner.fit(rows.map(pose), seed)
        return lambda sample: predictor(pose(sample).x)
    shape = nuisance.shape if learner.fits_probabilities else SQUARE
    if nuisance.arm:
        return _arm_model(nuisance, learner, rows, shape, seed)
    if nuisance.classes > 2 and shape is LOGISTIC:
        return _class_model(nuisance, learner, rows, seed)
    return _mean_model(nuisance, learner, rows, shape, seed)
