"""What a circuit is a list of: gates, channels and layer ends, each on its wires."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .channels import Channel, PauliChannel
from .checks import as_wires
from .gates import GATES, evolution_steps
from .paulis import PauliSum
from .steps import Operators, Step
from .symbols import Scalar, Symbol, show, substitute


@dataclass(frozen=True, eq=False, slots=True)
class GateOp:
    """A gate with its angles as `parameters`. `unitary` and `evolve` keep their matrix or sum in `operator`."""

    name: str
    wires: tuple[int, ...]
    parameters: tuple[Scalar, ...] = ()
    operator: np.ndarray | PauliSum | None = None
    ideal: bool = False

    def steps(self) -> list[Step]:
        if isinstance(self.operator, PauliSum):
            return evolution_steps(self.operator, *self.parameters)
        if self.operator is not None:
            return [Operators(self.wires, self.operator[None])]
        return GATES[self.name].steps(self.wires, *self.parameters)

    def inverse(self) -> GateOp:
        if isinstance(self.operator, PauliSum):
            return replace(self, parameters=(-self.parameters[0],))
        if self.operator is not None:
            return replace(self, operator=self.operator.conj().T)
        gate = GATES[self.name]
        return replace(self, name=gate.inverse or self.name, parameters=gate.inverse_angles(*self.parameters))

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(show, self.parameters))})" if self.parameters else self.name


@dataclass(frozen=True, eq=False, slots=True)
class ChannelOp:
    """One use of a channel, with the strengths that hold on these wires as `parameters`.

    `origin` is the wire whose entry was taken from strengths given by wire.
    """

    channel: Channel
    wires: tuple[int, ...]
    parameters: tuple[Scalar, ...]
    origin: int

    def steps(self) -> list[Step]:
        return [self.channel.step(self.wires, *self.parameters)]

    def __str__(self) -> str:
        return self.channel.describe(self.parameters)


@dataclass(frozen=True, eq=False, slots=True)
class LayerEnd:
    wires: tuple[int, ...]
    parameters: tuple[Scalar, ...] = ()
    ideal: bool = False

    def steps(self) -> list[Step]:
        return []


Instruction = GateOp | ChannelOp | LayerEnd


def place(channel: Channel, wires: Sequence[int], n_qubits: int) -> list[ChannelOp]:
    """The uses of a channel that is put on `wires`: one for each wire, or one for all of them."""
    if not isinstance(channel, Channel):
        raise TypeError(f"expected a channel such as Depolarizing(0.01), got {channel!r}")
    if named := channel.named_wires:
        as_wires(named, n_qubits)
    size = channel.n_wires or len(wires)
    if size == 1:
        return [ChannelOp(channel, (wire,), channel.strengths_on(wire), wire) for wire in wires]
    if len(wires) < size or (len(wires) > size and not isinstance(channel, PauliChannel)):
        raise ValueError(f"{channel!r} acts on {size} wires, but is put on {list(wires)}")
    return [ChannelOp(channel, tuple(wires[:size]), channel.strengths_on(wires[0]), wires[0])]


def move(op: Instruction, wires: Sequence[int], symbols: Mapping[Symbol, Scalar]) -> Instruction:
    """The instruction with wire i moved to `wires[i]`, and its symbols replaced."""
    parameters = tuple(substitute(value, symbols) for value in op.parameters)
    op = replace(op, wires=tuple(wires[wire] for wire in op.wires), parameters=parameters)
    if isinstance(op, GateOp) and isinstance(op.operator, PauliSum):
        return replace(op, operator=op.operator.on(wires), wires=tuple(sorted(op.wires)))
    if isinstance(op, ChannelOp):
        op.channel.check(*(value if isinstance(value, float) else None for value in parameters))
    return op
