"""Finite shots: their statistics against theory, both gradient estimators, and torch's rules for modules."""

import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import hybridqnn as hq
from hybridqnn import ParameterShift, Readout
from hybridqnn.layers import parameter_shift
from hybridqnn.layers.sampling import Sampler, multinomial

NOISE = [hq.AtEnd(hq.AmplitudeDamping(0.1)), Readout(0.05, 0.15)]
BELL = np.array([1, 0, 0, 1]) / np.sqrt(2)
MATRIX = (lambda a: a + a.conj().T)(np.random.default_rng(0).normal(size=(4, 4, 2)) @ [1, 1j])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def repeats(layer, count=20_000):
    """Independent estimates, from one call."""
    return layer(weight=layer.weight.detach().expand(count, -1))


def assert_mean(samples, expected):
    """The mean over the first axis is within five standard errors."""
    error = samples.std(0) / math.sqrt(len(samples))
    assert ((samples.mean(0) - torch.as_tensor(expected)).abs() <= 5 * error + 1e-9).all()


def assert_moments(layer, mean, one_shot_covariance):
    samples = repeats(layer.double())
    deviations = samples - torch.as_tensor(mean)
    assert_mean(samples, mean)
    assert_mean(layer.shots * deviations[:, :, None] * deviations[:, None], one_shot_covariance)


def entangled(n=3):
    circuit = hq.Circuit(n)
    angles = iter(np.random.default_rng(n).uniform(0, 3, 4 * n))
    for _ in range(2):
        for wire in range(n):
            circuit.rx(next(angles), wire).ry(next(angles), wire)
        for wire in range(n - 1):
            circuit.cz(wire, wire + 1)
    return circuit


def exact(circuit, measure, noise=None):
    return hq.QuantumLayer(circuit, measure, noise).double()().detach()


def test_a_bell_pair_gives_equal_bits():
    layer = hq.QuantumLayer(hq.Circuit(2).h(0).cx(0, 1), ["Z0", "Z1", "X0", "Z0 Z1"], shots=100)
    samples = repeats(layer)
    assert torch.equal(samples[:, 0], samples[:, 1])
    assert_moments(layer, np.array([0, 0, 0, 1.0]), [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 0]])


def test_readout_error_weakens_the_covariance():
    layer = hq.QuantumLayer(hq.Circuit(2).h(0).cx(0, 1), noise=Readout(0.1, 0.3), shots=50)
    assert_moments(layer, np.full(2, 0.2), np.array([[0.96, 0.36], [0.36, 0.96]]))


@pytest.mark.parametrize("noise", [None, NOISE], ids=["pure", "noisy"])
@pytest.mark.parametrize(
    "texts",
    [["X0", "Y1", "X0 Z2", "Y1 Z2"], ["X0 Y1", "Y1 Z2"], ["Y0 Y1 X2"]],
    ids=["bits", "moments", "one"],
)
def test_compatible_strings_have_the_covariance_of_their_product(texts, noise):
    strings, circuit = [hq.PauliSum(text) for text in texts], entangled()
    mean = exact(circuit, strings, noise)
    products = exact(circuit, [a * b for a in strings for b in strings], noise).view(len(mean), -1)
    assert_moments(hq.QuantumLayer(circuit, strings, noise, 30), mean, products - mean[:, None] * mean)


@pytest.mark.parametrize("noise", [None, NOISE], ids=["pure", "noisy"])
def test_probabilities_projectors_and_strings_share_their_shots(noise):
    measure = [hq.Probabilities([2, 0]), hq.Projector("10", [2, 0]), "Z0", hq.Probabilities(2)]
    values = torch.tensor(
        [*np.eye(4).tolist(), [0, 0, 1, 0], [1, -1, 1, -1], [1, 1, 0, 0], [0, 0, 1, 1]]
    ).T.double()
    p, layer = exact(entangled(), measure[0], noise), hq.QuantumLayer(entangled(), measure, noise, 40)
    assert_moments(layer, p @ values, values.T @ (p.diag() - p[:, None] * p) @ values)
    samples = repeats(layer, 10)
    torch.testing.assert_close(samples, samples[:, :4] @ values)


