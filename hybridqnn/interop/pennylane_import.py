"""Reads PennyLane's quantum functions, templates and observables."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ..circuits import channels
from ..circuits.checks import as_wires
from ..circuits.circuit import Circuit
from ..circuits.paulis import LETTERS, PauliSum
from ..circuits.symbols import Scalar, as_scalar
from .extras import require
from .symbolic_arrays import SymbolicArray, as_array

Shape = int | Sequence[int]

MAX_MATRIX_WIRES = 4
"""A constant gate up to this size stays one gate, by its matrix; a larger one is decomposed if it can be."""

_GATES = {
    **{"Hadamard": "h", "PauliX": "x", "PauliY": "y", "PauliZ": "z", "S": "s", "T": "t", "SX": "sx"},
    **{
        "Adjoint(S)": "sdg",
        "Adjoint(T)": "tdg",
        "Adjoint(SX)": "sxdg",
        "PhaseShift": "p",
        "U1": "p",
        "U3": "u",
    },
    **{name: name.lower() for name in ("RX", "RY", "RZ", "CRX", "CRY", "CRZ", "CY", "CZ")},
    **{name: name.lower() for name in ("SWAP", "ISWAP", "ECR", "CSWAP")},
    **{"CNOT": "cx", "Toffoli": "ccx", "ControlledPhaseShift": "cp"},
    **{"IsingXX": "rxx", "IsingYY": "ryy", "IsingZZ": "rzz"},
}

_IGNORED = ("Barrier", "GlobalPhase", "Snapshot", "WireCut")

_WEIGHT_NAMES = ("weights", "weight", "params", "parameters")
_INPUT_NAMES = ("x", "X", "inputs", "input", "features", "data")


def _depolarizing(p: Scalar) -> channels.Channel:
    """PennyLane's p is the chance of an X, Y or Z error, so complete depolarizing is at 3/4."""
    if isinstance(p, float) and 0 <= p <= 0.75:
        return channels.Depolarizing(p * 4 / 3)
    return channels.PauliChannel(dict.fromkeys(("X0", "Y0", "Z0"), p / 3))


_CHANNELS: dict[str, Callable[..., channels.Channel]] = {
    "DepolarizingChannel": _depolarizing,
    "AmplitudeDamping": channels.AmplitudeDamping,
    "GeneralizedAmplitudeDamping": channels.AmplitudeDamping,
    "PhaseDamping": channels.PhaseDamping,
    "BitFlip": channels.BitFlip,
    "PhaseFlip": channels.PhaseFlip,
}


def from_pennylane(
    source: Any,
    inputs: Shape | Mapping[str, Shape] | None = None,
    weights: Shape | Mapping[str, Shape] | None = None,
    *,
    wires: int | Sequence[Hashable] | None = None,
    barriers_end_layers: bool = False,
    **constants: Any,
) -> Circuit:
    """Run a quantum function once on symbols, and return its gates and channels as a circuit.

    What it measures is left to the layer's `measure`.

    Args:
        source: A function, a QNode with its transforms, a TorchLayer, a template's class, a tape or an operator.
        inputs: The shape of the function's first argument, or shapes by argument name. The layer takes them
            flat, in that order.
        weights: The same for the next argument, or by name as for `TorchLayer`. The two change places
            if the first argument has a name such as `weights` or `params`, or the second one such as `x`.
        wires: The number of wires, or their labels in our order. The default is the QNode's device's wires;
            else 0 to the highest number; else the order of first use. A template gets them as `wires`.
        barriers_end_layers: Read each `Barrier` as `end_layer()`.
        constants: Further arguments of the function.
    """
    qml = require("pennylane", "pennylane")
    if isinstance(source, qml.qnn.TorchLayer):
        weights = {name: tuple(weight.shape) for name, weight in source.qnode_weights.items()}
        source, inputs = source.qnode, {source.input_arg: inputs}  # type: ignore[dict-item]
    declared = Circuit(1)
    arguments, named = list[Any](), dict(constants)
    for shapes, declare in ((inputs, _declare_inputs), (weights, _declare_weights)):
        if isinstance(shapes, Mapping):
            named |= {name: declare(declared, shape, name) for name, shape in shapes.items()}
        elif shapes is not None:
            arguments.append(declare(declared, shapes, None))
    if callable(source) and _takes_weights_first(source):
        arguments.reverse()
    labels = None if wires is None else list(range(wires) if isinstance(wires, int) else wires)
    if isinstance(source, qml.QNode):
        if getattr(source.device, "readout_err", None):
            raise ValueError("the QNode's device has readout_prob; import qnode.func, and add a Readout rule")
        labels = labels or source.device.wires
    elif labels and callable(source) and "wires" in inspect.signature(source).parameters:
        named["wires"] = labels

    try:
        with qml.QueuingManager.stop_recording():
            tape = _record(source, arguments, named)
            labels = list(labels or _labels_of(tape))
            if strays := [label for label in tape.wires if label not in labels]:
                raise ValueError(f"the function uses the wires {strays}, which are not among {labels}")
            circuit = Circuit(len(labels))
            circuit.input_symbols, circuit.weight_symbols = declared.input_symbols, declared.weight_symbols
            reader = _Reader(circuit, labels, barriers_end_layers)
            for op in tape.operations:
                reader.add(op)
    except IndexError as error:
        raise ValueError(
            f"the function indexes past the shapes given ({error}); if it expects a batch, give inputs=(1, n)"
        ) from error
    except TypeError as error:
        raise TypeError(
            f"from_pennylane cannot run {getattr(source, '__name__', type(source).__name__)} on symbols: {error}. "
            "Give each argument's shape in inputs= or weights=, or its value by name. Symbols take arithmetic, "
            "sin, cos, tan, their inverses, exp, log and sqrt; put anything else in a torch layer in front"
        ) from error
    return circuit


