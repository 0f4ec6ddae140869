"""Outputs estimated from finitely many shots, and the gradient that they carry."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..circuits.checks import as_count
from ..circuits.circuit import Circuit
from ..circuits.measurements import Measurement, Probabilities, State, width
from ..engine.autograd import is_transformed
from ..engine.batch import Batch
from ..engine.constants import Constant
from .misreading import Confusions
from .outputs import SMALLEST_PROBABILITY, Outputs
from .parameter_shift import ShiftErrors
from .sampling import Sampler

MAX_SHOTS = 10**12
"""Counts are held in float64, and the binomial sampler loses precision beyond this."""


@dataclass(frozen=True)
class ParameterShift:
    """Give as a layer's `shots=` to estimate its gradient too from shots, by the parameter-shift rule.

    Each Pauli rotation that a weight or an input drives costs two more circuits, with `shots` shots each.
    """

    shots: int

    def __post_init__(self) -> None:
        vars(self)["shots"] = _as_number(self.shots)


Shots = int | ParameterShift | None


def as_shots(shots: Any) -> Shots:
    return shots if shots is None or isinstance(shots, ParameterShift) else _as_number(shots)


def _as_number(shots: Any) -> int:
    if (number := as_count(shots, "shots")) > MAX_SHOTS:
        raise ValueError(f"shots must be at most {MAX_SHOTS:.0e}, got {number}; None gives the exact values")
    return number


class SampledOutputs:
    """The values are means over shots. Their derivative is that of the exact values, or its shift estimate."""

    def __init__(
        self,
        circuit: Circuit,
        n_weights: int,
        measurements: Sequence[Measurement],
        confusions: Confusions,
        shots: int | ParameterShift,
    ) -> None:
        if isinstance(measurements[0], State):
            raise ValueError("State is the exact density matrix, which shots do not give: leave shots=None")
        logs = [isinstance(each, Probabilities) and each.log for each in measurements]
        linear = [
            replace(each, log=False) if isinstance(each, Probabilities) else each for each in measurements
        ]
        shifted = isinstance(shots, ParameterShift)
        self._shots = shots.shots if isinstance(shots, ParameterShift) else shots
        self._exact = Outputs(circuit, linear, confusions)
        self._sampler = Sampler(circuit, linear, confusions)
        self._shift_errors = ShiftErrors(circuit, n_weights, linear, confusions) if shifted else None
        self._logs = Constant(np.repeat(logs, [width(each) for each in measurements])) if any(logs) else None

    def __call__(self, batch: Batch) -> Tensor:
        values = self._sampler(batch, self._shots)
        change: Any = 0.0  # zero in value, so that the output is exactly what the shots gave
        if is_transformed() or (
            torch.is_grad_enabled() and any(t.requires_grad for t in batch[:3] if t is not None)
        ):
            exact = self._exact(batch)
            change = exact - exact.detach()
            if self._shift_errors:
                change = change + self._shift_errors(batch, self._shots).to(batch.dtype)
        if self._logs:
            # The slope of the logarithm at an outcome that was never seen is taken as if it had been seen once.
            logs = self._logs.on(values.device)
            change = change / values.clamp(min=1 / self._shots).where(logs, 1.0).to(batch.dtype)
            values = (values + SMALLEST_PROBABILITY).log().where(logs, values)
        return values.to(batch.dtype) + change
