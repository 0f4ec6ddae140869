import math

import pytest
import torch
from torch import nn
from torch.nn import functional

import hybridqnn as hq
from hybridqnn.diagnostics.gradients import random_weights


@pytest.fixture
def layer():
    torch.manual_seed(0)
    circuit = hq.templates.hardware_efficient(3, 2, entangler="cx", encoding="reupload")
    return hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.AmplitudeDamping(0.1))).double()


def rotations(n_qubits, measure, p):
    circuit = hq.templates.hardware_efficient(n_qubits, 1, rotations=["rx"])
    return hq.QuantumLayer(circuit, measure, hq.AtEnd(hq.Depolarizing(p))).double()


@pytest.mark.parametrize(
    ("n_qubits", "measure", "p", "exact"),
    [
        (1, "Z0", 0.3, 0.7**2 / 2),
        (4, "Z0 Z1 Z2 Z3", 0.1, (0.9**2 / 2) ** 4),
        (4, hq.Projector("0000"), 0.0, (3 / 8) ** 3 / 8),
        (2, hq.Probabilities(), 0.0, 3 / 64),
        (2, hq.State(), 0.0, 3 / 64),
    ],
)
def test_closed_forms(n_qubits, measure, p, exact):
    result = hq.gradient_variance(rotations(n_qubits, measure, p), n_samples=20_000)
    assert abs(result.mean - exact) < 4 * result.standard_error < 0.1 * exact


def test_the_standard_error_is_the_spread_between_seeds():
    layer = rotations(3, "Z0 Z1 Z2", 0.0)
    results = [hq.gradient_variance(layer, n_samples=100, seed=seed) for seed in range(300)]
    spread = torch.tensor([each.mean for each in results]).std().item()
    assert sum(each.standard_error for each in results) / 300 == pytest.approx(spread, rel=0.15)


@pytest.mark.parametrize("branching", [False, True])
def test_over_weights_equals_a_loop_through_a_classical_head(layer, branching):
    head, x, labels = nn.Linear(3, 4).double(), torch.rand(5, 3).double(), torch.tensor([0, 3, 1, 1, 2])

    def loss(outputs):
        value = functional.cross_entropy(head(outputs), labels)
        return 2 * value if branching and value.item() > 1.4 else value

    draws = random_weights(layer, 12, seed=3)
    expected = torch.stack([torch.autograd.grad(loss(layer(x, weight=w)), w)[0] for w in draws]).var(0)
    result = hq.gradient_variance(layer, x, loss=loss, n_samples=12, seed=3)
    torch.testing.assert_close(result.per_weight, expected, rtol=1e-10, atol=1e-25)
    assert result.mean == pytest.approx(expected.mean().item())
    assert result.by_layer == pytest.approx(dict(enumerate(expected.view(2, 6).mean(1).tolist())))


@pytest.mark.parametrize("shape", [(6, 3), (6, 2, 3)])
def test_over_samples_equals_a_loop(layer, shape):
    x, targets = torch.rand(2, *shape, dtype=torch.float64)
    losses = [functional.mse_loss(layer(row), target) for row, target in zip(x, targets, strict=True)]
    expected = torch.stack([torch.autograd.grad(loss, layer.weight)[0] for loss in losses]).var(0)
    result = hq.sample_gradient_variance(layer, x, targets, loss=functional.mse_loss)
    torch.testing.assert_close(result.per_weight, expected, rtol=1e-10, atol=1e-25)


def test_one_call_that_leaves_no_trace(layer):
    calls, x = [], torch.rand(4, 3)
    layer.register_call_hook(lambda *_: calls.append(1))
    state, weight = torch.get_rng_state(), layer.weight.detach().clone()
    hq.gradient_variance(layer, x)
    assert len(calls) == 1
    assert layer.weight.grad is None and torch.equal(layer.weight, weight)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("variance", [hq.gradient_variance, hq.sample_gradient_variance])
def test_inference_mode_frozen_weights_and_numpy(layer, variance):
    x = torch.rand(4, 3, dtype=torch.float64)
    expected = variance(layer, x).mean
    layer.requires_grad_(False)
    with torch.inference_mode():
        assert variance(layer, x.clone()).mean == variance(layer, x.numpy()).mean == expected > 0


def test_tiny_variances_do_not_underflow_in_float32():
    circuit = hq.templates.hardware_efficient(1, 80, rotations=["rx"])
    layer = hq.QuantumLayer(circuit, noise=hq.AfterLayer(hq.Depolarizing(0.5)))
    assert math.log2(hq.gradient_variance(layer).mean) == pytest.approx(-161, abs=0.3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda layer: hq.gradient_variance(layer, torch.rand(3), n_samples=1),
            "n_samples .* at least 2, got 1",
        ),
        (lambda layer: hq.gradient_variance(layer, torch.rand(2, 5)), r"\(\.\.\., 3\), got \(2, 5\)"),
        (lambda layer: hq.gradient_variance(layer, torch.rand(3), loss=torch.detach), "no gradient"),
        (lambda layer: hq.gradient_variance(hq.QuantumLayer(hq.Circuit(1).h(0))), "has none"),
        (
            lambda layer: hq.sample_gradient_variance(layer, torch.rand(1, 3)),
            r"at least 2 inputs, got \(1, 3\)",
        ),
        (lambda layer: hq.sample_gradient_variance(layer, torch.rand(2, 3), torch.rand(3)), "3 targets"),
    ],
)
def test_bad_arguments(layer, call, message):
    with pytest.raises(ValueError, match=message):
        call(layer)
