"""The classical Fisher matrix and the capacities."""

import math

import numpy as np
import pytest
import torch
from models import assert_below, ising, random_layer, random_state, seeded
from torch.testing import assert_close

import hybridqnn as hq

X = torch.linspace(0.3, 2.9, 12, dtype=torch.float64).view(4, 3)


def by_differences(distribution, weight):
    steps = 1e-6 * torch.eye(len(weight), dtype=torch.float64)
    slopes = (
        torch.stack([distribution(weight + step) - distribution(weight - step) for step in steps], -2) / 2e-6
    )
    return (slopes / distribution(weight)[..., None, :]) @ slopes.mT


@pytest.mark.parametrize("wires", [None, [2, 0, 1], [2, 0]], ids=str)
@pytest.mark.parametrize(
    "noise",
    [None, hq.AfterLayer(hq.AmplitudeDamping(0.2, trainable=True)), hq.Readout({0: 0.1, 1: 0, 2: 0.3}, 0.05)],
    ids=["pure", "damped", "misread"],
)
def test_classical_fisher_of_bit_strings(wires, noise):
    circuit = hq.templates.hardware_efficient(3, 2, encoding="reupload")
    layer = seeded(circuit, noise, measure=hq.Probabilities(wires))
    fisher = hq.classical_fisher(layer, X)
    assert_close(fisher, by_differences(lambda w: layer(X, weight=w), layer.weight), rtol=0, atol=1e-7)
    assert_close(hq.classical_fisher(layer, X, probabilities=lambda p: p), fisher, rtol=0, atol=1e-12)
    assert_close(hq.classical_fisher(seeded(circuit, noise), X, wires=wires), fisher, rtol=0, atol=1e-12)
    assert_below(fisher, hq.qfim(layer, X), strictly=True)


def test_classical_fisher_of_a_float32_classifier_with_shots():
    circuit = hq.templates.hardware_efficient(3, 2, encoding="angle")
    exact, head = seeded(circuit).float(), torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Softmax(-1))
    head[0].weight.data = torch.tensor([[1.0, 2, 0], [-1, 0, 1], [0, 1, -2]])
    with torch.inference_mode():
        fisher = hq.classical_fisher(exact.with_shots(10), X, probabilities=head)
    assert hq.rank(torch.linalg.eigvalsh(fisher)).tolist() == [2] * 4  # three classes, and no rounding
    exact.double(), head.double()
    assert_close(fisher, by_differences(lambda w: head(exact(X, weight=w)), exact.weight), rtol=0, atol=1e-6)


def test_classical_fisher_of_one_qubit():
    circuit = hq.Circuit(1)
    layer = hq.QuantumLayer(circuit.rx(circuit.weights(), 0))
    assert hq.classical_fisher(layer, weight=[[0.7], [1e-4], [0]]).flatten().tolist() == pytest.approx(
        [1, 1, 0]
    )


def test_a_qfim_of_full_rank_does_not_give_a_classical_one():
    """Eq. 42 is only an upper bound: 8 outcomes allow no rank above 7."""
    layer = random_layer(0)
    assert (hq.capacity_d1(layer).item(), hq.capacity_d2(layer)) == (12, 7)


def test_d1_is_the_mean_of_the_ranks_and_d2_the_rank_of_the_mean():
    circuit = hq.Circuit(3)
    x, w = circuit.inputs(3), circuit.weights(3)
    for wire in range(3):
        circuit.rx(x[wire] * w[wire], wire)
    layer, data = seeded(circuit), [[[1, 0, 0], [0, 0.1, 0]], [[0, 0, 2], [1, 0.1, 0]]]  # F = diag(x²)
    assert hq.capacity_d1(layer, data).item() == 1.25
    assert hq.capacity_d1(layer, data, weight=torch.ones(4, 1, 3)).tolist() == [[1.25]] * 4
    assert [hq.epsilon_capacity(layer, data, epsilon=e).item() for e in (0, 0.5, 2, 5)] == [
        1.25,
        0.75,
        0.25,
        0,
    ]
    assert hq.capacity_d2(layer, data) == 3


