"""Loads the kernel from Numba's cache, or compiles it and says so."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import numpy as np
from numba import typeof
from numba.core import event

from ...files import writing_to
from ..tape import FlatTape
from .kernels import Call, Workspace
from .team import execute
from .tiling import Tables

_ENGINE = Path(__file__).parents[1]
_SOURCES = [
    *sorted(_ENGINE.glob("cpu/*.py")),
    _ENGINE / "schedule.py",
    _ENGINE / "tape.py",
    _ENGINE.parent / "circuits/symbols.py",
]

# Numba's cache watches only the entry point's file, so its name there covers all else that is compiled in.
execute.py_func.__qualname__ += "_" + sha256(b"".join(map(Path.read_bytes, _SOURCES))).hexdigest()[:12]
with suppress(RuntimeError):  # neither the package's folder nor the user's home can be written to
    execute.enable_caching()


def kernel_for(tape: FlatTape, tables: Tables, dtype: np.dtype) -> Callable[..., bool]:
    """`execute` for these tables, to be called with contiguous arrays of the types below.

    It does not look at the types again, which would take ten times as long as the call itself.
    """
    numbers, states, integers = np.empty((0, 0)), np.empty((0, 0), dtype), np.empty((0, 0), np.int64)
    call = Call(numbers, numbers, states, states, states, states, 0, 0, 0)
    works, gradients = Workspace(states[None], states, numbers[None], integers[None]), numbers[None]
    arguments = tape, tables, call, works, gradients, gradients, integers, 0, integers.ravel(), 0
    with event.install_listener("numba:compile", _Announcer(dtype)), writing_to(execute.stats.cache_path):
        return execute.compile(tuple(map(typeof, arguments)))


class _Announcer(event.Listener):
    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"] is execute:
            kept = execute.stats.cache_path is not None
            when = (
                "once for this installation"
                if kept
                else "in each process until NUMBA_CACHE_DIR names a folder"
            )
            print(f"hybridqnn: compiling the {self.dtype} kernels, {when}", file=sys.stderr)

    def on_end(self, ended: event.Event) -> None:
        pass
