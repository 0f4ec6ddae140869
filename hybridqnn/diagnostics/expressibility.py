"""How evenly a circuit's states cover the space, and how entangled they are, at random weights without noise."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..circuits.checks import as_count
from ..free_memory import require
from ..layers.base import Layer
from . import points

_AMPLITUDES = 1 << 20
"""About how many are held at a time."""


@dataclass(frozen=True)
class Expressibility:
    """The `fidelities` of pairs of the circuit's states in a space of `dimension` d, against Haar-random states.

    `divergence` is KL(histogram ‖ Haar) in nats: 0 is Haar's spread, and a circuit that moves nothing has
    (d - 1) log(bins). `floor` is what as many Haar-random pairs give by chance. From about 8 qubits nearly all
    fidelities share the first bin; `frame_ratio`, the mean of F² over Haar's 2 / (d (d + 1)), needs no bins.
    """

    divergence: float
    floor: float
    frame_ratio: float
    fidelities: np.ndarray
    dimension: int


@dataclass(frozen=True)
class EntanglingCapability:
    """The `mean` Meyer–Wallach measure with its `standard_error`, and `haar`, that of Haar-random states."""

    mean: float
    standard_error: float
    haar: float


def expressibility(
    layer: Layer, x: Any = None, *, n_samples: int = 2000, bins: int = 75, seed: int = 0
) -> Expressibility:
    """Compares |<ψ(θ)|ψ(θ')>|² over `n_samples` pairs of random weights with Haar's law, (d - 1)(1 - F)^(d - 2).

    The two states of a pair have the same input, and the pairs take the rows of `x` in turn.
    """
    require(24 * as_count(bins, "bins", least=2), f"a histogram of {bins:,} bins", "lower bins")
    pieces = _kets(layer, x, as_count(n_samples, "n_samples", least=2), 2, seed)
    overlaps = torch.cat([torch.linalg.vecdot(*kets.unbind(1)) for kets in pieces])
    fidelities, d = overlaps.abs().square().numpy(force=True), 2**layer.n_qubits
    haar = np.random.default_rng(seed).beta(1, d - 1, (10, n_samples))
    floor = float(np.mean([_divergence(each, d, bins) for each in haar]))
    ratio = float(np.mean(fidelities**2)) * d * (d + 1) / 2
    return Expressibility(_divergence(fidelities, d, bins), floor, ratio, fidelities, d)


def entangling_capability(
    layer: Layer, x: Any = None, *, n_samples: int = 500, seed: int = 0
) -> EntanglingCapability:
    """The mean over random weights of Q = 2 (1 - the mean purity of one wire): 0 for products, 1 for GHZ."""
    n, measures = points.check_layer(layer).n_qubits, []
    for kets in _kets(layer, x, as_count(n_samples, "n_samples", least=2), 1, seed):
        determinants = []  # for one wire, 1 - Tr ρ² = 2 det ρ
        for wire in range(n):
            zero, one = kets.view(len(kets), 2**wire, 2, -1).unbind(2)
            p0, p1, coherence = (
                (a.conj() * b).sum((1, 2)).abs() for a, b in [(zero, zero), (one, one), (zero, one)]
            )
            determinants.append(p0 * p1 - coherence**2)
        measures.append(4 * torch.stack(determinants).mean(0).clamp(min=0))
    values = torch.cat(measures)
    error = values.std().item() / math.sqrt(n_samples)
    return EntanglingCapability(values.mean().item(), error, (2**n - 2) / (2**n + 1))


def _kets(layer: Layer, x: Any, n_samples: int, together: int, seed: int) -> Iterator[Tensor]:
    """Pieces of shape (rows, together, d). Those that stand together share their input."""
    x, layer = points.samples(layer, x), layer.noiseless()
    require(192 * 2**layer.n_qubits, "this measure of state vectors", "use fewer qubits")
    derivatives = layer.derivatives()
    if not derivatives.is_pure:
        raise ValueError("this measure needs a pure state, and without noise this circuit's may be mixed")
    weights = points.draws(layer, together * n_samples, seed).unflatten(0, (n_samples, together))
    for rows in torch.arange(n_samples).split(max(1, _AMPLITUDES >> layer.n_qubits)):
        batch, _ = layer.batch(None if x is None else x[rows % len(x), None], weights[rows])
        with torch.no_grad():
            states = derivatives.states(batch._replace(dtype=torch.float64))
        layer.check_finite(batch, states)
        yield torch.complex(*states.chunk(2, 1)).unflatten(0, (-1, together))


def _divergence(fidelities: np.ndarray, d: int, bins: int) -> float:
    counts, edges = np.histogram(fidelities.clip(0, 1), bins, (0, 1))
    seen = counts > 0
    low, high, shares = 1 - edges[:-1][seen], 1 - edges[1:][seen], counts[seen] / len(fidelities)
    log_haar = (d - 1) * np.log(low) + np.log1p(-((high / low) ** (d - 1)))  # the chance itself underflows
    return float(shares @ (np.log(shares) - log_haar))
