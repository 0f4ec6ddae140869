"""Runs programs on the CPU: turns tensors into the kernel's arguments, and calls it on each thread."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from .. import memory
from ..program import Program
from .kernels import Call
from .launch import Launch, launches_for
from .spinning import watch
from .threads import run_together
from .workspaces import abandon, aligned, kept, workspaces

_NOTHING, _NO_GRADIENTS = np.zeros((1, 0)), np.zeros((1, 1, 0))


def forward(
    program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int, ticket: object
) -> Tensor:
    watch.look()
    launches = launches_for(program, rows, source.dtype)
    halves = launches.halves if ticket else None
    launch = halves[0] if halves else launches.forward
    target = _new_states(rows, program.target_size, launch)
    tapped = np.zeros(target.shape, target.dtype) if len(launch.tables.taps) else target[:0]
    given = _numbers(x), _numbers(weight), _array(source)
    _run(launch, Call(*given, target, tapped, target, launch.rows_per_job, 0, 1))
    if len(tapped):
        target += tapped
    if halves:
        kept.left = ticket, launches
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
    of_result, xs, weights = _array(gradient), _numbers(x), _numbers(weight)
    launches = launches_for(program, len(of_result), source.dtype)
    halves = launches.halves if kept.left == (ticket, launches) else None
    launch = halves[1] if halves else launches.backward
    of_source = _new_states(len(of_result), program.source_size, launch) if for_source else of_result[:0]
    of_x, of_weight = np.zeros((parts := launch.sizes.n_parts, *xs.shape)), np.zeros((parts, *weights.shape))
    _run(
        launch,
        Call(xs, weights, _array(source), of_result, of_result[:0], of_source, launch.rows_per_job, 0, 1),
        of_x,
        of_weight,
    )
    return (
        None if x is None else _like(of_x, x),
        _like(of_weight, weight),
        torch.from_numpy(of_source).sum_to_size(source.shape) if for_source else None,
    )


def tangents(
    program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int, along: range
) -> Tensor:
    """The derivatives (rows, directions, entries) along the columns of `x`, then of `weight`, in `along`."""
    launch = launches_for(program, rows * len(along), source.dtype).tangents
    target = _new_states(rows * len(along), program.target_size, launch)
    given = _numbers(x), _numbers(weight), _array(source)
    _run(launch, Call(*given, target, target[:0], target, launch.rows_per_job, along.start, len(along)))
    return torch.from_numpy(target).view(rows, len(along), program.target_size)


def _array(tensor: Tensor) -> np.ndarray:
    return np.array(tensor.numpy(force=True), copy=None, order="C", ndmin=2)


def _numbers(tensor: Tensor | None) -> np.ndarray:
    if tensor is None:
        return _NOTHING
    return np.array(tensor.numpy(force=True), np.float64, copy=None, order="C", ndmin=2)


def _like(parts: np.ndarray, tensor: Tensor) -> Tensor:
    gradient = parts.sum(0) if len(parts) > 1 else parts[0]
    array = gradient if tensor.ndim == 2 else gradient[0]
    return torch.from_numpy(array.astype(np.float32) if tensor.dtype is torch.float32 else array)


def _new_states(rows: int, entries: int, launch: Launch) -> np.ndarray:
    dtype = launch.sizes.dtype
    if rows * entries < 1 << 14:
        return np.empty((rows, entries), dtype)
    n_bytes = rows * entries * dtype.itemsize
    memory.require(n_bytes + launch.sizes.n_bytes, "the simulation with its result")
    return aligned(n_bytes).view(dtype).reshape(rows, entries)


def _run(
    launch: Launch, call: Call, of_x: np.ndarray = _NO_GRADIENTS, of_weight: np.ndarray = _NO_GRADIENTS
) -> None:
    """Make the launch's moves. A backward pass adds each part's gradients to its row of `of_x` and `of_weight`."""
    kernel, tape, tables, moves, _, n_jobs, sizes = launch
    arguments = tape, tables, call, workspaces(sizes), of_x, of_weight, moves, n_jobs
    try:
        run_together(kernel, arguments, sizes.n_parts)
    except BaseException:  # after an interrupt the other threads may still be writing
        abandon()
        raise
