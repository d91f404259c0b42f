"""What the summary and the report say of an effect and of a policy."""

from contextlib import suppress

import numpy as np
import pandas as pd

from orthostat.designs.fixed_effects.loss import Differences
from orthostat.designs.instrument.losses import Compliers, Instrumented
from orthostat.designs.instrument.strength import first_stage, weakness
from orthostat.designs.policy.learning import LOSSES
from orthostat.errors import OrthostatError
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.comparison import textbook
from orthostat.inference.overlap import lack_of_support, leading_population
from orthostat.report.document import Block, Document, Listing, Section, Table
from orthostat.report.numbers import number, p_phrase, with_interval
from orthostat.results.narrative import Teller, coefficient_note

WHOM = {
    "all": "over everyone",
    "treated": "among the treated",
    "untreated": "among the untreated",
    "compliers": "among compliers",
    "overlap": "among units that could have had either arm",
}


def _answer(teller: Teller, population: str) -> list[str]:
    fit, treatment = teller.fit, teller.fit.dataset.encoder.treatment
    assert treatment is not None
    if isinstance(fit.loss, Instrumented) and not first_stage(fit).identifies():
        return [
            f"These data say nothing reliable about the effect of {teller.named(treatment.name)} on {teller.outcome}."
        ]
    weighted = not fit.loss.assignment and not fit.loss.averages.doubly_robust
    whom = (
        "as a weighted average"
        if weighted
        else f"on average {WHOM['compliers' if isinstance(fit.loss, Compliers) else population]}"
    )
    outcome = f"the probability of {teller.outcome}" if fit.dataset.encoder.binary_outcome else teller.outcome
    units = "" if fit.dataset.encoder.binary_outcome else ", in its own units"
    cause, sentences = teller.named(treatment.name), []
    for contrast, row in teller.result.ate(population).iterrows():
        subject = f"One more unit of {cause}" if treatment.arms is None else f"{cause} ({contrast})"
        doubt = " The interval includes zero." if row["conf_low"] <= 0 <= row["conf_high"] else ""
        sentences.append(f"{subject} changes {outcome} by {with_interval(row)}{units}, {whom}.{doubt}")
    return sentences


def _raw_name(fit: Estimation) -> str:
    if isinstance(fit.loss, Differences):
        return "raw difference in changes"
    return "raw difference" if fit.dataset.arms else "raw slope"


def _averages(teller: Teller, leading: str) -> Section:
    fit, result, in_memory = teller.fit, teller.result, not teller.fit.rows.partitioned
    populations = fit.loss.averages.populations if fit.loss.assignment and in_memory else []
    supported = [p for p in dict.fromkeys([leading, *populations]) if not lack_of_support(fit, p)]
    tables = {"compliers" if isinstance(fit.loss, Compliers) else p: result.ate(p) for p in supported}
    if teller.full and in_memory:
        with suppress(OrthostatError):
            tables[_raw_name(fit)] = textbook(fit, False).tidy()
            tables["2SLS" if fit.dataset.roles.instruments else "OLS"] = textbook(fit, True).tidy()
    if not tables:
        return Section("Average effects", [])
    table = pd.concat(tables)
    note = "The last rows are textbook estimates on the same rows, for comparison." if teller.full and in_memory else ""
    blocks: list[Block] = [
        teller.table("Average effects", table.droplevel(1) if len(table) == len(tables) else table, note)
    ]
    if isinstance(fit.loss, Instrumented):
        pieces = [f"{number(low)} to {number(high)}" for low, high in result.anderson_rubin().to_numpy()]
        found = " and ".join(pieces) or "empty, which suggests that the instruments disagree"
        blocks.append(
            f"The first-stage F is {result.first_stage_f:,.1f}. The 95% Anderson-Rubin set, "
            f"valid however weak the instrument, is {found}."
        )
    if fit.settings.repeats > 1 and leading in supported:
        spread = result.splits().agg(["min", "median", "max", "std"]).T
        blocks.append(
            Table(
                f"The average effect across {fit.settings.repeats} splits",
                spread,
                "The estimates above average each row's nuisances over the splits.",
            )
        )
    if isinstance(fit.loss, Differences):
        blocks.append(
            teller.table(
                "Effects by period",
                result.by_period(),
                "Against the last period before adoption. Earlier periods are placebos.",
            )
        )
        blocks += teller.figures({"periods": "Effects by period, with pointwise 95% intervals."})
    return Section("Average effects", blocks)


def _tests(teller: Teller) -> list[Block]:
    result, tests = teller.result, teller.result.heterogeneity()
    p_value = tests["p_value"].iloc[0]
    found = (
        "The effect differs between units"
        if p_value < 0.05
        else "The data do not show that the effect differs between units"
    )
    caveat = "" if p_value < 0.05 else " The patterns below may be noise."
    note = (
        "The overall test combines trends, the strongest modifier and calibration. "
        "Calibration, AUTOC and Qini are held-out and one-sided."
    )
    blocks: list[Block] = [
        f"{found} ({p_phrase(p_value)}).{caveat}",
        teller.table("Tests of a constant effect", tests, note),
    ]
    captions = {
        "sorted_effects": "Held-out effects by fifth of predicted effect.",
        "toc": "The TOC curve: how far the top share's effect exceeds the average.",
    }
    blocks += teller.figures(
        captions | {"qini": "The Qini curve: the gain from targeting that share. All intervals are pointwise, at 95%."}
    )
    if p_value < 0.05:
        table = result.who_benefits()[["least", "most", "estimate", "std_error", "p_value"]]
        blocks.append(
            teller.table(
                "Who is affected most",
                table,
                "Means in the fifths of lowest and highest predicted effect; the estimate is their difference.",
            )
        )
    return blocks


