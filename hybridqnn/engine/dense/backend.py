"""Runs programs with torch operations: on any device, to any order of derivative, and under `torch.func`."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from .. import memory
from ..batch import take
from ..program import Program
from ..schedule import ADVANCE, LEAST_SLOTS, SOURCE, SOURCE_GRADIENT, TARGET, backward_moves
from .choice import matrices_for
from .matrices import Matrices, Step


class _Run:
    """How one call takes a program, and what that needs of memory."""

    def __init__(self, program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int) -> None:
        program = program.shallow
        tape = program.entries[0]
        read = [given for given, columns in ((x, tape.inputs), (weight, tape.weights)) if len(columns)]
        self.varying = any(given is not None and given.shape[:-1].numel() != 1 for given in read)
        self.matrices = matrices_for(program, rows, self.varying, source)
        self.rows, self.device = rows, source.device
        self.state_bytes = program.peak * source.dtype.itemsize
        self.matrix_bytes = self.matrices.row_bytes(source.dtype)

    @property
    def kept_bytes(self) -> int:
        """Under plain autograd, which keeps every step's input."""
        states = (len(self.matrices.steps) + 3) * self.state_bytes * self.rows
        return states + self.matrix_bytes * (self.rows if self.varying else 1)

    def pieces(self) -> tuple[list[range], int]:
        """Ranges of rows to take at a time, and the slots that each may hold."""
        n_steps, rows = len(self.matrices.steps), self.rows
        transient = 4  # a step's permuted input, its result, and their gradients
        own = self.matrix_bytes // self.state_bytes if self.varying else 0
        enough = min(n_steps, 2 * math.isqrt(n_steps) + LEAST_SLOTS) + transient + own
        least = min(n_steps, LEAST_SLOTS) + transient
        held = memory.states_allowed(self.state_bytes, least, enough * max(rows, 1), self.device)
        length = max(1, held // enough)
        pieces = [range(first, min(first + length, rows)) for first in range(0, rows, length)]
        return pieces or [range(0)], max(held // length - own, least) - transient


def evaluate(program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int) -> Tensor:
    """The result, under plain autograd."""
    run = _Run(program, x, weight, source, rows)
    if source.is_cpu and torch.is_grad_enabled():
        memory.require(run.kept_bytes, "a higher derivative, or one by torch.func,")
    return _evolve(run.matrices, x, weight, source, rows)


def fits(program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int) -> bool:
    """Whether plain autograd stays within the memory budget."""
    return _Run(program, x, weight, source, rows).kept_bytes <= memory.allowance(source.device)


def forward(
    program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int, ticket: object
) -> Tensor:
    run = _Run(program, x, weight, source, rows)
    pieces, _ = run.pieces()
    return torch.cat(
        [_evolve(run.matrices, take(x, p), take(weight, p), take(source, p), len(p)) for p in pieces]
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
    run = _Run(program, x, weight, source, len(gradient))
    (pieces, n_slots), steps = run.pieces(), run.matrices.steps
    moves = backward_moves([True] * len(steps), n_slots)
    leaves = [None if given is None else given.detach().requires_grad_() for given in (x, weight, source)]
    for piece in pieces:
        with torch.enable_grad():
            some_x, some_weight, start = (take(leaf, piece) for leaf in leaves)
            matrices = run.matrices(some_x, some_weight, source.dtype)
        ending = gradient[piece.start : piece.stop]
        slots, of_matrices = {SOURCE: start, TARGET: ending}, [ending] * len(matrices)
        for kind, i, state, second, third in moves:
            if kind == ADVANCE:
                slots[second] = _apply(steps[i], matrices[i], slots[state])
                continue
            with torch.enable_grad():
                matrix, before = (
                    matrices[i].detach().requires_grad_(),
                    slots.pop(state).detach().requires_grad_(),
                )
                after = _apply(steps[i], matrix, before)
                after = _finish(run.matrices.ending, after, len(piece)) if second == TARGET else after
            of_matrices[i], slots[third] = torch.autograd.grad(after, (matrix, before), slots.pop(second))
        torch.autograd.backward([*matrices, start], [*of_matrices, slots[SOURCE_GRADIENT]])
    return tuple(None if leaf is None else leaf.grad for leaf in leaves)


def _evolve(matrices: Matrices, x: Tensor | None, weight: Tensor, state: Tensor, rows: int) -> Tensor:
    for step, matrix in zip(matrices.steps, matrices(x, weight, state.dtype), strict=True):
        state = _apply(step, matrix, state)
    return _finish(matrices.ending, state, rows)


def _apply(step: Step, matrix: Tensor, state: Tensor) -> Tensor:
    state, shared = _arrange(step, state), len(matrix) == 1
    if shared and state.shape[2] < min(step.n_rows, step.n_columns):
        # Folding the batch in copies the state, but here a gradient of the matrix for each row would be larger.
        return (state.mT @ matrix[0].T).mT
    rows = len(state) if shared else len(matrix)
    return torch.bmm(matrix.expand(rows, -1, -1), state.expand(rows, -1, -1))


def _arrange(step: Step, state: Tensor) -> Tensor:
    rows, rest = len(state), math.prod(step.shape) // step.n_columns
    return state.reshape(rows, *step.shape).permute(step.order).reshape(rows, step.n_columns, rest)


def _finish(ending: Step, state: Tensor, rows: int) -> Tensor:
    return _arrange(ending, state).squeeze(-1).expand(rows, -1)
