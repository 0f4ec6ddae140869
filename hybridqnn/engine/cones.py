"""Light cones: keeps only what the start can reach and the output can see, letter by letter.

Tracking letters, not wires, matters: a CZ passes I and Z on unchanged, so a CZ chain widens a cone by one wire.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import NamedTuple

from ..circuits.steps import Step
from .fusion import fuse, sweep_order
from .ops import ABSENT, Op
from .program import Layout, Program
from .tape import Tape
from .wide import is_wide


class Segment(NamedTuple):
    """The ops between two wide steps."""

    ops: list[Op]
    source: Layout
    target: Layout

    def program(self, tape: Tape, shallow: bool = False) -> Program:
        again = None if shallow else lambda: self.program(tape, shallow=True)
        return Program(fuse(self.ops, tape, shallow), tape, self.source, self.target, shallow=again)


def cut(
    start: Segment, steps: Sequence[Step], ending: Segment, basis: ModuleType, tape: Tape
) -> tuple[list[Segment], list[Step]]:
    """Lower the steps that matter in `basis`. Returns segments, and the wide steps that stand between them."""
    segments, wide = [], []
    target, needed, kept = ending.target, dict(ending.target), list[Op]()

    def prepend(ops: Sequence[Op]) -> None:
        for op in reversed(ops):
            op = op.restrict(outs=tuple([needed.get(axis, ABSENT) for axis in op.axes]))
            if not op.is_identity:
                needed.update(zip(op.axes, op.pattern.ins, strict=True))
                kept.append(op)

    prepend(ending.ops)
    for step in reversed(steps):
        if all(needed.get(wire, ABSENT) == ABSENT for wire in step.wires):
            continue  # every step keeps the trace
        if not is_wide(step):
            prepend(basis.lower(step, tape, needed))
            continue
        prepend(basis.from_dense(step.wires))
        dense = basis.dense_layout(step.wires)
        layout = {
            axis: letters for axis, letters in needed.items() if axis not in dense and letters != ABSENT
        } | dense
        segments.append(_reachable(kept[::-1], layout, target))
        wide.append(step)
        target, needed, kept = layout, dict(layout), []
        prepend(basis.to_dense(step.wires))
    prepend(start.ops)
    segments.append(_reachable(kept[::-1], start.source, target))
    return segments[::-1], wide[::-1]


def _reachable(ops: Iterable[Op], source: Layout, target: Layout) -> Segment:
    present, kept = dict(source), []
    for op in ops:
        op = op.restrict(ins=tuple([present.get(axis, ABSENT) for axis in op.axes]))
        if not op.is_identity:
            present.update(zip(op.axes, op.pattern.outs, strict=True))
            kept.append(op)
    for axis in {**present, **target}:
        if (have := present.get(axis, ABSENT)) != (want := target.get(axis, ABSENT)):
            kept.append(Op.relabel(axis, want, have))
    return Segment(kept, source, target)


def finishing_order(wires: Iterable[int], steps: Sequence[Step]) -> list[int]:
    """The order in which to measure wires so that each needs few wires beyond those before it."""
    cones: dict[int, int] = {}
    for step in steps:
        if len(step.wires) > 1:
            cone = 0
            for wire in step.wires:
                cone |= cones.get(wire, 1 << wire)
            cones.update(dict.fromkeys(step.wires, cone))
    return list(sweep_order({wire: cones.get(wire, 1 << wire) for wire in sorted(wires)}))
