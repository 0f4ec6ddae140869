"""Writes circuits for Qiskit. Wire i becomes qubit i."""

from __future__ import annotations

from dataclasses import replace
from operator import methodcaller
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ..circuits.circuit import Circuit
from ..circuits.instructions import ChannelOp, GateOp, LayerEnd
from ..circuits.paulis import LETTERS, PauliSum
from ..circuits.steps import Evolution, Rotation
from ..circuits.symbols import FUNCTIONS, Expression, Scalar, evaluate
from ..layers.base import Layer
from ..layers.quantum_layer import QuantumLayer
from .device_circuit import Delay, OldGate
from .extras import qiskits_own_unitary, require
from .kraus import kraus_from_step
from .qiskit_import import LAYER_END

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

VECTORS = {"input": "x", "weight": "θ"}
"""The names in Qiskit's own library. They sort inputs before weights."""

_PREPARE = {"0": (), "1": ("x",), "+": ("h",), "-": ("x", "h"), "r": ("h", "s"), "l": ("h", "sdg")}


@qiskits_own_unitary()
def to_qiskit(circuit: Circuit | Layer, x: Any = None, weight: Any = None) -> QuantumCircuit:
    """The circuit for Qiskit, wire i on qubit i, equal up to a global phase.

    Inputs become the ParameterVector x and weights θ, unless `x` or `weight` gives their values. Channels become
    Kraus instructions, which Aer runs, and `end_layer()` a labelled barrier.

    A layer is exported as it stands: with its rules' channels, its weights and its trained strengths.
    """
    qiskit = require("qiskit", "qiskit")
    if isinstance(circuit, Layer):
        circuit, x, weight = _as_it_stands(circuit, x, weight)
    elif not isinstance(circuit, Circuit):
        raise TypeError(f"expected a Circuit or a layer, got {type(circuit).__name__}")
    elif trained := [op for op in circuit.instructions if isinstance(op, ChannelOp) and op.channel.trainable]:
        raise ValueError(
            f"{trained[0]} is trainable, and only its layer knows its strength now; export the layer itself"
        )
    values, free = {}, []
    for kind, given, count in (("input", x, circuit.n_inputs), ("weight", weight, circuit.n_weights)):
        if given is None:
            values[kind] = qiskit.circuit.ParameterVector(VECTORS[kind], count)
            free += values[kind]
        else:
            values[kind] = _numbers(given, count, kind)
    writer = _Writer(qiskit.QuantumCircuit(circuit.n_qubits), values)
    writer.start(circuit)
    for op in circuit.instructions:
        if isinstance(op, LayerEnd):
            writer.result.barrier(label=LAYER_END)
        elif isinstance(op, ChannelOp):
            writer.channel(op)
        else:
            writer.gate(op)
    # Qiskit knows only the Parameters in use. Keep the others too, so that binding by position stays right.
    used = set(writer.result.parameters)
    writer.result.global_phase += sum(0 * parameter for parameter in free if parameter not in used)
    return writer.result


def _as_it_stands(layer: Layer, x: Any, weight: Any) -> tuple[Circuit, Any, Any]:
    """The noisy circuit with the trained strengths as numbers, and the values of its inputs and weights."""
    # A wrapped module's circuit is linearised at its own weights, so it may be wrong at others.
    if weight is not None and not isinstance(layer, QuantumLayer):
        raise ValueError("a TorchQuantum module is exported at its own weights; load others into it first")
    if x is not None and (x := layer.circuit_inputs(x)) is not None:
        x = x.squeeze(0) if x.ndim == 2 else x
    return layer.strengths.as_numbers(layer.noisy_circuit), x, layer.weight if weight is None else weight


def _numbers(given: Any, count: int, kind: str) -> list[float]:
    numbers = torch.as_tensor(given, dtype=torch.float64)
    if numbers.shape != (count,) or not numbers.isfinite().all():
        raise ValueError(f"the circuit needs {count} finite {kind} values, got shape {tuple(numbers.shape)}")
    return numbers.tolist()


def _function(name: str) -> Any:
    on_parameters = {"sqrt": lambda a: a**0.5, "reciprocal": lambda a: 1 / a}.get(name, methodcaller(name))
    return lambda a: float(getattr(np, name)(a)) if isinstance(a, float) else on_parameters(a)


_LIBRARY = SimpleNamespace(**{name: _function(name) for name in FUNCTIONS})


