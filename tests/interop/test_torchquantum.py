"""Wrapped TorchQuantum modules: against TorchQuantum without noise, and against our own layer with it."""

import copy
import io
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchquantum as tq
import torchquantum.functional as tqf
from torch import nn
from torchquantum.functional.gate_wrapper import gate_wrapper
from torchquantum.measurement import expval, expval_joint_analytical, expval_joint_sampling

import hybridqnn as hq
from hybridqnn import from_torchquantum
from hybridqnn.interop.torchquantum import interception, simulator

NOISE = [
    hq.AfterGate(hq.Depolarizing(0.03)),
    hq.AfterGate(hq.JointDepolarizing(0.05), gates="cx"),
    hq.AtEnd(hq.AmplitudeDamping(0.1)),
    hq.Readout(0.02, 0.07),
]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
    np.random.seed(0)


class Model(tq.QuantumModule):
    """Makes its own device, encodes, calls `body(self, qdev, x)`, and returns its result or Z on each wire."""

    def __init__(self, n_wires, body, **parts):
        super().__init__()
        self.n_wires, self.body = n_wires, body
        self.measure = tq.MeasureAll(tq.PauliZ)
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        qdev = tq.QuantumDevice(self.n_wires, bsz=len(x), device=x.device)
        for wire in range(self.n_wires):
            qdev.u3(wire, params=x[:, [wire, wire - 1, wire - 2]])
        result = self.body(self, qdev, x)
        return self.measure(qdev) if result is None else result


def results(module, x):
    x = x.clone().requires_grad_()
    outputs = module(x)
    mixing = torch.arange(outputs.numel()).cos().view(outputs.shape)
    trained = [each for each in module.parameters() if each.requires_grad]
    return outputs, torch.autograd.grad((outputs * mixing).sum(), [x, *trained], materialize_grads=True)


def assert_matches(module, x=None, wrapped=None):
    x = 3 * torch.rand(3, 6) if x is None else x
    wrapped = wrapped or from_torchquantum(module)
    torch.testing.assert_close(results(wrapped, x), results(module, x), atol=1e-5, rtol=0)


def scramble(qdev):
    """So that Z on each wire depends on every phase."""
    for turn in (0.7, 1.9):
        for wire in range(qdev.n_wires):
            qdev.rx(wire, params=turn + wire)
            qdev.cnot([wire, (wire + 1) % qdev.n_wires])
            qdev.ry(wire, params=turn - wire)


WIDTHS = {name.lower(): kind.num_wires for name, kind in tq.op_name_dict.items()} | {"shadamard": 1}
N_ANGLES = {name.lower(): kind.num_params for name, kind in tq.op_name_dict.items()} | {"shadamard": 0}
NO_GATE_THERE = {"cu2", "globalphase", "reset"}
ONLY_UNBATCHED = {"cu1", "cu3", "cu", "singleexcitation", "xxminyy", "xxplusyy"}


@pytest.mark.parametrize("name", [n for n in tq.mat_dict if n not in NO_GATE_THERE and "unitary" not in n])
def test_each_gate_its_inverse_and_batched_angles(name):
    """Through `gate_wrapper`, which also reaches the gates whose own function raises a NameError there."""
    count, n_angles = WIDTHS[name] if WIDTHS[name] > 0 else 3, N_ANGLES[name]
    wires = [2, 0, 1, 3, 4][:count]

    def body(self, qdev, x):
        batched = x[: 1 if name in ONLY_UNBATCHED else None, -n_angles:]
        for params, on, inverse in [(self.theta, wires, False), (batched, wires[::-1], True)]:
            options = {"params": params if n_angles else None, "n_wires": count, "inverse": inverse}
            gate_wrapper(name, tq.mat_dict[name], "bmm", qdev, on, **options)
            scramble(qdev)

    assert_matches(Model(max(count, 3), body, theta=nn.Parameter(6 * torch.rand(1, n_angles))))


def test_an_operator_that_is_changed_between_its_uses():
    def body(m, qdev, x):
        m.gate.params = x[:, 0]
        m.gate(qdev, wires=0)
        m.gate.params, m.gate.wires = x[:, 1], [2]
        m.gate(qdev)
        m.gate(qdev, params=x[:, 2], wires=1)
        m.gate(qdev)

    assert_matches(Model(3, body, gate=tq.RX()))


