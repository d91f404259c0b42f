"""Periodic structure in one variable, such as a season in a count of days."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft

from orthostat.core.features import Features
from orthostat.core.rows import TINY, Array
from orthostat.numerics.basis import Piece
from orthostat.numerics.residuals import Residuals

# A variable's range is cut into this many cells, which resolves a week in twenty years of days.
CELLS = 4096
# Slower waves, in cycles over the range, are left to the smooth curves.
FEWEST_CYCLES = 3
FEWEST_VALUES = 20
HARMONICS = 4
# Nats by which a peak must beat the highest that chance would give.
EVIDENCE = 5
# Cycles from a peak between which the power around it is measured.
NEIGHBOURS = (3, 10)
# A peak is placed to within one part in this many of a cycle.
PADDING = 64


@dataclass(frozen=True, eq=False)
class Wave(Piece):
    """The cosine and sine of each harmonic of a frequency, in cycles over the variable's range."""

    cycles: float

    def __call__(self, x: Features) -> Array:
        angle = 2 * np.pi * self.cycles * _unit(x, self.variables[0])
        angles = np.outer(np.arange(1, HARMONICS + 1), angle)
        return np.sqrt(2) * np.vstack([np.cos(angles), np.sin(angles)])


def _unit(x: Features, j: int) -> Array:
    column = x.columns[j]
    return (x.values[j] - column.low) / (column.high - column.low)


def _periodogram(x: Features, j: int, pull: Array, padding: int) -> Array:
    """|sum pull exp(i angle)|^2 at 0, 1 / padding, 2 / padding, ... cycles."""
    # The offset keeps the points of a regular grid away from the cells' edges.
    cells = np.clip(_unit(x, j) * (CELLS - 1) + 0.4993, 0, CELLS - 1).astype(np.intp)
    power = np.abs(fft.rfft(np.bincount(cells, pull, CELLS), padding * CELLS)) ** 2
    power[: FEWEST_CYCLES * padding] = 0
    return power


def _prominence(power: Array, chance: float) -> float:
    """The highest peak over the power around it, or over `chance` if that is more. A step's spectrum has no peak."""
    peak = int(power.argmax())
    offsets = np.arange(2 * NEIGHBOURS[0], 2 * NEIGHBOURS[1])
    around = power.take(np.append(peak - offsets, peak + offsets), mode="clip")
    return power[peak] / max(around.mean() / 2, chance)


def propose_wave(x: Features, residuals: Residuals, output: int, among: Sequence[int]) -> list[Piece]:
    """The wave at the most prominent frequency of any variable, if it stands out from chance."""
    variables = [j for j in among if len(x.columns[j].bins) >= FEWEST_VALUES]
    # By chance, the power at one frequency is exponential with this mean.
    chance = residuals.variance.sum() + TINY
    peaks = [_prominence(_periodogram(x, j, residuals.pull, 2), chance) for j in variables]
    if not variables or max(peaks) < np.log(CELLS * len(variables)) + EVIDENCE:
        return []
    j = variables[int(np.argmax(peaks))]
    cycles = _periodogram(x, j, residuals.pull, PADDING).argmax() / PADDING * (CELLS - 1) / CELLS
    spectrum = np.tile(1 / np.arange(1, HARMONICS + 1) ** 2, 2)
    return [Wave("wave", output, (j,), float(cycles), spectrum=spectrum)]
