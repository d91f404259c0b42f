"""Covariates whose bearing on the outcome changes over time.

Period effects are common to all units, so a trend that goes with a covariate would pass for an effect of treatment.
Such a covariate gets a slope in each period, which is absorbed with the fixed effects. That compares only like units,
which costs precision, and leaves no comparison for a group that adopts all at once. So it is done on evidence:

1. Each covariate is tested along the paths over time that could bias an estimate.
2. The learner predicts what is left of each unit's trend from its lasting covariates, and that is tested likewise.
3. If it passes, the learner predicts the trend in the unit's treatment too. Both get slopes, so that their errors
   enter the estimates only as a product.
4. If not, trends too faint to see one by one may still add up. Only their sum along the lines that predict treatment
   can bias an estimate, so that index is tested, and gets slopes if it passes.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from orthostat.core.rows import TINY, Array, Rows
from orthostat.data.absorb import Absorbed, Trends
from orthostat.data.clusters import between_share
from orthostat.data.sample import Quantity, Sample
from orthostat.designs.fixed_effects import terms
from orthostat.designs.fixed_effects.regression import interacted
from orthostat.designs.fixed_effects.terms import Term
from orthostat.errors import OrthostatError, listing
from orthostat.fitting.crossfit import CrossFitter
from orthostat.fitting.nuisance import OUTCOME, Nuisance
from orthostat.numerics.least_squares import NEGLIGIBLE, LeastSquares

# In standard errors, the evidence for a trend. It is low, since a needless slope costs only precision.
CLEAR = 2.0
# A strong trend can hide a weaker one, so the tests are repeated up to this many times.
ROUNDS = 3
# A covariate is lasting if this share of its variance lies between units.
LASTING = 0.9
# The learner is asked only where there are this many units.
FEWEST_UNITS = 30
# With fewer clusters than this for each line, an index of the lines would fit the treatment by chance.
CLUSTERS_PER_LINE = 10


def _group_means(values: Array, codes: Array, weight: Array) -> Array:
    """Each row's group's mean, for each row of `values`."""
    mass = np.bincount(codes, weight) + TINY
    return np.array([(np.bincount(codes, weight * row) / mass)[codes] for row in values]).reshape(values.shape)


def _distinct(values: Array, weight: Array) -> Array:
    """The rows of `values` that add to a constant and to those before them."""
    with_constant = np.vstack([np.ones(len(weight)), values])
    return values[LeastSquares(with_constant, weight).kept[1:]]


def _units(sample: Sample) -> Array:
    assert sample.absorbed is not None and sample.absorbed.unit is not None
    return sample.absorbed.unit


class _Search:
    """What the effects and the covariates leave of the outcome, and the evidence that it trends with something."""

    def __init__(self, sample: Sample, treatments: Sequence[Term]) -> None:
        assert sample.absorbed is not None and sample.absorbed.period is not None
        self.sample = sample
        self.period = sample.absorbed.period
        self.treatments = terms.evaluate(treatments, sample)
        covariates, effects = terms.first_fit(sample, OUTCOME, treatments, curved=True, modified=True)
        constant = terms.evaluate(effects, sample)
        # An effect that grows is no trend.
        growing = constant * (self.period - self.period.mean())
        self.fit = LeastSquares(
            sample.within(np.vstack([terms.evaluate(covariates, sample), constant, growing])), sample.weight
        )
        self.residual = self.fit.residual(sample.within(sample.y))

    @cached_property
    def paths(self) -> Array:
        """Time itself, and each period's mean treatment: paths by n."""
        mean_treatments = _group_means(self.treatments, self.period, self.sample.weight)
        paths = _distinct(np.vstack([self.period, mean_treatments]), self.sample.weight)
        return paths - paths.mean(1, keepdims=True)

    def evidence(self, products: Array) -> Array:
        """The z score of each of these terms, if it alone were added."""
        within = self.sample.within(products)
        left = self.fit.residual(within)
        adds = (left**2).sum(1) > NEGLIGIBLE * (within**2).sum(1)
        return adds * np.array([terms.z_score(self.sample, term, self.residual) for term in left])

    def evidence_for_lines(self, lines: Array) -> Array:
        """The strongest along the shared paths, and along the one by which the covariate goes with treatment."""
        weight = self.sample.weight
        statistics = [self.evidence(lines * path) for path in self.paths]
        for treatment in self.sample.within(self.treatments):
            own_paths = _group_means(lines * treatment, self.period, weight)
            statistics.append(self.evidence(lines * own_paths))
        return np.abs(statistics).max(0)

    def unit_trends(self, values: Array) -> Array:
        """How far each row of `values` follows each path, within each row's unit."""
        weight = self.sample.weight
        unit = _units(self.sample)
        paths = self.paths - _group_means(self.paths, unit, weight)
        return _group_means((values[:, None] * paths).reshape(-1, len(unit)), unit, weight)


