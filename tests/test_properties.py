"""What must hold for every circuit, tried on seeded random ones."""

import pytest
import torch
from random_circuits import DATA, as_argument, build_layer, draw, random_case


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-13), (torch.float32, 1e-5)])
@pytest.mark.parametrize("seed", range(15))
def test_the_state_has_trace_one_and_is_hermitian_and_positive(seed, dtype, tolerance):
    case = random_case(1100 + seed, 2 + seed % 4, data=DATA[seed % 5])
    samples, weights = draw(case)
    rho = build_layer(case, dtype).density_matrix(as_argument(case, samples), weight=weights[:, None])
    assert (rho.diagonal(0, -2, -1).sum(-1) - 1).abs().max() < tolerance
    assert (rho - rho.mH).abs().max() < tolerance
    assert torch.linalg.eigvalsh(rho).min() > -tolerance


@pytest.mark.parametrize("seed", range(12))
def test_a_batch_equals_a_loop(seed):
    case = random_case(1200 + seed, 2 + seed % 3, data=DATA[1 + seed % 4])
    layer, generator = build_layer(case), torch.Generator().manual_seed(seed)
    samples = torch.rand(19, *draw(case)[0].shape[1:], dtype=torch.float64, generator=generator)
    x = as_argument(case, samples.requires_grad_())

    def with_gradients(values):
        total, leaves = values.sin().real.sum(), (samples, layer.weight)
        return values, *torch.autograd.grad(total, leaves, retain_graph=True, materialize_grads=True)

    looped = torch.stack([layer(row) for row in x])
    torch.testing.assert_close(with_gradients(layer(x)), with_gradients(looped), atol=1e-10, rtol=1e-10)
