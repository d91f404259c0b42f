"""What a loss is, and the scores from which averages are estimated."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.risk import Risk
from orthostat.core.rows import Array, Record, Rows
from orthostat.data.sample import Quantity, Sample
from orthostat.errors import OrthostatError, require_choice
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.nuisance import Nuisance
from orthostat.fitting.population import Population
from orthostat.numerics.least_squares import Coefficients

if TYPE_CHECKING:
    from orthostat.fitting.assignment import Assignment

UNCONFOUNDED = "treatment is as good as random given the covariates, and none of them is affected by it"


@dataclass(frozen=True, eq=False)
class Scores(Record):
    """Orthogonal scores, n by contrasts. In any group the effect is sum(numerator) / sum(denominator).

    Attributes:
        riesz: The weight on the outcome's residual in the numerator.
        riesz_moment: The estimand's functional applied to that weight. Sensitivity analysis needs it.
        residual: The outcome's residual is this minus the effect times `lever`.
        regression: Where fixed effects tie the rows together, what gives the projection on a basis in place of
            these sums, contrast by contrast.
        centred: The part of the numerator that rests on outcomes less their stratum's own mean.
    """

    numerator: Array
    denominator: Array
    riesz: Array
    riesz_moment: Array | None = None
    residual: Array | None = None
    lever: Array | float = 0.0
    regression: Callable[[Array], Coefficients] | None = None
    centred: Array | None = None

    @classmethod
    def of_residuals(cls, outcome: Array, treatment: Array) -> Self:
        """For the regression of the outcome's residual on the treatment's, each n by 1."""
        return cls(treatment * outcome, treatment**2, treatment, treatment**2, outcome, lever=treatment)


class Loss(ABC):
    """A loss with nuisances. It asks for them, and turns their predictions into a risk. It does not optimize.

    Attributes:
        title: Its name in a sentence.
        estimand: What its minimizer is, in words.
        assumption: What must hold for that reading, and cannot be checked.
        nuisances: The regressions that the user's learners answer.
        populations: The averages that its scores give. The first is the default.
        outputs: Names for the target's outputs, if they are not the treatment's contrasts.
        stages: Nuisances that need earlier ones come in later stages. Sample splitting gives each its own rows.
        constants: How many of the last outputs do not vary with the modifiers.
        doubly_robust: Whether only the product of the two nuisances' errors enters.
        orthogonal: Whether it has its correction. If not, `averages` is a loss that does.
        weighs: Whether rows count unequally even without sampling weights.
        ties_rows: Whether a row's response holds other rows' noise. The loss then gives `noise`.
        refits_controls: Whether residuals are about a regression on the control rows themselves, not held out.
        gauged: Whether the errors of its averages allow for confounding that the nuisances missed.
        endogenous: Whether the treatment may be confounded even given the covariates.
        assignment: The arms and their propensities, where overlap is at stake.
        mean_treatment: E[T | x], where the treatment's variation about it is at stake instead.
        precision_weights: Where `prepare` leaves the weights that `precision` gives.
    """

    title: str
    estimand: str
    assumption: str = ""
    nuisances: Sequence[Nuisance] = ()
    populations: Sequence[Population] = ()
    outputs: Sequence[str] = ()
    stages = 1
    constants = 0
    doubly_robust = False
    orthogonal = True
    weighs = False
    ties_rows = False
    refits_controls = False
    gauged = True
    endogenous = False
    assignment: "Assignment | None" = None
    mean_treatment: Nuisance | None = None
    precision_weights: Quantity | None = None

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        """The rows, carrying all that `risk` and `scores` read."""
        return crossfit(rows, *self.nuisances)

    @abstractmethod
    def risk(self, sample: Sample) -> Risk: ...

    def problem(self, sample: Sample) -> Problem:
        hint = self.baseline(sample)
        nonnegative = hint is not None and bool((sample.y >= 0).all())
        return Problem(sample.modifiers, self.risk(sample), sample.tied, self.constants, hint, nonnegative)

    def baseline(self, sample: Sample) -> Array | None:
        """The outcome with the treatment's part taken out. Effects often grow with it, or share its predictors."""
        return None

    def scores(self, sample: Sample, population: Population) -> Scores:
        raise OrthostatError(f"The {self.title} loss gives no average effects. Use `tidy()` or `predict()`.")

    def projection(self, sample: Sample, basis: Callable[[Sample], Array], index: Any) -> Any:
        """The loss's own `Estimates` of the effect's projection on a basis, if those from its scores would not do."""
        return None

    def population(self, name: str | None) -> Population:
        """The population of that name, or else the default."""
        if name is None:
            return self.populations[0]
        by_name = {population.name: population for population in self.populations}
        require_choice("population", name, by_name)
        return by_name[name]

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

    @property
    def propensity_known(self) -> bool:
        return any(nuisance.known for nuisance in self.nuisances)

    def noise_weight(self, sample: Sample) -> Array | None:
        """The weight of each row's noise in the gradient, where the loss's curvature does not tell it."""
        return None

    def noise(self, sample: Sample, pull: Array) -> tuple[Array, Array]:
        """For estimates that move by `pull`, estimates by n, with each row's response: how far they move with each
        row's own noise, and that noise."""
        raise NotImplementedError

    def precision(self, sample: Sample) -> Array:
        """Weights, which depend on the modifiers alone, that favour the rows with less noisy scores."""
        if self.precision_weights and sample.has(self.precision_weights):
            return self.precision_weights(sample)
        return np.ones((len(sample), 1))

    def variant(self, **changes: Any) -> Self:
        """A copy with some attributes changed. It shares the nuisances, so none is fitted again."""
        other = copy(self)
        vars(other).update(changes)
        return other
