"""Who got which arm, how likely that was, and the doubly robust scores that follow."""

from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from orthostat.core.risk import LOGISTIC, SQUARE
from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.fitting.learners import Getter, Nuisance
from orthostat.fitting.loss import Scores

POPULATIONS = ("all", "treated", "untreated", "overlap")
# An estimated propensity is not let below this multiple of its arm's share.
FLOOR = 0.02


@dataclass(frozen=True, eq=False)
class Assignment:
    """`needs` lists the arms whose propensity is inverted; by default, all. If `direct`, the weights come
    from a learned representer and not from the propensity."""

    labels: list[str]
    shares: Array
    known: bool = False
    arm: Getter = attrgetter("t")
    needs: tuple[int, ...] | None = None
    direct: bool = False

    @property
    def nuisance(self) -> Nuisance:
        return Nuisance("propensity", "treatment", self.arm, LOGISTIC, classes=len(self.shares))

    def regression(self, name: str, learner: str, response: Getter, binary: bool) -> Nuisance:
        return Nuisance(name, learner, response, LOGISTIC if binary else SQUARE, arm=self.arm, arms=len(self.shares))

    @property
    def floor(self) -> Array:
        return FLOOR * self.shares * (not self.known)

    def _raw(self, sample: Sample) -> Array:
        if self.direct:
            return 1 / np.maximum(sample.values["representer"], 1)
        return np.clip(sample.values["propensity"], 0, 1)

    def propensity(self, sample: Sample) -> Array:
        """Safe to divide by."""
        return np.maximum(self._raw(sample), self.floor)

    def ratio(self, sample: Sample, population: str) -> Array:
        """For each arm, the weight that makes its rows stand for the population."""
        raw = self._raw(sample)
        density = {"all": 1.0, "treated": 1 - raw[:, :1], "untreated": raw[:, :1]}[population]
        return density / self.propensity(sample)

    def scores(self, sample: Sample, y: Array, means: Array, population: str) -> Scores:
        arm = self.arm(sample)
        treated, control = np.equal.outer(arm, np.arange(1, len(self.shares))) * 1.0, (arm == 0)[:, None] * 1.0
        residual = (y - means[np.arange(len(y)), arm])[:, None]
        effect, raw = means[:, 1:] - means[:, :1], self._raw(sample)
        if population == "overlap":
            share = raw[:, 1:] / np.maximum(raw[:, 1:] + raw[:, :1], 1e-12)
            surprise = treated - (treated + control) * share
            square = surprise**2
            return Scores(
                square * effect + surprise * residual, square, surprise, square, residual + surprise * effect, surprise
            )
        safe = self.propensity(sample)
        if population == "all":
            members, up, down = np.ones_like(treated), 1 / safe[:, 1:], 1 / safe[:, :1]
        elif population == "treated":
            members, up, down = treated, np.ones_like(treated), raw[:, 1:] / safe[:, :1]
        else:
            members, up, down = control + 0 * treated, raw[:, :1] / safe[:, 1:], np.ones_like(control)
        riesz = treated * up - control * down
        return Scores(members * effect + riesz * residual, members, riesz, members * (up + down), residual)
