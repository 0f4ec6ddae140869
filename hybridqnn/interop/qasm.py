"""OpenQASM 2 and 3, through Qiskit's readers and writers."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

from ..circuits.circuit import Circuit
from ..layers.base import Layer
from .extras import qiskits_own_unitary, require
from .qiskit_export import to_qiskit
from .qiskit_import import read_circuit

if TYPE_CHECKING:
    from qiskit import QuantumCircuit


def from_qasm(
    text: str, inputs: Any = None, weights: Any = None, *, barriers_end_layers: bool = False
) -> Circuit:
    """An OpenQASM 2 or 3 program as a circuit, its qubits in the order declared.

    The `input` variables of version 3 become weights in the order declared, except those that `inputs` names.
    "x" also names `_x_0_`, `_x_1_` and so on, which is how Qiskit writes a vector. See `from_qiskit`.
    """
    if not isinstance(text, str) or ";" not in text:
        raise ValueError(
            f"from_qasm takes a program's text, such as Path(file).read_text(), got {text!r:.80}"
        )
    text = text.removeprefix("\ufeff")
    is_version_2 = re.search(r'^\s*(OPENQASM\s+2|include\s+"qelib1.inc")', text, re.MULTILINE)
    source, names = (_read_version_2(text), []) if is_version_2 else _read_version_3(text)
    return read_circuit(source, names, inputs, weights, barriers_end_layers)


def _read_version_2(text: str) -> QuantumCircuit:
    qasm2 = require("qiskit.qasm2", "qiskit")
    # Qiskit writes more gates than qelib1.inc defines. A program's own definition of such a name must win.
    own = set(re.findall(r"\bgate\s+(\w+)", re.sub(r"//.*", "", text)))
    known = [each for each in qasm2.LEGACY_CUSTOM_INSTRUCTIONS if each.name not in own]
    try:
        return qasm2.loads(
            text, include_path=(), custom_instructions=known, custom_classical=qasm2.LEGACY_CUSTOM_CLASSICAL
        )
    except qasm2.QASM2Error as error:
        raise ValueError(f"the text is not valid OpenQASM 2: {error.message}") from None


def _read_version_3(text: str) -> tuple[QuantumCircuit, list[str]]:
    importer, openqasm3 = require("qiskit_qasm3_import", "qiskit"), require("openqasm3", "qiskit")
    try:
        program = openqasm3.parse(text)
    except openqasm3.parser.QASM3ParsingError as error:
        raise ValueError(f"the text is not valid OpenQASM 3: {_syntax_fault(error)}") from None
    try:
        source = importer.convert(program)
    except importer.ConversionError as error:
        raise ValueError(f"Qiskit cannot read this OpenQASM 3 program, at line and column {error}") from None
    declarations = (each for each in program.statements if isinstance(each, openqasm3.ast.IODeclaration))
    return source, [each.identifier.name for each in declarations]


def _syntax_fault(error: Exception) -> str:
    """The parser's error is often empty, and keeps the place in its cause."""
    causes = error.__cause__.args if error.__cause__ else ()
    token = getattr(causes[0], "offendingToken", None) if causes else None
    return f"line {token.line} has an unexpected {token.text!r}" if token else str(error)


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
