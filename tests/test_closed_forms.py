"""Cases with a known answer, each of a kind that simulators have got wrong."""

import copy
import math
import pickle

import numpy as np
import pytest
import torch

import hybridqnn as hq
from hybridqnn.engine import torch_backend_only


def close(actual, expected, atol=1e-14):
    torch.testing.assert_close(
        actual.detach(), torch.as_tensor(expected, dtype=actual.dtype), atol=atol, rtol=0
    )


def one_weight(build, n=1, **options):
    circuit = hq.Circuit(n)
    return hq.QuantumLayer(build(circuit, circuit.weights()), **options).double()


@pytest.mark.parametrize("batch", [1, 2, 3, 4])
def test_angles_for_each_sample_keep_the_batch_axis(batch):
    circuit = hq.Circuit(2, "1+")
    x = circuit.inputs(2)
    layer = hq.QuantumLayer(circuit.rz(x[0], 1).crz(x[1], 0, 1), ["X1", "Y1"]).double()
    angles = torch.arange(2.0 * batch).double().view(batch, 2)
    close(layer(angles), torch.stack([angles.sum(1).cos(), angles.sum(1).sin()], 1))


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda c, w: c.rx(w, 0), 1),
        (lambda c, w: c.rx(w, 0).channel(hq.Depolarizing(0.3), 0), 0.49),
        (lambda c, w: c.rx(2 * w, 0), 4),
        (lambda c, w: c.rx(w, 0).rx(w / 2, 0).rx(-3 * w, 0).channel(hq.Depolarizing(0.5), 0), 2.25 / 4),
        (lambda c, w: c.evolve(w, "X0"), 4),
        (lambda c, w: c.rz(w, 0), 0),
    ],
)
def test_qfim_of_one_qubit(build, expected):
    close(hq.qfim(one_weight(build, init=0.7)), [[expected]])


def test_the_qfim_of_a_shared_weight_agrees_with_differences_of_the_state():
    noise = hq.AfterGate(hq.AmplitudeDamping(0.1))
    layer = one_weight(lambda c, w: c.ry(w, 0).crx(2 * w, 0, 1).rxx(-w, 0, 1), 2, noise=noise, init=0.75)
    before, after = layer.density_matrix(weight=[[0.75 - 5e-4], [0.75 + 5e-4]])
    close(hq.qfim(layer), [[4 * hq.bures_distance(before, after, squared=True).item() / 1e-6]], atol=1e-4)


def test_the_qfim_jumps_where_the_rank_changes():
    layer = one_weight(lambda c, w: c.rx(w, 0).channel(hq.PhaseFlip(0.25), 0))
    close(hq.qfim(layer, weight=[[0.0], [1e-3]]).flatten(), [0.25, 1], atol=1e-8)


@pytest.mark.parametrize("gamma", [0.0, 0.4, 1.0])
def test_a_trainable_strength_has_a_finite_gradient_at_both_ends(gamma):
    channel = hq.AmplitudeDamping(gamma, trainable=True)
    layer = hq.QuantumLayer(hq.Circuit(2, "1+"), ["Z0", "X1"], hq.AtEnd(channel)).double()
    (strength,) = layer.strengths

    def slopes():
        return torch.stack([torch.autograd.grad(layer()[k], strength)[0] for k in (0, 1)])

    assert slopes()[0] == 2 and -math.inf < slopes()[1] < 0
    with torch_backend_only():
        other = slopes()
    close(slopes(), other)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_trainable_strength_stays_in_range(sign):
    channels = hq.BitFlip(0.5, trainable=True), hq.PauliChannel({"X0": 0.3, "Y0": 0.3}, trainable=True)
    layer = hq.QuantumLayer(hq.Circuit(2).channel(channels[0], 0).channel(channels[1], 1))
    optimizer = torch.optim.SGD(layer.parameters(), lr=10)
    (sign * layer().sum()).backward()
    optimizer.step()
    assert [strength.sum().item() for strength in layer.strengths] == [sign > 0] * 2


def test_trainable_pauli_errors_on_separate_wires_may_sum_past_one():
    channel = hq.PauliChannel({"X0": {0: 0.7, 1: 0.6}}, trainable=True)
    close(hq.QuantumLayer(hq.Circuit(2), noise=hq.AtEnd(channel), dtype=torch.float64)(), [-0.4, -0.2])


