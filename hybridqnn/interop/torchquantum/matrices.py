"""A unitary that is given as a tensor, as the angles of a fixed sequence of rotations.

The matrix may then differ from sample to sample and from call to call, and carry a gradient, under one plan.
"""

from __future__ import annotations

from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ...circuits.paulis import PauliSum, string_matrix
from ...circuits.states import is_readable
from ...engine.constants import Constant

MAX_LIVE_WIRES = 2
"""A matrix on more wires must be a constant: the sequence grows as 8^k."""

TOLERANCE = 1e-4


def check_unitary(matrices: Tensor, name: str) -> None:
    if is_readable(matrices) and matrices.numel():
        identity = torch.eye(matrices.shape[-1], device=matrices.device)
        if not (error := (matrices.mH @ matrices - identity).abs().max().item()) <= TOLERANCE:
            raise ValueError(
                f"TorchQuantum's {name} got a matrix that is not unitary (off by {error:.3g}), so it is no "
                "gate; a channel goes in noise="
            )


def nearest_unitary(matrix: np.ndarray, name: str) -> np.ndarray:
    """Removes the rounding of single precision, so that the trace is kept exactly."""
    left, lengths, right = np.linalg.svd(matrix)
    if not np.abs(lengths - 1).max() <= TOLERANCE:
        raise ValueError(f"TorchQuantum's {name} has a matrix that is not unitary, so it is no gate")
    return left @ right


@cache
def _paulis(n_wires: int) -> Constant:
    return Constant(np.array([string_matrix(letters) for letters in product(range(4), repeat=n_wires)][1:]))


def _pairs(side: int) -> list[tuple[int, int]]:
    return [(top, low) for top in range(side) for low in range(top + 1, side)]


@cache
def sequence(n_wires: int) -> list[tuple[int, PauliSum]]:
    """Evolutions exp(-i·angle·H) in the order applied, each as its place in `angles` and H."""
    side, wires = 2**n_wires, range(n_wires)
    unit = np.eye(side)
    generators = [np.outer(level, level) for level in unit]
    for top, low in reversed(_pairs(side)):
        coupling = 1j * np.outer(unit[low], unit[top])
        generators += [coupling + coupling.conj().T, np.outer(unit[low], unit[low])]
    paulis = list(enumerate(_paulis(n_wires).on(torch.device("cpu")).numpy() / 2, len(generators)))
    # There and back, so that the second derivative is right too.
    ordered = [*paulis, *reversed(paulis), *enumerate(generators)]
    return [(place, PauliSum.from_matrix(generator, wires)) for place, generator in ordered]


def angles(matrices: Tensor) -> Tensor:
    """(rows, d, d) to (rows, angles).

    Givens rotations give the value U₀ and carry no gradient, since their angles are singular at common gates.
    The gradient goes through U₀†U = exp(-i Σ a_P P), whose a_P are zero in value.
    """
    matrices = matrices.to(torch.complex128)
    rows, undoing = list(matrices.detach().unbind(1)), []
    for top, low in _pairs(len(rows)):
        upper, lower = rows[top][:, top], rows[low][:, top]
        phase, turn = upper.angle() - lower.angle(), torch.atan2(lower.abs(), upper.abs())
        aligned, cos, sin = (
            rows[low] * torch.exp(1j * phase)[:, None],
            turn.cos()[:, None],
            turn.sin()[:, None],
        )
        rows[top], rows[low] = cos * rows[top] + sin * aligned, cos * aligned - sin * rows[top]
        undoing += [phase, turn]
    phases = [-row[:, level].angle() for level, row in enumerate(rows)]
    change = matrices.detach().mH @ (matrices - matrices.detach())
    paulis = _paulis(len(rows).bit_length() - 1).like(change)
    slopes = -(change.flatten(1) @ paulis.mT.flatten(1).T).imag / len(rows)
    return torch.cat([torch.stack([*phases, *reversed(undoing)], 1), slopes], 1)
