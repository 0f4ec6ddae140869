"""Finding out which inputs a layer's gradient came from."""

from __future__ import annotations

from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..layers.base import Layer


class Call(NamedTuple):
    layer: Layer  # the one that ran, which may share the weights and have other noise
    x: Tensor | None  # (rows, *input_shape)

    @property
    def rows(self) -> int:
        return 1 if self.x is None else len(self.x)


def weights_of(layer: Layer) -> list[Tensor]:
    """The parameters that make up `layer.weight`, in its order. A TorchQuantum module has many."""
    return [attrgetter(name)(layer) for name in layer.parameters_from(layer.weight)]


class CallRecorder:
    """Keeps the calls of `layers`, which share their weights, whose gradients are summed in `grad`, and no others.

    A call counts once a backward pass has gone through its result and added to that sum. Validation never
    goes backward, and the diagnostics use `torch.autograd.grad`, which adds nothing.
    """

    def __init__(self, layers: list[Layer]) -> None:
        self.layer, self.weights = layers[0], weights_of(layers[0])
        self._calls: list[Call] = []
        self._reached: list[Call] = []
        self._backward_pass = -1
        unrelated = {id(each._result_hooks): each for each in layers}.values()  # twins share their hooks
        self._handles = [
            *(each.register_result_hook(self._after_call) for each in unrelated),
            *(each.register_post_accumulate_grad_hook(self._after_accumulation) for each in self.weights),
        ]

    def take(self) -> list[Call]:
        calls, self._calls = self._calls, []
        return calls

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _after_call(self, layer: Layer, x: Any, weight: Any, result: Tensor) -> None:
        if not result.requires_grad or torch._C._are_functorch_transforms_active():
            return
        if (weights_of(layer)[0] if weight is None else weight) is self.weights[0]:
            if x is not None:  # a copy, since the caller may fill the same tensor with the next batch
                x = layer.as_input(x).detach().reshape(-1, *layer.input_shape).clone()  # type: ignore
            call = Call(layer, x)
            result.register_hook(lambda _: self._on_backward(call))

    def _on_backward(self, call: Call) -> None:
        if (current := torch._C._current_graph_task_id()) != self._backward_pass:
            self._backward_pass, self._reached = current, []
            if self._calls and all(each.grad is None or not each.grad.any() for each in self.weights):
                self._calls = []  # their gradient was thrown away
        self._reached.append(call)

    def _after_accumulation(self, weight: Tensor) -> None:
        if torch._C._current_graph_task_id() == self._backward_pass:
            self._calls += self._reached
        self._reached = []
