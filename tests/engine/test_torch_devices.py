"""Dtypes and devices: on the meta device everywhere, and on CUDA where there is one."""

import copy
import math
from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import hybridqnn as hq
from hybridqnn.circuits.templates import hardware_efficient
from hybridqnn.engine import torch_backend_only
from hybridqnn.engine.dense import choice

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

DAMPING = hq.AfterLayer(hq.AmplitudeDamping(0.01))
CASES = [
    (encoding, measure, noisy)
    for encoding in ("angle", "reupload", "amplitude")
    for measure, noisy in [
        (None, True),
        (["X0 Y1", hq.Projector("+0", [2, 3])], False),
        ([hq.Probabilities([2, 0], log=True), hq.Hermitian(torch.eye(16).flip(0), range(4))], True),
        (hq.State([1, 0]), True),
    ]
]


def make(encoding, measure, noisy, n=6):
    torch.manual_seed(0)
    circuit = hardware_efficient(n, 3, entangler="cx", topology="ring", encoding=encoding)
    circuit.evolve(circuit.weights(), hq.templates.ising_hamiltonian(4)) if measure else None
    noise = hq.AfterLayer(hq.AmplitudeDamping(0.1, trainable=True)) if noisy else None
    return hq.QuantumLayer(circuit, measure, noise).double(), torch.rand(64, circuit.n_inputs).double()


def step(layer, x):
    values = layer(x.requires_grad_())
    return values, *torch.autograd.grad(values.real.square().sum(), [x, *layer.parameters()])


@pytest.mark.parametrize("case", CASES)
def test_meta_device(case):
    """No value can be read there, so this also shows that a step never waits for the device."""
    layer, x = make(*case)
    expected = step(layer, x)
    found = step(copy.deepcopy(layer).to("meta"), x.detach().to("meta"))
    assert [(t.shape, t.dtype, t.is_meta) for t in found] == [(t.shape, t.dtype, True) for t in expected]


class Operations(TorchDispatchMode):
    """Counts torch's operations, and notes the largest result and those that touch an array on the host."""

    def __init__(self):
        super().__init__()
        self.counts, self.on_host, self.largest = Counter(), set(), 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **(options or {}))
        self.counts[function.overloadpacket.__name__] += 1
        self.largest = max([self.largest, *(t.nbytes for t in tree_leaves(result) if torch.is_tensor(t))])
        if any(torch.is_tensor(t) and t.is_cpu and t.ndim for t in tree_leaves((arguments, result))):
            self.on_host.add(function)
        return result


def warm_step_on_meta(layer, x):
    step(layer := layer.to("meta"), x := x.to("meta"))
    with Operations() as operations:
        step(layer, x)
    return operations


@pytest.mark.parametrize("case", CASES)
def test_a_warm_step_copies_nothing_from_the_host(case):
    assert not warm_step_on_meta(*make(*case)).on_host


def test_one_wire_gates_and_channels_are_fused_away():
    def products(repeats):
        rotations = ["rx", "ry", "rz"] * repeats
        circuit = hardware_efficient(
            6, 3, rotations=rotations, entangler="cx", topology="ring", encoding="reupload"
        )
        layer = hq.QuantumLayer(circuit, noise=hq.AfterGate(hq.AmplitudeDamping(0.1)))
        return warm_step_on_meta(layer, torch.rand(2, 6)).counts["bmm"]

    assert products(1) == products(8) > 0


def calls(circuit):
    noise = hq.AfterGate(hq.AmplitudeDamping(0.1))
    return warm_step_on_meta(hq.QuantumLayer(circuit, noise=noise), torch.rand(1, circuit.n_inputs)).counts


@pytest.mark.parametrize("n", [1, 2, 3])
def test_ten_times_the_gates_on_a_few_wires_add_few_calls(n):
    short, long = (calls(hardware_efficient(n, depth, encoding="reupload")).total() for depth in (30, 300))
    assert long < 1.5 * short


