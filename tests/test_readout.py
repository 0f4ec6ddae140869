"""Readout error, against closed forms and a device worked out on the dense matrix."""

from functools import reduce

import numpy as np
import pytest
import torch

import hybridqnn as hq
from hybridqnn import Readout

UP, DOWN = {0: 0.02, 1: 0.1, 2: 0.0, 3: 0.07}, {0: 0.15, 1: 0.03, 2: 0.0, 3: 0.2}
DAMPING = hq.AtEnd(hq.AmplitudeDamping(0.1))
X, Y, Z = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
H = (X + Z) / np.sqrt(2)
TURNS = {"X": H, "Y": H @ np.diag([1, -1j]), "Z": np.eye(2)}


def layer_of(measure, noise, n=4):
    torch.manual_seed(0)
    circuit = hq.templates.hardware_efficient(n, 2, encoding="angle")
    return hq.QuantumLayer(circuit, measure, noise).double()


def inputs(rows=3, n=4):
    return torch.rand(rows, n, dtype=torch.float64, generator=torch.Generator().manual_seed(1))


def device(layer, x, wires, turn):
    """The distribution of what is read on `wires` after the unitary `turn`."""
    turn = torch.tensor(turn, dtype=torch.complex128)
    true = (turn @ layer.density_matrix(x, wires=wires) @ turn.mH).diagonal(0, -2, -1).real
    confusion = reduce(np.kron, [np.array([[1 - UP[w], DOWN[w]], [UP[w], 1 - DOWN[w]]]) for w in wires])
    return true @ torch.tensor(confusion).T


def product(letters):
    return reduce(np.kron, [TURNS[letter] for letter in letters])


def parity(n):
    return reduce(np.kron, [np.array([1.0, -1.0])] * n)


def random_unitary(side):
    return np.linalg.qr(np.random.default_rng(0).normal(size=(side, side, 2)) @ [1, 1j])[0]


def in_basis(values, wires):
    turn = random_unitary(len(values))
    return hq.Hermitian(turn.conj().T @ np.diag(values) @ turn, wires), wires, turn, np.array(values)


CASES = {
    "Z": ("Z1", [1], product("Z"), parity(1)),
    "string": ("X0 Y1 Z3", [0, 1, 3], product("XYZ"), parity(3)),
    "label": (hq.Projector("-r1", [3, 0, 1]), [3, 0, 1], product("XYZ"), np.eye(8)[0b101]),
    "product ket": (hq.Projector(np.kron([0, 1], H[1]), [1, 0]), [1, 0], product("ZX"), np.eye(4)[3]),
    "probabilities": (hq.Probabilities([3, 0, 2]), [3, 0, 2], product("ZZZ"), np.eye(8)),
    "Pauli matrix": (hq.Hermitian(-np.kron(Y, X), [3, 1]), [3, 1], product("YX"), -parity(2)),
    "idle wire": (hq.Hermitian(np.kron(np.eye(2), X), [0, 1]), [1], product("X"), parity(1)),
    "diagonal": (hq.Hermitian(np.diag(np.sin(range(16))), range(4)), range(4), np.eye(16), np.sin(range(16))),
    "eigenbasis": in_basis([3.0, 1.0, -0.5, -2.0], [1, 3]),
    "wide eigenbasis": in_basis(np.linspace(1, -1, 16), [2, 1, 3, 0]),
}


@pytest.mark.parametrize("noise", [[], [DAMPING]], ids=["pure", "mixed"])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_are_those_of_a_device(case, noise):
    measure, wires, turn, values = CASES[case]
    layer, x = layer_of(measure, [*noise, Readout(UP, DOWN)]), inputs().requires_grad_()
    actual, expected = layer(x), (device(layer, x, wires, turn) @ torch.tensor(values)).reshape(3, -1)
    torch.testing.assert_close(actual, expected, atol=1e-12, rtol=0)
    gradients = (torch.autograd.grad(each.square().sum(), [x, layer.weight]) for each in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-12, rtol=0)


