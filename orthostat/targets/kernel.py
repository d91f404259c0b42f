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

EXACT_ROWS = 500
LANDMARKS = 200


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

    def _basis(self, problem: Problem, similarity: Similarity, landmarks: int) -> tuple[Basis, float]:
        built = [eigenfunctions(similarity, problem.x, output, landmarks, landmarks) for output in problem.varying]
        return Basis(problem.risk.outputs, [piece for piece, _ in built]), built[0][1]

    def _similarity(self, problem: Problem) -> Similarity:
        if self.length_scale is not None:
            lengths = np.atleast_1d(np.asarray(self.length_scale, float))
            if len(lengths) not in (1, problem.x.width) or not (lengths > 0).all():
                raise OrthostatError(f"`length_scale` needs one positive number, or {problem.x.width}: one per term.")
            return Similarity(self.kernel, tuple(range(problem.x.width)), np.resize(lengths, problem.x.width), True)
        strength = survey_series(problem, additive_fit(problem), interactions=True).strength.sum(0) + 0.5
        variables = leading(strength, 20, above=strength.max() * 1e-4)
        levels = (0.5, 1, 2) if self.kernel == "sobolev" else (0.4, 0.8, 1.6, 3.2)
        options = [
            Similarity(self.kernel, tuple(variables), level * lengths_from(strength[variables])) for level in levels
        ]
        small = subsample(problem, 4000)
        bases = [self._basis(small, option, 80)[0] for option in options]
        fits = [fit_shrunken(small, basis, initial(small, basis)) for basis in bases]
        # Evidence is comparable only at one noise level.
        noise = min((fit.likelihood.noise for fit in fits), key=lambda noise: noise.own)
        likelihoods = [Likelihood.over(Rows(small), fit.basis, fit.coef, noise) for fit in fits]
        scores = [
            likelihood.shrink(fit.basis.pieces, fit.posterior.variances).evidence
            for fit, likelihood in zip(fits, likelihoods)
        ]
        return options[int(np.argmax(scores))]

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = pilot_sample(rows, seed)
        landmarks = self.landmarks or (EXACT_ROWS if rows.size <= EXACT_ROWS else LANDMARKS)
        basis, unit = self._basis(problem, self._similarity(problem), landmarks)
        note = f"{self.kernel} kernel, " + ("exact" if rows.size <= landmarks else f"{landmarks} landmarks")
        if self.penalty is None and self.norm_bound is None:
            return single_class(
                on_all_rows(rows, fit_shrunken(problem, basis, initial(problem, basis)), prune=False), note
            )

        norm = 1 / (unit * np.concatenate([piece.spectrum for piece in basis.pieces]))

        def ridge(quadratic: Quadratic) -> Array:
            if self.penalty is not None:
                return 2 * rows.size * self.penalty * norm
            values, vectors = np.linalg.eigh(quadratic.hessian / np.sqrt(np.outer(norm, norm)))
            pull, values = vectors.T @ (quadratic.target / np.sqrt(norm)), np.maximum(values, 0)

            def excess(log_penalty: float) -> float:
                return float(np.linalg.norm(pull / (values + np.exp(log_penalty)))) - (self.norm_bound or 0)

            low = np.log(values.max() * 1e-12)
            return np.exp(brentq(excess, low, low + 120) if excess(low) > 0 else low) * norm

        coef, quadratic = newton(
            rows, basis, initial(problem, basis), lambda q: solve(q.hessian + np.diag(ridge(q)), q.target)
        )
        t, slopes, penalties = basis.predict(coef, problem.x), coef[basis.outputs :], ridge(quadratic)
        noise, shrinkage = (
            Noise(problem.risk.dispersion(t) or 1e-200),
            np.diag(solve(quadratic.hessian + np.diag(penalties), quadratic.hessian)),
        )
        posterior = Posterior(
            slopes, noise.own / penalties, np.ones(len(basis.pieces)), shrinkage, 0 * slopes, evidence=0.0
        )
        return single_class(
            ShrunkenFit(basis, coef, t, Likelihood(quadratic, noise), posterior),
            f"{note}; norm {np.sqrt(norm @ slopes**2):.3g}",
        )
