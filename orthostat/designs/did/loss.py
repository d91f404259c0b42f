"""The cells' parts as a risk, for the effect as a function of the modifiers."""

from dataclasses import replace

import numpy as np
import pandas as pd

from orthostat.core.risk import LOGISTIC, Risk
from orthostat.core.rows import TINY, Array, Rows, subsample
from orthostat.data.dataset import Dataset
from orthostat.data.sample import Quantity, Sample
from orthostat.designs.did.adjustment import Adjustment
from orthostat.designs.did.cells import Cells, estimate_cells
from orthostat.designs.did.layout import Layout
from orthostat.fitting.assignment import Assignment
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.folds import fold_of
from orthostat.fitting.loss import Loss, Scores
from orthostat.fitting.nuisance import Nuisance
from orthostat.fitting.population import TREATED, Population
from orthostat.numerics.levels import series

# A learner is asked only where it has this many rows, in this many clusters.
FEWEST_ROWS = 50
FEWEST_CLUSTERS = 4
# For a chance, each answer needs this many rows.
FEWEST_ANSWERS = 25
# On fewer rows than this a flexible learner finds few curves, so each cell's regression has some of its own.
SMALL_SAMPLE = 400
# A model's linear part is found on this many rows, and only if there are this many for each covariate.
LINE_ROWS = 5000
ROWS_PER_LINE = 10
LEAST_CHANCE = 1e-4


def _learnable(sample: Sample, rows: Array, fewest: int) -> bool:
    return rows.sum() >= fewest and len(pd.unique(sample.unit[rows])) >= FEWEST_CLUSTERS


def _log_odds(chance: Array) -> Array:
    return LOGISTIC.link(np.clip(chance, LEAST_CHANCE, 1 - LEAST_CHANCE))


def _mean_of(values: Quantity, role: str) -> Nuisance:
    """Learned from the rows where the values are not NaN."""
    return Nuisance(values.name, role, lambda s: np.nan_to_num(values(s)), where=lambda s: np.isfinite(values(s)))


def _beyond_lines(sample: Sample, trend: Nuisance, crossfit: CrossFitter) -> Array:
    """The out-of-fold predictions, less each fold's model's own linear part.

    Every cell fits lines anyway. The folds' lines differ by chance, and would make the estimate move with the seed.
    """
    reference = subsample(sample, LINE_ROWS)
    width = 1 + sample.x.width if ROWS_PER_LINE * sample.x.width <= len(reference) else 1
    lines = series(sample.x, rich=False)[:width]
    reference_lines = series(reference.x, rich=False)[:width]
    projection = np.linalg.pinv(reference_lines.T)
    linear = np.zeros(len(sample))
    for (repeat, fold), model in crossfit.models[trend.key].items():
        own = (fold_of(sample, repeat) == fold) | (crossfit.scheme == "split")
        linear[own] += projection @ model(reference)[:, 0] @ lines[:, own] / crossfit.repeats
    return trend(sample)[:, 0] - linear


