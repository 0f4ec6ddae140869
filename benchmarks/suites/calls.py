"""The other public calls, small and large, on `reupload` with a CNOT ring where no circuit is named.

The reference is an ordinary step of the same size.
"""

from collections.abc import Callable, Iterator
from functools import partial

import torch

import hybridqnn as hq
from benchmarks.rows import Row, Tier
from benchmarks.simulators.hybridqnn import build, inputs, step
from benchmarks.timing import Measurement, measure
from benchmarks.workloads import DAMPING, DEPOLARIZING, Workload, layered, ring


def rows() -> Iterator[Row]:
    for n, batch, tier in [(4, 8, Tier.QUICK), (8, 32, Tier.STANDARD), (10, 2, Tier.STANDARD)]:
        workload = layered("reupload", n, batch, "CNOT ring")
        for name, job in CALLS.items():
            reference = {"step": partial(step, workload, "float64")}
            yield Row(f"{name}, {n} qubits, batch {batch}", partial(job, workload), reference, tier=tier)
    for gates, tier in [(100, Tier.QUICK), (10_000, Tier.STANDARD)]:
        yield Row(f"build a circuit of {gates:,} gates", partial(building, gates), tier=tier)
        yield Row(f"plan {gates:,} gates and run them once, 4 qubits", partial(planning, gates), tier=tier)


def _with_gradient(call: Callable[[], torch.Tensor]) -> Measurement:
    """Time the call and its backward pass, with no loss arithmetic on a result that may be large."""
    cotangent = torch.randn_like(call())
    return measure(lambda: call().backward(cotangent))


def density_matrix(workload: Workload, wires: list[int] | None = None) -> Measurement:
    return _with_gradient(partial(build(workload).density_matrix, inputs(workload), wires=wires))


def measuring(observable: Callable[[int], object], workload: Workload) -> Measurement:
    return _with_gradient(partial(build(workload, measure=observable(workload.n_qubits)), inputs(workload)))


def _probabilities(n: int) -> hq.Probabilities:
    return hq.Probabilities(range(n))


def _hermitian(n: int) -> hq.Hermitian:
    matrix = torch.randn(16, 16, dtype=torch.complex128)
    return hq.Hermitian(matrix + matrix.mH, range(n - 4, n))


def _heisenberg(n: int) -> hq.PauliSum:
    return hq.PauliSum({f"{p}{a} {p}{b}": 1.0 for a, b in ring(n) for p in "XYZ"})


def input_states(workload: Workload, measure: hq.State | None = None) -> Measurement:
    n = workload.n_qubits
    circuit = hq.Circuit(n)
    circuit.state_input()
    layer = hq.QuantumLayer(
        _add_layers(circuit, n, workload.depth), measure, noise=hq.AfterLayer(hq.AmplitudeDamping(DAMPING))
    )
    kets = torch.randn(workload.batch, 2**n, dtype=torch.complex128)
    states = hq.pure_state(kets / kets.norm(dim=-1, keepdim=True)).requires_grad_()
    return _with_gradient(partial(layer.double(), states))


def evolution(commuting: bool, workload: Workload) -> Measurement:
    """One evolution a layer: ZZ round the ring and X on each wire, in turn or as one Hamiltonian."""
    n = workload.n_qubits
    coupling = hq.PauliSum({f"Z{a} Z{b}": 1.0 for a, b in ring(n)})
    field = hq.PauliSum({f"X{q}": 1.0 for q in range(n)})
    circuit = hq.Circuit(n)
    x, weight = circuit.inputs(n), circuit.weights(workload.depth)
    for index in range(workload.depth):
        for q in range(n):
            circuit.ry(x[q], q)
        circuit.evolve(
            weight[index], (coupling, field)[index % 2] if commuting else coupling + field
        ).end_layer()
    layer = hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.Depolarizing(DEPOLARIZING))).double()
    return _with_gradient(partial(layer, inputs(workload)))


def state_measure(name: str, workload: Workload) -> Measurement:
    with torch.no_grad():
        states = build(workload).density_matrix(inputs(workload))
    return measure(
        partial(getattr(hq, name), *([states, states.flip(0)] if name == "fidelity" else [states]))
    )


CALLS = {
    "density_matrix and gradient": density_matrix,
    "two-wire density_matrix and gradient": partial(density_matrix, wires=[2, 0]),
    "Probabilities and gradient": partial(measuring, _probabilities),
    "four-wire Hermitian and gradient": partial(measuring, _hermitian),
    "Heisenberg energy and gradient": partial(measuring, _heisenberg),
    "input states and gradient": input_states,
    "commuting evolve and gradient": partial(evolution, True),
    "non-commuting evolve and gradient": partial(evolution, False),
    **{name: partial(state_measure, name) for name in ("purity", "entropy", "fidelity")},
}


def _add_layers(circuit: hq.Circuit, n: int, depth: int) -> hq.Circuit:
    weight = circuit.weights(depth, n, 2)
    for index in range(depth):
        for q in range(n):
            circuit.rx(weight[index, q, 0], q).ry(weight[index, q, 1], q)
        for pair in ring(n):
            circuit.cx(*pair)
        circuit.end_layer()
    return circuit


def _long_circuit(gates: int) -> hq.Circuit:
    return _add_layers(hq.Circuit(4), 4, round(gates / 12))


def building(gates: int) -> Measurement:
    return measure(partial(_long_circuit, gates))


def planning(gates: int) -> Measurement:
    circuit, noise = _long_circuit(gates), hq.AfterLayer(hq.AmplitudeDamping(DAMPING))
    return measure(lambda: hq.QuantumLayer(circuit, noise=noise).double()())
