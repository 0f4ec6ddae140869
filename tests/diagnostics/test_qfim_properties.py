"""The QFIM's five properties, its meaning as a distance, and reference values."""

import math

import numpy as np
import pytest
import torch
from models import assert_below, ising, one_qubit, random_layer, random_state, random_unitary
from torch.testing import assert_close

import hybridqnn as hq

SEEDS = range(4)


@pytest.mark.parametrize("seed", SEEDS)
def test_symmetric_and_positive(seed):
    fisher = hq.qfim(random_layer(seed))
    assert torch.equal(fisher, fisher.T) and fisher.trace() > 0.1
    assert_below(0 * fisher, fisher)


@pytest.mark.parametrize("seed", SEEDS)
def test_convex(seed):
    """A mixed control wire picks one of two circuits, so the other wires hold q ρ + (1 - q) σ."""

    def mixture(q):
        circuit = hq.Circuit(3, np.kron(np.diag([q, 1 - q]), np.diag([0.7, 0.3, 0, 0])))
        w = circuit.weights(3)
        circuit.ry(w[0], 1).crx(w[1], 0, 2).cx(1, 2).cry(w[2], 0, 1).rz(w[1], 1).x(0).cry(2 * w[0], 0, 2)
        return hq.QuantumLayer(circuit).double()

    *weight, q = np.random.default_rng(seed).uniform(0, [6, 6, 6, 1])
    layers, point = [mixture(share) for share in (q, 1, 0)], {"weight": weight, "wires": [1, 2]}
    mixed, rho, sigma = (layer.density_matrix(**point) for layer in layers)
    assert_close(mixed, q * rho + (1 - q) * sigma)
    mixed, rho, sigma = (hq.qfim(layer, **point) for layer in layers)
    assert_below(mixed, q * rho + (1 - q) * sigma, strictly=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_invariant_under_a_unitary(seed):
    layer = random_layer(seed)
    turned = hq.QuantumLayer(layer.noisy_circuit.unitary(random_unitary(seed, 8), range(3)))
    assert_close(hq.qfim(turned, weight=layer.weight), hq.qfim(layer), rtol=0, atol=1e-12)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_channel_increases_it(seed):
    layer, channel = random_layer(seed), hq.Kraus(random_unitary(seed, 8)[:, :4].reshape(2, 4, 4))
    after = hq.QuantumLayer(layer.noisy_circuit.channel(channel, [2, 0]))
    assert_below(hq.qfim(after, weight=layer.weight), hq.qfim(layer), strictly=True)
    assert_below(hq.qfim(layer, wires=[0, 2]), hq.qfim(layer), strictly=True)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("noisy", [True, False])
def test_the_bures_distance_and_the_infidelity_expand_to_a_quarter_of_it(seed, noisy):
    layer = random_layer(seed) if noisy else random_layer(seed).noiseless()
    step = 1e-4 * torch.from_numpy(np.random.default_rng(seed).normal(size=len(layer.weight)))
    ends = layer.density_matrix(weight=layer.weight + torch.stack([step, -step]) / 2)
    expected = (step @ hq.qfim(layer) @ step / 4).item()
    assert hq.bures_distance(*ends, squared=True).item() == pytest.approx(expected, rel=1e-5)
    assert 1 - hq.fidelity(*ends).item() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("quarters", "noiseless_rank", "noisy_rank", "noisy_spectrum"),
    [
        ((0, 0, 0, 0), 1, 1, None),
        ((2, 0, 0, 0), 2, 2, None),
        ((2, 1, 1, 1), 2, 2, (0.7477, 0.2471, 0, 0)),  # the paper says 3
        ((1, 1, 1, 1), 2, 3, (0.9652, 0.3152, 0.0238, 0)),
    ],
)
def test_the_one_qubit_model(quarters, noiseless_rank, noisy_rank, noisy_spectrum):
    layer, weight = one_qubit(0.1), np.array(quarters) * math.pi / 4
    spectrum = hq.qfim_spectrum(layer, weight=weight)
    assert hq.rank(hq.qfim_spectrum(layer.noiseless(), weight=weight)) == noiseless_rank
    assert hq.rank(spectrum) == noisy_rank
    assert noisy_spectrum is None or spectrum.tolist() == pytest.approx(noisy_spectrum, abs=5e-5)


