"""What the summary and the report say of a trial."""

import numpy as np
import pandas as pd

from orthostat.data.strata import Strata
from orthostat.report.document import Block, Table
from orthostat.report.numbers import number, p_phrase
from orthostat.results.writer import Writer

BALANCE = ["raw_baseline", "raw_arm", "weighted_baseline", "weighted_arm", "standardized", "p_value"]
BOUNDS = ["bound_low", "bound_high", "bound_conf_low", "bound_conf_high"]
# Rates of missing outcomes are said to differ below this p-value.
DIFFERENT = 0.05


def strata_fact(writer: Writer, strata: Strata) -> str:
    sizes = strata.counts.sum(1)
    span = " to ".join(f"{size:,}" for size in np.unique([sizes.min(), sizes.max()]))
    units = "rows" if sizes.sum() == len(strata) else "clusters"
    origin = "" if strata.fixed else ", from the controls"
    return f"{writer.listed(writer.fit.dataset.roles.strata)} ({len(sizes):,} of {span} {units}{origin})"


def left_out(strata: Strata, contrasts: list[str]) -> list[str]:
    """A sentence for each contrast that some strata have no part in."""
    lacking = strata.counts[:, 1:] == 0
    return [
        f"The contrast {contrast} leaves out {absent.sum():,} of {len(absent):,} strata, with "
        f"{absent[strata.code].sum():,} rows, which lack that arm."
        for contrast, absent in zip(contrasts, lacking.T)
        if absent.any()
    ]


def differential_attrition(writer: Writer, table: pd.DataFrame) -> list[str]:
    return [
        f"{writer.outcome} is missing at different rates by arm ({contrast}: {row['missing_arm']:.1%} against "
        f"{row['missing_baseline']:.1%}, {p_phrase(row['p_value'])}), which may bias the estimate. Lee's bounds on the "
        f"effect are {number(row['bound_low'])} to {number(row['bound_high'])}; see attrition()."
        for contrast, row in table[table["p_value"] < DIFFERENT].iterrows()
    ]


def attrition_blocks(table: pd.DataFrame) -> list[Block]:
    rates = table[["missing_baseline", "missing_arm", "estimate", "std_error", "p_value"]]
    note = (
        "On the effect among units that would have an outcome in either arm, if assignment moves response one way "
        "only. The interval covers that effect at 95%."
    )
    return [
        Table("Missing outcomes", rates, "The difference in the share missing, over all assigned rows."),
        Table("Lee's bounds", table[BOUNDS], note),
    ]


def balance_blocks(writer: Writer, table: pd.DataFrame) -> list[Block]:
    note = "Means by arm, raw and under the average's weights. The difference and its tests are for the weighted means."
    return [writer.table("Covariate balance", table[BALANCE], note)]
