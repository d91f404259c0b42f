"""How a variable depends on the covariates, learned beside the fixed effects.

A learner cannot be given the variable itself, whose fixed effects it would mistake for the covariates' part; nor the
variable less its fixed effects, from which the covariates of a unit's other rows have been taken too. For
V = f(x) + fixed effects + noise, a guess s at f, and M that takes out the fixed effects, it is given

    s(x) + c M(V - s(x)).

M runs over the whole sample, so no fixed effect is ever predicted for a held-out row. The mean of this response is f
if s is, and is nearer to f than s is otherwise: c makes up for the share of each row that M takes away.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from orthostat.core.rows import TINY, Array, Rows
from orthostat.data.sample import Quantity, Sample
from orthostat.designs.fixed_effects import terms
from orthostat.designs.fixed_effects.terms import Term
from orthostat.designs.fixed_effects.trends import absorb_trends
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.nuisance import Nuisance
from orthostat.inference.sandwich import errors_of_sums
from orthostat.numerics.least_squares import LeastSquares

FURTHER_ROUNDS = 2
# In standard errors, how far held-out rows must favour a learner's fit for it to be used, and for another round.
USEFUL = 2.0
UNFINISHED = 5.0
# The most that c can be. With two periods it is 2, and beyond that a round could overshoot.
MOST_STRETCH = 2.0


def stretch(sample: Sample) -> float:
    """c"""
    return min(len(sample) / terms.freedom(sample), MOST_STRETCH)


class Adjustment:
    """Makes `nuisance` f, for each of some `variables`.

    The first guess is the fixed-effects regression on lines and on the bends that matter. It stands unless held-out
    rows clearly favour the learner, so that on simple data the folds change nothing.

    Args:
        treatments: Where the variable is an outcome, the treatments whose effects are first taken out of it.
    """

    def __init__(self, name: str, role: str, variables: Sequence[Term], treatments: Sequence[Term] = ()) -> None:
        self.variables = variables
        self.treatments = treatments
        self.guess = Quantity("guess")
        self.response = Quantity("guess, plus the stretched residual")
        self.nuisance = Nuisance(name, role, self.response)

    def correction(self, sample: Sample) -> Array:
        """What the learner adds to the guess, n by variables."""
        return self.nuisance(sample) - self.guess(sample)

    def _regression(self, sample: Sample, variable: Term, curved: bool) -> tuple[Array, Array]:
        """The first guess, and the residual."""
        of_covariates, treated = terms.first_fit(sample, variable, self.treatments, curved)
        covariates = terms.evaluate(of_covariates, sample)
        design = sample.within(np.vstack([covariates, terms.evaluate(treated, sample)]))
        regression = LeastSquares(design, sample.weight)
        within = sample.within(variable(sample))
        coef = regression.coef(within)
        return coef[: len(covariates)] @ covariates, within - coef @ design

    def _posed(self, sample: Sample, guess: Array, residual: Array) -> Sample:
        others = {key: values for key, values in sample.quantities.items() if key != self.nuisance.key}
        posed = replace(sample, quantities=others).carrying(self.guess, guess)
        return posed.carrying(self.response, guess + stretch(sample) * residual)

    def begin(self, sample: Sample, curved: bool) -> tuple[Sample, Array]:
        """The sample, ready for the learner; and what the guess leaves, n by variables."""
        guesses, residuals = zip(*map(partial(self._regression, sample, curved=curved), self.variables))
        residual = np.column_stack(residuals)
        return self._posed(sample, np.column_stack(guesses), residual), residual

    def _evidence(self, sample: Sample, residual: Array, held_out: Array) -> Array:
        """For each variable, how well the correction predicts what the guess leaves, in standard errors."""
        agreement = sample.within(self.correction(sample).T).T * residual * (sample.weight * held_out)[:, None]
        return agreement.sum(0) / (errors_of_sums(sample, agreement) + TINY)

    def _keeping(self, sample: Sample, useful: Array) -> Sample:
        """With the guess in place of each fit that is not `useful`."""
        guess = self.guess(sample)
        key = self.nuisance.key
        if key in sample.by_repeat:
            each_repeat = np.where(useful, sample.by_repeat[key], guess[:, None])
            sample = replace(sample, by_repeat=sample.by_repeat | {key: each_repeat})
        return sample.carrying(self.nuisance, np.where(useful, self.nuisance(sample), guess))

    def finish(self, sample: Sample, residual: Array, crossfit: CrossFitter) -> Sample:
        """Judge the learner's fit, and make it the next guess for as long as it was far better than the last."""
        held_out = crossfit.held_out(sample)
        evidence = self._evidence(sample, residual, held_out)
        useful = evidence > USEFUL
        sample = self._keeping(sample, useful)
        # Under sample splitting, a further round would learn from fits to its own rows.
        for _ in range(0 if crossfit.scheme == "split" else FURTHER_ROUNDS):
            if evidence.max() < UNFINISHED:
                break
            residual = residual - sample.within(self.correction(sample).T).T
            posed = self._posed(sample, self.nuisance(sample), residual)
            sample = self._keeping(crossfit(Rows(posed), self.nuisance).held, useful)
            evidence = self._evidence(sample, residual, held_out)
        return sample


def learn(adjustments: Sequence[Adjustment], sample: Sample, crossfit: CrossFitter) -> Sample:
    """The sample, carrying all that the adjustments read. The last adjustment is of what identifies the effect."""
    if adjustments:
        sample = absorb_trends(sample, adjustments[-1].variables, crossfit)
    return fit(adjustments, sample, crossfit)


def fit(adjustments: Sequence[Adjustment], sample: Sample, crossfit: CrossFitter) -> Sample:
    """The same, with the fixed effects as they stand."""
    residuals = []
    for adjustment in adjustments:
        learner = crossfit.learners[adjustment.nuisance.learner]
        sample, residual = adjustment.begin(sample, curved=not learner.parametric)
        residuals.append(residual)
    # The first round's fits can all run at once.
    sample = crossfit(Rows(sample), *(adjustment.nuisance for adjustment in adjustments)).held
    for adjustment, residual in zip(adjustments, residuals):
        sample = adjustment.finish(sample, residual, crossfit)
    return sample


def controls(sample: Sample, adjustments: Sequence[Adjustment]) -> Array:
    """The terms to hold fixed beside the fixed effects, terms by n: lines, and what was learned of the last variables.

    The other variables' fits are to be subtracted as they are. A coefficient would shrink a noisy fit, and leave that
    share of the confounding in.
    """
    if not adjustments:
        return terms.evaluate(terms.lines(sample.x), sample)
    lines = terms.evaluate(terms.lines(sample.x) if terms.fits_every_line(sample) else [], sample)
    return np.vstack([lines, adjustments[-1].guess(sample).T, adjustments[-1].correction(sample).T])
