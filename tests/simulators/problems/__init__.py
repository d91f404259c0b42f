"""Random problems with known effects. A family fixes one shape; the seed draws everything else.

`draw(family, seed)` is for the conditional effect, which has the family's shape. `confounded(family, seed)` is for the
average effect: there the family shapes what drives both treatment and outcome. Tune on `TUNING` and
`TUNING_CONFOUNDERS` only, and report on `HELD_OUT` and `HELD_OUT_CONFOUNDERS`, whose shapes the others never use.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from . import covariates, outcomes, shapes
from .covariates import standardized

POPULATION = 60_000
TEST_ROWS = 2000


@dataclass(frozen=True)
class Family:
    """A shape, the special columns that it needs, and the ranges from which a seed draws."""

    shape: Callable
    special: Callable | None = None
    outcomes: tuple = outcomes.ADDITIVE
    tables: tuple = covariates.KINDS
    width: tuple = (5, 12)
    noise: tuple = (0.5, 2.0)


@dataclass(frozen=True)
class Problem:
    """Both tables hold Y, T and the covariates, and the truth: `tau`, `propensity` and the mean if `untreated`."""

    train: pd.DataFrame
    test: pd.DataFrame
    modifiers: list
    controls: list
    average: float
    description: str

    @property
    def formula(self):
        return " | ".join(["Y ~ T", *(" + ".join(part) for part in (self.modifiers, self.controls) if part)])


CONTINUOUS = (covariates.uniform, covariates.normal, covariates.correlated, covariates.skewed)
TUNING = {
    "faint": Family(shapes.sparse, outcomes=(outcomes.heavy_tailed,), noise=(2.0, 4.0)),
    "dense": Family(shapes.dense, tables=CONTINUOUS, width=(15, 30)),
    "curves": Family(shapes.curves),
    "stairs": Family(shapes.stairs),
    "tree": Family(shapes.tree),
    "ridges": Family(shapes.ridges),
    "products": Family(shapes.products),
    "waves": Family(shapes.waves),
    "bumps": Family(shapes.bumps, covariates.places, width=(2, 6)),
    "earnings": Family(shapes.sparse, outcomes=(outcomes.earnings,)),
    "logit": Family(shapes.curves, outcomes=(outcomes.logit,)),
    "medley": Family(shapes.medley, noise=(0.3, 0.7)),
}
HELD_OUT = {
    "network": Family(shapes.network),
    "field": Family(shapes.field),
    "kinks": Family(shapes.kinks),
    "eligibility": Family(shapes.eligibility),
    "rules": Family(shapes.rules),
    "regions": Family(shapes.regions, covariates.places, width=(2, 6)),
    "seasons": Family(shapes.seasons, covariates.dates, width=(3, 8)),
    "slopes": Family(shapes.slopes, partial(covariates.groups, levels=12), width=(3, 8)),
    "spending": Family(shapes.network, outcomes=(outcomes.spending,)),
    "counts": Family(shapes.kinks, outcomes=(outcomes.counts,)),
    "probit": Family(shapes.gates, outcomes=(outcomes.probit,)),
    "layers": Family(shapes.layers, noise=(0.3, 0.7)),
}
TUNING_CONFOUNDERS = TUNING | {
    "parity": Family(shapes.parity, tables=CONTINUOUS, width=(4, 8)),
    "weak": Family(shapes.dense, tables=(covariates.normal,), width=(50, 100)),
    "levels": Family(shapes.levels, partial(covariates.groups, levels=200), width=(3, 8)),
    "weekends": Family(shapes.weekends, covariates.dates, width=(3, 8)),
}
HELD_OUT_CONFOUNDERS = HELD_OUT | {
    "districts": Family(shapes.slopes, partial(covariates.groups, levels=100), width=(3, 8)),
}
FAMILIES = TUNING_CONFOUNDERS | HELD_OUT_CONFOUNDERS
# The shapes of whatever the family does not fix.
TUNING_BACKGROUND = (shapes.sparse, shapes.dense, shapes.curves, shapes.tree, shapes.ridges, shapes.products)
HELD_OUT_BACKGROUND = (shapes.sparse, shapes.dense, shapes.network, shapes.field, shapes.rules, shapes.gates)


def draw(family, seed, rows=None):
    """A problem whose effect has the family's shape. Without `rows`, the seed draws 500 to 50,000.

    The same seed with more rows gives a larger sample of the same problem.
    """
    return _problem(family, seed, rows, confounding=False)


def confounded(family, seed, rows=None):
    """As `draw`, but the family shapes the confounder, and the effect is some other function."""
    return _problem(family, seed, rows, confounding=True)


def _pick(rng, options):
    return options[rng.integers(len(options))]


def _log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def _propensity(rng, baseline, other, confounding):
    """From a randomized trial to poor overlap. The log odds share much of the baseline."""
    strength = rng.uniform(0.5, 1.1) if confounding else _pick(rng, (0, 0.4, 0.7, 1.0))
    index = standardized(baseline + rng.uniform(0, 0.5 if confounding else 1.5) * other)
    return expit(rng.uniform(-1, 0.3) + strength * index.clip(-3, 3))


def _problem(name, seed, rows, confounding):
    family = FAMILIES[name]
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed, confounding])
    drawn_rows = round(_log_uniform(rng, 500, 50_000))
    rows = rows or drawn_rows
    size = max(POPULATION, rows + TEST_ROWS)
    table = _pick(rng, family.tables)
    outcome = _pick(rng, family.outcomes)
    noise = _log_uniform(rng, *family.noise)
    background = HELD_OUT_BACKGROUND if name in HELD_OUT_CONFOUNDERS else TUNING_BACKGROUND

    ordinary = table(rng, size, rng.integers(family.width[0], family.width[1] + 1))
    modifiers = family.special(rng, size).beside(ordinary) if family.special else ordinary
    # Unless the outcome is additive the effect varies with the baseline, so all that moves it must be a modifier.
    control_count = _pick(rng, (0, 0, 3)) if outcome in outcomes.ADDITIVE else 0
    controls = pd.DataFrame(rng.normal(size=(size, control_count))).add_prefix("w")
    everything = np.hstack([ordinary.numbers, controls])

    shaped = standardized(family.shape(rng, modifiers.numbers))
    if confounding:
        effect = 0.5 * standardized(_pick(rng, background)(rng, ordinary.numbers))
        baseline = standardized(shaped + 0.3 * shapes.sparse(rng, everything))
    else:
        effect = shaped
        baseline = standardized(standardized(_pick(rng, background)(rng, everything)) + rng.uniform(0, 0.5) * effect)
    propensity = _propensity(rng, baseline, shapes.sparse(rng, everything), confounding)
    treated = (rng.random(size) < propensity).astype(int)
    y, untreated, tau = outcome(rng, baseline, effect, treated, noise)

    data = modifiers.table.join(controls).assign(Y=y, T=treated, tau=tau, propensity=propensity, untreated=untreated)
    description = f"{rows} rows, {modifiers.table.shape[1]} {table.__name__}, {outcome.__name__} noise {noise:.1f}"
    return Problem(data[:rows], data[-TEST_ROWS:], list(modifiers.table), list(controls), tau.mean(), description)