def test_a_list_of_measurements_is_each_of_them():
    measures, noise, x = [case[0] for case in CASES.values()], Readout(UP, DOWN), inputs()
    apart = torch.cat([layer_of(each, noise)(x) for each in measures], 1)
    torch.testing.assert_close(layer_of(measures, noise)(x), apart)


@pytest.mark.parametrize(
    "label, pauli, mean", [("0", "Z0", 0.8), ("1", "Z0", -0.4), ("+", "X0", 0.8), ("l", "Y0", -0.4)]
)
def test_bits_are_confused_after_the_change_of_basis(label, pauli, mean):
    layer = hq.QuantumLayer(hq.Circuit(1, label), hq.PauliSum({pauli: 1, "I": 2}), Readout(0.1, 0.3))
    assert layer().item() == pytest.approx(mean + 2)


def test_an_entangled_ket_is_turned_to_zeros():
    bell = hq.Circuit(2).h(0).cx(0, 1)
    layer = hq.QuantumLayer(bell, hq.Projector(np.array([1, 0, 0, 1]) / np.sqrt(2)), Readout(0.1, 0.3))
    assert layer().item() == pytest.approx(0.9**2)


def test_the_logarithm_comes_last_and_small_probabilities_keep_their_digits():
    layer = hq.QuantumLayer(hq.Circuit(7).x(6), hq.Probabilities(log=True), Readout(0.01, 0.2))
    assert layer()[[1, 0, 127]].tolist() == pytest.approx(np.log([0.99**6 * 0.8, 0.99**6 * 0.2, 1e-12 * 0.8]))


def test_rules_apply_in_order():
    circuit, raising, lowering = hq.Circuit(1), Readout(1, 0), Readout(0, 0.25)
    assert hq.QuantumLayer(circuit, noise=[raising, lowering])().item() == pytest.approx(-0.5)
    assert hq.QuantumLayer(circuit, noise=[lowering, raising])().item() == pytest.approx(-1)


def test_states_and_the_qfim_do_not_see_it_and_noiseless_drops_it():
    layer, x = layer_of(None, Readout(0.1, 0.2)), inputs()
    plain = layer_of(None, None)
    assert not torch.allclose(layer(x), plain(x))
    torch.testing.assert_close(layer.noiseless()(x), plain(x))
    torch.testing.assert_close(layer.density_matrix(x), plain.density_matrix(x))
    torch.testing.assert_close(layer_of(hq.State(), Readout({0: 0.1}, 0.2))(x), plain.density_matrix(x))
    torch.testing.assert_close(hq.qfim(layer, x), hq.qfim(plain, x))


def test_light_cones_survive_it():
    noise, x = hq.AfterLayer(hq.Depolarizing(0.01)), inputs(n=40)
    true = layer_of(None, noise, n=40)(x)
    torch.testing.assert_close(layer_of(None, [noise, Readout(0.1, 0.3)], n=40)(x), 0.2 + 0.6 * true)


def test_a_later_change_to_the_dict_changes_nothing():
    rule = Readout(rates := {0: 0.1}, 0.0)
    rates[0] = rule.p1_given_0[0] = 0.5
    assert rule == Readout({0: 0.1}, 0.0)


@pytest.mark.parametrize(
    "rates, complaint",
    [
        ((-0.1, 0), "p1_given_0 must be between 0 and 1, got -0.1"),
        ((0, {0: 1.1}), "p0_given_1 must be between 0 and 1, got 1.1"),
        ((float("nan"), 0), "got nan"),
        (([0.1, 0.2], 0), "must be a number, or a dict"),
        (({0: 0.1}, 0), "no rate for wire 1"),
        (({0: 0.1, 1: 0.1, 2: 0.1}, 0), "wire 2 is not in the circuit"),
    ],
)
def test_bad_rates_are_named_at_construction(rates, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        hq.QuantumLayer(hq.Circuit(2), noise=Readout(*rates))


def test_a_ket_too_wide_for_a_basis_is_refused():
    with pytest.raises(ValueError, match="at most 10 wires, got 11"):
        hq.QuantumLayer(hq.Circuit(11), hq.Projector(np.eye(1, 2**11)[0]), Readout(0.1, 0.1))
