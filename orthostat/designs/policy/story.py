"""What the summary and the report say of a rule."""

import pandas as pd

from orthostat.designs.policy.learning import Policy
from orthostat.report.document import Block, Listing, Section
from orthostat.report.numbers import with_interval
from orthostat.results.writer import Story, Writer

REWARDS = {
    "auto": "doubly robust scores, smoothed by the fitted effects",
    "dr": "doubly robust scores",
    "direct": "the outcome model's effects (not orthogonal)",
    "ips": "inverse-propensity scores (not orthogonal)",
}
CAPTIONS = {
    "tree": "The rule.",
    "budget": "The held-out gain from treating units in order of their fitted effect, with a pointwise 95% band.",
}


def _answer(writer: Writer, policy: Policy, value: pd.DataFrame) -> list[str]:
    """`value` starts with any comparisons with spending the budget at random, the toughest first."""
    goal = policy.goal
    at_random = value.iloc[: len(policy.at_random)]
    over_baseline = value.iloc[len(at_random)]
    verb = "raises" if goal.maximize else "lowers"

    def gain(row: pd.Series) -> str:
        return f"the rule {verb} {writer.outcome} by {with_interval(row)} per unit, net of cost"

    answer = []
    if len(at_random):
        arm = policy.actions.names[policy.at_random[at_random.index[0]]]
        answer.append(
            f"On held-out rows, {gain(at_random.iloc[0])}, against spending the same budget at random: "
            f"{arm} for {goal.budget:.0%} of units."
        )
        if not (at_random["conf_low"] > 0).all():
            answer.append("The data do not show that it beats treating at random.")
    answer.append(
        f"On held-out rows, {gain(over_baseline)}, against giving everyone {policy.actions.names[0]}. "
        f"It gives another arm to {policy.treated_share:.0%} of units."
    )
    if not over_baseline["conf_low"] > 0:
        answer.append("The data do not show a gain.")
    elif goal.budget is None and not (value["conf_low"].iloc[:-1] > 0).all():
        answer.append("The data do not show that it beats giving everyone the same arm.")
    return answer


def tell(writer: Writer, policy: Policy, value: pd.DataFrame, rules: str) -> Story:
    goal = policy.goal
    blocks: list[Block] = [
        Listing("Rule", rules),
        writer.table("Held-out gain per unit", value, "Each row is valued by a rule learned without it."),
        *writer.figures(CAPTIONS),
    ]
    direction = "higher {} is better (maximize)" if goal.maximize else "lower {} is better (minimize)"
    facts = {
        "Direction": direction.format(writer.outcome),
        "Rule": policy.learned.note,
        "Loss": REWARDS[goal.loss],
        "Cost": str(goal.cost),
        "Budget": "" if goal.budget is None else f"at most {goal.budget:.0%} treated",
    }
    method = (
        f"We then chose {policy.learned.note}, to maximize {REWARDS[goal.loss]}, and valued it on held-out doubly "
        "robust scores."
    )
    sections = {"estimates": Section("The rule and its value", blocks)}
    return Story(_answer(writer, policy, value), sections, facts, method)
