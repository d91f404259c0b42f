"""Standard errors for the coefficients of a fitted basis, debiased where terms were selected."""

from dataclasses import replace

import numpy as np
import pandas as pd

from orthostat.core.features import Problem
from orthostat.core.risk import Power
from orthostat.core.rows import TINY, Array, Rows
from orthostat.data.sample import Sample
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.estimates import Estimates
from orthostat.inference.projection import to_units
from orthostat.inference.sandwich import Influence
from orthostat.inference.tidy import tidy_table
from orthostat.numerics.basis import Basis
from orthostat.numerics.newton import Quadratic, expand, newton, solve
from orthostat.state import warning_filter
from orthostat.targets.base import Expansion, parts, split

# Passes of coordinate descent for each column. The debiased estimate's bias rests on the optimality conditions, which
# by then hold to about 1% of the penalty. With strongly correlated columns, the solver's own test takes far longer.
NODEWISE_PASSES = 50
_stopping_early = warning_filter("ignore", UserWarning, "Objective did not converge")


def part_of(fit: Estimation, sample: Sample, part: int) -> Problem:
    return split(Rows(fit.loss.problem(sample)))[part].held


def coefficient_influence(
    fit: Estimation, part: int, basis: Basis, coef: Array, smoother: Array, fitted: int
) -> Influence:
    """For coefficients that move by `smoother` times the risk's gradient in them."""

    def terms(sample: Sample) -> tuple[Array, Array]:
        problem = part_of(fit, sample, part)
        risk = problem.risk
        values = basis(problem.x)
        t = basis.combine(coef, values)
        if fit.loss.ties_rows:
            per_response = risk.gradient(t) - replace(risk, response=risk.response + 1).gradient(t)
            pull, residual = fit.loss.noise(sample, smoother @ (values * per_response.T[basis.output]))
            return (pull * residual).T, pull.T**2
        influence = -smoother @ (values * risk.gradient(t).T[basis.output])

        noise = fit.loss.noise_weight(sample)
        if noise is None:
            noise = np.sqrt(risk.curvature(t) / sample.weight[:, None])
        else:
            noise = noise[:, part : part + basis.outputs]
        if isinstance(risk.shape, Power) and risk.shape.p > 2:
            # A high power rests on its few largest residuals, but never on just one.
            cap = np.sort(noise, axis=0)[-min(3 * basis.size, len(noise))] + TINY
            noise = np.clip(noise / cap, 1e-6, 1)
        leverage = (smoother / np.abs(smoother).max() @ (values * noise.T[basis.output]) * sample.weight) ** 2
        return influence.T, leverage.T

    return Influence(fit.rows, terms, basis.size, fitted)


def _lasso(gram: Array, with_response: Array, penalty: float) -> Array:
    """Minimize b' gram b / 2 - b' with_response + penalty |b|, for a response whose mean square is 1."""
    from sklearn.linear_model import lasso_path

    # Given a Gram matrix, the solver reads only the shape of its data and the response's sum of squares.
    no_data = np.zeros((1, len(gram)), order="F")
    _, path, _ = lasso_path(
        no_data,
        np.ones(1),
        alphas=[penalty],
        precompute=gram,
        Xy=with_response,
        check_input=False,
        max_iter=NODEWISE_PASSES,
    )
    return path[:, 0]


def _nodewise_inverse(hessian: Array, n: float) -> Array:
    """An approximate inverse, from the Lasso of each column on the rest (van de Geer and others)."""
    scale = np.sqrt(np.diag(hessian))
    correlation = hessian / np.outer(scale, scale)
    size = len(scale)
    penalty = np.sqrt(np.log(size) / n)
    others = correlation.copy()
    nodes = np.eye(size)
    with _stopping_early:
        for j in range(size):
            # The solver passes over a column of zeros.
            others[j] = others[:, j] = 0
            nodes[j] -= _lasso(others, np.where(np.arange(size) == j, 0, correlation[j]), penalty)
            others[j] = others[:, j] = correlation[j]
    unexplained = np.einsum("ij,ij->i", nodes, correlation)
    return nodes / unexplained[:, None] / np.outer(scale, scale)