def unitary(side, *rows):
    return torch.linalg.qr(torch.randn(*rows, side, side, dtype=torch.complex64)).Q


def generator(self, side):
    matrix = torch.complex(self.theta[:side, :side], self.theta[-side:, -side:])
    return matrix - matrix.mH


MATRICES = {
    "constant": lambda m, qdev, x: qdev.qubitunitary([2, 0], params=m.given[1], inverse=True),
    "wide": lambda m, qdev, x: qdev.qubitunitary([2, 0, 1], params=m.given[2]),
    "list": lambda m, qdev, x: qdev.qubitunitaryfast(1, params=[[0, 1j], [1, 0]]),
    "batched": lambda m, qdev, x: qdev.qubitunitaryfast(1, params=m.given[0]),
    "trained": lambda m, qdev, x: qdev.matrix_exp([2, 1], generator(m, 4)),
    "at the identity": lambda m, qdev, x: qdev.matrix_exp([2, 1], generator(m, 4) - generator(m, 4).detach()),
    "data": lambda m, qdev, x: qdev.matrix_exp(0, generator(m, 2) * x[:, :1, None]),
    "strict": lambda m, qdev, x: qdev.qubitunitarystrict(0, params=m.theta[:2, :2].expand(3, 2, 2)),
    "controlled": lambda m, qdev, x: qdev.controlled_unitary(2, 0, generator(m, 2).matrix_exp()),
    "Hamiltonian": lambda m, qdev, x: m.evolve(qdev, [2, 0, 1]),
}


@pytest.mark.parametrize("case", MATRICES)
def test_gates_given_as_matrices(case):
    def body(self, qdev, x):
        MATRICES[case](self, qdev, x)
        scramble(qdev)

    evolve = tq.OpPauliExp([0.7, -0.4, 1.0], ["XZI", "ZYY", "III"], theta=0.8)
    given = [unitary(2, 3), unitary(4), unitary(8)]
    assert_matches(Model(3, body, theta=nn.Parameter(torch.randn(5, 5) / 2), given=given, evolve=evolve))


def test_a_trained_matrix_has_the_right_second_derivative():
    model = Model(2, lambda m, qdev, x: qdev.matrix_exp([0, 1], m.a * x[0, 0] + m.b * x[0, 1]))
    model.a, model.b = (each - each.mH for each in torch.randn(2, 4, 4, dtype=torch.complex64) / 2)
    x = torch.rand(1, 2)
    hessians = (
        torch.autograd.functional.hessian(lambda x, m=m: m(x).sum(), x)
        for m in (from_torchquantum(model), model)
    )
    torch.testing.assert_close(*hessians, atol=1e-4, rtol=0)


