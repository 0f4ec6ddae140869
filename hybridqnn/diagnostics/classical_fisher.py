"""The classical Fisher information of the outcomes that a layer's measurement gives."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..circuits import limits
from ..circuits.checks import Wires, as_wires
from ..circuits.measurements import Probabilities
from ..free_memory import require
from ..layers.arguments import check_finite
from ..layers.base import Layer
from ..noise.readout import confusions
from ..noise.rules import plain_rules
from . import points
from .gradients import differentiable, own_randomness
from .qfim import CUTOFF

_PIECE = 1 << 21
"""Entries of the state's derivatives to hold at a time."""
_ADVICE = "take the inputs in pieces, or use fewer weights"


def classical_fisher(
    layer: Layer,
    x: Any = None,
    *,
    weight: Any = None,
    wires: Wires | None = None,
    probabilities: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """I_ij = Σ_y ∂_i p(y|x) ∂_j p(y|x) / p(y|x) for each input, with shape (..., M, M), in float64.

    Its mean over the inputs is the model's Fisher matrix. It is never above `qfim`, and includes readout error.
    Outcomes that cannot occur (p ≤ 5e-15) are left out.

    Args:
        x, weight: As for calling the layer; their leading axes broadcast.
        wires: The outcomes y are the bit strings on these wires. The default is the wires of the layer's
            `Probabilities`, if that is all it measures, and else all wires.
        probabilities: For other outcomes: a function from the layer's outputs, (rows, n_outputs), to a
            distribution for each row, such as a linear head with a softmax.
    """
    if wires is not None and probabilities is not None:
        raise ValueError("wires and probabilities both say what the outcomes are; give one of them")
    weight = points.weights(layer, weight)
    count, rows = limits.FISHER_SIDE.check(weight.shape[-1]), layer.batch(x, weight)[0].rows
    require(16 * rows * count**2, f"a Fisher matrix for each of {rows:,} rows", _ADVICE)
    if probabilities is None:
        return _of_bit_strings(layer, x, weight, wires)
    return _of_outputs(layer, x, weight, probabilities)


def _information(p: Tensor, slopes: Tensor) -> Tensor:
    """From probabilities, (rows, K), and their derivatives, (rows, M, K)."""
    scores = slopes * torch.where(p > CUTOFF / 2, p.rsqrt(), 0)[:, None]
    return scores @ scores.mT


@torch.no_grad()
def _of_bit_strings(layer: Layer, x: Any, weight: Tensor, wires: Wires | None) -> Tensor:
    """Forward derivatives of the state: there are too many outcomes for a backward pass each."""
    x = layer.as_input(x)
    if wires is None:
        first, *others = layer.measurements
        wires = first.wires if isinstance(first, Probabilities) and not others else None
    wires = sorted(as_wires(range(layer.n_qubits) if wires is None else wires, layer.n_qubits))
    derivatives, count = layer.derivatives(wires).on_diagonal, weight.shape[-1]
    advice = "use fewer qubits or weights, or fewer outcomes with wires= or probabilities="
    require(8 * (4 * (count + 1) * derivatives.entries + 2 * count**2), "the classical Fisher matrix", advice)
    batch, leading = layer.batch(x, weight)
    batch = batch._replace(x=None if batch.x is None else batch.x.double(), dtype=torch.float64)
    rules = plain_rules(layer.circuit, layer.noise)
    errors = {wires.index(wire): weight.new_tensor(m) for wire, m in confusions(rules, wires).items()}
    result = weight.new_zeros(batch.rows, count, count)
    length = max(1, _PIECE // (count * (derivatives.entries + count)))
    for start in range(0, batch.rows, length):
        piece = batch.piece(range(start, min(start + length, batch.rows)))
        states = derivatives.states(piece)[:, None]
        both = torch.cat([states, derivatives.tangents(piece, "weight", range(count))], 1)
        if derivatives.is_pure:  # p = |ψ|², and ∂p = 2 Re(ψ* ∂ψ)
            both = both.mul_(states).unflatten(-1, (2, -1)).sum(-2)
            both[:, 1:] *= 2
        layer.check_finite(batch, both)
        for place, confusion in errors.items():
            both = (confusion @ both.unflatten(-1, (2**place, 2, -1))).flatten(2)
        result[start : start + length] = _information(both[:, 0], both[:, 1:])
    return result.view(*leading, count, count)


def _of_outputs(layer: Layer, x: Any, weight: Any, probabilities: Callable[[Tensor], Tensor]) -> Tensor:
    """One backward pass for each outcome, each over the whole batch."""
    with differentiable(), own_randomness(layer, 0):
        x, weight = points.own_weights(layer, x, weight)
        *leading, count = weight.shape
        outputs = points.in_float64(points.exact(layer))(x, weight=weight)
        outputs = outputs.reshape(math.prod(leading), *outputs.shape[len(leading) :])
        p = points.in_precision(probabilities, layer)(outputs).double()
        _check_distributions(p, len(outputs))
        require(24 * p.numel() * count, f"the gradient of each of {p.shape[1]:,} outcomes", _ADVICE)
        p = p / p.sum(-1, keepdim=True)  # so that float32 rounding adds no direction
        slopes = [torch.autograd.grad(each, weight, retain_graph=True)[0] for each in p.sum(0)]
    information = _information(p.detach(), torch.stack(slopes, -1).view(len(p), count, p.shape[1]))
    check_finite(information, "the Fisher matrix from the gradient of probabilities")
    return information.view(*leading, count, count)


def _check_distributions(p: Tensor, rows: int) -> None:
    if p.ndim != 2 or len(p) != rows:
        raise ValueError(f"probabilities must return the shape ({rows}, n_outcomes), got {tuple(p.shape)}")
    if not (good := ((p.sum(-1) - 1).abs() < 1e-4) & (p > -1e-6).all(-1)).all():
        row = p[~good][0]
        raise ValueError(
            "probabilities must return numbers of at least 0 that sum to 1, "
            f"got a row with the sum {row.sum():.6g} and the least entry {row.min():.6g}"
        )
    if not p.requires_grad:
        raise ValueError("probabilities has no gradient with respect to the layer's outputs; is it detached?")
