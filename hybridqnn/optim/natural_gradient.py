"""Quantum natural gradient descent as a torch optimizer."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any, get_args

import torch
from torch import Tensor, nn

from ..circuits import limits
from ..circuits.checks import as_choice, as_count, as_magnitude
from ..diagnostics.spectrum import epsilon_rank
from ..layers.arguments import check_finite
from ..layers.base import Layer
from .calls import Call, CallRecorder, weights_of
from .metric import Form, in_form, mean_qfim


class NaturalGradient(torch.optim.Optimizer):
    """Steps the weights of each quantum layer by -lr · Σ_k v_k (v_k · gradient) / (f_k + damping).

    The sum is over the eigenpairs (f_k, v_k) of the metric: the mean of the layer's mixed-state QFIM over the
    inputs that the gradient came from. Make the optimizer before the forward pass, so that it sees them. Give
    `other_parameters` to another optimizer.

    Args:
        model: A quantum layer, a module that holds some, or a list of either. Those with frozen weights are left out.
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
            as_magnitude(value, name)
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
        layers = trainable_layers(model).values()
        limits.FISHER_SIDE.check(max(len(each.weight) for each in layers))
        self._recorders = [CallRecorder(group) for group in _sharing_weights(layers)]
        for recorder in self._recorders:
            weakref.finalize(self, recorder.close)
        weights = dict.fromkeys(each for recorder in self._recorders for each in recorder.weights)
        super().__init__(list(weights), settings)
        self.other_parameters = [each for each in model.parameters() if each not in weights]
        self._process_group = process_group

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        with torch.no_grad():
            for recorder in self._recorders:
                calls = recorder.take()
                if any(each.grad is not None for each in recorder.weights):
                    self._step(recorder.layer, recorder.weights, calls)
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As torch's, which alone would round the metric to the weights' dtype."""
        super().load_state_dict(state_dict)
        for index, weight in enumerate(self.param_groups[0]["params"]):
            self.state[weight] = dict(state_dict["state"].get(index, {}))

    def _step(self, layer: Layer, weights: list[Tensor], calls: list[Call]) -> None:
        group, state = self.param_groups[0], self.state[weights[0]]
        parts = (torch.zeros_like(each) if each.grad is None else each.grad for each in weights)
        gradient = torch.cat([part.flatten() for part in parts]).double()
        check_finite(gradient, "the gradient of a quantum layer's weights")
        step = state.setdefault("step", 0)
        if step - state.get("refreshed_at", -math.inf) >= group["refresh_every"]:
            metric = mean_qfim(gradient, calls, group["max_inputs"], step, self._process_group)
            if metric is not None:
                values, vectors = torch.linalg.eigh(in_form(metric, group["form"], layer))
                state.update(eigenvalues=values.clamp(min=0), eigenvectors=vectors, refreshed_at=step)
        if "eigenvalues" in state:
            values, vectors = (state[key].to(gradient.device) for key in ("eigenvalues", "eigenvectors"))
            gains = 1 / (values + group["damping"])
            if group["epsilon"]:  # the eigenvalues ascend
                gains[: len(values) - int(epsilon_rank(values, group["epsilon"]))] = 0
            direction = vectors @ (gains * (gradient @ vectors))
            for each, part in zip(weights, direction.split([each.numel() for each in weights]), strict=True):
                each.sub_(part.view_as(each), alpha=group["lr"])
        elif gradient.any():
            raise ValueError(
                "the natural gradient saw no call of the layer that its gradient came from: make the optimizer "
                "before the forward pass, call the layer without weight= or vmap, and use loss.backward()"
            )
        state["step"] = step + 1


def trainable_layers(model: nn.Module) -> dict[str, Layer]:
    """The quantum layers whose weights are all trained, by their names in the model. There must be one."""
    layers = {
        name: each
        for name, each in model.named_modules()
        if isinstance(each, Layer) and each.weight.numel() and all(w.requires_grad for w in weights_of(each))
    }
    if not layers:
        raise ValueError("the natural gradient needs a quantum layer with trainable weights, and found none")
    return layers


def _sharing_weights(layers: Iterable[Layer]) -> list[list[Layer]]:
    """The layers in groups that have the same weights, and so one metric."""
    groups: dict[tuple[int, ...], list[Layer]] = {}
    for layer in layers:
        groups.setdefault(tuple(map(id, weights_of(layer))), []).append(layer)
    if len(set().union(*groups)) < sum(map(len, groups)):
        raise ValueError(
            "two quantum layers share only some of their weights, which the natural gradient would step twice; "
            "share all or none, or use another optimizer"
        )
    return list(groups.values())


def _as_module(model: nn.Module | Iterable[nn.Module]) -> nn.Module:
    parts = [model] if isinstance(model, nn.Module | Tensor) else list(model)
    for part in parts:
        if not isinstance(part, nn.Module):
            raise TypeError(
                f"NaturalGradient takes the model or its layers, not their parameters, got a {type(part).__name__}"
            )
    return nn.ModuleList(parts)  # type: ignore[arg-type]
