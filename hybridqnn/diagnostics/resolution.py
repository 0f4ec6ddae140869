"""How many shots it takes to tell a gradient from its sampling noise."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..circuits.checks import as_count
from ..circuits.measurements import State
from ..circuits.paulis import PauliSum
from ..circuits.symbols import Expression, Symbol, symbols_in
from ..layers.base import Layer
from ..layers.parameter_shift import ShiftErrors
from . import points
from .gradients import GradientVariance, differentiable, map_rows, row_gradients

Loss = Callable[[Tensor], Tensor]

_SHOTS = 10**10
"""So many that rare outcomes are seen and any loss is linear in the error. The time does not depend on it."""


@dataclass(frozen=True)
class Resolution:
    """The gradient's `variance` over random weights, and the shots at which its sampling noise is as large.

    Shots count for each shifted circuit, basis and input. `per_weight` has shape (M,), and is NaN for a weight
    that does not move the cost even without noise. `shots` is the median over the others: with that many, half
    of them are resolved. A gradient takes `n_circuits` shifted circuits for each input and basis.
    """

    variance: GradientVariance
    per_weight: Tensor
    shots: float
    n_circuits: int


def gradient_resolution(
    layer: Layer, x: Any = None, *, loss: Loss | None = None, n_samples: int = 200, seed: int = 0
) -> Resolution:
    """The shots N_m = s_m² σ² / (2 Var_θ[∂C/∂θ_m]) that resolve a parameter-shift gradient.

    σ² is the variance of the cost from one shot, measured by sampling the layer at the same random weights, and
    s_m² sums (∂angle/∂θ_m)² over the Pauli rotations. N does not change when the cost is rescaled, so it can be
    compared between costs. It is NaN for a `State`. The arguments are those of `gradient_variance`.
    """
    x, loss = layer.as_input(x), layer.mean_measurement if loss is None else in_precision(loss, layer)
    layer = points.in_float64(points.exact(layer))
    weights = points.draws(layer, as_count(n_samples, "n_samples", least=2), seed)
    gradients, outputs, slopes = cost_gradients(layer, x, loss, weights)
    variance = GradientVariance.of(gradients, layer)
    angles = ShiftErrors(layer.noiseless().noisy_circuit, weights.shape[1], [PauliSum("Z0")], {}).angles
    if isinstance(layer.measurements[0], State):
        return Resolution(variance, torch.full_like(variance.per_weight, math.nan), math.nan, 0)
    with torch.no_grad(), torch.random.fork_rng([weights.device] if weights.is_cuda else []):
        torch.manual_seed(seed)
        sampled = layer.with_shots(_SHOTS)(x, weight=beside(layer, x, weights))
    errors = _SHOTS * ((sampled - outputs) * slopes).sum(-1).flatten() ** 2
    noise, n_rotations = _shift_noise(layer, x, weights, angles, errors)
    moving = is_moved(cost_gradients(layer.noiseless(), x, loss, weights[:4])[0])
    needed = (noise.cpu() / variance.per_weight).where(variance.per_weight > 0, math.inf)
    shots = needed[moving].median().item() if moving.any() else math.inf
    return Resolution(variance, needed.where(moving, math.nan), shots, 2 * n_rotations)


def cost_gradients(
    layer: Layer, x: Tensor | None, loss: Loss, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For each row of `weights`: the cost's gradient, the outputs, and the cost's slope by the outputs."""
    with differentiable():
        weights, x = weights.clone().requires_grad_(), None if x is None else x.detach().clone()
        outputs = layer(x, weight=beside(layer, x, weights))
        seen = outputs.detach().requires_grad_()
        slopes = row_gradients(map_rows(loss, seen), seen)
        return torch.autograd.grad(outputs, weights, slopes)[0], outputs.detach(), slopes


def in_precision(loss: Loss, layer: Layer) -> Loss:
    """The loss for float64 outputs. It gets them in the layer's own precision, since it may hold other layers."""
    dtype = layer.weight.dtype
    return lambda outputs: loss(outputs.to(dtype.to_complex() if outputs.is_complex() else dtype))


def is_moved(gradients: Tensor) -> Tensor:
    """For each weight, whether any of the float64 gradients, of shape (N, M), is more than rounding."""
    sizes = gradients.abs().amax(0).cpu()
    return sizes > max(1e-11 * sizes.max().item(), 1e-15)


def beside(layer: Layer, x: Tensor | None, weights: Tensor) -> Tensor:
    """The weights with axes added, so that each row meets every input."""
    n_batch_axes = 0 if x is None else x.ndim - len(layer.input_shape or ())
    return weights.view(len(weights), *(1,) * n_batch_axes, -1)


def _shift_noise(
    layer: Layer, x: Tensor | None, weights: Tensor, angles: list[Expression], errors: Tensor
) -> tuple[Tensor, int]:
    """The variance of each one-shot estimate from the squared `errors` of all rows, and the rotations to shift."""
    total, count, error = torch.zeros_like(weights[0]), 0, errors.sum()
    batch, _ = layer.batch(x, beside(layer, x, weights))
    with differentiable():
        batch = batch._replace(weight=batch.weight.detach().clone().requires_grad_())
        for angle in angles:
            if isinstance(angle, Symbol):
                if angle.kind == "weight":
                    total[angle.index] += error
                    count += 1
            elif any(symbol.kind == "weight" for symbol in symbols_in(angle)):
                (slopes,) = torch.autograd.grad(batch.value(angle).sum(), batch.weight)
                total += errors @ slopes[:, : len(total)] ** 2
                count += 1
    return total / (2 * len(weights)), count
