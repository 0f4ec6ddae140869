"""The generators of a circuit, seen from its start: each one conjugated by the fixed gates before it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..circuits.circuit import Circuit
from ..circuits.instructions import GateOp, Instruction
from ..circuits.paulis import PauliSum
from ..circuits.steps import Evolution, Operators, Rotation, Step, is_unitary
from ..circuits.symbols import Call, Expression, Scalar, symbols_in
from .pauli_terms import Terms, check_size


class _Factor(NamedTuple):
    """exp(-i · angle · generator)."""

    angle: Expression
    generator: PauliSum


def circuit_generators(circuit: Circuit) -> tuple[Terms, bool]:
    """The generators, and whether gates that depend on the input come before them all.

    Gates that share a weight and commute into one place make one generator. Data gates count as generators
    where they cannot be moved to either end, so that the algebra holds for every input.
    """
    amplitudes = (circuit.encoding and circuit.encoding.amplitudes) or ()
    if any(symbol.kind == "weight" for value in amplitudes for symbol in symbols_in(value)):
        raise ValueError("the Lie algebra is undefined, since a weight in amplitude_encode has no generator")
    parts = [part for op in circuit.instructions for part in _parts(op)]
    angles = [part.angle for part in parts if isinstance(part, _Factor)]
    terms = _from_start(parts, circuit.n_qubits)
    is_data = [all(symbol.kind == "input" for symbol in symbols_in(angle)) for angle in angles]
    whole = _without_leading(terms, is_data, 1)
    return _merged(_without_leading(whole, is_data, -1), angles), len(whole.owners) < len(terms.owners)


def _parts(op: Instruction) -> Iterator[_Factor | Step]:
    """The instruction as factors with a symbolic angle, and steps with none."""
    if isinstance(op, GateOp) and isinstance(op.operator, PauliSum):
        shares, constant = _linear(op.parameters[0])
        yield from (_Factor(angle, share * op.operator) for angle, share in shares.items())
        yield from GateOp(op.name, op.wires, (constant,), op.operator).steps() if constant else ()
        return
    for step in op.steps():
        if not isinstance(op, GateOp) or not is_unitary(step):
            raise ValueError(
                f"the Lie algebra is undefined, since {op} on wires {list(op.wires)} is not unitary; "
                "layer.noiseless() drops the channels"
            )
        if isinstance(step, Rotation):
            shares, constant = _linear(step.angle)
            yield from (_Factor(angle, share / 2 * _string(step)) for angle, share in shares.items())
            yield from [step._replace(angle=constant)] if constant else ()
        else:
            yield step


def _linear(value: Scalar) -> tuple[dict[Expression, float], float]:
    """The value as Σ share · expression + constant, where no expression is a sum or a multiple."""
    if not isinstance(value, Expression):
        return {}, value
    parts = [_linear(operand) for operand in value.operands] if isinstance(value, Call) else []
    if isinstance(value, Call) and value.name == "add":
        total: dict[Expression, float] = defaultdict(float)
        for expression, share in (item for shares, _ in parts for item in shares.items()):
            total[expression] += share
        return {key: share for key, share in total.items() if share}, sum(part[1] for part in parts)
    if isinstance(value, Call) and value.name == "multiply" and not (parts[0][0] and parts[1][0]):
        (_, factor), (shares, constant) = sorted(parts, key=lambda part: len(part[0]))
        return {key: factor * share for key, share in shares.items() if factor}, factor * constant
    return {value: 1.0}, 0.0


def _string(rotation: Rotation) -> PauliSum:
    return PauliSum.from_terms([(tuple(sorted(zip(rotation.wires, rotation.letters, strict=True))), 1.0)])


def _from_start(parts: list[_Factor | Step], n_qubits: int) -> Terms:
    """Factor k's generator as sum k. Going backwards, each fixed gate conjugates all that come after it."""
    own = Terms.of([part.generator for part in parts if isinstance(part, _Factor)], n_qubits)
    terms, count = own.take(np.arange(0)), sum(isinstance(part, _Factor) for part in parts)
    joined = count
    for part in reversed(parts):
        if isinstance(part, _Factor):
            count -= 1
            continue
        terms, joined = Terms.join([own.take((own.owners >= count) & (own.owners < joined)), terms]), count
        if isinstance(part, Rotation):
            terms = terms.rotated(Terms.of([_string(part)], n_qubits).letters[0], float(part.angle))
            check_size(terms.letters.size, "the generators")
        elif isinstance(part, Evolution):
            phases = np.exp(-1j * float(part.angle) * part.energies)
            terms = terms.conjugated((part.basis * phases) @ part.basis.conj().T, part.wires)
        elif isinstance(part, Operators):
            terms = terms.conjugated(part.matrices[0], part.wires)
    return Terms.join([own.take(own.owners < joined), terms])


def _without_leading(terms: Terms, is_data: list[bool], order: int) -> Terms:
    """Without the data gates that commute to the circuit's start, or with `order` -1 to its end."""
    for k in np.flatnonzero(is_data)[::order]:
        own = terms.owners == k
        if own.any() and terms.take(order * terms.owners < order * k).commutes_with(terms.take(own)):
            terms = terms.take(~own)
    return terms


def _merged(terms: Terms, angles: list[Expression]) -> Terms:
    """Add each factor to the last one with its angle, if it commutes with that one and with all between."""
    last: dict[Expression, int] = {}
    for k in np.unique(terms.owners).tolist():
        first, own = last.setdefault(angles[k], k), terms.owners == k
        if first < k and terms.take((terms.owners >= first) & (terms.owners < k)).commutes_with(
            terms.take(own)
        ):
            terms.owners[own] = first
        else:
            last[angles[k]] = k
    return terms.collected()