def observable_from_pennylane(operator: Any, wires: Sequence[Hashable] | None = None) -> PauliSum:
    """A Hermitian operator as a sum of Pauli strings. `wires` lists the labels, if they are not our numbers."""
    qml = require("pennylane", "pennylane")
    sentence = operator.pauli_rep
    if sentence is None:
        sentence = qml.pauli_decompose(qml.matrix(operator), wire_order=operator.wires, pauli=True)
    terms = []
    for word, coefficient in sentence.items():
        if abs(np.imag(value := complex(coefficient))) > 1e-12:
            raise ValueError(f"{operator} is not Hermitian")
        places = as_wires(word if wires is None else map(list(wires).index, word)) if word else ()
        terms.append((tuple(sorted(zip(places, map(LETTERS.index, word.values()), strict=True))), value.real))
    return PauliSum.from_terms(terms)


def _takes_weights_first(function: Callable[..., Any]) -> bool:
    first, second, *_ = *inspect.signature(function).parameters, None, None
    return first in _WEIGHT_NAMES or (second in _INPUT_NAMES and first not in _INPUT_NAMES)


def _declare_inputs(circuit: Circuit, shape: Shape, name: str | None) -> SymbolicArray:
    if shape is None:
        raise ValueError(f"inputs= must give the shape of {name}, such as the number of features")
    return SymbolicArray.of(circuit.inputs(int(np.prod(shape))).reshape(shape))


def _declare_weights(circuit: Circuit, shape: Shape, name: str | None) -> SymbolicArray:
    # By name, TorchLayer reads the shapes 0 and 1 as a single number.
    return SymbolicArray.of(circuit.weights(() if name and shape in (0, 1) else shape, name=name))  # type: ignore[arg-type]


