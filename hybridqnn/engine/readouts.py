"""What a simulation returns. Each readout ends a program in the Pauli basis, or reads state vectors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor

from ..circuits.paulis import MATRICES, pauli_coefficients
from ..circuits.steps import Factors, Step
from . import amplitudes, memory, pauli_basis
from .autograd import run
from .batch import Batch
from .cones import Segment, finishing_order
from .constants import Constant
from .ops import PHASE
from .pauli_basis import RESULT
from .program import Program
from .tape import Tape

Observable = Sequence[tuple[float, Factors]]
"""Σ coefficient · ⊗ (a·I + b·X + c·Y + d·Z), with (a, b, c, d) the factor on each wire."""

_Z = (0.0, 0.0, 1.0)


class Readout:
    def ending(self, steps: Sequence[Step], tape: Tape) -> Segment:
        """The last ops in the Pauli basis, and the layout that they leave."""
        raise NotImplementedError

    def finish(self, result: Tensor) -> Tensor:
        """The output, from the (rows, entries) result of a program with that ending."""
        return self.arrange(result)

    def n_functionals(self, entries: int) -> int:
        return entries

    def functionals(self, entries: int, like: Tensor) -> Tensor:
        """The rows whose products with such a result make up the output."""
        return torch.eye(entries, dtype=like.dtype, device=like.device)

    def arrange(self, products: Tensor) -> Tensor:
        return products

    def read_vectors(self, vectors: Tensor, n_qubits: int, batch: Batch) -> Tensor:
        """The output, from state vectors as (rows, 2·2^n): all real parts, then all imaginary parts."""
        raise NotImplementedError

    @property
    def n_readings(self) -> int:
        """How many times `read_vectors` goes over the vectors."""
        return 1


@dataclass
class Expectations(Readout):
    """One column for each observable."""

    observables: Sequence[Observable]

    def ending(self, steps: Sequence[Step], tape: Tape) -> Segment:
        terms = [
            (k, (c, 0), dict(factors)) for k, terms in enumerate(self.observables) for c, factors in terms
        ]
        wires = finishing_order({wire for *_, factors in terms for wire in factors} or {0}, steps)
        ops = pauli_basis.sum_of_products(wires, terms, tape, RESULT)
        return Segment(ops, {}, {RESULT: tuple(range(len(self.observables)))})

    @cached_property
    def bases(self) -> list[Basis]:
        """The terms, in groups that one choice of axis for each wire can measure together."""
        bases: list[Basis] = []
        for column, observable in enumerate(self.observables):
            for coefficient, factors in observable:
                axes, eigenvalues = _diagonalised(factors)
                fitting = (
                    b for b in bases if all(b.axes.get(wire, axis) == axis for wire, axis in axes.items())
                )
                if (basis := next(fitting, None)) is None:
                    bases.append(basis := Basis(len(self.observables)))
                basis.axes.update(axes)
                basis.terms.append((column, coefficient, eigenvalues))
        return bases

    def read_vectors(self, vectors: Tensor, n_qubits: int, batch: Batch) -> Tensor:
        parts = [basis.read_vectors(vectors, n_qubits, batch) for basis in self.bases]
        return reduce(torch.add, parts) if parts else vectors[:, :1].expand(-1, len(self.observables)) * 0

    @property
    def n_readings(self) -> int:
        return max(len(self.bases), 1)


class Basis:
    """A Bloch axis for some wires, and the terms that are diagonal along those axes."""

    def __init__(self, n_columns: int) -> None:
        self.n_columns = n_columns
        self.axes: dict[int, tuple[float, ...]] = {}
        self.terms: list[tuple[int, float, dict[int, tuple[float, float]]]] = []
        self._tables: tuple[Program | None, Constant, Constant, Constant] | None = None

    def read_vectors(self, vectors: Tensor, n_qubits: int, batch: Batch) -> Tensor:
        self._tables = turn, left, right, columns = self._tables or self._tabulate(n_qubits)
        if turn:
            vectors = run(turn, None, batch.weight.detach(), vectors, batch.rows)
        # Each term's 2^n eigenvalues are an outer product of two halves, so no table of that size is needed.
        halves = (vectors * vectors).unflatten(1, (2 * 2 ** (n_qubits // 2), -1)) @ right.like(vectors)
        return (halves * left.like(vectors)).sum(1) @ columns.like(vectors)

    def _tabulate(self, n: int) -> tuple[Program | None, Constant, Constant, Constant]:
        ops = [
            amplitudes.from_matrix((wire,), turn_to_z(axis)) for wire, axis in self.axes.items() if axis != _Z
        ]
        layout = amplitudes.dense_layout(range(n))
        left, right = (
            np.transpose(
                [
                    reduce(np.kron, np.array([values.get(a, (1.0, 1.0)) for a in half]))
                    for *_, values in self.terms
                ]
            )
            for half in ((PHASE, *range(n // 2)), range(n // 2, n))
        )
        columns = np.zeros((len(self.terms), self.n_columns))
        for row, (column, coefficient, _) in enumerate(self.terms):
            columns[row, column] = coefficient
        return (
            Program(ops, Tape(), layout, layout) if ops else None,
            Constant(left),
            Constant(right),
            Constant(columns),
        )


def turn_to_z(axis: tuple[float, ...]) -> np.ndarray:
    """The unitary that takes the +1 eigenstate of axis·σ to |0>."""
    return np.linalg.eigh(np.tensordot(axis, MATRICES[1:], 1))[1][:, ::-1].conj().T


def _diagonalised(factors: Factors) -> tuple[dict[int, tuple[float, ...]], dict[int, tuple[float, float]]]:
    axes, eigenvalues = {}, {}
    for wire, (offset, *vector) in factors:
        length = float(np.copysign(np.linalg.norm(vector), max(vector, key=abs)))
        eigenvalues[wire] = offset + length, offset - length
        if length:
            axes[wire] = tuple(component / length for component in vector)
    return axes, eigenvalues


@dataclass
class Outcomes(Readout):
    """The probability of each bit string on `wires`."""

    wires: tuple[int, ...]

    def ending(self, steps: Sequence[Step], tape: Tape) -> Segment:
        return Segment(list(map(pauli_basis.to_outcomes, self.wires)), {}, dict.fromkeys(self.wires, (0, 1)))

    def read_vectors(self, vectors: Tensor, n_qubits: int, batch: Batch) -> Tensor:
        real, imaginary = vectors.chunk(2, 1)
        return _by_wires(real * real + imaginary * imaginary, self.wires, n_qubits).sum(2)


@dataclass
class Matrix(Readout):
    """The complex density matrix on `wires`."""

    wires: tuple[int, ...]

    def ending(self, steps: Sequence[Step], tape: Tape) -> Segment:
        return Segment(pauli_basis.to_complex(self.wires), {}, pauli_basis.complex_layout(self.wires))

    def arrange(self, products: Tensor) -> Tensor:
        side = 2 ** len(self.wires)
        # Not an ordinary view: torch.compile cannot take a complex tensor whose real base has another shape.
        return torch.view_as_complex(
            torch.ops.aten._unsafe_view(products.contiguous(), (len(products), side, side, 2))
        )

    def read_vectors(self, vectors: Tensor, n_qubits: int, batch: Batch) -> Tensor:
        memory.require(batch.rows * 4 ** len(self.wires) * 2 * vectors.element_size(), "the density matrix")
        kets = _by_wires(torch.complex(*vectors.chunk(2, 1)), self.wires, n_qubits)
        return kets @ kets.mH


@dataclass
class RealMatrix(Readout):
    """Re ρ + Im ρ on `wires`, flat. With `classical` wires, its diagonal block for each bit string on those."""

    wires: tuple[int, ...]
    classical: tuple[int, ...] = ()

    def ending(self, steps: Sequence[Step], tape: Tape) -> Segment:
        ops, _, blocks = Outcomes(self.classical).ending(steps, tape)
        return Segment(
            ops + pauli_basis.to_dense(self.wires), {}, {**blocks, **pauli_basis.dense_layout(self.wires)}
        )


@dataclass
class DenseExpectations(Readout):
    """One column for each operator on many wires: a matrix, or a ket for its projector."""

    wires: tuple[int, ...]
    operators: Sequence[np.ndarray]

    @cached_property
    def _coefficients(self) -> Constant:
        matrices = (np.outer(each, each.conj()) if each.ndim == 1 else each for each in self.operators)
        return Constant(np.array([pauli_coefficients(matrix).ravel() / len(matrix) for matrix in matrices]))

    @cached_property
    def _constants(self) -> list[Constant]:
        return list(map(Constant, self.operators))

    def ending(self, steps: Sequence[Step], tape: Tape) -> Segment:
        return Segment([], {}, dict.fromkeys(self.wires, (0, 1, 2, 3)))

    def finish(self, result: Tensor) -> Tensor:
        return result @ self._coefficients.like(result).T

    def n_functionals(self, entries: int) -> int:
        return len(self.operators)

    def functionals(self, entries: int, like: Tensor) -> Tensor:
        return self._coefficients.like(like)

    def read_vectors(self, vectors: Tensor, n_qubits: int, batch: Batch) -> Tensor:
        kets = _by_wires(torch.complex(*vectors.chunk(2, 1)), self.wires, n_qubits)

        def expectation(operator: Tensor) -> Tensor:
            left, right = (
                (operator.conj()[None] @ kets,) * 2 if operator.ndim == 1 else (kets, operator @ kets)
            )
            return (left.conj() * right).real.sum((1, 2))

        return torch.stack([expectation(each.like(kets)) for each in self._constants], 1)


def _by_wires(values: Tensor, wires: tuple[int, ...], n_qubits: int) -> Tensor:
    """(rows, 2^n) as (rows, bits of `wires`, bits of the others)."""
    order = [*wires, *(wire for wire in range(n_qubits) if wire not in wires)]
    spread = values.unflatten(1, (2,) * n_qubits).permute(0, *(1 + wire for wire in order))
    return spread.reshape(len(values), 2 ** len(wires), 2 ** (n_qubits - len(wires)))
