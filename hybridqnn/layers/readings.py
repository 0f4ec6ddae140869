"""Measurements as a device makes them: turn wires to the Z basis, read their bits, and give the bits a value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..circuits.measurements import Hermitian, Measurement, Probabilities, Projector, width
from ..circuits.paulis import PauliSum, pauli_coefficients
from ..circuits.states import BLOCH
from ..engine.readouts import turn_to_z

MAX_KET_WIRES = 10
"""The widest ket that is completed to a basis, which takes a matrix of 4^k entries."""

_ROUNDING = 1e-12

Axis = tuple[float, ...]
_X, _Y, _Z = (tuple(row) for row in np.eye(3).tolist())


@dataclass(frozen=True)
class Turn:
    """A change of basis before `wires` are read. On one wire, bit 0 stands for +1 along the Bloch `axis`."""

    wires: tuple[int, ...]
    axis: Axis = ()
    entries: bytes = field(default=b"", repr=False)  # of a joint unitary, in a form that compares and hashes

    @property
    def is_needed(self) -> bool:
        return self.axis != _Z

    @property
    def matrix(self) -> np.ndarray:
        if self.axis:
            return turn_to_z(self.axis)
        return np.frombuffer(self.entries, np.complex128).reshape(2 * (2 ** len(self.wires),))


class Product(NamedTuple):
    """A Pauli string or a labelled projector: adds coefficient · Π values[wire][bit] to a column."""

    column: int
    turns: tuple[Turn, ...]
    values: dict[int, tuple[float, float]]
    coefficient: float = 1.0


class Table(NamedTuple):
    """Gives each bit string on the turns' wires one of `values`, or with None a column of its own."""

    column: int
    turns: tuple[Turn, ...]
    values: np.ndarray | None


Reading = Product | Table


def wires_of(readings: Iterable[Reading]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(wire for each in readings for turn in each.turns for wire in turn.wires))


def is_wide_ket(measurement: Measurement) -> bool:
    is_ket = isinstance(measurement, Projector) and not isinstance(measurement.label_or_ket, str)
    return is_ket and len(measurement.wires or ()) > MAX_KET_WIRES


def readings(measurement: Measurement, column: int = 0) -> list[Reading]:
    """What a device reads for a measurement whose output starts at `column`."""
    wires = measurement.wires or ()
    if isinstance(measurement, PauliSum):
        return [
            Product(
                column,
                tuple(Turn((wire,), (_X, _Y, _Z)[letter - 1]) for wire, letter in string),
                {wire: (1.0, -1.0) for wire, _ in string},
                coefficient,
            )
            for string, coefficient in measurement.terms.items()
        ]
    if isinstance(measurement, Probabilities):
        return [Table(column, tuple(Turn((wire,), _Z) for wire in wires), None)]
    if isinstance(measurement, Hermitian):
        turns, values = _diagonalised(measurement.matrix, wires)
        return [Table(column, turns, values) if turns else Product(column, (), {}, values.item())]
    assert isinstance(measurement, Projector)
    if isinstance(state := measurement.label_or_ket, str):
        vectors = {wire: BLOCH[letter][1:] for wire, letter in zip(wires, state, strict=True)}
        turns = tuple(Turn((wire,), tuple(map(abs, vector))) for wire, vector in vectors.items())
        return [
            Product(column, turns, {w: (1.0, 0.0) if sum(v) > 0 else (0.0, 1.0) for w, v in vectors.items()})
        ]
    turns, values = _diagonalised(np.outer(state, state.conj()), wires)
    return [Table(column, turns, values.round().clip(min=0))]


def settings(measurements: Sequence[Measurement]) -> list[list[Reading]]:
    """The readings in groups that share their shots, because they agree on the basis of every wire.

    Each measurement is grouped alone first, so that its variance does not depend on the others.
    """
    columns = accumulate(map(width, measurements), initial=0)
    apart = (
        readings(each, column)
        for each, column in zip(measurements, columns, strict=False)
        if not is_wide_ket(each)
    )
    return list(_merged(group for own in apart for group in _merged([each] for each in own)))


def _merged(groups: Iterable[list[Reading]]) -> Iterator[list[Reading]]:
    """Put each group with the first one that it agrees with."""
    merged: list[tuple[dict[int, Turn], list[Reading]]] = []
    for group in groups:
        turns = {wire: turn for each in group for turn in each.turns for wire in turn.wires}
        for fixed, members in merged:
            if all(fixed.get(wire, turn) == turn for wire, turn in turns.items()):
                fixed.update(turns)
                members += group
                break
        else:
            merged.append((turns, list(group)))
    return (members for _, members in merged)


def _diagonalised(matrix: np.ndarray, wires: tuple[int, ...]) -> tuple[tuple[Turn, ...], np.ndarray]:
    """Turns and eigenvalues: wire by wire where that is possible, so that a matrix is read like its Pauli sum."""
    coefficients = values = pauli_coefficients(matrix) / len(matrix)
    floor, turns = _ROUNDING * np.linalg.norm(coefficients), []
    for place, wire in enumerate(wires):
        vectors = np.moveaxis(coefficients, place, 0)[1:].reshape(3, -1)
        axes, lengths, _ = np.linalg.svd(vectors, full_matrices=False)
        if (lengths[1:] > floor).any():
            return _eigenbasis(matrix, wires)
        if lengths[0] > floor:
            axis = axes[:, 0] * np.sign(max(axes[:, 0].round(9), key=abs))
            turns.append(Turn((wire,), tuple(axis.round(14).tolist())))
            values = np.tensordot(values, [[1, *axis], [1, *-axis]], (0, 1))
        else:
            values = values[0]
    return tuple(turns), np.ravel(values)


def _eigenbasis(matrix: np.ndarray, wires: tuple[int, ...]) -> tuple[tuple[Turn, ...], np.ndarray]:
    """Bit strings count the eigenvectors by falling eigenvalue."""
    values, vectors = np.linalg.eigh(-matrix)
    gaps = np.flatnonzero(np.diff(values) > _ROUNDING * np.abs(values).max())
    # LAPACK's basis of an eigenspace differs between machines, and readout error can see it: fix one.
    numbers = np.arange(len(matrix))[:, None]
    spaces = [v @ np.linalg.eigh(v.conj().T @ (numbers * v))[1] for v in np.split(vectors, gaps + 1, 1)]
    return (Turn(wires, entries=np.hstack(spaces).conj().T.tobytes()),), -values
