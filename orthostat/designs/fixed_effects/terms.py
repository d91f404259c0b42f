"""Curves and products of the covariates, and the choice of those that matter within the fixed effects."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations, islice

import numpy as np

from orthostat.core.features import Features
from orthostat.core.rows import Array
from orthostat.data.sample import Sample
from orthostat.numerics.least_squares import LeastSquares, forward_selection

Term = Callable[[Sample], Array]

CURVES_PER_VARIABLE = 6
MOST_CURVES = 200
MOST_PRODUCTS = 200
# Terms are chosen on about this many rows.
SELECTION_ROWS = 50_000
# At most one term is chosen for so many degrees of freedom.
FREEDOM_PER_TERM = 20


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
    return forward_selection(left[:-1], left[-1], sample.weight, spare, spare // FREEDOM_PER_TERM)