def _debiased(fit: Estimation, part: int, selected: Expansion) -> tuple[Array, Influence]:
    """Refit the selected terms, then take one Newton step in all of them."""
    rows = split(fit.problems)[part]
    basis = selected.basis
    intercepts = basis.outputs
    slopes = basis.size - intercepts
    units = min([rows.size, *fit.rows.held.cluster_counts[:1]])
    chosen = np.flatnonzero(selected.coef[intercepts:]) if basis.size > units / 2 else np.arange(slopes)

    def refit(quadratic: Quadratic) -> Array:
        solution = np.zeros(slopes)
        solution[chosen] = solve(quadratic.hessian[np.ix_(chosen, chosen)], quadratic.target[chosen])
        return solution

    coef = newton(rows, basis, selected.coef, refit)[0]
    quadratic = expand(rows, basis, coef)
    if len(chosen) == slopes:
        smoother = quadratic.smoother(solve(quadratic.hessian, np.eye(slopes)))
    else:
        smoother = quadratic.smoother(_nodewise_inverse(quadratic.hessian, rows.size))
    # For selected terms the refit has already solved the score, and a step with their exact inverse changes nothing.
    kept = np.append(np.arange(intercepts), intercepts + chosen)
    exact = np.zeros_like(smoother)
    exact[np.ix_(kept, kept)] = solve(quadratic.full_hessian[np.ix_(kept, kept)], np.eye(len(kept)))
    combined = exact + smoother - smoother @ quadratic.full_hessian @ exact
    return coef + smoother @ quadratic.score, coefficient_influence(fit, part, basis, coef, combined, len(kept))


def _tables(fit: Estimation, part: int, expansion: Expansion, level: float) -> list[pd.DataFrame]:
    """One for each of the expansion's outputs, in the data's units."""
    basis = expansion.basis
    if fit.target.selects:
        centre, influence = _debiased(fit, part, expansion)
    else:
        centre = expansion.coef
        influence = coefficient_influence(fit, part, basis, centre, expansion.response.smoother, basis.size)
    standardized = Estimates.of(pd.RangeIndex(basis.size), centre, influence)

    columns = fit.dataset.encoder.columns[: fit.dataset.encoder.modifier_count]
    tables = []
    for output in range(basis.outputs):
        own = np.flatnonzero(basis.output == output)
        terms = columns[: len(own) - 1]
        index = pd.Index(["Intercept", *(term.name for term in terms)], name="term")
        convert = to_units(np.array([term.mean for term in terms]), np.array([term.sd for term in terms]))
        table = standardized.take(own, index).combine(convert, index).tidy(level)
        if fit.target.selects:
            table = table.assign(debiased=table["estimate"], estimate=convert @ expansion.coef[own])
        tables.append(table)
    return tables


def coefficients(fit: Estimation, level: float) -> pd.DataFrame:
    """The table of a parametric fit. With several outputs that vary, each labels its own rows."""
    tables = []
    for part, predictor in enumerate(parts(fit.predictor)):
        expansion = predictor.as_expansion()
        assert expansion is not None
        tables += _tables(fit, part, expansion, level)
    varying = len(tables) - fit.loss.constants
    if varying > 1:
        return pd.concat(tables, keys=fit.contrasts, names=["contrast"])
    constants = [table.rename({"Intercept": name}) for table, name in zip(tables, fit.contrasts)][varying:]
    return pd.concat(tables[:varying] + constants)


def with_bias(table: pd.DataFrame, corrected: pd.DataFrame) -> pd.DataFrame:
    """A plug-in fit's own errors ignore the nuisances'. Use the orthogonal fit's, plus the distance from it."""
    estimate = table.get("debiased", table["estimate"]).to_numpy()
    other = corrected.get("debiased", corrected["estimate"]).to_numpy()
    critical = ((corrected["conf_high"] - other) / corrected["std_error"]).to_numpy()
    std_error = np.hypot(corrected["std_error"].to_numpy(), estimate - other)
    widened = tidy_table(table.index, estimate, std_error, np.inf, critical)
    return table.assign(**widened.drop(columns="estimate"))
