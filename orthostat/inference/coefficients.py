"""Standard errors for the coefficients of a fitted basis, debiased where terms were selected."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from orthostat.core.features import Problem
from orthostat.core.risk import Power
from orthostat.core.rows import Array, Rows
from orthostat.data.sample import Sample
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.averages import to_units
from orthostat.inference.estimates import Estimates, sandwich, tidy_table
from orthostat.numerics.basis import Basis
from orthostat.numerics.newton import Quadratic, expand, newton, solve
from orthostat.targets.base import Expansion, parts, split


def part_of(fit: Estimation, sample: Sample, part: int) -> Problem:
    return split(Rows(fit.loss.problem(sample)))[part].held


def coefficient_covariance(
    fit: Estimation, part: int, basis: Basis, coef: Array, smoother: Array, fitted: int
) -> tuple[Array, Array]:
    """The sandwich for coefficients that move by `smoother` times the score."""

    def terms(sample: Sample) -> tuple[Array, Array]:
        problem = part_of(fit, sample, part)
        values = basis(problem.x)
        t = basis.combine(coef, values)
        influence = smoother @ (values * problem.risk.gradient(t).T[basis.output])
        noise = fit.loss.noise_weight(sample)
        noise = (
            np.sqrt(problem.risk.curvature(t) / sample.weight[:, None])
            if noise is None
            else noise[:, part : part + basis.outputs]
        )
        if isinstance(problem.risk.shape, Power) and problem.risk.shape.p > 2:
            # A high power rests on its few largest residuals, but never on just one.
            cap = np.sort(noise, axis=0)[-min(3 * basis.size, len(noise))] + 1e-300
            noise = np.clip(noise / cap, 1e-6, 1)
        leverage = (smoother / np.abs(smoother).max() @ (values * noise.T[basis.output]) * sample.weight) ** 2
        return influence.T, leverage.T

    return sandwich(fit.rows, terms, basis.size, fitted)


def _nodewise_inverse(hessian: Array, n: float) -> Array:
    """An approximate inverse from the Lasso of each column on the rest, all solved together by FISTA."""
    scale = np.sqrt(np.diag(hessian))
    correlation = (hessian / np.outer(scale, scale)).astype(np.float32)
    vector = np.ones(len(scale), np.float32)
    for _ in range(20):
        vector = correlation @ vector / np.linalg.norm(vector)
    step, penalty = 1 / (1.1 * np.linalg.norm(vector)), np.sqrt(np.log(len(scale)) / n)
    nodes = ahead = np.eye(len(scale), dtype=np.float32)
    for iteration in range(60):
        moved = ahead - step * (ahead @ correlation)
        moved -= np.clip(moved, -step * penalty, step * penalty)
        np.fill_diagonal(moved, 1)
        nodes, ahead = moved, moved + iteration / (iteration + 3) * (moved - nodes)
    return nodes / np.einsum("ij,ij->i", nodes, correlation)[:, None] / np.outer(scale, scale)


def _debiased(fit: Estimation, part: int, selected: Expansion) -> tuple[Array, Array, Array]:
    """Refit the selected terms, then take one Newton step in all of them."""
    rows, basis, k = split(fit.problems)[part], selected.basis, selected.basis.outputs
    units = min([rows.size, *fit.rows.held.cluster_counts[:1]])
    chosen = np.flatnonzero(selected.coef[k:]) if basis.size > units / 2 else np.arange(basis.size - k)

    def refit(quadratic: Quadratic) -> Array:
        slopes = np.zeros(basis.size - k)
        slopes[chosen] = solve(quadratic.hessian[np.ix_(chosen, chosen)], quadratic.target[chosen])
        return slopes

    coef = newton(rows, basis, selected.coef, refit)[0]
    quadratic = expand(rows, basis, coef)
    inverse = solve(quadratic.hessian, np.eye(len(chosen))) if len(chosen) == basis.size - k else None
    smoother = quadratic.smoother(_nodewise_inverse(quadratic.hessian, rows.size) if inverse is None else inverse)
    # For selected terms the refit has already solved the score, and a step with their exact inverse changes nothing.
    kept = np.append(np.arange(k), k + chosen)
    exact = np.zeros_like(smoother)
    exact[np.ix_(kept, kept)] = solve(quadratic.full_hessian[np.ix_(kept, kept)], np.eye(len(kept)))
    combined = exact + smoother - smoother @ quadratic.full_hessian @ exact
    return coef + smoother @ quadratic.score, *coefficient_covariance(fit, part, basis, coef, combined, len(kept))


def coefficients(fit: Estimation, outputs: Sequence[str], level: float) -> pd.DataFrame:
    """The table of a linear, Lasso or sparse fit. With several outputs, each varying one labels its own rows."""
    x, tables, labels = fit.rows.held.modifiers, [], iter(outputs)
    units = to_units(np.array([c.mean for c in x.columns]), np.array([c.sd for c in x.columns]))
    for part, predictor in enumerate(parts(fit.predictor)):
        assert isinstance(predictor, Expansion)
        basis, coef = predictor.basis, predictor.coef
        if not fit.target.selects:
            centre, spread = (
                coef,
                coefficient_covariance(fit, part, basis, coef, predictor.response.smoother, basis.size),
            )
        else:
            centre, *spread = _debiased(fit, part, predictor)  # type: ignore[assignment]
        for output in range(basis.outputs):
            own = np.flatnonzero(basis.output == output)
            convert, index = units[: len(own), : len(own)], pd.Index(["Intercept", *x.names][: len(own)], name="term")
            table = (
                Estimates(index, centre[own], spread[0][np.ix_(own, own)], spread[1][own])
                .combine(convert, index)
                .tidy(level)
            )
            if fit.target.selects:
                table = table.assign(debiased=table["estimate"], estimate=convert @ coef[own])
            tables.append((next(labels), table))
    if constants := fit.loss.constants:
        varying = [table for _, table in tables[:-constants]]
        if len(varying) <= 1:
            return pd.concat(varying + [table.rename({"Intercept": label}) for label, table in tables[-constants:]])
    return tables[0][1] if len(tables) == 1 else pd.concat(dict(tables), names=["contrast"])


def with_bias(table: pd.DataFrame, corrected: pd.DataFrame) -> pd.DataFrame:
    """A plug-in fit's own errors ignore the nuisances'. Use the orthogonal fit's, plus the distance from it."""
    estimate, other = (frame.get("debiased", frame["estimate"]).to_numpy() for frame in (table, corrected))
    critical = (corrected["conf_high"] - other) / corrected["std_error"]
    widened = tidy_table(
        table.index,
        estimate,
        np.hypot(corrected["std_error"], estimate - other).to_numpy(),
        np.inf,
        critical.to_numpy(),
    )
    return table.assign(**widened.drop(columns="estimate"))
