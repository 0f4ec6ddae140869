"""A program: fused ops from one real tensor to another. It is all that a back end sees."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from .blocks import blocks_of
from .ops import Letters, Op
from .tape import ONE, FlatTape, Tape

Layout = Mapping[int, Letters]
"""The axes of a tensor with their letters, the slowest first."""

CALL_SECONDS = 6e-5
BLOCK_SECONDS = 1.5e-9
"""Rough costs of a value with its gradient, for a call and for one block of one sample. They only rank plans."""


def size(layout: Layout) -> int:
    return math.prod(map(len, layout.values()))


def shape_of(layout: Layout) -> dict[int, int]:
    return {axis: len(letters) for axis, letters in layout.items()}


class Program:
    """Maps tensors laid out as `source` to tensors laid out as `target`, linearly."""

    def __init__(self, ops: Sequence[Op], tape: Tape, source: Layout, target: Layout) -> None:
        self.ops = list(ops) or [Op.of((), [(((), ()), ONE)])]
        self.source, self.target = dict(source), dict(target)
        self.source_size, self.target_size = size(source), size(target)
        self._tape = tape
        self.compiled: dict[Any, Any] = {}  # each back end's tables
        self.work, self.peak, entries = 0, self.source_size, self.source_size
        for op in self.ops:
            spectators = entries // op.pattern.n_columns
            entries = spectators * op.pattern.n_rows
            self.work += spectators * len(blocks_of(op.pattern))
            self.peak = max(self.peak, entries)

    def transpose(self) -> Program:
        return Program([op.transpose() for op in reversed(self.ops)], self._tape, self.target, self.source)

    def seconds(self, batch: int) -> float:
        return CALL_SECONDS + BLOCK_SECONDS * min(self.work * batch, 10**300)

    @cached_property
    def entries(self) -> tuple[FlatTape, np.ndarray, np.ndarray]:
        """The tape, and the scale and register of each op's values, one op after another."""
        scales = np.array([scale for op in self.ops for scale, _ in op.values], np.float64)
        tape, registers = self._tape.flatten(np.array([r for op in self.ops for _, r in op.values], np.int64))
        return tape, scales, registers

    @cached_property
    def first_values(self) -> list[int]:
        """Where each op's values begin among those of `entries`."""
        return [0, *accumulate(len(op.values) for op in self.ops)]
