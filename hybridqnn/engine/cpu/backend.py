"""Runs programs on the CPU: chooses lanes, threads and checkpoints, and calls the kernel."""

from __future__ import annotations

import sys
import threading
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from numba.core import event
from torch import Tensor

from .. import memory
from ..memory import ADVANCE, SOURCE, TARGET
from ..program import Program
from ..tape import Tape
from .kernels import CLEAR, COLLECT, EVALUATE, PUSH, SEED, Call, Workspace, execute
from .simd import VECTOR_BYTES
from .threads import run_all
from .tiling import TILE, Tiling, tile

THREADED_JOBS = 100_000
THREADED_PASS = 150_000
"""Blocks of work from which waking a thread pays: in a whole call, and in each pass of one large state."""
KEPT_BYTES = 1 << 28
"""Workspace up to this size is kept for the calling thread's next call."""

_DTYPES = {torch.float32: np.dtype(np.float32), torch.float64: np.dtype(np.float64)}
_NOTHING = np.zeros((1, 0))
_local = threading.local()


def forward(program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int) -> Tensor:
    target = _new_states(rows, program.target_size, source.dtype)
    _run("forward", program, _call(x, weight, source, target, target[:0]))
    return torch.from_numpy(target)


def backward(
    program: Program, x: Tensor | None, weight: Tensor, source: Tensor, gradient: Tensor, for_source: bool
) -> tuple[Tensor | None, Tensor, Tensor | None]:
    """The gradients of `x`, `weight` and, if asked for, `source`, from that of the result."""
    of_source = _new_states(len(gradient) * for_source, program.source_size, source.dtype)
    works = _run("backward", program, _call(x, weight, source, _array(gradient), of_source))
    of_x, of_weight = works[0].x_gradient, works[0].weight_gradient
    for work in works[1:]:
        of_x += work.x_gradient
        of_weight += work.weight_gradient
    return (
        None if x is None else torch.from_numpy(of_x.reshape(x.shape)),
        torch.from_numpy(of_weight.reshape(weight.shape)),
        torch.from_numpy(of_source).sum_to_size(source.shape) if for_source else None,
    )


def tangents(
    program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int, along: range
) -> Tensor:
    """The derivatives (rows, directions, entries) along the columns of `x`, then of `weight`, in `along`."""
    target = _new_states(rows * len(along), program.target_size, source.dtype)
    call = _call(x, weight, source, target, target[:0])
    _run("tangents", program, call._replace(first_direction=along.start, n_directions=len(along)))
    return torch.from_numpy(target).view(rows, len(along), program.target_size)


def _array(tensor: Tensor, dtype: Any = None) -> np.ndarray:
    array = np.ascontiguousarray(tensor.numpy(force=True), dtype)
    return array if array.ndim == 2 else array[None]


def _new_states(rows: int, entries: int, dtype: torch.dtype) -> np.ndarray:
    memory.require(rows * entries * dtype.itemsize, "the result")
    return np.empty((rows, entries), _DTYPES[dtype])


def _call(
    x: Tensor | None, weight: Tensor, source: Tensor, target: np.ndarray, of_source: np.ndarray
) -> Call:
    inputs = _NOTHING if x is None else _array(x, np.float64)
    return Call(inputs, _array(weight, np.float64), _array(source), target, of_source, len(target), 1, 0, 1)


