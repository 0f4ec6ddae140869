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

NOTHING = np.zeros((1, 0))


class Sizes(NamedTuple):
    dtype: np.dtype
    threads: int
    shared: bool  # whether the threads work on one set of slots
    n_slots: int
    slot: int
    scratch: int
    n_registers: int


class _Kept(threading.local):
    def __init__(self) -> None:
        self.buffer = np.empty(0, np.uint8)
        self.carved: dict[Sizes, list[Workspace]] = {}


_kept = _Kept()


def abandon() -> None:
    """Give up the kept buffer, so that the next call makes a new one."""
    _kept.buffer, _kept.carved = np.empty(0, np.uint8), {}


def aligned(n_bytes: int) -> np.ndarray:
    """Bytes that start on a cache line."""
    raw = np.empty(n_bytes + VECTOR_BYTES, np.uint8)
    return raw[-raw.ctypes.data % VECTOR_BYTES :][:n_bytes]


def workspaces(sizes: Sizes) -> list[Workspace]:
    """One for each thread, carved from the calling thread's buffer. They are valid until its next call."""
    if works := _kept.carved.get(sizes):
        return works
    dtype, threads, shared, n_slots, slot, scratch, n_registers = sizes
    lanes = VECTOR_BYTES // dtype.itemsize
    parts = [((n_slots, slot), dtype)] * (1 if shared else threads)
    parts += [
        ((1, scratch), dtype),
        ((4, n_registers * lanes), np.dtype("f8")),
        ((5, lanes), np.dtype("i8")),
    ] * threads
    ends = np.cumsum([math.prod(shape) * kind.itemsize for shape, kind in parts])
    buffer = _kept.buffer
    if len(buffer) < ends[-1]:
        buffer = aligned(ends[-1])
    arrays = [
        raw.view(kind).reshape(shape)
        for raw, (shape, kind) in zip(np.split(buffer, ends), parts, strict=False)
    ]
    own = arrays[-3 * threads :]
    works = [
        Workspace(arrays[0 if shared else i], own[3 * i][0], own[3 * i + 1], own[3 * i + 2], NOTHING, NOTHING)
        for i in range(threads)
    ]
    if ends[-1] <= KEPT_BYTES:
        if buffer is not _kept.buffer or len(_kept.carved) > 256:
            _kept.buffer, _kept.carved = buffer, {}
        _kept.carved[sizes] = works
    return works
