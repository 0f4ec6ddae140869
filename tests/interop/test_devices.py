"""Device noise and transpiling, against Aer."""

import copy
import pickle
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import qiskit
import torch
from qiskit import quantum_info as qi
from qiskit.circuit import library
from qiskit.transpiler import InstructionProperties
from qiskit_aer import AerSimulator
from qiskit_aer import noise as aer

import hybridqnn as hq
from hybridqnn.interop.backends import snapshot
from hybridqnn.training.run import Run

SUPEROPERATORS = {}
AER = 1e-8
"""Aer's simulator drops the least likely terms of an error, and so loses a little of the trace."""


@cache
def aer_model(name, qubits=None):
    """Aer's own model. Building it for a large device takes many seconds, so idle qubits lose their errors."""
    backend = copy.deepcopy(snapshot(name))
    for gate, places in backend.target.items():
        for on in places if qubits else ():
            if on and not set(on) <= set(qubits):
                backend.target.update_instruction_properties(gate, on, None)
    return aer.NoiseModel.from_backend(backend)


def aer_state(qc, model, qubits):
    """The state of these physical qubits, the first most significant."""
    qc = qc.copy()
    qc.save_density_matrix(list(qubits)[::-1])
    simulator = AerSimulator(method="density_matrix", noise_model=model, max_parallel_threads=1)
    return simulator.run(qc, shots=1).result().data()["density_matrix"].data


def exact_state(qc, model, qubits):
    """The same from the model's superoperators; qubit i of `qc` is `qubits[i]`."""
    state = qi.DensityMatrix.from_label("0" * len(qubits))
    for instruction in qc.data:
        on = [qc.find_bit(qubit).index for qubit in instruction.qubits]
        state = state.evolve(instruction.operation, on)
        if error := model._local_quantum_errors.get(instruction.name, {}).get(tuple(qubits[i] for i in on)):
            state = state.evolve(superoperator(error), on)
    return state.reverse_qargs().data


def superoperator(error):
    if error.id not in SUPEROPERATORS:
        SUPEROPERATORS[error.id] = error.to_quantumchannel()
    return SUPEROPERATORS[error.id]


def on_device(circuit, x, weight):
    """A transpiled circuit for Aer, on its physical qubits."""
    qc = hq.to_qiskit(circuit, x, weight)
    return qiskit.QuantumCircuit(max(circuit.qubits) + 1).compose(qc, circuit.qubits)


def assert_state(layer, expected, *arguments, atol=1e-10, **options):
    actual = layer.double().density_matrix(*arguments, **options).detach()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=atol)


def classifier(n=4):
    """Its ring fits no device, so routing permutes the qubits."""
    circuit = hq.templates.strongly_entangling(n, 2, encoding="angle")
    return circuit, np.random.default_rng(0).random(n), 6 * np.random.default_rng(0).random(circuit.n_weights)


@pytest.mark.parametrize(
    ("name", "native"), [("FakeManilaV2", "cx"), ("FakeSherbrooke", "ecr"), ("FakeTorino", "cz")]
)
def test_snapshots_match_aer(name, native):
    circuit, x, weight = classifier()
    mapped = hq.transpile(circuit, name, scheduling="alap")
    names = {getattr(op, "name", "end") for op in mapped.instructions}
    assert {native, "delay"} <= names <= {native, "rz", "sx", "x", "delay", "end"}
    model = aer_model(name, mapped.qubits)
    expected = aer_state(on_device(mapped, x, weight), model, mapped.qubits)
    for source in (snapshot(name), model):
        assert_state(
            hq.QuantumLayer(mapped, noise=hq.noise_from_qiskit(source)), expected, x, weight=weight, atol=AER
        )
    ideal = hq.QuantumLayer(circuit).double().density_matrix(x, weight=weight).detach().numpy()
    assert_state(hq.QuantumLayer(mapped), ideal, x, weight=weight)
    assert 0.3 < np.trace(ideal @ expected).real < 0.99

    unscheduled = hq.transpile(circuit, name, mapped.qubits)
    exact = exact_state(hq.to_qiskit(unscheduled, x, weight), model, unscheduled.qubits)
    layer = hq.QuantumLayer(unscheduled, noise=hq.noise_from_qiskit(name))
    assert_state(layer, exact, x, weight=weight, atol=1e-13)


