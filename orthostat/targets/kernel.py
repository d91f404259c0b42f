"""Reproducing-kernel classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq

from orthostat.core.features import Problem
from orthostat.core.rows import Array, Rows, subsample
from orthostat.errors import OrthostatError, require_choice, require_count
from orthostat.numerics.basis import Basis
from orthostat.numerics.kernels import KERNELS, Similarity, eigenfunctions, lengths_from
from orthostat.numerics.newton import Quadratic, initial, newton, solve
from orthostat.targets.auto.averaging import single_class
from orthostat.targets.auto.likelihood import Likelihood, Noise, ShrunkenFit, fit_shrunken
from orthostat.targets.auto.pilot import on_all_rows, pilot_sample
from orthostat.targets.auto.relevance import leading
from orthostat.targets.auto.series import additive_fit, survey_series
from orthostat.targets.auto.shrinkage import Posterior
from orthostat.targets.base import LARGEST_GRAM, Predictor, Target

# Up to this many rows, each is a landmark. Beyond, this many are picked.
EXACT_ROWS = 500
LANDMARKS = 200
# The most variables that get a length scale of their own, and the least share of the strongest's squared z.
MOST_VARIABLES = 20
LEAST_RELATIVE_STRENGTH = 1e-4
# Added to each variable's squared z, since one with no additive effect may still interact.
STRENGTH_FLOOR = 0.5
# Multiples of those length scales that are tried, each on this many rows and landmarks.
SOBOLEV_LEVELS = (0.5, 1, 2)
LEVELS = (0.4, 0.8, 1.6, 3.2)
TRIAL_ROWS = 4000
TRIAL_LANDMARKS = 80


@dataclass(frozen=True)
class Kernel(Target):
    """Minimize the mean loss + penalty * |f|^2 over an intercept plus a kernel's function space.

    Args:
        kernel: `"matern"` (smoothness 5/2), `"gaussian"`, or `"sobolev"` (first order, on ranks).
        length_scale: One number, or one per term, in the data's units. By default each term gets its own from
            its relevance, and the loss's marginal likelihood sets their level.
        penalty: By default, set by the marginal likelihood.
        norm_bound: Instead of a penalty, a bound on |f|.
        landmarks: Points for the Nystrom approximation. By default the fit is exact up to 500 rows and uses
            200 beyond.
    """

    kernel: str = "matern"
    length_scale: float | Sequence[float] | None = None
    penalty: float | None = None
    norm_bound: float | None = None
    landmarks: int | None = None
    name = "kernel"
    distributable = True

    def __post_init__(self) -> None:
        require_choice("kernel", self.kernel, KERNELS)
        given = [value for value in (self.penalty, self.norm_bound) if value is not None]
        if len(given) > 1 or not all(value > 0 for value in given):
            raise OrthostatError("Give Kernel a positive `penalty` or a positive `norm_bound`, or neither.")
        if self.landmarks is not None:
            require_count("landmarks", self.landmarks, 2)
            if self.landmarks > LARGEST_GRAM:
                raise OrthostatError(f"Kernel takes at most {LARGEST_GRAM:,} landmarks.")

    def _applies(self, problem: Problem) -> bool:
        return problem.x.width > 0 and len(problem.varying) > 0

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = pilot_sample(rows, seed)
        landmarks = self.landmarks or (EXACT_ROWS if rows.size <= EXACT_ROWS else LANDMARKS)
        similarity = self._chosen_lengths(problem) if self.length_scale is None else self._given_lengths(problem)
        basis, eigenvalues = _basis(problem, similarity, landmarks)
        accuracy = "exact" if rows.size <= landmarks else f"{landmarks} landmarks"
        note = f"{self.kernel} kernel, {accuracy}"
        if self.penalty is None and self.norm_bound is None:
            pilot = fit_shrunken(problem, basis, initial(problem, basis))
            return single_class(on_all_rows(rows, pilot, prune=False), note)
        fit = self._penalized(rows, problem, basis, eigenvalues)
        norm = np.sqrt(np.sum(fit.posterior.mean**2 / eigenvalues))
        return single_class(fit, f"{note}; norm {norm:.3g}")

    def _given_lengths(self, problem: Problem) -> Similarity:
        width = problem.x.width
        lengths = np.atleast_1d(np.asarray(self.length_scale, float))
        if len(lengths) not in (1, width) or not (lengths > 0).all():
            raise OrthostatError(f"`length_scale` needs one positive number, or {width}: one per term.")
        return Similarity(self.kernel, tuple(range(width)), np.resize(lengths, width), in_units=True)

    def _chosen_lengths(self, problem: Problem) -> Similarity:
        """Length scales in proportion to each variable's relevance, at the level with the most evidence."""
        survey = survey_series(problem, additive_fit(problem), interactions=True)
        strength = survey.strength.sum(0) + STRENGTH_FLOOR
        variables = leading(strength, MOST_VARIABLES, above=strength.max() * LEAST_RELATIVE_STRENGTH)
        lengths = lengths_from(strength[variables])
        levels = SOBOLEV_LEVELS if self.kernel == "sobolev" else LEVELS
        options = [Similarity(self.kernel, tuple(variables), level * lengths) for level in levels]

        trial = subsample(problem, TRIAL_ROWS)
        bases = [_basis(trial, option, TRIAL_LANDMARKS)[0] for option in options]
        fits = [fit_shrunken(trial, basis, initial(trial, basis)) for basis in bases]
        # Evidence is comparable only at one noise level.
        noise = min((fit.likelihood.noise for fit in fits), key=lambda noise: noise.own)
        evidence = []
        for fit in fits:
            likelihood = Likelihood.over(Rows(trial), fit.basis, fit.coef, noise)
            evidence.append(likelihood.shrink(fit.basis.pieces, fit.posterior.variances).evidence)
        return options[int(np.argmax(evidence))]

    def _penalized(self, rows: Rows[Problem], pilot: Problem, basis: Basis, eigenvalues: Array) -> ShrunkenFit:
        """The fit with the user's penalty or bound, read as the posterior of the prior that would give it."""
        norm_weights = 1 / eigenvalues

        def ridge(quadratic: Quadratic) -> Array:
            if self.penalty is not None:
                return 2 * rows.size * self.penalty * norm_weights
            assert self.norm_bound is not None
            return _multiplier(quadratic, norm_weights, self.norm_bound) * norm_weights

        def propose(quadratic: Quadratic) -> Array:
            return solve(quadratic.hessian + np.diag(ridge(quadratic)), quadratic.target)

        coef, quadratic = newton(rows, basis, initial(pilot, basis), propose)
        t = basis.predict(coef, pilot.x)
        noise = Noise(pilot.risk.dispersion(t) or 1e-200)
        penalties = ridge(quadratic)
        posterior = Posterior(
            mean=coef[basis.outputs :],
            variances=noise.own / penalties,
            inclusion=np.ones(len(basis.pieces)),
            degrees_of_freedom=np.diag(solve(quadratic.hessian + np.diag(penalties), quadratic.hessian)),
            between_scales=np.zeros(len(penalties)),
            evidence=0.0,
        )
        return ShrunkenFit(basis, coef, t, Likelihood(quadratic, noise), posterior)


