"""From a list of measurements to simulations, and from their results to the layer's output."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..circuits.circuit import Circuit
from ..circuits.measurements import Hermitian, Measurement, Probabilities, Projector, State, width
from ..circuits.paulis import PauliSum
from ..circuits.states import BLOCH
from ..engine.batch import Batch
from ..engine.constants import Constant
from ..engine.readouts import DenseExpectation, Expectations, Matrix, Observable, Outcomes, Readout
from ..engine.simulation import Simulation
from ..engine.wide import NARROW
from .arguments import can_check
from .misreading import BitMap, Confusions, as_read

SMALLEST_PROBABILITY = 1e-30
"""Added to a probability before its logarithm is taken, so that the value and the gradient are finite."""

_UNIT = [tuple(row) for row in np.eye(4).tolist()]


class Outputs:
    """Observables that are sums of products share one simulation; each other measurement has its own."""

    def __init__(self, circuit: Circuit, measurements: Sequence[Measurement], confusions: Confusions) -> None:
        read = [as_read(each, confusions) for each in measurements]
        observables = {i: terms for i, each in enumerate(read) if (terms := as_observable(each)) is not None}
        groups: list[tuple[list[int], Readout]] = [
            (list(observables), Expectations(list(observables.values())))
        ]
        groups += [([i], _readout(each)) for i, each in enumerate(read) if i not in observables]
        self._parts = [
            _Part(Simulation(circuit, r), [measurements[i] for i in members], confusions)
            for members, r in groups
            if members
        ]
        firsts = [0, *accumulate(map(width, measurements))]
        columns = (
            [k for members, _ in groups for i in members for k in range(firsts[i], firsts[i + 1])]
            if len(self._parts) > 1
            else []
        )
        self._order = Constant(np.argsort(columns))

    def __call__(self, batch: Batch) -> Tensor:
        if len(self._parts) == 1:
            return self._parts[0](batch)
        joined = torch.cat([part(batch) for part in self._parts], 1)
        return joined.index_select(1, self._order.on(joined.device))


class _Part:
    def __init__(
        self, simulation: Simulation, measurements: list[Measurement], confusions: Confusions
    ) -> None:
        self.simulation = simulation
        is_probability = [isinstance(each, Projector | Probabilities) for each in measurements]
        self.has_probabilities = any(is_probability)
        self.mask = None if all(is_probability) else Constant(np.array(is_probability))
        first = measurements[0]
        self.log = isinstance(first, Probabilities) and first.log
        self.misread = BitMap.confusing(
            first.wires or () if isinstance(first, Probabilities) else (), confusions
        )

    def __call__(self, batch: Batch) -> Tensor:
        if not self.has_probabilities:
            return self.simulation(batch)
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
        wires = measurement.wires or ()
        operator = measurement.label_or_ket if isinstance(measurement, Projector) else measurement.matrix
        if isinstance(operator, str):
            return [
                (
                    1.0,
                    tuple(
                        (wire, tuple(v / 2 for v in BLOCH[a]))
                        for wire, a in zip(wires, operator, strict=True)
                    ),
                )
            ]
        if len(wires) <= NARROW:
            measurement = PauliSum.from_matrix(
                np.outer(operator, operator.conj()) if operator.ndim == 1 else operator, wires
            )
    if isinstance(measurement, PauliSum):
        return [(c, tuple((wire, _UNIT[a]) for wire, a in string)) for string, c in measurement.terms.items()]
    return None


def _readout(measurement: Any) -> Readout:
    wires = measurement.wires or ()
    if isinstance(measurement, Probabilities | State):
        return Outcomes(wires) if isinstance(measurement, Probabilities) else Matrix(wires)
    operator = measurement.label_or_ket if isinstance(measurement, Projector) else measurement.matrix
    return DenseExpectation(wires, np.asarray(operator))
