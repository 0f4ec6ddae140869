"""hybridqnn, through its public calls only."""

from collections.abc import Callable

import torch

import hybridqnn as hq
from benchmarks.timing import Measurement, measure
from benchmarks.workloads import DAMPING, THERMAL, Workload, ring


def build(workload: Workload, dtype: str = "float64", **options) -> hq.QuantumLayer:
    """The workload as a layer that holds its weights. `options` replace QuantumLayer's arguments."""
    n, arguments = workload.n_qubits, workload.arguments(dtype)
    circuit = hq.Circuit(n)
    x = circuit.inputs(arguments["x"].shape[1]) if workload.batch else None
    weight = circuit.weights(*arguments["weight"].shape)
    if workload.amplitudes:
        circuit.amplitude_encode(x)
    trainable = [hq.AmplitudeDamping(DAMPING, trainable=True) for _ in range(workload.size("strength"))]
    for name, wires, parameter in workload.operations(weight, x, trainable):
        match name:
            case "amplitude_damping":
                circuit.channel(parameter if trainable else hq.AmplitudeDamping(parameter), wires)
            case "depolarizing":
                kind = hq.Depolarizing if len(wires) == 1 else hq.JointDepolarizing
                circuit.channel(kind(parameter), wires)
            case "thermal_relaxation":
                circuit.channel(hq.ThermalRelaxation(**THERMAL), wires)
            case "evolve_zz":
                circuit.evolve(parameter, hq.PauliSum({f"Z{a} Z{b}": 1.0 for a, b in ring(n)}))
            case "evolve_x":
                circuit.evolve(parameter, hq.PauliSum({f"X{q}": 1.0 for q in wires}))
            case _:
                getattr(circuit, name)(*([] if parameter is None else [parameter]), *wires)
    options = {"measure": None if workload.batch else hq.Projector("0" * n)} | options
    layer = hq.QuantumLayer(circuit, **options).to(getattr(torch, dtype))
    with torch.no_grad():
        layer.weight.copy_(torch.from_numpy(arguments["weight"]).flatten())
        for strength in layer.strengths:
            strength.fill_(DAMPING)
    return layer


def inputs(workload: Workload, dtype: str = "float64") -> torch.Tensor | None:
    return torch.from_numpy(workload.arguments(dtype)["x"]) if workload.batch else None


def prepare_step(
    workload: Workload, dtype: str = "float64", device: str = "cpu"
) -> Callable[[], dict[str, torch.Tensor]]:
    layer, x = build(workload, dtype).to(device), inputs(workload, dtype)
    leaves = {"weight": layer.weight}
    if x is not None:
        leaves["x"] = x = x.to(device).requires_grad_()
    if workload.size("strength"):
        (leaves["strength"],) = layer.strengths

    def call() -> dict[str, torch.Tensor]:
        values = layer(x)
        gradients = torch.autograd.grad(workload.loss(values), list(leaves.values()))
        return dict(zip(leaves, gradients, strict=True), values=values.detach())

    return call


def step(workload: Workload, dtype: str) -> Measurement:
    return measure(prepare_step(workload, dtype))


def forward(workload: Workload, dtype: str) -> Measurement:
    layer, x = build(workload, dtype), inputs(workload, dtype)
    with torch.no_grad():
        return measure(lambda: {"values": layer(x)})


def qfim(workload: Workload, dtype: str) -> Measurement:
    layer = build(workload, dtype)
    return measure(lambda: {"qfim": hq.qfim(layer)})
