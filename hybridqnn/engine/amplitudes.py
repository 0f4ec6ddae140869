"""Unitary steps as ops on a state vector: the real and imaginary parts of 2^n amplitudes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import product

import numpy as np

from ..circuits.paulis import string_matrix
from ..circuits.states import KETS
from ..circuits.steps import Operators, Rotation, Step
from .ops import PHASE, Entry, Letters, Op, complex_entries
from .program import Layout
from .tape import Tape, Value


def prepare(wire: int, label: str) -> Op:
    return from_matrix((wire,), np.outer(KETS[label], [1, 0]))


def lower(step: Step, tape: Tape, needed: Layout) -> list[Op]:
    if isinstance(step, Operators):
        return [from_matrix(step.wires, step.matrices[0])]
    assert isinstance(step, Rotation)
    scale, register = tape.value(step.angle)
    factors = tape.apply("cos", (scale / 2, register)), tape.apply("sin", (scale / 2, register))
    entries = ((entry, (sign * factors[k][0], factors[k][1])) for entry, sign, k in _rotation(step.letters))
    return [Op.of((*step.wires, PHASE), entries)]


def from_matrix(wires: tuple[int, ...], matrix: np.ndarray) -> Op:
    return _constant_op(matrix.astype(np.complex128).tobytes(), len(wires))._replace(axes=(*wires, PHASE))


def dense_layout(wires: Sequence[int]) -> dict[int, Letters]:
    """A vector on these wires: all real parts, then all imaginary parts."""
    return dict.fromkeys([PHASE, *wires], (0, 1))


def to_dense(wires: Sequence[int]) -> list[Op]:
    return []


from_dense = to_dense


@lru_cache(maxsize=1024)
def _constant_op(matrix: bytes, k: int) -> Op:
    return Op.of(tuple(range(k + 1)), _entries(np.frombuffer(matrix, np.complex128).reshape(2**k, 2**k), k))


@cache
def _rotation(letters: Letters) -> list[tuple[Entry, float, int]]:
    """Each entry of cos·I - i·sin·P, its sign, and which of the two it is. They never share a real entry."""
    parts = np.eye(2 ** len(letters)), -1j * string_matrix(letters)
    return [
        (entry, sign, k)
        for k, part in enumerate(parts)
        for entry, (sign, _) in _entries(part, len(letters))
        if sign
    ]


def _entries(matrix: np.ndarray, k: int) -> list[tuple[Entry, Value]]:
    bits, entries = list(product((0, 1), repeat=k)), []
    for i, j in np.argwhere(matrix).tolist():
        value = complex(matrix[i, j])
        entries += complex_entries((bits[i], bits[j]), (value.real, 0), (value.imag, 0))
    return entries
