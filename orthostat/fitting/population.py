"""Whom an average is over."""

from dataclasses import dataclass

import numpy as np

from orthostat.core.rows import Array


@dataclass(frozen=True)
class Population:
    """Some of the units, chosen by their arm.

    Attributes:
        name: What `population=` calls it.
        label: Its row in a table.
        phrase: Its place in a sentence, after "on average".
        untreated: Whether units in the baseline arm are members.
        treated: Whether units in the other arms are.
        tilted: Whether members count by the variance of their treatment, so that no propensity is inverted.
    """

    name: str
    label: str
    phrase: str
    untreated: bool = True
    treated: bool = True
    tilted: bool = False

    def members(self, arm: Array) -> Array:
        return np.where(arm == 0, self.untreated, self.treated)

    def chance(self, propensity: Array) -> Array:
        """Each row's probability of being a member, n by 1, from its propensities, n by arms."""
        baseline = propensity[:, :1]
        return self.untreated * baseline + self.treated * (1 - baseline)


EVERYONE = Population("all", "all", "over everyone")
TREATED = Population("treated", "treated", "among the treated", untreated=False)
UNTREATED = Population("untreated", "untreated", "among the untreated", treated=False)
OVERLAP = Population("overlap", "overlap", "among units that could have had either arm", tilted=True)
