"""Qiskit Aer's density-matrix method, with the batch as one job of parameter bindings. It has no gradients."""

from qiskit import QuantumCircuit
from qiskit.circuit import ParameterVector
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator
from qiskit_aer.noise import amplitude_damping_error

from benchmarks.timing import Measurement, measure
from benchmarks.workloads import Workload


def forward(workload: Workload, dtype: str) -> Measurement:
    n, arguments = workload.n_qubits, workload.arguments(dtype)
    circuit, x = QuantumCircuit(n), ParameterVector("x", workload.size("x"))
    for name, wires, parameter in workload.operations(arguments["weight"].tolist(), x):
        if name == "amplitude_damping":
            circuit.append(amplitude_damping_error(parameter), wires)
        else:
            getattr(circuit, name)(*([] if parameter is None else [parameter]), *wires)
    if workload.batch:
        for q in range(n):
            circuit.save_expectation_value(Pauli("Z"), [q], label=str(q))
    else:
        circuit.save_amplitudes_squared([0], label="0")
    labels = [str(q) for q in range(n if workload.batch else 1)]
    binds = [dict(zip(x, arguments["x"].T.tolist(), strict=True))] if workload.batch else None
    simulator = AerSimulator(
        method="density_matrix",
        precision={"float64": "double", "float32": "single"}[dtype],
        max_parallel_experiments=0,
    )

    def call() -> dict[str, list]:
        result = simulator.run(circuit, parameter_binds=binds, shots=1).result()
        return {
            "values": [
                [data[label] for label in labels] for data in map(result.data, range(workload.batch or 1))
            ]
        }

    return measure(call, compiles=False)
