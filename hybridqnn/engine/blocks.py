"""Covers a sparse pattern with 4×4 blocks, the unit of work, and cuts those into lines for the CPU kernels."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from .ops import Pattern, by_structure

SIDE = 4

Block = tuple[list[int], list[int]]


class Lines(NamedTuple):
    """A line is the entries that one row has in one block. Short ones are padded with 0."""

    rows: np.ndarray
    columns: np.ndarray  # (lines, 4)
    entries: np.ndarray  # (lines, 4): their numbers in the pattern
    counts: np.ndarray
    adds: np.ndarray  # whether an earlier line has written this row


@by_structure
def blocks_of(pattern: Pattern) -> list[Block]:
    """Blocks of at most 4 rows and columns that hold every entry, and touch every row and column."""
    n_rows = pattern.n_rows
    linked = DisjointSet(range(n_rows + pattern.n_columns))
    for row, column in pattern.positions:
        linked.merge(row, n_rows + column)
    parts = [
        (sorted(i for i in part if i < n_rows), sorted(i - n_rows for i in part if i >= n_rows))
        for part in linked.subsets()
    ]
    parts.sort(key=lambda part: (-min(map(len, part)), -len(part[0]), -len(part[1]), part))
    columns_of = defaultdict(set)
    for row, column in pattern.positions:
        columns_of[row].add(column)

    large: list[Block] = []
    packed: list[Block] = []
    for rows, columns in parts:
        if max(len(rows), len(columns)) > SIDE:
            for some_rows in _chunks(rows):
                used = set().union(*(columns_of[row] for row in some_rows))
                large += [(some_rows, some) for some in _chunks(columns) if not used.isdisjoint(some)]
            continue
        for their_rows, their_columns in packed:
            if len(their_rows) + len(rows) <= SIDE and len(their_columns) + len(columns) <= SIDE:
                their_rows += rows
                their_columns += columns
                break
        else:
            packed.append((rows, columns))
    return large + packed


@by_structure
def lines_of(pattern: Pattern, transposed: bool) -> Lines:
    """Each block's rows in turn, without their zeros. A row that has no entry at all gets one empty line."""
    step = -1 if transposed else 1
    entry_at = {position[::step]: i for i, position in enumerate(pattern.positions)}
    filled, written, table = {row for row, _ in entry_at}, set[int](), []
    for rows, columns in (block[::step] for block in blocks_of(pattern)):
        for row in rows:
            if (own := [column for column in columns if (row, column) in entry_at]) or row not in filled:
                padding = [0] * (SIDE - len(own))
                entries = [entry_at[row, column] for column in own]
                table.append((row, own + padding, entries + padding, len(own), row in written))
                written.add(row)
    return Lines(*(np.array(column, np.int64) for column in zip(*table, strict=True)))


def _chunks(items: list[int]) -> list[list[int]]:
    return [items[i : i + SIDE] for i in range(0, len(items), SIDE)]
