"""The inputs and weights at which a diagnostic looks, in the shapes that one batched call takes."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..circuits.checks import as_count
from ..engine import memory
from ..layers.arguments import as_tensor
from ..layers.base import Layer


def check_layer(layer: Any) -> Layer:
    if not isinstance(layer, Layer):
        raise TypeError(
            f"a diagnostic takes one quantum layer with that layer's own input, got {type(layer).__name__}"
        )
    return layer


def inputs(layer: Layer, x: Any) -> Tensor | None:
    """The checked input outside any graph, with at least one sample; None if there are no inputs."""
    x = check_layer(layer).as_input(x)
    if x is not None and not x.numel():
        raise ValueError(f"a mean over the data needs at least 1 input, got the shape {tuple(x.shape)}")
    return None if x is None else x.detach()


def samples(layer: Layer, x: Any) -> Tensor | None:
    """A data set with all its leading axes as one: shape (N, *input_shape), or None if there are no inputs."""
    x = inputs(layer, x)
    return None if x is None else x.reshape(-1, *(layer.input_shape or ()))


def weights(layer: Layer, weight: Any) -> Tensor:
    """`weight`, or else the layer's own, in float64 and outside any graph, with shape (..., M)."""
    own = _weight_of(layer)
    return as_tensor(own if weight is None else weight, own.shape[-1:], own, "weight").detach().double()


def _weight_of(layer: Layer) -> Tensor:
    if not (own := check_layer(layer).weight).numel():
        raise ValueError("this diagnostic needs a circuit with at least 1 weight, and this one has none")
    return own


def draws(layer: Layer, n_samples: int, seed: int) -> Tensor:
    """Weights uniform on [0, 2π), with shape (n_samples, M). The global random state is left alone."""
    own, rows = _weight_of(layer), as_count(n_samples, "n_samples")
    memory.require_batch(rows, rows * len(own))
    generator = torch.Generator().manual_seed(as_count(seed, "seed", least=0))
    uniform = torch.rand(rows, len(own), dtype=torch.float64, generator=generator)
    return uniform.mul_(2 * math.pi).to(own.device)


def copies(weight: Tensor, leading: tuple[int, ...]) -> Tensor:
    """A copy of the weights for each row of a call, to receive that row's gradient."""
    memory.require_batch(rows := math.prod(leading), rows * weight.shape[-1])
    return weight.expand(*leading, -1).clone().requires_grad_()


def own_weights(layer: Layer, x: Any, weight: Any) -> tuple[Tensor | None, Tensor]:
    """The input, and `copies` of the weights for the call."""
    weight, x = weights(layer, weight), layer.as_input(x)
    _, leading = layer.batch(x, weight)
    return None if x is None else x.detach().clone(), copies(weight, leading)


def beside(layer: Layer, x: Tensor | None, weights: Tensor) -> Tensor:
    """The weights with axes added, so that each row meets every input."""
    n_batch_axes = 0 if x is None else x.ndim - len(layer.input_shape or ())
    return weights.view(len(weights), *(1,) * n_batch_axes, -1)


def exact(layer: Layer) -> Layer:
    """The layer without shots."""
    return layer.with_shots(None) if check_layer(layer).shots else layer


def in_float64(layer: Layer) -> Layer:
    """The layer itself if it is in float64, and else a copy that is."""
    return layer if check_layer(layer).weight.dtype is torch.float64 else copy.deepcopy(layer).double()


def in_precision(loss: Callable[[Tensor], Tensor], layer: Layer) -> Callable[[Tensor], Tensor]:
    """The loss for float64 outputs. It gets them in the layer's own precision, since it may hold other layers."""
    dtype = layer.weight.dtype
    return lambda outputs: loss(outputs.to(dtype.to_complex() if outputs.is_complex() else dtype))