ARCH = {"n_wires": 3, "n_blocks": 2, "n_layers_per_block": 2}
BROKEN_THERE = {"ryrycx", "ryryrycxcxcx", "ryryry", "ryryryswapswap", "maxwell_0"}  # each raises a NameError
TEMPLATES = {
    **{
        name: lambda kind=kind: kind(ARCH)
        for name, kind in tq.layer_name_dict.items()
        if name not in BROKEN_THERE
    },
    "RandomLayer": lambda: tq.RandomLayer(wires=[0, 1, 2], n_ops=20),
    "RandomLayer of many types": lambda: tq.RandomLayer(
        [0, 1, 2], 20, op_types=[tq.MultiRZ, tq.MultiCNOT, tq.CRot, tq.SX]
    ),
    "EfficientSU2": lambda: tq.layer.EfficientSU2(3),
    "ExcitationPreserving": lambda: tq.layer.ExcitationPreserving(3),
    "PauliTwoDesign": lambda: tq.layer.PauliTwoDesign(3),
    "GlobalR": lambda: tq.layer.GlobalR(3, 0.4, 1.1),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_layer_templates(name):
    assert_matches(Model(3, lambda m, qdev, x: m.ansatz(qdev), ansatz=TEMPLATES[name]()))


@pytest.mark.parametrize(
    "encoder",
    [
        tq.GeneralEncoder(tq.encoder_op_list_name_dict["4x4_u3_h_rx"]),
        tq.PhaseEncoder(tqf.rx),
        tq.MultiPhaseEncoder(["rz", "u3", "rx", "phaseshift"]),
        tq.StateEncoder(),
    ],
    ids=lambda each: type(each).__name__,
)
@pytest.mark.parametrize("rows", [1, 4])
def test_encoders(encoder, rows):
    def body(self, qdev, x):
        self.encoder(qdev, x[:, :13] if isinstance(encoder, tq.StateEncoder) else x)
        scramble(qdev)

    assert_matches(Model(4, body, encoder=encoder), torch.rand(rows, 16))


def twice(m, qdev, x):
    """TorchQuantum's expval leaves the wires turned, and a model may go on from there."""
    first = expval(qdev, [0, 1, 2], [tq.PauliX(), tq.PauliY(), tq.Hadamard()])
    qdev.cnot([0, 1])
    return torch.cat([first, tq.MeasureAll(tq.PauliY)(qdev)], 1)


def from_kets(m, qdev, x):
    kets = torch.complex(x[:, :4], x[:, 2:]).repeat(1, 2)
    qdev.set_states(kets / kets.norm(dim=1, keepdim=True))
    qdev.crx([2, 0], params=x[:, 0])


def second_circuit(m, qdev, x):
    middle = m.measure(qdev)
    qdev.reset_states(len(x))
    qdev.ry(1, params=middle[:, 0] * middle[:, 2])


SUMS = [{"wires": [0, 2], "observables": ["x", "y"]}, {"wires": [1], "observables": ["z"]}]
READINGS = {
    "twice": twice,
    "one wire": lambda m, qdev, x: tq.expval(qdev, 1, tq.PauliX()),
    "joint": lambda m, qdev, x: expval_joint_analytical(qdev, "xIZ") + expval_joint_analytical(qdev, "III"),
    "mapping": lambda m, qdev, x: tq.MeasureAll(tq.PauliX, {"c2v": {0: 2, 1: 0, 2: 1}})(qdev),
    "several times": lambda m, qdev, x: tq.MeasureMultipleTimes(SUMS)(qdev),
    "sum": lambda m, qdev, x: tq.MeasureMultiPauliSum(SUMS)(qdev),
    "probabilities": lambda m, qdev, x: qdev.get_states_1d().abs() ** 2,
    "marginal": lambda m, qdev, x: torch.abs(qdev.states).square().sum((1, 3)),
    "set_states": from_kets,
    "equal amplitudes": lambda m, qdev, x: qdev.reset_all_eq_states(len(x)) or qdev.ry(0, params=x[:, 0]),
    "second circuit": second_circuit,
}


@pytest.mark.parametrize("case", READINGS)
def test_ways_to_measure_and_to_start(case):
    assert_matches(Model(3, lambda m, qdev, x: scramble(qdev) or READINGS[case](m, qdev, x)))


def test_torchquantums_own_sampling_sees_the_noise():
    def body(m, qdev, x):
        return (
            tq.measure(qdev, 50),
            expval_joint_sampling(qdev, "IZ", 7),
            tq.expval_joint_sampling_grouping(qdev, ["zz"]),
        )

    counts, value, values = from_torchquantum(Model(2, body), hq.Readout(1, 0))(torch.zeros(1, 2))
    assert counts[0]["11"] == 50 and value.tolist() == [-1] and values["ZZ"].tolist() == [1]


def test_counts_follow_torchs_seed_and_torchquantums_bit_order():
    model, x = Model(3, lambda m, qdev, x: tq.measure(qdev, n_shots=20_000)), 3 * torch.rand(2, 3)
    wrapped, draws = from_torchquantum(model, shots=3), []
    for seed in (1, 1, 2):
        torch.manual_seed(seed)
        draws.append(wrapped(x))
    assert draws[0] == draws[1] != draws[2]
    model.body = lambda m, qdev, x: qdev.get_states_1d().abs() ** 2
    for counts, exact in zip(draws[0], model(x).tolist(), strict=True):
        assert sum(counts.values()) == 20_000
        assert [counts[f"{i:03b}"] / 20_000 for i in range(8)] == pytest.approx(exact, abs=0.015)


class Ansatz(tq.QuantumModule):
    """In the older style: it takes the device, and keeps it."""

    def __init__(self):
        super().__init__()
        self.n_wires = 3
        self.encoder = tq.PhaseEncoder(tqf.ry)
        self.blocks = tq.QuantumModuleList(tq.Op1QAllLayer(tq.RX, 3, True, True) for _ in range(2))
        self.shared = nn.Parameter(torch.tensor(0.6))
        self.cu3 = tq.CU3(has_params=True, trainable=True)

    @tq.static_support
    def forward(self, q_device, x):
        self.q_device = q_device
        self.encoder(q_device, x)
        for block in self.blocks:
            block(q_device)
            tqf.cnot(q_device, [0, 1], static=self.static_mode, parent_graph=self.graph)
            tqf.rzz(q_device, [1, 2], 2 * self.shared, static=self.static_mode, parent_graph=self.graph)
        self.cu3(q_device, wires=[2, 0])


def native(wrapped, noise, measure=None):
    """`Ansatz` written by hand. Its last gate is one gate to the rules, so `noise` there is placed by hand."""
    circuit = hq.Circuit(3)
    x, shared, w, (theta, phi, lam) = (
        circuit.inputs(3),
        circuit.weights(),
        circuit.weights(2, 3),
        circuit.weights(3),
    )
    for wire in range(3):
        circuit.ry(x[wire], wire)
    for block in w:
        for wire in range(3):
            circuit.rx(block[wire], wire)
        circuit.end_layer().cx(0, 1).rzz(2 * shared, 1, 2)
    with circuit.ideal():
        circuit.p((lam + phi) / 2, 2).p((lam - phi) / 2, 0).cx(2, 0).u(-theta / 2, 0, -(phi + lam) / 2, 0)
        circuit.cx(2, 0).u(theta / 2, phi, 0, 0)
    circuit.unitary(np.eye(4), [2, 0])
    layer = hq.QuantumLayer(circuit, measure, noise).double()
    layer.weight.data.copy_(wrapped.weight)
    return layer


def pair(noise=NOISE, measure=None):
    wrapped = from_torchquantum(Ansatz(), noise, measure=measure, end_layer_after="blocks.*").double()
    return wrapped, native(wrapped, noise, measure)


X = torch.tensor([[0.3, 1.2, -0.5], [2.0, -0.7, 0.9], [1.1, 0.1, 2.5], [0.0, 0.0, 0.0]], dtype=torch.float64)


def close(actual, expected, atol=1e-11):
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0)


