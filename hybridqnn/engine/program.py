"""A program: fused ops from one real tensor to another. It is all that a back end sees."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from .blocks import blocks_of
from .ops import Letters, Op
from .tape import ONE, FlatTape, Tape
from .taps import Tap, with_taps

Layout = Mapping[int, Letters]
"""The axes of a tensor with their letters, the slowest first."""

CALL_SECONDS = 6e-5
BLOCK_SECONDS = 1.5e-9
"""Rough costs of a value with its gradient, for a call and for one block of one sample. They only rank plans."""
_WORTH_TAPPING = 0.95
_MANY_LEVELS = 32


def size(layout: Layout) -> int:
    return math.prod(map(len, layout.values()))


def shape_of(layout: Layout) -> dict[int, int]:
    return {axis: len(letters) for axis, letters in layout.items()}


class Program:
    """Maps tensors laid out as `source` to tensors laid out as `target`, linearly."""

    def __init__(
        self,
        ops: Sequence[Op],
        tape: Tape,
        source: Layout,
        target: Layout,
        taps: Mapping[int, list[Tap]] | None = None,
        shallow: Callable[[], Program] | None = None,
    ) -> None:
        self.ops = list(ops) or [Op.of((), [(((), ()), ONE)])]
        self.source, self.target = dict(source), dict(target)
        self.source_size, self.target_size = size(source), size(target)
        self._tape, self._shallow, self.taps = tape, shallow, dict(sorted((taps or {}).items()))
        self.compiled: dict[Any, Any] = {}  # each back end's tables
        self.work = sum(map(len, self.taps.values()))
        self.peak = entries = self.source_size
        for op in self.ops:
            spectators = entries // op.pattern.n_columns
            entries = spectators * op.pattern.n_rows
            self.work += spectators * len(blocks_of(op.pattern))
            self.peak = max(self.peak, entries)

    def transpose(self) -> Program:
        ops = [op.transpose() for op in reversed(self.ops)]
        again = self._shallow and (lambda: self.shallow.transpose())
        return Program(ops, self._tape, self.target, self.source, shallow=again)

    @cached_property
    def shallow(self) -> Program:
        """The same map, fused anew if its tape has many levels. Torch takes a few calls for each."""
        return self._shallow() if self._shallow and len(self.entries[0].groups) > _MANY_LEVELS else self

    @cached_property
    def tapped(self) -> Program:
        """The same map with taps, where those save work. Only the kernels follow taps."""
        if len(self.target) != 1 or self.taps:
            return self
        ops, taps = with_taps(self.ops, *next(iter(self.target.items())))
        tapped = Program(ops, self._tape, self.source, self.target, taps) if taps else self
        return tapped if tapped.work < _WORTH_TAPPING * self.work else self

    def seconds(self, batch: int) -> float:
        return CALL_SECONDS + BLOCK_SECONDS * min(self.tapped.work * batch, 10**300)

    @cached_property
    def entries(self) -> tuple[FlatTape, np.ndarray, np.ndarray]:
        """The tape, and the scale and register of each op's values, one op after another, and then of the taps."""
        values = [value for op in self.ops for value in op.values]
        values += [tap.value for taps in self.taps.values() for tap in taps]
        scales = np.array([scale for scale, _ in values], np.float64)
        tape, registers = self._tape.flatten(np.array([register for _, register in values], np.int64))
        return tape, scales, registers

    @cached_property
    def first_values(self) -> list[int]:
        """Where each op's values begin among those of `entries`."""
        return [0, *accumulate(len(op.values) for op in self.ops)]