def _run(mode: str, program: Program, call: Call) -> list[Workspace]:
    dtype, rows, tape = call.target.dtype, call.rows, program.entries[0]
    lanes = VECTOR_BYTES // dtype.itemsize
    # Lanes across samples need no shuffling, but make the state larger by their number.
    across = program.peak <= TILE // 4 or (program.peak <= 4 * TILE and 2 * rows >= lanes)
    if across:
        call = Call(*call[:6], lanes, *call[7:])
    if (lanes, across) not in program.compiled:
        memory.require(program.peak * dtype.itemsize, "the simulation")
        _compile(dtype)
        program.compiled[lanes, across] = tile(program, lanes, across)
    tiling: Tiling = program.compiled[lanes, across]

    n_jobs, n_passes = -(-rows // call.rows_per_job), len(tiling.tables.passes)
    slot = -(-tiling.slot * call.rows_per_job // lanes) * lanes
    job_work = program.work * call.rows_per_job * (1 if mode == "forward" else 4)
    wanted = {"forward": min(n_passes - 1, 2), "tangents": 4, "backward": n_passes * (n_passes > 1)}[mode]
    least = min(wanted, memory.LEAST_STATES) if mode == "backward" else wanted
    threads = torch.get_num_threads() if job_work * n_jobs > THREADED_JOBS else 1
    held = memory.states_allowed(slot * dtype.itemsize, least, wanted * min(threads, max(n_jobs, 1)))

    # Threads take whole jobs if there are enough of those and memory for them, and otherwise share each pass.
    enough = (n_jobs % threads == 0 or n_jobs > 4 * threads) and held >= wanted * threads
    shared = threads > 1 and not enough and job_work > THREADED_PASS * n_passes
    threads = threads if shared else max(1, min(threads, n_jobs, held // wanted if wanted else threads))
    n_slots = min(wanted, held if shared else held // threads)
    moves = _moves(mode, n_passes, n_slots)

    n_registers = 1 + len(tape.inputs) + len(tape.weights) + len(tape.functions)
    works = _workspaces((dtype, threads, shared, n_slots, slot, tiling.scratch, n_registers))
    if mode == "backward":
        works = [Workspace(*work[:4], np.zeros(call.x.shape), np.zeros(call.weight.shape)) for work in works]
    starts = [(tape, tiling.tables, call, work) for work in works]
    if shared:
        for job in range(n_jobs):
            for move in moves[:, None]:
                run_all(execute, [(*start, move, job, job + 1, i, threads) for i, start in enumerate(starts)])
    else:
        bounds = [n_jobs * i // threads for i in range(threads + 1)]
        run_all(execute, [(*start, moves, bounds[i], bounds[i + 1], 0, 1) for i, start in enumerate(starts)])
    return works


@lru_cache(maxsize=256)
def _moves(mode: str, n_passes: int, n_slots: int) -> np.ndarray:
    moves: list[tuple[int, ...]]
    if mode == "backward":
        moves = [(EVALUATE,), (CLEAR,), *memory.backward_schedule(n_passes, n_slots), (COLLECT,)]
    else:
        state = [SOURCE, *(i % 2 for i in range(n_passes - 1)), TARGET]
        tangent = [SOURCE, *(2 + i % 2 for i in range(n_passes - 1)), TARGET]
        kind, start = (ADVANCE, [(EVALUATE,)]) if mode == "forward" else (PUSH, [(EVALUATE,), (SEED,)])
        moves = [*start, *((kind, i, *state[i : i + 2], *tangent[i : i + 2]) for i in range(n_passes))]
    return np.array([move + (0,) * (6 - len(move)) for move in moves], np.int64)


def _workspaces(key: tuple[np.dtype, int, bool, int, int, int, int]) -> list[Workspace]:
    """Carve each thread's arrays from one buffer. Fresh memory would cost a page fault for every 4 KiB."""
    carved = _local.__dict__.setdefault("carved", {})
    if key in carved:
        return carved[key]
    dtype, threads, shared, n_slots, slot, scratch, n_registers = key
    lanes = VECTOR_BYTES // dtype.itemsize
    parts: list[tuple[tuple[int, ...], Any]] = [((n_slots, slot), dtype)] * (1 if shared else threads)
    parts += [((scratch,), dtype), ((4, n_registers * lanes), np.float64), ((5, lanes), np.int64)] * threads
    ends = np.cumsum([0, *(np.prod(shape) * np.dtype(kind).itemsize for shape, kind in parts)])
    buffer = getattr(_local, "buffer", np.empty(0, np.uint8))
    if len(buffer) < ends[-1]:
        raw = np.empty(ends[-1] + VECTOR_BYTES, np.uint8)
        buffer = raw[-raw.ctypes.data % VECTOR_BYTES :]
        if ends[-1] <= KEPT_BYTES:
            _local.buffer = buffer
            carved.clear()
    arrays = [
        buffer[a:b].view(kind).reshape(shape)
        for (shape, kind), a, b in zip(parts, ends, ends[1:], strict=False)
    ]
    own = arrays[-3 * threads :]
    works = [
        Workspace(arrays[0 if shared else i], *own[3 * i : 3 * i + 3], _NOTHING, _NOTHING)
        for i in range(threads)
    ]  # type: ignore[call-arg]
    if ends[-1] <= KEPT_BYTES:
        if len(carved) > 256:
            carved.clear()
        carved[key] = works
    return works


class _Announcer(event.Listener):
    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"] is execute:
            print(
                f"hybridqnn: compiling the {self.dtype} kernels, once for this installation", file=sys.stderr
            )

    def on_end(self, ended: event.Event) -> None:
        pass


@cache
def _compile(dtype: np.dtype) -> None:
    """Load the kernel from Numba's cache, or compile it and say so, by running it on no jobs."""
    program, lanes = Program([], Tape(), {}, {}), VECTOR_BYTES // dtype.itemsize
    states = np.empty((0, 1), dtype)
    call = Call(_NOTHING, _NOTHING, states, states, states, 0, 1, 0, 1)
    (work,) = _workspaces((dtype, 1, False, 0, lanes, lanes, 1))
    with event.install_listener("numba:compile", _Announcer(dtype)):
        execute(
            program.entries[0],
            tile(program, lanes, True).tables,
            call,
            work,
            _moves("forward", 1, 0),
            0,
            0,
            0,
            1,
        )