@pytest.mark.parametrize(
    ("n", "channel", "expected", "rank", "regime"),
    [
        (8, None, ["553", "42.2"], 8, "overparametrized"),
        (8, hq.JointDepolarizing(0.01), ["365", "27.8"], 8, "overparametrized"),
        (8, hq.Depolarizing(1e-3), ["472", "37.2", "3.16", "2.21e-07"], 40, "quasi-overparametrized"),
        (8, hq.Depolarizing(0.08), ["3.95e-05", "1.64e-07", "2.71e-08", "2e-17"], 40, "noise-dominated"),
        (10, hq.Depolarizing(1e-5), ["639", "13.3", "0.045", "9e-09"], 40, "quasi-overparametrized"),
    ],
    ids=str,
)
def test_reference_spectra_of_the_ising_ansatz(n, channel, expected, rank, regime):
    """λ1, λn, λn+1 and λ40 from a dense program, to the digits that are known."""
    layer = ising(n, 20, channel and hq.Interleaved(channel))
    spectrum = hq.qfim_spectrum(layer)
    for value, text in zip(spectrum[[0, n - 1, n, 39]].tolist(), expected, strict=False):
        assert f"{value:.{3 if len(text) != 5 or '.' in text else 1}g}" == text
    assert hq.rank(spectrum) == rank
    assert hq.regime_of_spectra(spectrum, hq.qfim_spectrum(layer.noiseless()), n).name == regime


def test_symmetry_keeps_the_noisy_rank_of_four_qubits_below_the_number_of_weights():
    assert 4 < hq.rank(hq.qfim_spectrum(ising(4, 20, hq.Interleaved(hq.Depolarizing(1e-2))))) < 40


def test_eigendirections_diagonalise_the_qfim_and_change_the_purity_as_they_say():
    circuit = hq.templates.hardware_efficient(2, 2, encoding="angle")
    layer = hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.AmplitudeDamping(0.25, trainable=True)))
    x = torch.linspace(0.2, 3, 6).view(3, 2)
    with torch.inference_mode():
        values, directions, changes = hq.qfim_eigendirections(layer, x)
    assert layer.weight.dtype is torch.float32 and layer.weight.grad is None
    assert_close(directions @ hq.qfim(layer, x) @ directions.mT, values.diag_embed(), rtol=0, atol=1e-13)
    assert_close(values, hq.qfim_spectrum(layer, x))
    layer.double()
    up, down = (
        hq.purity(layer.density_matrix(x[:, None], weight=layer.weight + t * directions))
        for t in (1e-5, -1e-5)
    )
    assert changes.abs().max() > 1e-3
    assert_close(changes, (up - down) / 2e-5, rtol=0, atol=1e-9)


def test_only_noise_lets_a_direction_change_the_purity():
    layer, weight = one_qubit(0.1), [math.pi / 4] * 4
    noisy = hq.qfim_eigendirections(layer, weight=weight).purity_change.abs()
    assert noisy[:3].max() > 0.01 and noisy[3] < 1e-14  # the last direction does not move the state
    assert hq.qfim_eigendirections(layer.noiseless(), weight=weight).purity_change.abs().max() < 1e-14
    assert not hq.qfim_eigendirections(ising(16, 1)).purity_change.any()


def test_ranks_state_their_tolerance():
    spectra = [[1, 2e-13, 5e-14, 0], [1e-20, 1e-23, 1e-25, 0]]
    assert hq.rank(spectra).tolist() == [2, 2]
    assert hq.rank(spectra, rtol=1e-2, atol=0).tolist() == [1, 1]
    assert hq.epsilon_rank(spectra, 1e-3).tolist() == [1, 0]
    assert hq.epsilon_rank(spectra, 0).tolist() == [2, 2]
    with pytest.raises(ValueError, match="epsilon must be finite and at least 0, got nan"):
        hq.epsilon_rank(spectra, math.nan)


@pytest.mark.parametrize(("state_rank", "expected"), [(1, 6), (2, 10), (4, 12)])
def test_the_rounding_of_input_states_adds_no_direction(state_rank, expected):
    """The unitary orbit of a state with r different eigenvalues above 0 has d² - r - (d - r)² dimensions."""
    layer = hq.QuantumLayer(hq.Circuit(2).state_input().append(hq.templates.hardware_efficient(2, 6)))
    exact = torch.tensor(np.stack([random_state(seed, 4, state_rank) for seed in SEEDS]))
    weight, rounded = torch.arange(24.0).sqrt(), exact.to(torch.complex64)
    assert hq.capacity_d1(layer, rounded, weight=weight) == expected
    assert_close(
        hq.qfim(layer, rounded, weight=weight), hq.qfim(layer, exact, weight=weight), rtol=0, atol=1e-6
    )


def test_the_rounding_of_an_initial_state_adds_no_direction():
    circuit = hq.Circuit(2, random_state(0, 4, 1).astype(np.complex64))
    layer = hq.QuantumLayer(circuit.append(hq.templates.hardware_efficient(2, 6)))
    assert hq.capacity_d1(layer, weight=torch.arange(24.0).sqrt()) == 6
