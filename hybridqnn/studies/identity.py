"""HQNET's task, learning the identity: its costs, the least that damping lets each reach, and the jobs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..circuits.channels import AmplitudeDamping
from ..circuits.measurements import Measurement, Projector
from ..circuits.paulis import PauliSum
from ..circuits.templates import hardware_efficient
from ..diagnostics.descent import descend
from ..diagnostics.landscape import Landscape, cost_landscape
from ..diagnostics.scaling import gradient_variance_scaling
from ..layers.quantum_layer import QuantumLayer
from ..noise.rules import AfterLayer
from .jobs import Result
from .paper import random_weights, tidy

GRID_POINTS = 25
_EIGENSTATES = {"X": "+-", "Y": "rl", "Z": "01"}


@dataclass(frozen=True)
class Model:
    """RX and RY on each wire, entanglers and damping, in layers, with a cost between 0 and 1.

    The cost is least where each wire is in the eigenstate of the Pauli `basis` that `target` names: 0 for the
    eigenvalue 1, and 1 for -1. With Q = ±P accordingly, it is by `reading`:

    - parity: (1 - <Q⊗…⊗Q>)/2
    - mean: (1 - the mean of <Q_i>)/2
    - probability: 1 - the probability of the target on all wires. For Z this is the paper's projector.
    - local: (1 - <Q_0>)/2
    """

    qubits: int
    layers: int
    entangler: Any
    topology: Any
    gamma: float
    basis: str
    reading: str
    target: int

    def layer(self) -> QuantumLayer:
        """The layer whose one output is 1 - cost."""
        circuit = hardware_efficient(
            self.qubits, self.layers, entangler=self.entangler, topology=self.topology
        )
        noise = AfterLayer(AmplitudeDamping(self.gamma)) if self.gamma else None
        return QuantumLayer(circuit, self._success(), noise, init=0.0).double()

    def _success(self) -> Measurement:
        if self.reading == "probability":
            return Projector(_EIGENSTATES[self.basis][self.target] * self.qubits)
        wires = range(1 if self.reading == "local" else self.qubits)
        paulis: list[Any] = [(-1) ** self.target * PauliSum(f"{self.basis}{wire}") for wire in wires]
        total: Any = sum(paulis) / self.qubits if self.reading == "mean" else math.prod(paulis)
        return (1 + total) / 2

    @property
    def floor(self) -> float:
        """The least cost of any state after the last damping, so a bound on what training can reach.

        That damping turns Z into γ + (1 - γ) Z and X into √(1 - γ) X, so the best state is still an eigenstate
        on each wire: each <Q_i> is at one end of its range.
        """
        shift = (-1) ** self.target * self.gamma if self.basis == "Z" else 0
        reach = 1 - self.gamma if self.basis == "Z" else math.sqrt(1 - self.gamma)
        high, low, n = shift + reach, shift - reach, self.qubits
        if self.reading == "probability":
            return 1 - ((1 + high) / 2) ** n
        if self.reading == "parity":
            return (1 - max(high**k * low ** (n - k) for k in range(n + 1))) / 2
        return (1 - high) / 2


def identity_training(
    seeds: Sequence[int], steps: int, step_size: float, along: Sequence[int], **settings: Any
) -> Result:
    """Adam from each seed's weights, and the relief of the landscape through those weights."""
    model = Model(**settings)
    layer = model.layer()
    starts = random_weights(seeds, len(layer.weight))
    costs, weights = descend(lambda weight: _cost(layer(weight=weight)), starts, [step_size] * steps)
    with torch.no_grad():
        noiseless = _cost(layer.noiseless()(weight=weights))
    landscapes = [_landscape(layer, start, along) for start in starts]
    return {
        "training": tidy(seed=np.array(seeds)[:, None], step=range(steps + 1), cost=costs),
        "finals": tidy(
            seed=seeds,
            initial=costs[:, 0],
            final=costs[:, -1],
            floor=model.floor,
            distance=costs[:, -1] - model.floor,
            final_without_noise=noiseless,
            landscape_spread=[each.spread for each in landscapes],
            landscape_flatness=[each.flatness for each in landscapes],
        ),
    }


def identity_landscape(seed: int, along: Sequence[int], **settings: Any) -> Result:
    """The cost over shifts of two weights, the others being the seed's."""
    layer = Model(**settings).layer()
    landscape = _landscape(layer, random_weights([seed], len(layer.weight))[0], along)
    shifts = landscape.plane.offsets
    return {"landscapes": tidy(first_shift=shifts[:, None], second_shift=shifts, cost=landscape.costs)}


def identity_gradients(widths: Sequence[int], draws: int, seed: int, **settings: Any) -> Result:
    """The gradient's variance over random weights, against the number of qubits."""
    decay = gradient_variance_scaling(
        lambda qubits: Model(qubits, **settings).layer(), widths, n_samples=draws, seed=seed
    )
    return {
        "gradient_variance": tidy(
            qubits=widths,
            variance=decay.means,
            standard_error=decay.standard_errors,
            rate=decay.rate,
            rate_error=decay.rate_error,
        )
    }


def _cost(outputs: Tensor) -> Tensor:
    return 1 - outputs[..., 0]


def _landscape(layer: QuantumLayer, center: Tensor, along: Sequence[int]) -> Landscape:
    return cost_landscape(layer, loss=_cost, weight=center, along=along, n_points=GRID_POINTS)