class _Writer:
    """Matrices go on their wires in reverse, since Qiskit's first qubit is the least significant bit."""

    def __init__(self, result: QuantumCircuit, values: dict[str, Any]) -> None:
        self.result, self.values = result, values

    def value(self, scalar: Scalar) -> Any:
        return evaluate(scalar, lambda symbol: self.values[symbol.kind][symbol.index], _LIBRARY)

    def numbers(self, scalars: tuple[Scalar, ...], what: str) -> list[float]:
        values = [self.value(scalar) for scalar in scalars]
        if not all(isinstance(value, float) for value in values):
            symbolic = next(scalar for scalar in scalars if isinstance(scalar, Expression))
            raise ValueError(
                f"Qiskit takes only numbers in {what}, not {symbolic}; give values as x= or weight="
            )
        return values

    def start(self, circuit: Circuit) -> None:
        state, encoding = circuit.initial_state, circuit.encoding
        if circuit.takes_states or np.ndim(state) == 2:
            raise ValueError("a Qiskit circuit cannot start in a density matrix; give a label or a ket")
        if not isinstance(state, str):
            self.prepare(state, circuit.wires)
            return
        for wire, label in enumerate(state):
            for name in () if encoding and wire in encoding.wires else _PREPARE[label]:
                getattr(self.result, name)(wire)
        if encoding and encoding.amplitudes:
            amplitudes = self.numbers(encoding.amplitudes, "amplitude_encode")
            if not any(amplitudes):
                raise ValueError("amplitude_encode got the zero vector, which is no state")
            ket = np.pad(amplitudes, (0, 2 ** len(encoding.wires) - len(amplitudes)))
            self.prepare(ket, encoding.wires)

    def prepare(self, ket: np.ndarray, wires: tuple[int, ...]) -> None:
        """In plain gates: Aer does not run Qiskit's instruction, and its OpenQASM 3 is invalid."""
        from qiskit import QuantumCircuit, transpile

        whole = QuantumCircuit(len(wires))
        whole.prepare_state(ket, normalize=True)
        gates = transpile(whole, basis_gates=["u", "cx"], optimization_level=0)
        self.result.compose(gates, wires[::-1], inplace=True)

    def channel(self, op: ChannelOp) -> None:
        from qiskit.quantum_info import Kraus

        strengths = self.numbers(op.parameters, type(op.channel).__name__)
        op.channel.check(*strengths)
        (step,) = replace(op, parameters=tuple(strengths)).steps()
        self.result.append(Kraus(list(kraus_from_step(step))), op.wires[::-1])

    def gate(self, op: GateOp) -> None:
        if isinstance(op, Delay):
            self.result.delay(op.duration, *op.wires, unit=op.unit)
        elif isinstance(op, OldGate):
            from qiskit.circuit import library

            angles = map(self.value, op.parameters[op.old_name == "u2" :])
            self.result.append(getattr(library, f"{op.old_name.upper()}Gate")(*angles), op.wires)
        elif isinstance(op.operator, np.ndarray):
            self.result.unitary(op.operator, op.wires[::-1])
        elif op.name in ("evolve", "unitary"):  # a unitary without a matrix is made of rotations
            for step in op.steps():
                self.rotation(step) if isinstance(step, Rotation) else self.evolution(step)  # type: ignore[arg-type]
        elif op.name == "iswapdg":  # iswap² is Z⊗Z
            self.result.iswap(*op.wires)
            self.result.z(op.wires)
        else:
            getattr(self.result, op.name)(*map(self.value, op.parameters), *op.wires)

    def rotation(self, step: Rotation) -> None:
        from qiskit.circuit.library import PauliEvolutionGate
        from qiskit.quantum_info import Pauli

        string = Pauli("".join(LETTERS[letter] for letter in reversed(step.letters)))
        gate = PauliEvolutionGate(string, self.value(step.angle) / 2)
        self.result.compose(gate.definition, step.wires, inplace=True)

    def evolution(self, step: Evolution) -> None:
        """Terms that do not commute: turn to their eigenbasis, since Qiskit's own gate would be Trotterised."""
        self.result.unitary(step.basis.conj().T, step.wires[::-1])
        for string, energy in PauliSum.from_matrix(np.diag(step.energies), step.wires).terms.items():
            if string:
                wires, letters = zip(*string, strict=True)
                self.rotation(Rotation(wires, letters, 2 * energy * step.angle))
        self.result.unitary(step.basis, step.wires[::-1])
