"""Reads Qiskit's circuits and observables. Qubit i becomes wire i."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..circuits import limits
from ..circuits.channels import Kraus
from ..circuits.circuit import Circuit
from ..circuits.gates import GATES
from ..circuits.instructions import GateOp
from ..circuits.paulis import LETTERS, PauliSum
from ..circuits.symbols import Scalar
from .device_circuit import OLD_NAMES, Delay, DeviceCircuit, OldGate
from .extras import qiskits_own_unitary, require
from .gate_counts import check_circuit
from .kraus import kraus_from_choi

if TYPE_CHECKING:
    from qiskit import QuantumCircuit
    from qiskit.circuit import CircuitInstruction

LAYER_END = "end_layer"
"""The label of a barrier that stands for `end_layer()`."""

_FUNCTIONS: dict[str, Any] = {name: getattr(np, name) for name in ("sin", "cos", "tan", "exp", "log")} | {
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "conjugate": lambda value: value,
    "Add": lambda first, *others: sum(others, first),
    "Mul": lambda first, *others: math.prod(others, start=first),
    "Pow": lambda base, power: np.sqrt(base) if power == 0.5 else base**power,
}
"""What an angle may be built from, by SymPy's names."""


def from_qiskit(
    circuit: QuantumCircuit, inputs: Any = None, weights: Any = None, *, barriers_end_layers: bool = False
) -> Circuit:
    """A Qiskit circuit as ours, qubit i on wire i. Final measurements are left to the layer's `measure`.

    Args:
        circuit: If it was transpiled, wire i is where logical qubit i ends. Ancillas in use follow, idle qubits
            are left out, and the result's `qubits` names the physical qubit of each wire.
        inputs: The Parameters that become columns of the layer's argument, in order: a Parameter, a
            ParameterVector, the name of either, or a list of those.
        weights: The same for the weights. By default, all others in the order of `circuit.parameters`.
        barriers_end_layers: Read each barrier as `end_layer()`, not only those labelled "end_layer".
    """
    if not isinstance(circuit, require("qiskit", "qiskit").QuantumCircuit):
        raise TypeError(f"from_qiskit takes a QuantumCircuit, got {type(circuit).__name__}")
    names = [parameter.name for parameter in circuit.parameters]
    qubits = qubits_in_use(circuit) if circuit.layout else None
    return read_circuit(circuit, names, inputs, weights, barriers_end_layers, qubits)


@qiskits_own_unitary()
def read_circuit(
    source: QuantumCircuit,
    names: Sequence[str],
    inputs: Any,
    weights: Any,
    barriers_end_layers: bool,
    qubits: Sequence[int] | None = None,
) -> Circuit:
    """`from_qiskit`, for parameters whose default order is that of `names`, and on these physical `qubits`."""
    input_names = _select(inputs, names, "inputs")
    weight_names = _select(weights, names, "weights")
    chosen = set(input_names + weight_names)
    if len(chosen) < len(given := input_names + weight_names):
        twice = next(name for name in given if given.count(name) > 1)
        raise ValueError(f"{twice} is named twice; each parameter is one input or one weight")
    others = [name for name in names if name not in chosen]
    if others and weights is not None:
        raise ValueError(
            f"{_listed(others)} are neither inputs nor weights; name them, or assign them values"
        )

    circuit = DeviceCircuit(qubits) if qubits else Circuit(source.num_qubits)
    symbols = dict(zip(input_names, circuit.inputs(len(input_names)) if input_names else (), strict=True))
    symbols |= {name: circuit.weights(name=name) for name in weight_names + others}
    Reader(circuit, symbols, barriers_end_layers).read(source, qubits or circuit.wires)
    return circuit


def qubits_in_use(transpiled: QuantumCircuit) -> list[int]:
    """The physical qubits on which the logical ones end, then the others that a gate acts on."""
    acting = (each for each in transpiled.data if not (each.is_directive() or each.name == "delay"))
    touched = {transpiled.find_bit(qubit).index for each in acting for qubit in each.qubits}
    logical = transpiled.layout.final_index_layout()
    return logical + sorted(touched - set(logical))


