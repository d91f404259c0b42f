"""A ReLU network, trained by Adam on any risk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from orthostat.core.features import Features, Problem
from orthostat.core.rows import TINY, Array, Rows, subsample
from orthostat.errors import OrthostatError, require_count
from orthostat.numerics.newton import constant
from orthostat.targets.base import Blend, Predictor, Target
from orthostat.targets.complexity import Complexity

TRAINING_ROWS = 100_000
# Standardized inputs are cut off here, so that an outlier cannot steer the network.
INPUT_LIMIT = 5
# One of this many parts of the rows is held out, and at most this many of them are used to say when to stop.
STOPPING_FOLDS = 5
STOPPING_ROWS = 10_000
# The held-out loss is checked this often, and training ends after more than this many checks without a gain.
STEPS_PER_CHECK = 25
PATIENCE = 8
# A batch is this part of the rows, within these limits.
BATCHES = 20
SMALLEST_BATCH = 128
LARGEST_BATCH = 512
# Adam's step size and decoupled weight decay, for inputs and outputs of unit scale.
LEARNING_RATE = 0.004
WEIGHT_DECAY = 0.3
# The steps that each running mean remembers: of the gradient, of its square, and of the weights.
GRADIENT_MEMORY = 10
SQUARE_MEMORY = 500
WEIGHT_MEMORY = 30


def _inputs(x: Features) -> Array:
    """n by d."""
    standardized = np.array([x.standardized(j) for j in range(x.width)])
    return np.clip(standardized.T, -INPUT_LIMIT, INPUT_LIMIT)


class Adam:
    """Moves `layers` in place. `averaged` is their running mean, which is steadier than the last step."""

    def __init__(self, layers: Sequence[Array]) -> None:
        self.layers = layers
        self.averaged = layers
        self.means = [np.zeros_like(layer) for layer in layers]
        self.squares = [np.zeros_like(layer) for layer in layers]
        self.steps = 0

    def step(self, gradients: list[Array], constrain: Callable[[Array], None]) -> None:
        self.steps += 1
        for layer, gradient, mean, square in zip(self.layers, gradients, self.means, self.squares):
            mean += (gradient - mean) / min(self.steps, GRADIENT_MEMORY)
            square += (gradient**2 - square) / min(self.steps, SQUARE_MEMORY)
            layer -= LEARNING_RATE * (mean / (np.sqrt(square) + 1e-8) + WEIGHT_DECAY * layer)
            constrain(layer)
        memory = min(self.steps, WEIGHT_MEMORY)
        self.averaged = [old + (layer - old) / memory for old, layer in zip(self.averaged, self.layers)]


@dataclass(frozen=True, eq=False)
class Network(Predictor):
    """base + scale * layers(x), clipped to `bound`.

    Each layer is (inputs + 1) by outputs, and its last row is its bias. `base`, `scale` and `varying` have an entry
    for each of the k outputs. One that is not `varying` gets its bias alone.
    """

    layers: Sequence[Array]
    base: Array
    scale: Array
    varying: Array
    bound: float

    def forward(self, inputs: Array) -> tuple[list[Array], Array]:
        """Each layer's inputs, and the n by k outputs."""
        activations = [inputs]
        for layer in self.layers[:-1]:
            activations.append(np.maximum(activations[-1] @ layer[:-1] + layer[-1], 0))
        last = activations[-1] @ self.layers[-1][:-1] * self.varying + self.layers[-1][-1]
        return activations, np.clip(self.base + self.scale * last, -self.bound, self.bound)

    def gradients(self, activations: list[Array], t: Array, gradient: Array) -> list[Array]:
        """Each layer's gradient, by backpropagation from the risk's `gradient` in the outputs `t`."""
        # At the bound, only a pull back inside can change the output.
        signal = np.where((np.abs(t) >= self.bound) & (gradient * t < 0), 0, gradient) * self.scale
        bias = signal.sum(0)
        signal = signal * self.varying
        gradients = []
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
        require_count("steps", self.steps, 1)
        require_count("runs", self.runs, 1)
        for width in self.hidden:
            require_count("hidden", width, 1)
        if any(limit is not None and not limit > 0 for limit in (self.bound, self.spectral_norm)):
            raise OrthostatError("Neural's `bound` and `spectral_norm` must be positive.")

    def _constrain(self, layer: Array) -> None:
        if self.spectral_norm is not None:
            layer[:-1] /= max(1, np.linalg.norm(layer[:-1], 2) / self.spectral_norm)

    def _widths(self, problem: Problem) -> list[int]:
        return [problem.x.width, *self.hidden, problem.risk.outputs]

    def _start(self, problem: Problem, rng: np.random.Generator) -> tuple[Network, float]:
        """A network that is the best constant, with outputs in units of the noise, and the loss of one such unit."""
        layers = [
            np.vstack([rng.normal(size=(inputs, outputs)) / np.sqrt(inputs), np.zeros(outputs)])
            for inputs, outputs in pairwise(self._widths(problem))
        ]
        layers[-1][:] = 0
        for layer in layers:
            self._constrain(layer)
        base = constant(problem)
        flat = np.tile(base, (len(problem), 1))
        curvature = problem.risk.curvature(flat).mean(0)
        scale = np.sqrt((problem.risk.gradient(flat) ** 2).mean(0)) / curvature
        varying = np.arange(problem.risk.outputs) < len(problem.varying)
        network = Network(layers, base, scale, varying, self.bound or np.inf)
        return network, (scale**2 * curvature).mean() + TINY

    def _train(self, problem: Problem, seed: int) -> Network:
        """The averaged network with the least held-out loss along one run of Adam."""
        rng = np.random.default_rng(seed)
        network, loss_unit = self._start(problem, rng)
        inputs = _inputs(problem.x)
        held = problem.inner_folds(STOPPING_FOLDS, seed) == 0
        train = np.flatnonzero(~held)
        test = np.flatnonzero(held)[:STOPPING_ROWS]
        batch = int(np.clip(len(problem) // BATCHES, SMALLEST_BATCH, LARGEST_BATCH))
        adam = Adam(network.layers)
        best = network
        best_loss = np.inf
        waited = 0
        for step in range(self.steps):
            if step % STEPS_PER_CHECK == 0:
                candidate = replace(network, layers=adam.averaged)
                loss = problem.risk[test].value(candidate.forward(inputs[test])[1]).sum()
                if loss < best_loss:
                    best = candidate
                    best_loss = loss
                    waited = 0
                else:
                    waited += 1
                if waited > PATIENCE:
                    break
            rows = rng.choice(train, batch)
            activations, t = network.forward(inputs[rows])
            gradient = problem.risk[rows].gradient(t) / (loss_unit * batch)
            adam.step(network.gradients(activations, t, gradient), self._constrain)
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
        widths = self._widths(rows.held)
        weights = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
        depth = len(widths) - 1
        bounds = {"W L log(W)": weights * depth * np.log(weights)}
        if self.spectral_norm:
            by_norm = self.spectral_norm**depth * np.sqrt(depth * max(widths) * rows.size)
            bounds["the product of spectral norms * sqrt(L * width * n)"] = by_norm
        formula = min(bounds, key=bounds.__getitem__)
        return replace(measured, capacity=bounds[formula], formula=formula)
