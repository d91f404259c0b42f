"""A ReLU network, trained by Adam on any risk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from orthostat.core.features import Features, Problem
from orthostat.core.rows import Array, Rows, subsample
from orthostat.errors import OrthostatError, require_count
from orthostat.numerics.newton import constant
from orthostat.targets.base import Blend, Predictor, Target
from orthostat.targets.complexity import Complexity

TRAINING_ROWS = 100_000
STEPS_PER_CHECK = 25


def _inputs(x: Features) -> Array:
    return np.clip(np.array([x.standardized(j) for j in range(x.width)]).T, -5, 5)


@dataclass(frozen=True, eq=False)
class Network(Predictor):
    """base + scale * layers(x), clipped to `bound`. Each layer's last row is its bias."""

    layers: Sequence[Array]
    base: Array
    scale: Array
    varying: Array
    bound: float

    def forward(self, inputs: Array) -> tuple[list[Array], Array]:
        activations = [inputs]
        for layer in self.layers[:-1]:
            activations.append(np.maximum(activations[-1] @ layer[:-1] + layer[-1], 0))
        last = activations[-1] @ self.layers[-1][:-1] * self.varying + self.layers[-1][-1]
        return activations, np.clip(self.base + self.scale * last, -self.bound, self.bound)

    def gradients(self, activations: list[Array], t: Array, gradient: Array) -> list[Array]:
        # At the bound, only a pull back inside can change the output.
        signal = np.where((np.abs(t) >= self.bound) & (gradient * t < 0), 0, gradient) * self.scale
        bias, signal, gradients = signal.sum(0), signal * self.varying, []
        for layer, below in zip(self.layers[::-1], activations[::-1]):
            gradients.append(np.vstack([below.T @ signal, bias]))
            signal = signal @ layer[:-1].T * (below > 0)
            bias = signal.sum(0)
        return gradients[::-1]

    def evaluate(self, x: Features) -> Array:
        return self.forward(_inputs(x))[1]


@dataclass(frozen=True)
class Neural(Target):
    """Minimize the risk over ReLU networks, stopping on the held-out loss, on at most 100,000 rows.

    Args:
        hidden: The width of each hidden layer.
        bound: The output stays within plus or minus this, in its own units.
        spectral_norm: A limit on each weight matrix's largest singular value. Inputs are standardized, and the
            output is in units of the noise.
        steps: The most Adam steps.
        runs: How many networks, each with its own held-out fifth, are averaged.
    """

    hidden: Sequence[int] = (32, 32)
    bound: float | None = None
    spectral_norm: float | None = None
    steps: int = 4000
    runs: int = 2
    name = "neural"

    def __post_init__(self) -> None:
        for keyword, value in [("steps", self.steps), ("runs", self.runs), *(("hidden", w) for w in self.hidden)]:
            require_count(keyword, value, 1)
        if any(limit is not None and not limit > 0 for limit in (self.bound, self.spectral_norm)):
            raise OrthostatError("Neural's `bound` and `spectral_norm` must be positive.")

    def _limit(self, layer: Array) -> Array:
        if self.spectral_norm is not None:
            layer[:-1] /= max(1, np.linalg.norm(layer[:-1], 2) / self.spectral_norm)
        return layer

    def _train(self, problem: Problem, seed: int) -> Network:
        rng, held = np.random.default_rng(seed), problem.inner_folds(5, seed) == 0
        base, risk, inputs = constant(problem), problem.risk, _inputs(problem.x)
        flat = np.tile(base, (len(problem), 1))
        scale = np.sqrt((risk.gradient(flat) ** 2).mean(0)) / risk.curvature(flat).mean(0)
        unit = (scale**2 * risk.curvature(flat).mean(0)).mean() + 1e-300
        widths = [problem.x.width, *self.hidden, risk.outputs]
        layers = [np.vstack([rng.normal(size=(a, b)) / np.sqrt(a), np.zeros(b)]) for a, b in pairwise(widths)]
        layers[-1][:] = 0
        varying = np.arange(risk.outputs) < len(problem.varying)
        network = best = Network([self._limit(layer) for layer in layers], base, scale, varying, self.bound or np.inf)
        first, second = ([np.zeros_like(layer) for layer in layers] for _ in range(2))
        train, test, batch = (
            np.flatnonzero(~held),
            np.flatnonzero(held)[:10_000],
            int(np.clip(len(risk) // 20, 128, 512)),
        )
        average, least, waited = layers, np.inf, 0
        for step in range(self.steps):
            if step % STEPS_PER_CHECK == 0:
                candidate = replace(network, layers=average)
                loss = risk[test].value(candidate.forward(inputs[test])[1]).sum()
                best, least, waited = (candidate, loss, 0) if loss < least else (best, least, waited + 1)
                if waited > 8:
                    break
            rows = rng.choice(train, batch)
            activations, t = network.forward(inputs[rows])
            gradients = network.gradients(activations, t, risk[rows].gradient(t) / (unit * batch))
            for layer, gradient, mean, square in zip(layers, gradients, first, second):
                mean += (gradient - mean) / min(step + 1, 10)
                square += (gradient**2 - square) / min(step + 1, 500)
                layer -= 0.004 * (mean / (np.sqrt(square) + 1e-8) + 0.3 * layer)
                self._limit(layer)
            average = [old + (layer - old) / min(step + 1, 30) for old, layer in zip(average, layers)]
        return best

    def minimize(self, rows: Rows[Problem], seed: int) -> Predictor:
        problem = subsample(rows.held, TRAINING_ROWS, seed)
        networks = [self._train(problem, seed + run) for run in range(self.runs)]
        note = f"{sum(layer.size for layer in networks[0].layers):,} weights in {len(self.hidden) + 1} layers"
        return Blend(networks, [1 / self.runs] * self.runs, note=note)

    def complexity(self, predictor: Predictor, rows: Rows[Problem], seed: int) -> Complexity:
        """The measured dimension, with the lesser of the bounds by weight count and by norm as the capacity."""
        measured = super().complexity(predictor, rows, seed)
        if not self._applies(rows.held):
            return measured
        widths = [rows.held.x.width, *self.hidden, rows.held.risk.outputs]
        weights = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
        depth = len(widths) - 1
        bounds = {"W L log(W)": weights * depth * np.log(weights)}
        if self.spectral_norm:
            by_norm = self.spectral_norm**depth * np.sqrt(depth * max(widths) * rows.size)
            bounds["the product of spectral norms * sqrt(L * width * n)"] = by_norm
        formula = min(bounds, key=bounds.__getitem__)
        return replace(measured, capacity=bounds[formula], formula=formula)