def test_a_projector_and_a_string_are_drawn_together_from_their_moments():
    measure, p = [hq.Projector("011"), "Z0 Z2"], exact(entangled(), hq.Probabilities(), NOISE)
    values = torch.tensor(np.array([np.eye(8)[3], [1, -1, 1, -1, -1, 1, -1, 1]])).T
    layer = hq.QuantumLayer(entangled(), measure, NOISE, 40)
    assert_moments(layer, p @ values, values.T @ (p.diag() - p[:, None] * p) @ values)


def test_a_matrix_is_read_in_its_eigenbasis():
    operators = [np.kron(MATRIX, np.eye(2)), np.kron(np.eye(4), [[0, 1], [1, 0]])]
    circuit, measure = entangled(), [hq.Hermitian(MATRIX, [0, 1]), "X2"]
    mean = exact(circuit, measure)
    products = exact(circuit, [hq.Hermitian(a @ b, range(3)) for a in operators for b in operators])
    assert_moments(
        hq.QuantumLayer(circuit, measure, shots=20), mean, products.view(2, 2) - mean[:, None] * mean
    )
    assert_mean(
        repeats(hq.QuantumLayer(circuit, measure, NOISE, 20).double()), exact(circuit, measure, NOISE)
    )


@pytest.mark.parametrize(
    "n, projector, noise",
    [(3, hq.Projector(BELL, [2, 0]), NOISE), (3, hq.Projector("+l", [0, 1]), NOISE), (11, None, None)],
    ids=["ket", "label", "wide ket"],
)
def test_a_projector_is_a_coin(n, projector, noise):
    circuit = entangled() if projector else hq.Circuit(n).ry(1.0, 4)
    projector = projector or hq.Projector(np.eye(1, 2**n)[0])
    p = exact(circuit, projector, noise).item()
    hits = repeats(hq.QuantumLayer(circuit, projector, noise, 8).double(), 2000) * 8
    assert torch.equal(hits, hits.round())
    assert_mean(hits / 8, p)
    assert_mean((hits - 8 * p) ** 2, 8 * p * (1 - p))


def test_a_sum_gets_the_shots_once_for_each_basis_whatever_else_is_measured():
    circuit, energy = entangled(), hq.PauliSum({"Z0": 1.0, "Z1": 2.0, "X0 X1": -0.5, "I": 3.0})
    parts = [hq.PauliSum({"Z0": 1.0, "Z1": 2.0}), hq.PauliSum({"X0 X1": -0.5})]
    variance = sum(exact(circuit, part * part) - exact(circuit, part) ** 2 for part in parts)
    samples = repeats(hq.QuantumLayer(circuit, ["Y1", energy], shots=10).double())[:, 1:]
    assert_mean(samples, mean := exact(circuit, energy))
    assert_mean(10 * (samples - mean) ** 2, variance)


@pytest.mark.parametrize("shots", [1, 7, 1000, 10**6, 10**12])
def test_counts_are_multinomial(shots):
    p = torch.tensor([0.3, 0, 0, 0, 0.001, 0.199, 0.45, 0.05], dtype=torch.float64)
    counts = multinomial(p.expand(5000, 8), shots)
    assert (counts.sum(1) == shots).all() and not counts[:, 1:4].any()
    for outcome in (0, 4, 7):
        law, drawn = stats.binom(shots, p[outcome].item()), counts[:, outcome].numpy()
        # Spreading each count over its own step makes the distribution function uniform.
        spread = law.cdf(drawn - 1) + law.pmf(drawn) * np.random.default_rng(0).random(len(drawn))
        assert stats.kstest(spread, "uniform").pvalue > 1e-4


