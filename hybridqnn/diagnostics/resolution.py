"""How many shots it takes to tell a gradient from its sampling noise."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..circuits.checks import as_count
from ..circuits.measurements import State, width
from ..circuits.paulis import PauliSum
from ..circuits.symbols import Expression, Symbol, symbols_in
from ..layers.base import Layer
from ..layers.parameter_shift import ShiftErrors
from ..layers.quantum_layer import QuantumLayer
from . import points
from .costs import measuring
from .gradients import GradientVariance, differentiable, map_rows, own_randomness, row_gradients

Loss = Callable[[Tensor], Tensor]

MOST_JOINT_WIRES, _GROUP_WIRES = 10, 4
"""Measurements on more wires are sampled in groups of a few, since a joint table has 2^k entries."""

_SHOTS = 10**10
"""So many that rare outcomes are seen and any loss is linear in the error. The time does not depend on it."""


@dataclass(frozen=True)
class Resolution:
    """The gradient's `variance` over random weights, and the shots at which its sampling noise is as large.

    Shots count for each shifted circuit, basis and input. `per_weight` has shape (M,), and is NaN for a weight
    that does not move the cost even without noise, or that drives no gate. `shots` is the median over the others:
    with that many, half of them are resolved. A gradient takes `n_circuits` shifted circuits for each input and
    basis.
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
    compared between costs. It is NaN for a `State`. Measurements on more than 10 wires are sampled in groups of
    4 wires, which leaves out the correlation between the groups. The arguments are those of `gradient_variance`.
    """
    seed = as_count(seed, "seed", least=0)
    with differentiable(), own_randomness(layer, seed + 1):  # not the stream that draws the weights
        return _resolution(layer, x, loss, n_samples, seed)


def _resolution(layer: Layer, x: Any, loss: Loss | None, n_samples: int, seed: int) -> Resolution:
    x, loss = (
        points.inputs(layer, x),
        layer.mean_measurement if loss is None else points.in_precision(loss, layer),
    )
    layer = points.in_float64(points.exact(layer))
    weights = points.draws(layer, as_count(n_samples, "n_samples", least=2), seed)
    gradients, outputs, slopes = cost_gradients(layer, x, loss, weights)
    variance = GradientVariance.of(gradients, layer)
    angles = ShiftErrors(layer.noiseless().noisy_circuit, weights.shape[1], [PauliSum("Z0")], {}).angles
    n_inputs = math.prod(layer.batch(x)[1])
    if isinstance(layer.measurements[0], State):
        return Resolution(variance, torch.full_like(variance.per_weight, math.nan), math.nan, 0)
    with torch.no_grad(), own_randomness(layer, seed):
        misses = _misses(layer, x, points.beside(layer, x, weights), outputs)
    errors = _SHOTS * (misses * slopes).reshape(len(weights) * n_inputs, -1).sum(1) ** 2
    noise, n_rotations = _shift_noise(layer, x, weights, angles, errors)
    moving = is_moved(cost_gradients(layer.noiseless(), x, loss, weights[:4])[0])
    needed = (noise.cpu() / variance.per_weight).where(variance.per_weight > 0, math.inf)
    shifted = {each.index for angle in angles for each in symbols_in(angle) if each.kind == "weight"}
    # An amplitude has no shift rule.
    needed[[index not in shifted for index in range(len(needed))]] = math.nan
    shots = needed[moving].nanmedian().item() if moving.any() else math.inf
    return Resolution(variance, needed.where(moving, math.nan), shots, 2 * n_rotations)


def cost_gradients(
    layer: Layer, x: Tensor | None, loss: Loss, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For each row of `weights`: the cost's gradient, the outputs, and the cost's slope by the outputs."""
    with differentiable():
        weights, x = weights.clone().requires_grad_(), None if x is None else x.detach().clone()
        outputs = layer(x, weight=points.beside(layer, x, weights))
        seen = outputs.detach().requires_grad_()
        slopes = row_gradients(map_rows(loss, seen), seen)
        return torch.autograd.grad(outputs, weights, slopes)[0], outputs.detach(), slopes


def is_moved(gradients: Tensor) -> Tensor:
    """For each weight, whether any of the float64 gradients, of shape (N, M), is more than rounding."""
    sizes = gradients.abs().amax(0).cpu()
    return sizes > max(1e-11 * sizes.max().item(), 1e-15)


def _misses(layer: Layer, x: Tensor | None, weight: Tensor, outputs: Tensor) -> Tensor:
    """By how much the sampled outputs miss the exact ones."""
    wires = {wire for each in layer.measurements for wire in each.wires or ()}
    if len(wires) <= MOST_JOINT_WIRES or not isinstance(layer, QuantumLayer):
        return layer.with_shots(_SHOTS)(x, weight=weight) - outputs
    misses = torch.zeros_like(outputs)
    for parts, columns in _narrow_groups(layer.measurements):
        narrow = measuring(layer, parts)
        sampled, exact = (each(x, weight=weight) for each in (narrow.with_shots(_SHOTS), narrow))
        misses.index_add_(-1, torch.tensor(columns, device=outputs.device), sampled - exact)
    return misses


def _narrow_groups(measurements: tuple) -> list[tuple[list[Any], list[int]]]:
    """Runs of measurements and Pauli terms on few wires together, each with the columns that it adds to."""
    groups, wires, column = [(list[Any](), list[int]())], set[int](), 0
    for each in measurements:
        is_sum = isinstance(each, PauliSum)
        for part in [PauliSum.from_terms([term]) for term in each.terms.items()] if is_sum else [each]:
            if wires and len(wires | set(part.wires)) > max(_GROUP_WIRES, len(wires)):
                groups, wires = [*groups, ([], [])], set()
            wires |= set(part.wires)
            groups[-1][0].append(part)
            groups[-1][1].extend(range(column, column + width(part)))
        column += width(each)
    return groups


def _shift_noise(
    layer: Layer, x: Tensor | None, weights: Tensor, angles: list[Expression], errors: Tensor
) -> tuple[Tensor, int]:
    """The variance of each one-shot estimate from the squared `errors` of all rows, and the rotations to shift."""
    total, count, error = torch.zeros_like(weights[0]), 0, errors.sum()
    batch, _ = layer.batch(x, points.beside(layer, x, weights))
    is_mixed = any(len({symbol.kind for symbol in symbols_in(angle)}) > 1 for angle in angles)
    if is_mixed and not isinstance(layer, QuantumLayer):
        batch = batch._replace(x=_circuit_inputs(layer, x, weights))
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


def _circuit_inputs(layer: Layer, x: Tensor | None, weights: Tensor) -> Tensor:
    """Those of a wrapped module's circuit, for each row of `weights` with each input.

    That circuit's angles are tangents at the weights in use, so its inputs move unless the angles are linear.
    """
    probe = copy.deepcopy(layer)

    def at(weight: Tensor) -> Any:
        for name, value in probe.parameters_from(weight).items():
            probe.get_parameter(name).data.copy_(value)
        return probe.circuit_inputs(x)

    found = [at(weight) for weight in weights[:4]]
    if all(torch.allclose(each, found[0]) for each in found):
        return found[0].repeat(len(weights), 1)
    return torch.cat([*found, *map(at, weights[4:])])
