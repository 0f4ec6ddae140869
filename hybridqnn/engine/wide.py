"""Steps on many wires. Those that split into narrow steps are split; the others act on the dense state."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ..circuits.gates import GATES
from ..circuits.paulis import PauliString, PauliSum
from ..circuits.steps import Evolution, Operators, Rotation, Step
from .batch import Batch
from .constants import Constant

NARROW = 3
"""The most wires of an op with a matrix of its own, which in the Pauli basis has up to 16^k entries."""

_TO_Z = {1: "h", 2: "sx"}


def narrowed(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        if isinstance(step, Rotation) and len(step.wires) > NARROW:
            yield from _ladder(step)
        elif isinstance(step, Evolution) and len(step.wires) <= NARROW:
            yield Operators(step.wires, step.basis.conj().T[None])
            for string, energy in PauliSum.from_matrix(np.diag(step.energies), step.wires).terms.items():
                if string:
                    yield Rotation(
                        tuple(wire for wire, _ in string), (3,) * len(string), 2 * energy * step.angle
                    )
            yield Operators(step.wires, step.basis[None])
        else:
            yield step


def _ladder(rotation: Rotation) -> list[Step]:
    wires, letters, angle = rotation
    there = collect_parity(tuple(zip(wires, letters, strict=True)))[:-1]
    back = [Operators(step.wires, step.matrices.conj().swapaxes(1, 2)) for step in reversed(there)]
    return [*there, Rotation(wires[-2:], (3, 3), angle), *back]


def collect_parity(string: PauliString) -> list[Operators]:
    """Clifford gates that turn a string into Z on its last wire: each letter to Z, then a ladder of CNOTs."""
    gates: list[tuple[str, tuple[int, ...]]] = [(_TO_Z[letter], (wire,)) for wire, letter in string if letter in _TO_Z]
    gates += [("cx", pair) for pair in pairwise(wire for wire, _ in string)]
    return [step for name, wires in gates for step in GATES[name].steps(wires)]  # type: ignore[misc]


def is_wide(step: Step) -> bool:
    return isinstance(step, Operators | Evolution) and len(step.wires) > NARROW


class DenseStage:
    """Applies a wide step, in torch, to states whose last axes are its wires' complex matrix or vector."""

    def __init__(self, step: Operators | Evolution, entries: int, on_vectors: bool) -> None:
        self.step, self.entries, self.on_vectors = step, entries, on_vectors
        self._matrices = Constant(step.basis[None] if isinstance(step, Evolution) else step.matrices)
        self._energies = Constant(step.energies if isinstance(step, Evolution) else np.empty(0))

    def seconds(self, rows: int) -> float:
        return 3e-4 + 5e-10 * min(rows * self.entries * 2 ** len(self.step.wires), 10**300)

    def __call__(self, batch: Batch, states: Tensor) -> Tensor:
        side = 2 ** len(self.step.wires)
        height = 1 if self.on_vectors else side
        dense = as_complex(states).unflatten(1, (self.entries // (2 * height * side), height, side))
        matrices = self._matrices.like(dense)
        if isinstance(self.step, Evolution):
            turns = batch.value(self.step.angle)[:, None, None, None] * self._energies.on(dense.device)
            phases = torch.complex(turns.cos(), -turns.sin()).to(dense.dtype)
            phases = phases if self.on_vectors else phases.mT * phases.conj()
            dense = self._act(matrices[0], self._act(matrices[0].mH, dense) * phases)
        else:
            dense = sum((self._act(matrix, dense) for matrix in matrices[1:]), self._act(matrices[0], dense))
        return torch.view_as_real(dense).flatten(1)

    def _act(self, matrix: Tensor, dense: Tensor) -> Tensor:
        return dense @ matrix.mT if self.on_vectors else matrix @ dense @ matrix.mH


def as_complex(states: Tensor) -> Tensor:
    """(rows, 2·k) real numbers, in pairs, as (rows, k) complex ones."""
    return torch.view_as_complex(states.unflatten(1, (states.shape[1] // 2, 2)).contiguous())
