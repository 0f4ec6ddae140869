"""Takes finished results out of the state, so that they do not ride along with the wires that are still live.

Every later op keeps the trace, so of a finished result only the entry with I on all live wires counts. A tap adds
that entry to the output at once. Z on each wire of a shallow circuit then costs hardly more than Z on one.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from .ops import Index, Letters, Op
from .tape import ONE, Value


class Tap(NamedTuple):
    """Adds `value` times one entry of an op's input to a column of the output, with other axes at their first."""

    entry: int  # as a column of the op's matrix
    column: int
    value: Value


def with_taps(ops: Sequence[Op], axis: int, columns: Letters) -> tuple[list[Op], dict[int, list[Tap]]]:
    """The same map onto the `columns` of `axis`, as smaller ops and the taps at some of their positions."""
    ops, taps = list(ops), dict[int, list[Tap]]()
    readings = [position for position, op in enumerate(ops) if axis in op.axes]
    if len(readings) < 2 or not all(axis in op.axes or _keeps_first_entry(op) for op in ops):
        return ops, taps
    finished = {letter: column for column, letter in enumerate(columns)}
    for position in reversed(readings):
        op = ops[position]
        place, outs, ins = op.axes.index(axis), list(op.pattern.outs), list(op.pattern.ins)
        final = [
            (column, finished[row[place]], value)
            for (row, column), value in zip(op.pattern.entries, op.values, strict=True)
            if row[place] in finished and _is_first(row, outs, place)
        ]
        if position != readings[-1]:  # the last one writes the output itself
            outs[place] = tuple(letter for letter in outs[place] if letter not in finished)
        uses = Counter(column[place] for _, column in op.pattern.entries)
        finished = {
            column[place]: target
            for column, target, value in final
            if value == ONE and uses[column[place]] == 1 and _is_first(column, ins, place)
        }
        if position == readings[0] or len(finished) == len(ins[place]):  # a state must remain
            finished = {}
        ins[place] = tuple(letter for letter in ins[place] if letter not in finished)
        ops[position] = op = op.restrict(tuple(outs), tuple(ins))
        if position != readings[-1]:
            at = op.pattern.column_numbers
            taps[position] = [Tap(at[entry], target, value) for entry, target, value in final if entry in at]
    return ops, taps


def _keeps_first_entry(op: Op) -> bool:
    return [(column, op.values[i]) for i, column in op.pattern.first_row] == [(0, ONE)]


def _is_first(index: Index, letters: Sequence[Letters], but: int) -> bool:
    return all(place == but or letter == letters[place][0] for place, letter in enumerate(index))
