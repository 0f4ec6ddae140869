"""Lie algebras against known dimensions and a closure of dense matrices."""

import math

import numpy as np
import pytest
from models import random_state, random_unitary, seeded
from scipy.linalg import orth

import hybridqnn as hq
from hybridqnn import PauliSum, lie_algebra_dimension
from hybridqnn.circuits.templates import hardware_efficient, ising_ansatz, ising_generators


def dense_basis(matrices):
    side, size = len(matrices[0]), 0
    basis = np.array([each - np.trace(each) * np.eye(side) / side for each in matrices])
    while len(basis := orth(basis.reshape(len(basis), -1).T, 1e-9).T.reshape(-1, side, side)) > size:
        size = len(basis)
        basis = np.concatenate([basis, *(each @ basis - basis @ each for each in matrices)])
    return basis


def dense_sector_dimension(matrices, ket):
    """On the smallest invariant subspace that holds the ket."""
    space = ket[:, None]
    for _ in ket:
        space = orth(np.hstack([space, *(each @ space for each in matrices)]), 1e-9)
    return (
        0 if space.shape[1] == 1 else len(dense_basis([space.conj().T @ each @ space for each in matrices]))
    )


def final_ket(circuit):
    return np.linalg.eigh(hq.QuantumLayer(circuit).double().density_matrix().numpy(force=True))[1][:, -1]


def on_each(letter, n):
    return PauliSum({f"{letter}{wire}": 1.0 for wire in range(n)})


@pytest.mark.parametrize("n", [4, 6, 10, 24])
def test_the_ising_ring(n):
    assert (
        lie_algebra_dimension(ising_generators(n)) == lie_algebra_dimension(ising_ansatz(n, 3)) == 3 * n - 1
    )
    assert lie_algebra_dimension(ising_ansatz(n, 3), sector=True) == 3 * n // 2


@pytest.mark.parametrize(
    "state", ["++++", np.full(16, 0.25), np.full((16, 16), 1 / 16)], ids=["label", "ket", "ρ"]
)
def test_a_sector_in_each_form(state):
    assert lie_algebra_dimension(ising_generators(4), sector=state) == 6


def test_known_families():
    pairs = PauliSum({f"Z{i} Z{j}": 1.0 for i in range(5) for j in range(i)})
    symmetric = [on_each("X", 5), on_each("Y", 5), pairs]
    assert lie_algebra_dimension(symmetric) == math.comb(8, 3) - 2
    assert lie_algebra_dimension(symmetric, sector="00000") == 6**2 - 1  # the symmetric states
    assert lie_algebra_dimension(ising_generators(12, periodic=False)) == 12**2
    free_fermions = [f"X{i}" for i in range(70)] + [f"Z{i} Z{i + 1}" for i in range(69)]
    assert lie_algebra_dimension(free_fermions) == 70 * 139
    assert lie_algebra_dimension(["X0", "Z0"], sector=np.diag([0.6, 0.4])) == 3
    assert lie_algebra_dimension(["X0", "Z0"], sector=np.eye(2) / 2) == 0
    assert [lie_algebra_dimension(each) for each in ([], ["I"], "X5", ["X999999999", "Z999999999"])] == [
        0,
        0,
        1,
        3,
    ]


@pytest.mark.parametrize("seed", range(30))
def test_random_sums_against_dense_matrices(seed):
    rng = np.random.default_rng(seed)

    def term():
        return " ".join(f"{letter}{wire}" for wire, letter in enumerate(rng.choice(list("IXYZ"), 3)))

    sums = [
        PauliSum({term(): rng.choice([1, -1, 0.37]) for _ in range(rng.integers(1, 4))}) for _ in range(3)
    ]
    matrices, label = [each.matrix(range(3)) for each in sums], "".join(rng.choice(list("01+-rl"), 3))
    ket = final_ket(hq.Circuit(3, label))
    assert lie_algebra_dimension(sums) == len(dense_basis(matrices))
    for state in (label, ket):
        assert lie_algebra_dimension(sums, sector=state) == dense_sector_dimension(matrices, ket)


@pytest.mark.parametrize(
    "fixed",
    [
        lambda c: c.cz(0, 1).h(2),
        lambda c: c.t(0).cx(2, 0),
        lambda c: c.rzx(0.3, 2, 0).rx(math.pi / 2, 1),
        lambda c: c.ccx(2, 0, 1),
        lambda c: c.evolve(0.4, PauliSum({"X0": 1, "Z0 Z2": 0.5})),
        lambda c: c.unitary(random_unitary(0, 4), [2, 0]),
    ],
)
def test_fixed_gates_conjugate_the_generators(fixed):
    circuit = hq.Circuit(3)
    w = circuit.weights(3)
    fixed(fixed(circuit.ry(w[0], 0)).rzz(w[1], 0, 1)).rx(w[2], 2)
    entangled = fixed(hq.Circuit(6, np.eye(8).ravel() / math.sqrt(8)))  # its ket is the gate's matrix
    gate = final_ket(entangled).reshape(8, 8) * math.sqrt(8)
    first, second, third = (PauliSum(text).matrix(range(3)) for text in ("Y0", "Z0 Z1", "X2"))
    seen = [first, gate.conj().T @ second @ gate, (gate @ gate).conj().T @ third @ gate @ gate]
    assert lie_algebra_dimension(circuit) == len(dense_basis(seen))
    assert lie_algebra_dimension(circuit, sector=True) == dense_sector_dimension(seen, np.eye(8)[0])


