"""The default learner: smooth terms, the pieces that their residuals call for, and boosted trees on what is left."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from orthostat.core.features import Features, Problem
from orthostat.core.rows import Array, Rows, subsample
from orthostat.numerics.basis import Basis, Piece
from orthostat.numerics.deep_trees import Forest
from orthostat.numerics.residuals import Residuals
from orthostat.targets.auto.averaging import single_class
from orthostat.targets.auto.default import propose_pieces
from orthostat.targets.auto.likelihood import ShrunkenFit, fit_shrunken
from orthostat.targets.auto.pilot import on_all_rows, pilot_sample
from orthostat.targets.auto.series import additive_fit, survey_series
from orthostat.targets.auto.shrinkage import covariance
from orthostat.targets.base import Predictor, Target
from orthostat.targets.learner.clusters import independent_rows, independent_variables
from orthostat.targets.learner.search import INTERACTIONS, Search

# Rows probed, per root of all the rows. Structure can bias an average once it explains about 1 / sqrt(n) of the
# noise, and a probe of m rows sees about 100 / m.
PROBED_ROWS = 100
# With fewer independent rows, what a search finds is mostly chance.
FEWEST_SEARCHED = 120
# Undersmoothing multiplies the baseline's prior variances by this. It takes out most of the shrinkage of what the data
# half see, and adds little noise where they see nothing.
UNDERSMOOTHING = 8
# Lines, which include a factor's levels, are the likeliest confounders and few beside the rows, so they get more.
LINE_UNDERSMOOTHING = 25


@dataclass(frozen=True, eq=False)
class WithForests(Predictor):
    """A fit, plus boosted trees for what it missed."""

    start: Predictor
    forests: Sequence[Forest]

    def evaluate(self, x: Features) -> Array:
        outputs = self.start.evaluate(x)
        for forest in self.forests:
            outputs[:, forest.output] += forest(x)
        return outputs


@dataclass(frozen=True)
class Learner(Target):
    """What `learner="auto"` means. It starts from the default class's pieces, shrunk together, and probes the residuals
    for waves, interactions, oblique directions and local structure. It spends time on those only where they show.

    Args:
        undersmooth: Shrink less than would predict best. An average's bias is the product of two nuisances' errors,
            and shrinkage makes both err the same way, so the outcome's model trades that bias for a little noise.
    """

    undersmooth: bool = False
    name = "auto"
    description = "series, kernel and rule models and boosted trees, each used as far as the residuals called for it"
    distributable = True

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        pilot = pilot_sample(rows, seed)
        additive = additive_fit(pilot)
        pieces = propose_pieces(pilot, additive, survey_series(pilot, additive, interactions=True), thorough=False)
        pieces = _without_separation(pilot, additive, pieces)
        smooth = on_all_rows(rows, fit_shrunken(pilot, Basis(pilot.risk.outputs, pieces), additive))

        probed = subsample(rows.held, max(len(pilot), int(PROBED_ROWS * rows.size**0.5)), seed)
        if rows.size > len(pilot):
            smooth = replace(smooth, t=smooth.basis.predict(smooth.coef, probed.x))
        fit = smooth
        trials = []
        searchable = probed.x.width > 0 and len(probed) >= FEWEST_SEARCHED
        for output in probed.varying if searchable else ():
            search = _searched(probed, fit, output, seed)
            fit = search.fit
            trials.append(search.trees)
        if fit is not smooth:
            fit = on_all_rows(rows, fit)

        expansion = single_class(fit, "classes shrunk together")
        if self.undersmooth:
            expansion = replace(expansion, coef=_undersmoothed(fit))
        forests = [trial.regrown(probed, expansion(probed.x), seed) for trial in trials if trial.helps]
        return WithForests(expansion, forests) if forests else expansion


def _without_separation(problem: Problem, additive: ShrunkenFit, pieces: list[Piece]) -> list[Piece]:
    """An interaction that picks out a few clusters of one class would drive their probability to 0 or 1."""
    if problem.risk.shape.quadratic:
        return pieces
    independent = set(independent_variables(problem, Residuals.of(problem, additive.t, 0)))
    return [piece for piece in pieces if piece.kind not in INTERACTIONS or independent.issuperset(piece.variables)]


def _searched(problem: Problem, fit: ShrunkenFit, output: int, seed: int) -> Search:
    """The fit, with the pieces that one output's residuals call for."""
    search = Search(problem, fit, output, range(problem.x.width), seed)
    independent = independent_variables(problem, search.residuals)
    if len(independent) == problem.x.width:
        return search.extended()
    rows = independent_rows(problem, search.residuals, seed)
    if independent:
        fit = replace(search, variables=independent).extended().fit
    thinned = replace(search, problem=problem[rows], fit=replace(fit, t=fit.t[rows]))
    found = thinned.extended().fit if len(rows) >= FEWEST_SEARCHED else thinned.fit
    if found is not thinned.fit:
        fit = fit_shrunken(problem, found.basis, found)
    return replace(search, fit=fit)


def _undersmoothed(fit: ShrunkenFit) -> Array:
    """The coefficients under a wider prior for the first output."""
    variances = fit.variances
    for piece, functions in zip(fit.basis.all_pieces, fit.basis.slices):
        if piece.output == 0:
            variances[functions] *= LINE_UNDERSMOOTHING if piece.kind == "line" else UNDERSMOOTHING
    slopes = covariance(fit.likelihood.precision, variances[fit.basis.outputs :]) @ fit.likelihood.information
    return fit.likelihood.quadratic.complete(slopes)