def observable_from_qiskit(operator: Any) -> PauliSum:
    """A Pauli, its label, a SparsePauliOp or a SparseObservable, qubit i on wire i: "XZ" is "Z0 X1"."""
    info = require("qiskit.quantum_info", "qiskit")
    sparse = isinstance(operator, info.SparseObservable)
    operator = (info.SparsePauliOp.from_sparse_observable if sparse else info.SparsePauliOp)(operator)
    if operator.parameters or np.abs(operator.coeffs.astype(complex).imag).max() > 1e-12:
        raise ValueError(f"an observable's coefficients must be real numbers, got {list(operator.coeffs)}")
    return PauliSum.from_terms(
        (tuple(sorted(zip(qubits, map(LETTERS.index, letters), strict=True))), complex(coefficient).real)
        for letters, qubits, coefficient in operator.to_sparse_list()
    )


class Reader:
    """Adds Qiskit's instructions to `circuit`, with `symbols` for the Parameters of those names."""

    def __init__(
        self, circuit: Circuit, symbols: Mapping[str, Scalar], barriers_end_layers: bool = False
    ) -> None:
        self.circuit, self.symbols, self.barriers_end_layers = circuit, symbols, barriers_end_layers
        self.measured: set[int] = set()

    def read(self, source: QuantumCircuit, qubits: Iterable[int]) -> None:
        """Qubit `qubits[i]` of `source` is wire i. The others hold nothing but barriers and waits."""
        check_circuit(source)
        self._read(source, {source.qubits[qubit]: wire for wire, qubit in enumerate(qubits)})

    def _read(self, source: QuantumCircuit, wire_of: Mapping[Any, int]) -> None:
        for instruction in source.data:
            name, wires = (
                instruction.name,
                [wire_of[qubit] for qubit in instruction.qubits if qubit in wire_of],
            )
            if instruction.is_control_flow() or name in ("store", "break_loop", "continue_loop"):
                raise ValueError(
                    f"{name} is control flow, which a layer cannot run; write loops out, and use controlled "
                    "gates in place of conditions"
                )
            if name == "barrier" and (self.barriers_end_layers or instruction.label == LAYER_END):
                self.circuit.end_layer()
            elif name == "measure" and instruction.clbits:
                self.measured.update(wires)
            elif name == "delay":
                self._wait(instruction.operation, set(wires) - self.measured)
            elif (
                wires and name != "barrier" and not (instruction.is_directive() and name.startswith("save_"))
            ):
                if early := self.measured.intersection(wires):
                    raise ValueError(
                        f"wire {min(early)} has a mid-circuit measurement before {name}; only final ones are "
                        "allowed. To drop its result, use the channel PhaseFlip(0.5)"
                    )
                self._add(instruction, wires)

    def _wait(self, delay: Any, wires: Iterable[int]) -> None:
        if not isinstance(delay.duration, int | float):
            raise ValueError(f"a delay must last a fixed time, got {delay.duration}")
        self.circuit.instructions += (
            Delay("delay", (wire,), duration=delay.duration, unit=delay.unit) for wire in wires
        )

    def _add(self, instruction: CircuitInstruction, wires: list[int]) -> None:
        name = instruction.name
        # A user's own gate may bear a standard name.
        if name in GATES and (instruction.is_standard_gate() or _is_reset(instruction)):
            getattr(self.circuit, name)(*map(self._angle, instruction.params), *wires)
            return
        if name in OLD_NAMES and instruction.is_standard_gate():
            angles = (math.pi / 2,) * (name == "u2") + tuple(map(self._angle, instruction.params))
            self.circuit.instructions.append(OldGate(OLD_NAMES[name], tuple(wires), angles, old_name=name))
            return
        from qiskit.circuit import library

        # The first qubit is the least significant bit of Qiskit's matrices, and the most significant of ours.
        operation, backwards = instruction.operation, wires[::-1]
        # Once TorchQuantum is imported, QuantumCircuit.unitary adds a class of its own.
        if isinstance(operation, library.UnitaryGate) or type(operation).__name__ == "UnitaryGate":
            self.circuit.unitary(operation.to_matrix(), backwards)
        elif isinstance(operation, library.PauliEvolutionGate):
            parts = operation.operator if isinstance(operation.operator, list) else [operation.operator]
            self._evolve(operation.time, sum(map(observable_from_qiskit, parts), PauliSum({})).on(wires))
        elif isinstance(operation, library.HamiltonianGate):
            self._evolve(operation.params[1], PauliSum.from_matrix(operation.params[0], backwards))
        elif name == "kraus":
            self.circuit.channel(Kraus(operation.params), backwards)
        elif name == "quantum_channel":
            self.circuit.channel(channel_of(operation._quantum_error), backwards)
        elif type(operation).__name__ == "_U0Gate":  # u0(n) of OpenQASM 2 is n identities
            limits.OPERATIONS.check(len(self.circuit.instructions) + operation.params[0])
            self.circuit.instructions += [GateOp("id", tuple(wires))] * operation.params[0]
        else:
            definition = getattr(operation, "definition", None)
            definition = _synthesised(operation) if definition is None else definition
            self._read(definition, dict(zip(definition.qubits, wires, strict=True)))

    def _evolve(self, time: Any, hamiltonian: PauliSum) -> None:
        if hamiltonian.wires:
            self.circuit.evolve(self._angle(time), hamiltonian)

    def _angle(self, value: Any) -> Scalar:
        if not getattr(value, "parameters", None):
            return float(value)
        if value.is_symbol():
            return self.symbols[next(iter(value.parameters)).name]

        def convert(node: Any) -> Scalar:
            if node.is_Symbol:
                return self.symbols[node.name]
            if node.is_number and node.is_real:
                return float(node)
            if (name := type(node).__name__) not in _FUNCTIONS:
                raise ValueError(
                    f"the angle {value} uses {name if node.args else node}; an angle may hold real numbers, "
                    "+ - * / **, sin, cos, tan, their inverses, exp and log"
                )
            return _FUNCTIONS[name](*map(convert, node.args))

        return convert(value.sympify())


