"""An allowance for the confounding that both nuisances missed.

An orthogonal average is biased by the imbalance that its weights leave in the error of the outcome's model. That error
is unseen, but the imbalance in what the model found can be measured. The allowance takes the two to be in proportion:

    bias = imbalance in what the model found * the share that it missed.

Only what lies beyond lines and levels' effects counts, since those are hardly shrunk and their errors are noise.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from orthostat.core.rows import TINY, Array
from orthostat.data.sample import Sample
from orthostat.fitting.learners import DEFAULTS
from orthostat.fitting.nuisance import Nuisance
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import Population
from orthostat.inference.sandwich import errors_of_sums
from orthostat.numerics.levels import series

# An imbalance within this many standard errors is put down to chance.
CHANCE_Z = 2
# What was missed is finer than what was found, so the weights balance it less well. They are taken to leave this share
# of the imbalance that they remove from the model.
LEFT_UNBALANCED = 0.25
# What a model missed, in variances between the folds' models, which share most of their rows and their blind spots.
# This and the last were set for the coverage of random problems.
MISSED_PER_DISAGREEMENT = 5
# With more lines than this for each row, they must be shrunk, and count like anything else.
UNSHRUNK_LINES = 0.25
# The most rows on which an imbalance is measured, and on which the folds' models are compared.
MEASURED_ROWS = 20_000
COMPARED_ROWS = 2000
# The most models that are compared, which bounds the cost.
COMPARED_MODELS = 4


def allowance(fit: Estimation, population: Population) -> Array:
    """For each contrast, the bias that standard errors allow for. It was calibrated for the default learner alone."""
    if not fit.loss.averages.gauged or fit.crossfit.learners["outcome"] != DEFAULTS[True]:
        return np.zeros(len(fit.contrasts))
    return missed_confounding(fit, population)


def missed_confounding(fit: Estimation, population: Population) -> Array:
    """For each contrast, the likely bias, with its sign."""
    outcomes = [nuisance for nuisance in fit.loss.averages.nuisances if nuisance.learner == "outcome"]
    compared = [outcome for outcome in outcomes if len(fit.crossfit.models.get(outcome.key, ())) > 1]
    biases = (_bias(fit, population, outcome) for outcome in compared)
    return fit.once(("missed confounding", population), lambda: sum(biases, np.zeros(len(fit.contrasts))))


def _bias(fit: Estimation, population: Population, outcome: Nuisance) -> Array:
    sample = fit.scored.held.some(MEASURED_ROWS, fit.seed)
    found = _beyond_lines(sample, _without_levels(fit, outcome, sample), fit.dataset.nobs)
    loss = fit.loss.averages
    unweighted = _flattened(sample, [other for other in loss.nuisances if other.learner == "treatment"])
    left = _imbalance(fit, population, sample, outcome, found)
    raw = _imbalance(fit, population, unweighted, outcome, found)
    imbalance = left + LEFT_UNBALANCED * (raw - left)
    if not imbalance.any():
        return imbalance
    missed = MISSED_PER_DISAGREEMENT * _disagreement(fit, outcome)
    return imbalance * missed / (missed + _mean_square(sample, outcome.own(found, sample)) + TINY)


def _in_one_level(sample: Sample) -> Sample:
    if sample.levels is None:
        return sample
    codes = np.broadcast_to(sample.levels.codes[0], sample.levels.codes.shape)
    return replace(sample, levels=replace(sample.levels, codes=codes))


def _without_levels(fit: Estimation, outcome: Nuisance, sample: Sample) -> Array:
    """Out-of-fold predictions, as if all rows had the same level of each factor that has no columns."""
    if sample.levels is None:
        return outcome(sample)
    return fit.crossfit.out_of_fold(outcome, _in_one_level(sample))


def _beyond_lines(sample: Sample, values: Array, rows: int) -> Array:
    """The residuals of `values`, n by k, from a weighted regression on the lines that can be left unshrunk."""
    lines = series(sample.x, rich=False)
    if len(lines) > UNSHRUNK_LINES * rows:
        lines = lines[:1]
    weighted = lines * sample.weight
    return values - lines.T @ np.linalg.lstsq(weighted @ lines.T, weighted @ values)[0]


def _flattened(sample: Sample, nuisances: Iterable[Nuisance]) -> Sample:
    """With each of these nuisances held at its mean."""
    for nuisance in nuisances:
        predictions = nuisance(sample)
        mean = np.average(predictions, axis=0, weights=sample.weight)
        sample = sample.carrying(nuisance, np.broadcast_to(mean, predictions.shape))
    return sample


def _imbalance(fit: Estimation, population: Population, sample: Sample, outcome: Nuisance, part: Array) -> Array:
    """How far the averages would move if the outcome's model lacked this part, as far as that is beyond chance."""
    with_part = fit.loss.averages.scores(sample, population)
    without = fit.loss.averages.scores(sample.carrying(outcome, outcome(sample) - part), population)
    moves = sample.weight[:, None] * (without.numerator - with_part.numerator)
    total = moves.sum(0)
    z = np.abs(total) / (errors_of_sums(sample, moves) + TINY)
    # The fourth power lets a clear imbalance count almost in full, with no jump at the threshold.
    kept = 1 - (CHANCE_Z / np.maximum(z, CHANCE_Z)) ** 4
    return kept * total / (sample.weight @ with_part.denominator + TINY)


def _disagreement(fit: Estimation, outcome: Nuisance) -> float:
    """The variance between the folds' models."""
    sample = _in_one_level(fit.scored.held.some(COMPARED_ROWS, fit.seed))
    models = list(fit.crossfit.models[outcome.key].values())[:COMPARED_MODELS]
    by_model = np.array(
        [outcome.own(_beyond_lines(sample, model(sample), fit.dataset.nobs), sample) for model in models]
    )
    return _mean_square(sample, by_model.std(0, ddof=1))


def _mean_square(sample: Sample, values: Array) -> float:
    return float(np.average(values**2, axis=0, weights=sample.weight).sum())
