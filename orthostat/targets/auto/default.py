"""The default class: propose pieces, shrink them, average the classes that they form, and look for what they lack."""

from dataclasses import dataclass

import numpy as np

from orthostat.core.features import Features, Problem
from orthostat.core.risk import Risk
from orthostat.core.rows import Array, Rows
from orthostat.numerics.basis import Basis, Piece
from orthostat.numerics.kernels import Similarity, eigenfunctions, lengths_from
from orthostat.numerics.trees import boost
from orthostat.targets.auto import tuning
from orthostat.targets.auto.averaging import average_classes, single_class
from orthostat.targets.auto.gates.mixture import mix_with_gates, suits_gates
from orthostat.targets.auto.likelihood import ShrunkenFit, fit_shrunken
from orthostat.targets.auto.links import propose_links, with_guide
from orthostat.targets.auto.pilot import on_all_rows, pilot_sample
from orthostat.targets.auto.relevance import leading, relevance
from orthostat.targets.auto.rules import propose_rules
from orthostat.targets.auto.series import Survey, additive_fit, survey_series
from orthostat.targets.base import Expansion, Predictor, Target
from orthostat.targets.boost import Trees


@dataclass(frozen=True, eq=False)
class Boosted(Predictor):
    """An expansion, plus trees for what it missed."""

    expansion: Expansion
    trees: Trees

    def evaluate(self, x: Features) -> Array:
        return self.expansion.evaluate(x) + self.trees.evaluate(x)

    def as_expansion(self) -> Expansion:
        return self.expansion

    def squared_error(self, x: Features, of_expansion: Array) -> Array:
        return of_expansion + self.trees.evaluate(x) ** 2


@dataclass(frozen=True)
class Auto(Target):
    """Constant, linear, sieve, kernel and rule classes, averaged by the marginal likelihood of the loss.

    The average is mixed with sums of products of gates, which have no fixed basis. For a loss that is not a sum of
    squares in one output, boosted trees take up what is left instead, if they help on held-out rows.

    Args:
        thorough: Without it, the classes are shrunk together in one fit, and kernels and rules are tried only where
            there are clear signs of curvature.
    """

    thorough: bool = True
    name = "auto"
    description = "an average of linear, series, kernel and rule models and a Bayesian sum of adaptive terms"
    estimates_bias = True
    distributable = True

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = pilot_sample(rows, seed)
        additive = additive_fit(problem)
        survey = survey_series(problem, additive, interactions=True)
        basis = Basis(problem.risk.outputs, propose_pieces(problem, additive, survey, self.thorough))
        pilot = fit_shrunken(problem, basis, additive)
        final = on_all_rows(rows, pilot)
        if self.thorough:
            expansion = average_classes(final, tuning.CLASSES)
        else:
            expansion = single_class(final, "classes shrunk together")
        if self.thorough and suits_gates(problem):
            strength = relevance(pilot, problem.x.width)[0]
            return mix_with_gates(rows, expansion, strength, pilot.likelihood.noise, seed)
        if survey.nonlinearity.sum() < tuning.BOOSTING_NONLINEARITY:
            return expansion
        already_evaluated = final is pilot and not self.thorough
        t = pilot.t if already_evaluated else expansion(problem.x)
        return _boost_remainder(problem, expansion, t, relevance(pilot, problem.x.width).sum(0), seed)


def propose_pieces(problem: Problem, additive: ShrunkenFit, survey: Survey, thorough: bool) -> list[Piece]:
    """Every piece that the fit may use."""
    pieces = survey.pieces + propose_links(problem, additive)
    if problem.hint is not None and problem.x.width and thorough:
        hint_risk = Risk(problem.hint[:, None], np.ones((len(problem), 1)))
        pieces = with_guide(problem, pieces, additive_fit(Problem(problem.x, hint_risk, problem.cluster)))
    nonlinear = [
        output for output in problem.varying if thorough or survey.nonlinearity[output] > tuning.QUICK_NONLINEARITY
    ]
    for output in nonlinear:
        pieces += _propose_kernel(problem, survey, output)
    return pieces + propose_rules(problem, additive, survey.strength, nonlinear, thorough)


def _propose_kernel(problem: Problem, survey: Survey, output: int) -> list[Piece]:
    """A kernel in the variables that matter most, with more eigenfunctions the more nonlinearity there is."""
    strength = survey.strength[output] + tuning.KERNEL_STRENGTH_FLOOR
    least = strength.max(initial=0) * tuning.KERNEL_RELATIVE_STRENGTH
    variables = leading(strength, tuning.KERNEL_VARIABLES, above=least)
    if len(variables) < 2:
        return []
    similarity = Similarity("matern", tuple(variables), lengths_from(strength[variables]))
    wanted = tuning.EIGENFUNCTIONS_PER_Z * survey.nonlinearity[output] ** 0.5
    size = int(np.clip(wanted, tuning.FEWEST_EIGENFUNCTIONS, tuning.MOST_EIGENFUNCTIONS))
    piece, _ = eigenfunctions(similarity, problem.x, output, size + tuning.SPARE_LANDMARKS, size, beyond_lines=True)
    return [piece]


def _boost_remainder(problem: Problem, expansion: Expansion, t: Array, strength: Array, seed: int) -> Predictor:
    """Add trees to an expansion whose outputs are `t`, if they help on held-out rows."""
    trees, z = boost(
        problem,
        t,
        leading(strength, tuning.BOOSTING_VARIABLES),
        seed,
        depth=tuning.BOOSTING_DEPTH,
        rate=tuning.BOOSTING_RATE,
        rounds=tuning.BOOSTING_ROUNDS,
        patience=tuning.BOOSTING_PATIENCE,
    )
    if z < tuning.BOOSTING_Z:
        return expansion
    note = f"{expansion.note}; {len(trees)} boosted trees on the remainder"
    return Boosted(expansion, Trees(np.zeros(problem.risk.outputs), trees), note=note, weights=expansion.weights)