@pytest.mark.parametrize("n", [2, 3, 6])
def test_rotations_with_a_fixed_entangler_are_universal(n):
    assert lie_algebra_dimension(hardware_efficient(n, 1)) == 3 * n  # the only CZs come last
    assert lie_algebra_dimension(seeded(hardware_efficient(n, 2))) == 4**n - 1
    assert lie_algebra_dimension(hardware_efficient(n, 2), sector=True) == 4**n - 1


def test_a_common_change_of_basis_changes_nothing():
    circuit = hq.Circuit(4)
    for wire in range(4):
        circuit.u(0.3, 0.5 * wire, 0.7, wire)
    assert lie_algebra_dimension(circuit.append(ising_ansatz(4, 2))) == 11


def test_gates_that_share_a_weight_are_one_generator_if_they_commute():
    circuit = hq.Circuit(6, "+" * 6)
    for coupling, field in circuit.weights(3, 2):
        for wire in range(6):
            circuit.cx(wire, (wire + 1) % 6).rz(2 * coupling, (wire + 1) % 6).cx(wire, (wire + 1) % 6)
        for wire in range(6):
            circuit.rx(field + field + math.pi, wire)
    assert (lie_algebra_dimension(circuit), lie_algebra_dimension(circuit, sector=True)) == (17, 9)
    circuit = hq.Circuit(1)
    w = circuit.weights()
    assert lie_algebra_dimension(circuit.rx(w, 0).rz(w, 0)) == 3


def test_data_gates_count_only_between_trainable_ones():
    assert lie_algebra_dimension(ising_ansatz(4, 3, "angle")) == 11
    circuit = hq.Circuit(2)
    x, w = circuit.inputs(2), circuit.weights(3)
    circuit.ry(x[0], 0).rx(w[0], 0).ry(x[1], 1).rx(w[1], 1).rz(x[0], 0)
    assert lie_algebra_dimension(circuit) == 2
    assert lie_algebra_dimension(circuit.rx(w[2], 0)) == 4


@pytest.mark.parametrize("seed", range(12))
def test_it_bounds_the_rank_on_random_circuits(seed):
    rng, circuit = np.random.default_rng(seed), hq.Circuit(3, random_state(seed, 8, 1 + seed % 2))
    x, w = circuit.inputs(1), circuit.weights(12)
    for weight in w:
        a, b, _ = rng.permutation(3)
        gates = [("rz", weight, a), ("rzz", weight * x[0], a, b), ("cx", a, b), ("crz", w[0] - weight, a, b)]
        gates += [("rx", weight + 0.3, 0), ("swap", 1, 2), ("rz", x[0], a)]
        for choice in rng.choice(
            7, 2, p=[0.3, 0.2, 0.05 * (seed % 3), 0.1, 0.2 - 0.05 * (seed % 3), 0.1, 0.1]
        ):
            getattr(circuit, gates[choice][0])(*gates[choice][1:])
    assert hq.capacity_d1(seeded(circuit), [0.8]) <= lie_algebra_dimension(circuit)


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (hardware_efficient(30, 4), {}, "more than max_dimension=20000"),
        (ising_generators(6), {"max_dimension": 16}, "more than max_dimension=16"),
        (seeded(ising_ansatz(2, 1), hq.AtEnd(hq.BitFlip(0.1))), {}, r"undefined, since BitFlip\(0.1\)"),
        (ising_ansatz(2, 1).reset(0), {}, "undefined, since reset"),
        (ising_ansatz(2, 1, "angle"), {"sector": True}, "depends on its input"),
        (ising_ansatz(2, 1, "amplitude"), {"sector": True}, "depends on its input"),
        (ising_generators(3), {"sector": True}, "sector must be a label"),
        (ising_generators(3), {"sector": "++"}, "state of 3 wires, got one of 2"),
        (ising_generators(3), {"sector": 3}, "sector must have shape"),
        (["XX"], {}, "not a Pauli string"),
        ([on_each("X", 2), on_each("X", 2) + 1e-6 * PauliSum("Z0 Z1")], {}, "cannot tell from rounding"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_has_no_answer_says_why(given, options, message):
    with pytest.raises(ValueError, match=message):
        lie_algebra_dimension(given, **options)


def test_trainable_amplitudes_have_no_algebra():
    circuit = hq.Circuit(2)
    circuit.amplitude_encode(circuit.weights(4)).rx(circuit.weights(), 0)  # of rank 4, with one generator
    with pytest.raises(ValueError, match="amplitude_encode"):
        lie_algebra_dimension(circuit)
