"""Steps on many wires. Those that split into narrow steps are split; the others act on the dense state."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import filterfalse, pairwise
from typing import TypeGuard

import numpy as np
import torch
from torch import Tensor

from ..circuits.gates import GATES
from ..circuits.paulis import PauliString, PauliSum
from ..circuits.steps import Evolution, Operators, Rotation, Scaling, Step, does_nothing, is_unitary
from ..circuits.symbols import symbols_in
from . import real_form
from .batch import Batch
from .constants import Constant
from .pauli_basis import TRACE

NARROW = 3
"""The most wires of an op with a matrix of its own, which in the Pauli basis has up to 16^k entries."""

_TO_Z = {1: "h", 2: "sx"}


def narrowed(steps: Iterable[Step]) -> Iterator[Step]:
    for step in _merge_depolarizers(filterfalse(does_nothing, steps)):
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


def _merge_depolarizers(steps: Iterable[Step]) -> Iterator[Step]:
    """Joint depolarizing commutes with unitaries on its own wires, so wide ones across those act as one."""
    held: Scaling | None = None
    for step in steps:
        if held and is_unitary(step) and set(step.wires).issubset(held.wires):
            yield step
        elif held and _depolarizes(step) and step.wires == held.wires:
            ((p, factors),), ((q, _),) = held.terms, step.terms
            held = Scaling(held.wires, [(p + q - p * q, factors)])
        else:
            yield from [held] if held else []
            held = step if _depolarizes(step) else None
            yield from [] if held else [step]
    yield from [held] if held else []


def _depolarizes(step: Step) -> TypeGuard[Scaling]:
    if not isinstance(step, Scaling) or len(step.wires) < NARROW:
        return False
    return step.terms[0][1] == tuple((wire, TRACE) for wire in step.wires)


def _ladder(rotation: Rotation) -> list[Step]:
    wires, letters, angle = rotation
    there = collect_parity(tuple(zip(wires, letters, strict=True)))[:-1]
    back = [Operators(step.wires, step.matrices.conj().swapaxes(1, 2)) for step in reversed(there)]
    return [*there, Rotation(wires[-2:], (3, 3), angle), *back]


def collect_parity(string: PauliString) -> list[Operators]:
    """Clifford gates that turn a string into Z on its last wire: each letter to Z, then a ladder of CNOTs."""
    gates: list[tuple[str, tuple[int, ...]]] = [
        (_TO_Z[letter], (wire,)) for wire, letter in string if letter in _TO_Z
    ]
    gates += [("cx", pair) for pair in pairwise(wire for wire, _ in string)]
    return [step for name, wires in gates for step in GATES[name].steps(wires)]  # type: ignore[misc]


def is_wide(step: Step) -> bool:
    return isinstance(step, Operators | Evolution) and len(step.wires) > NARROW


class DenseStage:
    """Applies a wide step in torch, to states whose last axes are a vector or a real-form matrix on its wires."""

    def __init__(
        self, step: Operators | Evolution, entries: int, on_vectors: bool, shared: dict[int, tuple]
    ) -> None:
        """Stages that are given the same `shared` keep one copy of a matrix that they have in common."""
        self.step, self.entries, self.on_vectors, self._shared = step, entries, on_vectors, shared
        self._energies = Constant(step.energies if isinstance(step, Evolution) else np.empty(0))
        matrices = step.basis if isinstance(step, Evolution) else step.matrices
        if id(matrices) not in shared:
            adjoints = [matrices, matrices.conj().T] if matrices.ndim == 2 else matrices.conj().swapaxes(1, 2)
            shared[id(matrices)] = (
                matrices,
                [(Constant(v.real), Constant(v.imag) if v.imag.any() else None) for v in adjoints],
            )
        _, self._adjoints = shared[id(matrices)]  # the first keeps the id taken

    @property
    def reads_inputs(self) -> bool:
        angle = self.step.angle if isinstance(self.step, Evolution) else 0.0
        return any(symbol.kind == "input" for symbol in symbols_in(angle))

    def transpose(self) -> DenseStage:
        """The stage that acts on observables: O → Σ K†OK."""
        if isinstance(step := self.step, Evolution):
            adjoint: Operators | Evolution = step._replace(energies=-step.energies)
        else:
            adjoint = step._replace(matrices=step.matrices.conj().swapaxes(1, 2))
        return DenseStage(adjoint, self.entries, self.on_vectors, self._shared)

    def seconds(self, rows: int) -> float:
        return 3e-4 + 2e-10 * min(rows * self.entries * 2 ** len(self.step.wires), 10**300)

    def __call__(self, batch: Batch, states: Tensor) -> Tensor:
        side = 2 ** len(self.step.wires)
        shape = (2, side) if self.on_vectors else (side, side)
        dense = states.unflatten(1, (self.entries // math.prod(shape), *shape))
        if not isinstance(self.step, Evolution):
            return reduce(torch.add, (self._act(k, dense) for k in range(len(self._adjoints)))).flatten(1)
        angles = batch.value(self.step.angle)[:, None, None, None] * self._energies.on(states.device)
        dense = self._act(0, dense)
        if self.on_vectors:
            dense = dense * angles.cos().to(dense.dtype) + _times_minus_i(dense) * angles.sin().to(
                dense.dtype
            )
        else:
            dense = real_form.turned(dense, angles.mT - angles)
        return self._act(1, dense).flatten(1)

    def _act(self, k: int, dense: Tensor) -> Tensor:
        real, imaginary = self._adjoints[k]
        p, q = real.like(dense), imaginary.like(dense) if imaginary else None
        if not self.on_vectors:
            return real_form.conjugated(dense, p, q)
        return dense @ p if q is None else dense @ p + _times_minus_i(dense @ q)


def _times_minus_i(parts: Tensor) -> Tensor:
    real, imaginary = parts.unbind(-2)
    return torch.stack([imaginary, -real], -2)