def test_amplitude_encoding_of_a_sparse_float32_vector():
    circuit = hq.Circuit(10)
    layer = hq.QuantumLayer(
        circuit.amplitude_encode(circuit.inputs(784)), ["Z0", "X0"], hq.AtEnd(hq.BitFlip(0.1))
    )
    x = torch.zeros(784).index_put_((torch.tensor([3, 515]),), torch.tensor([3e-25, 4e-25])).requires_grad_()
    values = layer(x)
    close(values, [0.8 * (9 - 16) / 25, 24 / 25], atol=1e-6)
    assert torch.autograd.grad(values.sum(), x)[0].isfinite().all()


def test_log_loss_on_tiny_probabilities_in_float32():
    circuit = hq.Circuit(3)
    angle = circuit.weights()
    circuit.h(0).ry(angle, 1).cx(1, 2).h(0).channel(hq.PhaseFlip(0.1), [0, 1, 2])
    layer = hq.QuantumLayer(circuit, hq.Probabilities(log=True), init=2 * math.sqrt(1e-9))
    logs = layer()
    assert logs.dtype == torch.float32 and logs.isfinite().all()
    assert logs[3].exp().item() == pytest.approx(1e-9, rel=1e-4)
    assert torch.autograd.grad(logs[3], layer.weight)[0].item() == pytest.approx(1e9**0.5, rel=1e-4)


@pytest.mark.parametrize("noise", [None, hq.AtEnd(hq.PhaseFlip(0.1))])
def test_wires_come_in_the_order_given(noise):
    layer = hq.QuantumLayer(hq.Circuit(3, "001").ry(1.0, 0), hq.Probabilities([2, 0, 1]), noise).double()
    expected = np.kron([0, 1], np.kron([math.cos(0.5) ** 2, math.sin(0.5) ** 2], [1, 0]))
    close(layer(), expected)
    close(layer.density_matrix(wires=[2, 0, 1]).diagonal(), expected)


def test_numpy_data_and_exact_constants():
    circuit = hq.Circuit(1)
    layer = hq.QuantumLayer(circuit.ry(circuit.inputs(1)[0] + 0.1, 0), noise=hq.AtEnd(hq.Depolarizing(0.1)))
    x = np.linspace(0, 3, 5)[:, None]
    assert layer(x).dtype == torch.float32
    close(layer.double()(x), 0.9 * np.cos(x + 0.1), atol=1e-15)


def test_functions_of_symbols():
    circuit = hq.Circuit(1)
    (x,), w = circuit.inputs(1), circuit.weights()

    def angle(lib, x, w):
        trigonometry = (
            lib.arccos(x) * lib.tan(w) + lib.arcsin(x / 2) - lib.arctan(w**3) + lib.cos(x) * lib.sin(w)
        )
        return trigonometry + lib.sqrt(x) / w + lib.log(w) * lib.exp(-x) + 2**x + x**1.5 + w**-2

    layer = hq.QuantumLayer(circuit.ry(angle(np, x, w), 0), init=0.75).double()
    point = torch.tensor([0.3], dtype=torch.float64, requires_grad=True)
    for found in (layer(point), torch_backend_only()(layer)(point)):
        expected = angle(torch, point, layer.weight).cos()
        close(found, expected.detach())
        slopes = (torch.cat(torch.autograd.grad(each, (point, layer.weight))) for each in (found, expected))
        close(*slopes, atol=1e-13)


def test_the_drawing_shows_gates_noise_and_layers():
    circuit = hq.Circuit(3, "0+0")
    circuit.rx(2 * circuit.weights(1)[0] - 1, 0).cx(0, 2).end_layer()
    assert str(hq.QuantumLayer(circuit, noise=hq.AfterGate(hq.BitFlip(0.1), wires=2)).noisy_circuit).split(
        "\n"
    ) == [
        "0: 0 ─rx(2*w[0]-1)──●──────────────────║─",
        "1: + ───────────────┼──────────────────║─",
        "2: 0 ───────────────x──[BitFlip(0.1)]──║─",
    ]


