"""The rule for errors in reading a bit. It places no channel, since it changes what is read and not the state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from ..circuits.checks import as_wires
from ..circuits.circuit import Circuit
from .rules import Placement, Rule, Side

Rate = float | dict[int, float]


@dataclass(frozen=True, init=False, repr=False)
class Readout(Rule):
    """Each measured wire reads 1 for 0 with probability `p1_given_0`, and 0 for 1 with `p0_given_1`.

    Each is a number, or a dict by circuit wire that names every measured wire. The bits are confused after the
    change of basis, as on a device. Density matrices and the QFIM do not see it.
    """

    _rates: tuple[float | tuple[tuple[int, float], ...], ...]

    def __init__(self, p1_given_0: Rate, p0_given_1: Rate) -> None:
        vars(self)["_rates"] = _as_rates(p1_given_0, "p1_given_0"), _as_rates(p0_given_1, "p0_given_1")

    @property
    def p1_given_0(self) -> Rate:
        return _shown(self._rates[0])

    @property
    def p0_given_1(self) -> Rate:
        return _shown(self._rates[1])

    def placements(self, circuit: Circuit) -> Iterator[Placement]:
        for rates in (self.p1_given_0, self.p0_given_1):
            if isinstance(rates, dict):
                as_wires(rates, circuit.n_qubits)
        yield len(circuit.instructions), Side.BEFORE, []

    def matrix(self, wire: int) -> np.ndarray:
        """The probability of reading the row's bit when the wire holds the column's."""
        rates = self.p1_given_0, self.p0_given_1
        if any(isinstance(each, dict) and wire not in each for each in rates):
            raise ValueError(f"{self!r} has no rate for wire {wire}; name every wire that is measured")
        up, down = (each[wire] if isinstance(each, dict) else each for each in rates)
        return np.array([[1 - up, down], [up, 1 - down]])

    def __repr__(self) -> str:
        return f"Readout({self.p1_given_0}, {self.p0_given_1})"


def confusions(rules: Iterable[Rule], wires: Iterable[int]) -> dict[int, np.ndarray]:
    """The matrix of all readout rules together, in their order, for each of `wires` that can be misread."""
    readouts, matrices = [rule for rule in rules if isinstance(rule, Readout)], {}
    for wire in wires if readouts else ():
        matrix = np.eye(2)
        for rule in readouts:
            matrix = rule.matrix(wire) @ matrix
        if matrix[0, 1] or matrix[1, 0]:
            matrices[wire] = matrix
    return matrices


def _as_rates(value: Any, name: str) -> float | tuple[tuple[int, float], ...]:
    if isinstance(value, Mapping):
        return tuple(zip(as_wires(value), (_as_rate(each, name) for each in value.values()), strict=True))
    return _as_rate(value, name)


def _as_rate(value: Any, name: str) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"Readout's {name} must be a number, or a dict of numbers by wire, got {value!r}")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"Readout's {name} must be between 0 and 1, got {value}")
    return float(value)


def _shown(rates: float | tuple[tuple[int, float], ...]) -> Rate:
    return dict(rates) if isinstance(rates, tuple) else rates
