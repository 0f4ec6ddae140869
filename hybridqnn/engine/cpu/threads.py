"""A pool of ordinary threads for kernels that release the interpreter lock.

Numba's own threading layers abort when two Python threads call in, or in a forked child. Threads here sleep
while they wait, so that two processes can share their cores.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_pool: ThreadPoolExecutor


def _new_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(os.cpu_count(), "hybridqnn")


_new_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_pool)  # the parent's threads do not exist there


def run_all(function: Callable[..., None], arguments: Sequence[tuple[Any, ...]]) -> None:
    """Call the function with each tuple of arguments, side by side, the first in this thread."""
    futures = [_pool.submit(function, *each) for each in arguments[1:]]
    function(*arguments[0])
    for future, each in zip(futures, arguments[1:], strict=True):
        if future.cancel():  # no thread has woken yet, and this one is free
            function(*each)
        else:
            future.result()