def test_a_circuit_transpiled_by_qiskit_is_measured_on_its_logical_qubits():
    logical = library.efficient_su2(3, entanglement="full", reps=1)
    weight = np.random.default_rng(0).random(logical.num_parameters)
    mapped = qiskit.transpile(logical, snapshot("manila"), initial_layout=[3, 0, 1], seed_transpiler=1)
    ends, circuit = mapped.layout.final_index_layout(), hq.from_qiskit(mapped)
    assert ends != [3, 0, 1] and circuit.n_qubits == 4  # one ancilla is in use, and one qubit is idle
    ideal = qi.DensityMatrix(logical.assign_parameters(weight)).reverse_qargs().data
    assert_state(hq.QuantumLayer(circuit), ideal, weight=weight, wires=range(3))
    noisy = aer_state(mapped.assign_parameters(weight), aer_model("manila"), ends)
    layer = hq.QuantumLayer(circuit, noise=hq.noise_from_qiskit("manila"))
    assert_state(layer, noisy, weight=weight, wires=range(3), atol=AER)


def test_a_choice_of_qubits_and_a_broken_gate():
    backend = copy.deepcopy(snapshot("manila"))
    backend.target.update_instruction_properties("cx", (3, 2), InstructionProperties(4e-7, error=1.0))
    circuit, qc = hq.Circuit(3), qiskit.QuantumCircuit(5)
    for target, (a, b, c) in ((circuit, (0, 1, 2)), (qc, (4, 2, 3))):
        for name, *arguments in [
            ("sx", a),
            ("rz", 0.4, a),
            ("cx", a, c),
            ("cx", c, b),
            ("reset", a),
            ("id", c),
        ]:
            getattr(target, name)(*arguments)
    layer = hq.QuantumLayer(circuit, noise=hq.noise_from_qiskit(backend, [4, 2, 3]))
    assert_state(layer, aer_state(qc, aer.NoiseModel.from_backend(backend), [4, 2, 3]))


def test_an_old_device_has_an_error_for_each_of_u1_u2_and_u3():
    circuit = hq.Circuit(2).h(0).cx(0, 1).ry(0.3, 0).rz(0.2, 1)
    mapped = hq.transpile(circuit, "essex", [0, 1])
    qc = on_device(mapped, [], [])
    assert {"u1", "u2", "u3"} <= set(qc.count_ops())
    for source in ("essex", aer_model("essex")):
        layer = hq.QuantumLayer(mapped, noise=hq.noise_from_qiskit(source))
        assert_state(layer, aer_state(qc, aer_model("essex"), [0, 1]), atol=AER)


def test_a_model_made_by_hand():
    model = aer.NoiseModel(["rz"])
    model.add_all_qubit_quantum_error(aer.phase_amplitude_damping_error(0.1, 0.2), ["h", "ry"])
    model.add_quantum_error(aer.reset_error(0.1, 0.2), "h", [1], warnings=False)
    model.add_quantum_error(aer.pauli_error([("Y", 0.1), ("I", 0.9)]), "x", [2])
    lopsided = aer.amplitude_damping_error(0.3).tensor(
        aer.coherent_unitary_error(qi.random_unitary(2, seed=1))
    )
    model.add_all_qubit_quantum_error(lopsided, "cx")
    qc = qiskit.QuantumCircuit(3)
    for qubit in range(3):
        qc.h(qubit)
        qc.rz(0.3 + qubit, qubit)
        qc.cx(qubit, (qubit + 2) % 3)
        qc.x(qubit)
        qc.ry(0.5, qubit)
    for source in (model, AerSimulator(noise_model=model)):
        layer = hq.QuantumLayer(hq.from_qiskit(qc), noise=hq.noise_from_qiskit(source))
        assert_state(layer, aer_state(qc, model, range(3)))


@pytest.mark.parametrize("qubits", [None, [0, 1]])
def test_an_error_on_a_unitary_acts_on_the_same_qubits_as_in_aer(qubits):
    error = aer.amplitude_damping_error(0.4).tensor(aer.depolarizing_error(0.1, 1))
    model = aer.NoiseModel()
    if qubits:
        model.add_quantum_error(error, "unitary", qubits)
    else:
        model.add_all_qubit_quantum_error(error, "unitary")
    qc = qiskit.QuantumCircuit(2)
    qc.append(library.UnitaryGate(qi.random_unitary(4, seed=1)), [0, 1])
    layer = hq.QuantumLayer(hq.from_qiskit(qc), noise=hq.noise_from_qiskit(model))
    assert_state(layer, aer_state(qc, model, [0, 1]))


