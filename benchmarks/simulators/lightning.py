"""PennyLane's lightning.qubit with adjoint gradients."""

from benchmarks.simulators import pennylane
from benchmarks.timing import Measurement
from benchmarks.workloads import Workload


def step(workload: Workload, dtype: str) -> Measurement:
    # With device_vjp the adjoint pass runs once for the loss, and not once for each observable.
    return pennylane.step(workload, dtype, "lightning.qubit", diff_method="adjoint", device_vjp=True)
