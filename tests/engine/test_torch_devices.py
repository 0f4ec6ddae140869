"""Device handling: on the meta device everywhere, and on CUDA where there is one."""

import copy

import pytest
import torch

import hybridqnn as hq
from hybridqnn.circuits.templates import hardware_efficient

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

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


def test_an_input_on_another_device_is_named():
    layer, x = make(*CASES[0])
    with pytest.raises(ValueError, match="on meta, but the layer is on cpu"):
        layer(x.to("meta"))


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
