"""Cuts a program into passes that work in cache, and writes the tables that the kernels follow.

A pass loads a tile (all values of a few axes), applies many ops to it and stores it. The other axes are
spectators. The lanes of a vector are either different samples, or different values of the spectators.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..blocks import cover
from ..grouping import Group, Shape, groups, strides_of
from ..ops import Pattern, by_structure
from ..program import Program, shape_of

TILE = 4096
"""Vectors in a tile (256 KiB): six wires in the Pauli basis."""
SAVED = 10 * TILE
"""Vectors that a pass may keep for its backward half, so that they stay in cache."""
_STAGGER = 5  # vectors between buffers, so that equal offsets fall in different cache sets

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
    source, target = shape_of(program.source), shape_of(program.target)
    limit = TILE if across_samples else min(TILE, max(program.peak // lanes, 64))
    tiles = [
        (group.members, *_tile_of(group, limit, 1 if across_samples else lanes))
        for group in groups(program.ops, source, limit, SAVED)
    ]
    buffer = (max(peak for *_, peak in tiles) + _STAGGER) * lanes

    pool, shape = _Offsets(), source
    passes, ops, blocks, entries = [], list[tuple[int, ...]](), [], []
    n_blocks, scratch, slot = 0, 0, 1
    for number, (members, axes, _) in enumerate(tiles):
        local = {axis: shape.get(axis, 1) for axis in axes}
        outer = [axis for axis in shape if axis not in local]
        first_op, tile_in, saved_at = len(ops), math.prod(local.values()), 4 * buffer
        strides = strides_of(local, lanes)
        for member in members:
            op, before, strides_before = program.ops[member], local, strides
            if op.pattern.in_shape != op.pattern.out_shape:
                local = local | dict(zip(op.axes, op.pattern.out_shape, strict=True))
                strides = strides_of(local, lanes)
            inner = [axis for axis in axes if axis not in op.axes]
            sides = (tuple([side[axis] for axis in op.axes]) for side in (strides_before, strides))
            blocks.append(_block_table(op.pattern, *sides))
            entries.append((cover(op.pattern).entries, program.first_values[member]))
            repeats = math.prod([local[axis] for axis in inner])
            inner_in, inner_out = pool.add(inner, before, strides_before), pool.add(inner, local, strides)
            varies = any(register for _, register in op.values)
            ops.append((n_blocks, n_blocks + len(blocks[-1]), repeats, inner_in, inner_out, saved_at, varies))
            n_blocks += len(blocks[-1])
            saved_at += (repeats * op.pattern.n_columns + _STAGGER) * lanes
        scratch = max(scratch, saved_at)
        after = target
        if number < len(tiles) - 1:
            after = {axis: count for axis, count in sorted((shape | local).items()) if count > 1}
            slot = max(slot, math.prod(after.values()))
        ends = [(side, strides_of(side)) for side in (shape, after)]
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


@by_structure
def _block_table(pattern: Pattern, strides_in: tuple[int, ...], strides_out: tuple[int, ...]) -> np.ndarray:
    def offsets(flat: np.ndarray, shape: tuple[int, ...], strides: tuple[int, ...]) -> np.ndarray:
        return np.stack(np.unravel_index(flat, (1, *shape)), -1) @ np.array((0, *strides))

    blocks = cover(pattern)
    columns = offsets(blocks.columns, pattern.in_shape, strides_in)
    return np.hstack([columns, offsets(blocks.rows, pattern.out_shape, strides_out), blocks.adds])
