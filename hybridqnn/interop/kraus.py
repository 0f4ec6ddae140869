"""Kraus operators of channels that come in another form."""

from __future__ import annotations

from functools import reduce
from itertools import product

import numpy as np

from ..circuits.paulis import string_matrix
from ..circuits.steps import Operators, Scaling, Step, Transfer


def kraus_from_choi(choi: np.ndarray) -> np.ndarray:
    """Operators with shape (count, d, d) for the matrix Σ |i><j| ⊗ E(|i><j|).

    Qiskit's own conversion drops weights below 1e-8, which adds up over a deep circuit.
    """
    weights, vectors = np.linalg.eigh(choi)
    kept, side = weights > 1e-15, round(len(choi) ** 0.5)
    return (vectors[:, kept] * np.sqrt(weights[kept])).T.reshape(-1, side, side).swapaxes(1, 2)


def kraus_from_step(step: Step) -> np.ndarray:
    """The operators of a channel's step whose strengths are numbers, its first wire most significant."""
    if isinstance(step, Operators):
        return step.matrices
    if isinstance(step, Transfer):
        transfer = np.array(step.matrix, dtype=float)
    else:
        assert isinstance(step, Scaling)
        diagonal = np.ones(4 ** len(step.wires))
        for probability, factors in step.terms:
            term = reduce(np.kron, (np.array(dict(factors).get(wire, (1,) * 4)) for wire in step.wires))
            diagonal += probability * (term - 1)
        transfer = np.diag(diagonal)
    strings = np.array([string_matrix(letters) for letters in product(range(4), repeat=len(step.wires))])
    side = strings.shape[-1]
    choi = np.einsum("pq,qji,pkl->ikjl", transfer, strings, strings, optimize=True) / side
    return kraus_from_choi(choi.reshape(side**2, side**2))
