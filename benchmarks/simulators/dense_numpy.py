"""The QFIM as a researcher would write it in NumPy: dense matrices and exact tangents."""

from functools import reduce

import numpy as np

from benchmarks.timing import Measurement, measure
from benchmarks.workloads import Workload, ring


def qfim(workload: Workload, dtype: str) -> Measurement:
    weight = workload.arguments(dtype)["weight"]
    return measure(lambda: {"qfim": _fisher(*_state_and_tangents(workload, weight))}, compiles=False)


def _state_and_tangents(workload: Workload, weight: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    n = workload.n_qubits
    index = np.arange(2**n)
    z = 1 - 2 * ((index[:, None] >> np.arange(n)[::-1]) & 1)
    energy = sum(z[:, a] * z[:, b] for a, b in ring(n))
    gaps = energy[:, None] - energy
    matrices = [np.zeros((2**n, 2**n), complex)]  # the state, then one tangent for each weight met so far
    matrices[0][0, 0] = 1
    for name, wires, parameter in workload.operations(weight):
        match name:
            case "h":
                hadamard = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
                gate = reduce(np.kron, [hadamard if q in wires else np.eye(2) for q in range(n)])
                matrices = [gate @ m @ gate.T for m in matrices]
            case "depolarizing":
                for m in matrices:
                    _depolarize(m, wires[0], parameter)
            case "evolve_zz":
                phases = np.exp(-1j * parameter * gaps)
                matrices = [phases * m for m in matrices]
                matrices.append(-1j * gaps * matrices[0])
            case "evolve_x":
                cos, sin = np.cos(parameter), -1j * np.sin(parameter)
                gate = reduce(np.kron, [np.array([[cos, sin], [sin, cos]])] * n)
                adjoint = gate.conj().T
                matrices = [gate @ m @ adjoint for m in matrices]
                product = sum(matrices[0][index ^ (1 << q)] for q in wires)
                matrices.append(-1j * (product - product.conj().T))
    return matrices[0], matrices[1:]


def _depolarize(matrix: np.ndarray, wire: int, p: float) -> None:
    blocks = matrix.reshape((2**wire, 2, len(matrix) >> (wire + 1)) * 2)
    mixed = p / 2 * (blocks[:, 0, :, :, 0] + blocks[:, 1, :, :, 1])
    blocks *= 1 - p
    blocks[:, 0, :, :, 0] += mixed
    blocks[:, 1, :, :, 1] += mixed


def _fisher(state: np.ndarray, tangents: list[np.ndarray]) -> np.ndarray:
    """F_ij = 2 sum_ab Re(<a|d_i rho|b> <b|d_j rho|a>) / (p_a + p_b)."""
    populations, basis = np.linalg.eigh(state)
    sums = populations[:, None] + populations
    scale = np.sqrt(2 / np.where(sums > 1e-12, sums, np.inf))
    rows = np.stack([(scale * (basis.conj().T @ tangent @ basis)).ravel() for tangent in tangents]).view(
        float
    )
    return rows @ rows.T