def test_impossible_outcomes_never_occur_in_float32():
    circuit = hq.templates.hardware_efficient(4, 3)
    circuit.append(circuit.inverse(), weights=circuit.weight_symbols)
    layer = hq.QuantumLayer(circuit, hq.Probabilities(), hq.AtEnd(hq.PhaseFlip(0.1)), shots=10**9)
    assert torch.equal(repeats(layer, 20), torch.eye(16)[[0] * 20])


def test_wide_registers_need_no_wide_table():
    ghz = hq.Circuit(40).ry(1.0, 0)
    for wire in range(39):
        ghz.cx(wire, wire + 1)
    ends = repeats(hq.QuantumLayer(ghz, ["Z0", "Z39", " ".join(f"Z{q}" for q in range(39))], shots=9), 500)
    assert (ends == ends[:, :1]).all()
    assert_mean(ends, math.cos(1))
    with pytest.raises(ValueError, match="40 wires that may be correlated.*at most 26"):
        hq.QuantumLayer(ghz, shots=9)

    pairs = hq.Circuit(40)
    for wire in range(20):
        pairs.h(wire).cx(wire, wire + 20)
    samples = repeats(hq.QuantumLayer(pairs, shots=9), 2000)
    assert torch.equal(samples[:, :20], samples[:, 20:])
    assert_mean(9 * samples[:, :20, None] * samples[:, None, :20], torch.eye(20))


def hard_circuit():
    """Shared weights, controlled rotations, nonlinear angles, and evolutions on two and on four wires."""
    circuit = hq.Circuit(4, "+0r0")
    x, w = circuit.inputs(2), circuit.weights(6)
    circuit.ry(x[0], 1).rx(x[0] * w[0], 3).crx(w[1], 2, 0).cry(2 * w[1], 0, 1).crz(w[2], 1, 2).cp(x[1], 3, 2)
    circuit.u(w[3], 0.3, np.sin(w[0]), 1).rzx(w[2], 3, 1)
    circuit.evolve(w[4], hq.PauliSum({"X0": 0.7, "Z0 Z1": -1.1, "Y3": 0.4, "I": 1.0}))
    return circuit.evolve(w[5] - x[1], hq.PauliSum({"Z0 Z1": 1.0, "X1 X2": 0.5, "Z2 Z3": -0.8}))


def hard_layer(shots):
    noise = [hq.AfterGate(hq.Depolarizing(0.02, trainable=True)), Readout(0.05, 0.1)]
    measure = ["Z0", "X1 Z2", hq.Probabilities([3], log=True), hq.Hermitian(MATRIX, [2, 0])]
    return hq.QuantumLayer(hard_circuit(), measure, noise, shots, init=torch.linspace(0.4, 2.5, 6)).double()


def jacobians(layer, x):
    x = x.clone().requires_grad_()
    columns = layer(x).sum(0)
    found = [torch.autograd.grad(each, [x, *layer.parameters()], retain_graph=True) for each in columns]
    return torch.stack([torch.cat([part.flatten() for part in parts]) for parts in found])


X = torch.tensor([[0.3, 1.2], [2.0, -0.7]], dtype=torch.float64)


def test_the_default_gradient_is_that_of_the_exact_values():
    sampled, true = jacobians(hard_layer(10), X), jacobians(hard_layer(None), X)
    torch.testing.assert_close(sampled[[0, 1, 4]], true[[0, 1, 4]])
    torch.testing.assert_close(jacobians(hard_layer(10**12), X), true, atol=1e-5, rtol=0)


@pytest.mark.parametrize("piece", [1, 1 << 20], ids=["in pieces", "at once"])
def test_the_shifted_circuits_alone_give_the_derivative(monkeypatch, piece):
    """With the values in place of their sampling errors, the shift rule adds the derivative a second time."""
    monkeypatch.setattr(Sampler, "errors", Sampler.__call__)
    monkeypatch.setattr(parameter_shift, "_PIECE", piece)
    twice, once = jacobians(hard_layer(ParameterShift(10**12)), X), jacobians(hard_layer(None), X)
    torch.testing.assert_close(twice[:, :-1], 2 * once[:, :-1], atol=1e-4, rtol=0)
    torch.testing.assert_close(twice[:, -1], once[:, -1], atol=1e-4, rtol=0)  # the noise strength


