"""Covers a sparse pattern with dense 4×4 blocks: the one shape that the CPU kernels multiply."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from .ops import Pattern, by_structure

SIDE = 4

Block = tuple[list[int], list[int]]


class Cover(NamedTuple):
    """A short block is padded in front with zero rows that repeat its first; the true row is stored last."""

    rows: np.ndarray  # (blocks, 4)
    columns: np.ndarray  # (blocks, 4)
    entries: np.ndarray  # (blocks, 16): the index among the pattern's entries, or -1 for 0
    adds: np.ndarray  # (blocks, 2): whether an earlier block has written these rows, and these columns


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
def cover(pattern: Pattern) -> Cover:
    entry_at = {position: i for i, position in enumerate(pattern.positions)}
    written: tuple[set[int], set[int]] = set(), set()
    table = []
    for block in blocks_of(pattern):
        rows, columns = ([-1] * (SIDE - len(side)) + side for side in block)
        entries = [entry_at.get((row, column), -1) for row in rows for column in columns]
        # A block with an empty side only writes zeros. Such blocks come last, so they can add 0 to index 0.
        padded = [(side or [0])[:1] * (SIDE - len(side)) + side for side in block]
        adds = [side[0] in seen for side, seen in zip(padded, written, strict=True)]
        for side, seen in zip(padded, written, strict=True):
            seen.update(side)
        table.append((*padded, entries, adds))
    return Cover(*(np.array(column, np.int64) for column in zip(*table, strict=True)))


def _chunks(items: list[int]) -> list[list[int]]:
    return [items[i : i + SIDE] for i in range(0, len(items), SIDE)]
