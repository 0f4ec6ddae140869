"""The results of "Effects of noise on the overparametrization of quantum neural networks", by their numbers."""

import math
from functools import reduce
from itertools import product

import numpy as np
import pytest
import torch
from models import assert_below, ising, random_state, random_unitary, seeded
from scipy.linalg import expm
from torch.testing import assert_close

import hybridqnn as hq

PAULIS = {"I": np.eye(2), "X": [[0, 1], [1, 0]], "Y": [[0, -1j], [1j, 0]], "Z": np.diag([1, -1])}
STRINGS = ["".join(letters) for letters in product("IXYZ", repeat=3)]
TIGHT = {"rtol": 0, "atol": 1e-13}


def matrix(string):
    return reduce(np.kron, (np.array(PAULIS[letter]) for letter in string))


def pauli_noise(rng, error=0.1):
    """Eq. 13 with all 64 strings on three qubits: their probabilities, and our channel."""
    probabilities = np.append(1 - error, error * rng.dirichlet(np.full(63, 0.3)))
    names = [" ".join(f"{letter}{wire}" for wire, letter in enumerate(string)) for string in STRINGS]
    return probabilities, hq.PauliChannel(dict(zip(names[1:], probabilities[1:], strict=True)))


def mix(rho, probabilities, strings):
    return sum(p * matrix(s) @ rho @ matrix(s) for p, s in zip(probabilities, strings, strict=True))


def depolarize(rho, strengths):
    for wire, p in enumerate(strengths):
        rho = mix(
            rho, [1 - 3 * p / 4, p / 4, p / 4, p / 4], ["I" * wire + a + "I" * (2 - wire) for a in "IXYZ"]
        )
    return rho


def ising_on(state, n_layers):
    return hq.Circuit(3, state).append(hq.templates.ising_ansatz(3, n_layers))


@pytest.mark.parametrize(
    "channel",
    [
        hq.Depolarizing(0.2),
        hq.AmplitudeDamping(0.3),
        hq.PhaseFlip(0.5),
        hq.Kraus(random_unitary(0, 32)[:, :16].reshape(2, 16, 16)),
    ],
    ids=str,
)
def test_theorem_1_noise_at_the_end_keeps_the_null_space(channel):
    layer = ising(4, 6)
    values, directions, _ = hq.qfim_eigendirections(layer)
    noisy = layer.with_noise(hq.AtEnd(channel))
    assert hq.rank(values) == 4 and 0 < hq.rank(hq.qfim_spectrum(noisy)) <= 4
    assert (hq.qfim(noisy) @ directions[4:].T).abs().max() < 1e-11


def test_noise_between_the_gates_does_raise_the_rank():
    assert hq.rank(hq.qfim_spectrum(ising(4, 6, hq.Interleaved(hq.Depolarizing(0.01))))) == 12


@pytest.mark.parametrize("p", [1e-6, 0.01, 0.3])
@pytest.mark.parametrize("state", ["+++", random_state(0, 8, 2), random_state(1, 8)], ids=["1", "2", "8"])
def test_theorems_2_and_3_global_noise_keeps_the_rank_and_suppresses_all(state, p):
    layer = seeded(ising_on(state, 6), hq.Interleaved(hq.JointDepolarizing(p)))
    noisy, noiseless = hq.qfim_spectrum(layer), hq.qfim_spectrum(layer.noiseless())
    assert hq.rank(noisy) == hq.rank(noiseless) < 12
    assert_below(hq.qfim(layer), (1 - p) ** 13 * hq.qfim(layer.noiseless()))  # Eq. 49
    assert hq.qfim(layer).abs().max() <= noisy[0] <= math.exp(-13 * p) * noiseless[0]


@pytest.mark.parametrize("strengths", [[0.05] * 7, np.linspace(0, 0.2, 7)], ids=["Eq. 32", "Eq. 33"])
def test_global_noise_moves_to_the_end(strengths):
    noise = hq.Interleaved([hq.JointDepolarizing(p) for p in strengths])
    layer = seeded(ising_on(random_state(2, 8), 3), noise, measure=hq.Projector("000"))
    kept, noiseless = np.prod(1 - np.array(strengths)), layer.noiseless()
    expected = kept * noiseless.density_matrix() + (1 - kept) * torch.eye(8).double() / 8
    assert_close(layer.density_matrix(), expected, **TIGHT)
    assert_close(layer(), kept * noiseless() + (1 - kept) / 8, **TIGHT)  # Eq. 37, with the 1/d that it lacks


