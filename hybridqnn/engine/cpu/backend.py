"""Runs programs on the CPU: turns tensors into the kernel's arguments, and calls it on each thread."""

from __future__ import annotations

import sys
from functools import cache
from itertools import product
from typing import Any

import numpy as np
import torch
from numba.core import event
from torch import Tensor

from .. import memory
from ..program import Program
from ..tape import Tape
from .kernels import Call, Workspace, execute
from .launch import launch_for
from .threads import run_all
from .workspaces import NOTHING, abandon, aligned, kept, workspaces

_DTYPES: dict[torch.dtype, np.dtype] = {
    torch.float32: np.dtype(np.float32),
    torch.float64: np.dtype(np.float64),
}


def forward(
    program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int, ticket: object
) -> Tensor:
    target = _new_states(rows, program.target_size, source.dtype)
    outward = launch_for(program, "outward", rows, target.dtype) if ticket and rows == 1 else None
    launch = outward or launch_for(program, "forward", rows, target.dtype)
    _run(launch, _numbers(x), _numbers(weight), _array(source), target, target)
    kept.left = (ticket, launch.sizes) if outward else None
    return torch.from_numpy(target)


def backward(
    program: Program,
    x: Tensor | None,
    weight: Tensor,
    source: Tensor,
    gradient: Tensor,
    for_source: bool,
    ticket: object,
) -> tuple[Tensor | None, Tensor, Tensor | None]:
    """The gradients of `x`, `weight` and, if asked for, `source`, from that of the result."""
    of_result = _array(gradient)
    of_source = _new_states(len(of_result) * for_source, program.source_size, source.dtype)
    launch = launch_for(program, "backward", len(of_result), of_result.dtype)
    if kept.left == (ticket, launch.sizes):
        launch = launch_for(program, "homeward", 1, of_result.dtype) or launch
    first, *others = _run(
        launch, _numbers(x), _numbers(weight), _array(source), of_result, of_source, gradients=True
    )
    of_x, of_weight = first.x_gradient, first.weight_gradient
    for work in others:
        of_x += work.x_gradient
        of_weight += work.weight_gradient
    return (
        None if x is None else _like(of_x, x),
        _like(of_weight, weight),
        torch.from_numpy(of_source).sum_to_size(source.shape) if for_source else None,
    )


def tangents(
    program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int, along: range
) -> Tensor:
    """The derivatives (rows, directions, entries) along the columns of `x`, then of `weight`, in `along`."""
    target = _new_states(rows * len(along), program.target_size, source.dtype)
    launch = launch_for(program, "tangents", len(target), target.dtype)
    _run(launch, _numbers(x), _numbers(weight), _array(source), target, target, along)
    return torch.from_numpy(target).view(rows, len(along), program.target_size)


def _array(tensor: Tensor, dtype: Any = None) -> np.ndarray:
    array = np.ascontiguousarray(tensor.numpy(force=True), dtype)
    return array if array.ndim == 2 else array[None]


def _numbers(tensor: Tensor | None) -> np.ndarray:
    return NOTHING if tensor is None else _array(tensor, np.float64)


def _like(gradient: np.ndarray, tensor: Tensor) -> Tensor:
    array = gradient if tensor.ndim == 2 else gradient[0]
    return torch.from_numpy(array.astype(np.float32) if tensor.dtype is torch.float32 else array)


def _new_states(rows: int, entries: int, dtype: torch.dtype) -> np.ndarray:
    if rows * entries < 1 << 14:
        return np.empty((rows, entries), _DTYPES[dtype])
    memory.require(n_bytes := rows * entries * dtype.itemsize, "the result")
    return aligned(n_bytes).view(_DTYPES[dtype]).reshape(rows, entries)


def _run(
    launch: Any,
    x: np.ndarray,
    weight: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
    of_source: np.ndarray,
    along: range = range(1),
    gradients: bool = False,
) -> list[Workspace]:
    tape, tables, moves, rows_per_job, bounds, sizes = launch
    _compile(target.dtype)
    call = Call(x, weight, source, target, of_source, len(target), rows_per_job, along.start, len(along))
    works = workspaces(sizes)
    if gradients:
        works = [Workspace(*work[:4], np.zeros(x.shape), np.zeros(weight.shape)) for work in works]
    if len(works) == 1:
        execute(tape, tables, call, works[0], moves, 0, bounds[-1], 0, 1)
        return works
    try:
        if sizes.shared:
            for job, move in product(range(bounds[-1]), moves[:, None]):
                run_all(
                    execute,
                    [(tape, tables, call, w, move, job, job + 1, i, len(works)) for i, w in enumerate(works)],
                )
        else:
            run_all(
                execute,
                [(tape, tables, call, w, moves, *bounds[i : i + 2], 0, 1) for i, w in enumerate(works)],
            )
    except BaseException:  # after an interrupt the other threads may still be writing
        abandon()
        raise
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
    tape, tables, moves, _, _, sizes = launch_for(Program([], Tape(), {}, {}), "forward", 1, dtype)
    states = np.empty((0, 1), dtype)
    call = Call(NOTHING, NOTHING, states, states, states, 0, 1, 0, 1)
    with event.install_listener("numba:compile", _Announcer(dtype)):
        execute(tape, tables, call, workspaces(sizes)[0], moves, 0, 0, 0, 1)