@pytest.mark.parametrize("size", [1e-9, 7, 1e3, 9e5, 1e15])
def test_angles_of_any_size_are_exact_to_rounding(size):
    circuit = hq.Circuit(1)
    layer = hq.QuantumLayer(circuit.ry(circuit.inputs(1)[0], 0), ["Z0", "X0"]).double()
    x = np.random.default_rng(0).uniform(-size, size, (20_000, 1))
    with torch.no_grad():
        close(layer.with_noise(hq.AtEnd(hq.BitFlip(0)))(x), np.hstack([np.cos(x), np.sin(x)]), atol=4e-16)


def test_deep_and_shared_expressions():
    circuit = hq.Circuit(2)
    x, average = circuit.inputs(2000), 0
    for value in x:
        average = 0.999 * average + value / 1000
    doubled = x[0]
    for _ in range(24):  # as a tree, it has 2^24 leaves
        doubled = 2 * doubled * doubled - 1
    layer = hq.QuantumLayer(circuit.ry(average, 0).ry(doubled, 1)).double()
    assert len(str(layer.circuit)) < 400
    expected = [math.cos(0.5 * (1 - 0.999**2000)), math.cos(-0.5)]
    for twin in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        close(twin(np.full(2000, 0.5)), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("angle", "expected"),
    [
        (lambda w: w - np.uint8(1), 2),
        (lambda w: (w - np.ones(1, np.uint8))[0], 2),
        (lambda w: w / np.float32(3), 1),
        (lambda w: w / torch.tensor(3.0), 1),
    ],
)
def test_a_constant_of_a_narrow_type_neither_wraps_nor_rounds(angle, expected):
    close(one_weight(lambda c, w: c.ry(angle(w), 0), init=3)(), [math.cos(expected)])


def test_a_sum_is_divided_in_double_precision():
    assert hq.PauliSum("Z0") / np.float32(3) == hq.PauliSum({"Z0": 1 / 3})


def test_an_infinite_time_can_be_appended():
    dephasing = hq.ThermalRelaxation(t1=math.inf, t2=1, duration=1, trainable=True)
    circuit = hq.Circuit(1).append(hq.Circuit(1, "+").channel(dephasing, 0))
    close(hq.QuantumLayer(circuit, ["X0", "Z0"], dtype=torch.float64)(), [math.exp(-1), 0])


def test_powers_of_zero():
    circuit = hq.Circuit(1)
    (x,), w = circuit.inputs(1), circuit.weights(2)
    layer = hq.QuantumLayer(circuit.ry(x**1.5 + x ** w[0] + w[1], 0), init=[2.5, 0.75]).double()
    zero = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    close(torch.cat(torch.autograd.grad(layer(zero), (zero, layer.weight))), [0, 0, -math.sin(0.75)])
    close(hq.qfim(layer, zero), [[0, 0], [0, 1]])


def inverted_inside_ideal():
    with (circuit := hq.Circuit(2)).ideal():
        return hq.QuantumLayer(circuit.inverse().x(0), noise=hq.AfterGate(hq.BitFlip(0.25)))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: hq.QuantumLayer(hq.Circuit(2), {"Z0 Z1": 0.5, "Z0": 2 + 0j}), [2.5]),
        (lambda: hq.QuantumLayer(hq.Circuit(2).channel(hq.PauliChannel({"X0 I1": 0.25}), [1, 0])), [1, 0.5]),
        (lambda: hq.QuantumLayer(hq.Circuit(2).evolve(1, 0 * hq.PauliSum("X0"))), [1, 1]),
        (lambda: hq.QuantumLayer(hq.Circuit(2).x(0).append(hq.Circuit(2, "+1"))), [-1, -1]),
        (lambda: hq.QuantumLayer(hq.Circuit(2).channel(hq.BitFlip(1), torch.tensor(1))), [1, -1]),
        (lambda: hq.QuantumLayer(hq.Circuit(2), (torch.tensor(2.0) * hq.PauliSum("Z0") - "X1") ** 2), [5]),
        (inverted_inside_ideal, [-0.5, 1]),
    ],
)
def test_natural_spellings(make, expected):
    close(make()(), expected, atol=1e-7)


def test_a_channel_on_several_wires_is_drawn_in_one_column():
    circuit = hq.Circuit(3).cz(0, 1).cz(1, 2).channel(noise := hq.BitFlip(0.1), [0, 1, 2]).channel(noise, 1)
    rows = str(circuit).splitlines()
    assert len({row.index("[") for row in rows}) == 1 and [row.count("[") for row in rows] == [1, 2, 1]
