"""Two variances of a cost's gradient: over random weights, and over data samples."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..circuits.checks import as_count
from ..layers.arguments import check_finite
from ..layers.base import Layer
from . import points

DEFAULT_COST = "the mean of the layer's measurements"


@dataclass(frozen=True)
class GradientVariance:
    """Unbiased variances of ∂C/∂θ_m over `n_samples` gradients, in float64.

    `per_weight` has shape (M,), and `mean` is its mean. `standard_error` is that of `mean`, and allows for
    correlation between the weights. `by_layer` is the mean over the weights first used in each circuit layer.
    """

    per_weight: Tensor
    mean: float
    standard_error: float
    by_layer: dict[int, float]
    n_samples: int

    @classmethod
    def of(cls, gradients: Tensor, layer: Layer) -> GradientVariance:
        """Summarise gradients of shape (N, M) with respect to `layer.weight`."""
        rows, (n, m) = gradients.double().numpy(force=True), gradients.shape
        squares = np.square(rows - rows.sum(0) / n)
        per_weight, per_sample = squares.sum(0) / (n - 1), squares.sum(1) * (n / (n - 1) / m)
        mean = float(per_weight.sum() / m)
        error = math.hypot(*(per_sample - mean).tolist()) / math.sqrt(n * (n - 1))
        depths = layer.weight_layers
        totals = enumerate(
            zip(np.bincount(depths, per_weight).tolist(), np.bincount(depths).tolist(), strict=True)
        )
        by_layer = {depth: total / count for depth, (total, count) in totals if count}
        return cls(torch.from_numpy(per_weight), mean, error, by_layer, n)


def gradient_variance(
    layer: Layer,
    x: Any = None,
    *,
    loss: Callable[[Tensor], Tensor] | None = None,
    n_samples: int = 200,
    seed: int = 0,
) -> GradientVariance:
    """Var_θ[∂C/∂θ_m] for θ uniform on [0, 2π): the quantity that vanishes on a barren plateau.

    C is the mean of `loss(layer(x))`. `loss` sees the outputs of one draw, and may hold classical layers and
    targets; the default is `layer.mean_measurement`. All draws go through the layer in one call.
    """
    seed = as_count(seed, "seed", least=0)
    with differentiable(), own_randomness(layer, seed + 1):  # not the stream that draws the weights
        x = _fresh(points.inputs(layer, x))
        weights = random_weights(layer, n_samples, seed)
        outputs = layer(x, weight=points.beside(layer, x, weights))
        costs = map_rows(loss or layer.mean_measurement, outputs)
        return GradientVariance.of(row_gradients(costs, weights), layer)


def sample_gradient_variance(
    layer: Layer, x: Any, targets: Any = None, *, loss: Callable[..., Tensor] | None = None
) -> GradientVariance:
    """Var_i[∂C_i/∂θ_m] over the samples on the first axis of `x`, at the current weights.

    This is the noise of stochastic gradient descent, and says nothing of plateaus. C_i is the mean of
    `loss(outputs)`, or of `loss(outputs, targets)`, on the batch that holds sample i alone.
    """
    with differentiable(), own_randomness(layer, 0):
        x, targets = None if x is None else _fresh(layer.as_input(x)), _fresh(targets)
        n_batch_axes = 0 if x is None else x.ndim - len(layer.input_shape or ())
        if n_batch_axes < 1 or len(x) < 2:
            given = None if x is None else tuple(x.shape)
            raise ValueError(f"a variance over samples needs a batch of at least 2 inputs, got {given}")
        if targets is not None and (loss is None or len(targets) != len(x)):
            raise ValueError(
                f"{len(targets)} targets need as many inputs, got {len(x)}, and a loss to use them"
            )
        weights = repeated_weights(layer, len(x))
        outputs = layer(x, weight=weights.view(len(x), *(1,) * (n_batch_axes - 1), -1))
        batches = [each[:, None] for each in (outputs, targets) if each is not None]
        costs = map_rows(loss or layer.mean_measurement, *batches)
        return GradientVariance.of(row_gradients(costs, weights), layer)


def random_weights(layer: Layer, n_samples: int, seed: int) -> Tensor:
    """Draws of shape (n_samples, M) that require gradients. The global random state is left alone."""
    draws = points.draws(layer, as_count(n_samples, "n_samples", least=2), seed)
    return draws.to(layer.weight).requires_grad_()


def repeated_weights(layer: Layer, n_samples: int) -> Tensor:
    """Copies of the current weights, of shape (n_samples, M), each to receive one sample's gradient."""
    return points.copies(points.weights(layer, None).to(layer.weight), (n_samples,))


def map_rows(cost: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """The mean of `cost` on each row of the tensors, of shape (N,)."""

    def mean_cost(*rows: Tensor) -> Tensor:
        return cost(*rows).mean()

    try:
        return torch.vmap(mean_cost, randomness="different")(*tensors)
    except RuntimeError:  # vmap cannot run a cost that branches on values; a real fault is raised again here
        return torch.stack([mean_cost(*rows) for rows in zip(*tensors, strict=True)])


def row_gradients(costs: Tensor, weights: Tensor) -> Tensor:
    """∂costs[i]/∂weights[i], from one backward pass: each cost depends on its own row only."""
    (gradients,) = (
        torch.autograd.grad(costs.sum(), weights, allow_unused=True) if costs.requires_grad else [None]
    )
    if gradients is None:
        raise ValueError("the loss has no gradient with respect to the layer's weights; is it detached?")
    check_finite(gradients, "the loss's gradient")
    return gradients


@contextmanager
def differentiable() -> Iterator[None]:
    """Record gradients, also when called from a validation loop."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


@contextmanager
def own_randomness(layer: Layer, seed: int) -> Iterator[None]:
    """Shots and dropout come from a seeded stream of their own, so that a training's goes on untouched."""
    devices = [device] if (device := points.check_layer(layer).weight.device).type == "cuda" else []
    with torch.random.fork_rng(devices):
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[d.index] for d in devices),
        ):
            generator.manual_seed(seed)
        yield


def _fresh(value: Any) -> Any:
    """A copy outside any graph, which autograd can use even if the original was made in inference mode."""
    if value is None:
        return None
    return value.detach().clone() if isinstance(value, Tensor) else torch.tensor(value)
