"""Purity, entropies, fidelity and distances, against SciPy and closed forms."""

import math

import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power, logm
from torch.testing import assert_close

import hybridqnn as hq

OF_ONE = [hq.purity, hq.entropy, hq.relative_entropy_to_uniform]
OF_TWO = [hq.fidelity, hq.bures_distance, hq.trace_distance]


def factors(seed, *shape):
    return torch.randn(shape, dtype=torch.complex128, generator=torch.Generator().manual_seed(seed))


def state(factor):
    product = factor @ factor.mH
    return product / product.diagonal(0, -2, -1).sum(-1)[..., None, None]


def rotated(angle, dtype=torch.float64, noise=None):
    circuit = hq.Circuit(2)
    return hq.QuantumLayer(circuit.rx(circuit.weights(), 0), noise=noise).to(dtype), torch.tensor(
        [angle], dtype=dtype, requires_grad=True
    )


def test_values_agree_with_matrix_functions():
    rho, sigma = state(factors(0, 3, 1, 8, 8)), state(factors(1, 2, 8, 8))
    results = [function(rho) for function in OF_ONE] + [function(rho, sigma) for function in OF_TWO]
    assert [result.shape for result in results] == [(3, 1)] * 3 + [(3, 2)] * 3
    for i, j in np.ndindex(3, 2):
        a, b = rho[i, 0].numpy(), sigma[j].numpy()
        half = fractional_matrix_power(a, 0.5)
        root = np.trace(fractional_matrix_power(half @ b @ half, 0.5))
        expected = [np.trace(a @ a), -np.trace(a @ logm(a)), np.trace(a @ (logm(a) - logm(np.eye(8) / 8)))]
        expected += [root**2, np.sqrt(2 - 2 * root), np.linalg.norm(a - b, "nuc") / 2]
        np.testing.assert_allclose([each.expand(3, 2)[i, j] for each in results], expected, atol=1e-12)


def test_pure_states_are_exact_to_rounding():
    kets, mixed = torch.nn.functional.normalize(factors(2, 5, 32), dim=-1), state(factors(3, 32, 32))
    pure, tight = hq.pure_state(kets), {"rtol": 0, "atol": 1e-13}
    overlaps = (kets @ kets[0].conj()).abs() ** 2
    assert_close(hq.fidelity(pure, pure[0]), overlaps, **tight)
    assert_close(hq.fidelity(pure, kets[0]), overlaps, **tight)
    assert_close(hq.fidelity(mixed, pure), (kets.conj() * (kets @ mixed.T)).sum(-1).real, **tight)
    assert_close(hq.trace_distance(pure[1:], kets[0]), (1 - overlaps[1:]).sqrt(), **tight)
    assert_close(hq.entropy(pure), torch.zeros(5).double(), **tight)


@pytest.mark.parametrize("smallest", [1e-3, 1e-13, 1e-20, 0])
def test_fidelity_of_commuting_states_on_both_sides_of_full_rank(smallest):
    p, q = torch.tensor([[0.7, 0.3 - smallest, smallest], [0.2, 0.3, 0.5]], dtype=torch.float64)
    basis = torch.linalg.qr(factors(8, 3, 3)).Q
    rho, sigma = ((basis * each) @ basis.mH for each in (p, q))
    # An eigenvalue is known to 1e-16, so its root to 1e-16 over twice the root.
    assert hq.fidelity(rho, sigma).item() == pytest.approx((p * q).sqrt().sum().item() ** 2, abs=5e-10, rel=0)


def test_large_pure_states_need_no_decomposition_and_keep_their_digits(monkeypatch):
    pure = hq.pure_state(factors(9, 8, 256))
    monkeypatch.delattr(torch.linalg, "eigh")
    assert_close(hq.fidelity(pure, pure), torch.ones(8).double(), atol=2e-15, rtol=0)


def test_a_nearly_pure_state_is_not_taken_for_pure():
    rho, sigma = torch.diag_embed(torch.tensor([[1 - 1e-13, 1e-13], [0.5, 0.5]], dtype=torch.float64))
    assert hq.fidelity(rho, sigma).item() == pytest.approx(0.5 + 1e-13**0.5, abs=1e-13, rel=0)


def test_a_ket_of_any_size_is_normalised():
    kets = torch.tensor([[3e-30, 4e-30], [3e30, 4e30]])
    assert_close(hq.pure_state(kets), hq.pure_state(torch.tensor([[0.6, 0.8]] * 2)))