@pytest.mark.parametrize(
    "noise", [NOISE, hq.AfterLayer(hq.PhaseDamping(0.2)), hq.Interleaved(hq.BitFlip(0.01, trainable=True))]
)
def test_noise_is_that_of_the_same_circuit_written_by_hand(noise):
    wrapped, layer = pair(noise, ["X0 Z1", hq.Probabilities([2])])
    (ours, gradients), (theirs, expected) = results(wrapped, X), results(layer, X)
    close(ours, theirs)
    close(*(torch.cat([each.flatten() for each in parts]) for parts in (gradients, expected)))
    close(wrapped.density_matrix(X, wires=[2, 0]), layer.density_matrix(X, wires=[2, 0]))
    close(wrapped.noiseless()(X), layer.noiseless()(X))
    close(wrapped.with_noise_scale(2)(X), layer.with_noise_scale(2)(X))
    assert wrapped.weight_layers.tolist() == layer.weight_layers.tolist()


def test_the_change_of_basis_comes_after_the_noise_and_has_none():
    model = Model(1, lambda m, qdev, x: tq.MeasureAll(tq.PauliX)(qdev))
    model.forward = lambda x: model.body(model, qdev := tq.QuantumDevice(1), qdev.h(0))
    noise = [hq.AfterGate(hq.Depolarizing(0.1)), hq.AtEnd(hq.AmplitudeDamping(0.36)), hq.Readout(0.0, 0.25)]
    assert from_torchquantum(model, noise)(X).item() == pytest.approx(0.25 + 0.75 * 0.9 * 0.8)


