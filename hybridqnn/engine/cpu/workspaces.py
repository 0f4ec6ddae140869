"""The kernels' working memory, kept between calls: fresh memory costs a page fault for every 4 KiB."""

from __future__ import annotations

import math
import threading
from typing import NamedTuple

import numpy as np

from .kernels import Workspace
from .simd import VECTOR_BYTES

KEPT_BYTES = 1 << 28
"""The largest buffer that is kept for the calling thread's next call."""


class Sizes(NamedTuple):
    dtype: np.dtype
    threads: int
    shared: bool  # whether the threads work on one set of slots
    n_slots: int
    slot: int
    scratch: int
    n_registers: int

    @property
    def parts(self) -> list[tuple[tuple[int, int], np.dtype]]:
        """The shape and type of each array: the slots, then three more for each thread."""
        lanes = VECTOR_BYTES // self.dtype.itemsize
        own = [
            ((1, self.scratch), self.dtype),
            ((4, self.n_registers * lanes), np.dtype("f8")),
            ((5, lanes), np.dtype("i8")),
        ]
        return [((self.n_slots, self.slot), self.dtype)] * (
            1 if self.shared else self.threads
        ) + own * self.threads

    @property
    def n_bytes(self) -> int:
        return sum(math.prod(shape) * kind.itemsize for shape, kind in self.parts)


class _Kept(threading.local):
    def __init__(self) -> None:
        self.buffer = np.empty(0, np.uint8)
        self.carved: dict[Sizes, list[Workspace]] = {}
        self.left: object = None  # marks the forward pass whose states are still in the buffer


kept = _Kept()


def abandon() -> None:
    """Give up the kept buffer, so that the next call makes a new one."""
    kept.buffer, kept.carved = np.empty(0, np.uint8), {}


def aligned(n_bytes: int) -> np.ndarray:
    """Bytes that start on a cache line."""
    raw = np.empty(n_bytes + VECTOR_BYTES, np.uint8)
    return raw[-raw.ctypes.data % VECTOR_BYTES :][:n_bytes]


def workspaces(sizes: Sizes) -> list[Workspace]:
    """One for each thread, carved from the calling thread's buffer. They are valid until its next call."""
    kept.left = None
    if works := kept.carved.get(sizes):
        return works
    parts, threads, shared = sizes.parts, sizes.threads, sizes.shared
    ends = np.cumsum([math.prod(shape) * kind.itemsize for shape, kind in parts])
    buffer = kept.buffer
    if len(buffer) < ends[-1]:
        buffer = aligned(ends[-1])
    arrays = [
        raw.view(kind).reshape(shape)
        for raw, (shape, kind) in zip(np.split(buffer, ends), parts, strict=False)
    ]
    own = arrays[-3 * threads :]
    works = [
        Workspace(arrays[0 if shared else i], own[3 * i][0], own[3 * i + 1], own[3 * i + 2])
        for i in range(threads)
    ]
    if ends[-1] <= KEPT_BYTES:
        if buffer is not kept.buffer or len(kept.carved) > 256:
            kept.buffer, kept.carved = buffer, {}
        kept.carved[sizes] = works
    return works