@pytest.mark.parametrize("rank", [1, 3, 8])
def test_eq_54_gives_the_qfim_under_global_noise(rank):
    layer = seeded(ising_on(random_state(3, 8, rank), 2), hq.Interleaved(hq.JointDepolarizing(0.07)))
    noiseless, kept = layer.noiseless(), 0.93**5
    values, vectors = torch.linalg.eigh(noiseless.density_matrix().detach())
    jacobian = torch.func.jacfwd(lambda w: torch.view_as_real(noiseless.density_matrix(weight=w)))
    tangents = (
        vectors.mH
        @ torch.view_as_complex(jacobian(layer.weight.detach()).movedim(-1, 0).contiguous())
        @ vectors
    )
    factors = 2 * kept**2 / (kept * (values + values[:, None]) + 2 * (1 - kept) / 8)
    expected = torch.einsum("iab,jba->ij", factors * tangents, tangents).real
    assert_close(hq.qfim(layer), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("order", [1, -1], ids=["Lemma 1", "Lemma 3"])
def test_depolarizing_and_pauli_noise_contract_the_relative_entropy(seed, order):
    rng = np.random.default_rng(seed)
    states = torch.tensor(np.array([random_state(10 * seed + rank, 8, rank) for rank in range(1, 9)]))
    p, (_, pauli) = rng.uniform(0.05, 0.9), pauli_noise(rng, 0.02)
    noise = [hq.AtEnd(pauli), hq.AtEnd(hq.Depolarizing(p))][::order]
    after = hq.QuantumLayer(hq.Circuit(3).state_input(), hq.State(), noise).double()(states)
    assert (
        hq.relative_entropy_to_uniform(after) <= (1 - p) ** 2 * hq.relative_entropy_to_uniform(states)
    ).all()


def test_lemma_1_is_tight_near_the_uniform_state():
    rho = (np.eye(8) + 1e-4 * matrix("IXI")) / 8
    after = hq.QuantumLayer(hq.Circuit(3, rho), hq.State(), hq.AtEnd(hq.Depolarizing(0.3))).double()()
    ratio = hq.relative_entropy_to_uniform(after) / hq.relative_entropy_to_uniform(rho)
    assert ratio.item() == pytest.approx(0.7**2, rel=1e-7)


@pytest.mark.parametrize("order", [1, -1], ids=["Eq. 81", "Eq. 82"])
def test_general_noise_by_slot_and_by_qubit(order):
    """Eqs. 13, 38, 39 and 72 to 74 against dense matrices, then Eq. 64 with the least strength."""
    rng, start = np.random.default_rng(5), random_state(5, 8, 2)
    strengths, paulis = rng.uniform(0.02, 0.1, (5, 3)), [pauli_noise(rng) for _ in range(5)]
    rules = [
        hq.Interleaved([channel for _, channel in paulis]),
        hq.Interleaved([hq.Depolarizing(dict(enumerate(row))) for row in strengths]),
    ]
    layer = seeded(ising_on(start, 2), rules[::order])
    generators = [sum(map(matrix, strings)) for strings in (["ZZI", "IZZ", "ZIZ"], ["XII", "IXI", "IIX"])]
    rho = start
    for slot, angle in enumerate([0, *layer.weight.tolist()]):
        gate = expm(-1j * angle * generators[(slot - 1) % 2])
        rho = depolarize(mix(gate @ rho @ gate.conj().T, paulis[slot][0], STRINGS), strengths[slot])
    np.testing.assert_allclose(layer.density_matrix().detach(), rho, **TIGHT)  # Pauli channels commute
    bound = np.prod(1 - strengths.min(1)) ** 2 * hq.relative_entropy_to_uniform(start)
    assert hq.relative_entropy_to_uniform(layer.density_matrix()) <= bound


def test_eq_76_splits_unequal_strengths():
    strengths, least = {0: 0.1, 1: 0.25, 2: 0.4}, 0.1
    rest = {wire: (p - least) / (1 - least) for wire, p in strengths.items()}
    layer = ising(3, 2, hq.Interleaved(hq.Depolarizing(strengths)))
    split = layer.with_noise([hq.Interleaved(hq.Depolarizing(each)) for each in (rest, least)])
    assert_close(split.density_matrix(), layer.density_matrix(), **TIGHT)


def test_the_rate_of_theorem_4_as_measured():
    """The proof bounds no derivative, so this is one measurement and not an inequality."""
    p, depths = 0.05, np.arange(4, 25, 4)
    draws = [np.random.default_rng(depth).uniform(0, 2 * np.pi, (16, 2 * depth)) for depth in depths]
    layers = [ising(4, depth, hq.Interleaved(hq.Depolarizing(p))) for depth in depths]
    spectra = [hq.qfim_spectrum(layer, weight=w).mean(1) for layer, w in zip(layers, draws, strict=True)]
    decay = hq.fit_decay(2 * depths + 1, [s.mean() for s in spectra], [s.std() / 4 for s in spectra])
    assert decay.rate - 3 * decay.rate_error > 2 * p
