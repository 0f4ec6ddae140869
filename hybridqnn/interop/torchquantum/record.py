"""What a device holds in place of its states: a start, and the gates since."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, Literal, NamedTuple, NoReturn

import torch
from torch import Tensor

from ...circuits.checks import as_wires
from ...circuits.circuit import Circuit
from ...circuits.measurements import Probabilities
from ...circuits.symbols import Scalar
from ...layers.outputs import SMALLEST_PROBABILITY
from .gates import Gate, instruction

Meter = Callable[..., Tensor]
"""A function of a record, a tuple of measurements and perhaps a number of shots, that gives (rows, columns)."""


class Structure(NamedTuple):
    """A circuit without its numbers. `n_amplitudes` counts those of a start that is "amplitudes"."""

    n_wires: int
    start: Literal["zeros", "amplitudes", "kets"]
    n_amplitudes: int = 0
    gates: tuple[Gate, ...] = ()

    def are_batched(self) -> list[bool]:
        """For each number of `Record.numbers`, whether it differs from row to row."""
        return [True] * self.n_amplitudes + [g.is_batched for g in self.gates for _ in range(g.n_angles)]

    def fill(self, circuit: Circuit, numbers: Iterable[Scalar]) -> Circuit:
        """Add the start and the gates to an empty circuit, with these scalars in place of `Record.numbers`."""
        numbers = iter(numbers)
        if self.start == "amplitudes":
            circuit.amplitude_encode(list(islice(numbers, self.n_amplitudes)))
        for gate in self.gates:
            as_wires(gate.wires, self.n_wires)
            circuit.instructions.append(instruction(gate, list(islice(numbers, gate.n_angles))))
        return circuit

    def circuit(self) -> Circuit:
        """The circuit for `Record.arguments`: each number is a symbol of its own."""
        circuit = Circuit(self.n_wires)
        if self.start == "kets":  # such a circuit has no inputs, so each row gets its own weights
            return self.fill(circuit.state_input(), (circuit.weights() for _ in self.are_batched()))
        return self.fill(
            circuit, (circuit.inputs(1)[0] if b else circuit.weights() for b in self.are_batched())
        )


class Record:
    """Never changes, so devices may share one. It does what models do with states, where a mixed state can.

    Args:
        start: Real amplitudes or complex kets, (rows, ·), or None for all zeros.
        angles: For each gate that has some, (rows or 1, its angles).
        origin: The record before measurements changed its basis, if they did.
    """

    __slots__ = ("angles", "device", "gates", "measure", "origin", "shape", "start")

    dtype = torch.complex64

    def __init__(
        self,
        measure: Meter,
        shape: tuple[int, ...],
        device: torch.device,
        start: Tensor | None = None,
        gates: tuple[Gate, ...] = (),
        angles: tuple[Tensor, ...] = (),
        origin: Record | None = None,
    ) -> None:
        self.measure, self.shape, self.device, self.start = measure, shape, device, start
        self.gates, self.angles, self.origin = gates, angles, origin

    @property
    def rows(self) -> int:
        return self.shape[0]

    @property
    def structure(self) -> Structure:
        n_wires = math.prod(self.shape[1:]).bit_length() - 1
        if self.start is None or self.start.is_complex():
            return Structure(n_wires, "zeros" if self.start is None else "kets", 0, self.gates)
        return Structure(n_wires, "amplitudes", self.start.shape[1], self.gates)

    def then(self, gate: Gate, angles: Tensor | None = None) -> Record:
        more = self.angles if angles is None else (*self.angles, angles)
        origin = (self.origin or self) if gate.ideal else None
        return Record(self.measure, self.shape, self.device, self.start, (*self.gates, gate), more, origin)

    def numbers(self) -> Tensor:
        """(rows, ·): the real amplitudes if there are some, and then all angles."""
        first = () if self.start is None or self.start.is_complex() else (self.start,)
        return self._joined([each.expand(self.rows, -1) for each in (*first, *self.angles)], self.rows)

    def arguments(self) -> tuple[Tensor | None, Tensor]:
        """The input and the weights, (rows or 1, ·), of `structure.circuit()`."""
        if self.start is not None and self.start.is_complex():
            return self.start[:, :, None] * self.start[:, None].conj(), self.numbers()
        batched = [each for each in self.angles if each.shape[0] != 1]
        batched = batched if self.start is None else [self.start, *batched]
        shared = self._joined([each for each in self.angles if each.shape[0] == 1], 1)
        return torch.cat(batched, 1) if batched else None, shared

    def _joined(self, parts: list[Tensor], rows: int) -> Tensor:
        return torch.cat(parts, 1) if parts else torch.zeros(rows, 0, device=self.device)

    # What follows stands in for the tensor.
    def abs(self) -> Tensor:
        probabilities = self.measure(self, (Probabilities(),))
        return (probabilities + SMALLEST_PROBABILITY).sqrt().reshape(self.shape)

    __abs__ = abs

    def clone(self) -> Record:
        return self

    contiguous = clone

    def dim(self) -> int:
        return len(self.shape)

    def size(self, axis: int | None = None) -> Any:
        return self.shape if axis is None else self.shape[axis]

    def reshape(self, *shape: Any) -> Record:
        new = torch.empty(self.shape, device="meta").reshape(*shape).shape
        if new[:1] != self.shape[:1]:
            self.refuse(f"a reshape to {tuple(new)}")
        return Record(
            self.measure, new, self.device, self.start, self.gates, self.angles, self.origin or self
        )

    view = reshape

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if function not in (torch.abs, torch.clone, torch.reshape):
            cls.refuse(getattr(function, "__name__", str(function)))
        return getattr(args[0], function.__name__)(*args[1:], **kwargs or {})

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self.refuse(name)

    def _arithmetic(self, *_: Any) -> NoReturn:
        self.refuse("indexing or arithmetic")

    __getitem__ = __add__ = __sub__ = __mul__ = __rmul__ = __truediv__ = __matmul__ = __pow__ = _arithmetic

    @staticmethod
    def refuse(what: str) -> NoReturn:
        raise NotImplementedError(
            f"the module uses the amplitudes in qdev.states ({what}), which a noisy state does not have; use "
            "MeasureAll, expval, expval_joint_analytical or states.abs(), or the wrapper's density_matrix"
        )
