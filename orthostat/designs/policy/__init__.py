"""Who to treat."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from math import isfinite
from numbers import Real
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, get_args

from orthostat.designs.entry import entry_point
from orthostat.errors import OrthostatError, require_choice, require_count
from orthostat.options import PerArm, Shell, StrataOption, TreatmentCall, parse_value

if TYPE_CHECKING:
    from orthostat.designs.policy.result import PolicyResult

RuleName: TypeAlias = Literal["tree", "linear", "softmax", "unrestricted"]
RewardName: TypeAlias = Literal["auto", "dr", "direct", "ips"]
MOST_DEPTH = 6


@dataclass(frozen=True, kw_only=True)
class Goal:
    """What the rule is to be like, and to achieve."""

    rule: Annotated[RuleName, '`"tree"`, `"linear"`, `"softmax"` or `"unrestricted"`.'] = "tree"
    depth: Annotated[int, "A tree's most levels."] = 2
    cost: Annotated[
        PerArm,
        "Of treating, in the outcome's units: a number, a column, or a dict of those by arm. For a continuous "
        "treatment, the cost of a unit.",
        Shell("Of treating: a number, a column, or ARM=VALUE,ARM=VALUE.", parse=parse_value, numeric=True),
    ] = 0
    budget: Annotated[float | None, "The largest share of units that may get anything but the baseline."] = None
    maximize: Annotated[bool, "Whether a higher outcome is better.", Shell(kind=bool, flag="--maximize/--minimize")] = (
        True
    )
    min_leaf: Annotated[
        int | None, "A tree's fewest rows in a leaf. By default 20, or 1% of the rows if that is more."
    ] = None
    variance_penalty: Annotated[
        float | Literal["auto"],
        'The multiplier on the root second moment of the rule\'s scores. `"auto"` is sqrt(VC dimension / n).',
        Shell(parse=parse_value),
    ] = 0
    loss: Annotated[
        RewardName,
        'What the rule maximizes: `"auto"`, the fitted effects; `"dr"`, the raw doubly robust scores; or, for '
        'comparison, `"direct"` or `"ips"`.',
    ] = "auto"

    def __post_init__(self) -> None:
        require_choice("rule", self.rule, get_args(RuleName))
        require_choice("loss", self.loss, get_args(RewardName))
        require_count("depth", self.depth, 0)
        if self.depth > MOST_DEPTH:
            raise OrthostatError(
                f'depth={self.depth} is above the limit of {MOST_DEPTH}. For a rule that rich, use rule="unrestricted".'
            )
        if self.min_leaf is not None:
            require_count("min_leaf", self.min_leaf, 1)
        if self.budget is not None and not (isinstance(self.budget, Real) and 0 <= self.budget <= 1):
            raise OrthostatError(f"budget={self.budget!r} must be the share of units that can be treated, from 0 to 1.")
        penalty = self.variance_penalty
        if penalty != "auto" and not (isinstance(penalty, Real) and penalty >= 0):
            raise OrthostatError('`variance_penalty` must be "auto", or a number that is not negative.')
        if self.rule == "unrestricted" and (self.loss != "auto" or penalty):
            raise OrthostatError(
                'rule="unrestricted" follows the fitted effects, so it takes no `loss` or `variance_penalty`.'
            )
        if not all(isinstance(cost, str) or (isinstance(cost, Real) and isfinite(cost)) for cost in self.costs):
            raise OrthostatError("`cost` must be a number, a column name, or a dict of those by arm.")

    @property
    def costs(self) -> list[Any]:
        return list(self.cost.values()) if isinstance(self.cost, Mapping) else [self.cost]

    @property
    def sign(self) -> int:
        return 1 if self.maximize else -1


@dataclass(frozen=True, kw_only=True)
class PolicyCall(Goal, TreatmentCall):
    doses: Annotated[
        Sequence[float] | None,
        "For a continuous treatment, the doses to choose from, baseline first. By default seven, from the 10th "
        "percentile to the 90th.",
        Shell("Repeat for each dose, baseline first.", list[float] | None, flag="--dose"),
    ] = None
    strata: StrataOption = None

    def __post_init__(self) -> None:
        Goal.__post_init__(self)
        TreatmentCall.__post_init__(self)

    @property
    def goal(self) -> Goal:
        return Goal(**{own.name: getattr(self, own.name) for own in fields(Goal)})


@entry_point(PolicyCall)
def policy(call: PolicyCall) -> "PolicyResult":
    """Learn who to treat, as a rule in the modifiers, and what that is worth."""
    from orthostat.designs.policy.result import estimate

    return estimate(call)
