"""Probe a fit's residuals, and add the pieces that the clues call for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from orthostat.core.features import Problem
from orthostat.core.rows import TINY, Array
from orthostat.numerics.basis import Basis, Piece
from orthostat.numerics.deep_trees import Trial, try_trees
from orthostat.numerics.residuals import Residuals
from orthostat.targets.auto.likelihood import ShrunkenFit, fit_shrunken
from orthostat.targets.auto.relevance import leading, relevance
from orthostat.targets.learner.boxes import Box, find_boxes
from orthostat.targets.learner.metric import CROWDED, MetricKernel, learn_kernel, relearn_kernel
from orthostat.targets.learner.probes import Moments, Neighbours, Patch, strongest_patch
from orthostat.targets.learner.products import propose_products
from orthostat.targets.learner.proportions import propose_baseline
from orthostat.targets.learner.slopes import propose_slopes
from orthostat.targets.learner.waves import propose_wave

# The most relevant variables are searched: so many for the baseline, for a contrast, and for boxes and trees.
BASELINE_POOL = 48
CONTRAST_POOL = 8
SPLIT_POOL = 12
# z statistics at which a probe has found something. A false alarm costs only time.
MOMENT_Z = 4
PATCH_Z = 5
NEIGHBOUR_Z = 3
# Cells along a side of the grid on which a patch counts as fine.
FINE_SIDE = 16
# With more variables than this, no rows are near enough for neighbours to be compared.
NEIGHBOUR_VARIABLES = 10
# z^2 beyond chance at which a product is added.
PRODUCT_STRENGTH = 9
# A product with less than this share of its order's signal may be a trace of oblique directions, and waits for them.
DOMINANT_SHARE = 0.4
# With fewer rows than this, these z statistics will do. So will interactions that explain this share of the noise.
FEW_ROWS = 4000
FAINT_MOMENT_Z = 2.5
FAINT_PATCH_Z = 4
ROUGH_SHARE = 0.7
# Interactions are a clue too if they explain this z^2, and the hint follows them with this z and this correlation.
CONFOUNDING_STRENGTH = 15
CONFOUNDING_Z = 3
CONFOUNDING_CORRELATION = 0.07
# How many times waves, products and slopes, and then patches, are looked for.
SPARSE_ROUNDS = 3
LOCAL_ROUNDS = 2
# The most landmarks of the first kernel, and of those that follow it.
FIRST_LANDMARKS = 160
LATER_LANDMARKS = 480
# The first spread of the points in length scales: for a kernel on directions, and for each cell along a patch's side.
OBLIQUE_SPREAD = 1.5
SPREAD_PER_CELL = 1 / 3
# Rounds of the first search for boxes, and of the second, which is made if the first explained this much z^2.
FIRST_BOX_ROUNDS = 3
SECOND_BOX_ROUNDS = 8
BOX_STRENGTH = 50
# So many of the other pieces, above this z^2, are free to give way to the boxes.
FREE_PIECES = 30
FREE_STRENGTH = 8

INTERACTIONS = ("pair", "kernel", "link", "rule")


@dataclass(frozen=True, eq=False)
class Search:
    """One output of a fit, and the probes of its residuals in some `variables`, each worked out when first needed."""

    problem: Problem
    fit: ShrunkenFit
    output: int
    variables: Sequence[int]
    seed: int

    @cached_property
    def residuals(self) -> Residuals:
        return Residuals.of(self.problem, self.fit.t, self.output)

    @cached_property
    def ranking(self) -> list[int]:
        """The variables, most relevant first."""
        width = self.problem.x.width
        allowed = set(self.variables)
        return [j for j in leading(relevance(self.fit, width).sum(0), width) if j in allowed]

    @property
    def pool(self) -> list[int]:
        return self.ranking[: CONTRAST_POOL if self.output else BASELINE_POOL]

    @cached_property
    def moments(self) -> Moments:
        return Moments(self.problem.x, self.residuals, self.pool)

    @cached_property
    def patch(self) -> Patch:
        return strongest_patch(self.problem, self.residuals, self.variables, self.pool, self.seed)

    @cached_property
    def neighbours(self) -> Neighbours | None:
        """The comparison of neighbours, if it can be made and finds something."""
        one_cluster = self.problem.cluster is not None and np.ptp(self.problem.cluster) == 0
        if self.output or one_cluster or not 2 < len(self.pool) <= NEIGHBOUR_VARIABLES:
            return None
        neighbours = Neighbours(self.problem, self.residuals, self.pool, self.seed)
        return neighbours if neighbours.z > NEIGHBOUR_Z else None

    @cached_property
    def trees(self) -> Trial:
        return try_trees(self.problem, self.fit.t, self.output, self.pool[:SPLIT_POOL], self.seed)

    def extended(self) -> Self:
        """With every piece that the probes call for. Where they find nothing, that is all the time spent."""
        search = self._with(propose_baseline(self.fit, self.residuals, self.output)) if self.output else self
        search = search._with_sparse(DOMINANT_SHARE)
        # Fine detail on a map goes first, or boxes would take its peaks and hide the rest.
        if len(search.patch.variables) == 2 and search.patch.side >= FINE_SIDE:
            search = search._with_patches()
        if not search._has_clue():
            return search
        # The two families start from the same additive fit, so that neither has to undo the other.
        smooth = search._directions("directions", FIRST_LANDMARKS)
        stepped = search._boxes(search._pieces(*INTERACTIONS, "curve", "detail", "local"), FIRST_BOX_ROUNDS)
        search = search._with(smooth + stepped)._with_sparse(0)
        if search._strength("box") > BOX_STRENGTH:
            boxes = search._boxes(search._pieces("box", "rule"), SECOND_BOX_ROUNDS)
            search = search._with(boxes, dropped=search._pieces("box"))
        search = search._with_finer_directions()
        if search.moments.z > MOMENT_Z or search.neighbours:
            search = search._with(search._directions("more directions", LATER_LANDMARKS))
        return search._with_patches()

    def _has_clue(self) -> bool:
        rows = len(self.problem)
        if self.neighbours or self._confounding_z() > max(CONFOUNDING_Z, CONFOUNDING_CORRELATION * rows**0.5):
            return True
        if rows >= FEW_ROWS or self.output:
            return self.moments.z > MOMENT_Z or self.patch.z > PATCH_Z or self.trees.helps
        # With few rows the probes are weak and the search is quick, so less evidence will do.
        rough = self._strength(*INTERACTIONS) > ROUGH_SHARE * rows
        return rough or self.moments.z > FAINT_MOMENT_Z or self.patch.z > FAINT_PATCH_Z or self.trees.helps

    def _confounding_z(self) -> float:
        """How clearly the hint follows the fit's interactions, beyond lines. More of them would then confound too."""
        hint = self.problem.hint
        if hint is None or self.output or self._strength(*INTERACTIONS) < CONFOUNDING_STRENGTH:
            return 0.0
        lines = np.column_stack([np.ones(len(hint)), *map(self.problem.x.standardized, self.pool)])
        interactions = self._part(self._pieces(*INTERACTIONS))
        both = np.column_stack([hint, interactions])
        hint_left, interactions_left = (both - lines @ np.linalg.lstsq(lines, both)[0]).T
        terms = hint_left * interactions_left
        return abs(terms.sum()) / (np.sqrt(terms @ terms) + TINY)

    def _pieces(self, *kinds: str) -> list[Piece]:
        return [piece for piece in self.fit.basis.pieces if piece.output == self.output and piece.kind in kinds]

    def _strength(self, *kinds: str) -> float:
        own = self._pieces(*kinds)
        return sum(strength for piece, strength in zip(self.fit.basis.pieces, self.fit.strength) if piece in own)

    def _part(self, pieces: Sequence[Piece]) -> Array:
        """What these pieces add to the output, up to a constant."""
        basis = Basis(self.fit.basis.outputs, pieces)
        part = basis.predict(basis.carry(self.fit.basis, self.fit.coef), self.problem.x)[:, self.output]
        return part - part.mean()

    def _with(self, added: list[Piece], dropped: Sequence[Piece] = ()) -> Self:
        if not added:
            return self
        pieces = [piece for piece in self.fit.basis.pieces if piece not in dropped] + added
        return replace(self, fit=fit_shrunken(self.problem, Basis(self.fit.basis.outputs, pieces), self.fit))

    def _with_sparse(self, least_share: float) -> Self:
        """With waves, products and slopes by level, whose probes say just what to add."""
        search = self
        for _ in range(SPARSE_ROUNDS):
            added = propose_wave(self.problem.x, search.residuals, self.output, self.variables)
            product = search.moments.strongest_product()
            is_new = all(piece.variables != product.variables for piece in search._pieces("product"))
            if is_new and product.strength > PRODUCT_STRENGTH and product.share > least_share:
                added += propose_products(self.problem.x, search.residuals, self.output, product.variables)
            added += propose_slopes(self.problem.x, search.residuals, search.fit, self.output, search.ranking)
            if not added:
                break
            search = search._with(added)
        return search

    def _directions(self, kind: str, landmarks: int) -> list[Piece]:
        """A kernel that could stand in for the fit's interactions."""
        x = self.problem.x
        residuals = self.residuals.restoring(self._part(self._pieces(*INTERACTIONS)))
        moments = Moments(x, residuals, self.pool)
        metric = self.neighbours.metric() if self.neighbours and moments.z < MOMENT_Z else moments.metric()
        kernel = learn_kernel(x, residuals, self.output, self.pool, metric, OBLIQUE_SPREAD, landmarks)
        return [replace(piece, kind=kind) for piece in kernel]

    def _with_finer_directions(self) -> Self:
        """If the fit leans on most of the kernel's functions, learn it again with room for more."""
        for piece, functions in zip(self.fit.basis.all_pieces, self.fit.basis.slices):
            if not isinstance(piece, MetricKernel) or piece.output != self.output:
                continue
            freedom = np.append(np.zeros(self.fit.basis.outputs), self.fit.posterior.degrees_of_freedom)
            if freedom[functions].sum() > CROWDED * FIRST_LANDMARKS:
                residuals = self.residuals.restoring(self._part([piece]))
                finer = relearn_kernel(self.problem.x, residuals, piece, LATER_LANDMARKS)
                return self._with([replace(kernel, kind=piece.kind) for kernel in finer], dropped=[piece])
        return self

    def _boxes(self, replaced: Sequence[Piece], rounds: int) -> list[Piece]:
        """Boxes that could stand in for these pieces."""
        x = self.problem.x
        variables = self.pool[:SPLIT_POOL]
        strong = [self.fit.basis.pieces[i] for i in leading(self.fit.strength, FREE_PIECES, above=FREE_STRENGTH)]
        others = [piece for piece in strong if piece.output == self.output and piece not in replaced]
        free = [*map(x.standardized, variables), *(self._part([piece]) for piece in others)]
        start = [piece for piece in replaced if isinstance(piece, Box)]
        residuals = self.residuals.restoring(self._part(replaced))
        return find_boxes(x, residuals, self.output, variables, free, start, rounds)

    def _with_patches(self) -> Self:
        """With a fine kernel on each variable or pair whose grid still shows structure."""
        search = self
        for _ in range(LOCAL_ROUNDS):
            z, variables, side = search.patch
            if z < PATCH_Z or any(piece.variables == variables for piece in search._pieces("local")):
                break
            rivals = search._pieces("box", "rule", "pair")
            replaced = [piece for piece in rivals if set(piece.variables) <= set(variables)]
            residuals = search.residuals.restoring(search._part(replaced))
            metric = np.eye(len(variables))
            spread = SPREAD_PER_CELL * side
            kernel = learn_kernel(self.problem.x, residuals, self.output, variables, metric, spread, LATER_LANDMARKS)
            if not kernel:
                break
            search = search._with([replace(piece, kind="local") for piece in kernel])
        return search
