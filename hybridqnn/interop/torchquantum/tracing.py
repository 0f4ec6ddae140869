"""Finds a module's circuit and its angles, by calls in which nothing is simulated."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ...circuits.measurements import width
from .batches import Sample, as_argument, each_row, evaluating
from .caller import Caller
from .record import Record, Structure
from .simulator import resolved


@dataclass
class Tracer:
    """A module that measures several circuits is refused, unless the `first` will do.

    After a trace, `measurements` is what the module measured last.
    """

    caller: Caller
    sample: Sample
    like: Tensor
    first: bool = False
    measurements: tuple = ()

    def record(self, x: Tensor | None, weight: Tensor | None) -> Record:
        with evaluating(self.caller.module):
            _, measured = self.caller(self._zeros, self.like, x, weight)
        records = list(dict.fromkeys(record.origin or record for record in measured))
        if len(records) > 1 and not self.first:
            raise NotImplementedError(
                f"{type(self.caller.module).__name__} measures {len(records)} circuits in one call, so it has no "
                "one state; wrap the submodule that runs a single circuit"
            )
        return records[0]

    def structure(self) -> Structure:
        """The circuit for the latest input."""
        return self.record(self._pair(self.sample.values), None).structure

    def numbers(self, structure: Structure, x: Tensor | None, weight: Tensor) -> tuple[Tensor, Tensor]:
        """`Record.numbers` and the start kets, for each row of the flat inputs and of the weights."""

        def one(values: Tensor | None, weight: Tensor) -> tuple[Tensor, Tensor]:
            record = self.record(self._pair(values), weight)
            if record.structure != structure or not (
                self.first or record.rows == (1 if values is None else 2)
            ):
                raise NotImplementedError(
                    f"{type(self.caller.module).__name__} must run one and the same circuit once for each sample "
                    "to have a QFIM; wrap the submodule that does"
                )
            numbers = record.numbers()[0]
            return numbers, record.start[0] if structure.start == "kets" else numbers[:0].detach()  # type: ignore[index]

        return each_row(one, x, weight)

    def _pair(self, values: Tensor | None) -> Tensor | None:
        """A batch of two, which tells the angles that differ between samples from those that do not."""
        if values is None:
            return None
        pair = torch.stack([values, values]).view(2, *self.sample.shape or ())
        return as_argument(pair.to(self.like.device), self.like)

    def _zeros(self, record: Record, measurements: tuple, shots: int | None = None) -> Tensor:
        self.measurements = resolved(measurements, record.structure.n_wires)
        return self.like.new_zeros(record.rows, sum(map(width, self.measurements)))
