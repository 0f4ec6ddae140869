"""Every plan, lane layout, thread count and memory budget gives the same numbers."""

import math
import random
from concurrent.futures import Future
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from scipy.stats import unitary_group
from torch import nn

import hybridqnn as hq
from hybridqnn.circuits.templates import hardware_efficient, ising_ansatz
from hybridqnn.engine import schedule, simulation, torch_backend_only
from hybridqnn.engine.cpu import launch, threads, tiling
from hybridqnn.engine.dense import choice
from hybridqnn.engine.plans import Backward, ConeByCone, Forward, InPieces, StateVector
from hybridqnn.engine.simulation import Simulation

DAMPING = hq.AfterLayer(hq.AmplitudeDamping(0.1))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def ring(n, layers=3, encoding="reupload"):
    return hardware_efficient(n, layers, entangler="cx", topology="ring", encoding=encoding)


def step(layer, batch):
    """Values and gradients, on a fresh copy so that nothing planned before is reused."""
    layer = layer.with_noise(layer.noise)
    x = torch.rand(batch, *layer.input_shape, dtype=torch.float64, generator=torch.Generator().manual_seed(1))
    values = layer(x.requires_grad_())
    cotangent = torch.arange(values.numel()).cos().view_as(values)
    return values, *torch.autograd.grad((values * cotangent).sum(), (x, layer.weight))


def assert_same(first, second):
    assert all(tensor.abs().max() > 1e-4 for tensor in first)
    torch.testing.assert_close(first, second, atol=1e-12, rtol=0)


@pytest.fixture
def chosen(monkeypatch):
    """The kinds of plan that were chosen."""
    kinds, choose = [], Simulation.choose

    def recorded(*arguments):
        kinds.append(type(plan := choose(*arguments)))
        return plan

    monkeypatch.setattr(Simulation, "choose", recorded)
    return kinds


def grid(side):
    """Two layers of CZ on a square lattice, in four rounds: each cone is small, but no narrow front exists."""
    circuit = hq.Circuit(side * side)
    x = circuit.inputs(side * side)
    for layer in circuit.weights(2, side * side):
        for wire, angle in enumerate(layer):
            circuit.ry(x[wire], wire).rx(angle, wire)
        for wire in range(side * side):
            for other in (wire + 1,) * (wire % side < side - 1) + (wire + side,) * (
                wire + side < side * side
            ):
                circuit.cz(wire, other)
        circuit.end_layer()
    return circuit


def with_wide_steps(circuit, angle=None):
    """Then an evolution, a channel and a unitary that are too wide for ops, with gates between them."""
    first, second, third = unitary_group.rvs(16, size=3, random_state=0)
    hamiltonian = hq.templates.ising_hamiltonian(4) + hq.PauliSum({"Y1 Z4": 0.7})
    circuit.evolve(circuit.weights() if angle is None else angle, hamiltonian).rx(circuit.weights(), 3)
    circuit.channel(hq.Kraus([0.8 * first, 0.6 * second]), [4, 0, 2, 1]).cx(3, 1)
    return circuit.unitary(third, [1, 3, 2, 0])


@pytest.mark.parametrize(
    ("kind", "circuit", "noise", "batch"),
    [
        (Backward, with_wide_steps(ring(5, encoding="angle")), DAMPING, 200),
        (Backward, with_wide_steps(ring(5, encoding="amplitude")), None, 200),
        (Forward, with_wide_steps(late := ring(5, encoding="angle"), late.inputs(1)[0]), DAMPING, 200),
        (
            Forward,
            (late := with_wide_steps(ring(5, encoding="angle"))).ry(late.inputs(1)[0], 1),
            DAMPING,
            200,
        ),
        (Backward, ring(6, encoding="angle"), DAMPING, 200),
        (Backward, ring(5, encoding="amplitude"), DAMPING, 200),
        (Backward, ring(5, encoding="amplitude"), DAMPING, 12),
        (StateVector, ring(8), None, 3),
    ],
)
def test_each_plan_agrees_with_the_forward_one(kind, circuit, noise, batch, chosen, monkeypatch):
    measure = ["Z0", "X1 Y3", hq.PauliSum({"Z0 Z4": 0.3, "X2": -1, "I": 2}), hq.Projector("+l0", [3, 0, 1])]
    layer = hq.QuantumLayer(circuit, measure, noise).double()
    planned = step(layer, batch)
    monkeypatch.setattr(simulation, "_WORTH_A_CHOICE", math.inf)
    assert_same(planned, step(layer, batch))
    assert chosen == [kind, Forward]


