"""The quantum Fisher information matrix of a layer's final state."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..circuits import limits
from ..circuits.checks import Wires, as_choice
from ..circuits.states import in_double
from ..engine import memory, real_form
from ..engine.batch import Batch
from ..engine.simulation import Derivatives
from ..layers.base import Layer
from ..layers.quantum_layer import QuantumLayer
from .points import check_layer

CUTOFF = 1e-14
"""Pairs of the state's eigenvalues whose sum is no more than this count as zero, and are left out."""

_ADVICE = "use fewer inputs, weights or qubits, or wires= for a reduced state"
_PIECE = 1 << 18
"""Entries to work on at a time, so that the tangents stay in cache between the matrix products."""


class Cost(NamedTuple):
    operations: float  # floating-point operations
    bytes: int  # the most held at once


@torch.no_grad()
def qfim(
    layer: Layer,
    x: Any = None,
    *,
    weight: Any = None,
    wires: Wires | None = None,
    wrt: str = "weight",
    cutoff: float = CUTOFF,
) -> Tensor:
    """The symmetric-logarithmic-derivative QFIM, with shape (..., M, M), in float64.

    F_ij = Σ_mn 2 Re[<m|∂_i ρ|n><n|∂_j ρ|m>] / (λ_m + λ_n), over the eigenpairs of ρ with λ_m + λ_n > `cutoff`.
    The derivatives are exact, and `rx(t)` on |0> gives 1. F jumps where the rank of ρ changes. It carries no
    gradient.

    Args:
        x, weight: As for calling the layer; their leading axes broadcast.
        wires: Take the reduced state on these wires.
        wrt: "weight" for the M weights, or "input" for the M input columns, as in sensing.
    """
    if not 0 <= cutoff < 1:
        raise ValueError(f"cutoff must be at least 0 and below 1, got {cutoff}")
    batch, leading = check_layer(layer).batch(x, weight)
    count = _count(layer, wrt)
    memory.require(qfim_cost(layer, batch.rows, wires=wires, wrt=wrt).bytes, "the QFIM", _ADVICE)
    x = None if batch.x is None else batch.x.detach().double()
    batch = Batch(x, batch.weight.detach().double(), batch.states, batch.rows, torch.float64)
    derivatives = layer.derivatives(wires).in_blocks
    result = batch.weight.new_zeros(batch.rows, count, count)
    length = max(1, 8 * _PIECE // (max(count, 1) * derivatives.entries))
    for first in range(0, batch.rows if count else 0, length):
        piece = batch.piece(range(first, min(first + length, batch.rows)))
        if piece.states is not None and isinstance(layer, QuantumLayer):  # else they hold a module's input
            piece = piece._replace(states=in_double(piece.states))
        layer.check_finite(batch, states := derivatives.states(piece))
        tangents = derivatives.tangents(piece, "x" if wrt == "input" else wrt, range(count))
        scores = _scores(derivatives, states, tangents, cutoff)
        result[first : first + length] = scores @ scores.mT
    layer.check_finite(batch, result)
    return (result + result.mT).div_(2).reshape(*leading, count, count)


def qfim_cost(layer: Layer, n_inputs: int = 1, *, wires: Wires | None = None, wrt: str = "weight") -> Cost:
    """An estimate of what `qfim` costs for this many inputs, from the plan alone."""
    count, derivatives = _count(check_layer(layer), wrt), layer.derivatives(wires).in_blocks
    entries, programs = derivatives.entries, derivatives.plan.programs
    simulation = 32 * sum(program.work for program in programs) * (count + 1)
    rotation = (
        0
        if derivatives.is_pure
        else (10 * count + 100) * entries * math.isqrt(entries // derivatives.n_blocks)
    )
    operations = n_inputs * (simulation + rotation + 2 * count**2 * entries)
    held = (count + 16) * entries + 4 * max(program.peak for program in programs) + 2 * n_inputs * count**2
    return Cost(float(min(operations, 10**300)), 8 * held)


def _count(layer: Layer, wrt: str) -> int:
    if as_choice(wrt, ("weight", "input"), "wrt") == "weight":
        return limits.FISHER_SIDE.check(layer.weight.shape[-1])
    if layer.input_shape is None or len(layer.input_shape) > 1:
        raise ValueError("wrt='input' needs a circuit that declares inputs with circuit.inputs")
    return limits.FISHER_SIDE.check(layer.input_shape[0])


def _scores(derivatives: Derivatives, states: Tensor, tangents: Tensor, cutoff: float) -> Tensor:
    """Turns the (rows, M, entries) tangents, in place, into real vectors whose Gram matrix is the QFIM."""
    score = _PureScore(states) if derivatives.is_pure else _MixedScore(states, derivatives.n_blocks, cutoff)
    for piece in tangents.split(max(1, _PIECE // states.numel()), 1):
        piece.copy_(score(piece))
    return tangents


class _PureScore:
    """F = 4 Re(<∂ψ|∂ψ> - <∂ψ|ψ><ψ|∂ψ>): twice the part of each tangent that is orthogonal to ψ and iψ."""

    def __init__(self, states: Tensor) -> None:
        real, imaginary = states.chunk(2, 1)
        self.plane = torch.stack([states, torch.cat([-imaginary, real], 1)], 1)

    def __call__(self, tangents: Tensor) -> Tensor:
        return 2 * (tangents - tangents @ self.plane.mT @ self.plane)


class _MixedScore:
    """Each tangent in the eigenbasis of ρ, weighted by √(2 / (λ_m + λ_n))."""

    def __init__(self, states: Tensor, n_blocks: int, cutoff: float) -> None:
        side = math.isqrt(states.shape[1] // n_blocks)
        self.shape = n_blocks, side, side
        values, vectors = torch.linalg.eigh(real_form.to_complex(states.unflatten(1, self.shape)))
        self.basis = vectors.real.contiguous(), vectors.imag.contiguous()
        sums = values.clamp_(min=0)[..., None] + values[..., None, :]
        self.weights = torch.where(sums > cutoff, (2 / sums).sqrt(), 0.0)[:, :, None]

    def __call__(self, tangents: Tensor) -> Tensor:
        by_block = tangents.unflatten(2, self.shape).transpose(1, 2)
        # The transpose is the contiguous one, and has the same Gram matrix.
        return real_form.conjugated(by_block, *self.basis).mT.mul_(self.weights).transpose(1, 2).flatten(2)
