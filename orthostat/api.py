"""The entry points. Each reads a design, chooses a loss, and runs the one pipeline."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from orthostat.call import Call
from orthostat.core.rows import Rows
from orthostat.data.columns import is_partitioned
from orthostat.data.dataset import Dataset, build
from orthostat.data.pooling import encode_population, pool
from orthostat.data.roles import Roles
from orthostat.designs.cate.choice import effect_loss, policy_loss, require_compatible
from orthostat.designs.custom.loss import Custom
from orthostat.designs.custom.written import PointwiseLoss
from orthostat.designs.did.panel import build_panel
from orthostat.designs.fixed_effects.loss import Differences
from orthostat.designs.instrument.strength import weakness
from orthostat.designs.policy.learning import Goal, Policy
from orthostat.designs.policy.result import PolicyResult
from orthostat.designs.regression.losses import Regression, Reweighted, require_power
from orthostat.designs.unconfounded.losses import DoublyRobust
from orthostat.designs.unconfounded.transport import require_shared_support
from orthostat.diagnostics.orthogonality import by_nuisance
from orthostat.errors import OrthostatError, listing, warn
from orthostat.fitting.pipeline import Estimation, run
from orthostat.inference.overlap import lack_of_support, leading_population, overlap, require_support
from orthostat.losses.entry import Entry
from orthostat.parallel import cores
from orthostat.report.tables import ComparisonTable
from orthostat.results.base import Result
from orthostat.results.effects import DidResult, EffectResult
from orthostat.targets import Constant, Target
from orthostat.targets.aggregates import resolve


def _partitioned(roles: Roles, data: Any, loss: str, target: Target, folds: Any) -> Dataset:
    refused = {
        f"target={target.name!r}": not target.distributable,
        f"loss={loss!r}": loss == "riesz",
        "`instrument`": roles.instruments,
        "`absorb`": roles.absorb,
        "two-way `cluster`": len(roles.cluster) > 1,
        "`folds` as a list of labels": np.ndim(folds),
    }
    if names := [name for name, asked in refused.items() if asked]:
        raise OrthostatError(
            f"{' and '.join(names)} cannot be used with a Dask DataFrame. Fit a sample in memory instead."
        )
    from orthostat.data import partitions

    return partitions.build(roles, data)


def _finished(fit: Estimation) -> Estimation:
    """Fit the target now, so that errors and cautions come from the call itself."""
    _ = fit.predictor
    populations = fit.loss.averages.populations
    if caution := (lack_of_support(fit, populations[0]) if populations else "") or weakness(fit):
        warn(caution)
    return fit


def cate(
    formula: str,
    data: Any,
    *,
    target: Any = "auto",
    loss: str = "auto",
    learner: Any = "auto",
    folds: Any = None,
    repeats: int = 1,
    scheme: str = "dml2",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    propensity: Any = None,
    baseline: Any = None,
    instrument: str | Sequence[str] | None = None,
    absorb: str | Sequence[str] | None = None,
    missing: str = "drop",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> EffectResult:
    """Estimate how the effect of a treatment depends on some modifiers.

    Args:
        formula: `"Y ~ T | modifiers | controls"`. Formulas run Python, so they must be trusted.
        data: A pandas, polars or Dask DataFrame, or an Arrow table. It is never changed.
        target: The class for the effect: `"auto"`, `"constant"`, `"linear"`, `"lasso"`, `"sparse"`, `"sieve"`,
            `"kernel"`, `"boost"`, `"neural"` or `"forest"`; an object from `orthostat.targets`; a scikit-learn
            regressor; or a list of these, aggregated.
        loss: `"auto"`, `"r"`, `"dr"`, `"riesz"`, or `"plugin"`, which is not orthogonal.
        learner: The class for the nuisances: anything that `target` takes, a scikit-learn classifier, or
            `{"outcome": ..., "treatment": ...}`.
        folds: A number, a column of labels, or a label for each row. By default 4, 3 or 2 as the rows grow.
        repeats: Random splits. Each row's nuisance predictions are averaged over them.
        scheme: `"dml2"` fits the target once on all rows, `"dml1"` averages a fit on each fold, and `"split"` fits the
            nuisances on one half and the target on the other.
        cluster: One or two columns.
        weights: A column of sampling weights.
        propensity: Known assignment probabilities: a number, a column, or a dict of those by arm.
        baseline: The arm that the others are compared with.
        instrument: One or more columns.
        absorb: Fixed effects, as `"firm + year"`.
        missing: `"drop"` incomplete rows, `"keep"` those that lack only a covariate, or `"raise"`.
        seed: The same seed gives the same numbers on any number of cores.
        n_jobs: Cores to use; by default all.
        progress: Whether to show a bar. By default, on a terminal once a fit has run for two seconds.
    """
    call = Call(cate, locals())
    roles, target = call.roles(), resolve(target)
    require_compatible(loss, roles)
    with cores(n_jobs):
        dataset = _partitioned(roles, data, loss, target, folds) if is_partitioned(data) else build(roles, call.frame)
        chosen = effect_loss(dataset, loss, flexible=not target.parametric)
        fit = run(dataset, chosen, target, call.settings)
        if type(chosen) is DoublyRobust and loss == "auto" and not chosen.precise and leading_population(fit) != "all":
            # Without overlap the unweighted projection is not identified, and the weighted one is.
            precise = DoublyRobust(dataset, precise=True)
            fit = replace(fit, loss=precise, prepared=precise.prepare(fit.prepared, fit.crossfit))
        return EffectResult(_finished(fit), str(call), "Treatment effects")


def did(
    formula: str,
    data: Any,
    *,
    unit: str,
    time: str,
    target: Any = "auto",
    learner: Any = "auto",
    folds: int | str | None = None,
    repeats: int = 1,
    scheme: str = "dml2",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    propensity: Any = None,
    baseline: Any = None,
    missing: str = "drop",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> DidResult:
    """Doubly robust difference-in-differences on a long panel with one adoption date.

    The treatment is 1 for treated units from that date on. The effect is the mean over those periods against the
    last period before, from which the covariates are also taken. Other keywords are those of `cate`.

    Args:
        unit: The column that names each unit.
        time: The column of periods.
    """
    call = Call(did, locals())
    with cores(n_jobs):
        dataset, periods, start = build_panel(call.roles(), call.frame, unit, time)
        fit = run(dataset, Differences(dataset), resolve(target), call.settings)
        return DidResult(_finished(fit), str(call), "Difference-in-differences", periods, start)


def policy(
    formula: str,
    data: Any,
    *,
    rule: str = "tree",
    depth: int = 2,
    cost: Any = 0,
    budget: float | None = None,
    maximize: bool = True,
    min_leaf: int | None = None,
    variance_penalty: float | str = 0,
    loss: str = "auto",
    doses: Sequence[float] | None = None,
    target: Any = "auto",
    learner: Any = "auto",
    folds: Any = None,
    repeats: int = 1,
    scheme: str = "dml2",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    propensity: Any = None,
    baseline: Any = None,
    missing: str = "drop",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> PolicyResult:
    """Learn who to treat, as a rule in the modifiers. Other keywords are those of `cate`.

    Args:
        rule: `"tree"`, `"linear"`, `"softmax"` or `"unrestricted"`.
        depth: A tree's most levels.
        cost: Of treating, in the outcome's units: a number, a column, or a dict of those by arm. For a continuous
            treatment, the cost of a unit.
        budget: The largest share of units that may get anything but the baseline.
        maximize: Whether a higher outcome is better.
        min_leaf: A tree's fewest rows in a leaf. By default 20, or 1% of the rows if that is more.
        variance_penalty: The multiplier on the root second moment of the rule's scores. `"auto"` is
            sqrt(VC dimension / n).
        loss: What the rule maximizes: `"auto"`, the fitted effects; `"dr"`, the raw doubly robust scores; or, for
            comparison, `"direct"` or `"ips"`.
        doses: For a continuous treatment, the doses to choose from, baseline first. By default seven, from the 10th
            percentile to the 90th.
        target: The class for the fitted effects.
    """
    call = Call(policy, locals())
    goal = Goal(rule, depth, cost, budget, maximize, min_leaf, variance_penalty, loss)
    with cores(n_jobs):
        dataset, target = (
            build(call.roles(extras=[name for name in goal.costs if isinstance(name, str)]), call.frame),
            resolve(target),
        )
        scores = policy_loss(dataset, doses, precise=loss == "auto")
        learned = Policy(run(dataset, scores, target, call.settings), goal)
        if lack_of_support(learned.fit, "all"):
            raise OrthostatError(
                "No rule can be valued: many rows have no counterpart in another arm. "
                "Keep only the rows where the arms overlap."
            )
        dataset.encoder.clusters.require_uncrossed("policy")
        learned.caution()
        return PolicyResult(learned.fit, str(call), "Treatment rule", learned)


def regress(
    formula: str,
    data: Any,
    *,
    p: float = 2,
    target: Any = "linear",
    missing: str = "drop",
    population: Any = None,
    learner: Any = "auto",
    folds: Any = None,
    repeats: int = 1,
    scheme: str = "dml2",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Regress under the loss |r|^p / (p (p - 1)). Other keywords are those of `cate`.

    Args:
        formula: `"Y ~ X | W"`. W is used only to correct for missing outcomes or another population.
        p: Above 1, and at most 100.
        missing: As in `cate`, or `"model"`, which corrects for outcomes missing at random given X and W.
        population: A frame of covariates, for whose distribution to fit.
    """
    call = Call(regress, locals())
    require_power(p)
    if population is not None and missing == "model":
        raise OrthostatError(
            'Use `population` or missing="model", not both. Rows with no outcome can be part of the population.'
        )
    with cores(n_jobs):
        dataset = build(call.roles(treatment="absent"), call.frame)
        if population is not None:
            if np.ndim(folds) or isinstance(folds, str):
                raise OrthostatError("With `population`, give `folds` as a number.")
            dataset = replace(
                dataset,
                rows=Rows(pool(dataset.encoder, dataset.rows.held, encode_population(dataset.encoder, population))),
            )
        seen = dataset.rows.held.values.get("observed", np.ones(1, bool))
        if not seen.all() and min(seen.sum(), (~seen).sum()) < 5:
            raise OrthostatError(
                f"The outcome is seen in {seen.sum():,} rows and missing in {(~seen).sum():,}: "
                'too few to model. Use missing="drop".'
            )
        loss = Regression(dataset, p) if seen.all() else Reweighted(dataset, p, shifted=population is not None)
        if seen.all() and dataset.roles.controls.terms and missing != "model":
            warn(
                f"{listing(dataset.roles.controls.variables)} after the bar is not in the fit. "
                'It serves only missing="model" and `population`.'
            )
        fit = run(dataset, loss, resolve(target), call.settings)
        if found := overlap(fit):
            require_shared_support(found, loss.populations[0])
        return Result(_finished(fit), str(call), "Regression")


