"""A trained model's score under more and less noise."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import TypeVar

import torch
from torch import nn

from ..circuits.instructions import ChannelOp
from ..layers.base import Layer
from ..layers.quantum_layer import QuantumLayer
from ..layers.stand_in import running_as
from ..noise.rules import Noise
from ..noise.scaled import Scaled, as_factors

Score = TypeVar("Score")


def noise_sweep(
    model: nn.Module, evaluate: Callable[[nn.Module], Score], scales: Iterable[float], noise: Noise = None
) -> dict[float, Score]:
    """`evaluate(model)`, without gradients, with the noise of every quantum layer in it times each of `scales`.

    With `noise`, those rules are scaled in place of the layers' own: for `AfterLayer(Depolarizing(1.0))` the
    scales are the strengths. The model is as before afterwards.
    """
    factors = as_factors(scales)
    layers = [each for each in model.modules() if isinstance(each, Layer)]
    if not layers:
        raise ValueError(f"this {type(model).__name__} has no quantum layer, so noise cannot change it")
    if noise is None and not any(map(has_noise, layers)):
        raise ValueError(
            "the model has no noise to scale; pass noise=, such as AfterLayer(Depolarizing(1.0))"
        )
    twins = {  # all are made first, so that a scale out of range is refused at once
        factor: [
            layer.with_noise_scale(factor) if noise is None else layer.with_noise(Scaled(noise, factor))
            for layer in layers
        ]
        for factor in factors
    }
    scores = {}
    for factor, each in twins.items():
        with ExitStack() as stack, torch.no_grad():
            for layer, twin in zip(layers, each, strict=True):
                stack.enter_context(running_as(layer, twin))
            scores[factor] = evaluate(model)
    return scores


def has_noise(layer: Layer) -> bool:
    """Whether it has rules, or channels placed by hand."""
    placed = layer.circuit.instructions if isinstance(layer, QuantumLayer) else []
    return bool(layer.noise) or any(isinstance(op, ChannelOp) for op in placed)