@pytest.mark.parametrize("topology", ["ring", "chain"])
def test_a_step_of_the_state_serves_two_gates_of_a_staircase(topology):
    """Three wires hold two of its two-wire gates. Each product has two more for its gradient."""
    shallow, deep = (
        calls(hardware_efficient(9, depth, entangler="cx", topology=topology, encoding="reupload"))["bmm"]
        for depth in (10, 20)
    )
    assert 0 < (deep - shallow) / 3 <= 10 * (9 if topology == "ring" else 8) / 2


def test_each_samples_matrices_count_against_the_budget():
    """A deep, narrow circuit's matrices take far more room than its states."""
    layer = hq.QuantumLayer(
        hardware_efficient(2, 20, encoding="reupload"), noise=hq.AfterLayer(hq.AmplitudeDamping(0.01))
    )
    saved = []
    with hq.memory_budget(2e6), torch_backend_only():
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.nbytes) or t, lambda t: t):
            values = layer(torch.rand(100, 2))
        with Operations() as operations:
            values.sum().backward()
    assert sum(saved) < 2e6 and 0 < operations.largest < 2e6 / 4


def test_a_shared_matrix_gets_no_gradient_for_each_sample(monkeypatch):
    monkeypatch.setattr(choice, "LIMITS", (256,))
    circuit = hq.Circuit(4).state_input()
    layer = hq.QuantumLayer(circuit.append(hardware_efficient(4, 30, encoding=None)), hq.State(), DAMPING)
    x = torch.empty(2000, 16, 16, dtype=torch.complex64, device="meta", requires_grad=True)
    with Operations() as operations:
        layer.to("meta")(x).real.sum().backward()
    assert operations.largest < 2000 * 256**2  # a quarter of what such a gradient would take


def test_an_input_on_another_device_is_named():
    layer, x = make(*CASES[0])
    with pytest.raises(ValueError, match="on meta, but the layer is on cpu"):
        layer(x.to("meta"))


def test_a_layer_built_in_float64_is_never_rounded_to_float32():
    circuit = hq.Circuit(1)
    circuit.rx(circuit.weights(), 0).channel(hq.Depolarizing(0.1, trainable=True), 0)
    layer = hq.QuantumLayer(
        circuit, hq.TrainableObservable({"Z0": 0.7, "X0": 0.2}), init=[0.3], dtype=torch.float64
    )
    assert layer().item() == pytest.approx(0.7 * 0.9 * math.cos(0.3), abs=1e-15)
    assert all(
        each.is_meta for each in hq.QuantumLayer(circuit, layer.observables.given, device="meta").parameters()
    )
    with pytest.raises(ValueError, match="floating-point type, got torch.int64"):
        hq.QuantumLayer(circuit, dtype=torch.int64)


@needs_cuda
@pytest.mark.parametrize("budget", [None, 40 * 8 * 2 * 4**6])
@pytest.mark.parametrize("case", CASES)
def test_cuda_agrees_with_the_cpu(case, budget):
    layer, x = make(*case)
    expected = step(layer, x)
    with hq.memory_budget(budget):
        found = step(layer.cuda(), x.detach().cuda())
    torch.testing.assert_close(found, expected, atol=1e-10, rtol=1e-10, check_device=False)


@needs_cuda
def test_cuda_qfim():
    layer, x = make(*CASES[0])
    expected = hq.qfim(layer, x[:2])
    torch.testing.assert_close(hq.qfim(layer.cuda(), x[:2].cuda()).cpu(), expected, atol=1e-9, rtol=0)


@needs_cuda
def test_a_warm_cuda_step_does_not_synchronise():
    layer, x = (each.cuda() for each in make(*CASES[4]))
    step(layer, x)
    torch.cuda.set_sync_debug_mode("error")
    try:
        values, *_ = step(layer, x)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert values.isfinite().all()


@needs_cuda
def test_a_step_replays_as_a_cuda_graph():
    layer, x = (each.cuda() for each in make(*CASES[4]))
    expected = step(layer, x)
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(layer), (torch.rand_like(x).requires_grad_(),))
    torch.testing.assert_close(step(graphed, x), expected, atol=1e-10, rtol=1e-10)
