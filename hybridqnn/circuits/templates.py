"""Ready-made circuits.

Each takes an `encoding`: None for no data; "angle" for one rotation a feature before the first layer;
"reupload" for the same before every layer; "amplitude" for `amplitude_encode`. `n_inputs` is the number of
features, by default one a wire, or 2^n for amplitudes. Feature i turns wire i mod n: the first n about Y, the
next n about Z, then X, and round again.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from . import limits
from .checks import as_choice, as_count
from .circuit import Circuit
from .paulis import PauliSum

DataEncoding = Literal["angle", "reupload", "amplitude"] | None


def hardware_efficient(
    n_qubits: int,
    n_layers: int,
    rotations: Sequence[str] = ("rx", "ry"),
    entangler: Literal["cz", "cx"] = "cz",
    topology: Literal["chain", "ring"] = "chain",
    encoding: DataEncoding = None,
    n_inputs: int | None = None,
) -> Circuit:
    """Layers of `rotations` on each wire, then `entangler` on neighbours. Weights: (layer, wire, rotation).

    A ring on two wires is the chain.
    """
    rotations = [rotations] if isinstance(rotations, str) else rotations
    names = [as_choice(name, ("rx", "ry", "rz"), "each of rotations") for name in rotations]
    as_choice(entangler, ("cz", "cx"), "entangler")
    closed = as_choice(topology, ("chain", "ring"), "topology") == "ring"
    circuit = Circuit(n_qubits)
    links = n_qubits if closed and n_qubits > 2 else n_qubits - 1
    for _, angles in _layers(circuit, n_layers, (n_qubits, len(names)), links, encoding, n_inputs):
        _rotate(circuit, names, angles)
        for wire in range(links):
            getattr(circuit, entangler)(wire, (wire + 1) % n_qubits)
    return circuit


def strongly_entangling(
    n_qubits: int, n_layers: int, encoding: DataEncoding = None, n_inputs: int | None = None
) -> Circuit:
    """Layers of RZ, RY, RZ on each wire, then a CNOT ring whose reach grows by one with each layer.

    Weights: (layer, wire, 3), as in PennyLane's `StronglyEntanglingLayers`.
    """
    circuit = Circuit(n_qubits)
    links = n_qubits if n_qubits > 1 else 0
    for layer, angles in _layers(circuit, n_layers, (n_qubits, 3), links, encoding, n_inputs):
        _rotate(circuit, ("rz", "ry", "rz"), angles)
        for wire in range(links):
            circuit.cx(wire, (wire + layer % (n_qubits - 1) + 1) % n_qubits)
    return circuit


def ising_ansatz(
    n_qubits: int, n_layers: int, encoding: DataEncoding = None, n_inputs: int | None = None
) -> Circuit:
    """The Hamiltonian variational ansatz on |+…+>: layers of exp(-iθ Σ Z_i Z_i+1), then exp(-iθ' Σ X_i).

    The ring is closed. Weights: (layer, 2). Each factor is one gate, so `Interleaved` has 2·n_layers + 1 slots.
    """
    couplings, fields = ising_generators(n_qubits)
    circuit = Circuit(n_qubits, "+" * n_qubits)
    for _, angles in _layers(circuit, n_layers, (2,), 0, encoding, n_inputs):
        circuit.evolve(angles[0], couplings).evolve(angles[1], fields)
    return circuit


def ising_generators(n_qubits: int, periodic: bool = True) -> tuple[PauliSum, PauliSum]:
    """Σ Z_i Z_i+1 and Σ X_i."""
    n = limits.QUBITS.check(as_count(n_qubits, "n_qubits of an Ising model", least=2))
    bonds = {f"Z{i} Z{(i + 1) % n}": 1.0 for i in range(n if periodic else n - 1)}
    return PauliSum(bonds), PauliSum({f"X{i}": 1.0 for i in range(n)})


def ising_hamiltonian(n_qubits: int, field: float = 1.0, periodic: bool = True) -> PauliSum:
    """The transverse-field Ising model, -Σ Z_i Z_i+1 - field · Σ X_i."""
    couplings, fields = ising_generators(n_qubits, periodic)
    return -couplings - field * fields


def ising_ground_energy(n_qubits: int, field: float = 1.0) -> float:
    """The least eigenvalue of `ising_hamiltonian` on a ring: free fermions, in the sector of even parity."""
    n = as_count(n_qubits, "n_qubits of an Ising model", least=2)
    momenta = ((2 * m + 1) * math.pi / n for m in range(n))
    return -sum(math.hypot(abs(field) - math.cos(k), math.sin(k)) for k in momenta)


def _layers(
    circuit: Circuit,
    n_layers: int,
    shape: tuple[int, ...],
    n_fixed: int,
    encoding: DataEncoding,
    n_inputs: int | None,
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each layer's number and weights; put the data before the layer and its end after it.

    A layer has a gate for each of its weights, of this `shape`, and `n_fixed` gates without one.
    """
    n = circuit.n_qubits
    if encoding is not None:
        as_choice(encoding, ("angle", "reupload", "amplitude"), "encoding")
        x = circuit.inputs((2**n if encoding == "amplitude" else n) if n_inputs is None else n_inputs)
    elif n_inputs:
        raise ValueError(f"n_inputs={n_inputs} needs an encoding: 'angle', 'reupload' or 'amplitude'")
    uploads = {"angle": 1, "reupload": as_count(n_layers, "n_layers")}.get(encoding or "", 0)
    limits.OPERATIONS.check(n_layers * (math.prod(shape) + n_fixed + 1) + uploads * circuit.n_inputs)
    weights = circuit.weights(n_layers, *shape)
    if encoding == "amplitude":
        circuit.amplitude_encode(x)
    for layer, angles in enumerate(weights):
        if layer < uploads:
            for i, feature in enumerate(x):
                (circuit.ry, circuit.rz, circuit.rx)[i // n % 3](feature, i % n)
        yield layer, angles
        circuit.end_layer()


def _rotate(circuit: Circuit, names: Sequence[str], angles: np.ndarray) -> None:
    for wire, row in enumerate(angles):
        for name, angle in zip(names, row, strict=True):
            getattr(circuit, name)(angle, wire)