def test_capacities_on_a_data_set_of_states_stay_within_the_lie_algebra():
    circuit = hq.Circuit(4).state_input().append(hq.templates.ising_ansatz(4, 10))
    states = np.array([random_state(seed, 16, 2) for seed in range(5)])
    assert hq.capacity_d1(seeded(circuit), states) == hq.lie_algebra_dimension(circuit) == 11  # Eq. 12
    assert hq.capacity_d2(seeded(circuit), states) == 10  # a last ZZ rotation changes no bit string


def test_noise_raises_d1_and_lowers_the_epsilon_capacity():
    noiseless, noisy = ising(4, 6), ising(4, 6, hq.Interleaved(hq.Depolarizing(0.3)))
    assert hq.capacity_d1(noisy) > hq.capacity_d1(noiseless) == 4
    assert [hq.epsilon_capacity(each, epsilon=1e-3) for each in (noisy, noiseless)] == [0, 4]


def test_effective_dimension_in_closed_form():
    """Two weights with a Fisher information of 1 and one with none: the scaled eigenvalues are 3/2, 3/2, 0."""
    circuit = hq.Circuit(2)
    w = circuit.weights(3)
    layer, n = seeded(circuit.rx(w[0], 0).ry(w[1], 1).rz(w[2], 1)), np.array([1e2, 1e4, 1e300])
    kappa = 0.5 * n / (2 * math.pi * np.log(n))
    result = hq.effective_dimension(layer, n_data=n, gamma=0.5, normalized=False)
    np.testing.assert_allclose(result, 2 * np.log1p(1.5 * kappa) / np.log(kappa), rtol=1e-9)
    assert hq.effective_dimension(layer, n_data=100, gamma=0.5).item() == pytest.approx(result[0].item() / 3)
    assert hq.effective_dimension(layer.with_noise(hq.AtEnd(hq.Depolarizing(1))), n_data=100) == 0


@pytest.mark.parametrize("entries", [1 << 23, 100], ids=["whole", "in pieces"])
def test_effective_dimension_by_its_definition(entries, monkeypatch):
    monkeypatch.setattr("hybridqnn.diagnostics.capacity._ENTRIES", entries)
    circuit = hq.templates.hardware_efficient(3, 1, encoding="angle")
    layer = seeded(circuit, hq.AfterLayer(hq.Depolarizing(0.1)), measure=hq.Probabilities())
    weights, kappa = (
        torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (5, 6))),
        5e3 / (2 * math.pi * math.log(5e3)),
    )
    fishers = np.array([by_differences(lambda v: layer(X, weight=v), w).mean(0) for w in weights])
    scaled = 6 * fishers / np.trace(fishers.mean(0))
    expected = 2 * np.log(np.sqrt(np.linalg.det(np.eye(6) + kappa * scaled)).mean()) / np.log(kappa) / 6
    assert hq.effective_dimension(layer, X, n_data=5000, weight=weights).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda layer: hq.effective_dimension(layer, X, n_data=[100, 18]), "19 at gamma=1, got 18"),
        (lambda layer: hq.effective_dimension(layer, X, n_data=100, gamma=2), "at most 1, got 2"),
        (lambda layer: hq.capacity_d1(layer, X[:0]), "at least 1 input"),
        (lambda layer: hq.capacity_d2(layer), "needs an argument"),
        (lambda layer: hq.classical_fisher(layer, X, wires=[3]), "wire 3"),
        (lambda layer: hq.classical_fisher(layer, X, probabilities=lambda z: z), "sum to 1"),
        (lambda layer: hq.classical_fisher(layer, X, probabilities=lambda z: z[:, 0]), r"\(4, n_outcomes\)"),
        (
            lambda layer: hq.classical_fisher(layer, X, probabilities=lambda z: z.softmax(1).detach()),
            "detached",
        ),
        (lambda layer: hq.classical_fisher(layer, X, wires=0, probabilities=abs), "give one of them"),
        (lambda _: hq.capacity_d1(hq.QuantumLayer(hq.Circuit(1))), "at least 1 weight"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(seeded(hq.templates.hardware_efficient(3, 1, encoding="angle")))
