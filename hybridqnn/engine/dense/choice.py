"""Chooses how many axes a matrix may span: wider ones mean fewer calls and sweeps, but more arithmetic."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch

from .. import memory
from ..program import Program
from .matrices import Matrices

LIMITS = (1, 16, 64, 256)
"""The sides to choose from: each op alone, and two, three or four wires in the Pauli basis."""


class Costs(NamedTuple):
    """Rough seconds with the gradient: for a step's calls, for an entry of a state, and for a multiply-add."""

    step: float
    entry: float
    product: float


CPU, ACCELERATOR = Costs(5e-5, 5e-9, 1e-10), Costs(1e-4, 6e-11, 6e-13)
"""An accelerator is taken to move 1 TB/s and to reach 10 TFLOP/s. These only rank the limits."""


def matrices_for(program: Program, rows: int, varying: bool, source: torch.Tensor) -> Matrices:
    """The quickest grouping that fits in a quarter of the budget. Matrices are `varying` if each row has its own."""
    # The batch axes of torch.func do not show in any shape, but would multiply the factors' memory.
    limits = LIMITS[:2] if torch._C._are_functorch_transforms_active() else LIMITS
    key = Matrices, limits, rows, varying, source.dtype, source.device, memory.budget()
    if key not in program.compiled:
        copies, room = rows if varying else 1, memory.allowance(source.device) // 4
        first, *wider = (_grouped(program, limit) for limit in limits)
        fitting = [first, *(each for each in wider if copies * each.row_bytes(source.dtype) <= room)]
        costs = CPU if source.is_cpu else ACCELERATOR
        program.compiled[key] = min(fitting, key=lambda each: _seconds(each, rows, copies, costs))
    return program.compiled[key]


def _grouped(program: Program, limit: int) -> Matrices:
    if (Matrices, limit) not in program.compiled:
        program.compiled[Matrices, limit] = Matrices(program, limit)
    return program.compiled[Matrices, limit]


def _seconds(matrices: Matrices, rows: int, copies: int, costs: Costs) -> float:
    calls, side = len(matrices.steps) + 2 * matrices.n_rounds, matrices.side
    entries, products = (copies * matrices.n_factors * side**power for power in (2, 3))
    for shape, _, n_rows, n_columns in matrices.steps:
        entries += rows * math.prod(shape) + copies * n_rows * n_columns
        products += rows * math.prod(shape) * n_rows
    return costs.step * calls + costs.entry * min(entries, 10**300) + costs.product * min(products, 10**300)
