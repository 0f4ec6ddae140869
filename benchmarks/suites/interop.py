"""Models, devices and data brought from elsewhere, beside the tool that they came from.

The Qiskit model is `zz_feature_map` then `efficient_su2` with two repetitions, both with linear entanglement. The
PennyLane model is `AngleEmbedding`, then two `StronglyEntanglingLayers` each followed by amplitude damping.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import hybridqnn as hq
from benchmarks.rows import Row, Target, Tier
from benchmarks.timing import Measurement, measure
from benchmarks.workloads import DAMPING

SNAPSHOTS = [("FakeManilaV2", 4, 64), ("FakeSherbrooke", 6, 16), ("FakeTorino", 8, 4)]


def rows() -> Iterator[Row]:
    for n, batch, tier in [(4, 64, Tier.QUICK), (6, 64, Tier.STANDARD)]:
        ours, theirs = (partial(pennylane_step, n, batch, imported) for imported in (True, False))
        name = f"PennyLane function, step, {n} qubits, batch {batch}"
        yield Row(name, ours, {"pennylane": theirs}, Target(20), tier=tier)
    for device, n, batch in [(None, 4, 64), (None, 12, 64), *SNAPSHOTS]:
        size = f"Qiskit circuit {f'on {device}' if device else 'without noise'}, {n} qubits, batch {batch}"
        ours, aer = (partial(job, device, n, batch) for job in (qiskit_call, aer_forward))
        yield Row(f"{size}, forward", ours, {"aer": aer}, tier=Tier.QUICK if n == 4 else Tier.STANDARD)
        yield Row(f"{size}, step", partial(ours, gradient=True))
    for device, n, _ in SNAPSHOTS:
        ours, aer = (partial(job, device, n) for job in (first_result, aer_noise_model))
        name = f"transpile, add noise and run once, {device}, {n} qubits; Aer only builds its NoiseModel"
        yield Row(name, ours, {"aer": aer})
    for n, layers, tier in [(4, 2, Tier.QUICK), (10, 25, Tier.STANDARD)]:
        for call in ("from_qiskit", "to_qiskit", "from_qasm 2", "from_qasm 3", "from_pennylane"):
            yield Row(f"{call}, {4 * n * layers + n:,} gates", partial(translate, call, n, layers), tier=tier)
    for n_rows, tier in [(1_000, Tier.QUICK), (100_000, Tier.STANDARD)]:
        reference = {"numpy.loadtxt": partial(read_table, n_rows, ",", by_numpy=True)}
        for delimiter, form in [(",", "CSV"), (";", "CSV with decimal commas")]:
            ours = partial(read_table, n_rows, delimiter)
            yield Row(f"read a {form}, {n_rows:,} rows of 10 features", ours, reference, tier=tier)


def _draw(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0, np.pi, shape)


def _step(model: Any, x: torch.Tensor, weight: torch.Tensor) -> dict[str, torch.Tensor]:
    values = model(x, weight)
    return {"values": values.detach(), "weight": torch.autograd.grad(values.square().mean(), weight)[0]}


def pennylane_step(n: int, batch: int, imported: bool) -> Measurement:
    import pennylane as qml

    torch.set_default_dtype(torch.float64)

    @qml.qnode(qml.device("default.mixed", wires=n))
    def qnode(inputs: Any, weights: Any) -> Any:
        qml.AngleEmbedding(inputs, range(n))
        for layer in weights:
            qml.StronglyEntanglingLayers(layer, range(n))
            for wire in range(n):
                qml.AmplitudeDamping(DAMPING, wire)
        return [qml.expval(qml.Z(wire)) for wire in range(n)]

    x, weight = torch.tensor(_draw(batch, n)), torch.tensor(_draw(2, 1, n, 3), requires_grad=True)
    if not imported:
        return measure(partial(_step, lambda x, w: torch.stack(qnode(x, w), -1), x, weight), compiles=False)
    layer = hq.QuantumLayer(hq.from_pennylane(qnode, n, weight.shape))
    return measure(partial(_step, lambda x, w: layer(x, weight=w.flatten()), x, weight))


def _qiskit_model(device: str | None, n: int) -> hq.Circuit:
    from qiskit.circuit.library import efficient_su2, zz_feature_map

    features = zz_feature_map(n, reps=1, entanglement="linear")
    circuit = hq.from_qiskit(features.compose(efficient_su2(n, reps=2, entanglement="linear")), inputs="x")
    return hq.transpile(circuit, device) if device else circuit


def _layer(device: str | None, n: int) -> hq.QuantumLayer:
    noise = hq.noise_from_qiskit(device, readout=False) if device else None
    return hq.QuantumLayer(_qiskit_model(device, n), noise=noise).double()


def qiskit_call(device: str | None, n: int, batch: int, gradient: bool = False) -> Measurement:
    layer, x = _layer(device, n), torch.tensor(_draw(batch, n))
    weight = torch.tensor(_draw(len(layer.weight)), requires_grad=gradient)
    if gradient:
        return measure(partial(_step, lambda x, w: layer(x, weight=w), x, weight))
    return measure(lambda: {"values": layer(x, weight=weight)})


def aer_forward(device: str | None, n: int, batch: int) -> Measurement:
    """Aer runs the same gates. It gets the errors of the qubits in use only, which saves it seconds a call."""
    from qiskit.quantum_info import Pauli
    from qiskit_aer import AerSimulator
    from qiskit_aer.noise import NoiseModel, kraus_error

    from hybridqnn.interop.backends import snapshot
    from hybridqnn.interop.qiskit_import import channel_of

    circuit, model = _qiskit_model(device, n), NoiseModel()
    if device:
        for name, errors in NoiseModel.from_backend(snapshot(device))._local_quantum_errors.items():
            for qubits, error in errors.items():
                if set(qubits) <= set(circuit.qubits):
                    # As one Kraus channel: of a mixture, Aer would drop the least likely terms.
                    whole = kraus_error(list(channel_of(error).operators))
                    model.add_quantum_error(whole, name, [circuit.qubits.index(qubit) for qubit in qubits])
    qc = hq.to_qiskit(circuit, weight=_draw(circuit.n_weights))
    for wire in range(n):
        qc.save_expectation_value(Pauli("Z"), [wire], label=str(wire))
    binds = [dict(zip(qc.parameters, _draw(batch, n).T.tolist(), strict=True))]
    method = "density_matrix" if device else "statevector"
    simulator = AerSimulator(method=method, noise_model=model, max_parallel_experiments=0)

    def call() -> dict[str, list]:
        result = simulator.run(qc, parameter_binds=binds, shots=1).result()
        return {"values": [[result.data(i)[str(wire)] for wire in range(n)] for i in range(batch)]}

    return measure(call, compiles=False)


def first_result(device: str, n: int) -> Measurement:
    return measure(lambda: _layer(device, n)(_draw(n)))


def aer_noise_model(device: str, n: int) -> Measurement:
    from qiskit_aer.noise import NoiseModel

    from hybridqnn.interop.backends import snapshot

    return measure(partial(NoiseModel.from_backend, snapshot(device)), compiles=False)


def translate(call: str, n: int, layers: int) -> Measurement:
    circuit = hq.templates.strongly_entangling(n, layers, encoding="angle")
    if call == "from_pennylane":
        import pennylane as qml

        def function(inputs: Any, weights: Any) -> None:
            qml.AngleEmbedding(inputs, range(n))
            qml.StronglyEntanglingLayers(weights, range(n))

        return measure(partial(hq.from_pennylane, function, n, (layers, n, 3)))
    if call.startswith("from_qasm"):
        values = (_draw(n), _draw(circuit.n_weights)) if call.endswith("2") else ()
        return measure(partial(hq.from_qasm, hq.to_qasm(circuit, *values, version=int(call[-1]))))
    return measure(partial(getattr(hq, call), circuit if call == "to_qiskit" else hq.to_qiskit(circuit)))


def read_table(n_rows: int, delimiter: str, by_numpy: bool = False) -> Measurement:
    from hybridqnn.training import FileData

    lines = [[*(f"x{i}" for i in range(10)), "label"]]
    lines += [[*(f"{value:.6f}" for value in row), str(i % 3)] for i, row in enumerate(_draw(n_rows, 10))]
    text = "\n".join(map(delimiter.join, lines))
    with TemporaryDirectory() as folder:
        (path := Path(folder, "data.csv")).write_text(text if delimiter == "," else text.replace(".", ","))
        if by_numpy:
            return measure(lambda: {"x": np.loadtxt(path, delimiter=",", skiprows=1)[:, :-1]})
        return measure(lambda: {"x": FileData(path, "label").features})
