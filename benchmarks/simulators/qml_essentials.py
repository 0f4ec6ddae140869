"""The mixed-state QFIM of qml-essentials, under jax.jit."""

# ruff: noqa: E402

import jax

# Before the import below, which builds its constant matrices in the precision that it finds.
jax.config.update("jax_enable_x64", True)

from qml_essentials import operations
from qml_essentials.math import quantum_fisher_information
from qml_essentials.script import Script

from benchmarks.timing import Measurement, measure
from benchmarks.workloads import Workload, ring


def qfim(workload: Workload, dtype: str) -> Measurement:
    def circuit(weight):
        for name, wires, parameter in workload.operations(weight):
            match name:
                case "h":
                    operations.H(wires=wires[0])
                case "depolarizing":
                    operations.DepolarizingChannel(0.75 * parameter, wires=wires[0])
                case "evolve_zz":
                    for pair in ring(len(wires)):
                        operations.RZZ(2 * parameter, wires=list(pair))
                case "evolve_x":
                    for q in wires:
                        operations.RX(2 * parameter, wires=q)

    script = Script(circuit, n_qubits=workload.n_qubits)

    @jax.jit
    def fisher(weight):
        return quantum_fisher_information(lambda w: script.execute(type="density", args=(w,)), weight)

    weight = jax.numpy.asarray(workload.arguments(dtype)["weight"])
    return measure(lambda: {"qfim": fisher(weight).block_until_ready()})
