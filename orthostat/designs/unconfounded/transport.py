"""The average effect in another population."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.rows import Rows
from orthostat.data.pooling import encode_population, pool
from orthostat.data.sample import Quantity, Sample
from orthostat.designs.unconfounded.losses import DoublyRobust
from orthostat.errors import OrthostatError
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.folds import deal
from orthostat.fitting.loss import Scores
from orthostat.fitting.pipeline import Estimation
from orthostat.fitting.population import EVERYONE, TREATED
from orthostat.inference.estimates import Estimates
from orthostat.inference.missed import allowance
from orthostat.inference.moments import allowing, ones, project
from orthostat.inference.overlap import UNSUPPORTED, measure, require_shared_support


def _require_overlap(fit: Estimation, assignment: Assignment, other: Sample) -> None:
    if assignment.known:
        return
    lacking = (fit.crossfit.predict(assignment.nuisance, other) < assignment.floor).any(1)
    share = np.average(lacking, weights=other.weight)
    if share > UNSUPPORTED:
        raise OrthostatError(
            f"The arms do not overlap for {share:.0%} of that population. Restrict it to where they do."
        )


def transported(fit: Estimation, loss: DoublyRobust, data: Any) -> Estimates:
    """The modelled effect over the population's rows, plus the study's residuals, reweighted to stand for them."""
    fit.require_memory("ate(population=frame)")
    study = fit.scored.held
    other = encode_population(fit.dataset.encoder, data)
    _require_overlap(fit, loss.assignment, other)

    # Each row's score before reweighting, and the weight of its noise in it.
    term = Quantity("term")
    riesz = Quantity("riesz")
    scores = loss.scores(study, EVERYONE)
    means = fit.crossfit.predict(loss.outcome, other)
    effect = means[:, 1:] - means[:, :1]
    study = study.carrying(term, scores.riesz * scores.residual).carrying(riesz, scores.riesz)
    pooled = pool(study, other.carrying(term, effect).carrying(riesz, 0 * effect))

    membership = Assignment.of_outcomes(["the data", "the population"], pooled)
    crossfit = replace(fit.crossfit.fresh(), folds=max(fit.crossfit.folds, 2), repeats=1, scheme="dml2")
    folds = deal(pooled, membership.arm(pooled), crossfit.folds, fit.seed)
    rows = crossfit(Rows(replace(pooled, fold=folds[:, None])), membership.nuisance)
    require_shared_support(measure(rows, membership), TREATED)

    def score(sample: Sample) -> Scores:
        member = ~sample.observed[:, None]
        weight = np.where(member, 1, membership.ratio(sample, TREATED)[:, :1])
        return Scores(weight * term(sample), member * np.ones_like(term(sample)), weight * riesz(sample))

    average = project(rows, score, ones, pd.Index(fit.contrasts, name="contrast"))
    return allowing(average, allowance(fit, EVERYONE), rows, score, ones)
