"""Kernels that follow a list of moves over a program's tables, for a range of jobs.

A job is as many rows of the batch as share a vector: one for each lane, or one for all of them. Nothing here
depends on a circuit, so each precision is compiled once.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..schedule import RETREAT, SOURCE, SOURCE_GRADIENT, TARGET
from ..tape import FlatTape
from . import tiling as t
from .jit import inlined, inner, pasted, plain
from .op_kernels import apply, correlate
from .simd import cast, gather, item, lanes, load, scatter, store
from .tape_kernels import clear, evaluate, pull_back, push_forward
from .tiling import Tables

PUSH, EVALUATE, CLEAR, SEED, COLLECT = range(2, 7)
"""Moves beside ADVANCE and RETREAT. (PUSH, pass, state, result, tangent, result) carries a derivative along."""


class Call(NamedTuple):
    """What all threads share. States have one row a sample, or one row for all."""

    x: np.ndarray
    weight: np.ndarray
    source: np.ndarray
    target: np.ndarray  # the result, or in a backward pass its gradient
    tapped: np.ndarray  # what taps add to the result; without rows if there is nothing to add
    source_gradient: np.ndarray  # without rows if it is not wanted
    rows_per_job: int
    first_direction: int
    n_directions: int  # rows for each sample


class Workspace(NamedTuple):
    """What one part of a call writes to. Parts that share a job share `slots`."""

    slots: np.ndarray  # (slots, elements)
    scratch: np.ndarray
    registers: np.ndarray  # rows: values, slopes, derivatives, and one for a mask of the lanes in use
    indices: np.ndarray  # rows as named below


VALUES, SLOPES, DERIVATIVES, MASK = range(4)
ROW, SAMPLE, DIRECTION, OFFSET, SPAN = range(5)


@inner
def _tap(tables: Tables, call: Call, work: Workspace, op: int, state: int, adjoint: int) -> None:
    """Add an op's taps to the result, or if `adjoint` is a place in the scratch space, take their gradient."""
    values, derivatives, scratch = work.registers[VALUES], work.registers[DERIVATIVES], work.scratch
    first_row = work.indices[ROW, 0]
    for tap in range(tables.ops[op, t.FIRST_TAP], tables.ops[op, t.END_TAP]):
        entry, column, k = tables.taps[tap, 0], tables.taps[tap, 1], tables.taps[tap, 2]
        scale, register = tables.scales[k], tables.registers[k]
        for lane in range(min(call.rows_per_job, len(call.target) - first_row)):
            value, read = item(values, register + lane), item(scratch, state + entry + lane)
            if adjoint < 0:
                call.tapped[first_row + lane, column] += scale * value * read
            else:
                gradient = scale * call.target[first_row + lane, column]
                derivatives[register + lane] += gradient * read
                scratch[adjoint + entry + lane] += gradient * value


@inlined
def _transfer(
    tables: Tables,
    call: Call,
    work: Workspace,
    stage: int,
    tile: int,
    slot: int,
    side: int,
    at: int,
    out: int,
) -> None:
    """Copy a tile between a state and the scratch space: from the state, or to it if `out` is 1.

    `side` is 0 before the pass and 1 after it. Lanes past the end repeat the last one in use.
    """
    scratch, width, across = work.scratch, lanes(work.scratch), call.rows_per_job > 1
    states = call.source if slot == SOURCE else call.target if slot == TARGET else call.source_gradient
    states = work.slots if slot >= 0 else states
    stride = width if across and slot >= 0 else 1
    outer, last = tables.passes[stage, t.OUTER_IN + side], tables.passes[stage, t.SPECTATORS] - 1
    contiguous = True
    for lane in range(width):
        offset = tables.offsets[outer + (tile if across else min(tile * width + lane, last))] * stride
        if slot >= 0:
            offset += slot * states.shape[1] + (lane if across else 0)
        elif len(states) > 1:
            offset += work.indices[SAMPLE if slot == SOURCE else ROW, lane] * states.shape[1]
        work.indices[OFFSET, lane] = offset
        contiguous &= offset == work.indices[OFFSET, 0] + lane
    base, offsets = work.indices[OFFSET, 0], load(work.indices, OFFSET * work.indices.shape[1], scratch)
    rows = tables.passes[stage, t.ROWS_IN + side]
    for i in range(tables.passes[stage, t.TILE_IN + side]):
        there, here = item(tables.offsets, rows + i) * stride, at + i * width
        if not out:
            store(
                scratch,
                here,
                load(states, base + there, scratch) if contiguous else gather(states, there, offsets),
            )
        elif contiguous:
            store(states, base + there, load(scratch, here, scratch))
        else:
            scatter(states, there, offsets, load(scratch, here, scratch))


@pasted
def _advance(tables: Tables, call: Call, work: Workspace, move: np.ndarray, tile: int) -> None:
    """Run a pass on one tile. A tangent starts at the first op that varies, and the state stops at the last."""
    stage, no, yes = move[1], plain(0), plain(1)
    values, derivatives, scratch = work.registers[VALUES], work.registers[DERIVATIVES], work.scratch
    first, end = tables.passes[stage, t.FIRST_OP], tables.passes[stage, t.END_OP]
    start, stop = (work.indices[SPAN, 0], work.indices[SPAN, 1]) if move[0] == PUSH else (end, end)
    state, spare, tangent, spare_tangent = no, tables.buffer, 2 * tables.buffer, 3 * tables.buffer
    if first <= stop:
        _transfer(tables, call, work, stage, tile, move[2], no, state, no)
    if start < first:
        _transfer(tables, call, work, stage, tile, move[4], no, tangent, no)
    for op in range(first, end):
        if tile == 0 and len(call.tapped):
            _tap(tables, call, work, op, state, plain(-1))
        if op > start:
            apply(tables, op, values, scratch, tangent, spare_tangent, no, no)
        if op == start or (start < op <= stop and tables.ops[op, t.VARIES]):
            apply(tables, op, derivatives, scratch, state, spare_tangent, no, plain(op > start))
        if op < stop:
            apply(tables, op, values, scratch, state, spare, no, no)
        state, spare, tangent, spare_tangent = spare, state, spare_tangent, tangent
    if end <= stop:
        _transfer(tables, call, work, stage, tile, move[3], yes, state, yes)
    if start < end:
        _transfer(tables, call, work, stage, tile, move[5], yes, tangent, yes)