def test_labels_real_matrices_and_bits():
    assert hq.fidelity("0+", "++").item() == pytest.approx(0.5)
    assert hq.entropy(np.eye(4) / 4, base=2).item() == pytest.approx(2)
    assert hq.relative_entropy_to_uniform("01r", base=2).item() == pytest.approx(3)
    assert hq.trace_distance([[1, 0], [0, 0]], [0, 1]).item() == pytest.approx(1)
    assert hq.bures_distance("0", "1", squared=True).item() == pytest.approx(2)


def test_relative_entropy_stays_accurate_near_the_uniform_state():
    rho = torch.diag(torch.tensor([1 + 2**-35, 1 - 2**-35], dtype=torch.float64)) / 2
    assert hq.relative_entropy_to_uniform(rho).item() == pytest.approx(2**-71, rel=1e-4, abs=0)


@pytest.mark.parametrize("target", ["00", hq.pure_state([1.0, 0, 0, 0])], ids=["label", "matrix"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-14), (torch.float32, 1e-6)])
def test_fidelity_gradient_at_a_degenerate_spectrum(target, dtype, tolerance):
    layer, angle = rotated(0.5, dtype)
    rho = layer.density_matrix(weight=angle)
    assert hq.fidelity(rho, target).dtype is dtype
    for value in (hq.fidelity(rho, target), hq.fidelity(target, rho)):
        assert value.item() == pytest.approx(math.cos(0.25) ** 2, abs=tolerance)
        (gradient,) = torch.autograd.grad(value, angle, retain_graph=True)
        assert gradient.item() == pytest.approx(-math.sin(0.5) / 2, abs=tolerance)


def test_entropy_at_the_uniform_state_is_stationary():
    layer, angle = rotated(0.5, noise=hq.AtEnd(hq.Depolarizing(1.0, trainable=True)))
    value = hq.entropy(layer.density_matrix(weight=angle))
    assert value.item() == pytest.approx(math.log(4))
    for gradient in torch.autograd.grad(value, [angle, *layer.strengths]):
        assert gradient.item() == pytest.approx(0, abs=1e-14)


def test_gradients_are_finite_for_every_pair_of_degenerate_states():
    diagonals = torch.tensor([[1, 0, 0, 0], [0, 0, 0, 1], [0.5, 0.5, 0, 0], [0.25] * 4])
    rho = torch.diag_embed(diagonals).cdouble().requires_grad_()
    for value in [f(rho) for f in OF_ONE] + [f(rho[:, None], rho) for f in OF_TWO]:
        assert value.isfinite().all() and torch.autograd.grad(value.sum(), rho)[0].isfinite().all()


@pytest.mark.parametrize("ranks", [(4, 4), (1, 4), (2, 3), (1, 1)])
def test_gradients_agree_with_differences_at_any_rank(ranks):
    def measures(a, b):
        return *(f(state(a)) for f in OF_ONE), *(f(state(a), state(b)) for f in OF_TWO)

    points = factors(4, 2, 4, ranks[0]).requires_grad_(), factors(5, 4, ranks[1]).requires_grad_()
    assert torch.autograd.gradcheck(measures, points, atol=1e-7, fast_mode=True)


def test_fidelity_under_vmap_and_twice_differentiated():
    a, b = factors(6, 3, 2, 2).requires_grad_(), factors(7, 2, 2).requires_grad_()

    def overlap(a, b):
        return hq.fidelity(state(a), state(b))

    mapped = torch.vmap(torch.func.grad(overlap), (0, None))(a, b)
    assert_close(mapped, torch.autograd.grad(overlap(a, b).sum(), a)[0])
    assert torch.autograd.gradgradcheck(overlap, (a, b), fast_mode=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hq.purity(torch.ones(3, 4)), r"got \(3, 4\); pure_state"),
        (lambda: hq.purity(torch.eye(2)), "trace 2"),
        (lambda: hq.entropy([[0.5, 1], [0, 0.5]]), "not Hermitian"),
        (lambda: hq.entropy([[0.5, 1], [1, 0.5]]), "eigenvalue -0.5"),
        (lambda: hq.entropy("0", base=1), "base must be above 1"),
        (lambda: hq.fidelity("0", "00"), r"\(2, 2\) and \(4, 4\)"),
        (lambda: hq.trace_distance("0", "a"), "label 'a'"),
    ],
)
def test_bad_states_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