@pytest.mark.parametrize("noise", [None, NOISE], ids=["pure", "noisy"])
@pytest.mark.parametrize(
    "options",
    [{}, {"wires": [2, 0]}, {"wrt": "input"}, {"weight": torch.linspace(0, 3, 20).double().view(2, 1, 10)}],
)
def test_the_qfim_is_exact(noise, options):
    wrapped, layer = pair(noise)
    with torch.inference_mode():
        close(hq.qfim(wrapped, X[:3], **options), hq.qfim(layer, X[:3], **options), 1e-9)


@pytest.mark.parametrize("shape", [(10,), (1, 10), (4, 10), (2, 1, 10), (2, 4, 10)])
def test_weight_broadcasts_with_the_input(shape):
    (wrapped, layer), weight = pair(), torch.rand(shape, dtype=torch.float64, requires_grad=True)
    ours, theirs = wrapped(X, weight=weight), layer(X, weight=weight)
    close(ours, theirs)
    close(*(torch.autograd.grad(each.square().sum(), weight) for each in (ours, theirs)))
    close(wrapped.density_matrix(X[0], weight=weight), layer.density_matrix(X[0], weight=weight))


DIAGNOSTICS = {
    "gradient_variance": lambda layer: hq.gradient_variance(layer, X, n_samples=5).per_weight,
    "sample_gradient_variance": lambda layer: hq.sample_gradient_variance(layer, X).per_weight,
    "classical_fisher": lambda layer: hq.classical_fisher(layer, X),
    "cost_landscape": lambda layer: hq.cost_landscape(layer, X, n_points=3).costs,
    "qfim_eigendirections": lambda layer: hq.qfim_eigendirections(layer, X[:2]).purity_change,
    "effective_dimension": lambda layer: hq.effective_dimension(layer, X, n_data=1000),
    "regime": lambda layer: str(hq.regime(layer, X[:2])),
    "lie_algebra_dimension": lambda layer: (layer(X), hq.lie_algebra_dimension(layer.noiseless())),
}


@pytest.mark.parametrize("name", DIAGNOSTICS)
def test_diagnostics_need_no_call_before_them(name):
    ours, theirs = map(DIAGNOSTICS[name], pair())
    assert ours == theirs if isinstance(ours, str) else close(ours, theirs, 1e-8) is None


class Hybrid(tq.QuantumModule):
    """The shape of most published models, down to the `squeeze` that fails on a batch of one."""

    def __init__(self, seed=None):
        super().__init__()
        self.classical = nn.Sequential(nn.Flatten(), nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh())
        self.encoder = tq.GeneralEncoder(tq.encoder_op_list_name_dict["4_ry"])
        self.random = tq.RandomLayer(wires=range(4), n_ops=12, seed=seed)
        self.axes = tq.RandomOp1All(4, seed=seed)
        self.scale = nn.Parameter(torch.tensor([1.3]))
        self.q_device = tq.QuantumDevice(4, record_op=True)
        self.measure = tq.MeasureAll(tq.PauliZ)

    def forward(self, x):
        self.q_device.reset_states(len(x))
        self.encoder(self.q_device, self.scale.sin() * self.classical(x))
        self.random(self.q_device)
        self.axes(self.q_device)
        return self.measure(self.q_device).reshape(len(x), 2, 2).sum(-1).squeeze().log_softmax(dim=1)


IMAGES = torch.rand(5, 2, 2, generator=torch.Generator().manual_seed(0))


def test_classical_layers_inside_the_module():
    module = Hybrid()
    assert_matches(module, IMAGES)
    wrapped = from_torchquantum(module, NOISE).eval()
    assert not any("classical" in name for name in wrapped.weight_names)
    close(wrapped(IMAGES[:1]), wrapped(IMAGES)[:1], 1e-6)


