"""Decides, once for each batch size, how a call uses lanes, threads and checkpoints."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from .. import memory
from ..program import Program
from ..schedule import ADVANCE, LEAST_SLOTS, RETREAT, TARGET, backward_moves, forward_slots
from ..tape import FlatTape
from .kernels import CLEAR, COLLECT, EVALUATE, PUSH, SEED
from .simd import VECTOR_BYTES
from .tiling import TILE, Tables, Tiling, tile
from .workspaces import KEPT_BYTES, Sizes

THREADED_CALL = 500_000
THREADED_PASS = 400_000
"""Blocks of work from which waking a thread pays: in a whole call, and in each pass of one large state."""

Mode = Literal["forward", "backward", "tangents", "outward", "homeward"]
"""The last two are a backward pass cut in two: a forward pass that leaves its checkpoints, and the rest."""


class Launch(NamedTuple):
    tape: FlatTape
    tables: Tables
    moves: np.ndarray
    rows_per_job: int
    bounds: list[int]  # of each thread's jobs, unless they share every job
    sizes: Sizes


def launch_for(program: Program, mode: Mode, rows: int, dtype: np.dtype) -> Any:
    key = mode, rows, dtype, torch.get_num_threads(), memory.budget()
    if key not in program.compiled:
        program.compiled[key] = (_halve if mode in ("outward", "homeward") else _decide)(program, *key[:4])
    return program.compiled[key]


def _halve(program: Program, mode: Mode, rows: int, dtype: np.dtype, threads: int) -> Launch | None:
    """One half of a single job's backward pass, or None if its checkpoints are too large to be kept."""
    if program.peak * dtype.itemsize * LEAST_SLOTS > min(KEPT_BYTES, memory.allowance()):
        return None
    whole = launch_for(program, "backward", rows, dtype)
    if whole.sizes.n_bytes > KEPT_BYTES:
        return None
    turn = int(np.argmax(whole.moves[:, 0] == RETREAT))
    if mode == "homeward":
        return whole._replace(moves=whole.moves[turn:])
    _, last_pass, state, *_ = whole.moves[turn]
    return whole._replace(moves=np.vstack([whole.moves[:turn], (ADVANCE, last_pass, state, TARGET, 0, 0)]))


def _decide(program: Program, mode: Mode, rows: int, dtype: np.dtype, threads: int) -> Launch:
    lanes = VECTOR_BYTES // dtype.itemsize
    # Lanes across samples need no shuffling, but make the state larger by their number.
    across = program.peak <= TILE // 16 or (program.peak <= TILE and 2 * rows >= lanes)
    if (lanes, across) not in program.compiled:
        memory.require(program.peak * dtype.itemsize, "the simulation")
        program.compiled[lanes, across] = tile(program, lanes, across)
    tiling: Tiling = program.compiled[lanes, across]

    rows_per_job = lanes if across else 1
    n_jobs, n_passes = -(-rows // rows_per_job), len(tiling.in_place)
    slot = -(-tiling.slot * rows_per_job // lanes) * lanes
    job_work = program.work * rows_per_job * (4 if mode == "backward" else 1)
    wanted = {"forward": 2, "tangents": 4, "backward": n_passes}[mode] if n_passes > 1 else 0
    least = min(wanted, LEAST_SLOTS) if mode == "backward" else wanted
    threads = threads if job_work * n_jobs > THREADED_CALL else 1
    held = memory.states_allowed(slot * dtype.itemsize, least, wanted * threads)

    # Threads take whole jobs if there are enough of those and memory for them, and otherwise share each pass.
    apart = (n_jobs % threads == 0 or n_jobs > 4 * threads) and held == wanted * threads
    shared = threads > 1 and not apart and job_work > THREADED_PASS * n_passes
    if not shared:
        threads = max(1, min(threads, n_jobs, held // least if least else threads))
    n_slots = min(wanted, held if shared else held // threads)

    tape = program.entries[0]
    n_registers = 1 + len(tape.inputs) + len(tape.weights) + len(tape.functions)
    sizes = Sizes(dtype, threads, shared, n_slots, slot, tiling.scratch, n_registers)
    bounds = [n_jobs * i // threads for i in range(threads + 1)]
    return Launch(tape, tiling.tables, _moves(mode, tiling.in_place, n_slots), rows_per_job, bounds, sizes)


def _moves(mode: Mode, in_place: tuple[bool, ...], n_slots: int) -> np.ndarray:
    moves: list[tuple[int, ...]]
    if mode == "backward":
        moves = [(EVALUATE,), (CLEAR,), *backward_moves(in_place, n_slots), (COLLECT,)]
    else:
        state, tangent = forward_slots(in_place, 0), forward_slots(in_place, 2)
        kind, start = (ADVANCE, [(EVALUATE,)]) if mode == "forward" else (PUSH, [(EVALUATE,), (SEED,)])
        moves = [*start, *((kind, i, *state[i : i + 2], *tangent[i : i + 2]) for i in range(len(in_place)))]
    return np.array([move + (0,) * (6 - len(move)) for move in moves], np.int64)