def _record(source: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
    import pennylane as qml

    if isinstance(source, qml.QNode):
        return qml.workflow.construct_tape(source, level="user")(*arguments, **named)
    if not isinstance(source, qml.tape.QuantumScript | qml.operation.Operator):
        return qml.tape.make_qscript(source)(*arguments, **named)
    if arguments or named:
        raise ValueError(
            "a tape or an operator holds only numbers; for symbols, pass the function that makes it"
        )
    return source if isinstance(source, qml.tape.QuantumScript) else qml.tape.QuantumScript([source])


def _labels_of(tape: Any) -> Iterable[Hashable]:
    if not tape.wires:
        raise ValueError("the function acts on no wire")
    are_numbers = all(isinstance(label, int | np.integer) and label >= 0 for label in tape.wires)
    return range(max(tape.wires) + 1) if are_numbers else tape.wires


class _Reader:
    def __init__(self, circuit: Circuit, labels: list[Hashable], barriers_end_layers: bool) -> None:
        self.circuit, self.labels, self.barriers_end_layers = circuit, labels, barriers_end_layers

    def add(self, op: Any) -> None:
        import pennylane as qml

        circuit, name, wires = self.circuit, op.name, [self.labels.index(label) for label in op.wires]
        if isinstance(op, qml.ops.MidMeasure | qml.ops.PauliMeasure | qml.ops.Conditional):
            raise ValueError(
                f"{name} is a mid-circuit measurement or depends on one, which a layer cannot run; "
                "apply qml.defer_measurements first"
            )
        if isinstance(op, qml.Projector):
            raise ValueError(f"{op} post-selects, which no gate or channel does; remove postselect=")
        if op.batch_size not in (None, 1):
            raise ValueError(f"{name} gets a batch of {op.batch_size} values; describe one sample")
        if op.batch_size:
            data = [
                each[0] if np.ndim(each) > n else each
                for each, n in zip(op.data, op.ndim_params, strict=True)
            ]
            op = qml.ops.functions.bind_new_parameters(op, data)
        is_constant = not any(as_array(value).dtype == object for value in op.data)
        if name == "Barrier" and self.barriers_end_layers:
            circuit.end_layer()
        elif name in _IGNORED:
            pass
        elif name == "Identity":
            for wire in wires:
                circuit.id(wire)
        elif name in _GATES:
            getattr(circuit, _GATES[name])(*_scalars(op), *wires)
        elif name == "Rot":
            phi, theta, omega = _scalars(op)
            circuit.u(theta, omega, phi, *wires)
        elif name in _CHANNELS:
            circuit.channel(_CHANNELS[name](*_scalars(op)), wires)
        elif isinstance(op, qml.operation.Channel):
            if not is_constant:
                raise ValueError(f"{name} takes only numbers here; symbols may go in {', '.join(_CHANNELS)}")
            circuit.channel(channels.Kraus(map(as_array, op.kraus_matrices())), wires)
        elif isinstance(op, qml.QubitDensityMatrix) or (isinstance(op, qml.StatePrep) and not is_constant):
            self._start(op, wires)
        elif (evolution := self._evolution(op)) is not None:
            if evolution[1].wires:
                circuit.evolve(*evolution)
        elif is_constant and op.has_matrix and not self._is_better_in_parts(op):
            circuit.unitary(as_array(op.matrix()), wires)
        elif (parts := _parts(op, is_constant)) is not None:
            for part in parts:
                self.add(part)
        else:
            raise ValueError(f"PennyLane has no decomposition of {name}, so it cannot be imported")

    def _is_better_in_parts(self, op: Any) -> bool:
        is_large = len(op.wires) > MAX_MATRIX_WIRES and "QubitUnitary" not in op.name
        return op.has_decomposition and (is_large or op.name == "Prod" or not op.wires)

    def _evolution(self, op: Any) -> tuple[Scalar, PauliSum] | None:
        """A gate exp(i·θ·G) stays one gate, also where PennyLane would need Trotter steps for it."""
        import pennylane as qml

        if isinstance(op, qml.ops.Exp):
            if getattr(coefficient := as_array(op.coeff).item(), "real", 0) or not hasattr(
                coefficient, "imag"
            ):
                raise ValueError(f"{op.name} is unitary only with an imaginary coefficient; use qml.evolve")
            return -coefficient.imag, observable_from_pennylane(op.base, self.labels)
        if not op.has_generator or len(op.data) != 1:
            return None
        return -_scalars(op)[0], observable_from_pennylane(op.generator(), self.labels)

    def _start(self, op: Any, wires: list[int]) -> None:
        circuit, state = self.circuit, as_array(op.data[0])
        if circuit.instructions or circuit.encoding:
            raise ValueError(f"{op.name} must be the first operation, and the only one of its kind")
        if state.ndim == 1:
            circuit.amplitude_encode(state, wires)
        elif wires == list(circuit.wires):
            circuit.initial_state = Circuit(len(wires), state).initial_state
        else:
            raise ValueError(f"{op.name} must be on all wires in order, got {list(op.wires)}")


def _parts(op: Any, is_constant: bool = False) -> list[Any] | None:
    """PennyLane's decomposition. Under a control or an adjoint it would need numbers, so the base goes first."""
    import pennylane as qml

    if not is_constant:
        if type(op) in (qml.ops.Controlled, qml.ops.ControlledOp) and (parts := _parts(op.base)):
            return [qml.ctrl(part, op.control_wires, op.control_values) for part in parts]
        if isinstance(op, qml.ops.Adjoint) and (parts := _parts(op.base)):
            return [qml.adjoint(part) for part in reversed(parts)]
    return op.decomposition() if op.has_decomposition else None


def _scalars(op: Any) -> list[Scalar]:
    return [as_scalar(value, f"a parameter of {op.name}") for value in op.data]