@pytest.mark.parametrize(("kind", "noise"), [(Backward, DAMPING), (StateVector, hq.AtEnd(hq.BitFlip(0)))])
def test_dense_observables_share_one_plan(kind, noise, chosen, monkeypatch):
    kets = nn.functional.normalize(torch.randn(3, 32, dtype=torch.complex128))
    wires = [5, 0, 2, 3, 1]
    measure = [*(hq.Projector(ket, wires) for ket in kets), hq.Hermitian(kets.T @ kets.conj(), wires)]
    layer = hq.QuantumLayer(ring(6, encoding="angle"), measure, noise).double()
    planned = step(layer, 200)
    assert_same([planned[0][:, :3].sum(1)], [planned[0][:, 3]])
    monkeypatch.setattr(simulation, "_WORTH_A_CHOICE", math.inf)
    assert_same(planned, step(layer, 200))
    assert chosen == [kind, Forward]


def test_a_lattice_of_144_qubits_runs_cone_by_cone(chosen):
    layer = hq.QuantumLayer(grid(12), ["Z0", {f"Z{wire}": 1 for wire in range(144)}], DAMPING).double()
    x = torch.rand(2, 144, dtype=torch.float64)
    values = layer(x)
    assert chosen == [ConeByCone]
    # The last CZs commute with Z, so the corner sees itself and its two neighbours, as on a 2×2 lattice.
    corner = [0, 1, 12, 13]
    small = hq.QuantumLayer(grid(2), "Z0", DAMPING).double()
    expected = small(x[:, corner], weight=layer.weight.view(2, 144)[:, corner].flatten())
    assert_same([values[:, :1]], [expected])


@pytest.mark.parametrize("noise", [DAMPING, hq.AfterLayer(hq.JointDepolarizing(0.1))])
def test_a_chain_of_50_qubits_equals_its_windows(noise):
    layer = hq.QuantumLayer(hardware_efficient(50, 2, encoding="reupload"), noise=noise).double()
    window = hq.QuantumLayer(hardware_efficient(5, 2, encoding="reupload"), noise=noise).double()
    x = torch.rand(3, 50, dtype=torch.float64)
    values = layer(x)
    for first in (0, 17, 45):
        weight = layer.weight.view(2, 50, 2)[:, first : first + 5].flatten()
        populations = window.density_matrix(x[:, first : first + 5], weight=weight).diagonal(0, 1, 2).real
        expected = populations.view(3, 4, 2, 4).sum((1, 3)) @ torch.tensor([1.0, -1.0]).double()
        pairs = values[:, first + 2], expected
        assert_same(
            *((each, *torch.autograd.grad(each.sum(), layer.weight, retain_graph=True)) for each in pairs)
        )


def test_fused_equals_unfused(monkeypatch):
    layer = hq.QuantumLayer(ring(4), noise=[hq.AfterGate(hq.JointDepolarizing(0.1), "cx"), DAMPING]).double()
    fused = step(layer, 3)
    monkeypatch.setattr("hybridqnn.engine.cones.fuse", lambda ops, *_: ops)
    assert_same(fused, step(layer, 3))


@pytest.mark.parametrize("batch", [1, 3, 21])
@pytest.mark.parametrize("n_threads", [2, 3])
@pytest.mark.parametrize("tile", [64, 256])
def test_small_tiles_on_several_threads(batch, n_threads, tile, monkeypatch):
    layer = hq.QuantumLayer(ring(6), noise=DAMPING).double()
    with torch_backend_only():
        expected = (*step(layer, batch), hq.qfim(layer, torch.ones(6)))
    monkeypatch.setattr(tiling, "TILE", tile)
    monkeypatch.setattr(launch, "THREADED_CALL", 0)
    if batch < 4:  # so that the state is large enough for threads to share it
        monkeypatch.setattr(launch, "TILE", tile)
    monkeypatch.setattr(torch, "get_num_threads", lambda: n_threads)
    assert_same(expected, (*step(layer, batch), hq.qfim(layer.with_noise(DAMPING), torch.ones(6))))


