"""Cuts a program's ops into groups that each stay on a few axes: the CPU's passes, and torch's matrices."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .ops import Op

_LOOKAHEAD = 200

Shape = Mapping[int, int]
"""The number of letters on each axis."""


class Group(NamedTuple):
    members: list[int]  # the ops' positions, in the order to apply them
    axes: set[int]
    peak: int  # the most entries that these axes have at once
    total: int  # their entries before each member, summed
    after: Shape  # of the whole tensor


def groups(
    ops: Sequence[Op], source: Shape, peak_limit: int, total_limit: float = math.inf
) -> Iterator[Group]:
    """Take ops in order while they fit, and reach past those that do not for more on the same axes.

    An op that enlarges the tensor overtakes none, so the program's peak stands. One that never fits goes alone.
    """
    shape, todo = dict(source), deque(range(len(ops)))
    while todo:
        members, skipped = list[int](), list[int]()
        axes, blocked = set[int](), set[int]()
        size, peak, total = 1, 1, 0
        while todo and len(skipped) < _LOOKAHEAD:
            op = ops[member := todo.popleft()]
            pattern = op.pattern
            if blocked.isdisjoint(op.support) and not (skipped and pattern.n_rows > pattern.n_columns):
                factor = math.prod([shape.get(axis, 1) for axis in op.axes if axis not in axes])
                after = size * factor // pattern.n_columns * pattern.n_rows
                grown = after, max(peak * factor, after), (total + size) * factor
                if not members or (grown[1] <= peak_limit and grown[2] <= total_limit):
                    size, peak, total = grown
                    members.append(member)
                    axes.update(op.axes)
                    shape.update(zip(op.axes, pattern.out_shape, strict=True))
                    continue
            skipped.append(member)
            blocked.update(op.support)
            if blocked >= axes and size * 2 > peak_limit:
                break
        todo.extendleft(reversed(skipped))
        shape = {axis: count for axis, count in shape.items() if count > 1}
        yield Group(members, axes, peak, total, dict(shape))
