"""Rules that put channels after gates, after layers, between all gates, or at the end."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from ..circuits import limits
from ..circuits.channels import Channel
from ..circuits.checks import Wires, as_choice, as_wires
from ..circuits.circuit import Circuit
from ..circuits.gates import GATE_NAMES
from ..circuits.instructions import ChannelOp, GateOp, Instruction, LayerEnd
from ..free_memory import require

_PLAN_BYTES = 4096
"""About what the engine holds for each gate or channel while it plans."""


class Side(IntEnum):
    BEFORE = 0
    AFTER = 1


Placement = tuple[int, Side, list[ChannelOp]]
"""Channels to put beside the instruction with this index. Before the index past the last is the end."""


class Rule:
    """Says where channels go. A rule that would place none raises, so no circuit is silently noise-free."""

    def on(self, circuit: Circuit) -> Sequence[Rule]:
        """The plain rules that this one stands for in the circuit."""
        return (self,)

    def placements(self, circuit: Circuit) -> Iterable[Placement]:
        raise NotImplementedError


Noise = Rule | Sequence[Rule] | None


@dataclass(frozen=True, init=False)
class AfterGate(Rule):
    """Put `channel` on a gate's own wires after each gate, or after those named in `gates`.

    With `wires`, a one-wire channel goes only on those wires, and a joint one only after gates within them.
    """

    channel: Channel
    gates: tuple[str, ...] | None
    wires: tuple[int, ...] | None

    def __init__(
        self, channel: Channel, gates: str | Iterable[str] | None = None, wires: Wires | None = None
    ) -> None:
        if gates is not None:
            names = gates if isinstance(gates, Iterable) and not isinstance(gates, str) else [gates]
            gates = tuple(as_choice(name, GATE_NAMES, "each of AfterGate's gates") for name in names)
        wires = None if wires is None else as_wires(wires)
        vars(self).update(channel=_as_channel(channel), gates=gates, wires=wires)

    def placements(self, circuit: Circuit) -> Iterator[Placement]:
        allowed = set(circuit.wires if self.wires is None else as_wires(self.wires, circuit.n_qubits))
        for index, gate in noisy_gates(circuit):
            wires = [wire for wire in gate.wires if wire in allowed]
            covered = len(wires) == len(gate.wires) or (wires and self.channel.n_wires == 1)
            if covered and (self.gates is None or gate.name in self.gates):
                yield index, Side.AFTER, circuit.uses_of(self.channel, wires)


@dataclass(frozen=True, init=False)
class _InSlots(Rule):
    """Puts a channel on all wires in each slot: the same everywhere, or one from a sequence for each."""

    channel: Channel | tuple[Channel, ...]

    def __init__(self, channel: Channel | Sequence[Channel]) -> None:
        many = isinstance(channel, Sequence) and not isinstance(channel, str)
        vars(self)["channel"] = tuple(map(_as_channel, channel)) if many else _as_channel(channel)  # type: ignore[arg-type]

    def slots(self, circuit: Circuit) -> list[tuple[int, Side]]:
        raise NotImplementedError

    def placements(self, circuit: Circuit) -> Iterator[Placement]:
        slots = self.slots(circuit)
        channels = self.channel if isinstance(self.channel, tuple) else (self.channel,) * len(slots)
        if len(channels) != len(slots):
            name = type(self).__name__
            raise ValueError(f"{name} got {len(channels)} channels, but the circuit has {len(slots)} slots")
        uses = {channel: circuit.uses_of(channel, circuit.wires) for channel in dict.fromkeys(channels)}
        for (index, side), channel in zip(slots, channels, strict=True):
            yield index, side, uses[channel]


class AfterLayer(_InSlots):
    """Put `channel` on all wires at each `end_layer()`. A sequence gives one channel a layer."""

    def slots(self, circuit: Circuit) -> list[tuple[int, Side]]:
        ends = enumerate(circuit.instructions)
        return [(index, Side.BEFORE) for index, op in ends if isinstance(op, LayerEnd) and not op.ideal]


class Interleaved(_InSlots):
    """Put `channel` on all wires before the first gate and after every gate: M + 1 slots for M gates."""

    def slots(self, circuit: Circuit) -> list[tuple[int, Side]]:
        gates = [index for index, _ in noisy_gates(circuit)]
        first = gates[0] if gates else len(circuit.instructions)
        return [(first, Side.BEFORE), *((index, Side.AFTER) for index in gates)]


class AtEnd(_InSlots):
    """Put `channel` on all wires after everything else."""

    def slots(self, circuit: Circuit) -> list[tuple[int, Side]]:
        return [(len(circuit.instructions), Side.BEFORE)]


def noisy_gates(circuit: Circuit) -> Iterator[tuple[int, GateOp]]:
    """The gates that rules see, with their index among the instructions."""
    return ((i, op) for i, op in enumerate(circuit.instructions) if isinstance(op, GateOp) and not op.ideal)


def as_rules(noise: Noise) -> tuple[Rule, ...]:
    rules = () if noise is None else tuple(noise) if isinstance(noise, list | tuple) else (noise,)
    for rule in rules:
        if not isinstance(rule, Rule):
            raise TypeError(
                f"noise takes rules, which say where a channel goes, got {rule!r}; "
                "use AfterGate(channel), AfterLayer(channel), Interleaved(channel) or AtEnd(channel)"
            )
    return rules


def plain_rules(circuit: Circuit, noise: Noise) -> list[Rule]:
    return [plain for rule in as_rules(noise) for plain in rule.on(circuit)]


def add_noise(circuit: Circuit, noise: Noise) -> Circuit:
    """A copy of the circuit with the rules' channels in it. Those for one place come in the rules' order."""
    placed = [(rule, list(rule.placements(circuit))) for rule in plain_rules(circuit, noise)]
    count = len(circuit.instructions) + sum(len(ops) for _, each in placed for *_, ops in each)
    require(
        _PLAN_BYTES * limits.OPERATIONS.check(count),
        f"planning {count:,} operations",
        limits.OPERATIONS.advice,
    )
    beside: dict[tuple[int, Side], list[ChannelOp]] = defaultdict(list)
    for rule, placements in placed:
        if not placements:
            names = ", ".join(sorted({gate.name for _, gate in noisy_gates(circuit)})) or "none"
            ends = sum(isinstance(op, LayerEnd) and not op.ideal for op in circuit.instructions)
            raise ValueError(
                f"{rule} would add no noise: outside ideal(), the circuit's gates are {names}, "
                f"and it calls end_layer() {ends} times"
            )
        for index, side, ops in placements:
            beside[index, side] += ops
    noisy: list[Instruction] = []
    for index, op in enumerate(circuit.instructions):
        noisy += (*beside.get((index, Side.BEFORE), ()), op, *beside.get((index, Side.AFTER), ()))
    return circuit.with_instructions(noisy + beside[len(circuit.instructions), Side.BEFORE])


def _as_channel(channel: Any) -> Channel:
    if not isinstance(channel, Channel):
        raise TypeError(f"a noise rule takes a channel such as Depolarizing(0.01), got {channel!r}")
    return channel
