"""Multiplies neighbouring ops together where that saves work, and orders ops so that few wires are live."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from .blocks import blocks_of
from .ops import Op, Product
from .tape import Tape

_WORTH_FUSING = 0.9
"""A product must save a tenth of the blocks. One that saves less is large, and its entries cost more on the tape."""

_DEEPEST = 8
"""Products in a row in one round of fusing. Each is a level of the tape, which torch runs in turn."""


def fuse(ops: Sequence[Op], tape: Tape, shallow: bool = False) -> list[Op]:
    """Let each op take in the ops before it, and then those after it, wherever fewer blocks result."""
    forward = _absorb(merge_runs(ops, tape, shallow), tape)
    backward = _absorb([op.transpose() for op in reversed(forward)], tape)
    return _narrow([op.transpose() for op in reversed(backward)])


def merge_runs(ops: Iterable[Op], tape: Tape, shallow: bool = False) -> list[Op]:
    """Multiply runs of one-wire ops into one, placed just before the next op on that wire.

    A whole run in a row is the least arithmetic. With `shallow` it is cut up, for later rounds to join.
    """
    merged: list[Op] = []
    waiting: dict[int, Op] = {}
    depths: dict[int, int] = {}
    for op in ops:
        support = op.support
        earlier = [waiting.pop(axis) for axis in support if axis in waiting]
        if len(support) != 1:
            merged += (*earlier, op)
        elif earlier and not (shallow and depths[support[0]] == _DEEPEST):
            waiting[support[0]] = Product.of(earlier[0], op).evaluate(earlier[0], op, tape)
            depths[support[0]] += 1
        else:
            merged += earlier
            waiting[support[0]], depths[support[0]] = op, 0
    return merged + list(waiting.values())


def _absorb(ops: Sequence[Op], tape: Tape) -> list[Op]:
    kept: dict[int, Op] = {}
    history: dict[int, list[int]] = {}  # the kept ops on each axis
    depths = [0] * len(ops)
    for position, op in enumerate(ops):
        support = op.support
        candidates = [history[axis][-1] for axis in reversed(support) if history.get(axis)]
        while candidates:
            at = candidates.pop(0)
            earlier = kept.get(at)
            depth = 1 + max(depths[at], depths[position])
            if (
                not earlier
                or depth > _DEEPEST
                or not all(axis in support and history[axis][-1] == at for axis in earlier.support)
            ):
                continue
            product = Product.of(earlier, op)
            repeats = op.pattern.n_columns // earlier.pattern.n_rows
            apart = repeats * len(blocks_of(earlier.pattern)) + len(blocks_of(op.pattern))
            if len(blocks_of(product.pattern)) < _WORTH_FUSING * apart:
                op, depths[position] = product.evaluate(kept.pop(at), op, tape), depth
                for axis in earlier.support:
                    history[axis].pop()
                    candidates += history[axis][-1:]
        kept[position] = op
        for axis in support:
            history.setdefault(axis, []).append(position)
    return list(kept.values())


def _narrow(ops: Sequence[Op]) -> list[Op]:
    """Finish wires one at a time, each time the one that brings in the fewest others.

    In a shallow circuit the live wires then form a front that sweeps across the register.
    """
    last: dict[int, int] = {}
    parents, cones = [], list[int]()
    bits: dict[int, int] = {}
    for position, op in enumerate(ops):
        parents.append([last[axis] for axis in op.support if axis in last])
        cone = sum(bits.setdefault(axis, 1 << len(bits)) for axis in op.support)
        for parent in parents[-1]:
            cone |= cones[parent]
        cones.append(cone)
        last.update(dict.fromkeys(op.support, position))

    def releases(axis: int, op: Op) -> bool:
        return op.pattern.out_shape[op.axes.index(axis)] == 1 or op.pattern.n_rows < op.pattern.n_columns

    exits = {at: cones[at] for at in sorted(at for axis, at in last.items() if releases(axis, ops[at]))}
    order: dict[int, None] = {}
    for final in sweep_order(exits):
        ancestors, stack = set(), [final]
        while stack:
            if (at := stack.pop()) not in order and at not in ancestors:
                ancestors.add(at)
                stack += parents[at]
        order.update(dict.fromkeys(sorted(ancestors)))
    order.update(dict.fromkeys(range(len(ops))))
    return [ops[at] for at in order]


def sweep_order(cones: Mapping[int, int]) -> Iterator[int]:
    """The keys, next always the one whose cone (a set of wires, as bits) adds least to those before it."""
    left, seen = dict(cones), 0
    while left:
        key = min(left, key=lambda key: (left[key] & ~seen).bit_count())
        seen |= left.pop(key)
        yield key