def _heterogeneity(teller: Teller, population: str) -> Section:
    fit, result = teller.fit, teller.result
    blocks: list[Block] = []
    if fit.dataset.encoder.modifier_count and not weakness(fit) and not lack_of_support(fit, population):
        caption = (
            f"The average effect along each leading modifier, {WHOM[population]}. "
            "Bands and intervals are joint within each panel, at 95%."
        )
        blocks += teller.attempt(lambda: teller.figures({"effect": caption}))
        title = "Coefficients" if fit.target.parametric else "Best linear projection"
        if teller.full or not fit.rows.partitioned or fit.target.parametric:
            blocks += teller.attempt(
                lambda: [
                    teller.table(
                        title,
                        result.tidy() if fit.target.parametric else result.blp(population=population),
                        coefficient_note(fit),
                    )
                ]
            )
        tests = teller.attempt(lambda: _tests(teller)) if teller.full else []
        blocks = tests[:1] + blocks + tests[1:]
    return Section("How the effect varies", blocks)


def _sensitivity(teller: Teller) -> list[Block]:
    table = teller.result.sensitivity()
    first = table.iloc[0]
    text = (
        f"To move {'the first' if len(table) > 1 else 'the'} estimate to zero, "
        f"an unobserved confounder would have to explain {first['robustness_value']:.1%} of the "
        "remaining variance of both the outcome and the treatment weights; "
        f"{first['robustness_value_ci']:.1%} would make it insignificant."
    )
    columns = ["estimate", "bound_low", "bound_high", "conf_low", "conf_high", "robustness_value"]
    note = "For a worst-case confounder that explains 3% of each. Confidence limits are one-sided."
    caption = "The bound nearer zero, by the confounder's strength. Beyond the dashed line the effect could be zero."
    return [text, Table("Bounds under confounding", table[columns], note), *teller.figures({"sensitivity": caption})]


def effect(teller: Teller) -> Document:
    fit, population = teller.fit, leading_population(teller.fit)
    unsupported = lack_of_support(fit, population)
    answer = (
        ["No average effect can be estimated, because the arms do not overlap."]
        if unsupported
        else _answer(teller, population)
    )
    sections = {
        "estimates": _averages(teller, population),
        "heterogeneity": _heterogeneity(teller, population),
        "fitted": teller.fitted_class(),
    }
    if teller.full and not isinstance(fit.loss, Instrumented) and fit.dataset.roles.propensity is None:
        sections["sensitivity"] = Section("If a confounder is missing", teller.attempt(lambda: _sensitivity(teller)))
    facts = (
        {}
        if fit.loss.averages.doubly_robust and not fit.dataset.roles.instruments
        else {"Estimand": fit.loss.averages.estimand}
    )
    method = (
        f" Average effects come from the {'doubly robust' if fit.loss.averages.doubly_robust else 'orthogonal'} scores."
    )
    return teller.document(answer, sections, method, **facts)


def policy(teller: Teller) -> Document:
    result = teller.result
    learner, value = result._policy, result.value()
    goal, first = learner.goal, value.iloc[0]
    direction = (
        f"{'higher' if goal.maximize else 'lower'} {teller.outcome} is "
        f"better ({'maximize' if goal.maximize else 'minimize'})"
    )
    treated = np.average(
        1 - learner.probabilities(learner.learned, learner.sample)[:, 0], weights=learner.sample.weight
    )
    answer = [
        f"On held-out rows, the rule {'raises' if goal.maximize else 'lowers'} "
        f"{teller.outcome} by {with_interval(first)} per unit, net of cost, "
        f"against giving everyone {learner.actions[0]}. It gives another arm to {treated:.0%} of units."
    ]
    if not (value["conf_low"].iloc[:-1] > 0).all():
        answer.append(
            "The data do not show that it beats giving everyone the same arm."
            if first["conf_low"] > 0
            else "The data do not show a gain."
        )
    blocks: list[Block] = [
        Listing("Rule", result.rules()),
        teller.table("Held-out gain per unit", value, "Each row is valued by a rule learned without it."),
    ]
    blocks += teller.figures(
        {
            "tree": "The rule.",
            "budget": (
                "The held-out gain from treating units in order of their fitted effect, with a pointwise 95% band."
            ),
        }
    )
    facts = {"Direction": direction, "Rule": learner.learned.note, "Loss": LOSSES[goal.loss], "Cost": str(goal.cost)}
    facts |= {} if goal.budget is None else {"Budget": f"at most {goal.budget:.0%} treated"}
    method = (
        f" We then chose {learner.learned.note}, to maximize {LOSSES[goal.loss]}, "
        "and valued it on held-out doubly robust scores."
    )
    return teller.document(answer, {"estimates": Section("The rule and its value", blocks)}, method, **facts)