def test_the_qfim_follows_weights_through_classical_code():
    wrapped = from_torchquantum(Hybrid(), NOISE).double()
    before, weight = copy.deepcopy(wrapped.state_dict()), wrapped.weight.detach()
    steps = 1e-5 * torch.eye(len(weight), dtype=torch.float64)[:, None]
    up, down = (wrapped.density_matrix(IMAGES[:2], weight=weight + sign * steps) for sign in (1, -1))
    values, vectors = torch.linalg.eigh(wrapped.density_matrix(IMAGES[:2]))
    slopes = vectors.mH @ (up - down) / 2e-5 @ vectors
    weighted = slopes / (values[:, :, None] + values[:, None])
    close(hq.qfim(wrapped, IMAGES[:2]), 2 * torch.einsum("ibmn,jbnm->bij", weighted, slopes).real, 1e-7)
    torch.testing.assert_close(wrapped.state_dict(), before)
    described = hq.QuantumLayer(wrapped.circuit, noise=NOISE).double()
    close(
        hq.qfim(described, wrapped.circuit_inputs(IMAGES[:2]), weight=weight),
        hq.qfim(wrapped, IMAGES[:2]),
        1e-9,
    )


@pytest.mark.parametrize("kind", [tq.CU3, tq.CRot])
def test_composite_gates_go_onto_a_device(kind):
    def body(m, qdev, x):
        m.gate(qdev, wires=[2, 0])
        scramble(qdev)

    wrapped = from_torchquantum(Model(3, body, gate=kind(True, True, inverse=True))).double()
    inputs = wrapped.circuit_inputs(X)
    mapped = hq.QuantumLayer(hq.transpile(wrapped.circuit, "manila")).double()
    close(mapped.density_matrix(inputs, weight=wrapped.weight), wrapped.density_matrix(X))


def test_a_wrapped_module_is_exported_to_qiskit():
    wrapped = from_torchquantum(Ansatz(), hq.AtEnd(hq.BitFlip(0.01, trainable=True))).double()
    wrapped.strengths[0].data.fill_(0.2)
    exported = hq.QuantumLayer(hq.from_qiskit(hq.to_qiskit(wrapped, X[:1]))).double()
    close(exported.density_matrix(), wrapped.density_matrix(X)[0])
    with pytest.raises(ValueError, match="exported at its own weights"):
        hq.to_qiskit(wrapped, X[:1], wrapped.weight + 1)


def test_a_module_with_no_input():
    wrapped = from_torchquantum(tq.Op1QAllLayer(tq.RX, 2, True, True), hq.AtEnd(hq.Depolarizing(0.2)))
    close(wrapped(), 0.8 * wrapped.weight.cos(), 1e-6)
    close(hq.qfim(wrapped), 0.64 * torch.eye(2, dtype=torch.float64))
    assert wrapped.density_matrix().shape == (4, 4)
    assert hq.gradient_variance(wrapped, n_samples=300).mean == pytest.approx(0.64 / 8, rel=0.2)


@pytest.mark.parametrize("start", ["amplitudes", "kets"])
def test_the_qfim_after_a_start_from_data(start):
    def body(m, qdev, x):
        tq.StateEncoder()(qdev, x) if start == "amplitudes" else qdev.set_states(x)
        m.gate(qdev, wires=[1, 0])

    model = Model(2, body, gate=tq.CRY(has_params=True, trainable=True))
    model.forward = lambda x: (body(model, qdev := tq.QuantumDevice(2), x), model.measure(qdev))[1]
    x = unitary(4)[:3] if start == "kets" else torch.rand(3, 4)
    circuit = hq.Circuit(2).state_input()
    layer = hq.QuantumLayer(circuit.cry(circuit.weights(), 1, 0), noise=NOISE[0], init=model.gate.params)
    close(hq.qfim(from_torchquantum(model, NOISE[0]), x), hq.qfim(layer, hq.pure_state(x)), 1e-5)


def test_a_device_may_be_passed_but_holds_no_state_afterwards():
    wrapped, qdev = pair()[0], tq.QuantumDevice(3, bsz=4)
    close(wrapped(qdev, X), wrapped(X))
    with pytest.raises(RuntimeError, match="holds no state"):
        tq.MeasureAll(tq.PauliZ)(qdev)


def test_static_mode_gives_the_same_and_stays_on():
    wrapped = pair()[0]
    expected = wrapped(X)
    wrapped.module.static_on(wires_per_block=2)
    close(wrapped(X), expected)
    assert all(each.static_mode for each in wrapped.module.modules())


