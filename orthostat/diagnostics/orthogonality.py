"""Move the nuisances, and watch the loss's gradient."""

import numpy as np
import pandas as pd
from scipy import special

from orthostat.core.risk import LOGISTIC
from orthostat.core.rows import Array, subsample
from orthostat.data.sample import Sample
from orthostat.diagnostics.learning import learned, residual, rows_of
from orthostat.fitting.learners import Nuisance
from orthostat.fitting.loss import Loss
from orthostat.fitting.pipeline import Estimation
from orthostat.numerics.levels import series
from orthostat.numerics.newton import solve

STEPS = 2.0 ** np.arange(-7, -0.9, 0.5)
MOST_ROWS = 50_000


def _moved(sample: Sample, nuisance: Nuisance, direction: Array) -> Sample:
    """Shift a nuisance by `direction` times its residual's standard deviation; probabilities move in log odds."""
    values, spread = sample.values[nuisance.name], residual(nuisance, rows_of(nuisance, sample)).std() + 1e-300
    if nuisance.shape is not LOGISTIC or not ((values > 0) & (values < 1)).all():
        return sample.adding(
            **{nuisance.name: values + spread * (direction - direction.mean(1, keepdims=True) * bool(nuisance.classes))}
        )
    scaled = values * np.exp(direction / max(spread, 0.05))
    return sample.adding(
        **{nuisance.name: scaled / (scaled.sum(1, keepdims=True) if nuisance.classes else scaled + 1 - values)}
    )


def _direction(sample: Sample, nuisance: Nuisance) -> Array:
    """Up for every arm but the baseline, along the dose where there is one, and otherwise just up."""
    if nuisance.points:
        return np.column_stack([x.standardized(x.width - 1) for x in nuisance.points(sample)])
    direction = np.ones(sample.values[nuisance.name].shape)
    direction[:, 0] = not (nuisance.arm or nuisance.classes)
    return direction * np.tanh(sample.x.standardized(0))[:, None] if sample.absorbed and sample.x.width else direction


def _trace(loss: Loss, sample: Sample, t: Array, nuisances: list[Nuisance]) -> tuple[Array, Array]:
    """The Newton step in the fit's level that each shift calls for, and that step's sampling noise."""
    risk = loss.risk(sample)
    gradient, curvature = risk.gradient(t), risk.curvature(t).sum(0)
    changes, floors, directions = [], [], [_direction(sample, nuisance) for nuisance in nuisances]
    for step in STEPS:
        moved = sample
        for nuisance, direction in zip(nuisances, directions):
            moved = _moved(moved, nuisance, step * direction)
        terms = (loss.risk(moved).gradient(t) - gradient) / curvature
        centred = terms - terms.mean(0)
        centred = centred if sample.cluster is None else pd.DataFrame(centred).groupby(sample.cluster).sum().to_numpy()
        changes.append(np.linalg.norm(terms.sum(0)))
        floors.append(np.linalg.norm(centred))
    return np.array(changes), np.array(floors)


def trace(fit: Estimation) -> pd.DataFrame:
    """By shift: the `change` in the fit, its noise `floor`, and the same change under the `naive` loss."""
    if not learned(fit):
        return pd.DataFrame(columns=["change", "floor"], dtype=float)
    naive = fit.loss.naive
    whole = fit.scored.held if naive else fit.rows.held
    sample = whole if whole.absorbed else subsample(whole, MOST_ROWS)
    t = fit.predictor(sample.modifiers)
    columns = dict(zip(("change", "floor"), _trace(fit.loss, sample, t, learned(fit))))
    if naive:
        shared = [n for n in naive.nuisances if n.name in fit.crossfit.models and not n.problem]
        columns["naive"] = _trace(naive, sample, t, shared)[0]
    return pd.DataFrame(columns, pd.Index(STEPS, name="shift"))


def slope(changes: pd.Series, floor: pd.Series | float = 0.0) -> float:
    """On a log scale, where the change stands clear of the noise."""
    clear = changes[(changes > 3 * floor) & (changes > 0)]
    return float(np.polyfit(np.log(clear.index), np.log(clear), 1)[0]) if len(clear) > 2 else np.nan


def by_nuisance(fit: Estimation) -> pd.DataFrame:
    """A loss is orthogonal in a nuisance if its mixed derivative has mean zero given the covariates.

    Estimated nuisances leave a small mean even then, so the verdict also needs a `share` of the derivative's mean
    square, above 5%, to be predictable.
    """
    sample = subsample(fit.rows.held, MOST_ROWS)
    t, basis, rows = fit.predictor(sample.modifiers), series(sample.x, rich=True)[: max(len(sample) // 20, 1)], {}
    inverse, size = solve(basis @ basis.T, np.eye(len(basis))), np.abs(fit.loss.risk(sample).gradient(t)).mean()
    for nuisance in learned(fit):
        width, verdicts = sample.values[nuisance.name].shape[1], [(0.0, 1.0)]
        for move in np.eye(width)[bool(nuisance.classes) :] if not nuisance.points else [np.ones(width)]:
            up, down = (
                fit.loss.risk(_moved(sample, nuisance, step * move[None])).gradient(t) for step in (1e-2, -1e-2)
            )
            for derivative in (up - down).T[np.abs(up - down).mean(0) > 1e-7 * size]:
                score, terms = basis @ derivative, basis.T * derivative[:, None]
                terms = (
                    terms if sample.cluster is None else pd.DataFrame(terms).groupby(sample.cluster).sum().to_numpy()
                )
                meat = terms.T @ terms
                share = (score @ inverse @ score - np.vdot(inverse, meat)) / (derivative @ derivative)
                joint = special.chdtrc(len(basis), score @ solve(meat, score))
                verdicts.append((max(share, 0), min(1, 2 * joint, 2 * special.chdtrc(1, score[0] ** 2 / meat[0, 0]))))
        share, p_value = max(verdicts)
        rows[nuisance.name] = share, p_value, not (share > 0.05 and p_value < 0.001)
    return pd.DataFrame.from_dict(rows, "index", columns=["share", "p_value", "orthogonal"]).rename_axis("nuisance")
