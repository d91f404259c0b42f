"""Classes of series alone: the default's first steps."""

from dataclasses import dataclass

from orthostat.core.features import Problem
from orthostat.core.rows import Rows
from orthostat.numerics.basis import Basis
from orthostat.targets.auto.averaging import single_class
from orthostat.targets.auto.likelihood import fit_shrunken
from orthostat.targets.auto.pilot import on_all_rows, pilot_sample
from orthostat.targets.auto.series import additive_fit, survey_series
from orthostat.targets.base import Predictor, Target


class Additive(Target):
    """A line and a few curves in each variable, on a bounded sample: a rough and quick fit."""

    name = "additive"

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        return single_class(additive_fit(pilot_sample(rows, seed)), "additive")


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
        problem = pilot_sample(rows, seed)
        additive = additive_fit(problem)
        survey = survey_series(problem, additive, self.interactions)
        pilot = fit_shrunken(problem, Basis(problem.risk.outputs, survey.pieces), additive)
        final = on_all_rows(rows, pilot)
        return single_class(final, f"{final.basis.size} series terms")
