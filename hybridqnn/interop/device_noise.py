"""The noise rule of a device: errors by gate and physical qubit, relaxation, and readout."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..circuits.checks import Wires, as_choice, as_wires
from ..circuits.circuit import Circuit
from ..circuits.gates import GATE_NAMES
from ..circuits.instructions import ChannelOp, GateOp
from ..noise.readout import Readout
from ..noise.rules import Placement, Rule, Side, noisy_gates
from .backends import as_device, check_qubits
from .device_circuit import Delay, DeviceCircuit, OldGate
from .device_errors import Device, Errors


def noise_from_qiskit(
    noise_model_or_backend: Any,
    qubits: Wires | None = None,
    *,
    readout: bool = True,
    ideal_gates: Iterable[str] = (),
) -> list[Rule]:
    """The rules for a layer's `noise=` that match Aer. A gate that the device lacks is an error.

    Args:
        noise_model_or_backend: An Aer NoiseModel, a backend, its Target, or the name of a calibration snapshot
            in qiskit-ibm-runtime, such as "FakeManilaV2".
        qubits: The physical qubit of each wire. By default that is what the transpiler chose, or for a circuit
            that was not transpiled, the wire's own number.
        readout: Whether to include the readout errors.
        ideal_gates: Gates that may run without error where the device lacks them.
    """
    device = as_device(noise_model_or_backend)
    names = [ideal_gates] if isinstance(ideal_gates, str) else ideal_gates
    ideal = frozenset(as_choice(name, GATE_NAMES, "each of ideal_gates") for name in names)
    chosen = None if qubits is None else check_qubits(as_wires(qubits), device.n_qubits)
    return [DeviceNoise(device, chosen, readout, ideal)]


@dataclass(frozen=True, eq=False, repr=False)
class DeviceNoise(Rule):
    """Puts the device's errors after each gate. See `noise_from_qiskit`."""

    device: Device
    qubits: tuple[int, ...] | None
    readout: bool
    ideal_gates: frozenset[str]

    def on(self, circuit: Circuit) -> Sequence[Rule]:
        up, down = zip(*map(self.device.misreading, self._physical(circuit)), strict=True)
        if not (self.readout and any(up + down)):
            return (self,)
        readout = Readout(dict(enumerate(up)), dict(enumerate(down)))
        return (self, readout) if any(self.placements(circuit)) else (readout,)

    def placements(self, circuit: Circuit) -> Iterator[Placement]:
        physical = self._physical(circuit)
        known: dict[Any, list[ChannelOp]] = {}
        for index, gate in noisy_gates(circuit):
            key = _name(gate), gate.wires
            if key not in known:
                known[key] = self._channels(circuit, gate, physical)
            if known[key]:
                yield index, Side.AFTER, known[key]

    def _channels(self, circuit: Circuit, gate: GateOp, physical: tuple[int, ...]) -> list[ChannelOp]:
        device, qubits = self.device, tuple(physical[wire] for wire in gate.wires)
        if gate.name == "unitary":  # Qiskit lists a matrix's qubits from the least significant bit
            qubits = qubits[::-1]
        if isinstance(gate, Delay):
            errors: Errors | None = device.wait(gate.duration, gate.unit, *qubits)
        else:
            errors = device.gate(_name(gate), qubits)
        if errors is None and gate.name not in self.ideal_gates:
            raise ValueError(
                f"the device has no {_name(gate)} on qubits {list(qubits)}, so it would be noise-free; its gates "
                f"are {', '.join(device.gates)}. Call transpile(circuit, device) first, choose other qubits=, "
                f"or allow it with ideal_gates=[{gate.name!r}]"
            )
        uses = (
            circuit.uses_of(channel, [physical.index(qubit) for qubit in on]) for channel, on in errors or ()
        )
        return [op for ops in uses for op in ops]

    def _physical(self, circuit: Circuit) -> tuple[int, ...]:
        if isinstance(circuit, DeviceCircuit):
            # Routing permutes the qubits that were chosen, so only the set of them must agree.
            if self.qubits is not None and set(self.qubits) != set(circuit.qubits):
                raise ValueError(
                    f"the circuit was transpiled onto qubits {list(circuit.qubits)}, but the noise is for "
                    f"{list(self.qubits)}; give qubits= to transpile alone"
                )
            return check_qubits(circuit.qubits, self.device.n_qubits)
        if self.qubits is not None and len(self.qubits) != circuit.n_qubits:
            raise ValueError(
                f"qubits must name one for each of {circuit.n_qubits} wires, got {list(self.qubits)}"
            )
        return check_qubits(self.qubits or circuit.wires, self.device.n_qubits)

    def __repr__(self) -> str:
        return f"DeviceNoise({self.device}{f', qubits={list(self.qubits)}' if self.qubits else ''})"


def _name(gate: GateOp) -> str:
    """What the gate's error depends on, beside its wires."""
    if isinstance(gate, Delay):
        return f"{gate.duration!r} {gate.unit}"
    return gate.old_name if isinstance(gate, OldGate) else gate.name
