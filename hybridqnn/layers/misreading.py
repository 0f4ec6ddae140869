"""Readout error, folded into observables or applied to tables of probabilities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np
from torch import Tensor

from ..circuits.measurements import Hermitian, Measurement, Probabilities, State
from ..circuits.steps import Factors
from ..engine.constants import Constant
from ..engine.readouts import Observable
from .readings import MAX_KET_WIRES, Product, Table, is_wide_ket, readings, wires_of

Confusions = Mapping[int, np.ndarray]
"""For each wire that can be misread, the probability of reading the row's bit when it holds the column's."""

_AT_ONCE = 5
"""Bits whose matrices are joined into one."""


class BitMap:
    """Applies a 2×2 matrix to each bit of the index of a table with shape (rows, 2^k)."""

    def __init__(self, matrices: Sequence[np.ndarray]) -> None:
        joined = [reduce(np.kron, matrices[i : i + _AT_ONCE]) for i in range(0, len(matrices), _AT_ONCE)]
        self._blocks = [(Constant(each.T), len(each), 2 ** len(matrices) // len(each)) for each in joined]

    @classmethod
    def confusing(cls, wires: Sequence[int], confusions: Confusions) -> BitMap:
        misread = any(wire in confusions for wire in wires)
        return cls([confusions.get(wire, np.eye(2)) for wire in wires] if misread else [])

    def __call__(self, table: Tensor) -> Tensor:
        for block, side, rest in self._blocks:  # each takes the leading bits and writes them last
            table = (table.unflatten(1, (side, rest)).mT @ block.like(table)).flatten(1)
        return table


def expected_factors(product: Product, confusions: Confusions) -> Factors:
    """The product's mean value under readout error, as a factor a·I + b·(axis·σ) on each wire."""
    factors = []
    for turn in product.turns:
        (wire,) = turn.wires
        zero, one = (np.array(product.values[wire]) @ confusions.get(wire, np.eye(2))).tolist()
        factors.append((wire, ((zero + one) / 2, *((zero - one) / 2 * each for each in turn.axis))))
    return tuple(factors)


def as_read(measurement: Measurement, confusions: Confusions) -> Measurement | Observable:
    """The observable whose exact expectation value is the mean of what a device reads for `measurement`.

    `Probabilities` stay as they are, for a `BitMap` to confuse.
    """
    wires = measurement.wires or ()
    if isinstance(measurement, Probabilities | State) or not any(wire in confusions for wire in wires):
        return measurement
    if is_wide_ket(measurement):
        raise ValueError(
            f"readout error applies to the projector on a ket of at most {MAX_KET_WIRES} wires, got "
            f"{len(wires)}; undo the ket's preparation in the circuit, and project on zeros"
        )
    parts = readings(measurement)
    if not isinstance(table := parts[0], Table):
        return [
            (each.coefficient, expected_factors(each, confusions))
            for each in parts
            if isinstance(each, Product)
        ]
    wires = wires_of(parts)
    values = np.reshape(table.values, (2,) * len(wires))  # type: ignore[arg-type]
    for wire in wires:
        values = np.tensordot(values, confusions.get(wire, np.eye(2)), (0, 0))
    turn = reduce(np.kron, (each.matrix for each in table.turns))
    return Hermitian(turn.conj().T * values.ravel() @ turn, wires)
