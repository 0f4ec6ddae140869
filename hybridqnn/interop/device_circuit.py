"""What a circuit holds once it is meant for one device: its physical qubits, waits and old gate names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ..circuits.circuit import Circuit
from ..circuits.instructions import GateOp
from ..circuits.steps import Step


class DeviceCircuit(Circuit):
    """A circuit whose wire i is the physical qubit `qubits[i]`. Device noise follows that by itself."""

    def __init__(self, qubits: Sequence[int]) -> None:
        super().__init__(len(qubits))
        self.qubits = tuple(qubits)


OLD_NAMES = {"u1": "p", "u2": "u", "u3": "u"}
"""Gates of older devices and noise models, and ours that do the same."""


@dataclass(frozen=True, eq=False, slots=True)
class OldGate(GateOp):
    """A `p` or `u` that remembers its old name, since a device has another error for each."""

    old_name: str = "u3"

    def inverse(self) -> GateOp:
        return GateOp(self.name, self.wires, self.parameters, ideal=self.ideal).inverse()


@dataclass(frozen=True, eq=False, slots=True)
class Delay(GateOp):
    """A wait, in Qiskit's units. It does nothing, but device noise lets the wire relax for that long."""

    duration: float = 0.0
    unit: str = "dt"

    def steps(self) -> list[Step]:
        return []

    def inverse(self) -> GateOp:
        return self

    def __str__(self) -> str:
        return f"delay({self.duration:g} {self.unit})"
