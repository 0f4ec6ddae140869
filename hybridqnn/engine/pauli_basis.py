"""Steps as ops on a density matrix in the Pauli basis: the 4^n real numbers Tr(ρP)."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import product

import numpy as np

from ..circuits.paulis import MATRICES, multiply_strings, string_matrix
from ..circuits.states import BLOCH
from ..circuits.steps import Operators, Rotation, Scaling, Step, Transfer
from .ops import ABSENT, Entry, Letters, Op, complex_entries
from .program import Layout
from .tape import ONE, Tape, Value

IMAGINARY, RESULT, LINK = -2, -3, -4
"""Helper axes: the two parts of a complex matrix, the column of the output, and the term of a wide channel."""

TRACE = (1.0, 0.0, 0.0, 0.0)
_KEEP = (1.0, 1.0, 1.0, 1.0)
_ADD_PARTS = Op.of((IMAGINARY,), [(((0,), (part,)), ONE) for part in (0, 1)])

Term = tuple[int, Value, Mapping[int, tuple[float, ...]]]
"""The letter that a product adds to, its coefficient, and its factor on each wire."""


def prepare(wire: int, label: str) -> Op:
    return Op.of((wire,), ((((letter,), ABSENT), (value, 0)) for letter, value in enumerate(BLOCH[label])))


def lower(step: Step, tape: Tape, needed: Layout) -> list[Op]:
    """The ops of a narrow step, or of a `Scaling` on any number of wires, of which only `needed` ones count."""
    if isinstance(step, Rotation):
        angle = tape.value(step.angle)
        factors = ONE, tape.apply("cos", angle), tape.apply("sin", angle)
        entries = (
            (entry, (sign * factors[k][0], factors[k][1])) for entry, sign, k in _rotation(step.letters)
        )
        return [Op.of(step.wires, entries)]
    if isinstance(step, Transfer):
        values = ((i, j, value) for i, row in enumerate(step.matrix) for j, value in enumerate(row) if value)
        return [Op.of(step.wires, ((((i,), (j,)), tape.value(value)) for i, j, value in values))]
    if isinstance(step, Operators):
        return [_transfer_matrix(step.matrices.tobytes(), len(step.wires))._replace(axes=step.wires)]
    assert isinstance(step, Scaling)
    wires = tuple(wire for wire in step.wires if needed.get(wire, ABSENT) != ABSENT)
    terms: list[Term] = [(0, tape.value(p), dict(factors)) for p, factors in step.terms]
    if len(wires) > 2:
        rest = tape.dot([(ONE, ONE), *((p, (-1.0, 0)) for _, p, _ in terms)])
        return sum_of_products(wires, [(0, rest, {}), *terms], tape, LINK)
    scaled = []
    for index in product(*(needed[wire] for wire in wires)):
        changes = [
            math.prod(f.get(w, _KEEP)[a] for w, a in zip(wires, index, strict=True)) - 1 for *_, f in terms
        ]
        pairs = [(p, (change, 0)) for (_, p, _), change in zip(terms, changes, strict=True)]
        scaled.append(((index, index), tape.dot([(ONE, ONE), *pairs])))
    return [Op.of(wires, scaled)]


def sum_of_products(wires: Sequence[int], terms: Iterable[Term], tape: Tape, helper: int) -> list[Op]:
    """Σ coefficient · ⊗ factor, as a chain of ops that take `wires` in turn, however many those are.

    On `RESULT` the factors are row vectors that use their wire up; on `LINK` they are diagonal matrices. The
    helper axis carries the finished sums, and the distinct beginnings of the terms that are still open.
    """
    neutral = TRACE if helper == RESULT else _KEEP
    pending = []
    for letter, coefficient, factors in terms:
        last = max((k for k, wire in enumerate(wires) if wire in factors), default=0)
        pending.append((0, last, letter, coefficient, factors))
    n_sums = 1 + max((term[2] for term in pending), default=0)
    ops, finished = [], set[int]()
    for k, wire in enumerate(wires):
        edges: dict[tuple[int, int, tuple[float, ...]], list[Value]] = defaultdict(list)
        edges.update({(letter, letter, neutral): [ONE] for letter in sorted(finished)})
        beginnings: dict[Hashable, int] = {}
        still_pending = []
        for before, last, letter, coefficient, factors in pending:
            factor = factors.get(wire, neutral)
            if k == last:
                edges[letter, before, factor].append(coefficient)
                finished.add(letter)
            else:
                after = beginnings.setdefault((before, factor), n_sums + len(beginnings))
                edges[after, before, factor] = [ONE]
                still_pending.append((after, last, letter, coefficient, factors))
        pending = still_pending
        sums: dict[Entry, list[tuple[Value, Value]]] = defaultdict(list)
        for (after, before, factor), values in edges.items():
            for a in np.flatnonzero(factor).tolist():
                entry = (after, 0 if helper == RESULT else a), (before, a)
                sums[entry] += [(value, (factor[a], 0)) for value in values]
        ops.append(Op.of((helper, wire), ((entry, tape.dot(pairs)) for entry, pairs in sums.items())))
    return ops


def to_outcomes(wire: int) -> Op:
    """From the Pauli basis to the probabilities of 0 and 1."""
    entries = ((((bit,), (a,)), (-0.5 if bit and a else 0.5, 0)) for bit in (0, 1) for a in (0, 3))
    return Op.of((wire,), entries)


def column(wire: int) -> int:
    """The axis for a wire's bit in the column index of a matrix. The wire's own axis is the row bit."""
    return (1 << 30) + wire  # after every row bit: states between passes are laid out in order of axis


def complex_layout(wires: Sequence[int]) -> dict[int, Letters]:
    """A complex matrix on these wires, as `torch.view_as_real` has it."""
    return dense_layout(wires) | {IMAGINARY: (0, 1)}


def to_complex(wires: Sequence[int]) -> list[Op]:
    return [_basis_change(False)._replace(axes=(wire, column(wire), IMAGINARY)) for wire in wires]


def from_complex(wires: Sequence[int]) -> list[Op]:
    """Keeps the real part of each coefficient, and so reads the Hermitian part of the matrix."""
    changes = [_basis_change(True)._replace(axes=(wire, column(wire), IMAGINARY)) for wire in wires]
    return [*changes, Op.relabel(IMAGINARY, ABSENT, (0, 1))]


def dense_layout(wires: Sequence[int]) -> dict[int, Letters]:
    """A real matrix on these wires, such as the real form Re ρ + Im ρ."""
    return dict.fromkeys([*wires, *map(column, wires)], (0, 1))


def to_dense(wires: Sequence[int]) -> list[Op]:
    return [*to_complex(wires), _ADD_PARTS]


def from_dense(wires: Sequence[int]) -> list[Op]:
    """ρ is the Hermitian part of (1 + i) times its real form."""
    return [_ADD_PARTS.transpose(), *from_complex(wires)]


@cache
def _basis_change(back: bool) -> Op:
    """ρ = Σ c_P P/2 on one wire, or c_P = Tr(Pρ)."""
    entries = []
    for letter, row, col in np.argwhere(MATRICES).tolist():
        value = complex(MATRICES[letter, row, col])
        entry, value = (((letter, 0), (col, row)), value) if back else (((row, col), (letter, 0)), value / 2)
        entries += complex_entries(entry, (value.real, 0), (value.imag, 0))
    return Op.of((0, 1, 2), entries)


@cache
def _rotation(letters: Letters) -> list[tuple[Entry, float, int]]:
    """Each entry, its sign, and which of 1, cos, sin it is. Q stays, or turns into cos·Q - i·sin·PQ."""
    entries: list[tuple[Entry, float, int]] = []
    for index in product(range(4), repeat=len(letters)):
        phase, _ = multiply_strings(
            tuple(enumerate(letters)), tuple(item for item in enumerate(index) if item[1])
        )
        entries.append(((index, index), 1.0, 1 if phase.imag else 0))
        if phase.imag:
            entries.append(
                ((tuple(a ^ b for a, b in zip(letters, index, strict=True)), index), phase.imag, 2)
            )
    return entries


@lru_cache(maxsize=1024)
def _transfer_matrix(operators: bytes, k: int) -> Op:
    """Tr(P Σ K Q K†) / d for all Pauli strings P and Q."""
    kraus = np.frombuffer(operators, np.complex128).reshape(-1, 1, 2**k, 2**k)
    indices = list(product(range(4), repeat=k))
    strings = np.array([string_matrix(index) for index in indices])
    images = (kraus @ strings @ kraus.conj().swapaxes(-1, -2)).sum(0)
    matrix = np.einsum("pij,qji->pq", strings, images).real / 2**k
    # Exact zeros and ones make the sparsity and the light cones visible.
    matrix = np.where(np.abs(matrix - matrix.round()) < 2e-15, matrix.round(), matrix)
    entries = (((indices[p], indices[q]), (matrix[p, q].item(), 0)) for p, q in np.argwhere(matrix).tolist())
    return Op.of(tuple(range(k)), entries)
