"""Runs programs with torch operations: on any device, to any order of derivative, and under `torch.func`."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..circuits.symbols import FUNCTIONS
from . import memory
from .batch import IN_TORCH, take
from .constants import constant
from .program import Program
from .schedule import ADVANCE, LEAST_SLOTS, SOURCE, SOURCE_GRADIENT, TARGET, backward_moves
from .tape import IDENTITY, FlatTape

_STEEP = [FUNCTIONS.index(name) for name in ("exp", "log", "reciprocal", "arcsin", "arccos")]
"""The functions whose slope can be infinite."""

_Group = tuple[int, int, Tensor, Tensor, Tensor, Tensor]


class _Step(NamedTuple):
    """View the state with `shape`, bring the op's axes to the front by `order`, and multiply."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    n_rows: int
    n_columns: int


class _Tables(NamedTuple):
    inputs: Tensor
    early_groups: list[_Group]  # computed before the weights join the registers
    weights: Tensor
    groups: list[_Group]
    scales: Tensor  # of every entry of every op's dense matrix
    registers: Tensor
    steps: list[_Step]
    ending: _Step


def evaluate(program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int) -> Tensor:
    """The result, under plain autograd, which keeps every op's input."""
    if source.is_cpu and torch.is_grad_enabled():
        memory.require(_kept_bytes(program, source, rows), "a higher derivative, or one by torch.func,")
    tables = _tables(program, source.device)
    state = source
    for step, matrix in zip(tables.steps, _matrices(tables, x, weight, source.dtype), strict=True):
        state = _apply(step, matrix, state)
    return _finish(tables, state, rows)


def fits(program: Program, source: Tensor, rows: int) -> bool:
    """Whether plain autograd stays within the memory budget."""
    return _kept_bytes(program, source, rows) <= memory.allowance(source.device)


def _kept_bytes(program: Program, source: Tensor, rows: int) -> int:
    return (len(program.ops) + 3) * program.peak * rows * source.dtype.itemsize


def forward(
    program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int, ticket: object
) -> Tensor:
    pieces, _ = _pieces(program, source, rows)
    return torch.cat(
        [evaluate(program, take(x, p), take(weight, p), take(source, p), len(p)) for p in pieces]
    )


def backward(
    program: Program,
    x: Tensor | None,
    weight: Tensor,
    source: Tensor,
    gradient: Tensor,
    for_source: bool,
    ticket: object,
) -> tuple[Tensor | None, ...]:
    """The gradients within the memory budget: piece by piece of the batch, recomputing from checkpoints."""
    tables = _tables(program, source.device)
    pieces, n_slots = _pieces(program, source, len(gradient))
    leaves = [None if given is None else given.detach().requires_grad_() for given in (x, weight, source)]
    for piece in pieces:
        with torch.enable_grad():
            some_x, some_weight, start = (take(leaf, piece) for leaf in leaves)
            matrices = _matrices(tables, some_x, some_weight, source.dtype)
        ending = gradient[piece.start : piece.stop]
        slots, of_matrices = {SOURCE: start, TARGET: ending}, [ending] * len(matrices)
        for kind, i, state, second, third in backward_moves([True] * len(matrices), n_slots):
            if kind == ADVANCE:
                slots[second] = _apply(tables.steps[i], matrices[i], slots[state])
                continue
            with torch.enable_grad():
                matrix, before = (
                    matrices[i].detach().requires_grad_(),
                    slots.pop(state).detach().requires_grad_(),
                )
                after = _apply(tables.steps[i], matrix, before)
                after = _finish(tables, after, len(piece)) if second == TARGET else after
            of_matrices[i], slots[third] = torch.autograd.grad(after, (matrix, before), slots.pop(second))
        torch.autograd.backward([*matrices, start], [*of_matrices, slots[SOURCE_GRADIENT]])
    return tuple(None if leaf is None else leaf.grad for leaf in leaves)


