"""From a list of measurements to simulations, and from their results to the layer's output."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..circuits.circuit import Circuit
from ..circuits.measurements import Hermitian, Measurement, Probabilities, Projector, width
from ..circuits.paulis import PauliSum
from ..circuits.states import BLOCH
from ..engine.batch import Batch
from ..engine.constants import Constant
from ..engine.readouts import DenseExpectations, Expectations, Matrix, Observable, Outcomes, Readout
from ..engine.simulation import MAX_VECTOR_QUBITS, Simulation
from ..engine.wide import NARROW
from ..free_memory import require
from .arguments import can_check
from .misreading import BitMap, Confusions, as_read

SMALLEST_PROBABILITY = 1e-30
"""Added to a probability before its logarithm is taken, so that the value and the gradient are finite."""

_UNIT = [tuple(row) for row in np.eye(4).tolist()]


class Outputs:
    """Runs one simulation for each group of measurements, and puts the columns back in their order."""

    def __init__(self, circuit: Circuit, measurements: Sequence[Measurement], confusions: Confusions) -> None:
        groups = list(_groups([as_read(each, confusions) for each in measurements], circuit.n_qubits))
        self._parts = [
            _Part(Simulation(circuit, readout), [measurements[i] for i in members], confusions)
            for members, readout in groups
        ]
        firsts = [0, *accumulate(map(width, measurements))]
        columns = [
            np.arange(firsts[i], firsts[i + 1]) for members, _ in groups if len(groups) > 1 for i in members
        ]
        self._order = Constant(np.concatenate([[], *columns]).argsort())

    def __call__(self, batch: Batch) -> Tensor:
        if len(self._parts) == 1:
            return self._parts[0](batch)
        joined = torch.cat([part(batch) for part in self._parts], 1)
        return joined.index_select(1, self._order.on(joined.device))


def _groups(measurements: list[Any], n_qubits: int) -> Iterator[tuple[list[int], Readout]]:
    """Sums of products share a simulation, and so do dense operators on the same wires."""
    sums: dict[int, Observable] = {}
    dense: dict[tuple[int, ...], dict[int, np.ndarray]] = defaultdict(dict)
    for i, each in enumerate(measurements):
        if (terms := as_observable(each)) is not None:
            sums[i] = terms
        elif isinstance(each, Projector | Hermitian):
            dense[each.wires or ()][i] = np.asarray(_operator(each))
        else:
            yield [i], (Outcomes if isinstance(each, Probabilities) else Matrix)(each.wires or ())
    # On a wide register, finished columns ride along with the light cone's front, so many would cost their square.
    members, length = list(sums), 32 if n_qubits > MAX_VECTOR_QUBITS else len(measurements)
    for first in range(0, len(members), length):
        yield (some := members[first : first + length]), Expectations([sums[i] for i in some])
    for wires, operators in dense.items():
        yield list(operators), DenseExpectations(wires, list(operators.values()))


def _operator(measurement: Projector | Hermitian) -> str | np.ndarray:
    return measurement.label_or_ket if isinstance(measurement, Projector) else measurement.matrix


class _Part:
    def __init__(
        self, simulation: Simulation, measurements: list[Measurement], confusions: Confusions
    ) -> None:
        self.simulation = simulation
        is_probability = [isinstance(each, Projector | Probabilities) for each in measurements]
        self.has_probabilities = any(is_probability)
        self.mask = None if all(is_probability) else Constant(np.array(is_probability))
        self.n_columns, first = sum(map(width, measurements)), measurements[0]
        self.log = isinstance(first, Probabilities) and first.log
        self.misread = BitMap.confusing(
            first.wires or () if isinstance(first, Probabilities) else (), confusions
        )

    def __call__(self, batch: Batch) -> Tensor:
        if not self.has_probabilities:
            return self.simulation(batch)
        if batch.weight.is_cpu:  # four copies in float64
            require(32 * batch.rows * self.n_columns, "the table of probabilities")
        # A probability is a sum that cancels, so small ones need float64, and may still round below 0.
        values = self.simulation(
            batch if batch.dtype is torch.float64 else batch._replace(dtype=torch.float64)
        )
        if not (can_check(values) and values.numel() and values.detach().min().item() >= 0):
            excess = values.detach().clamp(max=0)
            values = values - (excess if self.mask is None else excess * self.mask.like(excess))
        values = self.misread(values)
        values = (values + SMALLEST_PROBABILITY).log() if self.log else values
        return values if batch.dtype is torch.float64 else values.to(batch.dtype)


def as_observable(measurement: Measurement | Observable) -> Observable | None:
    """The measurement as a sum of products over wires, if it is a short one."""
    if isinstance(measurement, Sequence):
        return measurement
    if isinstance(measurement, Projector | Hermitian):
        wires, operator = measurement.wires or (), _operator(measurement)
        if isinstance(operator, str):
            halves = [tuple(value / 2 for value in BLOCH[label]) for label in operator]
            return [(1.0, tuple(zip(wires, halves, strict=True)))]
        if len(wires) <= NARROW:
            measurement = PauliSum.from_matrix(
                np.outer(operator, operator.conj()) if operator.ndim == 1 else operator, wires
            )
    if isinstance(measurement, PauliSum):
        return [(c, tuple((wire, _UNIT[a]) for wire, a in string)) for string, c in measurement.terms.items()]
    return None