@pasted
def _retreat(tables: Tables, call: Call, work: Workspace, move: np.ndarray, tile: int) -> None:
    """Recompute a pass on one tile, keeping each op's input, then take the adjoint back over it."""
    stage, no, yes = move[1], plain(0), plain(1)
    values, scratch, width = work.registers[VALUES], work.scratch, lanes(work.scratch)
    first, end = tables.passes[stage, t.FIRST_OP], tables.passes[stage, t.END_OP]
    _transfer(tables, call, work, stage, tile, move[2], no, tables.ops[first, t.SAVED_AT], no)
    for op in range(first, end - 1):
        apply(tables, op, values, scratch, tables.ops[op, t.SAVED_AT], tables.ops[op + 1, t.SAVED_AT], no, no)

    adjoint, spare = no, tables.buffer
    _transfer(tables, call, work, stage, tile, move[3], yes, adjoint, no)
    across = call.rows_per_job > 1
    used = (
        len(call.target) - work.indices[ROW, 0]
        if across
        else tables.passes[stage, t.SPECTATORS] - tile * width
    )
    if used < width:  # repeated lanes must not count twice
        for lane in range(width):
            work.registers[MASK, lane] = lane < used
        mask = cast(load(work.registers[MASK], 0, scratch), scratch)
        for at in range(0, tables.passes[stage, t.TILE_OUT] * width, width):
            store(scratch, at, load(scratch, at, scratch) * mask)

    wanted = move[4] != SOURCE_GRADIENT or len(call.source_gradient) > 0
    for op in range(end - 1, first - 1, -1):
        if tables.ops[op, t.VARIES]:
            correlate(tables, op, work.registers[DERIVATIVES], scratch, tables.ops[op, t.SAVED_AT], adjoint)
        if wanted or op > first:
            apply(tables, op, values, scratch, adjoint, spare, yes, no)
            adjoint, spare = spare, adjoint
        if tile == 0 and len(tables.taps):
            _tap(tables, call, work, op, tables.ops[op, t.SAVED_AT], adjoint)
    if wanted:
        _transfer(tables, call, work, stage, tile, move[4], no, adjoint, yes)


@inner
def _find_span(tables: Tables, work: Workspace) -> None:
    """Note the first and the last op whose entries vary along this job's directions."""
    start, stop, derivatives = len(tables.ops) - 1, -1, work.registers[DERIVATIVES]
    for op in range(len(tables.ops)):
        for k in range(tables.ops[op, t.FIRST_VALUE], tables.ops[op, t.END_VALUE]):
            for lane in range(lanes(work.scratch)):
                if item(derivatives, item(tables.registers, k) + lane) != 0:
                    start, stop = min(start, op), op
    work.indices[SPAN, 0], work.indices[SPAN, 1] = start, max(start, stop)


@pasted
def make_moves(
    tape: FlatTape,
    tables: Tables,
    call: Call,
    work: Workspace,
    x_gradient: np.ndarray,
    weight_gradient: np.ndarray,
    moves: np.ndarray,
    jobs: tuple[int, int],
    share: tuple[int, int],
) -> None:
    """Make the moves for a range of jobs. A `share` of (k, n) takes the k-th of n parts of each pass's tiles."""
    (first_job, end_job), (part, n_parts) = jobs, share
    like, width = work.scratch, lanes(work.scratch)
    values, slopes, derivatives = work.registers[VALUES], work.registers[SLOPES], work.registers[DERIVATIVES]
    samples, directions = work.indices[SAMPLE], work.indices[DIRECTION]
    for job in range(first_job, end_job):
        # Weights that all rows share go through the tape once: forward in the first job, back in the last.
        first, last = (len(call.weight) > 1 or job == first_job), (len(call.weight) > 1 or job == end_job - 1)
        for lane in range(width):
            row = min(job * call.rows_per_job + lane % call.rows_per_job, len(call.target) - 1)
            work.indices[ROW, lane], samples[lane] = row, row // call.n_directions
            directions[lane] = call.first_direction + row % call.n_directions
        for m in range(len(moves)):
            move = moves[m]
            if move[0] == EVALUATE:
                evaluate(tape, call.x, call.weight, first, samples, values, slopes, like)
            elif move[0] == CLEAR:
                clear(tape, first, derivatives, like)
            elif move[0] == COLLECT:
                pull_back(tape, x_gradient, weight_gradient, last, samples, values, slopes, derivatives, like)
            elif move[0] == SEED:
                push_forward(tape, directions, call.x.shape[1], values, slopes, derivatives, like)
                _find_span(tables, work)
            else:
                spectators = tables.passes[move[1], t.SPECTATORS]
                tiles = spectators if call.rows_per_job > 1 else (spectators + width - 1) // width
                for tile in range(tiles * part // n_parts, tiles * (part + 1) // n_parts):
                    if move[0] == RETREAT:
                        _retreat(tables, call, work, move, tile)
                    else:
                        _advance(tables, call, work, move, tile)
