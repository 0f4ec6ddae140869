"""Decides, once for each batch size, how a call uses lanes, threads and checkpoints."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np
import torch

from .. import memory
from ..program import Program
from ..schedule import ADVANCE, LEAST_SLOTS, RETREAT, TARGET, backward_moves, forward_slots
from ..tape import FlatTape
from .compiling import kernel_for
from .kernels import CLEAR, COLLECT, EVALUATE, PUSH, SEED
from .simd import VECTOR_BYTES
from .tiling import TILE, Tables, Tiling, tile
from .workspaces import KEPT_BYTES, Sizes

THREADED_CALL = 300_000
"""Blocks of work in a call from which waking a thread pays."""

_DTYPES: dict[torch.dtype, np.dtype] = {torch.float32: np.dtype("f4"), torch.float64: np.dtype("f8")}

Mode = Literal["forward", "backward", "tangents"]


class Launch(NamedTuple):
    kernel: Callable[..., bool]
    tape: FlatTape
    tables: Tables
    moves: np.ndarray
    rows_per_job: int
    n_jobs: int
    sizes: Sizes


class Launches:
    """A program's launches for one batch size, each decided when it is first needed."""

    def __init__(self, program: Program, rows: int, dtype: torch.dtype, threads: int) -> None:
        self._decide = partial(_decide, program, rows, _DTYPES[dtype], threads)
        least = program.tapped.peak * dtype.itemsize * LEAST_SLOTS
        self._may_halve = rows == 1 and least <= min(KEPT_BYTES, memory.allowance())

    @cached_property
    def forward(self) -> Launch:
        return self._decide("forward")

    @cached_property
    def backward(self) -> Launch:
        return self._decide("backward")

    @cached_property
    def tangents(self) -> Launch:
        return self._decide("tangents")

    @cached_property
    def halves(self) -> tuple[Launch, Launch] | None:
        """One sample's backward pass cut in two: a forward pass that leaves its checkpoints, and the rest."""
        if not self._may_halve or (whole := self.backward).sizes.n_bytes > KEPT_BYTES:
            return None
        turn = int(np.argmax(whole.moves[:, 0] == RETREAT))
        _, last_pass, state, *_ = whole.moves[turn]
        outward = np.vstack([whole.moves[:turn], (ADVANCE, last_pass, state, TARGET, 0, 0)])
        return whole._replace(moves=outward), whole._replace(moves=whole.moves[turn:])


def launches_for(program: Program, rows: int, dtype: torch.dtype) -> Launches:
    key = rows, dtype, torch.get_num_threads(), memory.budget()
    if (launches := program.compiled.get(key)) is None:
        launches = program.compiled[key] = Launches(program, *key[:3])
    return launches


def _decide(program: Program, rows: int, dtype: np.dtype, threads: int, mode: Mode) -> Launch:
    program, lanes = program if mode == "tangents" else program.tapped, VECTOR_BYTES // dtype.itemsize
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
    separate = max(1, min(threads, n_jobs, held // least if least else threads))
    sharing = min(threads, program.peak // (TILE * lanes))  # each needs a tile
    shared = not apart and sharing > 1 and sharing >= separate
    threads = sharing if shared else separate
    n_slots = min(wanted, held if shared else held // threads)

    tape = program.entries[0]
    n_registers = 1 + len(tape.inputs) + len(tape.weights) + len(tape.functions)
    sizes = Sizes(dtype, threads, shared, n_slots, slot, tiling.scratch, n_registers)
    tables, moves = tiling.tables, _moves(mode, tiling.in_place, n_slots)
    return Launch(kernel_for(tape, tables, dtype), tape, tables, moves, rows_per_job, n_jobs, sizes)


def _moves(mode: Mode, in_place: tuple[bool, ...], n_slots: int) -> np.ndarray:
    moves: list[tuple[int, ...]]
    if mode == "backward":
        moves = [(EVALUATE,), (CLEAR,), *backward_moves(in_place, n_slots), (COLLECT,)]
    else:
        state, tangent = forward_slots(in_place, 0), forward_slots(in_place, 2)
        kind, start = (ADVANCE, [(EVALUATE,)]) if mode == "forward" else (PUSH, [(EVALUATE,), (SEED,)])
        moves = [*start, *((kind, i, *state[i : i + 2], *tangent[i : i + 2]) for i in range(len(in_place)))]
    return np.array([move + (0,) * (6 - len(move)) for move in moves], np.int64)