def entry_game(
    formula: str,
    data: Any,
    *,
    target: Any = "linear",
    learner: Any = "auto",
    folds: Any = None,
    repeats: int = 1,
    scheme: str = "dml2",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    missing: str = "drop",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Estimate A's payoff from entry, and the effect on it of rival B's entry. Other keywords are those of `cate`.

    Args:
        formula: `"A ~ B | X | W"`, with A and B 0 or 1. X shifts A's payoff. W, which may be left out, shifts only B's.
    """
    call = Call(entry_game, locals())
    with cores(n_jobs):
        dataset, target = build(call.roles(), call.frame), resolve(target)
        rival = dataset.encoder.treatment
        if rival is None or rival.count != 2 or not dataset.encoder.binary_outcome:
            raise OrthostatError("In an entry game both players' choices must be 0 or 1.")
        x = dataset.rows.held.x
        saturated = np.unique(x.values[:, :50_000], axis=1).shape[1] <= dataset.encoder.modifier_count + 1
        if saturated or not (dataset.roles.controls.terms or target.parametric):
            raise OrthostatError(
                "The rival's effect is not identified here. Add something that shifts only the rival: `A ~ B | X | W`."
            )
        return Result(_finished(run(dataset, Entry(rival.name), target, call.settings)), str(call), "Entry game")


def _written(loss: Any) -> PointwiseLoss:
    if not isinstance(loss, PointwiseLoss) and not callable(loss):
        raise OrthostatError(f"The loss must be an orthostat.Loss or a function, not a {type(loss).__name__}.")
    return loss if isinstance(loss, PointwiseLoss) else PointwiseLoss(loss)


def learn(
    loss: Any,
    formula: str,
    data: Any,
    *,
    target: Any = "auto",
    learner: Any = "auto",
    folds: Any = None,
    repeats: int = 1,
    scheme: str = "dml2",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    propensity: Any = None,
    baseline: Any = None,
    missing: str = "drop",
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> Result:
    """Minimize your own loss, with cross-fitted nuisances. Other keywords are those of `cate`.

    Args:
        loss: An `orthostat.Loss`, or just its function if it has no nuisances.
        formula: As for `cate`. Write `1` for the treatment if there is none: `"Y ~ 1 | X | W"`.
    """
    call, written = Call(learn, locals()), _written(loss)
    with cores(n_jobs):
        dataset = build(call.roles(treatment="optional", extras=written.columns), call.frame)
        fit = run(dataset, Custom(written, dataset), resolve(target), call.settings)
        require_support(fit, "all")
        # A penalty would hide a risk that has no minimum, and the best constant does not.
        Constant().fit(fit.problems)
        return Result(_finished(fit), str(call), "Orthogonal learning")


def debias(loss: Any) -> PointwiseLoss:
    """The same loss, made orthogonal in its nuisances by the construction of Foster and Syrgkanis's Appendix D.

    `learn` then makes a first fit, regresses the loss's mixed derivative on the covariates, and adds the correction.
    With `scheme="split"` each step has a quarter of the rows, as in the paper.
    """
    return replace(_written(loss), debiased=True)


def check_orthogonality(loss: Any, formula: str | None = None, data: Any = None, **keywords: Any) -> pd.DataFrame:
    """Measure whether a loss is orthogonal: a row per nuisance, with `orthogonal` False where it is not.

    `share` is how much of the loss's mixed derivative the covariates predict. It is near 0 for an orthogonal loss.

    Args:
        loss: An `orthostat.Loss`, the name of one of `cate`'s losses, or a finished fit.
        formula: As for `learn`.
        data: As for `learn`.
        keywords: Passed on to `learn` or `cate`.
    """
    if not isinstance(loss, Result):
        if formula is None:
            raise OrthostatError("`check_orthogonality` needs a formula and data, unless it is given a finished fit.")
        loss = (
            cate(formula, data, loss=loss, **keywords)
            if isinstance(loss, str)
            else learn(loss, formula, data, **keywords)
        )
    with cores(loss._fit.settings.n_jobs):
        return by_nuisance(loss._fit)


def table(fits: Any, path: str | os.PathLike[str] | None = None, **options: Any) -> ComparisonTable:
    """Set fits side by side, statsmodels' and pyfixest's too. It needs the `tables` extra.

    An effect shows its average, a policy its value, and a regression its coefficients.

    Args:
        fits: A list of results.
        path: A `.tex`, `.docx` or `.html` file to write.
        options: For `maketables.ETable`, such as `labels`, `keep`, `caption` and `model_heads`.
    """
    laid_out = ComparisonTable(fits, **options)
    if path is not None:
        laid_out.save(path)
    return laid_out
