"""Who got which arm, how likely that was, and the doubly robust scores that follow."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np

from orthostat.core.risk import LOGISTIC, Shape
from orthostat.core.rows import Array
from orthostat.data.dataset import Dataset
from orthostat.data.known import known_propensity
from orthostat.data.sample import Sample
from orthostat.data.strata import group_means
from orthostat.data.treatment import Treatment
from orthostat.errors import OrthostatError
from orthostat.fitting.loss import Scores
from orthostat.fitting.nuisance import TREATMENT, Getter, Nuisance
from orthostat.fitting.population import Population

# A propensity below this multiple of its arm's share is next to none. By default, an estimated one is clipped there.
FLOOR = 0.02
# Even with `clip=0`, a propensity must be safe to divide by.
SMALLEST = 1e-12


@dataclass(frozen=True, eq=False)
class Assignment:
    """Rows in arms, the first of which is the baseline.

    Attributes:
        labels: Each arm's name.
        shares: Each arm's weighted share of the rows.
        nuisance: The propensities, n by arms.
        needs: The arms whose propensity is inverted; by default, all.
        representer: Each arm's weight, n by arms, where it is learned directly and not as an inverse propensity.
        clip: The user's bound on estimated propensities.
    """

    labels: list[str]
    shares: Array
    nuisance: Nuisance
    needs: tuple[int, ...] | None = None
    representer: Nuisance | None = None
    clip: float | None = None

    @classmethod
    def of(cls, labels: list[str], shares: Array, arm: Getter, known: Getter | None = None) -> Self:
        return cls(labels, shares, Nuisance("propensity", "treatment", arm, LOGISTIC, classes=len(shares), known=known))

    @classmethod
    def of_variable(cls, dataset: Dataset, variable: Treatment, shares: Array, arm: Getter) -> Self:
        """For the variable that was assigned, and that any known propensities are therefore about."""
        assert variable.arms is not None
        labels = [f"{variable.name} = {label}" for label in variable.arms]
        known = known_propensity(dataset, variable, arm)
        if dataset.rows.held.strata is not None:
            _require_even_within_strata(dataset.rows.held, known)
            known = _stratum_shares
        assignment = cls.of(labels, shares, arm, known)
        clip = dataset.roles.clip
        if clip is not None and not (isinstance(clip, Real) and 0 <= clip < 1 / len(shares)):
            raise OrthostatError(
                f"clip={clip!r} must be a number from 0 to below {1 / len(shares):.3g}, since the propensities of "
                f"{len(shares)} arms add up to 1."
            )
        return replace(assignment, clip=clip)

    @classmethod
    def of_treatment(cls, dataset: Dataset) -> Self:
        return cls.of_variable(dataset, dataset.treatment, dataset.shares, TREATMENT)

    @classmethod
    def of_outcomes(cls, labels: list[str], sample: Sample) -> Self:
        """Rows with an outcome are the baseline, and stand in for those without."""
        shares = np.bincount(_unobserved(sample), sample.weight, 2) / sample.weight.sum()
        return cls(labels, shares, cls.of(labels, shares, _unobserved).nuisance, needs=(0,))

    @property
    def arm(self) -> Getter:
        return self.nuisance.response

    @property
    def known(self) -> bool:
        return self.nuisance.known is not None

    @property
    def needed(self) -> list[int]:
        return list(self.needs or range(len(self.shares)))

    @property
    def floor(self) -> Array:
        """For each arm, the propensity below which it has next to no rows."""
        return FLOOR * self.shares

    @property
    def bound(self) -> Array:
        """For each arm, the least propensity that is used. Known ones are never clipped."""
        if self.known:
            return np.full(len(self.shares), SMALLEST)
        return self.floor if self.clip is None else np.full(len(self.shares), max(self.clip, SMALLEST))

    def regression(self, name: str, learner: str, response: Getter, shape: Shape) -> Nuisance:
        """The mean of `response` under each arm, n by arms."""
        return Nuisance(name, learner, response, shape, arm=self.arm, arms=len(self.shares))

    def _unclipped(self, sample: Sample) -> Array:
        if self.representer:
            return 1 / np.maximum(self.representer(sample), 1)
        return np.clip(self.nuisance(sample), 0, 1)

    def propensity(self, sample: Sample) -> Array:
        """n by arms, and safe to divide by."""
        return np.maximum(self._unclipped(sample), self.bound)

    def ratio(self, sample: Sample, population: Population) -> Array:
        """For each arm, the weight that makes its rows stand for the population: n by arms."""
        return population.chance(self._unclipped(sample)) / self.propensity(sample)

    def scores(self, sample: Sample, y: Array, means: Array, population: Population) -> Scores:
        """member * (f_a - f_0) + (1{T = a} h / e_a - 1{T = 0} h / e_0) (y - f_T), for each arm a but the baseline.

        f is `means`, n by arms, e is the propensity, and h is the chance of being a member of the population.
        """
        arm = self.arm(sample)
        treated = np.equal.outer(arm, np.arange(1, len(self.shares))) * 1.0
        control = (arm == 0)[:, None] * 1.0
        residual = (y - means[np.arange(len(y)), arm])[:, None]
        effect = means[:, 1:] - means[:, :1]
        unclipped = self._unclipped(sample)
        # A stratum that lacks either arm has no part in the contrast.
        compared = (unclipped[:, 1:] > 0) & (unclipped[:, :1] > 0) if self.known else np.ones_like(treated, bool)
        control = control * compared
        if population.tilted:
            return _tilted_scores(treated, control, unclipped, effect, residual)

        propensity = self.propensity(sample)
        if population.treated and population.untreated:
            member = compared * 1.0
            treated_weight = 1 / propensity[:, 1:]
            control_weight = 1 / propensity[:, :1]
        elif population.treated:
            member = treated
            treated_weight = np.ones_like(treated)
            control_weight = unclipped[:, 1:] / propensity[:, :1]
        else:
            member = control
            treated_weight = unclipped[:, :1] / propensity[:, 1:]
            control_weight = np.ones_like(control)
        riesz = treated * treated_weight - control * control_weight
        riesz_moment = member * (treated_weight + control_weight)
        return Scores(member * effect + riesz * residual, member, riesz, riesz_moment, residual)


def _stratum_shares(sample: Sample) -> Array:
    assert sample.strata is not None
    return sample.strata.shares


def _require_even_within_strata(sample: Sample, known: Getter | None) -> None:
    assert sample.strata is not None
    if known and not np.allclose(known(sample), group_means(known(sample), sample.strata.code, sample.weight)):
        raise OrthostatError("`propensity` varies within the strata. Add its column to `strata`, or leave one out.")


def _unobserved(sample: Sample) -> Array:
    return 1 - sample.observed


def _tilted_scores(treated: Array, control: Array, propensity: Array, effect: Array, residual: Array) -> Scores:
    """Regress the outcome's residual on the treatment's, among the rows of each arm and of the baseline."""
    share = propensity[:, 1:] / np.maximum(propensity[:, 1:] + propensity[:, :1], 1e-12)
    surprise = treated - (treated + control) * share
    square = surprise**2
    numerator = square * effect + surprise * residual
    return Scores(numerator, square, surprise, square, residual + surprise * effect, lever=surprise)