@pytest.mark.parametrize("uses", [1, 2])
def test_parameter_shift_has_the_variance_of_fresh_shots(uses):
    circuit = hq.Circuit(1)
    w = circuit.weights()
    for _ in range(uses):
        circuit.rx(w, 0)
    weights = torch.full((20_000, 1), 0.7 / uses, dtype=torch.float64, requires_grad=True)
    values = hq.QuantumLayer(circuit, shots=ParameterShift(25)).double()(weight=weights)
    (gradients,) = torch.autograd.grad(values.sum(), weights)
    errors = gradients + uses * math.sin(0.7)
    assert_mean(errors, 0.0)
    assert_mean(errors**2, uses * math.cos(0.7) ** 2 / (2 * 25))
    assert_mean(errors * (values.detach() - math.cos(0.7)), 0.0)
    torch.testing.assert_close(gradients * 25, (gradients * 25).round())  # a difference of counts


def test_parameter_shift_is_unbiased_and_noisy_for_weights_and_inputs():
    layer, rows = hard_layer(ParameterShift(50)), 150
    x, weight = X[:1].repeat(rows, 1).requires_grad_(), layer.weight.detach().repeat(rows, 1).requires_grad_()
    sampled, true = (
        torch.cat(torch.autograd.grad(each(x, weight=weight)[:, 1].sum(), [x, weight]), 1)
        for each in (layer, layer.with_shots(None))
    )
    assert_mean(sampled, true[0])
    assert (sampled.std(0) > 0.05).all()


def test_parameter_shift_with_states_as_input():
    circuit = hq.Circuit(1).state_input()
    layer = hq.QuantumLayer(circuit.ry(circuit.weights(), 0), shots=ParameterShift(10**10)).double()
    kets = torch.randn(3, 2, dtype=torch.complex128, requires_grad=True)
    results = (each(hq.pure_state(kets)).sum() for each in (layer, layer.with_shots(None)))
    torch.testing.assert_close(
        *(torch.autograd.grad(r, [kets, layer.weight]) for r in results), atol=1e-4, rtol=0
    )


def test_unseen_outcomes_have_a_finite_logarithm_and_gradient():
    circuit = hq.Circuit(1)
    layer = hq.QuantumLayer(circuit.rx(circuit.weights(), 0), hq.Probabilities(log=True), shots=10, init=1e-3)
    (log := layer()[1]).backward()
    assert log.item() == pytest.approx(math.log(1e-30))
    assert layer.weight.grad.item() == pytest.approx(10 * math.sin(1e-3) / 2, rel=1e-3)


def small(shots):
    torch.manual_seed(0)
    circuit = hq.templates.hardware_efficient(2, 1, encoding="angle")
    return hq.QuantumLayer(circuit, ["Z0", "Z1", "X0"], NOISE, shots)


def seeded(function, *arguments):
    torch.manual_seed(1)
    return function(*arguments)


both = pytest.mark.parametrize("shots", [200, ParameterShift(200)], ids=["default", "parameter shift"])


@both
def test_a_hybrid_model_learns(shots):
    model = nn.Sequential(nn.Linear(2, 2), small(shots), nn.Linear(3, 2))
    x = torch.randn(32, 2)
    labels, optimizer = (x.sum(1) > 0).long(), torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(50):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
    assert (model(x).argmax(1) == labels).float().mean() > 0.9


@both
def test_the_seed_fixes_the_values_in_every_mode_and_copy(shots):
    layer, x = small(shots), torch.rand(5, 4)[:, ::2]
    with torch.inference_mode():
        expected = seeded(layer, x)
    assert not torch.equal(layer(x), expected)
    layer(x).sum().backward()
    loaded = small(shots)
    loaded.load_state_dict(small(None).state_dict())
    for twin in (
        layer,
        loaded,
        copy.deepcopy(layer),
        pickle.loads(pickle.dumps(layer)),
        layer.with_noise(NOISE),
    ):
        assert torch.equal(seeded(twin, x), expected)
    assert torch.equal(seeded(torch.compile(layer, backend="eager"), x), expected)
    with torch.autocast("cpu"):
        assert torch.equal(seeded(layer, x), expected)
    assert layer.double()(x).dtype is torch.float64


