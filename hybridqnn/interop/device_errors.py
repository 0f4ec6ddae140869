"""What a device does wrong, by gate and physical qubit: from its calibration, or from one of Aer's models."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import permutations
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..circuits.channels import Channel, JointDepolarizing, PauliChannel, ThermalRelaxation
from ..circuits.gates import GATES
from ..circuits.paulis import LETTERS
from .device_circuit import OLD_NAMES
from .qiskit_import import channel_of

if TYPE_CHECKING:
    from qiskit.transpiler import Target
    from qiskit_aer.noise import NoiseModel

Qubits = tuple[int, ...]
Errors = list[tuple[Channel, Qubits]]
"""Channels in the order in which they act, each with its physical qubits."""

_GATES = (*GATES, *OLD_NAMES, "unitary")


class Device(Protocol):
    gates: list[str]
    n_qubits: int | None

    def gate(self, name: str, qubits: Qubits) -> Errors | None:
        """What follows the gate, or None if the device has no such gate on these qubits."""

    def wait(self, duration: float, unit: str, qubit: int) -> Errors: ...

    def misreading(self, qubit: int) -> tuple[float, float]:
        """The probabilities of reading 1 for 0, and 0 for 1."""

    def target_for(self, n_qubits: int) -> Target:
        """The gates and couplings for the transpiler. A device without a size gets at least `n_qubits`."""


class Calibration:
    """The model of Aer's `NoiseModel.from_backend`, for the gates in use only: the whole of it can take 20 s.

    Each qubit of a gate relaxes for the gate's duration. Before that comes as much depolarizing noise as brings
    the average gate infidelity up to the calibrated error.
    """

    def __init__(self, target: Target) -> None:
        self.target, self.n_qubits = target, target.num_qubits
        self.gates = sorted(set(target.operation_names).intersection(_GATES))

    def gate(self, name: str, qubits: Qubits) -> Errors | None:
        if not self.target.instruction_supported(name, qubits):
            return None
        if (properties := self.target[name].get(qubits)) is None:
            return []
        relaxation = self._relaxation(properties.duration, qubits)
        d = 2 ** len(qubits)
        traces = (
            np.trace(np.array(channel.step(on, *channel.strengths_on(0))[1])) for channel, on in relaxation
        )
        fidelity = (d * math.prod(trace / 4 for trace in traces) + 1) / (d + 1)
        excess = min(properties.error or 0.0, d / (d + 1)) - (1 - fidelity)
        if excess <= 0 or not properties.error or name == "reset":
            return relaxation
        return [(_depolarizing(d * excess / (d * fidelity - 1), len(qubits)), qubits), *relaxation]

    def wait(self, duration: float, unit: str, qubit: int) -> Errors:
        from qiskit.utils import apply_prefix

        if unit == "dt" and self.target.dt is None:
            raise ValueError("a delay is given in dt, but the backend has no dt; give it in seconds")
        seconds = duration * self.target.dt if unit == "dt" else apply_prefix(duration, unit)
        return self._relaxation(seconds, (qubit,))

    def misreading(self, qubit: int) -> tuple[float, float]:
        properties = self.target.get("measure", {}).get((qubit,))
        error = getattr(properties, "error", None) or 0.0
        return getattr(properties, "prob_meas1_prep0", error), getattr(properties, "prob_meas0_prep1", error)

    def target_for(self, n_qubits: int) -> Target:
        return self.target

    def __str__(self) -> str:
        return f"{self.n_qubits} qubits with {', '.join(self.gates)}"

    def _relaxation(self, seconds: float | None, qubits: Qubits) -> Errors:
        errors: Errors = []
        for qubit in qubits if seconds and self.target.qubit_properties else ():
            times = self.target.qubit_properties[qubit]
            t1 = times.t1 or math.inf
            t2 = min(times.t2 or math.inf, 2 * t1)  # calibrations do report more, which no channel has
            errors.append((ThermalRelaxation(t1=t1, t2=t2, duration=seconds or 0.0), (qubit,)))
        return errors


def _depolarizing(p: float, n_qubits: int) -> Channel:
    if p <= 1:
        return JointDepolarizing(p)
    # A broken gate is worse than complete depolarizing; at worst, some Pauli error is certain.
    strings = list(np.ndindex((4,) * n_qubits))[1:]
    names = (" ".join(f"{LETTERS[a]}{i}" for i, a in enumerate(string) if a) for string in strings)
    return PauliChannel(dict.fromkeys(names, min(p / 4**n_qubits, 1 / len(strings))))


_UNIVERSAL = (
    {"u", "u2", "u3", "h", "sx", "rx", "ry"},
    {"cx", "cy", "cz", "ecr", "iswap", "rxx", "ryy", "rzz", "rzx"},
)
"""With rz, any one of these on one qubit and any one on two make up all other gates."""


class AerModel:
    """A snapshot of a `NoiseModel`. Aer offers no public way to look up one error, so this reads its tables."""

    def __init__(self, model: NoiseModel) -> None:
        self.errors: dict[str, dict[Qubits | None, Any]] = {
            name: {None: error} for name, error in model._default_quantum_errors.items()
        }
        for name, local in model._local_quantum_errors.items():
            self.errors[name] = self.errors.get(name, {}) | local
        if unknown := set(self.errors) - {*_GATES, "measure", "delay"}:
            raise ValueError(
                f"the noise model has an error for {min(unknown)!r}, which is no gate here, so it would never "
                f"act; put it on one of {', '.join(_GATES)}, or place it with circuit.channel"
            )
        # These would slip past the errors, which others of their kind carry. By default a model lists sx and cx.
        noisy = set(self.errors)
        self.bypasses = {name for kind in _UNIVERSAL if kind & noisy for name in kind - noisy}
        self.gates = sorted(set(model.basis_gates).intersection(_GATES) - (self.bypasses & {"sx", "cx"}))
        self.readout = {None: model._default_readout_error, **model._local_readout_errors}
        if joint := [qubits for qubits in model._local_readout_errors if len(qubits) > 1]:
            raise ValueError(
                f"the readout error on qubits {list(joint[0])} is correlated; give one for each qubit"
            )
        self.passes = list(model._custom_noise_passes)
        # A model from a backend holds each qubit's T1. One with errors for some pairs alone also describes a
        # device, which has the qubits that it names. Any other model is for any number of qubits.
        self.n_qubits = min((len(each._t1s) for each in self.passes if hasattr(each, "_t1s")), default=None)
        places = [qubits for errors in self.errors.values() for qubits in errors]
        self.named = {qubit for qubits in (*places, *self.readout) for qubit in qubits or ()}
        self.has_only_named = None not in places and any(len(qubits or ()) > 1 for qubits in places)

    def gate(self, name: str, qubits: Qubits) -> Errors | None:
        if (error := self._error(name, qubits)) is not None:
            return _placed(error, qubits)
        if self.has_only_named and not self.named.issuperset(qubits):
            return None
        # Errors for some pairs alone describe the device's couplings.
        is_coupled = len(qubits) == 1 or name not in self.errors
        return [] if is_coupled and name in (*self.gates, "reset") else None

    def wait(self, duration: float, unit: str, qubit: int) -> Errors:
        from qiskit import QuantumCircuit

        waiting = QuantumCircuit(qubit + 1)
        waiting.delay(duration, qubit, unit)
        for noise_pass in self.passes:
            waiting = noise_pass(waiting)
        errors = [each.operation._quantum_error for each in waiting.data if each.name == "quantum_channel"]
        errors = [self._error("delay", (qubit,)), *errors]
        return [each for error in errors if error is not None for each in _placed(error, (qubit,))]

    def misreading(self, qubit: int) -> tuple[float, float]:
        confusion = np.eye(2)
        if (error := self._error("measure", (qubit,))) is not None:  # Aer applies it before the measurement
            kraus = channel_of(error).operators
            effects = np.einsum("kbi,kbj->bij", kraus.conj(), kraus)
            if abs(effects[0, 0, 1]) > 1e-12:
                raise ValueError(
                    f"the model's error on measure turns qubit {qubit}'s basis, so it is no readout error; "
                    "take it out of the model and add it with AtEnd"
                )
            confusion = effects.diagonal(0, 1, 2).real
        if (error := self.readout.get((qubit,), self.readout[None])) is not None:
            confusion = error.probabilities.T @ confusion
        return min(confusion[1, 0], 1.0), min(confusion[0, 1], 1.0)

    def target_for(self, n_qubits: int) -> Target:
        from qiskit.circuit.library import get_standard_gate_name_mapping
        from qiskit.transpiler import Target

        standard = get_standard_gate_name_mapping()
        target = Target(num_qubits=max([n_qubits, *(qubit + 1 for qubit in self.named)]))
        for name in dict.fromkeys([*self.gates, "reset", "measure", "delay"]):
            if name not in standard or name in self.bypasses:
                continue
            size, errors = standard[name].num_qubits, self.errors.get(name, {None: None})
            places = permutations(range(target.num_qubits), size) if size == 1 or None in errors else errors
            target.add_instruction(standard[name], dict.fromkeys(places))
        return target

    def __str__(self) -> str:
        return f"errors on {', '.join(self.errors) or 'no gate'}"

    def _error(self, name: str, qubits: Qubits) -> Any:
        errors = self.errors.get(name, {})
        return errors.get(qubits, errors.get(None))


def _placed(error: Any, qubits: Sequence[int]) -> Errors:
    if error.num_qubits != len(qubits):
        raise ValueError(f"the model has an error on {error.num_qubits} qubits for a gate on {list(qubits)}")
    return [(channel_of(error), tuple(reversed(qubits)))]
