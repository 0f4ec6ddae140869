"""What a layer can measure, beside Pauli strings and their sums."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .checks import Wires, as_flag, as_qubit_array, as_wires, check_close, check_fits, wire_count
from .paulis import PauliSum
from .states import as_ket, check_label


@dataclass(frozen=True, eq=False, init=False)
class Projector:
    """The probability of a labelled state or a ket on `wires`, by default on all wires."""

    label_or_ket: str | np.ndarray
    wires: tuple[int, ...] | None

    def __init__(self, label_or_ket: Any, wires: Wires | None = None) -> None:
        wires = None if wires is None else as_wires(wires)
        if isinstance(label_or_ket, str):
            check_label(label_or_ket, wires and len(wires) or None)
        else:
            label_or_ket = as_ket(label_or_ket, "the projector's ket")
            check_fits(label_or_ket, wires or tuple(range(wire_count(label_or_ket))), "the projector's ket")
        vars(self).update(label_or_ket=label_or_ket, wires=wires)


@dataclass(frozen=True, eq=False, init=False)
class Hermitian:
    """The expectation value of a constant matrix, the first of `wires` being its most significant bit."""

    matrix: np.ndarray
    wires: tuple[int, ...]

    def __init__(self, matrix: Any, wires: Wires) -> None:
        wires, matrix = as_wires(wires), as_qubit_array(matrix, 2, "the observable")
        check_fits(matrix, wires, "the observable")
        size = np.abs(matrix).max() or 1.0
        check_close(matrix / size, matrix.conj().T / size, "the observable is not Hermitian")
        vars(self).update(matrix=(matrix + matrix.conj().T) / 2, wires=wires)


@dataclass(frozen=True, init=False)
class Probabilities:
    """The 2^k probabilities of the bit strings on `wires`, in that order, or their logarithms."""

    wires: tuple[int, ...] | None
    log: bool

    def __init__(self, wires: Wires | None = None, log: bool = False) -> None:
        log = as_flag(log, "Probabilities' log", "give several wires as a list")
        vars(self).update(wires=None if wires is None else as_wires(wires), log=log)


@dataclass(frozen=True, init=False)
class State:
    """The density matrix on `wires`, in that order. It stands alone, and feeds a `state_input`."""

    wires: tuple[int, ...] | None

    def __init__(self, wires: Wires | None = None) -> None:
        vars(self).update(wires=None if wires is None else as_wires(wires))


Measurement = PauliSum | Projector | Hermitian | Probabilities | State
Measure = str | Measurement | Iterable[str | Measurement] | None


def as_list(measure: Any) -> list[Any]:
    if isinstance(measure, Set):
        raise TypeError("measure is a set, which has no order for the output's columns; give a list")
    return (
        list(measure)
        if isinstance(measure, Iterable) and not isinstance(measure, str | Mapping)
        else [measure]
    )


def resolve(measure: Measure, n_qubits: int) -> tuple[Measurement, ...]:
    """Check measurements against a circuit, and return them with strings parsed and wires filled in."""
    if measure is None:
        measure = [f"Z{wire}" for wire in range(n_qubits)]
    given = as_list(measure)
    if not given:
        raise ValueError("measure is empty; give at least one measurement, or None for Z on each wire")
    if len(given) > 1 and any(isinstance(each, State) for each in given):
        raise ValueError("State gives a density matrix, so it must be the only measurement")
    return tuple(_resolve_one(each, n_qubits) for each in given)


def _resolve_one(measurement: Any, n_qubits: int) -> Measurement:
    if isinstance(measurement, str | Mapping):
        measurement = PauliSum(measurement)
    if not isinstance(measurement, Measurement):
        raise TypeError(
            f'cannot measure {measurement!r}: give a Pauli string such as "Z0", a PauliSum, Projector, '
            "Hermitian, Probabilities or State"
        )
    if measurement.wires is None:
        return replace(measurement, wires=tuple(range(n_qubits)))
    if measurement.wires:
        as_wires(measurement.wires, n_qubits)
    return measurement


def width(measurement: Measurement) -> int:
    """How many columns of the layer's output a resolved measurement fills."""
    return 2 ** len(measurement.wires or ()) if isinstance(measurement, Probabilities) else 1
