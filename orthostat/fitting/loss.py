"""What a loss is, and the scores from which averages are estimated."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.risk import Risk
from orthostat.core.rows import Array, Record, Rows
from orthostat.data.sample import Sample
from orthostat.errors import OrthostatError
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.learners import Nuisance

if TYPE_CHECKING:
    from orthostat.fitting.assignment import Assignment


@dataclass(frozen=True, eq=False)
class Scores(Record):
    """Orthogonal scores, a column per contrast. In any group the effect is sum(numerator) / sum(denominator).

    Attributes:
        riesz: The weight on the outcome's residual in the numerator.
        riesz_moment: The estimand's functional applied to that weight. Sensitivity analysis needs it.
        residual: The outcome's residual is this minus the effect times `lever`.
        exposure: Replaces `denominator * basis`, where a row's score also holds other rows' effects.
    """

    numerator: Array
    denominator: Array
    riesz: Array
    riesz_moment: Array | None = None
    residual: Array | None = None
    lever: Array | float = 0.0
    exposure: Callable[[Array], Array] | None = None

    def exposed(self, basis: Array, contrast: int) -> Array:
        return self.exposure(basis) if self.exposure else basis * self.denominator[:, contrast]


class Loss(ABC):
    """A loss with nuisances.

    Attributes:
        title: Its name in a sentence.
        estimand: What its minimizer is, in words.
        assumption: What must hold for that reading, and cannot be checked.
        populations: The averages that its scores give. The first is the default.
        outputs: Names for the target's outputs, if they are not the treatment's contrasts.
        stages: Nuisances that need earlier ones come in later stages. Sample splitting gives each its own rows.
        weighs: Whether rows count unequally even without sampling weights.
        assignment: The arms and their propensities, where overlap is at stake.
    """

    title: str
    estimand: str
    assumption: str = ""
    populations: Sequence[str] = ()
    outputs: Sequence[str] = ()
    stages = 1
    constants = 0
    doubly_robust = False
    orthogonal = True
    weighs = False
    assignment: "Assignment | None" = None
    nuisances: Sequence[Nuisance] = ()

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        return crossfit(rows, *self.nuisances)

    @abstractmethod
    def risk(self, sample: Sample) -> Risk: ...

    def problem(self, sample: Sample) -> Problem:
        return Problem(sample.modifiers, self.risk(sample), sample.cluster, self.constants, self.baseline(sample))

    def baseline(self, sample: Sample) -> Array | None:
        """The outcome with the treatment's part taken out. Effects often grow with it, or share its predictors."""
        return None

    @property
    def averages(self) -> "Loss":
        """The loss whose scores give averages."""
        return self

    @property
    def naive(self) -> "Loss | None":
        """The loss without its correction, for comparison."""
        return None

    @property
    def unit(self) -> float:
        """The size of one unit of the risk, where it was rescaled."""
        return 1.0

    def scores(self, sample: Sample, population: str) -> Scores:
        raise OrthostatError(f"The {self.title} loss gives no average effects. Use `tidy()` or `predict()`.")

    def noise_weight(self, sample: Sample) -> Array | None:
        """The weight of each row's noise in the gradient, where the loss's curvature does not tell it."""
        return None

    def precision(self, sample: Sample) -> Array:
        """Weights, which depend on the modifiers alone, that favour the rows with less noisy scores."""
        return sample.values.get("precision", np.ones((len(sample), 1)))
