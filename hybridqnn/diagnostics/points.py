"""The inputs and weights at which a diagnostic looks, in the shapes that one batched call takes."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
from torch import Tensor

from ..circuits.checks import as_count
from ..layers.arguments import as_tensor
from ..layers.base import Layer


def samples(layer: Layer, x: Any) -> Tensor | None:
    """A data set with all its leading axes as one: shape (N, *input_shape), or None if there are no inputs."""
    x = layer.as_input(x)
    if x is None:
        return None
    if not x.numel():
        raise ValueError(f"a mean over the data needs at least 1 input, got the shape {tuple(x.shape)}")
    return x.detach().reshape(-1, *(layer.input_shape or ()))


def weights(layer: Layer, weight: Any) -> Tensor:
    """`weight`, or else the layer's own, in float64 and outside any graph, with shape (..., M)."""
    own = layer.weight
    if not own.numel():
        raise ValueError("this diagnostic needs a circuit with at least 1 weight, and this one has none")
    return as_tensor(own if weight is None else weight, own.shape[-1:], own, "weight").detach().double()


def draws(layer: Layer, n_samples: int, seed: int) -> Tensor:
    """Weights uniform on [0, 2π), with shape (n_samples, M). The global random state is left alone."""
    shape = as_count(n_samples, "n_samples"), len(weights(layer, None))
    uniform = torch.rand(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    return (2 * math.pi * uniform).to(layer.weight.device)


def own_weights(layer: Layer, x: Any, weight: Any) -> tuple[Tensor | None, Tensor]:
    """The input, and a copy of the weights for each row of the call, to receive that row's gradient."""
    x, weight = layer.as_input(x), weights(layer, weight)
    _, leading = layer.batch(x, weight)
    return None if x is None else x.detach().clone(), weight.expand(*leading, -1).clone().requires_grad_()


def beside(layer: Layer, x: Tensor | None, weights: Tensor) -> Tensor:
    """The weights with axes added, so that each row meets every input."""
    n_batch_axes = 0 if x is None else x.ndim - len(layer.input_shape or ())
    return weights.view(len(weights), *(1,) * n_batch_axes, -1)


def exact(layer: Layer) -> Layer:
    """The layer without shots."""
    return layer.with_shots(None) if layer.shots else layer


def in_float64(layer: Layer) -> Layer:
    """The layer itself if it is in float64, and else a copy that is."""
    return layer if layer.weight.dtype is torch.float64 else copy.deepcopy(layer).double()
