"""Imported quantum functions against PennyLane's default.mixed."""

import numpy as np
import pennylane as qml
import pytest
import torch
from scipy.stats import unitary_group

import hybridqnn as hq
from hybridqnn import from_pennylane, observable_from_pennylane

WIRES = [2, 0, 3, 1]
HAMILTONIAN = 0.5 * qml.X(2) @ qml.Z(0) + qml.Y(0) - 0.3 * qml.Z(3) @ qml.Z(2)
UNITARY = unitary_group.rvs(4, random_state=0)


def check(function, shape=(3,), scramble=True, device="default.mixed"):
    """Compare the states for `function(weights)`, after a start with no symmetry."""

    def whole(weights):
        for wire in range(4) if scramble else ():
            qml.U3(0.4 + wire, 1.1 * wire + 0.2, 0.3, wire)
        function(weights)
        return qml.density_matrix(range(4))

    values = np.random.default_rng(0).uniform(0.1, 0.9, shape)
    expected = qml.QNode(whole, qml.device(device, wires=4))(values)
    layer = hq.QuantumLayer(from_pennylane(whole, weights=shape)).double()
    np.testing.assert_allclose(
        layer.density_matrix(weight=values.ravel()).detach(), expected, rtol=0, atol=1e-10
    )


GATES = """Hadamard PauliX PauliY PauliZ S T SX CNOT CY CZ CH SWAP ISWAP SISWAP ECR CSWAP Toffoli CCZ RX RY RZ
PhaseShift U1 U2 U3 Rot CRX CRY CRZ CRot ControlledPhaseShift CPhaseShift00 CPhaseShift01 CPhaseShift10 IsingXX
IsingYY IsingZZ IsingXY PSWAP SingleExcitation SingleExcitationPlus SingleExcitationMinus DoubleExcitation
DoubleExcitationPlus OrbitalRotation FermionicSWAP QubitSum QubitCarry""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", GATES)
def test_each_gate_its_adjoint_and_its_controlled_form(name):
    gate = getattr(qml, name)

    def function(w):
        gate(*w[: gate.num_params], wires=WIRES[: gate.num_wires])
        qml.adjoint(gate)(*(2 * w[: gate.num_params]), wires=WIRES[::-1][: gate.num_wires])
        if gate.num_wires < 3:
            qml.ctrl(gate, 1, control_values=[0])(*w[: gate.num_params], wires=WIRES[: gate.num_wires])

    check(function)


OPERATIONS = {
    "MultiRZ": lambda w: qml.MultiRZ(w[0], WIRES),
    "PauliRot": lambda w: qml.PauliRot(w[0], "XIYZ", WIRES),
    "MultiControlledX": lambda w: qml.MultiControlledX(WIRES, control_values=[1, 0, 1]),
    "QubitUnitary": lambda w: qml.QubitUnitary(UNITARY, [3, 0]),
    "ControlledQubitUnitary": lambda w: qml.ControlledQubitUnitary(UNITARY, [1, 3, 0]),
    "GlobalPhase": lambda w: (qml.GlobalPhase(w[0]), qml.ctrl(qml.GlobalPhase(w[1]), [2, 0])),
    "power": lambda w: (qml.RX(w[0], 1) ** 2.5, qml.X(0) ** 0.5),
    "controlled adjoint": lambda w: qml.ctrl(qml.adjoint(qml.U3(*w, 1)), [3, 0]),
    "controlled template": lambda w: qml.ctrl(qml.StronglyEntanglingLayers(w.reshape(1, 1, 3), [1]), 2),
    "product": lambda w: qml.RX(w[0], 1) @ qml.RY(w[1], 1) @ qml.Identity(2),
    "evolve": lambda w: qml.evolve(qml.X(2) @ qml.Z(0), w[0]),
    "ApproxTimeEvolution": lambda w: qml.ApproxTimeEvolution(HAMILTONIAN, w[0], 2),
    "TrotterProduct": lambda w: qml.TrotterProduct(HAMILTONIAN, w[0], n=2, order=2),
    "QAOA": lambda w: qml.qaoa.cost_layer(w[0], qml.Hamiltonian([1, 2], [qml.Z(0) @ qml.Z(1), qml.Z(2)])),
    "QFT": lambda w: qml.QFT(WIRES),
    "Permute": lambda w: qml.Permute(WIRES, range(4)),
    "AngleEmbedding": lambda w: qml.AngleEmbedding(np.pi * w, WIRES, rotation="Y"),
    "IQPEmbedding": lambda w: qml.IQPEmbedding(w, WIRES[:3], n_repeats=2),
    "numpy": lambda w: [qml.RY(a, i) for i, a in enumerate(np.arcsin(w) * qml.math.sin(w[::-1]) + w @ w)],
    "pennylane.numpy": lambda w: qml.RY(qml.numpy.cos(w[..., 0]) + qml.numpy.sum(w**2), 0),
    "DepolarizingChannel": lambda w: [qml.DepolarizingChannel(p, i) for i, p in enumerate([0.1, 0.9, w[0]])],
    "AmplitudeDamping": lambda w: qml.AmplitudeDamping(w[0], 1),
    "GeneralizedAmplitudeDamping": lambda w: qml.GeneralizedAmplitudeDamping(w[0], 0.2, 1),
    "flips": lambda w: (qml.PhaseDamping(w[0], 0), qml.BitFlip(w[1], 1), qml.PhaseFlip(0.2, 2)),
    "ResetError": lambda w: qml.ResetError(0.1, 0.2, 3),
    "PauliError": lambda w: qml.PauliError("XY", 0.2, [3, 1]),
    "ThermalRelaxationError": lambda w: [
        qml.ThermalRelaxationError(0.1, 1.0, t2, 0.3, 0) for t2 in (0.5, 1.5)
    ],
    "QubitChannel": lambda w: qml.QubitChannel([0.6 * UNITARY, 0.8 * np.eye(4)], [3, 1]),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_other_operations_and_channels(name):
    check(OPERATIONS[name])


def test_exponentials_of_sums_are_exact():
    def function(w):
        qml.evolve(HAMILTONIAN, w[0])
        qml.exp(HAMILTONIAN @ qml.X(1), 0.4j * w[1])
        qml.exp(HAMILTONIAN, -0.7j)

    check(function, device="default.qubit")


@pytest.mark.parametrize(
    ("template", "shape"),
    [
        (lambda w: qml.StronglyEntanglingLayers(w, WIRES), (2, 4, 3)),
        (lambda w: qml.BasicEntanglerLayers(w, WIRES, rotation=qml.RY), (2, 4)),
        (lambda w: qml.RandomLayers(w, WIRES, seed=3), (2, 5)),
        (lambda w: qml.SimplifiedTwoDesign(w[0, 0, 0] * np.arange(4), w, WIRES), (2, 3, 2)),
        (lambda w: qml.QAOAEmbedding(w[0, :3], w, WIRES), (2, 8)),
        (lambda w: qml.ArbitraryUnitary(w, [3, 0]), (15,)),
        (lambda w: qml.MPS(WIRES, 2, lambda weights, wires: qml.CRX(weights[0], wires), 1, w), (3, 1)),
        (lambda w: qml.layer(lambda v: qml.Rot(*v, wires=0), 2, w), (2, 3)),
    ],
)
def test_templates(template, shape):
    check(template, shape)


@pytest.mark.parametrize(
    "start",
    [
        lambda w: qml.AmplitudeEmbedding(w - 0.4, [3, 1], pad_with=0.0),
        lambda w: qml.AmplitudeEmbedding(w[:2], [2], normalize=True),
        lambda w: qml.StatePrep(UNITARY[0], [3, 1]),
        lambda w: qml.BasisEmbedding([1, 0, 1], [3, 1, 2]),
        lambda w: qml.QubitDensityMatrix(np.diag(np.arange(16) / 120), range(4)),
    ],
)
def test_starts(start):
    check(lambda w: (start(w), qml.CRX(w[0], [3, 0])), scramble=False)


def test_a_torch_layers_qnode_keeps_its_labels_noise_values_and_gradients():
    labels, observable = ["b", "a", "spare"], qml.X("a") @ qml.Z("b") + 0.5 * qml.Y("a")

    @qml.qnode(qml.device("default.mixed", wires=labels))
    def qnode(inputs, weights, bias):
        qml.AngleEmbedding(torch.arctan(inputs) * torch.tensor(2.0), ["a", "b"])
        qml.BasicEntanglerLayers(weights, ["a", "b"])
        qml.RY(bias + torch.sin(inputs[..., 0]), "a")
        return qml.expval(observable)

    noisy, shapes = (
        qml.noise.insert(qnode, qml.AmplitudeDamping, 0.1, position="end"),
        {"weights": (2, 2), "bias": 1},
    )
    circuit = from_pennylane(noisy, 2, shapes)
    layer = hq.QuantumLayer(circuit, observable_from_pennylane(observable, labels)).double()
    x = torch.tensor([[0.3, -0.8], [1.2, 0.4]], dtype=torch.float64, requires_grad=True)
    expected = torch.stack([noisy(row, layer.weight[:4].reshape(2, 2), layer.weight[4]) for row in x])
    assert circuit.n_qubits == 3
    torch.testing.assert_close(layer(x)[:, 0], expected, rtol=0, atol=1e-10)
    ours, theirs = (torch.autograd.grad(each.sum(), [x, layer.weight]) for each in (layer(x), expected))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-10)


def test_a_torch_layer_that_indexes_its_batch_under_a_noise_model():
    @qml.qnode(qml.device("default.mixed", wires=2))
    def qnode(inputs, angles):
        qml.AmplitudeEmbedding(inputs, [0, 1], normalize=True)
        qml.RX(inputs[:, 0] * angles[0], 0)
        qml.RX(angles[1], 1)
        qml.CNOT([0, 1])
        return [qml.expval(qml.Z(wire)) for wire in range(2)]

    errors = {qml.noise.op_eq(qml.RX): qml.noise.partial_wires(qml.DepolarizingChannel, 0.1)}
    theirs = qml.qnn.TorchLayer(qml.add_noise(qnode, qml.NoiseModel(errors)), {"angles": 2})
    layer = hq.QuantumLayer(from_pennylane(theirs, (1, 4)), init=theirs.angles)
    x = torch.arange(1.0, 13.0).reshape(3, 4).sin()
    torch.testing.assert_close(layer(x), theirs(x))


def turn(x, weights):
    qml.RX(x[0], 0)
    qml.RY(2 * weights[0], 0)
    return qml.expval(qml.Z(0))


@pytest.mark.parametrize(
    "function",
    [
        lambda params, sample: turn(sample, params),
        lambda theta, x: turn(x, theta),
        lambda w, inputs: turn(inputs, w),
        lambda sample, theta: turn(sample, theta),
    ],
)
def test_the_arguments_names_say_whether_the_weights_come_first(function):
    qnode = qml.QNode(function, qml.device("default.qubit"))
    layer = hq.QuantumLayer(from_pennylane(qnode, inputs=1, weights=1)).double()
    assert layer([0.3], weight=[0.8]).item() == pytest.approx(np.cos(0.3) * np.cos(1.6), abs=1e-10)


def test_arithmetic_in_place_is_numpys():
    def function(w):
        angles, total = 1.0 * w, w[0]
        tail = angles[1:]
        qml.RX(total, 0)
        total += w[1]
        qml.RY(total, 0)
        tail *= 2
        np.add(w[:1], 1, out=angles[:1])
        angles[2] -= w[0]
        floats = np.ones(3)
        floats += angles
        qml.Rot(*floats, 1)

    check(function)


def test_a_templates_class_and_a_tape():
    weights = np.random.default_rng(0).random((2, 3, 3))
    tape = qml.tape.QuantumScript([qml.StronglyEntanglingLayers(weights, range(3))])
    expected = hq.QuantumLayer(hq.templates.strongly_entangling(3, 2)).double()(weight=weights.ravel())
    template = from_pennylane(qml.StronglyEntanglingLayers, weights=(2, 3, 3), wires=3)
    torch.testing.assert_close(hq.QuantumLayer(template).double()(weight=weights.ravel()), expected)
    torch.testing.assert_close(hq.QuantumLayer(from_pennylane(tape)).double()(), expected)


def test_depolarizing_is_converted_to_our_convention():
    assert from_pennylane(qml.DepolarizingChannel(0.3, 0)).instructions[0].channel.p == pytest.approx(0.4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda w: qml.cond(qml.measure(0), qml.X)(1), "mid-circuit measurement"),
        (qml.defer_measurements(lambda w: qml.measure(0, postselect=1)), "post-selects"),
        (lambda w: qml.RX(w, 0), "a batch of 3"),
        (lambda w: qml.X(0) if w[0] > 0 else None, "cannot run <lambda> on symbols"),
        (lambda w: qml.X(0) if w[0] == 0 else qml.Y(0), "a condition depends on a symbol"),
        (lambda w: qml.RX(torch.relu(w[0]), 0), "relu"),
        (lambda w: qml.RX(torch.ones((), requires_grad=True), 0), "would get no gradient"),
        (lambda w: qml.ResetError(w[0], 0.1, 0), "ResetError takes only numbers"),
        (lambda w: (qml.X(0), qml.AmplitudeEmbedding(w[:2], 1, normalize=True)), "must be the first"),
        (lambda w: qml.X(5), r"wires \[5\], which are not among"),
    ],
)
def test_refusals_name_the_cause(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        from_pennylane(function, weights=3, wires=2)