@pytest.mark.parametrize("gates", [["u1", "u2", "u3"], ["rx", "ry"], ["h"]])
def test_transpiling_for_a_model_uses_its_noisy_gates(gates):
    model = aer.NoiseModel()
    model.add_all_qubit_quantum_error(aer.depolarizing_error(0.01, 1), gates)
    model.add_all_qubit_quantum_error(aer.depolarizing_error(0.02, 2), "cz")
    circuit, x, weight = classifier(3)
    mapped = hq.transpile(circuit, model)
    assert not {"sx", "cx"} & {getattr(op, "name", None) for op in mapped.instructions}
    layer = hq.QuantumLayer(mapped, noise=hq.noise_from_qiskit(model))
    ideal = hq.QuantumLayer(circuit).double().density_matrix(x, weight=weight).detach()
    assert_state(layer.noiseless(), ideal, x, weight=weight)
    assert hq.purity(layer.density_matrix(x, weight=weight)) < 0.9


def test_readout_follows_the_physical_qubits():
    circuit = hq.Circuit(3, "100").cx(0, 2)
    mapped = hq.transpile(circuit, "manila", qubits=[2, 3, 4])
    errors = [snapshot("manila").target["measure"][(qubit,)].error for qubit in mapped.qubits]
    exact = hq.QuantumLayer(mapped, noise=hq.noise_from_qiskit("manila", readout=False)).double()()
    assert mapped.qubits != (2, 3, 4) and exact.sign().tolist() == [-1, 1, -1]
    for source in ("manila", aer_model("manila")):
        read = hq.QuantumLayer(mapped, noise=hq.noise_from_qiskit(source)).double()()
        np.testing.assert_allclose(
            read.detach(), exact.detach().numpy() * (1 - 2 * np.array(errors)), atol=1e-12
        )


def test_lopsided_readout_and_errors_on_measure_match_aers_counts():
    model = aer.NoiseModel(["x"])
    model.add_all_qubit_quantum_error(aer.amplitude_damping_error(0.3), "measure")
    model.add_all_qubit_readout_error([[0.9, 0.1], [0.25, 0.75]])
    model.add_readout_error([[0.8, 0.2], [0.05, 0.95]], [1], warnings=False)
    qc = qiskit.QuantumCircuit(2)
    qc.x(0)
    qc.measure_all()
    counts = AerSimulator(noise_model=model, seed_simulator=0).run(qc, shots=20_000).result().get_counts()
    layer = hq.QuantumLayer(hq.from_qiskit(qc), hq.Probabilities([1, 0]), hq.noise_from_qiskit(model))
    np.testing.assert_allclose(layer().detach(), [counts[f"{i:02b}"] / 20_000 for i in range(4)], atol=0.012)
    np.testing.assert_allclose(layer().detach(), np.kron([0.8, 0.2], [0.445, 0.555]), atol=1e-6)


def test_a_transpiled_layer_trains_and_survives_pickling():
    circuit, x, weight = classifier(3)
    layer = hq.QuantumLayer(hq.transpile(circuit, "lima"), noise=hq.noise_from_qiskit("lima")).double()
    arguments = torch.tensor(x, requires_grad=True), torch.tensor(weight, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x, weight: layer(x, weight=weight), arguments)
    assert layer.weight_layers.tolist() == hq.QuantumLayer(circuit).weight_layers.tolist()
    assert torch.equal(pickle.loads(pickle.dumps(layer))(x), layer(x))
    assert str(hq.transpile(circuit, "lima")) == str(layer.circuit)
    for other in map(hq.QuantumLayer, (circuit, hq.transpile(circuit, "manila"))):
        other.double().load_state_dict(layer.state_dict())
        torch.testing.assert_close(other(x), layer.noiseless()(x))


def test_the_shipped_config_learns_under_its_snapshot(tmp_path):
    config = Path(__file__).parents[2] / "configs/device.yaml"
    options = ["--trainer.max_epochs=4", "--trainer.callbacks=[]", f"--trainer.default_root_dir={tmp_path}"]
    run = Run([f"--config={config}", *options])
    layer = run.model.network.quantum
    assert layer.n_qubits == 4 and hq.purity(layer.density_matrix(torch.zeros(4))) < 0.99
    assert run.fit_and_test(model=run.model, datamodule=run.datamodule)["test/accuracy"] > 0.8


def test_routing_needs_no_ancilla():
    circuit = hq.templates.hardware_efficient(7, 1)
    for a in range(7):
        for b in range(a):
            circuit.cx(a, b)
    mapped = hq.transpile(circuit, "guadalupe")
    weight = np.random.default_rng(0).random(circuit.n_weights)
    torch.testing.assert_close(*(hq.QuantumLayer(c).double()(weight=weight) for c in (mapped, circuit)))


