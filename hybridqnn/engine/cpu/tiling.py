"""Cuts a program into passes that work in cache, and writes the tables that the kernels follow.

A pass loads a tile (all values of a few axes), applies many ops to it and stores it. The other axes are
spectators. The lanes of a vector are either different samples, or different values of the spectators.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..blocks import SIDE, lines_of
from ..grouping import Group, Shape, groups
from ..ops import Pattern, by_structure
from ..program import Program, shape_of

TILE = 4096
"""Vectors in a tile (256 KiB): six wires in the Pauli basis."""
SAVED = 10 * TILE
"""Vectors that a pass may keep for its backward half, so that they stay in cache."""
_PAGE = 1024  # elements
_STAGGER = 5  # vectors between buffers, so that equal offsets fall in different cache sets

# The columns of the tables. IN and OUT are each followed by the other side's twin.
FIRST_OP, END_OP, SPECTATORS, TILE_IN, TILE_OUT, ROWS_IN, ROWS_OUT, OUTER_IN, OUTER_OUT = range(9)
REPEATS, INNER_IN, INNER_OUT, SAVED_AT, VARIES, FIRST_VALUE, END_VALUE, FIRST_TAP, END_TAP = range(9)
LINES = 9  # where an op's lines begin, where those of its transpose begin, and where they end
ROW, COLUMNS, ENTRIES, COUNT, ADDS, LINE_VARIES = 0, 1, 5, 9, 10, 11


class Tables(NamedTuple):
    passes: np.ndarray
    ops: np.ndarray
    lines: np.ndarray  # rows and columns are offsets in the tile, and entries offsets from `entries`
    taps: np.ndarray  # an offset in the tile, the output's column, and the number of the value
    scales: np.ndarray  # of the program's values
    registers: np.ndarray
    offsets: np.ndarray  # the lists of offsets to which ROWS, OUTER and INNER point
    buffer: int  # elements in each of the four buffers with which the scratch space starts
    entries: int  # where it holds the entries of the op at work, or their gradients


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


class _OpTables:
    """Gathers the rows of the ops, their lines and their taps, in the order in which they run."""

    def __init__(self, program: Program, lanes: int, pool: _Offsets) -> None:
        self._program, self._lanes, self._pool = program, lanes, pool
        self.ops: list[tuple[int, ...]] = []
        self._lines: list[np.ndarray] = []
        self._taps: list[tuple[Any, ...]] = []

    def add(self, member: int, before: Shape, saved_at: int) -> Shape:
        """Add an op on a tile of this shape, and return the shape that it leaves."""
        program, first_tap = self._program, len(self._taps)
        axes, pattern, values = program.ops[member]
        after = {**before, **dict(zip(axes, pattern.out_shape, strict=True))}
        sides = [(shape, _strides(shape, self._lanes)) for shape in (before, after)]
        reads, writes = (tuple([strides[axis] for axis in axes]) for _, strides in sides)
        bounds = [self.ops[-1][-1] if self.ops else 0]
        for transposed in (False, True):
            self._lines.append(_line_table(pattern, transposed, reads, writes))
            bounds.append(bounds[-1] + len(self._lines[-1]))
        for entry, column, _ in program.taps.get(member, ()):
            # Taps all share the output's axis, so they run in the order in which their values stand.
            value = program.first_values[-1] + len(self._taps)
            self._taps.append((_offsets(entry, pattern.in_shape, reads), column, value))
        inner = [axis for axis in before if axis not in axes]
        loop = math.prod([before[axis] for axis in inner]), *(self._pool.add(inner, *side) for side in sides)
        spans = *program.first_values[member : member + 2], first_tap, len(self._taps), *bounds
        self.ops.append((*loop, saved_at, any(register for _, register in values), *spans))
        return after

    def finish(self, passes: np.ndarray, buffer: int, entries: int) -> Tables:
        _, scales, registers = self._program.entries
        ops, lines = np.array(self.ops, np.int64), np.concatenate(self._lines)
        numbers = lines[:, ENTRIES:COUNT] + ops[:, [FIRST_VALUE]].repeat(ops[:, -1] - ops[:, LINES], 0)
        varies = (np.append(registers, 0)[numbers] * (np.arange(SIDE) < lines[:, [COUNT]])).any(1)
        lines[:, ENTRIES:COUNT] *= self._lanes
        lines, taps = np.column_stack([lines, varies]), np.array(self._taps, np.int64).reshape(-1, 3)
        offsets = np.concatenate(self._pool.lists)
        return Tables(passes, ops, lines, taps, scales, registers * self._lanes, offsets, buffer, entries)


def tile(program: Program, lanes: int, across_samples: bool) -> Tiling:
    shape, target = shape_of(program.source), shape_of(program.target)
    limit = TILE if across_samples else min(TILE, max(program.peak // lanes, 64))
    tiles = [
        (group.members, *_tile_of(group, limit, 1 if across_samples else lanes))
        for group in groups(program.ops, shape, limit, SAVED)
    ]
    buffer = (max(peak for *_, peak in tiles) + _STAGGER) * lanes

    pool, strides = _Offsets(), _strides(shape, 1)
    tables, passes, scratch, slot = _OpTables(program, lanes, pool), [], 0, 1
    for number, (members, axes, _) in enumerate(tiles):
        local: Shape = {axis: shape.get(axis, 1) for axis in axes}
        outer = [axis for axis in shape if axis not in local]
        first_op, tile_in, saved_at = len(tables.ops), math.prod(local.values()), 4 * buffer
        for member in members:
            saved = (math.prod(local.values()) + _STAGGER) * lanes
            local, saved_at = tables.add(member, local, saved_at), saved_at + saved
        scratch = max(scratch, saved_at)
        after, strides_after = target, _strides(target, 1)
        if number < len(tiles) - 1:
            after = {axis: count for axis, count in sorted({**shape, **local}.items()) if count > 1}
            strides_after = _strides(after, 1, 0 if across_samples else lanes)
            slot = max(slot, 1 + sum((after[axis] - 1) * strides_after[axis] for axis in after))
        counts = math.prod(shape[axis] for axis in outer), tile_in, math.prod(local.values())
        lists = (
            pool.add(some, *end)
            for some in (axes, outer)
            for end in ((shape, strides), (after, strides_after))
        )
        passes.append((first_op, len(tables.ops), *counts, *lists))
        shape, strides = after, strides_after

    in_place = tuple(row[ROWS_IN] == row[ROWS_OUT] and row[OUTER_IN] == row[OUTER_OUT] for row in passes)
    entries = max(1, *(len(op.values) for op in program.ops)) * lanes
    finished = tables.finish(np.array(passes, np.int64), buffer, scratch)
    return Tiling(finished, scratch + entries, slot, in_place)


def _tile_of(group: Group, limit: int, lanes: int) -> tuple[list[int], int]:
    """The axes of a pass's tile, and its largest size.

    The fastest spectators are left to the lanes, and others fill the tile to lengthen the inner loops.
    """
    axes, reserved, filling = set(group.axes), 1, 1
    for axis in sorted(group.after.keys() - axes, reverse=True):
        count = group.after[axis]
        if reserved < lanes:
            reserved *= count
        elif group.peak * filling * count <= limit and group.total * filling * count <= SAVED:
            filling *= count
            axes.add(axis)
    return sorted(axes), group.peak * filling


def _strides(shape: Shape, unit: int, padding: int = 0) -> dict[int, int]:
    """With `padding`, none is a multiple of a page: lanes that lie whole pages apart evict each other from cache."""
    strides = {}
    for axis in reversed(list(shape)):
        strides[axis] = unit if unit % _PAGE else unit + padding
        unit = strides[axis] * shape[axis]
    return strides


def _offsets(flat: np.ndarray | int, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
    return np.stack(np.unravel_index(flat, (1, *shape)), -1) @ np.array((0, *strides))


@by_structure
def _line_table(
    pattern: Pattern, transposed: bool, strides_in: tuple[int, ...], strides_out: tuple[int, ...]
) -> np.ndarray:
    rows, columns, *rest = lines_of(pattern, transposed)
    before, after = (pattern.in_shape, strides_in), (pattern.out_shape, strides_out)
    reads, writes = (after, before) if transposed else (before, after)
    return np.column_stack([_offsets(rows, *writes), _offsets(columns, *reads), *rest])
