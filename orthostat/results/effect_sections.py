"""What the summary and the report say of an effect."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from orthostat.core.rows import TINY, Array
from orthostat.fitting.population import Population
from orthostat.inference.estimates import Estimates
from orthostat.report.document import Block, Table
from orthostat.report.numbers import p_phrase, with_interval
from orthostat.results.writer import Writer

NOTABLY_WIDER = 1.1
RANKING_CAPTIONS = {
    "sorted_effects": "Held-out effects by fifth of predicted effect.",
    "toc": "The TOC curve: how far the top share's effect exceeds the average.",
    "qini": "The Qini curve: the gain from targeting that share. All intervals are pointwise, at 95%.",
}
MAIN_EFFECTS = (
    "A main effect is averaged over the other treatments' arms, weighted alike. An interaction is how much one "
    "treatment changes another's effect."
)


def answer(writer: Writer, effects: pd.DataFrame, population: Population) -> list[str]:
    """A sentence for each contrast."""
    fit = writer.fit
    by_variance = not fit.loss.assignment and not fit.loss.averages.doubly_robust
    whom = "as a weighted average" if by_variance and not population.tilted else f"on average {population.phrase}"
    binary = fit.dataset.encoder.binary_outcome
    outcome = f"the probability of {writer.outcome}" if binary else writer.outcome
    units = "" if binary else ", in its own units"
    sentences = []
    for contrast, row in effects.dropna(subset="estimate").iterrows():
        subject = f"{writer.treatment} ({contrast})" if fit.dataset.arms else f"One more unit of {writer.treatment}"
        caveat = " The interval includes zero." if row["conf_low"] <= 0 <= row["conf_high"] else ""
        sentences.append(f"{subject} changes {outcome} by {with_interval(row)}{units}, {whom}.{caveat}")
    return sentences


def allowance(effects: pd.DataFrame, bias: Array) -> list[str]:
    """A sentence, if the allowance for missed confounding makes a standard error notably larger."""
    std_error = effects["std_error"].to_numpy()
    sampling = np.sqrt(np.maximum(std_error**2 - bias**2, TINY))
    widest = np.nan_to_num(std_error / sampling).argmax()
    if not std_error[widest] > NOTABLY_WIDER * sampling[widest]:
        return []
    which = "" if len(effects) == 1 else f" for {effects.index[widest]}"
    return [
        f"The covariates confound in ways that the models could learn only in part. The standard error{which} allows "
        f"for that: it is {std_error[widest]:.3g}, where sampling noise alone gives {sampling[widest]:.3g}."
    ]


def averages(writer: Writer, own: Mapping[str, pd.DataFrame], comparisons: Mapping[str, Estimates]) -> list[Block]:
    tables = {**own, **{name: estimates.tidy() for name, estimates in comparisons.items()}}
    if not tables:
        return []
    table = pd.concat(tables)
    one_contrast = len(table) == len(tables)
    note = "The last rows are textbook estimates on the same rows, for comparison." if comparisons else ""
    return [writer.table("Average effects", table.droplevel(1) if one_contrast else table, note)]


def across_splits(splits: pd.DataFrame) -> Table:
    spread = splits.agg(["min", "median", "max", "std"]).T
    note = "The estimates above average each row's nuisances over the splits."
    return Table(f"The average effect across {len(splits)} splits", spread, note)


def tests(writer: Writer, table: pd.DataFrame, who_benefits: Callable[[], pd.DataFrame]) -> list[Block]:
    """The verdict on a constant effect, and then the evidence."""
    p_value = table["p_value"].iloc[0]
    note = (
        "The overall test combines trends, the strongest modifier and calibration. "
        "Calibration, AUTOC and Qini are held-out and one-sided."
    )
    evidence = [writer.table("Tests of a constant effect", table, note), *writer.figures(RANKING_CAPTIONS)]
    if not p_value < 0.05:
        verdict = f"The data do not show that the effect differs between units ({p_phrase(p_value)})."
        return [f"{verdict} The patterns below may be noise.", *evidence]
    extremes = who_benefits()[["least", "most", "estimate", "std_error", "p_value"]]
    note = "Means in the fifths of lowest and highest predicted effect; the estimate is their difference."
    verdict = f"The effect differs between units ({p_phrase(p_value)})."
    return [verdict, *evidence, writer.table("Who is affected most", extremes, note)]
