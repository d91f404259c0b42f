"""Curves and products of the covariates, and the choice of those that matter within the fixed effects."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, islice

import numpy as np
from scipy import special

from orthostat.core.features import Features
from orthostat.core.rows import TINY, Array
from orthostat.data.sample import Sample
from orthostat.numerics.least_squares import NEGLIGIBLE, LeastSquares, forward_selection

Term = Callable[[Sample], Array]

CURVES_PER_VARIABLE = 6
MOST_CURVES = 200
MOST_PRODUCTS = 200
# Terms are chosen on about this many rows.
SELECTION_ROWS = 50_000
# At most one term is chosen for so many degrees of freedom.
FREEDOM_PER_TERM = 20
# Up to this many modifiers can all get a line in the effect. More are chosen among.
FEW_MODIFIERS = 10


def _line(j: int, sample: Sample) -> Array:
    return sample.x.standardized(j)


def _curve(j: int, order: int, sample: Sample) -> Array:
    return sample.x.columns[j].smooth[0][order][sample.x.code(j)]


def _product(first: Term, second: Term, sample: Sample) -> Array:
    return first(sample) * second(sample)


def times(first: Term, second: Term) -> Term:
    return partial(_product, first, second)


def lines(x: Features) -> list[Term]:
    """`x` is the sample's covariates, or the leading ones."""
    return [partial(_line, j) for j in range(x.width)]


def bends(x: Features) -> list[Term]:
    """Squares, smooth curves and products of two, as far as their numbers allow."""
    straight = lines(x)
    curved = [j for j, column in enumerate(x.columns) if len(column.bins) > 2][:MOST_CURVES]
    each = min(MOST_CURVES // max(len(curved), 1), CURVES_PER_VARIABLE)
    squares = [times(straight[j], straight[j]) for j in curved]
    curves = [partial(_curve, j, order) for j in curved for order in range(len(x.columns[j].smooth[0]))[:each]]
    return [*squares, *curves, *(times(a, b) for a, b in islice(combinations(straight, 2), MOST_PRODUCTS))]


def evaluate(terms: Sequence[Term], sample: Sample) -> Array:
    """Terms by n."""
    values = np.empty((len(terms), len(sample)))
    for row, term in zip(values, terms):
        row[:] = term(sample)
    return values


def freedom(sample: Sample) -> int:
    assert sample.absorbed is not None
    return sample.absorbed.freedom


def fits_every_line(sample: Sample) -> bool:
    """Whether there are rows enough to give every covariate a coefficient."""
    return sample.x.width <= freedom(sample) / 2


def has_few_modifiers(sample: Sample) -> bool:
    return sample.modifier_count <= min(FEW_MODIFIERS, freedom(sample) / FREEDOM_PER_TERM)


def z_score(sample: Sample, term: Array, response: Array) -> float:
    """Of the response's slope on the term: the jackknife's t over clusters, as the normal score with its p-value."""
    products = np.bincount(sample.unit, sample.weight * term * response)
    squares = np.bincount(sample.unit, sample.weight * term**2)
    slope = products.sum() / (squares.sum() + TINY)
    without_each = np.maximum(squares.sum() - squares, NEGLIGIBLE * squares.sum() + TINY)
    changes = (products - slope * squares) / without_each
    statistic = slope / (np.linalg.norm(changes) + TINY)
    effective_clusters = squares.sum() ** 2 / (squares @ squares + TINY)
    tail = special.stdtr(max(effective_clusters, 1), -abs(statistic))
    return float(-np.sign(statistic) * special.ndtri(tail + TINY))


def _confirmed(sample: Sample, candidates: Array, response: Array, chosen: Sequence[int]) -> list[int]:
    """Those of the chosen that stand out in turn with clusters as the observations.

    Where a covariate and the noise both persist within clusters, chance fits far better than the rows' number says.
    """
    threshold = np.sqrt(2 * np.log(len(candidates) + 1))
    kept: list[int] = []
    for j in chosen:
        term, left = LeastSquares(candidates[kept], sample.weight).residual(np.vstack([candidates[j], response]))
        if abs(z_score(sample, term, left)) > threshold:
            kept.append(j)
    return kept


def select(whole: Sample, response: Term, given: Sequence[Term], candidates: Sequence[Term]) -> list[int]:
    """The positions of the candidates that explain the response, beyond the fixed effects and the `given` terms."""
    if not candidates:
        return []
    sample = whole.some(SELECTION_ROWS)
    assert sample.absorbed is not None
    # A subsample links the levels poorly, which makes the last digits slow, and a choice does not need them.
    within = partial(sample.absorbed.absorber.within, rough=True)
    beside = LeastSquares(within(evaluate(given, sample)), sample.weight)
    left = beside.residual(within(evaluate([*candidates, response], sample)))
    spare = freedom(sample) - beside.rank
    chosen = forward_selection(left[:-1], left[-1], sample.weight, spare, spare // FREEDOM_PER_TERM)
    return chosen if sample.cluster is None else _confirmed(sample, left[:-1], left[-1], chosen)


def first_fit(
    sample: Sample, variable: Term, treatments: Sequence[Term], curved: bool, modified: bool = False
) -> tuple[list[Term], list[Term]]:
    """The covariates' terms and the treatments' in a regression of the variable: lines, and the bends that matter.

    Args:
        curved: Whether the covariates may bend.
        modified: Whether the effects have a line in every modifier, needed or not, where the modifiers are few.
    """
    straight = lines(sample.x)
    covariates = straight if fits_every_line(sample) else []
    optional_covariates = straight[len(covariates) :] + (bends(sample.x) if curved else [])

    shapes = [*lines(sample.modifiers), *bends(sample.modifiers)]
    products = [times(shape, treatment) for shape in shapes for treatment in treatments]
    certain = sample.modifier_count * len(treatments) if modified and has_few_modifiers(sample) else 0
    effects = [*treatments, *products[:certain]]

    optional = optional_covariates + products[certain:]
    chosen = select(sample, variable, effects + covariates, optional)
    covariates = covariates + [optional[j] for j in chosen if j < len(optional_covariates)]
    effects += [optional[j] for j in chosen if j >= len(optional_covariates)]
    return covariates, effects
