"""The first paper's one-qubit model, Eqs. 25 to 29: RZ, RX, RZ, RX on a mixed state, with bit flips between."""

from __future__ import annotations

import numpy as np
import torch

from ..circuits.channels import BitFlip
from ..circuits.circuit import Circuit
from ..diagnostics.spectrum import qfim_eigendirections, qfim_spectrum, rank, without_rounding
from ..layers.quantum_layer import QuantumLayer
from ..noise.rules import Interleaved
from .jobs import Result
from .paper import tidy

POINTS = {
    "theta1": (0, 0, 0, 0),
    "theta2": (np.pi / 2, 0, 0, 0),
    "theta3": (np.pi / 2, np.pi / 4, np.pi / 4, np.pi / 4),
    "generic": (np.pi / 4,) * 4,
}
"""The paper's three points, and one where noise does add a direction."""

_START = np.array([[0.5, 0.45], [0.45, 0.5]])
_ORDINALS = np.arange(1, 5)


def one_qubit_layer(p: float, n_gates: int = 4, last_flip: bool = True) -> QuantumLayer:
    """The model up to a gate. It measures the Bloch vector."""
    circuit = Circuit(1, _START)
    for i, angle in enumerate(circuit.weights(n_gates)):
        (circuit.rz, circuit.rx)[i % 2](angle, 0)
    flips = Interleaved([BitFlip(p)] * n_gates + [BitFlip(p * last_flip)])
    return QuantumLayer(circuit, ["X0", "Y0", "Z0"], flips, init=0.0).double()


@torch.no_grad()
def one_qubit_geometry(point: str, p: float) -> Result:
    """The state's way through the circuit, and where the final state goes along each eigendirection."""
    layer, weight = one_qubit_layer(p), torch.tensor(POINTS[point], dtype=torch.float64)
    arcs = []
    for gate in _ORDINALS.tolist():
        turning = weight[:gate].repeat(17, 1)
        turning[:, -1] *= torch.linspace(0, 1, 17)
        arcs.append(one_qubit_layer(p, gate, last_flip=False)(weight=turning))
    way = torch.cat([*arcs, layer(weight=weight)[None]])
    values, directions, purity_change = qfim_eigendirections(layer, weight=weight)
    shifts = torch.linspace(-0.6, 0.6, 25, dtype=torch.float64)
    moved = layer(weight=weight + shifts[:, None] * directions[:, None])
    return {
        "one_qubit_spectra": tidy(
            ordinal=_ORDINALS,
            eigenvalue=without_rounding(values),
            rank=rank(values),
            purity_change=purity_change,
        ),
        "one_qubit_trajectories": tidy(gate=[*_ORDINALS.repeat(17), 4], **_bloch(way)),
        "one_qubit_directions": tidy(
            ordinal=_ORDINALS[:, None], shift=shifts, **_bloch(moved), purity=(1 + moved.square().sum(-1)) / 2
        ),
    }


def one_qubit_decay(point: str) -> Result:
    """The eigenvalues as the flip probability rises to 1/2, where the flips leave only X."""
    flips, weight = np.linspace(0, 0.5, 51), torch.tensor(POINTS[point], dtype=torch.float64)
    spectra = torch.stack([qfim_spectrum(one_qubit_layer(p), weight=weight) for p in flips])
    return {
        "one_qubit_decay": tidy(p=flips[:, None], ordinal=_ORDINALS, eigenvalue=without_rounding(spectra))
    }


def _bloch(vectors: torch.Tensor) -> dict[str, torch.Tensor]:
    return dict(zip("xyz", vectors.unbind(-1), strict=True))
