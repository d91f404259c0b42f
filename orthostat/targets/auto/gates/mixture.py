"""Run a chain where the data call for one, and mix the average of its draws with an expansion."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from orthostat.core.features import Features, Problem
from orthostat.core.rows import Array, Rows, subsample
from orthostat.targets.auto.gates import tuning
from orthostat.targets.auto.gates.average import Average, fit_draws
from orthostat.targets.auto.gates.chain import run_chain
from orthostat.targets.auto.gates.coordinates import Coordinates, choose_coordinates
from orthostat.targets.auto.gates.inputs import Residuals, clipping_limit, design_effect, observe
from orthostat.targets.auto.likelihood import Noise
from orthostat.targets.base import Expansion, Predictor


@dataclass(frozen=True, eq=False)
class Mixture(Predictor):
    """(1 - share) expansion + share gates. `unseen` is the squared error allowed for what neither of them can see."""

    expansion: Expansion
    gates: Average
    share: float
    unseen: float

    def evaluate(self, x: Features) -> Array:
        t = self.expansion.evaluate(x)
        return t + self.share * (self.gates.evaluate(x) - t) if self.share else t

    def as_expansion(self) -> Expansion:
        return self.expansion

    def squared_error(self, x: Features, of_expansion: Array) -> Array:
        """The mean squared distance from the fit to a truth that is drawn from one of the two posteriors."""
        mean, variance = self.gates.moments(x)
        gap = mean - self.expansion.evaluate(x)
        if_expansion = of_expansion + (self.share * gap) ** 2
        if_gates = variance + ((1 - self.share) * gap) ** 2
        unseen = self.unseen * self.gates.coordinates.multiplier(x)[:, None] ** 2
        return (1 - self.share) * if_expansion + self.share * if_gates + unseen


def suits_gates(problem: Problem) -> bool:
    """Whether the risk is a weighted sum of squares in one output, on enough rows."""
    risk = problem.risk
    is_least_squares = risk.shape.quadratic and risk.linear is None and risk.outputs == len(problem.varying) == 1
    return is_least_squares and problem.x.width > 0 and len(problem) >= tuning.FEWEST_ROWS


def mix_with_gates(rows: Rows[Problem], expansion: Expansion, strength: Array, noise: Noise, seed: int) -> Predictor:
    """The expansion, and as much of the gates as the data call for. `strength` is each variable's z^2 in it."""
    problem = subsample(rows.held, tuning.MOST_ROWS, seed)
    raw = Residuals.of(problem, expansion)
    if raw.clipped.std() <= tuning.EXACT_FIT * np.abs(raw.response).mean():
        return expansion
    residuals_of = partial(Residuals.of, fit=expansion, limit=clipping_limit(raw.clipped, rows.size))
    residuals = residuals_of(problem)
    coordinates = choose_coordinates(problem, strength, seed)
    curvature = residuals.root**2
    effect = design_effect(problem.cluster, curvature, noise)
    rounds = _most_rounds(problem.x, coordinates, residuals, effect, expansion.dimension, seed)
    if rounds < tuning.FEWEST_ROUNDS:
        return expansion
    chain = run_chain(observe(problem.x, coordinates, residuals, effect, seed), rounds, seed)

    dispersion = effect * (curvature @ raw.clipped**2) / curvature.sum()
    squared_multiplier = coordinates.multiplier(problem.x) ** 2
    gates = fit_draws(rows, residuals_of, coordinates, chain.draws, np.mean(curvature * squared_multiplier), dispersion)
    variance = gates.moments(problem.x)[1][:, 0]
    found = chain.clear_gates + (tuning.PROPORTIONAL_GATES if coordinates.baseline else 0)
    share = 0.0
    if found:
        # A posterior mean's degrees of freedom are its variances, summed in units of the noise.
        extra = curvature @ variance / dispersion - expansion.dimension
        agreement, distance = np.divide(rows.sum(partial(_compare, residuals_of, gates)), dispersion)
        share = _share(agreement - extra, distance, found)
    unseen = (tuning.UNSEEN + tuning.UNSEEN_BY_SHARE * share) * variance.mean() / squared_multiplier.mean()
    weights = {name: (1 - share) * weight for name, weight in (expansion.weights or {}).items()} | {"gates": share}
    note = f"{expansion.note}, and mixed with products of gates" if share else expansion.note
    return Mixture(expansion, gates, share, unseen, note=note, weights=weights)


def _most_rounds(
    x: Features, coordinates: Coordinates, residuals: Residuals, effect: float, dimension: float, seed: int
) -> int:
    """Many rows make a chain slow, so it is cut short if the expansion is simple and a brief chain finds no fault."""
    affordable = round(tuning.MOST_ROUNDS * (tuning.CHEAP_ROWS / len(x)) ** 2)
    if len(x) <= 2 * tuning.CHEAP_ROWS or dimension > tuning.SIMPLE_DIMENSION or coordinates.baseline:
        return tuning.MOST_ROUNDS
    remainder = observe(x, coordinates, residuals._replace(t=np.zeros(len(x))), effect, seed)
    probe = run_chain(remainder, tuning.PROBING_ROUNDS, seed, tuning.PROBED_TERM)
    return tuning.MOST_ROUNDS if probe.clear_gates else affordable


def _compare(residuals_of: Callable[[Problem], Residuals], gates: Average, problem: Problem) -> tuple[float, float]:
    """The inner products of the step from the expansion to the gates with the residual, and with itself."""
    residuals = residuals_of(problem)
    step = residuals.root * (gates.evaluate(problem.x)[:, 0] - residuals.t)
    return step @ residuals.clipped, step @ step


def _share(agreement: float, distance: float, found: float) -> float:
    """Mallows's weight, agreement / distance, shrunk towards a guess that grows with the gates that were found."""
    guess = tuning.MOST_GUESSED_SHARE * found / (found + tuning.HALF_SHARE_GATES)
    return float(np.clip((agreement + tuning.GUESS_STRENGTH * guess) / (distance + tuning.GUESS_STRENGTH), 0, 1))