@pytest.mark.parametrize("source", ["backend", "model"])
@pytest.mark.parametrize(
    ("circuit", "message"),
    [
        (hq.Circuit(2).sx(0).cz(0, 1), r"no cz on qubits \[0, 1\]"),
        (hq.Circuit(2).ry(0.3, 0).cx(0, 1), r"no ry on qubits \[0\]"),
        (hq.Circuit(3).cx(0, 2), r"no cx on qubits \[0, 2\]"),
    ],
)
def test_a_gate_that_the_device_lacks_is_never_silently_ideal(source, circuit, message):
    device = "manila" if source == "backend" else aer_model("manila")
    with pytest.raises(ValueError, match=message):
        hq.QuantumLayer(circuit, noise=hq.noise_from_qiskit(device))
    allowed = hq.QuantumLayer(circuit, noise=hq.noise_from_qiskit(device, ideal_gates=["ry", "cz", "cx"]))
    assert 0.5 < allowed()[1] < 1


@pytest.mark.parametrize(("name", "wires"), [("sx", [0]), ("cx", [0, 1])])
def test_the_gates_that_every_model_lists_do_not_slip_past_its_errors(name, wires):
    model = aer.NoiseModel()
    model.add_all_qubit_quantum_error(aer.depolarizing_error(0.01, 1), "h")
    model.add_all_qubit_quantum_error(aer.depolarizing_error(0.02, 2), "cz")
    model.add_all_qubit_readout_error([[0.9, 0.1], [0.1, 0.9]])
    circuit = getattr(hq.Circuit(2), name)(*wires)
    with pytest.raises(ValueError, match=f"no {name} on qubits"):
        hq.QuantumLayer(circuit, noise=hq.noise_from_qiskit(model))
    allowed = hq.QuantumLayer(circuit, "Z1", hq.noise_from_qiskit(model, ideal_gates=name))
    assert allowed().item() == pytest.approx(0.8)


def test_a_qubit_beyond_a_models_device_is_never_silently_ideal():
    circuit = hq.Circuit(6).x(0).x(5)
    with pytest.raises(ValueError, match="has no qubit 5"):
        hq.QuantumLayer(circuit, noise=hq.noise_from_qiskit(aer_model("manila")))
    unsized = aer.NoiseModel.from_backend(snapshot("manila"), thermal_relaxation=False)
    with pytest.raises(ValueError, match=r"no x on qubits \[5\]"):
        hq.QuantumLayer(circuit, noise=hq.noise_from_qiskit(unsized))
    assert hq.QuantumLayer(circuit, "Z5", hq.noise_from_qiskit(unsized, ideal_gates="x"))().item() == -1
    one_noisy_qubit = model_with(aer.pauli_error([("X", 0.25), ("I", 0.75)]), "x", [0])
    layer = hq.QuantumLayer(circuit, ["Z0", "Z5"], hq.noise_from_qiskit(one_noisy_qubit))
    assert layer().tolist() == pytest.approx([-0.5, -1])


def model_with(error, *where):
    model = aer.NoiseModel()
    (model.add_readout_error if isinstance(error, np.ndarray) else model.add_quantum_error)(error, *where)
    return model


BELL = hq.Circuit(2).h(0).cx(0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hq.noise_from_qiskit("atlantis"), "no snapshot 'atlantis'; choose one of .*manila"),
        (lambda: hq.noise_from_qiskit("manila", [0, 5]), "has no qubit 5"),
        (lambda: hq.QuantumLayer(hq.Circuit(6).x(0), noise=hq.noise_from_qiskit("manila")), "has no qubit 5"),
        (lambda: hq.QuantumLayer(BELL, noise=hq.noise_from_qiskit("manila", [1])), "each of 2 wires"),
        (
            lambda: hq.QuantumLayer(hq.Circuit(1).sx(0), noise=hq.noise_from_qiskit(aer.NoiseModel())),
            "no noise",
        ),
        (lambda: hq.noise_from_qiskit(model_with(aer.reset_error(0.1), "my label", [0])), "'my label'"),
        (lambda: hq.noise_from_qiskit(model_with(np.full((4, 4), 0.25), [0, 1])), "is correlated"),
        (lambda: hq.transpile(BELL, "manila", [0, 2]), "must be coupled"),
        (lambda: hq.transpile(BELL.copy().channel(hq.BitFlip(0.1), 0), "manila"), "BitFlip.* is no gate"),
        (lambda: hq.transpile(hq.Circuit(1).state_input(), "manila"), "state_input"),
        (
            lambda: hq.QuantumLayer(
                hq.transpile(BELL, "manila", [0, 1]), None, hq.noise_from_qiskit("manila", [1, 2])
            ),
            "give qubits= to transpile alone",
        ),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