@pytest.mark.parametrize("batch", [1, 2])
def test_threads_repeat_bit_for_bit_whichever_of_them_comes(batch, monkeypatch):
    """Four threads on fewer cores wait in vain at times. With a pool that is busy, none comes at all."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    layer = hq.QuantumLayer(ring(9, layers=4), noise=DAMPING).double()
    first, *again = (step(layer, batch) for _ in range(4))
    monkeypatch.setattr(threads._pool, "submit", Mock(side_effect=lambda *_: Future()))
    again.append(step(layer, batch))
    assert threads._pool.submit.called
    torch.testing.assert_close(again, [first] * 4, atol=0, rtol=0)


@pytest.mark.parametrize(
    ("backend", "states"),
    [(nullcontext, 3), (nullcontext, 5), (torch_backend_only, 7), (torch_backend_only, 40)],
)
def test_a_tight_budget_changes_nothing(backend, states):
    layer = hq.QuantumLayer(ring(7, layers=8), noise=hq.AfterLayer(hq.AmplitudeDamping(0.01))).double()
    expected = step(layer, 3)
    with hq.memory_budget(states * 8.1 * 4**7), backend():  # the kernels pad a state by up to 2%
        assert_same(expected, step(layer, 3))


@pytest.mark.parametrize("encoding", ["angle", "reupload"])
@pytest.mark.parametrize("noise", [None, DAMPING])
def test_wide_matrices_under_a_tight_budget_change_nothing(encoding, noise, monkeypatch):
    layer = hq.QuantumLayer(ring(7, layers=8, encoding=encoding), noise=noise).double()
    expected = step(layer, 3)
    monkeypatch.setattr(choice, "LIMITS", (64,))
    with hq.memory_budget(9 * 8 * (4**7 if noise else 2**11)), torch_backend_only():
        assert_same(expected, step(layer, 3))


@pytest.mark.parametrize("encoding", ["angle", "reupload"])
def test_long_runs_fused_anew_for_torch_change_nothing(encoding):
    circuit = hardware_efficient(5, 2, rotations=["rx", "ry", "rz"] * 12, topology="ring", encoding=encoding)
    layer = hq.QuantumLayer(circuit, noise=DAMPING).double()
    expected = step(layer, 200)
    with torch_backend_only():
        assert_same(expected, step(layer, 200))


def test_what_cannot_fit_is_refused_with_its_size():
    layer = hq.QuantumLayer(ring(7), noise=DAMPING).double()
    with hq.memory_budget(200_000), pytest.raises(MemoryError, match="129 KiB each.*budget is 195 KiB"):
        step(layer, 1)
    with pytest.raises(MemoryError, match="needs .*iB of memory"):
        hq.QuantumLayer(ring(22, encoding=None), noise=DAMPING)()
    with pytest.raises(MemoryError, match="needs 2\\^\\d+ bytes"):
        hq.QuantumLayer(ring(60, encoding=None), noise=DAMPING).density_matrix()
    with pytest.raises(ValueError, match="got -1"):
        hq.memory_budget(-1)


@pytest.mark.parametrize("n_slots", [3, 4, 7, 70])
def test_the_backward_schedule_reads_what_it_should(n_slots):
    for n_steps in range(1, 70):
        in_place = random.Random(n_steps).choices([False, True], k=n_steps)
        slots, retreated = {schedule.SOURCE: 0, schedule.TARGET: f"adjoint {n_steps}"}, []
        moves = schedule.backward_moves(in_place, n_slots)
        for kind, index, state, second, third in moves:
            assert slots[state] == index and max(state, second, third) < n_slots
            if kind == schedule.ADVANCE:
                assert second != state or in_place[index]
                slots[second] = index + 1
            else:
                assert slots[second] == f"adjoint {index + 1}"
                assert third != state and (third != second or in_place[index])
                slots[third] = f"adjoint {index}"
                retreated.append(index)
        assert retreated == list(reversed(range(n_steps)))
        assert n_slots < n_steps or len(moves) == 2 * n_steps - 1


@pytest.mark.parametrize(
    ("channel", "wires", "n_blocks"),
    [
        (hq.Depolarizing(0.02), None, 2),
        (hq.BitFlip(0.02), [6, 0, 2, 3, 4, 5], 2),
        (hq.AmplitudeDamping(0.02), None, 1),
    ],
)
def test_the_qfim_in_symmetry_blocks_equals_the_whole(channel, wires, n_blocks, monkeypatch):
    layer = hq.QuantumLayer(ising_ansatz(7, 3), noise=hq.Interleaved(channel))
    weight = torch.rand(2, 6)
    assert layer.derivatives(wires).in_blocks.n_blocks == n_blocks
    blocked = hq.qfim(layer, weight=weight, wires=wires)
    monkeypatch.setattr(simulation, "_WORTH_BLOCKS", 99)
    whole = hq.qfim(layer.with_noise(layer.noise), weight=weight, wires=wires)
    torch.testing.assert_close(blocked, whole, atol=1e-10, rtol=0)


def test_a_thousand_layers_in_float32_stay_physical():
    layer = hq.QuantumLayer(ring(3, 1000, None), noise=hq.AfterLayer(hq.AmplitudeDamping(1e-4)))
    rho = layer.density_matrix().detach().numpy()
    assert rho.dtype == np.complex64
    assert abs(np.trace(rho) - 1) < 1e-6 and np.abs(rho - rho.conj().T).max() < 1e-7
    assert np.linalg.eigvalsh(rho).min() > 0
    np.testing.assert_allclose(rho, layer.double().density_matrix().detach(), atol=1e-5)


def test_merged_global_depolarizing_equals_each_slot(monkeypatch):
    circuit = (
        ring(4).channel(hq.AmplitudeDamping(0.3), 1).cz(0, 1).channel(hq.JointDepolarizing(0.2), [3, 1, 0])
    )
    layer = hq.QuantumLayer(circuit.h(1).cx(2, 3), noise=hq.Interleaved(hq.JointDepolarizing(0.01))).double()
    merged = step(layer, 3)
    monkeypatch.setattr("hybridqnn.engine.wide._merge_depolarizers", iter)
    assert_same(merged, step(layer, 3))


@pytest.mark.parametrize("noise", [None, DAMPING])
def test_states_held_by_torch_are_taken_in_pieces(noise, chosen):
    circuit = ring(6, encoding="amplitude")
    circuit.evolve(circuit.weights() * circuit.inputs(1)[0], hq.templates.ising_hamiltonian(4))
    layer = hq.QuantumLayer(circuit, noise=noise).double()
    expected = step(layer, 21)
    with hq.memory_budget(2e6 if noise else 1e5):
        assert_same(expected, step(layer, 21))
    assert chosen == [Forward if noise else StateVector, InPieces]


@pytest.mark.parametrize("n", [3, 7])
def test_states_left_by_a_forward_pass_serve_only_its_own_backward_pass(n):
    layer = hq.QuantumLayer(ring(n, encoding=None), noise=DAMPING).double()
    weights = torch.rand(2, len(layer.weight), dtype=torch.float64, requires_grad=True)
    (expected,) = torch.autograd.grad(layer(weight=weights).sum(), weights)
    costs = [layer(weight=row).sum() for row in weights]
    for k in (1, 1, 0):  # directly after its forward pass, again, and after another's
        assert_same([torch.autograd.grad(costs[k], weights, retain_graph=True)[0][k]], [expected[k]])
    cost = layer(weight=weights[0]).sum()
    with hq.memory_budget(3 * 8.1 * 4**7):  # another budget is another layout of the workspace
        assert_same([torch.autograd.grad(cost, weights)[0][0]], [expected[0]])


def test_the_qfim_of_wires_that_no_input_reaches_is_repeated_for_each_sample():
    circuit = hq.Circuit(2)
    circuit.rx(circuit.weights(), 0).ry(circuit.inputs(1)[0], 1)
    layer = hq.QuantumLayer(circuit, noise=hq.AtEnd(hq.Depolarizing(0.1)))
    with torch_backend_only():
        assert_same([hq.qfim(layer, torch.rand(3, 1), wires=[0])], [torch.full((3, 1, 1), 0.81, dtype=float)])
