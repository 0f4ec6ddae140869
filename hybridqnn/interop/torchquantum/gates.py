"""TorchQuantum's gates as ours. They are rebuilt from their angles, so they are exact in float64."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...circuits.instructions import GateOp, Instruction, LayerEnd
from ...circuits.paulis import PauliSum
from ...circuits.steps import Step
from ...circuits.symbols import Scalar, show
from . import matrices

LAYER_END = "end of layer"

FIXED = {name: name for name in ("s", "sdg", "t", "tdg", "sx", "sxdg", "cy", "cz", "swap", "iswap", "cswap")}
FIXED |= {"i": "id", "hadamard": "h", "paulix": "x", "pauliy": "y", "pauliz": "z", "cnot": "cx"}
FIXED |= {"toffoli": "ccx"}
"""Gates without angles that have a name here. The others come with their matrix."""


class Gate(NamedTuple):
    """All that a plan depends on. `operator` is a constant matrix's complex128 bytes, or a Hamiltonian."""

    name: str
    wires: tuple[int, ...]
    inverse: bool = False
    n_angles: int = 0
    is_batched: bool = False
    operator: bytes | PauliSum | None = None
    ideal: bool = False


def _op(name: str, wires: Sequence[int], *angles: Scalar) -> GateOp:
    return GateOp(name, tuple(wires), angles)


def _evolve(hamiltonian: PauliSum, wires: Sequence[int], angle: Scalar) -> GateOp:
    placed = hamiltonian.on(wires)
    return GateOp("evolve", placed.wires, (angle,), placed)


def _controlled_euler(wires: Sequence[int], first: Scalar, theta: Scalar, last: Scalar) -> list[GateOp]:
    return [_op("crz", wires, first), _op("cry", wires, theta), _op("crz", wires, last)]


def _cu(wires: Sequence[int], theta: Scalar, phi: Scalar, lam: Scalar, gamma: Scalar = 0.0) -> list[GateOp]:
    return [*_controlled_euler(wires, lam, theta, phi), _op("p", wires[:1], (phi + lam) / 2 + gamma)]


def _exchange(sign: int) -> Callable[..., list[GateOp]]:
    """XX + sign·YY, about an axis that is turned by β."""
    hamiltonian = PauliSum({"X0 X1": 0.25, "Y0 Y1": 0.25 * sign})
    return lambda wires, theta, beta: [
        _op("rz", wires[:1], sign * beta),
        _evolve(hamiltonian, wires, theta),
        _op("rz", wires[:1], -sign * beta),
    ]


def _multirz(wires: Sequence[int], theta: Scalar) -> list[GateOp]:
    return [_evolve(PauliSum({" ".join(f"Z{i}" for i in range(len(wires))): 0.5}), wires, theta)]


def _renamed(name: str) -> Callable[..., list[GateOp]]:
    return lambda wires, *angles: [_op(name, wires, *angles)]


_SAME = ("rx", "ry", "rz", "rxx", "ryy", "rzz", "rzx", "crx", "cry", "crz")
_EXCITATION = PauliSum({"Y0 X1": 0.25, "X0 Y1": -0.25})

ROTATIONS: dict[str, tuple[int, Callable[..., list[GateOp]]]] = {
    **{name: (1, _renamed(name)) for name in _SAME},
    "phaseshift": (1, _renamed("p")),
    "u1": (1, _renamed("p")),
    "cu1": (1, _renamed("cp")),
    "u3": (3, _renamed("u")),
    "u2": (2, lambda wires, phi, lam: [_op("u", wires, math.pi / 2, phi, lam)]),
    "rot": (3, lambda wires, phi, theta, omega: [_op("u", wires, theta, omega, phi)]),
    "r": (2, lambda wires, theta, phi: [_op("u", wires, theta, phi - math.pi / 2, math.pi / 2 - phi)]),
    "multirz": (1, _multirz),
    "singleexcitation": (1, lambda wires, theta: [_evolve(_EXCITATION, wires, theta)]),
    "crot": (3, _controlled_euler),
    "cu3": (3, _cu),
    "cu": (4, _cu),
    "xxplusyy": (2, _exchange(1)),
    "xxminyy": (2, _exchange(-1)),
}
"""For each gate with angles: how many it takes, and our gates for given wires and angles."""


@dataclass(frozen=True, eq=False, slots=True)
class Composite(GateOp):
    """A gate that takes several of ours, but is one `unitary` to the noise rules."""

    label: str = ""
    inverted: bool = False

    def steps(self) -> list[Step]:
        parts = _parts(self.label, self.wires, self.parameters)
        parts = [part.inverse() for part in reversed(parts)] if self.inverted else parts
        return [step for part in parts for step in part.steps()]

    def inverse(self) -> GateOp:
        return replace(self, inverted=not self.inverted)

    def __str__(self) -> str:
        angles = f"({', '.join(map(show, self.parameters))})" if self.label in ROTATIONS else ""
        return f"{self.label}{'†' * self.inverted}{angles}"


def _parts(name: str, wires: Sequence[int], angles: Sequence[Scalar]) -> list[GateOp]:
    if name in ROTATIONS:
        return ROTATIONS[name][1](wires, *angles)
    return [_evolve(generator, wires, angles[i]) for i, generator in matrices.sequence(len(wires))]


def instruction(gate: Gate, angles: Sequence[Scalar]) -> Instruction:
    if gate.name == LAYER_END:
        return LayerEnd(gate.wires)
    if isinstance(gate.operator, PauliSum):
        op = _evolve(gate.operator, gate.wires, angles[0])
    elif gate.operator is not None:
        matrix = np.frombuffer(gate.operator, np.complex128).reshape(2 * (2 ** len(gate.wires),))
        op = GateOp("unitary", gate.wires, (), matrices.nearest_unitary(matrix, gate.name))
    elif not angles:
        op = _op(FIXED[gate.name], gate.wires)
    elif len(parts := _parts(gate.name, gate.wires, angles)) == 1:
        op = parts[0]
    else:
        op = Composite("unitary", gate.wires, tuple(angles), label=gate.name)
    return replace(op.inverse() if gate.inverse else op, ideal=gate.ideal)
