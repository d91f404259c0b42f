"""Boosted trees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orthostat.core.features import Features, Problem
from orthostat.core.rows import Array, Rows, subsample
from orthostat.errors import OrthostatError, require_count
from orthostat.numerics.newton import constant
from orthostat.numerics.trees import Tree, boost
from orthostat.parallel import LIGHT_ROWS, each
from orthostat.targets.base import Blend, Predictor, Target

TRAINING_ROWS = 100_000
# Rounds without a held-out gain that end a run.
PATIENCE = 10


@dataclass(frozen=True, eq=False)
class Trees(Predictor):
    """k constants, plus each tree in its own output."""

    base: Array
    trees: Sequence[Tree]

    def evaluate(self, x: Features) -> Array:
        outputs = np.repeat(self.base[:, None], len(x), 1)
        for tree in self.trees:
            outputs[tree.output] += tree(x)
        return outputs.T


@dataclass(frozen=True)
class Boost(Target):
    """Newton boosting of shallow trees, stopped on the held-out loss, on at most 100,000 rows.

    Args:
        depth: Levels in each tree.
        rate: The share of each Newton step that is taken.
        rounds: The most trees for each output.
        runs: How many runs, each with its own held-out quarter, are averaged.
    """

    depth: int = 3
    rate: float = 0.15
    rounds: int = 500
    runs: int = 2
    name = "boost"

    def __post_init__(self) -> None:
        for keyword in ("depth", "rounds", "runs"):
            require_count(keyword, getattr(self, keyword), 1)
        if self.depth > 10 or not 0 < self.rate <= 1:
            raise OrthostatError("Boost needs a depth of at most 10 and a rate above 0 and at most 1.")

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = subsample(rows.held, TRAINING_ROWS, seed)
        base = constant(problem)
        t = np.tile(base, (len(problem), 1))
        variables = list(range(problem.x.width))

        def run(offset: int) -> Trees:
            trees, _ = boost(problem, t, variables, seed + offset, self.depth, self.rate, self.rounds, PATIENCE)
            return Trees(base, trees)

        runs = list(each(run, range(self.runs), light=len(problem) < LIGHT_ROWS))
        count = np.mean([len(run.trees) for run in runs])
        note = f"{count:.0f} trees of depth {self.depth}, on {len(problem):,} rows"
        return Blend(runs, [1 / self.runs] * self.runs, note=note)
