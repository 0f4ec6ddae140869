"""Finding out which inputs a layer's gradient came from."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..layers.quantum_layer import QuantumLayer


class Call(NamedTuple):
    layer: QuantumLayer  # the one that ran, which may share the weights and have other noise
    x: Tensor | None  # (rows, *input_shape)

    @property
    def rows(self) -> int:
        return 1 if self.x is None else len(self.x)


class CallRecorder:
    """Keeps the calls of a layer whose gradients are summed in `layer.weight.grad`, and no others.

    A call counts once a backward pass has gone through its result and added to that sum. Validation never
    goes backward, and the diagnostics use `torch.autograd.grad`, which adds nothing.
    """

    def __init__(self, layer: QuantumLayer) -> None:
        self.weight = layer.weight
        self._calls: list[Call] = []
        self._reached: list[Call] = []
        self._backward_pass = -1
        self._handles = [
            layer.register_result_hook(self._after_call),
            self.weight.register_post_accumulate_grad_hook(self._after_accumulation),
        ]

    def take(self) -> list[Call]:
        calls, self._calls = self._calls, []
        return calls

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _after_call(self, layer: QuantumLayer, x: Any, weight: Any, result: Tensor) -> None:
        is_own = (layer.weight if weight is None else weight) is self.weight
        if is_own and result.requires_grad and not torch._C._are_functorch_transforms_active():
            if x is not None:  # a copy, since the caller may fill the same tensor with the next batch
                x = layer.as_input(x).detach().reshape(-1, *layer.input_shape).clone()  # type: ignore
            call = Call(layer, x)
            result.register_hook(lambda _: self._on_backward(call))

    def _on_backward(self, call: Call) -> None:
        if (current := torch._C._current_graph_task_id()) != self._backward_pass:
            self._backward_pass, self._reached = current, []
            if self._calls and (self.weight.grad is None or not self.weight.grad.any()):
                self._calls = []  # their gradient was thrown away
        self._reached.append(call)

    def _after_accumulation(self, weight: Tensor) -> None:
        if torch._C._current_graph_task_id() == self._backward_pass:
            self._calls += self._reached
        self._reached = []
