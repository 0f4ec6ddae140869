"""Cuts a program into passes that work in cache, and writes the tables that the kernels follow.

A pass loads a tile (all values of a few axes), applies many ops to it and stores it. The other axes are
spectators. The lanes of a vector are either different samples, or different values of the spectators.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..blocks import cover
from ..ops import Op, Pattern, by_structure
from ..program import Program

TILE = 4096
"""Vectors in a tile (256 KiB): six wires in the Pauli basis."""
SAVED = 10 * TILE
"""Vectors that a pass may keep for its backward half, so that they stay in cache."""
_LOOKAHEAD = 200
_STAGGER = 5  # vectors between buffers, so that equal offsets fall in different cache sets

Shape = Mapping[int, int]

# The columns of the tables. IN and OUT are each followed by the other side's twin.
FIRST_OP, END_OP, SPECTATORS, TILE_IN, TILE_OUT, ROWS_IN, ROWS_OUT, OUTER_IN, OUTER_OUT = range(9)
FIRST_BLOCK, END_BLOCK, REPEATS, INNER_IN, INNER_OUT, SAVED_AT, VARIES = range(7)
COLUMNS, ROWS, ADDS = 0, 4, 8


class Tables(NamedTuple):
    passes: np.ndarray
    ops: np.ndarray
    blocks: np.ndarray  # offsets of 4 columns and 4 rows in the tile, and whether to add to each side
    scales: np.ndarray  # (blocks, 16)
    registers: np.ndarray  # (blocks, 16)
    offsets: np.ndarray  # the lists of offsets to which ROWS, OUTER and INNER point
    buffer: int  # elements in each of the four buffers with which the scratch space starts


class Tiling(NamedTuple):
    tables: Tables
    scratch: int  # elements
    slot: int  # entries in the largest state between two passes
    in_place: tuple[bool, ...]  # for each pass, whether it stores each tile where it loaded it


class _Offsets:
    """A pool of offset lists, each stored once."""

    def __init__(self) -> None:
        self.lists: list[np.ndarray] = []
        self._starts: dict[tuple[tuple[int, int], ...], int] = {}
        self._end = 0

    def add(self, axes: Iterable[int], shape: Shape, strides: Shape) -> int:
        key = tuple([(shape[axis], strides[axis]) for axis in axes if shape.get(axis, 1) > 1])
        if key not in self._starts:
            offsets = np.zeros(1, np.int64)
            for count, stride in key:
                offsets = np.add.outer(offsets, stride * np.arange(count)).ravel()
            self.lists.append(offsets)
            self._starts[key], self._end = self._end, self._end + len(offsets)
        return self._starts[key]


def tile(program: Program, lanes: int, across_samples: bool) -> Tiling:
    tape, scales, registers = program.entries
    first_values = np.cumsum([0, *(len(op.values) for op in program.ops)]).tolist()
    source, target = (
        {a: len(letters) for a, letters in side.items()} for side in (program.source, program.target)
    )
    limit = TILE if across_samples else min(TILE, max(program.peak // lanes, 64))
    groups = list(_passes(program.ops, source, limit, 1 if across_samples else lanes))
    buffer = (max(peak for *_, peak in groups) + _STAGGER) * lanes

    pool, shape = _Offsets(), source
    passes, ops, blocks, entries = [], list[tuple[int, ...]](), [], []
    n_blocks, scratch, slot = 0, 0, 1
    for number, (members, axes, _) in enumerate(groups):
        local = {axis: shape.get(axis, 1) for axis in axes}
        outer = [axis for axis in shape if axis not in local]
        first_op, tile_in, saved_at = len(ops), math.prod(local.values()), 4 * buffer
        strides = _strides(local, lanes)
        for member in members:
            op, before, strides_before = program.ops[member], local, strides
            if op.pattern.in_shape != op.pattern.out_shape:
                local = local | dict(zip(op.axes, op.pattern.out_shape, strict=True))
                strides = _strides(local, lanes)
            inner = [axis for axis in axes if axis not in op.axes]
            sides = (tuple([side[axis] for axis in op.axes]) for side in (strides_before, strides))
            blocks.append(_block_table(op.pattern, *sides))
            entries.append((cover(op.pattern).entries, first_values[member]))
            repeats = math.prod([local[axis] for axis in inner])
            inner_in, inner_out = pool.add(inner, before, strides_before), pool.add(inner, local, strides)
            varies = any(register for _, register in op.values)
            ops.append((n_blocks, n_blocks + len(blocks[-1]), repeats, inner_in, inner_out, saved_at, varies))
            n_blocks += len(blocks[-1])
            saved_at += (repeats * op.pattern.n_columns + _STAGGER) * lanes
        scratch = max(scratch, saved_at)
        after = target
        if number < len(groups) - 1:
            after = {axis: count for axis, count in sorted((shape | local).items()) if count > 1}
            slot = max(slot, math.prod(after.values()))
        ends = [(side, _strides(side, 1)) for side in (shape, after)]
        counts = math.prod(shape[axis] for axis in outer), tile_in, math.prod(local.values())
        passes.append(
            (first_op, len(ops), *counts, *(pool.add(a, *end) for a in (axes, outer) for end in ends))
        )
        shape = after

    within = np.concatenate([table for table, _ in entries])
    firsts = np.repeat([first for _, first in entries], [len(table) for table, _ in entries])
    value = np.where(within < 0, -1, within + firsts[:, None])  # -1 finds the 0 appended below
    tables = Tables(
        np.array(passes, np.int64),
        np.array(ops, np.int64),
        np.concatenate(blocks),
        np.append(scales, 0.0)[value],
        np.append(registers, 0)[value] * lanes,
        np.concatenate(pool.lists),
        buffer,
    )
    in_place = tuple(row[ROWS_IN] == row[ROWS_OUT] and row[OUTER_IN] == row[OUTER_OUT] for row in passes)
    return Tiling(tables, scratch, slot, in_place)


def _passes(
    ops: Sequence[Op], source: Shape, limit: int, lanes: int
) -> Iterator[tuple[list[int], list[int], int]]:
    """Yield each pass's ops, its tile's axes and the tile's largest size.

    A pass takes ops in order while they fit, and reaches past those that do not for ops on its own axes.
    """
    shape, todo = dict(source), deque(range(len(ops)))
    while todo:
        members, skipped = list[int](), list[int]()
        axes, blocked = set[int](), set[int]()
        size, peak, saved = 1, 1, 0
        while todo and len(skipped) < _LOOKAHEAD:
            op = ops[member := todo.popleft()]
            pattern = op.pattern
            if blocked.isdisjoint(op.support) and not (skipped and pattern.n_rows > pattern.n_columns):
                factor = math.prod([shape.get(axis, 1) for axis in op.axes if axis not in axes])
                after = size * factor // pattern.n_columns * pattern.n_rows
                grown = after, max(peak * factor, after), (saved + size) * factor
                if not members or (grown[1] <= limit and grown[2] <= SAVED):
                    size, peak, saved = grown
                    members.append(member)
                    axes.update(op.axes)
                    shape.update(zip(op.axes, pattern.out_shape, strict=True))
                    continue
            skipped.append(member)
            blocked.update(op.support)
            if blocked >= axes and size * 2 > limit:
                break
        todo.extendleft(reversed(skipped))
        # Leave the fastest spectators to the lanes, and fill the tile with others to lengthen the inner loops.
        reserved = 1
        for axis in sorted(shape.keys() - axes, reverse=True):
            if reserved < lanes:
                reserved *= shape[axis]
            elif peak * shape[axis] <= limit and saved * shape[axis] <= SAVED:
                peak, saved = peak * shape[axis], saved * shape[axis]
                axes.add(axis)
        yield members, sorted(axes), peak
        shape = {axis: count for axis, count in shape.items() if count > 1}


def _strides(shape: Shape, unit: int) -> dict[int, int]:
    strides = {}
    for axis in reversed(list(shape)):
        strides[axis], unit = unit, unit * shape[axis]
    return strides


@by_structure
def _block_table(pattern: Pattern, strides_in: tuple[int, ...], strides_out: tuple[int, ...]) -> np.ndarray:
    def offsets(flat: np.ndarray, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
        return np.stack(np.unravel_index(flat, (1, *shape)), -1) @ np.array((0, *strides))

    blocks = cover(pattern)
    columns = offsets(blocks.columns, pattern.in_shape, strides_in)
    return np.hstack([columns, offsets(blocks.rows, pattern.out_shape, strides_out), blocks.adds])
