"""Kernels for one op on one tile: its product with the tile, and the gradient of its entries.

Both go line by line. A line is up to four entries of one row, few enough to stay in registers, so zeros cost nothing.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from . import tiling as t
from .jit import inlined, plain
from .simd import cast, item, lanes, load, splat, store
from .tiling import Tables

_RUN = 16
"""Repeats that one line takes in a row. The next line then finds their columns in the first-level cache."""


@inlined
def _at(table: np.ndarray, row: int, column: int) -> int:
    return item(table, row * table.shape[1] + column)


@inlined
def _four(table: np.ndarray, row: int, at: int) -> Any:
    return _at(table, row, at), _at(table, row, at + 1), _at(table, row, at + 2), _at(table, row, at + 3)


@inlined
def _load4(scratch: np.ndarray, at: int, o: Any) -> Any:
    a, b = load(scratch, at + o[0], scratch), load(scratch, at + o[1], scratch)
    return a, b, load(scratch, at + o[2], scratch), load(scratch, at + o[3], scratch)


@inlined
def _multiply(tables: Tables, scratch: np.ndarray, line: int, run: Any, add: int, count: int) -> None:
    """A line with `count` entries. The compiler knows that number, and drops what it does not need."""
    source, target, reads, writes, length = run
    m = _load4(scratch, tables.entries, _four(tables.lines, line, plain(t.ENTRIES)))
    columns, row = _four(tables.lines, line, plain(t.COLUMNS)), target + _at(tables.lines, line, plain(t.ROW))
    for i in range(length):
        v = _load4(scratch, source + item(tables.offsets, reads + i), columns)
        at = row + item(tables.offsets, writes + i)
        total = m[0] * v[0] if count > 0 else cast(splat(0.0, scratch), scratch)
        total = total + m[1] * v[1] if count > 1 else total
        total = total + m[2] * v[2] if count > 2 else total
        total = total + m[3] * v[3] if count > 3 else total
        store(scratch, at, total + load(scratch, at, scratch) if add else total)


@inlined
def apply(
    tables: Tables,
    op: int,
    values: np.ndarray,
    scratch: np.ndarray,
    source: int,
    target: int,
    back: int,
    add: int,
) -> None:
    """Multiply a tile by an op, or by its transpose if `back` is 1; add to the target if `add` is 1."""
    at = tables.entries
    for k in range(tables.ops[op, t.FIRST_VALUE], tables.ops[op, t.END_VALUE]):
        store(
            scratch,
            at,
            splat(item(tables.scales, k), scratch) * load(values, item(tables.registers, k), scratch),
        )
        at += lanes(scratch)
    reads, writes = tables.ops[op, t.INNER_IN + back], tables.ops[op, t.INNER_OUT - back]
    first, end, repeats = (
        tables.ops[op, t.LINES + back],
        tables.ops[op, t.LINES + back + 1],
        tables.ops[op, t.REPEATS],
    )
    for i in range(0, repeats, _RUN):
        run = source, target, reads + i, writes + i, min(_RUN, repeats - i)
        for line in range(first, end):
            count, adds = (
                _at(tables.lines, line, plain(t.COUNT)),
                add | _at(tables.lines, line, plain(t.ADDS)),
            )
            if count == 4:
                _multiply(tables, scratch, line, run, adds, plain(4))
            elif count == 3:
                _multiply(tables, scratch, line, run, adds, plain(3))
            elif count == 2:
                _multiply(tables, scratch, line, run, adds, plain(2))
            elif count == 1:
                _multiply(tables, scratch, line, run, adds, plain(1))
            else:
                _multiply(tables, scratch, line, run, adds, plain(0))


@inlined
def _accumulate(tables: Tables, scratch: np.ndarray, line: int, run: Any, count: int) -> None:
    state, adjoint, reads, writes, length = run
    entries, columns = (
        _four(tables.lines, line, plain(t.ENTRIES)),
        _four(tables.lines, line, plain(t.COLUMNS)),
    )
    a, b, c, d = _load4(scratch, tables.entries, entries)
    row = adjoint + _at(tables.lines, line, plain(t.ROW))
    for i in range(length):
        v = _load4(scratch, state + item(tables.offsets, reads + i), columns)
        g = load(scratch, row + item(tables.offsets, writes + i), scratch)
        a, b, c, d = a + g * v[0], b + g * v[1], c + g * v[2], d + g * v[3]
    store(scratch, tables.entries + entries[0], a)
    if count > 1:
        store(scratch, tables.entries + entries[1], b)
    if count > 2:
        store(scratch, tables.entries + entries[2], c)
    if count > 3:
        store(scratch, tables.entries + entries[3], d)


@inlined
def correlate(
    tables: Tables, op: int, adjoints: np.ndarray, scratch: np.ndarray, state: int, adjoint: int
) -> None:
    """Add the gradient of each of an op's entries, Σ adjoint[row]·state[column], to its register."""
    first_value, n_values = (
        tables.ops[op, t.FIRST_VALUE],
        tables.ops[op, t.END_VALUE] - tables.ops[op, t.FIRST_VALUE],
    )
    for k in range(n_values):
        store(scratch, tables.entries + k * lanes(scratch), splat(0.0, scratch))
    reads, writes, repeats = (
        tables.ops[op, t.INNER_IN],
        tables.ops[op, t.INNER_OUT],
        tables.ops[op, t.REPEATS],
    )
    first, end = tables.ops[op, t.LINES], tables.ops[op, t.LINES + 1]
    for i in range(0, repeats, _RUN):
        run = state, adjoint, reads + i, writes + i, min(_RUN, repeats - i)
        for line in range(first, end):
            count = _at(tables.lines, line, plain(t.COUNT)) * _at(tables.lines, line, plain(t.LINE_VARIES))
            if count == 4:
                _accumulate(tables, scratch, line, run, plain(4))
            elif count == 3:
                _accumulate(tables, scratch, line, run, plain(3))
            elif count == 2:
                _accumulate(tables, scratch, line, run, plain(2))
            elif count == 1:
                _accumulate(tables, scratch, line, run, plain(1))
    for k in range(n_values):
        at = item(tables.registers, first_value + k)
        if at:
            total = cast(load(scratch, tables.entries + k * lanes(scratch), scratch), adjoints)
            scale = splat(item(tables.scales, first_value + k), scratch)
            store(adjoints, at, load(adjoints, at, scratch) + scale * total)