def _with_trends(
    sample: Sample,
    lines: Sequence[int],
    learned: Sequence[Array] = (),
    spared: Sequence[int] = (),
    indexes: Sequence[Array] = (),
) -> Sample:
    """With a slope in each period on these covariates, learned functions and indexes, and on no others."""
    assert sample.absorbed is not None
    slopes = [*map(sample.x.standardized, lines), *learned, *indexes]
    names = tuple(sample.x.names[j] for j in lines)
    trends = Trends(np.column_stack(slopes), names, bool(learned), tuple(spared)) if slopes else None
    return replace(sample, absorbed=replace(sample.absorbed, trends=trends))


def _room(absorbed: Absorbed) -> int:
    """The most slopes that a period's rows can bear."""
    assert absorbed.period is not None
    return absorbed.freedom // (2 * len(np.unique(absorbed.period)))


def _trending_lines(search: _Search, treatments: Sequence[Term], room: int) -> tuple[list[int], _Search]:
    """The covariates that trend, and the search once they have their slopes."""
    sample = search.sample
    lines = terms.evaluate(terms.lines(sample.x), sample)
    threshold = max(CLEAR, np.sqrt(2 * np.log(len(lines))))
    chosen: list[int] = []
    for _ in range(ROUNDS):
        evidence = search.evidence_for_lines(lines)
        strongest_first = np.argsort(-evidence)
        found = [int(j) for j in strongest_first if evidence[j] > threshold][: room - len(chosen)]
        if not found:
            break
        chosen += found
        search = _Search(_with_trends(sample, chosen), treatments)
    return chosen, search


def _predicted(sample: Sample, lasting: list[int], values: Array, role: str, crossfit: CrossFitter) -> Array:
    """Each unit's `values`, a row of n for each, predicted from its first row's lasting covariates by other folds."""
    if not len(values):
        return values
    _, first, own = np.unique(_units(sample), return_index=True, return_inverse=True)
    response = Quantity("trend")
    nuisance = Nuisance(f"trend in the {role}", role, response)
    units = replace(sample, x=sample.x.select(lasting), modifier_count=0, absorbed=None).carrying(response, values.T)
    return nuisance(crossfit.fresh()(Rows(units[first]), nuisance).held)[own].T


def _learned_trends(first: _Search, last: _Search, lasting: list[int], crossfit: CrossFitter) -> list[Array]:
    """The learner's trends in the outcome and the treatment, if it can predict what the lines leave of the former.

    Args:
        first, last: The searches before and after the lines got their slopes.
    """
    sample = first.sample
    left = _predicted(sample, lasting, last.unit_trends(last.residual[None]), "outcome", crossfit)
    if last.evidence(left * last.paths).max() < CLEAR:
        return []
    # A step is easier to learn whole than less a line.
    outcome = _distinct(first.unit_trends(first.residual[None]), sample.weight)
    treatment = _distinct(first.unit_trends(sample.within(first.treatments)), sample.weight)
    return [
        *_predicted(sample, lasting, outcome, "outcome", crossfit),
        *_predicted(sample, lasting, treatment, "treatment", crossfit),
    ]