def _pieces(program: Program, source: Tensor, rows: int) -> tuple[list[range], int]:
    """Ranges of rows to take at a time, and the slots that each may hold."""
    transient = 4  # a step's permuted input, its result, and their gradients
    enough = min(len(program.ops), 2 * math.isqrt(len(program.ops)) + LEAST_SLOTS) + transient
    least = min(len(program.ops), LEAST_SLOTS) + transient
    held = memory.states_allowed(
        program.peak * source.dtype.itemsize, least, enough * max(rows, 1), source.device
    )
    length = max(1, held // enough)
    pieces = [range(first, min(first + length, rows)) for first in range(0, rows, length)]
    return pieces or [range(0)], held // length - transient


def _apply(step: _Step, matrix: Tensor, state: Tensor) -> Tensor:
    return matrix @ _arrange(step, state)


def _arrange(step: _Step, state: Tensor) -> Tensor:
    rows, rest = len(state), math.prod(step.shape) // step.n_columns
    return state.reshape(rows, *step.shape).permute(step.order).reshape(rows, step.n_columns, rest)


def _finish(tables: _Tables, state: Tensor, rows: int) -> Tensor:
    return _arrange(tables.ending, state).squeeze(-1).expand(rows, -1)


def _matrices(tables: _Tables, x: Tensor | None, weight: Tensor, dtype: torch.dtype) -> list[Tensor]:
    """Every op's dense matrix, from a few operations for each level of the tape."""
    given = [tables.scales.new_ones(1, 1)]
    if x is not None and len(tables.inputs):
        given.append(torch.atleast_2d(x).double().index_select(1, tables.inputs))
    if tables.early_groups:
        given = [_extended(given, tables.early_groups)]
    given.append(torch.atleast_2d(weight).double().index_select(1, tables.weights))
    values = _extended(given, tables.groups)
    entries = (tables.scales * values.index_select(1, tables.registers)).to(dtype)
    parts = entries.split([step.n_rows * step.n_columns for step in tables.steps], 1)
    return [
        part.reshape(len(values), s.n_rows, s.n_columns) for part, s in zip(parts, tables.steps, strict=True)
    ]


def _extended(given: list[Tensor], groups: list[_Group]) -> Tensor:
    """The given registers side by side, and then the groups' results."""
    (rows,) = torch.broadcast_shapes(*(each.shape[:1] for each in given))
    values = torch.cat([each.expand(rows, -1) for each in given], 1)
    for function, count, scales, lefts, rights, owners in groups:
        products = scales * values.index_select(1, lefts) * values.index_select(1, rights)
        values = torch.cat(
            [values, _function(function, products.new_zeros(rows, count).index_add(1, owners, products))], 1
        )
    return values


def _function(code: int, x: Tensor) -> Tensor:
    return x if code == IDENTITY else getattr(IN_TORCH, FUNCTIONS[code])(x)


def _tables(program: Program, device: torch.device) -> _Tables:
    if device not in program.compiled:
        program.compiled[device] = _tabulate(program, device)
    return program.compiled[device]


def _tabulate(program: Program, device: torch.device) -> _Tables:
    tape, scales, registers = program.entries
    early = _early_results(tape)
    # Each register's place in the order: 1, inputs, early results, weights, other results.
    ranks = np.concatenate(
        [np.repeat([0, 2], [1 + len(tape.inputs), len(tape.weights)]), np.where(early, 1, 3)]
    )
    number = ranks.argsort(kind="stable").argsort()
    early_groups, groups = (_groups(tape, chosen, number, device) for chosen in (early, ~early))

    shape = {axis: len(letters) for axis, letters in program.source.items()}
    steps, places, n_entries = [], [], 0
    for op in program.ops:
        pattern = op.pattern
        steps.append(_step(shape, op.axes, pattern.n_rows))
        front = dict(zip(op.axes, pattern.out_shape, strict=True))
        shape = front | {axis: count for axis, count in shape.items() if axis not in front and count > 1}
        places += [n_entries + row * pattern.n_columns + column for row, column in pattern.positions]
        n_entries += pattern.n_rows * pattern.n_columns
    dense_scales, dense_registers = np.zeros(n_entries), np.zeros(n_entries, np.int64)
    dense_scales[places], dense_registers[places] = scales, number[registers]
    inputs, weights = constant(tape.inputs, device), constant(tape.weights, device)
    dense = constant(dense_scales, device), constant(dense_registers, device)
    ending = _step(shape, tuple(program.target), 0)
    return _Tables(inputs, early_groups, weights, groups, *dense, steps, ending)


def _early_results(tape: FlatTape) -> np.ndarray:
    """Marks the results that depend on the inputs alone, if one of them can have an infinite slope.

    In one tensor with the weights, an input has a tangent of 0 along them, which arcsin at 1 turns into NaN.
    """
    first = 1 + len(tape.inputs) + len(tape.weights)
    of_weights = np.arange(first + len(tape.functions)) > len(tape.inputs)
    for start, end in pairwise(tape.groups):
        span = slice(tape.starts[start], tape.starts[end])
        products = of_weights[tape.lefts[span]] | of_weights[tape.rights[span]]
        of_weights[first + start : first + end] = np.logical_or.reduceat(
            products, tape.starts[start:end] - span.start
        )
    early = ~of_weights[first:]
    return early & np.isin(tape.functions[early], _STEEP).any()


def _groups(tape: FlatTape, chosen: np.ndarray, number: np.ndarray, device: torch.device) -> list[_Group]:
    """The tape's groups, cut down to the `chosen` results, with register r at `number[r]`."""
    groups: list[_Group] = []
    for start, end in pairwise(tape.groups):
        kept, counts = chosen[start:end], np.diff(tape.starts[start : end + 1])
        if count := int(kept.sum()):
            products = tape.starts[start] + np.flatnonzero(kept.repeat(counts))
            lefts, rights = number[tape.lefts[products]], number[tape.rights[products]]
            arrays = tape.scales[products], lefts, rights, np.arange(count).repeat(counts[kept])
            groups.append((int(tape.functions[start]), count, *(constant(each, device) for each in arrays)))  # type: ignore[arg-type]
    return groups


def _step(shape: dict[int, int], front: tuple[int, ...], n_rows: int) -> _Step:
    live = [axis for axis, count in shape.items() if count > 1]
    order = [axis for axis in front if axis in live] + [axis for axis in live if axis not in front]
    n_columns = math.prod(shape.get(axis, 1) for axis in front)
    return _Step(
        tuple(shape[axis] for axis in live), (0, *(1 + live.index(axis) for axis in order)), n_rows, n_columns
    )
