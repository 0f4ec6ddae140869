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
    n_parts: int  # and as many threads
    shared: bool  # whether the parts work on one set of slots
    n_slots: int
    slot: int
    scratch: int
    n_registers: int

    @property
    def arrays(self) -> list[tuple[tuple[int, ...], np.dtype]]:
        """The shape and type of each of the workspace's arrays."""
        lanes = VECTOR_BYTES // self.dtype.itemsize
        return [
            ((1 if self.shared else self.n_parts, self.n_slots, self.slot), self.dtype),
            ((self.n_parts, self.scratch), self.dtype),
            ((self.n_parts, 4, self.n_registers * lanes), np.dtype("f8")),
            ((self.n_parts, 5, lanes), np.dtype("i8")),
        ]

    @property
    def n_bytes(self) -> int:
        return sum(math.prod(shape) * kind.itemsize for shape, kind in self.arrays)


class _Kept(threading.local):
    def __init__(self) -> None:
        self.buffer = np.empty(0, np.uint8)
        self.carved: dict[Sizes, Workspace] = {}
        self.left: object = None  # marks the forward pass whose states are still in the buffer


kept = _Kept()


def abandon() -> None:
    """Give up the kept buffer, so that the next call makes a new one."""
    kept.buffer, kept.carved = np.empty(0, np.uint8), {}


def aligned(n_bytes: int) -> np.ndarray:
    """Bytes that start on a cache line."""
    raw = np.empty(n_bytes + VECTOR_BYTES, np.uint8)
    return raw[-raw.ctypes.data % VECTOR_BYTES :][:n_bytes]


def workspaces(sizes: Sizes) -> Workspace:
    """Those of all parts in one, carved from the calling thread's buffer, and valid until its next call."""
    kept.left = None
    if works := kept.carved.get(sizes):
        return works
    arrays = sizes.arrays
    ends = np.cumsum([math.prod(shape) * kind.itemsize for shape, kind in arrays])
    buffer = kept.buffer
    if len(buffer) < ends[-1]:
        buffer = aligned(ends[-1])
    pieces = zip(np.split(buffer, ends), arrays, strict=False)
    works = Workspace(*(raw.view(kind).reshape(shape) for raw, (shape, kind) in pieces))
    if ends[-1] <= KEPT_BYTES:
        if buffer is not kept.buffer or len(kept.carved) > 256:
            kept.buffer, kept.carved = buffer, {}
        kept.carved[sizes] = works
    return works
