"""Numbers about states: batched, differentiable, and with finite gradients at degenerate spectra.

A state is a density matrix with shape (..., d, d), a single ket, or a label such as "0+". The leading axes of
two states broadcast. Spectra are taken in float64, and results come in the precision of the first argument.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..circuits.states import KETS, check_label, pure_state
from ..free_memory import require
from ..layers.arguments import STATE_TOLERANCE, as_input, can_check

_EPSILON = torch.finfo(torch.float64).eps


def purity(rho: Any) -> Tensor:
    """Tr ρ², from 1/d to 1."""
    rho = as_state(rho)
    return (rho * rho.conj()).real.sum((-2, -1))


def entropy(rho: Any, base: float = math.e) -> Tensor:
    """The von Neumann entropy -Tr ρ log ρ, in nats unless `base` is given.

    Its slope is infinite where an eigenvalue leaves 0; the gradient there is that at an eigenvalue of 2e-16.
    """
    rho = as_state(rho)
    values = torch.linalg.eigvalsh(_hermitian(rho))
    _check_positive(values)
    values = _clip(values, 0, 1)
    return ((0 - values * values.clamp(min=_EPSILON).log()).sum(-1) / _log(base)).to(rho.real.dtype)


def relative_entropy_to_uniform(rho: Any, base: float = math.e) -> Tensor:
    """S(ρ ‖ I/d) = log d - S(ρ): what noise has left of the state, in nats unless `base` is given.

    It is summed from the eigenvalues of dρ - I, so it stays accurate far below the rounding error of log d.
    """
    rho = as_state(rho)
    d = rho.shape[-1]
    excess = torch.linalg.eigvalsh(d * _hermitian(rho) - torch.eye(d, device=rho.device))
    _check_positive((1 + excess) / d)
    excess = _clip(excess, -1, d - 1)
    terms = (1 + excess) * excess.clamp(min=_EPSILON - 1).log1p() - excess
    return (terms.mean(-1) / _log(base)).to(rho.real.dtype)


def fidelity(rho: Any, sigma: Any) -> Tensor:
    """Uhlmann's (Tr √(√ρ σ √ρ))², which is |<ψ|φ>|² for pure states. With one pure state it is Tr ρσ, and quick."""
    value, dtype = _fidelity(rho, sigma)
    return value.to(dtype)


def bures_distance(rho: Any, sigma: Any, squared: bool = False) -> Tensor:
    """√(2 - 2√fidelity). Its square is δᵀFδ/4, to second order, between the states at θ and θ + δ."""
    value, dtype = _fidelity(rho, sigma)
    square = 2 - 2 * _root(value)
    return (square if squared else _root(square)).to(dtype)


def trace_distance(rho: Any, sigma: Any) -> Tensor:
    """Tr |ρ - σ| / 2, from 0 to 1."""
    rho, sigma = _as_pair(rho, sigma)
    _require(_joint_shape(rho, sigma), 3)
    values = torch.linalg.eigvalsh(_hermitian(rho) - _hermitian(sigma))
    return (values.abs().sum(-1) / 2).to(rho.real.dtype)


def as_state(state: Any) -> Tensor:
    """A label, a ket or density matrices, as checked density matrices."""
    if isinstance(state, str):
        check_label(state, None)
        _require((2 ** len(state),) * 2, 2)
        state = reduce(np.kron, (KETS[letter] for letter in state))
    state = state if isinstance(state, Tensor) else torch.tensor(np.asarray(state) * 1.0)
    if state.ndim == 1:
        return pure_state(state)
    if state.ndim == 0 or state.shape[-1] != state.shape[-2]:
        raise ValueError(
            f"a state must have shape (..., d, d), or (d,) for one ket, got {tuple(state.shape)}; "
            "pure_state turns a batch of kets into density matrices"
        )
    _require(state.shape, 2)
    return as_input(state, tuple(state.shape[-2:]), state)  # type: ignore[return-value]


def _require(shape: Sequence[int], copies: int) -> None:
    """So many complex arrays of this shape, with those of the gradient."""
    require(
        16 * copies * math.prod(shape), "this measure of states", "take them in pieces, or on fewer wires"
    )


def _as_pair(rho: Any, sigma: Any) -> tuple[Tensor, Tensor]:
    rho, sigma = as_state(rho), as_state(sigma)
    if any(a != b and 1 not in (a, b) for a, b in zip(rho.shape[::-1], sigma.shape[::-1], strict=False)):
        raise ValueError(
            "two states must have the same side and leading axes that broadcast, "
            f"got the shapes {tuple(rho.shape)} and {tuple(sigma.shape)}"
        )
    return rho, sigma.to(rho.device)


def _joint_shape(rho: Tensor, sigma: Tensor) -> tuple[int, ...]:
    return np.broadcast_shapes(rho.shape, sigma.shape)