def _basis(problem: Problem, similarity: Similarity, landmarks: int) -> tuple[Basis, Array]:
    """The kernel's eigenfunctions for each varying output, and their eigenvalues: |f|^2 = sum_j b_j^2 / value_j."""
    built = [eigenfunctions(similarity, problem.x, output, landmarks, landmarks) for output in problem.varying]
    basis = Basis(problem.risk.outputs, [piece for piece, _ in built])
    return basis, np.concatenate([largest * piece.spectrum for piece, largest in built])


def _multiplier(quadratic: Quadratic, norm_weights: Array, bound: float) -> float:
    """The least m for which the ridge m * norm_weights gives slopes b with sum_j norm_weights_j b_j^2 <= bound^2."""
    # In these coordinates the Hessian is diagonal and the norm is Euclidean.
    curvatures, directions = np.linalg.eigh(quadratic.hessian / np.sqrt(np.outer(norm_weights, norm_weights)))
    curvatures = np.maximum(curvatures, 0)
    target = directions.T @ (quadratic.target / np.sqrt(norm_weights))

    def excess(log_multiplier: float) -> float:
        return float(np.linalg.norm(target / (curvatures + np.exp(log_multiplier)))) - bound

    negligible = np.log(curvatures.max() * 1e-12)
    if excess(negligible) <= 0:
        return np.exp(negligible)
    return np.exp(brentq(excess, negligible, negligible + 120))
