"""The small models that the diagnostics' tests share, all in float64."""

import numpy as np
import torch
from scipy.stats import unitary_group

import hybridqnn as hq


def at(layer, weights):
    layer.double().weight.data.copy_(torch.as_tensor(weights))
    return layer


def seeded(circuit, noise=None, seed=7, **options):
    weights = np.random.default_rng(seed).uniform(0, 2 * np.pi, circuit.n_weights)
    return at(hq.QuantumLayer(circuit, noise=noise, **options), weights)


def ising(n_qubits, n_layers, noise=None, seed=7):
    return seeded(hq.templates.ising_ansatz(n_qubits, n_layers), noise, seed)


def one_qubit(p):
    """Eqs. 25 to 29 of "Effects of noise on the overparametrization of quantum neural networks"."""
    circuit = hq.Circuit(1, 0.9 * np.full((2, 2), 0.5) + 0.1 * np.eye(2) / 2)
    w = circuit.weights(4)
    return seeded(circuit.rz(w[0], 0).rx(w[1], 0).rz(w[2], 0).rx(w[3], 0), hq.Interleaved(hq.BitFlip(p)))


def random_layer(seed):
    """Three qubits in a state of full rank, under noise that is not unital."""
    gamma, p = np.random.default_rng(seed).uniform(0.02, 0.2, 2)
    noise = [hq.AfterLayer(hq.AmplitudeDamping(gamma)), hq.AfterGate(hq.JointDepolarizing(p), "cx")]
    return seeded(hq.templates.hardware_efficient(3, 2, entangler="cx"), noise, seed)


def random_unitary(seed, side):
    return unitary_group.rvs(side, random_state=seed)


def random_state(seed, side, rank=None):
    factor = np.random.default_rng(seed).normal(size=(side, rank or side, 2)) @ [1, 1j]
    return factor @ factor.conj().T / np.linalg.norm(factor) ** 2


def assert_below(lower, upper, strictly=False):
    """In the order of matrices: the difference has no negative eigenvalue."""
    gaps = torch.linalg.eigvalsh(upper - lower)
    assert gaps.min() > -1e-13 * (1 + upper.abs().max())
    assert not strictly or gaps.max() > 1e-3