def _fidelity(rho: Any, sigma: Any) -> tuple[Tensor, torch.dtype]:
    """The fidelity in float64, and the dtype that the caller gets."""
    has_ket = any(isinstance(each, str) or np.ndim(each) == 1 for each in (rho, sigma))
    rho, sigma = _as_pair(rho, sigma)
    if has_ket or _are_pure(sigma) or _are_pure(rho):
        _require(_joint_shape(rho, sigma)[:-1], 2)
        value = _overlap(rho, sigma)
    else:
        _require(_joint_shape(rho, sigma), 14)
        floors = map(_rounding, (rho, sigma))
        value = _RootFidelity.apply(_hermitian(rho), _hermitian(sigma), *floors)[0] ** 2
    return _clip(value, 0, 1), rho.real.dtype


def _are_pure(states: Tensor) -> bool:
    """Whether all but one eigenvalue of each are rounding, by 1 - Tr ρ² / (Tr ρ)², which is twice their sum."""
    if not can_check(states):
        return False
    exact = states.detach().to(torch.complex128)
    ratios = _overlap(exact, exact) / exact.diagonal(0, -2, -1).real.sum(-1) ** 2
    return bool(((1 - ratios).abs() <= 2 * _rounding(states)).all())


class _RootFidelity(torch.autograd.Function):
    """The sum of the singular values of A†B = U S V†, where ρ = AA† and σ = BB†; then A and B.

    Its gradients, B V S⁺ V† B† / 2 and A U S⁺ U† A† / 2, hold no differences of eigenvalues. Autograd's would.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(rho: Tensor, sigma: Tensor, rho_floor: float, sigma_floor: float) -> tuple[Tensor, ...]:
        a, b = _factor(rho, rho_floor), _factor(sigma, sigma_floor)
        return torch.linalg.svdvals(a.mH @ b).sum(-1), a, b

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: tuple) -> None:
        ctx.mark_non_differentiable(*output[1:])
        ctx.save_for_backward(*inputs[:2], *output[1:])
        ctx.floors = inputs[2:]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        rho, sigma, a, b = ctx.saved_tensors
        if torch.is_grad_enabled():  # a second derivative must see the factors move
            a, b = map(_factor, (rho, sigma), ctx.floors)
        u, singular, vh = torch.linalg.svd(a.mH @ b, full_matrices=False)
        kept = singular > 4 * _EPSILON
        scale = (gradient[..., None] * kept / (2 * singular.where(kept, 1)))[..., None, :]
        return *((side * scale) @ side.mH for side in (b @ vh.mH, a @ u)), None, None


def _factor(rho: Tensor, floor: float) -> Tensor:
    """A with ρ = AA†. Eigenvalues that are only rounding are dropped: their roots would be far from small."""
    if can_check(rho):  # where none is that small, Cholesky's factor does, at a tenth of the cost
        lowered = rho.detach() - floor * torch.eye(rho.shape[-1], dtype=torch.float64)
        if not torch.linalg.cholesky_ex(lowered).info.any():
            return torch.linalg.cholesky(rho)
    values, vectors = torch.linalg.eigh(rho)
    _check_positive(values)
    kept = values > floor * values[..., -1:]
    factor = vectors * _root(values * kept)[..., None, :]
    return factor[..., -int(kept.sum(-1).max()) :] if can_check(rho) else factor


def _rounding(rho: Tensor) -> float:
    """How large a zero eigenvalue may come out, beside the largest: from the entries, or from `eigh`."""
    return max(8 * torch.finfo(rho.dtype).eps / math.sqrt(rho.shape[-1]), 16 * _EPSILON)


def _overlap(rho: Tensor, sigma: Tensor) -> Tensor:
    """Tr ρσ in float64. Leading axes that broadcast become matrix products."""
    parts = (torch.view_as_real(each.to(torch.complex128).resolve_conj()) for each in (rho, sigma))
    return torch.einsum("...ijk,...ijk->...i", *parts).sum(-1)  # one long sum would lose two digits


def _hermitian(rho: Tensor) -> Tensor:
    """In double precision, and from both triangles, since `eigh` reads only one."""
    _require(rho.shape, 8)
    rho = rho.to(torch.complex128)
    return (rho + rho.mH) / 2


def _root(values: Tensor) -> Tensor:
    """The square root, with gradient 0 at 0."""
    return values.where(values > 0, 1).sqrt() * (values > 0)


def _clip(values: Tensor, low: float, high: float) -> Tensor:
    """Undo the rounding that crossed a bound, and keep the gradient."""
    return values + (values.clamp(low, high) - values).detach()


def _log(base: float) -> float:
    if not 1 < base < math.inf:
        raise ValueError(f"base must be above 1, such as 2 for bits, got {base!r}")
    return math.log(base)


def _check_positive(values: Tensor) -> None:
    if can_check(values) and (values < -STATE_TOLERANCE).any():
        raise ValueError(f"a state has the eigenvalue {values.min():.3g}; a density matrix has none below 0")
