"""The table of gates. Matrices are Qiskit's up to a global phase, the first wire most significant."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse.csgraph import connected_components

from ..free_memory import require
from .paulis import LETTERS, MATRICES, PauliString, PauliSum, anticommuting
from .steps import Evolution, Operators, Rotation, Step, Transfer
from .symbols import Scalar

MAX_DENSE_WIRES = 12
"""The most wires that one group of non-commuting terms in `evolve` may span: it is diagonalised."""


@dataclass(frozen=True)
class Gate:
    """`steps(wires, *angles)` says what the gate does; `inverse` names another gate where it takes one."""

    steps: Callable[..., list[Step]]
    inverse: str | None = None
    inverse_angles: Callable[..., tuple[Scalar, ...]] = lambda *angles: tuple(-angle for angle in angles)


def _fixed(matrix: np.ndarray, inverse: str | None = None) -> Gate:
    matrices = np.array([matrix], dtype=np.complex128)
    return Gate(lambda wires: [Operators(wires, matrices)], inverse)


def _rotations(**shares: float) -> Gate:
    """exp(-i·angle·Σ share·P/2) for commuting Pauli strings P, written with one letter a wire."""
    parts = [
        (
            [i for i, a in enumerate(text) if a != "I"],
            tuple(LETTERS.index(a) for a in text if a != "I"),
            share,
        )
        for text, share in shares.items()
    ]
    return Gate(
        lambda wires, angle: [
            Rotation(tuple(wires[i] for i in places), letters, angle if share == 1 else share * angle)
            for places, letters, share in parts
        ]
    )


def _euler(wires: tuple[int, ...], theta: Scalar, phi: Scalar, lam: Scalar) -> list[Step]:
    return [Rotation(wires, (3,), lam), Rotation(wires, (2,), theta), Rotation(wires, (3,), phi)]


def _controlled(matrix: np.ndarray) -> np.ndarray:
    return block_diag(np.eye(len(matrix)), matrix)


_I, _X, _Y, _Z = MATRICES
_SX = np.array([[1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]]) / 2
_SWAP = block_diag(1, _X, 1)
_RESET = ((1, 0, 0, 0), (0, 0, 0, 0), (0, 0, 0, 0), (1, 0, 0, 0))

GATES: dict[str, Gate] = {
    "id": _fixed(_I),
    "h": _fixed((_X + _Z) / np.sqrt(2)),
    "x": _fixed(_X),
    "y": _fixed(_Y),
    "z": _fixed(_Z),
    "s": _fixed(np.diag([1, 1j]), "sdg"),
    "sdg": _fixed(np.diag([1, -1j]), "s"),
    "t": _fixed(np.diag([1, np.sqrt(1j)]), "tdg"),
    "tdg": _fixed(np.diag([1, np.sqrt(-1j)]), "t"),
    "sx": _fixed(_SX, "sxdg"),
    "sxdg": _fixed(_SX.conj(), "sx"),
    "rx": _rotations(X=1),
    "ry": _rotations(Y=1),
    "rz": _rotations(Z=1),
    "p": _rotations(Z=1),
    "u": Gate(_euler, inverse_angles=lambda theta, phi, lam: (-theta, -lam, -phi)),
    "cx": _fixed(_controlled(_X)),
    "cy": _fixed(_controlled(_Y)),
    "cz": _fixed(_controlled(_Z)),
    "swap": _fixed(_SWAP),
    "iswap": _fixed(block_diag(1, 1j * _X, 1), "iswapdg"),
    "iswapdg": _fixed(block_diag(1, -1j * _X, 1), "iswap"),
    "ecr": _fixed((np.kron(_X, _I) - np.kron(_Y, _X)) / np.sqrt(2)),
    "rxx": _rotations(XX=1),
    "ryy": _rotations(YY=1),
    "rzz": _rotations(ZZ=1),
    "rzx": _rotations(ZX=1),
    "crx": _rotations(IX=0.5, ZX=-0.5),
    "cry": _rotations(IY=0.5, ZY=-0.5),
    "crz": _rotations(IZ=0.5, ZZ=-0.5),
    "cp": _rotations(ZI=0.5, IZ=0.5, ZZ=-0.5),
    "ccx": _fixed(_controlled(_controlled(_X))),
    "cswap": _fixed(_controlled(_SWAP)),
    "reset": Gate(lambda wires: [Transfer(wires, _RESET)]),
}

GATE_NAMES = (*GATES, "unitary", "evolve")


@lru_cache(maxsize=64)
def commuting_parts(hamiltonian: PauliSum) -> list[PauliSum]:
    """Split a sum, less its constant, into the smallest parts that commute with one another term by term."""
    terms = [(string, value) for string, value in hamiltonian.terms.items() if string]
    count, labels = connected_components(anticommuting([string for string, _ in terms]))
    groups: list[list[tuple[PauliString, float]]] = [[] for _ in range(count)]
    for label, term in zip(labels, terms, strict=True):
        groups[label].append(term)
    parts = list(map(PauliSum.from_terms, groups))
    for part in parts:
        if len(part.terms) > 1 and len(part.wires) > MAX_DENSE_WIRES:
            raise ValueError(
                f"evolve got terms that do not commute across {len(part.wires)} wires, and at most "
                f"{MAX_DENSE_WIRES} can be exponentiated exactly; split the sum into Trotter steps"
            )
    return parts


@lru_cache(maxsize=8)
def _spectrum(part: PauliSum) -> tuple[np.ndarray, np.ndarray]:
    n = len(part.wires)
    require(80 * 4**n, f"diagonalising a sum on {n} wires", "split it into Trotter steps")
    return np.linalg.eigh(part.matrix(part.wires))


def evolution_steps(hamiltonian: PauliSum, angle: Scalar) -> list[Step]:
    """exp(-i·angle·H), exactly: a rotation for each term that commutes with all others."""
    steps: list[Step] = []
    for part in commuting_parts(hamiltonian):
        if len(part.terms) == 1:
            ((string, coefficient),) = part.terms.items()
            steps.append(Rotation(part.wires, tuple(a for _, a in string), 2 * coefficient * angle))
        else:
            energies, basis = _spectrum(part)
            steps.append(Evolution(part.wires, basis, energies, angle))
    return steps
