"""The one compiled entry point. Every thread of a call enters it, and takes parts of the work as they come free.

A call is a series of steps, each cut into the same number of parts. Either there is one step, whose parts are ranges of
jobs, or each move of each job is a step, whose parts are ranges of tiles. A part has its own workspace and gradients,
whichever thread takes it. So sums repeat bit for bit, and no one waits for a thread that has not woken.
"""

from __future__ import annotations

import numpy as np
from numba import njit

from ..tape import FlatTape
from .jit import OPTIONS, plain
from .kernels import Call, Workspace, make_moves
from .simd import atomic_add, atomic_max
from .tiling import Tables

DONE, STOPPED, CLAIMED = range(3)
"""In `progress`: the parts done, whether a thread gave up, and each part's steps claimed."""

_PATIENCE = 4000
"""Turns, about a tenth of a millisecond, for which a thread waits. Then all return, and wait asleep."""


@njit(nogil=True, **OPTIONS)
def execute(
    tape: FlatTape,
    tables: Tables,
    call: Call,
    works: Workspace,
    x_gradients: np.ndarray,
    weight_gradients: np.ndarray,
    moves: np.ndarray,
    n_jobs: int,
    progress: np.ndarray,
    thread: int,
) -> bool:
    """Work until the call is finished, or a thread has waited too long, and say whether it is finished.

    `works` and the gradients have a first axis for the parts, on which shared slots have length 1.
    """
    n_parts, waited = len(works.scratch), 0
    shared = len(works.slots) < n_parts
    n_steps = n_jobs * len(moves) if shared else 1
    while True:
        step = atomic_add(progress, DONE, 0) // n_parts
        if step == n_steps or atomic_add(progress, STOPPED, waited > _PATIENCE):
            return step == n_steps
        waited += 1
        for k in range(n_parts):
            part = (thread + k) % n_parts
            if atomic_max(progress, CLAIMED + part, step + 1) == step:
                slots = works.slots[0 if shared else part]
                work = Workspace(slots, works.scratch[part], works.registers[part], works.indices[part])
                job, move = divmod(step, len(moves))
                jobs = (
                    (job, job + 1) if shared else (n_jobs * part // n_parts, n_jobs * (part + 1) // n_parts)
                )
                tiles = (part, n_parts) if shared else (plain(0), plain(1))
                some = moves[move : move + 1 if shared else len(moves)]
                make_moves(
                    tape, tables, call, work, x_gradients[part], weight_gradients[part], some, jobs, tiles
                )
                atomic_add(progress, DONE, 1)
                waited = 0
                break
