"""Move the nuisances, and watch the loss's gradient."""

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.risk import LOGISTIC
from orthostat.core.rows import TINY, Array
from orthostat.data.sample import Sample
from orthostat.diagnostics.learning import learned, rows_of
from orthostat.fitting.loss import Loss
from orthostat.fitting.nuisance import Nuisance
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.sandwich import covariance_of_sums, errors_of_sums
from orthostat.numerics.levels import series
from orthostat.numerics.newton import solve

# Shifts, in standard deviations of a nuisance's residual: for the trace, and for a derivative.
STEPS = 2.0 ** np.arange(-7, -0.9, 0.5)
SMALL_STEP = 1e-2
MOST_ROWS = 50_000


def _moved(sample: Sample, nuisance: Nuisance, direction: Array) -> Sample:
    """Shift a nuisance by `direction` times its residual's standard deviation; probabilities move in log odds."""
    values = nuisance(sample)
    spread = nuisance.residual(rows_of(nuisance, sample)).std() + TINY
    if nuisance.shape is LOGISTIC and ((values > 0) & (values < 1)).all():
        scaled = values * np.exp(direction / max(spread, 0.05))
        total = scaled.sum(1, keepdims=True) if nuisance.classes else scaled + 1 - values
        return sample.carrying(nuisance, scaled / total)
    if nuisance.classes:
        direction = direction - direction.mean(1, keepdims=True)
    return sample.carrying(nuisance, values + spread * direction)


def _direction(sample: Sample, nuisance: Nuisance) -> Array:
    """Up for every arm but the baseline, along the dose where there is one, and otherwise just up."""
    if nuisance.points:
        return np.column_stack([x.standardized(x.width - 1) for x in nuisance.points(sample)])
    direction = np.ones(nuisance(sample).shape)
    if nuisance.arm or nuisance.classes:
        direction[:, 0] = 0
    return direction


def _trace(loss: Loss, sample: Sample, t: Array, nuisances: list[Nuisance]) -> tuple[Array, Array]:
    """The Newton step in the fit's level that each shift calls for, and that step's sampling noise."""
    risk = loss.risk(sample)
    gradient = risk.gradient(t)
    curvature = risk.curvature(t).sum(0)
    directions = [_direction(sample, nuisance) for nuisance in nuisances]
    changes = []
    floors = []
    for step in STEPS:
        moved = sample
        for nuisance, direction in zip(nuisances, directions):
            moved = _moved(moved, nuisance, step * direction)
        terms = (loss.risk(moved).gradient(t) - gradient) / curvature
        changes.append(np.linalg.norm(terms.sum(0)))
        floors.append(np.linalg.norm(errors_of_sums(sample, terms - terms.mean(0))))
    return np.array(changes), np.array(floors)


def trace(fit: Estimation) -> pd.DataFrame:
    """By shift: the `change` in the fit, its noise `floor`, and the same change under the `naive` loss."""
    if not learned(fit):
        return pd.DataFrame(columns=["change", "floor"], dtype=float)
    naive = fit.loss.naive
    whole = fit.scored.held if naive else fit.rows.held
    sample = whole.some(MOST_ROWS)
    t = fit.predictor(sample.modifiers)
    change, floor = _trace(fit.loss, sample, t, learned(fit))
    table = pd.DataFrame({"change": change, "floor": floor}, pd.Index(STEPS, name="shift"))
    if naive:
        shared = [nuisance for nuisance in naive.nuisances if fit.crossfit.fitted(nuisance) and not nuisance.problem]
        table["naive"] = _trace(naive, sample, t, shared)[0]
    return table


def slope(changes: pd.Series, floor: pd.Series | float = 0.0) -> float:
    """On a log scale, where the change stands clear of the noise."""
    clear = changes[(changes > 3 * floor) & (changes > 0)]
    return float(np.polyfit(np.log(clear.index), np.log(clear), 1)[0]) if len(clear) > 2 else np.nan


def _mixed_derivatives(loss: Loss, sample: Sample, t: Array, nuisance: Nuisance) -> list[Array]:
    """Of each of the gradient's outputs in each of the nuisance's, up to scale. Those that are zero are left out."""
    width = nuisance(sample).shape[1]
    moves = np.ones((1, width)) if nuisance.points else np.eye(width)[bool(nuisance.classes) :]
    size = np.abs(loss.risk(sample).gradient(t)).mean()
    derivatives = []
    for move in moves:
        up = loss.risk(_moved(sample, nuisance, SMALL_STEP * move[None])).gradient(t)
        down = loss.risk(_moved(sample, nuisance, -SMALL_STEP * move[None])).gradient(t)
        derivatives += [column for column in (up - down).T if np.abs(column).mean() > 1e-7 * size]
    return derivatives


def _predictability(sample: Sample, basis: Array, inverse_gram: Array, derivative: Array) -> tuple[float, float]:
    """The share of its mean square that the basis predicts, beyond chance, and the p-value of predicting none."""
    score = basis @ derivative
    covariance = covariance_of_sums(sample, basis.T * derivative[:, None])
    share = (score @ inverse_gram @ score - np.vdot(inverse_gram, covariance)) / (derivative @ derivative)
    joint = special.chdtrc(len(basis), score @ solve(covariance, score))
    mean_alone = special.chdtrc(1, score[0] ** 2 / covariance[0, 0])
    return max(share, 0), min(1, 2 * joint, 2 * mean_alone)


def by_nuisance(fit: Estimation) -> pd.DataFrame:
    """A loss is orthogonal in a nuisance if its mixed derivative has mean zero given the covariates.

    Estimated nuisances leave a small mean even then, so the verdict also needs a `share` of the derivative's mean
    square, above 5%, to be predictable.
    """
    sample = fit.rows.held.some(MOST_ROWS)
    t = fit.predictor(sample.modifiers)
    basis = series(sample.x, rich=True)[: max(len(sample) // 20, 1)]
    inverse_gram = solve(basis @ basis.T, np.eye(len(basis)))
    rows = {}
    for nuisance in learned(fit):
        derivatives = _mixed_derivatives(fit.loss, sample, t, nuisance)
        share, p_value = max([(0.0, 1.0), *(_predictability(sample, basis, inverse_gram, d) for d in derivatives)])
        rows[nuisance.name] = share, p_value, not (share > 0.05 and p_value < 0.001)
    return pd.DataFrame.from_dict(rows, "index", columns=["share", "p_value", "orthogonal"]).rename_axis("nuisance")
