"""Quantum natural gradient descent as a torch optimizer."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any, get_args

import torch
from torch import Tensor, distributed, nn

from ..circuits.checks import as_choice, as_count
from ..diagnostics.spectrum import epsilon_rank
from ..layers.quantum_layer import QuantumLayer
from .calls import Call, CallRecorder
from .metric import Form, in_form, mean_qfim


class NaturalGradient(torch.optim.Optimizer):
    """Steps the weights of each quantum layer by -lr · Σ_k v_k (v_k · gradient) / (f_k + damping).

    The sum is over the eigenpairs (f_k, v_k) of the metric: the mean of the layer's mixed-state QFIM over the
    inputs that the gradient came from. Make the optimizer before the forward pass, so that it sees them. Give
    `other_parameters` to another optimizer.

    Args:
        model: A quantum layer, a module that holds some, or a list of either. Frozen layers are left out.
        lr: The step size. The QFIM is four times the Fubini-Study metric.
        damping: Added to each eigenvalue, so that no step is longer than lr · |gradient| / damping.
        epsilon: If above 0, there is no step along the eigenvectors with f_k ≤ epsilon.
        form: "block" keeps the entries within each circuit layer, and "diagonal" those of single weights.
        refresh_every: The number of steps for which a metric is used.
        max_inputs: Take the mean over at most this many of a process's inputs, drawn at random. By default all.
        process_group: The processes whose inputs are pooled under `torch.distributed`. By default all.

    Attributes:
        other_parameters: The rest of the model's parameters: classical ones and trainable noise strengths.
    """

    def __init__(
        self,
        model: nn.Module | Iterable[nn.Module],
        lr: float = 0.1,
        damping: float = 0.1,
        epsilon: float = 0.0,
        form: Form = "full",
        refresh_every: int = 1,
        max_inputs: int | None = None,
        process_group: Any = None,
    ) -> None:
        for name, value in {"lr": lr, "damping": damping, "epsilon": epsilon}.items():
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, got {value!r}")
        if not damping and not epsilon:
            raise ValueError("damping or epsilon must be above 0, since a QFIM has eigenvalues at or near 0")
        settings = {
            "lr": lr,
            "damping": damping,
            "epsilon": epsilon,
            "form": as_choice(form, get_args(Form), "form"),
            "refresh_every": as_count(refresh_every, "refresh_every"),
            "max_inputs": None if max_inputs is None else as_count(max_inputs, "max_inputs"),
        }
        model = _as_module(model)
        self._layers = {layer.weight: layer for layer in trainable_layers(model).values()}
        if not self._layers:
            raise ValueError(
                "the natural gradient needs a QuantumLayer with trainable weights, and found none"
            )
        super().__init__(list(self._layers), settings)
        self.other_parameters = [each for each in model.parameters() if each not in self._layers]
        self._process_group = process_group
        self._recorders = {weight: CallRecorder(layer) for weight, layer in self._layers.items()}
        for recorder in self._recorders.values():
            weakref.finalize(self, recorder.close)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                for weight in group["params"]:
                    calls = self._recorders[weight].take()
                    if weight.grad is not None:
                        self._step(weight, weight.grad.double(), calls, group)
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As torch's, which alone would round the metric to the weights' dtype."""
        super().load_state_dict(state_dict)
        for index, weight in enumerate(self._layers):
            self.state[weight] = dict(state_dict["state"].get(index, {}))

    def _step(self, weight: Tensor, gradient: Tensor, calls: list[Call], group: dict[str, Any]) -> None:
        state = self.state[weight]
        step = state.setdefault("step", 0)
        if step - state.get("refreshed_at", -math.inf) >= group["refresh_every"]:
            metric = mean_qfim(weight, calls, group["max_inputs"], step, self._process_group)
            if metric is not None:
                values, vectors = torch.linalg.eigh(in_form(metric, group["form"], self._layers[weight]))
                state.update(eigenvalues=values.clamp(min=0), eigenvectors=vectors, refreshed_at=step)
        if "eigenvalues" in state:
            values, vectors = (state[key].to(weight.device) for key in ("eigenvalues", "eigenvectors"))
            gains = 1 / (values + group["damping"])
            if group["epsilon"]:  # the eigenvalues ascend
                gains[: len(values) - int(epsilon_rank(values, group["epsilon"]))] = 0
            weight.sub_(vectors @ (gains * (gradient @ vectors)), alpha=group["lr"])
        elif gradient.any():
            raise ValueError(
                "the natural gradient saw no call of the layer that its gradient came from: make the optimizer "
                "before the forward pass, call the layer without weight= or vmap, and use loss.backward()"
            )
        state["step"] = step + 1


def trainable_layers(model: nn.Module) -> dict[str, QuantumLayer]:
    """The quantum layers that have weights to train, by their names in the model."""
    return {
        name: each
        for name, each in model.named_modules()
        if isinstance(each, QuantumLayer) and each.weight.requires_grad and each.weight.numel()
    }


def _as_module(model: nn.Module | Iterable[nn.Module]) -> nn.Module:
    parts = [model] if isinstance(model, nn.Module | Tensor) else list(model)
    for part in parts:
        if not isinstance(part, nn.Module):
            raise TypeError(
                f"NaturalGradient takes the model or its layers, not their parameters, got a {type(part).__name__}"
            )
    return nn.ModuleList(parts)  # type: ignore[arg-type]
