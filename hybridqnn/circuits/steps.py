"""The elementary steps to which every gate and channel reduces. The engine knows only these."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .symbols import Scalar

Factors = tuple[tuple[int, tuple[float, ...]], ...]
"""A tensor product over wires, as pairs (wire, the four numbers that belong to I, X, Y and Z)."""


class Rotation(NamedTuple):
    """exp(-i·angle·P/2) for the Pauli string P with `letters` (1, 2, 3 for X, Y, Z) on `wires`."""

    wires: tuple[int, ...]
    letters: tuple[int, ...]
    angle: Scalar


class Operators(NamedTuple):
    """ρ → Σ K ρ K† for constant `matrices` with shape (count, d, d). A unitary is a count of one."""

    wires: tuple[int, ...]
    matrices: np.ndarray


class Evolution(NamedTuple):
    """exp(-i·angle·H) for H = basis · diag(energies) · basis†."""

    wires: tuple[int, ...]
    basis: np.ndarray
    energies: np.ndarray
    angle: Scalar


class Transfer(NamedTuple):
    """A one-wire channel as the 4×4 matrix that acts on the expectation values of I, X, Y and Z."""

    wires: tuple[int, ...]
    matrix: Sequence[Sequence[Scalar]]


class Scaling(NamedTuple):
    """A channel that is diagonal in the Pauli basis: with each term's probability ⊗ diag(factor), else nothing."""

    wires: tuple[int, ...]
    terms: Sequence[tuple[Scalar, Factors]]


Step = Rotation | Operators | Evolution | Transfer | Scaling


def is_unitary(step: Step) -> bool:
    return isinstance(step, Rotation | Evolution) or (isinstance(step, Operators) and len(step.matrices) == 1)


def does_nothing(step: Step) -> bool:
    """Whether it is a channel of strength 0, which should not cost a circuit its state vector."""
    if isinstance(step, Transfer):
        return all(value == (i == j) for i, row in enumerate(step.matrix) for j, value in enumerate(row))
    return isinstance(step, Scaling) and all(p == 0 for p, _ in step.terms)