@pytest.mark.parametrize("shots", [10**10, hq.ParameterShift(10**10)])
def test_shots(shots):
    wrapped = pair()[0]
    sampled = wrapped.with_shots(shots)
    close(results(sampled, X), results(wrapped, X), 2e-4)
    assert not torch.equal(sampled(X), sampled(X))
    no_data = from_torchquantum(
        Model(2, lambda m, qdev, x: qdev.reset_states(len(x)) or qdev.h(0)), shots=shots
    )
    assert len(no_data(X)[:, 0].unique()) > 1


def test_the_plan_follows_the_structure_and_not_the_numbers(monkeypatch):
    monkeypatch.setattr(simulator, "MAX_PLANS", 2)
    model = Model(2, lambda m, qdev, x: [qdev.rx(0, params=m.angle) for _ in range(m.count)] and None)
    wrapped = from_torchquantum(model)
    for model.count, model.angle, rows, plans in [
        (1, 0.1, 2, 1),
        (1, 0.9, 5, 1),
        (2, 0.9, 5, 2),
        (3, 0.2, 5, 3),
    ]:
        assert_matches(model, torch.rand(rows, 2), wrapped)
        assert wrapped._simulator.built.cache_info().misses == plans
    assert wrapped._simulator.built.cache_info().currsize == 2


REFUSED = {
    "reset .* post-selects": lambda m, qdev, x: tq.Reset()(qdev, wires=0),
    "cu2 .* not unitary": lambda m, qdev, x: gate_wrapper(
        "cu2", tq.mat_dict["cu2"], "bmm", qdev, [0, 1], x[:1, :2]
    ),
    "TrainableUnitary": lambda m, qdev, x: qdev.qubitunitary(0, params=nn.Parameter(unitary(2))),
    "qubitunitaryfast .* not unitary": lambda m, qdev, x: qdev.qubitunitaryfast(0, params=[[1, 1], [0, 1]]),
    "up to 2 wires": lambda m, qdev, x: qdev.qubitunitary([0, 1, 2], params=unitary(8, 4)),
    "NoiseDevice": lambda m, qdev, x: tqf.h(tq.NoiseDevice(1), 0),
    r"amplitudes .*\(conj\)": lambda m, qdev, x: qdev.get_states_1d().conj(),
    r"amplitudes .*\(matmul\)": lambda m, qdev, x: torch.matmul(x, qdev.states),
    r"amplitudes .*\(indexing": lambda m, qdev, x: qdev.states[0],
    r"amplitudes .*\(as its result\)": lambda m, qdev, x: qdev.get_states_1d(),
    "measured no QuantumDevice": lambda m, qdev, x: x,
    "a wire twice": lambda m, qdev, x: expval(qdev, [0, 0], [tq.PauliX(), tq.PauliZ()]),
    "wire 3 is not in the circuit": lambda m, qdev, x: qdev.h(3),
    "angles for 2 samples": lambda m, qdev, x: qdev.rx(0, params=x[:2, 0]),
    "holds nan": lambda m, qdev, x: qdev.rx(0, params=float("nan")),
    "trace 8": lambda m, qdev, x: qdev.set_states(torch.ones(4, 8)),
}


def patched():
    return [f for f, code, _ in interception._functions() if f.__code__ is not code or f.__kwdefaults__]


@pytest.mark.parametrize("complaint", REFUSED)
def test_refusals_name_their_cause_and_leave_nothing_patched(complaint):
    with pytest.raises((NotImplementedError, ValueError), match=complaint):
        from_torchquantum(Model(3, REFUSED[complaint]))(X)
    assert not patched()


@pytest.mark.parametrize(
    "make, complaint",
    [
        (lambda: from_torchquantum(Ansatz), "takes a module"),
        (lambda: from_torchquantum(tq.StateEncoder()), "give n_wires="),
        (lambda: from_torchquantum(Ansatz(), hq.AfterLayer(hq.BitFlip(0.1))), "end_layer_after="),
        (lambda: from_torchquantum(Ansatz(), end_layer_after="block"), r"blocks \(QuantumModuleList\)"),
        (lambda: from_torchquantum(Hybrid(), measure="Z0"), "makes its own"),
        (lambda: from_torchquantum(tq.MeasureAll(tq.PauliZ), measure="X0", n_wires=1)(), "would be ignored"),
        (lambda: from_torchquantum(Ansatz(), hq.AfterGate(hq.BitFlip(0.1), "cz"))(X), "would add no noise"),
        (lambda: from_torchquantum(Ansatz()).circuit, "make one first"),
        (lambda: hq.qfim(from_torchquantum(Model(3, second_circuit)), X), "measures 2 circuits"),
    ],
)
def test_bad_arguments(make, complaint):
    with pytest.raises((NotImplementedError, ValueError, TypeError), match=complaint):
        make()


