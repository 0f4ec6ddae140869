"""PennyLane's default.mixed with torch, by backpropagation, with the batch broadcast."""

import pennylane as qml
import torch

from benchmarks.timing import Measurement, measure
from benchmarks.workloads import Workload

OPERATIONS = {
    "rx": qml.RX,
    "ry": qml.RY,
    "cz": qml.CZ,
    "cx": qml.CNOT,
    "amplitude_damping": qml.AmplitudeDamping,
}


def step(workload: Workload, dtype: str, device: str = "default.mixed", **options) -> Measurement:
    # PennyLane rounds some intermediate results to torch's default dtype.
    torch.set_default_dtype(getattr(torch, dtype))
    n = workload.n_qubits
    leaves = {
        name: torch.tensor(value, requires_grad=True) for name, value in workload.arguments(dtype).items()
    }

    @qml.qnode(qml.device(device, wires=n), interface="torch", **(options or {"diff_method": "backprop"}))
    def circuit(weight, x=None):
        features = None if x is None else x.T.squeeze(1)
        for name, wires, parameter in workload.operations(weight, features):
            OPERATIONS[name](*([] if parameter is None else [parameter]), wires=wires)
        return [qml.expval(qml.Z(q)) for q in range(n)] if workload.batch else qml.probs()

    def call() -> dict[str, torch.Tensor]:
        measured = circuit(**leaves)
        values = torch.stack(measured, -1) if workload.batch else measured[:1]
        gradients = torch.autograd.grad(workload.loss(values), list(leaves.values()))
        return dict(zip(leaves, gradients, strict=True), values=values.detach())

    return measure(call, compiles=False)
