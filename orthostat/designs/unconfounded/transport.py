"""Averages that need nuisances of their own: for another population, and for placebo periods."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from orthostat.core.rows import Array, Rows
from orthostat.data.pooling import encode_population, pool
from orthostat.data.sample import Sample
from orthostat.designs.unconfounded.losses import DoublyRobust
from orthostat.errors import OrthostatError
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.crossfit import deal
from orthostat.fitting.loss import Scores
from orthostat.fitting.pipeline import Estimation
from orthostat.inference.averages import contrasts, ones, project
from orthostat.inference.estimates import Estimates
from orthostat.inference.overlap import UNSUPPORTED, Overlap, measure


def require_shared_support(found: Overlap, population: str) -> None:
    if not found.supports(population):
        first, second = found.assignment.labels
        raise OrthostatError(
            f"The groups '{first}' and '{second}' do not overlap: {found.share[population]:.0%} of the population has "
            "covariates for which an outcome is almost never seen. Restrict it to the range that the outcomes cover."
        )


def transported(fit: Estimation, data: Any) -> Estimates:
    fit.require_memory("ate(population=frame)")
    loss, sample = fit.loss.averages, fit.scored.held
    if not isinstance(loss, DoublyRobust):
        raise OrthostatError(
            "An average for another population needs a treatment with arms, and no instrument or panel."
        )
    other, scores = encode_population(fit.dataset.encoder, data), loss.scores(sample, "all")
    if not loss.assignment.known:
        lacking = (fit.crossfit.predict("propensity", other) < loss.assignment.floor).any(1)
        if (share := np.average(lacking, weights=other.weight)) > UNSUPPORTED:
            raise OrthostatError(
                f"The arms do not overlap for {share:.0%} of that population. Restrict it to where they do."
            )
    means, zeros = fit.crossfit.predict("outcome", other), np.zeros((len(other), scores.riesz.shape[1]))
    study = sample.adding(effect=0 * scores.riesz, correction=scores.riesz * scores.residual, riesz=scores.riesz)
    pooled = pool(
        fit.dataset.encoder, study, other.adding(effect=means[:, 1:] - means[:, :1], correction=zeros, riesz=zeros)
    )

    def arm(sample: Sample) -> Array:
        return 1 - sample.values["observed"]

    shares = np.bincount(arm(pooled), pooled.weight) / pooled.weight.sum()
    membership = Assignment(["the data", "the population"], shares, arm=arm, needs=(0,))
    crossfit = replace(fit.crossfit.fresh(), folds=max(fit.crossfit.folds, 2), repeats=1, scheme="dml2")
    rows = crossfit(
        Rows(replace(pooled, fold=deal(pooled, arm(pooled), crossfit.folds, fit.seed)[:, None])), membership.nuisance
    )
    require_shared_support(measure(rows, membership), "treated")

    def score(sample: Sample) -> Scores:
        """The modelled effect over the population's rows, plus the reweighted residuals of the study's."""
        effect, ratio = sample.values["effect"], membership.ratio(sample, "treated")[:, :1]
        members = np.broadcast_to(arm(sample)[:, None], effect.shape)
        return Scores(effect + ratio * sample.values["correction"], members, ratio * sample.values["riesz"])

    return project(rows, score, ones, pd.Index(contrasts(fit), name="contrast"))


def period_effect(fit: Estimation, period: int) -> Estimates:
    """The difference-in-differences estimate for one period against the last before adoption."""
    sample = fit.prepared.held
    sample = sample[np.isfinite(sample.values["changes"][:, period])]
    if np.bincount(sample.t, minlength=2).min() < 2 * fit.crossfit.folds:
        return Estimates(pd.Index([period]), np.full(1, np.nan), np.full((1, 1), np.nan), np.ones(1))
    sample = replace(sample, y=sample.values["changes"][:, period])
    # The units seen in this period may differ from the rest, and then so does the propensity.
    reused = ["propensity"] if len(sample) == len(fit.prepared.held) or fit.dataset.roles.propensity is not None else []
    crossfit = fit.crossfit.fresh()
    rows = fit.loss.prepare(Rows(replace(sample, values={name: sample.values[name] for name in reused})), crossfit)
    return project(crossfit.evaluated(rows), partial(fit.loss.scores, population="treated"), ones, pd.Index([period]))
