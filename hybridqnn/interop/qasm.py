"""OpenQASM 2 and 3, through Qiskit's readers and writers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, takewhile
from typing import TYPE_CHECKING, Any

from ..circuits import limits
from ..circuits.circuit import Circuit
from ..layers.base import Layer
from .extras import qiskits_own_unitary, require
from .gate_counts import check_program
from .qiskit_export import to_qiskit
from .qiskit_import import read_circuit

if TYPE_CHECKING:
    from qiskit import QuantumCircuit

_COMMENT = re.compile(r"//[^\n]*|/\*.*?(\*/|\Z)", re.DOTALL)


def from_qasm(
    text: str, inputs: Any = None, weights: Any = None, *, barriers_end_layers: bool = False
) -> Circuit:
    """An OpenQASM 2 or 3 program as a circuit, its qubits in the order declared.

    The `input` variables of version 3 become weights in the order declared, except those that `inputs` names.
    "x" also names `_x_0_`, `_x_1_` and so on, which is how Qiskit writes a vector. See `from_qiskit`.
    """
    if not isinstance(text, str) or ";" not in (code := _COMMENT.sub(" ", text)):
        raise ValueError(
            f"from_qasm takes a program's text, such as Path(file).read_text(), got {text!r:.80}"
        )
    qiskit = require("qiskit", "qiskit")
    # Qiskit would first make each bit of a register and each control, however many.
    for digits in re.findall(r"(?:\[\s*(?=\d+\s*\])|\$|\b(?:neg)?ctrl\s*\(\s*(?=\d+\s*\)))(\d+)", code):
        limits.QUBITS.check(int(digits[:99]))
    text = text.removeprefix("\ufeff")
    if re.search(r'\bOPENQASM\s+2|\binclude\s+"qelib1.inc"', code):
        source, names = _read_version_2(text, own_gates=re.findall(r"\bgate\s+(\w+)", code)), list[str]()
    else:
        source, names = _read_version_3(text)
    if not source.num_qubits:
        raise ValueError("the OpenQASM program declares no qubits")
    try:
        return read_circuit(source, names, inputs, weights, barriers_end_layers)
    except (qiskit.QiskitError, RecursionError) as error:  # a gate's body is worked out only when it is used
        raise ValueError(f"a gate that the OpenQASM program defines cannot be run: {error}") from None


def _read_version_2(text: str, own_gates: list[str]) -> QuantumCircuit:
    from qiskit import qasm2

    # Qiskit writes more gates than qelib1.inc defines. A program's own definition of such a name must win.
    known = [each for each in qasm2.LEGACY_CUSTOM_INSTRUCTIONS if each.name not in own_gates]
    with _reading(2):
        return qasm2.loads(
            text, include_path=(), custom_instructions=known, custom_classical=qasm2.LEGACY_CUSTOM_CLASSICAL
        )


def _read_version_3(text: str) -> tuple[QuantumCircuit, list[str]]:
    importer, openqasm3 = require("qiskit_qasm3_import", "qiskit"), require("openqasm3", "qiskit")
    with _reading(3):
        program = openqasm3.parse(text)
    check_program(program)
    _join_controls(program.statements)
    with _reading(3):
        source = importer.convert(program)
    declarations = (each for each in program.statements if isinstance(each, openqasm3.ast.IODeclaration))
    return source, [each.identifier.name for each in declarations]


def _join_controls(statements: list[Any]) -> None:
    """`ctrl @ ctrl @` becomes `ctrl(2) @`. Qiskit would control the parts of the parts: 9 times the gates each."""
    from openqasm3 import ast

    def is_control(each: Any) -> bool:
        return each.modifier.name.endswith("ctrl") and isinstance(each.argument, ast.IntegerLiteral | None)

    for gate in statements:
        if isinstance(gate, ast.QuantumGateDefinition):
            _join_controls(gate.body)
        controls = list(takewhile(is_control, getattr(gate, "modifiers", ())))
        counts = [getattr(each.argument, "value", 1) for each in controls]
        if len(controls) > 1 and sum(counts) <= len(gate.qubits):
            kinds = [
                each.modifier for each, count in zip(controls, counts, strict=True) for _ in range(count)
            ]
            qubits: dict[Any, list[Any]] = {}
            for kind, qubit in zip(kinds, gate.qubits, strict=False):
                qubits.setdefault(kind, []).append(qubit)
            gate.qubits[: len(kinds)] = chain(*qubits.values())
            gate.modifiers[: len(controls)] = (
                ast.QuantumGateModifier(kind, ast.IntegerLiteral(len(on))) for kind, on in qubits.items()
            )


@contextmanager
def _reading(version: int) -> Iterator[None]:
    """Besides their own errors, Qiskit's readers let through whatever a bad index or angle raises."""
    try:
        yield
    except Exception as error:
        # The syntax error of version 3 is often empty, and keeps the place in its cause.
        causes = error.__cause__.args if error.__cause__ else ()
        token = getattr(causes[0], "offendingToken", None) if causes else None
        fault = (
            f"line {token.line} has an unexpected {token.text!r}"
            if token
            else getattr(error, "message", error)
        )
        raise ValueError(f"Qiskit cannot read this as OpenQASM {version}: {fault}") from None


@qiskits_own_unitary()
def to_qasm(circuit: Circuit | Layer, x: Any = None, weight: Any = None, *, version: int = 3) -> str:
    """`to_qiskit`'s circuit as OpenQASM. Symbols that get no values need version 3."""
    if version not in (2, 3):
        raise ValueError(f"version must be 2 or 3, got {version!r}")
    exported = to_qiskit(circuit, x, weight)
    if "kraus" in exported.count_ops():
        raise ValueError("OpenQASM has no channels; export layer.noiseless()")
    if version == 2 and exported.num_parameters:
        raise ValueError("OpenQASM 2 has no free parameters; give values as x= and weight=, or use version=3")
    return require(f"qiskit.qasm{version}", "qiskit").dumps(exported)