def channel_of(error: Any) -> Kraus:
    """One of Aer's errors as a channel, to be put on its qubits in reverse order."""
    from qiskit.quantum_info import Choi

    return Kraus(kraus_from_choi(Choi(error.to_quantumchannel()).data))


def _is_reset(instruction: CircuitInstruction) -> bool:
    from qiskit.circuit import Reset

    return isinstance(instruction.operation, Reset)


def _synthesised(operation: Any) -> QuantumCircuit:
    """Gates for an operation that has no definition, such as a Clifford or a permutation."""
    from qiskit import QuantumCircuit
    from qiskit.transpiler import TranspilerError
    from qiskit.transpiler.passes import HighLevelSynthesis

    alone = QuantumCircuit(operation.num_qubits, operation.num_clbits)
    alone.append(operation, alone.qubits, alone.clbits)
    try:
        gates = HighLevelSynthesis(qubits_initially_zero=False)(alone)
    except TranspilerError:
        gates = alone
    if gates == alone:
        raise ValueError(
            f"the instruction {operation.name!r} has no definition in gates, so it cannot be run"
        )
    return gates


def _select(wanted: Any, names: Sequence[str], what: str) -> list[str]:
    """The names that `wanted` stands for. A vector keeps its elements that no gate uses."""
    if wanted is None:
        return []
    if isinstance(wanted, str):
        element = re.compile(rf"{re.escape(wanted)}\[\d+\]|_{re.escape(wanted)}_\d+_")  # also as in OpenQASM
        found = [wanted] if wanted in names else [name for name in names if element.fullmatch(name)]
    elif isinstance(wanted, Iterable):
        if not hasattr(wanted, "params"):
            return [name for each in wanted for name in _select(each, names, what)]
        found = [parameter.name for parameter in wanted]
    elif hasattr(wanted, "name"):
        found = [wanted.name]
    else:
        raise TypeError(f"{what} takes Parameters, ParameterVectors or their names, got {wanted!r}")
    if not any(name in names for name in found):
        raise ValueError(
            f"{what} names {wanted}, but the circuit's parameters are {_listed(names) or 'none'}"
        )
    return found


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 12 else [*names[:8], "…", *names[-2:]])