def test_other_threads_keep_the_real_torchquantum():
    def plain():
        (qdev := tq.QuantumDevice(1)).x(0)
        return qdev.get_states_1d().real

    def body(m, qdev, x):
        assert patched() and threading.current_thread() is threading.main_thread()
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(plain).result().tolist() == [[0, 1]]

    from_torchquantum(Model(2, body))(X)
    assert not patched()


def test_it_behaves_like_any_torch_module():
    wrapped = from_torchquantum(Hybrid(), NOISE).eval()
    with torch.inference_mode():
        expected = wrapped(IMAGES)
    total = wrapped(IMAGES).sum() + wrapped(IMAGES[:2]).sum()
    first, second = (
        torch.autograd.grad(total, list(wrapped.parameters()), retain_graph=True) for _ in range(2)
    )
    close(first, second, 0)
    twins = [
        copy.deepcopy(wrapped),
        pickle.loads(pickle.dumps(wrapped)),
        torch.compile(wrapped, backend="eager"),
    ]
    for twin in twins:
        close(twin(IMAGES.mT.contiguous().mT), expected, 1e-6)
    with ThreadPoolExecutor(3) as pool:
        close(torch.cat(list(pool.map(wrapped, IMAGES.split(2)))), expected, 1e-6)
    with torch.autocast("cpu"):
        close(wrapped(IMAGES).float(), expected, 0.05)
    close(wrapped(IMAGES.double().numpy()), expected, 1e-6)
    close(wrapped.double()(IMAGES), expected.double(), 1e-5)


def test_copies_empty_batches_forks_and_the_meta_device():
    wrapped = pair()[0]
    keys, expected = list(wrapped.state_dict()), wrapped(X)
    assert list(wrapped.state_dict()) == keys and wrapped.module.q_device is None
    close(copy.deepcopy(wrapped)(X), expected)
    assert wrapped(X[:0]).shape == (0, 3)
    loader = torch.utils.data.DataLoader(
        X, 4, num_workers=1, collate_fn=lambda rows: wrapped(torch.stack(rows)).detach()
    )
    close(next(iter(loader)), expected)
    assert wrapped.to("meta")(X.to("meta")).shape == (4, 3)


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacrev, torch.func.hessian])
def test_torch_func(transform):
    wrapped, layer = pair()
    close(*(torch.vmap(transform(lambda x, m=m: m(x[None]).square().sum()))(X[:2]) for m in (wrapped, layer)))
    by_weight = transform(lambda w: torch.func.functional_call(wrapped, wrapped.parameters_from(w), X).sum())
    close(by_weight(layer.weight), transform(lambda w: layer(X, weight=w).sum())(layer.weight))


def reloaded(module):
    torch.save(module.state_dict(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def test_a_checkpoint_brings_its_unseeded_random_layers():
    saved = from_torchquantum(Hybrid(), NOISE).eval()
    saved.module(IMAGES)  # TorchQuantum itself leaves a batch of states in the device's buffer
    for _ in range(4):
        fresh = from_torchquantum(Hybrid(), hq.AtEnd(hq.BitFlip(0.1, trainable=True))).eval()
        fresh(IMAGES)
        fresh.load_state_dict(reloaded(saved))
        close(fresh.with_noise(NOISE)(IMAGES), saved(IMAGES), 0)


def test_weights_of_another_circuit_are_refused():
    other = from_torchquantum(Hybrid(seed=2))
    before = other.weight.detach()
    with pytest.raises(RuntimeError, match="other gates"):
        other.load_state_dict(reloaded(from_torchquantum(Hybrid(seed=1))))
    close(other.weight, before, 0)
