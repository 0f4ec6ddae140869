"""Counts gates without writing their definitions out, since sixty lines that each double the last are 2^60.

An empty definition counts as one gate: it takes as long to write out.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from ..circuits import limits

if TYPE_CHECKING:
    from openqasm3.ast import Program
    from qiskit import QuantumCircuit

_NOT_WRITTEN_OUT = ("unitary", "PauliEvolution", "hamiltonian", "kraus", "quantum_channel", "u0")
"""What the reader takes without asking for a definition, which Qiskit would first have to work out."""


def check_circuit(source: QuantumCircuit) -> None:
    """Refuse a Qiskit circuit that is past the limit. Each definition is visited once."""
    from qiskit.circuit import AnnotatedOperation

    known: dict[Any, tuple[int, Any]] = {}  # with the operation, so that its id is not used again

    def in_circuit(circuit: QuantumCircuit) -> int:
        count = 0
        for each in circuit.data:
            if each.is_standard_gate():
                count += 1
            elif not (each.is_directive() or each.name == "measure"):
                count += in_operation(each.operation)
        return count

    def in_operation(operation: Any) -> int:
        if isinstance(operation, AnnotatedOperation):
            powers = (getattr(each, "power", 1) for each in operation.modifiers)
            repeats = math.prod(abs(power) for power in powers if isinstance(power, int))
            return max(repeats, 1) * in_operation(operation.base_op)
        if operation.name in _NOT_WRITTEN_OUT:
            return 1
        # Each use of an OpenQASM 2 gate is a new object, but all have the same bytecode.
        key = getattr(operation, "_bytecode", None) or id(operation)
        if key not in known:
            definition = getattr(operation, "definition", None)
            known[key] = 1 if definition is None else max(in_circuit(definition), 1), operation
        return known[key][0]

    limits.OPERATIONS.check(in_circuit(source))


def check_program(program: Program) -> None:
    """The same for OpenQASM 3, where Qiskit writes each definition out as it reads, used or not."""
    from openqasm3 import ast

    sizes, widths = dict[str, int](), dict[str, int]()

    def in_statements(statements: list[Any], widths: dict[str, int]) -> int:
        count = 0
        for gate in (each for each in statements if isinstance(each, ast.QuantumGate)):
            registers = (widths.get(each.name, 1) for each in gate.qubits if isinstance(each, ast.Identifier))
            count += sizes.get(gate.name.name, 1) * max(registers, default=1)
        return limits.OPERATIONS.check(count)

    for each in program.statements:
        if isinstance(each, ast.QubitDeclaration) and isinstance(each.size, ast.IntegerLiteral):
            widths[each.qubit.name] = each.size.value
        elif isinstance(each, ast.QuantumGateDefinition):
            sizes[each.name.name] = max(in_statements(each.body, {}), 1)
    in_statements(program.statements, widths)
