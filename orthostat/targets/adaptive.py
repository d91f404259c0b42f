"""The sieve, and the default: classes that grow a basis where the data call for it and then shrink it."""

from dataclasses import dataclass

import numpy as np

from orthostat.core.features import Features, Problem
from orthostat.core.risk import Risk
from orthostat.core.rows import Array, Rows
from orthostat.numerics import series
from orthostat.numerics.basis import Basis, Piece
from orthostat.numerics.edges import rules
from orthostat.numerics.kernels import Similarity, eigenfunctions, lengths_from
from orthostat.numerics.likelihood import Settled, settle
from orthostat.numerics.trees import boost
from orthostat.targets.base import Expansion, Predictor, Target
from orthostat.targets.boost import Trees
from orthostat.targets.shrunken import average, on_all_rows, pilot, single

LINES = ("line", "guide")
SERIES = (*LINES, "curve", "detail", "pair", "link")
# Each class that the default averages: its name, its kinds of piece, and its prior weight.
CLASSES = (
    ("constant", (), 0.15),
    ("linear", LINES, 0.2),
    ("sieve", SERIES, 0.2),
    ("kernel", (*LINES, "kernel"), 0.1),
    ("rules", ("rule",), 0.2),
    ("rules", (*LINES, "rule"), 0.1),
    ("combined", (*SERIES, "kernel", "rule"), 0.1),
)


class Additive(Target):
    """A line and a few curves in each variable, on a bounded sample: a rough and quick fit."""

    name = "additive"

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        return single(series.additive_fit(pilot(rows, seed)), "additive")


@dataclass(frozen=True)
class Sieve(Target):
    """Smooth series in each variable, plus products of pairs. The loss's marginal likelihood sets each one's size.

    Args:
        interactions: Whether to look for pairs.
    """

    interactions: bool = True
    name = "sieve"
    distributable = True

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = pilot(rows, seed)
        fit = series.additive_fit(problem)
        pieces = series.survey(problem, fit, self.interactions).pieces
        fit = on_all_rows(rows, settle(problem, Basis(fit.basis.outputs, pieces), fit))
        return single(fit, f"{fit.basis.size} series terms")


@dataclass(frozen=True, eq=False)
class Boosted(Predictor):
    """An expansion, plus trees for what it missed."""

    expansion: Expansion
    trees: Trees

    def evaluate(self, x: Features) -> Array:
        return self.expansion.evaluate(x) + self.trees.evaluate(x)

    def as_expansion(self) -> Expansion:
        return self.expansion


@dataclass(frozen=True)
class Auto(Target):
    """Constant, linear, sieve, kernel and rule classes, averaged by the marginal likelihood of the loss.

    Boosted trees then take up what is left, if they help on held-out rows.

    Args:
        thorough: Without it, the classes are shrunk together in one fit, and kernels and rules are tried only where
            there are clear signs of curvature. `learner="auto"` means this: nuisance errors enter only as products.
    """

    thorough: bool = True
    name = "auto"
    estimates_bias = True
    distributable = True

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = pilot(rows, seed)
        fit = series.additive_fit(problem)
        survey = series.survey(problem, fit, interactions=True)
        pieces = survey.pieces + series.links(problem, fit)
        if problem.hint is not None and problem.x.width and self.thorough:
            hinted = Problem(problem.x, Risk(problem.hint[:, None], np.ones((len(problem), 1))), problem.cluster)
            pieces = series.guided(problem, pieces, series.additive_fit(hinted))
        curved = [output for output in problem.varying if self.thorough or survey.curvature[output] > 12]
        pieces += [piece for output in curved for piece in _kernel(problem, survey, output)]
        pieces += self._rules(problem, fit, survey.strength, curved)
        fit = settle(problem, Basis(fit.basis.outputs, pieces), fit)
        final = on_all_rows(rows, fit)
        expansion = average(final, CLASSES) if self.thorough else single(final, "classes shrunk together")
        # Where little curvature stands out from the noise, trees will find nothing either.
        if survey.curvature.sum() < 40:
            return expansion
        variables = series.leading(series.relevance(fit, problem.x.width).sum(0), 10, above=-1)
        t = expansion(problem.x) if self.thorough or final is not fit else fit.t
        trees, z = boost(problem, t, variables, seed, depth=4, rate=0.2, rounds=200, patience=3)
        if z < 1.5:
            return expansion
        note = f"{expansion.note}; {len(trees)} boosted trees on the remainder"
        return Boosted(expansion, Trees(np.zeros(fit.basis.outputs), trees), note=note, weights=expansion.weights)

    def _rules(self, problem: Problem, fit: Settled, strength: Array, outputs: list[int]) -> list[Piece]:
        pools = {
            output: series.leading(strength[output], 8, above=1) for output in outputs if strength[output].sum() > 8
        }
        pools = {output: pool for output, pool in pools.items() if pool}
        # The search needs each row's Hessian to be of rank one.
        if not pools or len(problem.risk[:100].root(fit.t[:100])) > 1:
            return []
        strong = [fit.basis.pieces[i] for i in series.leading(fit.strength, 24, above=4)]
        lines = [piece for piece in strong if piece.kind == "line"]
        return rules(problem, fit.t, fit.likelihood.noise.own, lines, pools, self.thorough)


def _kernel(problem: Problem, survey: series.Survey, output: int) -> list[Piece]:
    """A kernel in the variables that matter most, with more eigenfunctions the more curvature there is."""
    hint = survey.strength[output] + 1
    variables = series.leading(hint, 8, above=hint.max(initial=0) * 1e-3)
    if len(variables) < 2:
        return []
    similarity = Similarity("matern", tuple(variables), lengths_from(hint[variables]))
    size = int(np.clip(3 * survey.curvature[output] ** 0.5, 16, 80))
    return [eigenfunctions(similarity, problem.x, output, size + 24, size, beyond_lines=True)[0]]
