"""Takes a circuit through Qiskit's transpiler, onto a device's gates and couplings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..circuits.checks import Wires, as_choice, as_wires
from ..circuits.circuit import Circuit
from ..circuits.gates import GATES
from ..circuits.instructions import ChannelOp, GateOp
from .backends import as_device, check_qubits
from .device_circuit import OLD_NAMES, DeviceCircuit
from .extras import qiskits_own_unitary
from .qiskit_export import VECTORS, to_qiskit
from .qiskit_import import Reader, qubits_in_use

if TYPE_CHECKING:
    from qiskit import QuantumCircuit
    from qiskit.transpiler import Target


@qiskits_own_unitary()
def transpile(
    circuit: Circuit,
    device: Any,
    qubits: Wires | None = None,
    *,
    optimization_level: int = 2,
    scheduling: str | None = None,
    seed: int = 0,
) -> DeviceCircuit:
    """The circuit in the device's gates, with the same wires, inputs, weights and noiseless results.

    It is routed within as many qubits as it has wires, however large the device. Wire i of the result is where
    the circuit's wire i ends, so measurements need no change; `result.qubits[i]` is that physical qubit.

    Args:
        circuit: Gates only, from a label or a ket.
        device: As for `noise_from_qiskit`.
        qubits: The physical qubit on which each wire starts. By default the transpiler picks good ones.
        optimization_level: Qiskit's, from 0 to 3.
        scheduling: "alap" or "asap" fills idle time with delays, in which device noise lets a qubit relax.
        seed: For layout and routing. The same seed gives the same circuit.
    """
    device = as_device(device)
    _check_runs_on_devices(circuit)
    if scheduling is not None:
        as_choice(scheduling, ("alap", "asap"), "scheduling")
    source, n = to_qiskit(circuit), circuit.n_qubits
    chosen = check_qubits(circuit.wires if qubits is None else as_wires(qubits), device.n_qubits)
    if len(chosen) != n:
        raise ValueError(f"qubits must name one for each of {n} wires, got {list(chosen)}")
    target = device.target_for(max(chosen) + 1)
    options: dict[str, Any] = {"optimization_level": optimization_level, "seed_transpiler": seed}
    if qubits is None:
        chosen = _choose_qubits(source, target, options)
    layout = None if qubits is None else list(range(n))
    mapped = _run(source, target, chosen, initial_layout=layout, scheduling_method=scheduling, **options)

    ends = mapped.layout.final_index_layout() if mapped.layout else range(n)
    result = DeviceCircuit([chosen[qubit] for qubit in ends])
    result.origin = circuit.origin or circuit.copy()
    result.input_symbols, result.weight_symbols = list(circuit.input_symbols), list(circuit.weight_symbols)
    symbols = {f"{VECTORS[s.kind]}[{s.index}]": s for s in circuit.input_symbols + circuit.weight_symbols}
    Reader(result, symbols).read(mapped, ends)
    return result


def _check_runs_on_devices(circuit: Circuit) -> None:
    if not isinstance(circuit, Circuit):
        raise TypeError(f"transpile takes a Circuit, such as from_qiskit gives, got {type(circuit).__name__}")
    if circuit.encoding:
        name = "state_input" if circuit.takes_states else "amplitude_encode"
        raise ValueError(f"{name} is not made of fixed gates, so it cannot be transpiled; encode by angles")
    for op in circuit.instructions:
        if isinstance(op, ChannelOp):
            raise ValueError(f"{op} is no gate, so it cannot be transpiled; add noise with rules afterwards")
        if isinstance(op, GateOp) and op.ideal:
            raise ValueError(f"{op} is inside ideal(), which is lost when the transpiler merges gates")


def _run(
    source: QuantumCircuit, target: Target, qubits: Sequence[int], only_route: bool = False, **options: Any
) -> QuantumCircuit:
    """Transpile for the part of the device on `qubits`, which are numbered from 0 in the result."""
    from qiskit.transpiler import TranspilerError, generate_preset_pass_manager

    try:
        passes = generate_preset_pass_manager(target=_part(target, qubits), **options)
        if only_route:
            passes.translation = passes.optimization = passes.scheduling = None
        return passes.run(source)
    except TranspilerError as error:
        place = "the device" if only_route else f"qubits {list(qubits)}, which must be coupled"
        raise ValueError(f"Qiskit cannot transpile the circuit onto {place}: {error.message}") from error


def _part(target: Target, qubits: Sequence[int]) -> Target:
    from qiskit.circuit import Instruction
    from qiskit.transpiler import Target

    number = {qubit: i for i, qubit in enumerate(qubits)}
    timing = ("dt", "granularity", "min_length", "pulse_alignment", "acquire_alignment")
    part = Target(num_qubits=len(qubits), **{name: getattr(target, name) for name in timing})
    for name, places in target.items():
        operation = target.operation_from_name(name)
        if name in (*GATES, *OLD_NAMES, "measure", "delay") and isinstance(operation, Instruction):
            kept = {
                on and tuple(number[qubit] for qubit in on): properties
                for on, properties in places.items()
                if all(qubit in number for qubit in on or ())
            }
            if kept and operation.num_qubits <= len(qubits):
                part.add_instruction(operation, kept, name=name)
    return part


def _choose_qubits(source: QuantumCircuit, target: Target, options: dict[str, Any]) -> tuple[int, ...]:
    """The transpiler's choice, readout errors counted. If it routes through more, a connected part of that."""
    if source.num_qubits == target.num_qubits:
        return tuple(range(source.num_qubits))
    measured = source.measure_all(inplace=False) if "measure" in target else source
    trial = _run(measured, target, range(target.num_qubits), only_route=True, **options)
    used = qubits_in_use(trial) if trial.layout else list(range(source.num_qubits))
    if len(used) == source.num_qubits:
        return tuple(used)
    errors = {
        pair: getattr(properties, "error", None) or 0.0
        for places in target.values()
        for pair, properties in places.items()
        if len(pair or ()) == 2
    }
    chosen = used[:1]
    while len(chosen) < source.num_qubits:
        steps = (
            (error >= 1, new not in used, error, new)
            for pair, error in errors.items()
            for old, new in (pair, pair[::-1])
            if old in chosen and new not in chosen
        )
        if (best := min(steps, default=None)) is None:
            raise ValueError(
                f"no {source.num_qubits} coupled qubits lie around qubit {used[0]}; give qubits="
            )
        chosen.append(best[-1])
    return tuple(chosen)
