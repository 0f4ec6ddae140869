"""TensorCircuit-NG, jitted, at its default settings: a greedy contraction to the density matrix."""

import jax
import tensorcircuit as tc

from benchmarks.simulators.tensorcircuit import time_step
from benchmarks.timing import Measurement
from benchmarks.workloads import Workload


def step(workload: Workload, dtype: str) -> Measurement:
    return time_step(workload, dtype, _from_density_matrix)


def _from_density_matrix(circuit: tc.DMCircuit, workload: Workload) -> jax.Array:
    if not workload.batch:
        return circuit.densitymatrix()[0, :1]
    return jax.numpy.stack([circuit.expectation_ps(z=[q]) for q in range(workload.n_qubits)])