class Differences(Loss):
    """sum over cells of a (r - theta(x))^2 + 2 b r theta(x), for a row's residual change r in a cell.

    a is its weight there as a treated row, and b its weight as a control, which follows the odds of being treated.
    r is about the untreated's regression on the covariates and on the learners' trends.

    Attributes:
        dataset: The given one, carrying what the learners are to predict.
        cells, adjustment: Those of the first rows prepared. A benchmark prepares others, with fewer covariates.
    """

    title = "doubly robust difference-in-differences"
    estimand = "the average effect after adoption among treated units with the same modifiers"
    assumption = "without treatment, treated and untreated units with the same covariates would have changed alike"
    populations = (TREATED,)
    weighs = True
    doubly_robust = True
    # Its averages come from the cells, which have errors of their own.
    gauged = False
    refits_controls = True
    cells: Cells | None = None
    adjustment: Adjustment | None = None

    def __init__(self, dataset: Dataset, layout: Layout) -> None:
        self.layout = layout
        self.dataset = dataset
        sample = dataset.rows.held
        self.trends: list[Nuisance] = []
        self.timing: Nuisance | None = None
        has_covariates = bool(sample.x.width or sample.levels is not None)
        assignment = replace(Assignment.of_treatment(dataset), needs=(0,))
        if assignment.known or (
            has_covariates and all(_learnable(sample, sample.t == arm, FEWEST_ANSWERS) for arm in (0, 1))
        ):
            self.assignment = assignment
        if has_covariates:
            self._ask_for_trends(sample)
            self._ask_for_timing(sample)
        chances = [self.assignment.nuisance if self.assignment else None, self.timing]
        self.nuisances = [*self.trends, *(chance for chance in chances if chance)]
        self.as_treated = Quantity("totals as a treated row")
        self.standing_in = Quantity("totals as a stand-in")
        self.mean_residual = Quantity("mean residual")

    def _ask(self, name: str, role: str, values: Array) -> Nuisance:
        response = Quantity(name)
        self.dataset = replace(self.dataset, rows=Rows(self.dataset.rows.held.carrying(response, values)))
        return _mean_of(response, role)

    def _ask_for_trends(self, sample: Sample) -> None:
        for values in self.layout.trends(sample):
            if _learnable(sample, np.isfinite(values), FEWEST_ROWS):
                name = f"outcome {len(self.trends) + 1}" if self.trends else "outcome"
                self.trends.append(self._ask(name, "outcome", values))

    def _ask_for_timing(self, sample: Sample) -> None:
        """Among adopters, who is early. The propensity says only who adopts."""
        followed = sample.t == 1
        start = self.layout.adoption.start[self.layout.adopter]
        early = start <= np.median(start[followed])
        if early[followed].all():
            early = start < start[followed].max()
        if all(_learnable(sample, followed & (early == answer), FEWEST_ANSWERS) for answer in (True, False)):
            timing = self._ask("early adoption", "treatment", np.where(followed, early, np.nan))
            self.timing = replace(timing, shape=LOGISTIC)

    def _trend_values(self, sample: Sample) -> Array:
        """n by trends."""
        return np.hstack([np.zeros((len(sample), 0)), *(trend(sample) for trend in self.trends)])

    def _odds(self, sample: Sample) -> Array:
        """Of adopting, n by 1."""
        if not self.assignment:
            return np.ones((len(sample), 1))
        return np.exp(_log_odds(1 - self.assignment.propensity(sample)[:, :1]))

    def _log_odds(self, sample: Sample) -> Array:
        """Of adopting and of adopting early, where they were learned: a row for each."""
        adopting = [np.log(self._odds(sample))] if self.assignment else []
        early = [_log_odds(self.timing(sample))] if self.timing else []
        return np.hstack([np.zeros((len(sample), 0)), *adopting, *early]).T

    def _noise(self, sample: Sample, trend: Nuisance) -> float:
        assert trend.where is not None
        residual = trend.residual(sample)[trend.where(sample)]
        return float(np.sqrt(np.mean(residual**2)) + 1e-6 * trend(sample).std() + TINY)

    def prepare(self, rows: Rows[Sample], crossfit: CrossFitter) -> Rows[Sample]:
        sample = crossfit(rows, *self.nuisances).held
        noise = np.array([self._noise(sample, trend) for trend in self.trends])
        trends = self._trend_values(sample)
        curved = len(sample) < SMALL_SAMPLE and not crossfit.learners["outcome"].parametric
        features = [_beyond_lines(sample, trend, crossfit) / scale for trend, scale in zip(self.trends, noise)]
        no_lines = np.zeros((0, len(sample)))
        shared = Adjustment(no_lines, np.vstack([no_lines, *features]), self._log_odds(sample), curved)
        cells, totals = estimate_cells(self.layout, sample, shared, crossfit.held_out(sample))
        self.cells = self.cells or cells
        self.adjustment = self.adjustment or shared

        # With the trends and the odds taken out here and put back in `scores`, the scores move as the nuisances do.
        as_treated, standing_in = (own / sample.weight[:, None] for own in (totals.treated, totals.standing_in))
        for own in (as_treated, standing_in):
            own[:, 2:] /= noise
            own[:, 1] += (own[:, 2:] * trends).sum(1)
        mass, total = np.where(totals.treated[:, :1] > 0, totals.treated[:, :2], totals.absolute).T
        sample = sample.carrying(self.mean_residual, (total / np.maximum(mass, TINY))[:, None])
        sample = sample.carrying(self.as_treated, as_treated)
        return Rows(sample.carrying(self.standing_in, standing_in / self._odds(sample)))

    def scores(self, sample: Sample, population: Population) -> Scores:
        as_treated = self.as_treated(sample)
        totals = as_treated + self._odds(sample) * self.standing_in(sample)
        riesz, total, slopes = np.split(totals, [1, 2], axis=1)
        numerator = total - (slopes * self._trend_values(sample)).sum(1, keepdims=True)
        periods = as_treated[:, :1]
        # The treated rows' residuals hold their effect.
        return Scores(numerator, periods, riesz, riesz**2, self.mean_residual(sample), lever=(periods > 0) * 1.0)

    def noise_weight(self, sample: Sample) -> Array:
        return self.scores(sample, TREATED).riesz

    def risk(self, sample: Sample) -> Risk:
        assert self.cells is not None
        scores = self.scores(sample, TREATED)
        # So that the risk's weights have a mean of 1.
        weight = sample.weight[:, None] * len(self.layout.adopter) / self.cells.mass[self.cells.event >= 0].sum()
        periods = scores.denominator
        treated = periods > 0
        effect = np.divide(scores.numerator, periods, out=np.zeros_like(periods), where=treated)
        return Risk(effect, weight * periods, linear=-2 * weight * scores.numerator * ~treated)
