"""What the summary and the report say of the instruments."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from orthostat.diagnostics.checks import Check
from orthostat.report.document import Block, Table
from orthostat.report.numbers import number, p_phrase
from orthostat.results.writer import Source, Writer

LIMIT = "The estimate is limited by the instrument's weakness. It needs a stronger one, or many more rows."
KOLESAR = Source(
    "Kolesár 2013",
    "Kolesár (2013), Estimation in an Instrumental Variables Model with Treatment Effect Heterogeneity, working paper.",
)
MIKUSHEVA = Source(
    "Mikusheva and Sun 2022",
    "Mikusheva and Sun (2022), Inference with Many Weak Instruments, Review of Economic Studies 89(5).",
)
OLEA = Source(
    "Montiel Olea and Pflueger 2013",
    "Montiel Olea and Pflueger (2013), A Robust Test for Weak Instruments, Journal of Business and Economic "
    "Statistics 31(3).",
)
LEAVING_OUT = (
    f" The instruments were combined into a prediction of each row's treatment from other rows, with the controls "
    f"fitted on those rows too ({KOLESAR.citation}). The variance allows for many instruments "
    f"({MIKUSHEVA.citation}) and for effects that differ between them."
)
INVERTED = " Intervals and p-values invert Anderson and Rubin's test, so they hold however weak the instrument."


def curves(names: Sequence[str]) -> str:
    return (
        f"The first stage follows a curve in {', '.join(names)}, which needs the instrument to be independent of all "
        'else that moves the outcome, in its spread as well as its mean. learner="linear" keeps the line.'
    )


def weakness(found: str, bounded: bool, labels: Sequence[str]) -> str:
    """`labels` are the instruments that were read as numbers, and might be labels."""
    hint = "".join(f' If the values of {name!r} are labels, write "C({name})".' for name in labels)
    if bounded:
        return f"The instrument is weak ({found}), so rely on the interval, which is the Anderson-Rubin set.{hint}"
    return (
        f"The effect is not identified: the instrument barely moves the treatment ({found}), "
        f"and the Anderson-Rubin set is unbounded.{hint}"
    )


def strength_check(f: float, found: str, weakness: str, bounded: bool) -> Check:
    if weakness:
        return Check("instrument", f, "warn" if bounded else "fail", weakness, LIMIT)
    return Check("instrument", f, "ok", f"The instrument is not weak ({found}). Above 10 is usable.")


def anderson_rubin(found: str, intervals: pd.DataFrame) -> list[Block]:
    ends = " and ".join(f"{number(low)} to {number(high)}" for low, high in intervals.to_numpy())
    sentence = (
        f"The 95% Anderson-Rubin set, valid however weak the instrument ({found}), is "
        f"{ends or 'empty, which suggests that the instruments disagree'}."
    )
    numbered = intervals.rename(lambda i: f"interval {i + 1}")
    return [sentence, Table("Anderson-Rubin set", numbered)] if ends else [sentence]


def stages(writer: Writer, first_stage: pd.DataFrame, reduced_form: pd.DataFrame) -> list[Block]:
    return [
        writer.table("First stage", first_stage, f"The instrument's effect on {writer.treatment}."),
        writer.table("Reduced form", reduced_form, f"The instrument's effect on {writer.outcome}."),
    ]


def overidentification(test: pd.DataFrame) -> list[Block]:
    p_value = test["p_value"].iloc[0]
    if np.isnan(p_value):
        return []
    if p_value < 0.05:
        verdict = (
            f"The instruments give different effects ({p_phrase(p_value)}). Either one is not valid, or they move "
            "units whose effects differ."
        )
    else:
        verdict = f"The data do not show that the instruments give different effects ({p_phrase(p_value)})."
    return [verdict, Table("Overidentification", test)]


def compliers(writer: Writer, table: pd.DataFrame) -> list[Block]:
    shown = table[["estimate", "std_error", "conf_low", "conf_high", "everyone"]].dropna(subset="estimate")
    note = "Those whom the instrument moves: their share, if the treatment is binary, and their covariates' means."
    return [writer.table("Compliers", shown.dropna(axis=1, how="all"), note)] if len(shown) else []


def weak_groups(groups: Sequence[str]) -> str:
    return f"The instrument is weak where {'; and where '.join(groups)}, so the data say little of the effect there."