@both
def test_backward_draws_nothing_and_may_run_twice(shots):
    layer = small(shots)
    total = layer(torch.rand(3, 2)).square().sum() + layer(torch.rand(2, 2)).sum()
    state = torch.get_rng_state()
    first, second = (torch.autograd.grad(total, layer.weight, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second) and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("shots", [10**12, ParameterShift(10**12)], ids=["default", "parameter shift"])
@pytest.mark.parametrize(
    "transform", [torch.func.grad, torch.func.jacrev, torch.func.jacfwd, torch.func.hessian]
)
def test_torch_func(shots, transform):
    def derivative(layer):
        cost = transform(lambda x: layer(x).square().sum())
        return cost(X[0]), torch.vmap(cost)(X)

    torch.testing.assert_close(
        derivative(small(shots).double()), derivative(small(None).double()), atol=1e-4, rtol=0
    )


@both
@pytest.mark.parametrize("randomness", ["error", "different"])
def test_vmap_draws_each_row_anew(shots, randomness):
    rows = torch.vmap(small(shots), randomness=randomness)(torch.ones(6, 2))
    assert len(rows.unique(dim=0)) == 6


@both
def test_shapes_threads_and_the_meta_device(shots):
    layer = small(shots)
    for leading in [(), (0,), (1,), (2, 3)]:
        (result := layer(torch.rand(*leading, 2))).sum().backward()
        assert result.shape == (*leading, 3)
    with ThreadPoolExecutor(3) as pool:
        results = torch.stack(list(pool.map(layer, torch.ones(30, 2))))
    assert_mean(results, layer.with_shots(None)(torch.ones(2)))
    assert layer.to("meta")(torch.empty(4, 2, device="meta")).shape == (4, 3)


def test_exact_quantities_draw_nothing():
    layer, state = small(5), torch.get_rng_state()
    torch.testing.assert_close(layer.density_matrix(X), layer.with_shots(None).density_matrix(X))
    torch.testing.assert_close(hq.qfim(layer, X), hq.qfim(layer.with_shots(None), X))
    assert torch.equal(state, torch.get_rng_state())
    assert layer.noiseless().shots == 5 and layer.with_shots(7).weight is layer.weight


@both
@pytest.mark.parametrize("diagnostic", [hq.gradient_variance, hq.sample_gradient_variance])
def test_gradient_variances_draw_their_shots_from_a_stream_of_their_own(shots, diagnostic):
    layer, state = small(shots), torch.get_rng_state()
    first = diagnostic(layer, X, loss=torch.square)
    assert torch.equal(state, torch.get_rng_state())
    assert seeded(lambda: diagnostic(layer, X, loss=torch.square)).mean == first.mean
    assert diagnostic(layer.with_shots(None), X, loss=torch.square).mean != first.mean


def test_a_constant_needs_no_shots():
    measure = [hq.PauliSum({"I": 2.0}), hq.Hermitian(3 * np.eye(2), 0)]
    assert hq.QuantumLayer(hq.Circuit(1).h(0), measure, Readout(0.1, 0.2), 3)().tolist() == [2, 3]


@pytest.mark.parametrize("shots", [0, -5, 2.5, True, "100", 10**13])
def test_bad_shots_are_named(shots):
    for make in (ParameterShift, lambda shots: hq.QuantumLayer(hq.Circuit(1), shots=shots)):
        with pytest.raises(ValueError, match=f"shots must be .* got {shots!r}"):
            make(shots)


def test_a_state_takes_no_shots():
    with pytest.raises(ValueError, match="State is the exact density matrix"):
        hq.QuantumLayer(hq.Circuit(1), hq.State(), shots=10)
