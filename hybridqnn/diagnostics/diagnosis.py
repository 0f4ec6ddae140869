"""`diagnose`: measures what decides whether a layer will train, within a time limit."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from ..circuits.channels import Depolarizing
from ..circuits.checks import as_count, as_magnitude
from ..circuits.instructions import LayerEnd
from ..layers.base import Layer
from ..layers.quantum_layer import QuantumLayer
from ..layers.shots import ParameterShift
from ..noise.rules import AfterGate, AfterLayer
from . import points
from .expressibility import EntanglingCapability, Expressibility, entangling_capability, expressibility
from .findings import Diagnosis, Idle, Scan, Spectra, Step, noise_in_words
from .gradients import own_randomness
from .lie import lie_algebra_dimension
from .limits import find_limit
from .onset import repeated
from .qfim import qfim, qfim_cost
from .regime import Regime, regime_of_spectra, saturation
from .resolution import Resolution, cost_gradients, gradient_resolution, is_moved
from .spectrum import ABSOLUTE_TOLERANCE, qfim_spectrum
from .step_cost import row_seconds, step_bytes, step_seconds

DEFAULT_SHOTS = 1000
MOST_INPUTS, MOST_QFIM_INPUTS = 16, 4
MOST_NOISE_SCALE, MOST_REPEATS, MOST_LIE_DIMENSION = 2**17, 64, 4**6
TRIAL_NOISE = Depolarizing(0.01)
"""What a layer without noise is tried under."""

_QFIM_OPERATIONS = 1e10
"""The floating-point operations that the QFIM may take for each second of the whole time limit."""
_DRAWS = (200, 100, 50, 24, 12, 6)


def diagnose(
    layer: Layer,
    data: Any = None,
    *,
    loss: Callable[..., Tensor] | None = None,
    shots: int | None = None,
    batch_size: int = 64,
    n_samples: int | None = None,
    seconds: float = 30.0,
    seed: int = 0,
) -> Diagnosis:
    """Measure a layer before training it, or after. Print the result, or read its fields.

    Neither the layer nor torch's random state is changed. What cannot be measured is reported with the reason.

    Args:
        data: The layer's inputs, a pair (inputs, targets), or a DataLoader of either, whose first batch is used.
        loss: The cost: `loss(outputs, targets)` on some rows of the data, or with no targets `loss(outputs)` on
            all of them, in their order. The default is the mean of the measurements.
        shots: The shots that a circuit can be given: by default the layer's, or else 1000.
        batch_size: The rows of the step that is timed.
        n_samples: The random weights in each variance. By default 200 on 16 inputs, with fewer of both where
            the time is short. Give it, and the figures do not depend on the machine's speed.
        seconds: About the longest that it may take. Large circuits get fewer inputs, draws and points.
    """
    if not isinstance(layer, Layer):
        raise TypeError(
            f"diagnose takes one quantum layer, got {type(layer).__name__}; "
            "pass the layer with its own inputs, and put what follows it into loss="
        )
    seconds, seed = as_magnitude(seconds, "seconds", zero=False), as_count(seed, "seed", least=0)
    own = layer.shots.shots if isinstance(layer.shots, ParameterShift) else layer.shots
    budget = own or DEFAULT_SHOTS if shots is None else as_count(shots, "shots")
    n_samples = None if n_samples is None else as_count(n_samples, "n_samples", least=2)
    with own_randomness(layer, seed), torch.inference_mode(False):
        examination = _Examination(copy.deepcopy(layer), data, loss, budget, n_samples, seconds, seed)
        return examination.run(as_count(batch_size, "batch_size"))


class _Examination:
    """Each public method but `run` gives the field of `Diagnosis` that has its name."""

    def __init__(
        self, layer: Layer, data: Any, loss: Any, shots: int, n_samples: int | None, seconds: float, seed: int
    ) -> None:
        points.weights(layer, None)
        self.given, self.shots, self.seconds, self.seed = layer, shots, seconds, seed
        self.layer = points.in_float64(points.exact(layer))
        self.noiseless = self.layer.noiseless()
        self.data, targets = _shuffled(layer, data, loss)
        self.row_seconds = row_seconds(self.layer, self._rows(1))
        self.start = time.perf_counter()  # compiling is not held against the time limit
        affordable = seconds / 50 / self.row_seconds  # a variance is taken some twenty times, with its shots
        most = MOST_INPUTS if n_samples else min(MOST_INPUTS, max(1, int(affordable / 24)))
        count = 1 if self.data is None else min(len(self.data), most)
        if self.data is not None and loss is not None and targets is None:  # the loss may hold its own
            count = len(self.data)
        self.n_samples = n_samples or next((n for n in _DRAWS if n * count <= affordable), _DRAWS[-1])
        self.x = self._rows(count)
        given = [] if targets is None else [targets[:count]]
        self.loss = (
            self.layer.mean_measurement
            if loss is None
            else points.in_precision(lambda y: loss(y, *given), layer)
        )
        self.result = Diagnosis(
            layer, "the mean of the measurements" if loss is None else "the given loss", count
        )
        self.batch_size = 1

    def run(self, batch_size: int) -> Diagnosis:
        self.batch_size, result = batch_size, self.result
        # A fault in the loss is the caller's to see, and no limit of the circuit.
        cost_gradients(self.layer, self.x, self.loss, self.layer.weight.detach()[None])
        for name in Diagnosis.MEASURED:
            try:
                if self._left() < 0:
                    raise ValueError(f"the limit of {self.seconds:g} seconds was reached")
                setattr(result, name, getattr(self, name)())
            except (ValueError, MemoryError, NotImplementedError) as error:
                result.missing[name] = str(error)
        result.seconds = time.perf_counter() - self.start
        return result

    def step(self) -> Step:
        x = self._rows(min(self.batch_size, max(1, int(self.seconds / 20 / self.row_seconds))))
        return Step(step_seconds(self.given, x), step_bytes(self.given, x), None if x is None else len(x))

    def resolution(self) -> Resolution:
        return self._resolution(self.layer)

    def own_gradient(self) -> Tensor:
        return cost_gradients(self.layer, self.x, self.loss, self.layer.weight.detach()[None])[0][0].cpu()

    def idle(self) -> Idle:
        weights = points.draws(self.layer, 2, self.seed)

        def projection(outputs: Tensor) -> Tensor:
            parts = torch.view_as_real(outputs) if outputs.is_complex() else outputs
            return (parts * torch.randn(parts.shape, dtype=parts.dtype, device=parts.device)).sum()

        seen = [
            is_moved(cost_gradients(each, self.x, projection, weights)[0])
            for each in (self.layer, self.noiseless)
        ]
        idle, still = ~(seen[0] | seen[1]), None
        if idle.any() and self._affordable(self.noiseless, 2 * MOST_QFIM_INPUTS):
            matrices = qfim(self.noiseless, self._samples(MOST_QFIM_INPUTS), weight=weights[:, None])
            still = idle & (matrices.diagonal(0, -2, -1).flatten(0, 1).amax(0) <= ABSOLUTE_TOLERANCE).cpu()
        return Idle(
            idle.nonzero().flatten().tolist(), None if still is None else still.nonzero().flatten().tolist()
        )

    def spectra(self) -> Spectra:
        count = next((n for n in range(MOST_QFIM_INPUTS, 0, -1) if self._affordable(self.layer, n)), 0)
        if not count and not self._affordable(self.noiseless, 1):
            raise self._too_dear(self.noiseless)
        x = self._samples(max(count, 1))
        noisy = qfim_spectrum(self.layer, x).cpu() if count else None
        noiseless = qfim_spectrum(self.noiseless, x).cpu()
        return Spectra(None if noisy is None else torch.atleast_2d(noisy), torch.atleast_2d(noiseless))

    def regime(self) -> Regime:
        if (spectra := self.result.spectra) is None or spectra.noisy is None:
            raise self._too_dear(self.layer)
        count = len(spectra.noisy)
        deeper = self._affordable(self.noiseless, 24 * count)  # up to four times the depth and the weights
        ranks = saturation(self.noiseless, self._samples(count)) if deeper else None
        return regime_of_spectra(spectra.noisy, spectra.noiseless, ranks)

    def lie_dimension(self) -> int:
        try:
            return lie_algebra_dimension(self.noiseless, max_dimension=MOST_LIE_DIMENSION)
        except ValueError as error:
            if "max_dimension" not in str(error):
                raise
            raise ValueError(
                f"its dimension is above {MOST_LIE_DIMENSION:,}, the most that is counted"
            ) from None

    def expressibility(self) -> Expressibility:
        return expressibility(self.noiseless, self.x, n_samples=self._states_affordable, seed=self.seed)

    def entanglement(self) -> EntanglingCapability:
        return entangling_capability(
            self.noiseless, self.x, n_samples=self._states_affordable // 4, seed=self.seed
        )

    def noise_limit(self) -> Scan:
        known, layer = {1.0: self._with_shots()}, self.layer
        if is_trial := not noise_in_words(layer):
            has_layers = any(isinstance(op, LayerEnd) and not op.ideal for op in layer.circuit.instructions)
            layer = layer.with_noise((AfterLayer if has_layers else AfterGate)(TRIAL_NOISE))
            known = {0.0: known[1.0], 1.0: self._resolution(layer)}
        else:
            known[0.0] = self._resolution(layer.with_noise_scale(0))

        def measure(factor: float) -> Resolution | None:
            try:
                return self._resolution(layer.with_noise_scale(factor))
            except ValueError:  # a strength has left its range
                return None

        limit = find_limit(measure, known, self.shots, MOST_NOISE_SCALE, self._left() / 2)
        labels = {
            factor: noise_in_words(layer.with_noise_scale(factor))
            for factor in (limit.lost, limit.kept)
            if factor
        }
        rule = type(layer.noise[0]).__name__ if is_trial else None
        return Scan(limit, labels, f"{rule}({TRIAL_NOISE})" if rule else noise_in_words(layer), rule)

    def depth_limit(self) -> Scan:
        circuit, layer = self.layer.circuit, self.layer
        if not isinstance(layer, QuantumLayer):
            raise ValueError(f"a {type(layer).__name__} cannot be made deeper; use gradient_variance_scaling")

        def measure(times: float) -> Resolution:
            twin = QuantumLayer(repeated(circuit, int(times)), layer.measurements, layer.noise, init=0.0)
            twin.to(layer.weight).strengths.share(layer.strengths, layer.weight)
            # A deeper circuit has more weights to take the median of, so fewer draws do.
            return self._resolution(twin, max(self.n_samples // 4, int(self.n_samples / times), _DRAWS[-1]))

        def depth(times: float) -> str:
            count = sum(isinstance(op, LayerEnd) for op in repeated(circuit, int(times)).instructions)
            return f"{count} layers" if count > 1 else f"{int(times) * circuit.n_weights} weights"

        known, noise = {1.0: self._with_shots()}, noise_in_words(layer)
        most = MOST_REPEATS if noise else MOST_REPEATS // 8  # without noise the variance soon levels off
        limit = find_limit(measure, known, self.shots, most, self._left(), whole=True)
        return Scan(limit, {times: depth(times) for times in (limit.lost, limit.kept) if times}, noise)

    def _resolution(self, layer: Layer, n_samples: int | None = None) -> Resolution:
        n_samples = n_samples or self.n_samples
        return gradient_resolution(layer, self.x, loss=self.loss, n_samples=n_samples, seed=self.seed)

    def _with_shots(self) -> Resolution:
        if (found := self.result.resolution) is None or found.per_weight.isnan().all():
            raise ValueError("it needs a gradient that shots can estimate")
        return found

    @cached_property
    def _states_affordable(self) -> int:
        work = 2**self.layer.n_qubits * (len(self.noiseless.noisy_circuit.instructions) + 20)
        if (count := min(2000, int(self.seconds * 2e7 / work))) < 20:
            raise ValueError(
                f"states of {self.layer.n_qubits} qubits take too long for seconds={self.seconds:g}"
            )
        return count

    def _affordable(self, layer: Layer, n_inputs: int) -> bool:
        return qfim_cost(layer, n_inputs).operations <= _QFIM_OPERATIONS * self.seconds

    def _too_dear(self, layer: Layer) -> ValueError:
        operations = qfim_cost(layer).operations
        needed = math.ceil(operations / _QFIM_OPERATIONS)
        remedy = f"which needs seconds={needed} or more" if needed < 10_000 else "which is out of reach"
        return ValueError(f"the QFIM takes {operations:.1e} operations, {remedy}")

    def _rows(self, count: int) -> Tensor | None:
        return None if self.data is None else self.data[:count]

    def _samples(self, count: int) -> Tensor | None:
        """So many single inputs, also where a row of the data holds several, such as an image's patches."""
        x = points.samples(self.layer, self._rows(count))
        return None if x is None else x[:: max(1, len(x) // count)][:count]

    def _left(self) -> float:
        return self.start + self.seconds - time.perf_counter()


def _shuffled(layer: Layer, data: Any, loss: Any) -> tuple[Tensor | None, Tensor | None]:
    """The inputs, with a batch axis, and their targets. Shuffled, since a data set may be sorted by class."""
    if isinstance(data, DataLoader) and (data := next(iter(data), None)) is None:
        raise ValueError("the DataLoader is empty, and diagnose needs at least 1 input")
    is_batch = isinstance(data, tuple) or (isinstance(data, list) and data and isinstance(data[0], Tensor))
    x, targets = (*data, None)[:2] if is_batch and len(data) in (1, 2) else (data, None)
    if (x := points.inputs(layer, x)) is None:
        return None, None
    x = x[None] if x.shape == layer.input_shape else x
    order = torch.randperm(len(x))
    if targets is None or loss is None:
        return x[order] if loss is None else x, None
    if len(targets := torch.as_tensor(targets)) != len(x):
        raise ValueError(f"{len(x)} inputs need as many targets, got {len(targets)}")
    return x[order], targets[order]