def _trending_indexes(first: _Search, lasting: list[int]) -> list[Array]:
    """The lines' predictions of the trend in treatment, if the outcome trends with them."""
    sample = first.sample
    if CLUSTERS_PER_LINE * len(lasting) > len(np.unique(sample.unit)):
        return []
    lines = np.vstack([np.ones(len(sample)), *map(sample.x.standardized, lasting)])
    trends = first.unit_trends(sample.within(first.treatments))
    indexes = _distinct(trends - LeastSquares(lines, sample.weight).residual(trends), sample.weight)
    evidence = [first.evidence(index * first.paths) for index in indexes]
    return list(indexes) if np.abs(evidence).max(initial=0) > CLEAR else []


def _comparisons(search: _Search, effects: Array, lines: Array) -> int:
    """How many of the `effects` can be told apart within periods, once these lines have slopes there."""
    weight = search.sample.weight
    left = np.empty(effects.shape)
    for period in np.unique(search.period):
        rows = np.flatnonzero(search.period == period)
        slopes = LeastSquares(np.vstack([np.ones(len(rows)), lines[:, rows]]), weight[rows])
        left[:, rows] = slopes.residual(effects[:, rows])
    left /= np.linalg.norm(effects, axis=1, keepdims=True) + TINY
    return int(np.linalg.matrix_rank(left @ left.T, tol=NEGLIGIBLE))


def _spared(search: _Search, lasting: list[int], trending: list[int]) -> list[int]:
    """The modifiers' groups with no trend of their own, if slopes would leave one that adopts at once no comparison."""
    sample = search.sample
    groups = [j for j in lasting if j < sample.modifier_count and len(sample.x.columns[j].bins) == 2]
    if not groups:
        return []
    indicators = sample.x.values[groups]
    effects = interacted(search.treatments, np.vstack([np.ones(len(sample)), indicators]))
    costly = _comparisons(search, effects, indicators) < _comparisons(search, effects, indicators[:0])
    return [j for j in groups if j not in trending] if costly else []


def _with_joint_trends(first: _Search, last: _Search, lines: list[int], room: int, crossfit: CrossFitter) -> Sample:
    """With slopes on the `lines`, and on functions of the lasting covariates where the outcome calls for them."""
    sample = first.sample
    lasting = [j for j, values in enumerate(sample.x.values) if between_share(values, _units(sample)) > LASTING]
    spared = _spared(first, lasting, lines)
    inputs = [j for j in lasting if j not in spared]
    every = list(dict.fromkeys(lines + inputs))
    if inputs and (learned := _learned_trends(first, last, inputs, crossfit)):
        # The learner may have used any of them.
        return _with_trends(sample, every if len(every) + len(learned) <= room else lines, learned, spared)
    if every != lines and (indexes := _trending_indexes(first, inputs)):
        return _with_trends(sample, lines, indexes=indexes)
    return last.sample


def _require_comparison(before: Sample, after: Sample, treatments: Array) -> None:
    assert after.absorbed is not None
    if after.absorbed.trends is None:
        return
    # Slopes that nearly repeat one another leave more rounding than `within` takes for none.
    had, left = ((own.within(treatments) ** 2).sum(1) for own in (before, after))
    if (left < NEGLIGIBLE * had).any():
        names = listing(after.absorbed.trends.names) or "the covariates"
        raise OrthostatError(
            f"The outcome trends with {names}, and units that are alike in that are "
            "treated alike in every period. So the effect cannot be told from the trend. To assume that there is no "
            "such trend, remove the covariate that decides who is treated."
        )


def absorb_trends(given: Sample, treatments: Sequence[Term], crossfit: CrossFitter) -> Sample:
    """The sample, with slopes by period where the outcome calls for them.

    Args:
        treatments: Whatever the outcome is to be regressed on: the treatments, or the instruments.
    """
    # A benchmark brings a sample that was prepared with other covariates.
    sample = _with_trends(given, [])
    absorbed = sample.absorbed
    assert absorbed is not None
    if absorbed.period is None or not sample.x.width or not np.ptp(absorbed.period):
        return sample
    room = _room(absorbed)
    first = _Search(sample, treatments)
    lines, last = _trending_lines(first, treatments, room)
    has_units = absorbed.unit is not None and len(np.unique(absorbed.unit)) >= FEWEST_UNITS
    found = _with_joint_trends(first, last, lines, room, crossfit) if has_units else last.sample
    _require_comparison(sample, found, first.treatments)
    return found
