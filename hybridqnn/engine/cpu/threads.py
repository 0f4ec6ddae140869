"""A pool of ordinary threads for kernels that release the interpreter lock.

Numba's own threading layers abort when two Python threads call in, or in a forked child. Threads here sleep
between calls, so that two processes can share their cores.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from .team import CLAIMED, STOPPED

_pool: ThreadPoolExecutor


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(os.cpu_count(), "hybridqnn")


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)  # the parent's threads do not exist there


def run_together(kernel: Callable[..., bool], arguments: tuple[Any, ...], count: int) -> None:
    """Enter the kernel with `count` threads, this one among them, until it says that it has finished."""
    progress, finished = np.zeros(CLAIMED + count, np.int64), False
    while not finished:
        progress[STOPPED] = 0
        helpers = [_pool.submit(kernel, *arguments, progress, thread) for thread in range(1, count)]
        finished = kernel(*arguments, progress, 0)
        for helper in helpers:
            finished |= not helper.cancel() and helper.result()
