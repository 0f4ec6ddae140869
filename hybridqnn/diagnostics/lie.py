"""The dimension of the dynamical Lie algebra, which bounds the rank of the noiseless QFIM."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from ..circuits import limits
from ..circuits.checks import as_count, wire_count
from ..circuits.circuit import Circuit
from ..circuits.paulis import MATRICES, PauliSum
from ..circuits.states import KETS, as_constant_state
from ..layers.base import Layer
from .lie_closure import closure, row_space
from .lie_generators import circuit_generators
from .pauli_terms import ROUNDING, Terms, check_size, distinct


def lie_algebra_dimension(
    generators_or_circuit: Iterable[PauliSum | str] | Circuit | Layer,
    *,
    sector: Any = None,
    max_dimension: int = 20_000,
) -> int:
    """The dimension of the span of all nested commutators of the generators, less the global phase.

    Args:
        generators_or_circuit: Pauli sums or strings; or a circuit or a layer without noise, whose generators
            are those of its trainable gates, conjugated by the fixed gates before them.
        sector: A state (a label, a ket or a density matrix), or True for the circuit's initial state. The
            algebra is then restricted to the states that it reaches from there: what moves none of them is out.
        max_dimension: A larger algebra raises a ValueError, as does noise, for which it is undefined.
    """
    limit, given = as_count(max_dimension, "max_dimension"), generators_or_circuit
    state = None if sector is None or isinstance(sector, bool) else as_constant_state(sector, "sector")
    if isinstance(given, Circuit | Layer):
        circuit: Circuit = given if isinstance(given, Circuit) else given.noisy_circuit
        generators, encodes = circuit_generators(circuit)
        if (sector is True and circuit.encoding) or (encodes and (sector is True or state is not None)):
            raise ValueError("this circuit's start depends on its input, so it has no single symmetry sector")
        state = circuit.initial_state if sector is True else state
    elif sector is True:
        raise ValueError(
            "generators have no initial state, so sector must be a label, a ket or a density matrix"
        )
    else:
        sums = [PauliSum(each) for each in ([given] if isinstance(given, PauliSum | str) else given)]
        wires = sorted({wire for each in sums for wire in each.wires})
        if state is None:  # only the wires in use count
            sums = [each.on({wire: i for i, wire in enumerate(wires)}) for each in sums]  # type: ignore[arg-type]
        needed = limits.QUBITS.check(max((wire + 1 for each in sums for wire in each.wires), default=1))
        generators = Terms.of(sums, needed if state is None else max(needed, _width(state)))
    if state is not None and _width(state) != (n := generators.letters.shape[1]):
        raise ValueError(f"sector must be a state of {n} wires, got one of {_width(state)}")
    strings, basis = closure(generators, generators, limit)
    if state is None or not len(strings):
        return basis.shape[0]
    # What is orthogonal to the state's stabiliser generates the ideals that move the state, and no others.
    motion = _product_motion(strings, state) if isinstance(state, str) else _dense_motion(strings, state)
    motion = vstack([motion.real, motion.imag]) @ basis.T
    if basis.nnz > basis.shape[0]:  # single strings stay sparse, and sums would not
        motion = row_space(motion)
    return closure(Terms.from_matrix(strings, motion @ basis), generators, limit)[1].shape[0]


def _width(state: str | np.ndarray) -> int:
    return len(state) if isinstance(state, str) else wire_count(state)


def _product_motion(strings: np.ndarray, label: str) -> csr_array:
    """Column P holds the part of P|ψ> that is orthogonal to |ψ>. Each letter keeps its wire's ket or flips it."""
    kets = np.array([KETS[letter] for letter in label])
    frames = np.stack([kets, kets[:, ::-1].conj() * [-1, 1]], 1)
    amplitudes = np.einsum("wfi,aij,wj->waf", frames.conj(), MATRICES, kets).round()
    wires = np.arange(len(label))
    flips = (amplitudes[..., 1] != 0).astype(np.uint8)[wires, strings]
    phases = amplitudes.sum(-1)[wires, strings].prod(1) * flips.any(1)
    return csr_array((phases, (distinct(flips)[1], np.arange(len(strings)))))


def _dense_motion(strings: np.ndarray, state: np.ndarray) -> csr_array:
    """Column P holds [P, ρ] on the support of ρ."""
    values, vectors = (np.ones(1), state[:, None]) if state.ndim == 1 else np.linalg.eigh(state)
    values, vectors = values[values > ROUNDING], vectors[:, values > ROUNDING]
    check_size(2 * len(strings) * vectors.size, "the algebra's action on the state")
    moved = np.broadcast_to(vectors, (len(strings), *vectors.shape))
    for wire, letters in enumerate(strings.T):
        moved = MATRICES[letters][:, None] @ moved.reshape(len(strings), 2**wire, 2, -1)
    moved = moved.reshape(len(strings), *vectors.shape)
    commutators = moved * values - (vectors * values) @ (vectors.conj().T @ moved)
    return csr_array(commutators.reshape(len(strings), -1).T)
