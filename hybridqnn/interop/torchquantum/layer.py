"""The torch module around a TorchQuantum module."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ...circuits.checks import Wires
from ...circuits.circuit import Circuit
from ...circuits.measurements import Measure, State
from ...engine.batch import Batch
from ...layers.arguments import as_tensor, flatten
from ...layers.base import Layer
from ...layers.shots import Shots
from ...layers.strengths import Strengths
from ...noise.rules import AfterLayer, Noise, add_noise
from ..extras import require
from . import checkpoints
from .batches import Sample, as_argument, as_pair, broadcast, evaluating
from .caller import Caller, LayerEnds
from .derivatives import ChainedDerivatives, Description
from .simulator import Simulator, channels_of
from .tracing import Tracer


def from_torchquantum(
    module: nn.Module,
    noise: Noise = None,
    shots: Shots = None,
    *,
    measure: Measure = None,
    n_wires: int | None = None,
    end_layer_after: LayerEnds = None,
) -> TorchQuantumLayer:
    """Run an unchanged TorchQuantum module under `noise`. The result shares the module's parameters.

    A module that makes its own device is called as before. For `forward(qdev, x)`, call the result with `x`
    alone: it makes the device.

    Args:
        module: A `tq.QuantumModule`, or any torch module that uses TorchQuantum inside.
        noise: One rule or a list, as for a `QuantumLayer`.
        shots: As for a `QuantumLayer`.
        measure: What to return if the module returns nothing. The default is Z on each wire.
        n_wires: The width of the device to pass to `forward`. The default is the module's `n_wires`.
        end_layer_after: The submodules after which `AfterLayer` acts: classes, or names such as "blocks.*".
    """
    require("torchquantum", "torchquantum")
    if not isinstance(module, nn.Module):
        raise TypeError(f"from_torchquantum takes a module, such as a tq.QuantumModule, got {module!r}")
    return TorchQuantumLayer(Caller(module, measure, n_wires, end_layer_after), Sample(), noise, shots)


class TorchQuantumLayer(Layer):
    """See `from_torchquantum`. `weight` is a flat copy of the parameters that `weight_names` lists.

    The circuit is known only from a call, so `circuit`, `n_qubits` and `input_shape` follow the latest input.
    Only a call without leading axes in `weight=` runs the module in training mode.
    """

    def __init__(self, caller: Caller, sample: Sample, noise: Noise, shots: Shots) -> None:
        super().__init__(noise, shots)
        if not caller.layer_ends and any(isinstance(rule, AfterLayer) for rule in self._noise):
            raise ValueError(
                "TorchQuantum does not mark where a layer ends: for AfterLayer, name the submodules in "
                'end_layer_after=, by class or as in "blocks.*"'
            )
        self.module, self.training = caller.module, caller.module.training
        self._caller, self._sample = caller, sample
        like = next((each for each in self.module.parameters() if each.is_floating_point()), torch.empty(0))
        self._like: Tensor
        self.register_buffer("_like", like.new_empty(0).detach(), persistent=False)  # follows .to()
        self.strengths = Strengths(channel for rule in self._noise for channel in channels_of(rule)).to(like)

    @property
    def n_qubits(self) -> int:  # type: ignore[override]
        return self._caller.n_qubits

    @property
    def weight_names(self) -> list[str]:
        """The module's trainable real parameters, less those of torch's own layers such as `nn.Linear`."""
        return list(self._caller.weights())

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return torch.cat([self._like, *(each.flatten() for each in self._caller.weights().values())])

    def parameters_from(self, weight: Tensor) -> dict[str, Tensor]:
        return {f"module.{name}": part for name, part in self._caller.split(weight).items()}

    def forward(self, x: Any = None, *others: Any, weight: Any = None, **options: Any) -> Any:
        """What the module returns. `others` and `options` are passed on to it."""
        if torch.compiler.is_compiling():  # the engine is compiled already, and is no torch graph
            return torch.compiler.disable(self.forward)(x, *others, **options | {"weight": weight})
        import torchquantum as tq

        qdev = None
        if isinstance(x, tq.QuantumDevice):
            qdev, x, others = x, others[0] if others else None, others[1:]
        if not isinstance(x, Tensor | np.ndarray | None):  # no batch, so the module alone knows what it means
            x, others = None, (x, *others)

        def output(x: Tensor | None, weight: Tensor | None) -> Any:
            return self._caller(self._simulator, self._like, x, weight, others, options, qdev)[0]

        return self._evaluate(output, x, weight)

    def density_matrix(self, x: Any = None, *, weight: Any = None, wires: Wires | None = None) -> Tensor:
        """The state that the module measures, on `wires`, with shape (..., d, d)."""

        def state(x: Tensor | None, weight: Tensor | None) -> Tensor:
            record = Tracer(self._caller, self._sample, self._like).record(x, weight)
            states = self._simulator(record, (State(wires),))
            return states[0] if x is None and len(states) == 1 else states

        return self._evaluate(state, x, weight)

    def _evaluate(self, call: Callable[[Any, Any], Any], x: Any, weight: Any) -> Any:
        checked = None if weight is None else as_tensor(weight, self.weight.shape, self._like, "weight")
        x = self.as_input(x)
        if (
            checked is None and x is not None
        ):  # in a plain call the first axis is the batch, whatever came before
            self._sample.learn(x)
        for hook in self._call_hooks.values():
            hook(self, x)
        if checked is not None and (checked.ndim > 1 or len(self._sample.leading(x)) != (x is not None)):
            with evaluating(self.module):
                outputs = broadcast(call, self._sample, x, checked)
        else:
            try:
                outputs = call(x, checked)
            except IndexError:
                if x is None or len(x) != 1:
                    raise
                outputs = as_pair(lambda pair: call(pair, checked), x)
        for hook in self._result_hooks.values():
            hook(
                self,
                x,
                weight,
                next((each for each in tree_leaves(outputs) if isinstance(each, Tensor)), None),
            )
        return outputs

    @property
    def _simulator(self) -> Simulator:
        key = self._like.dtype, self._like.device
        if key not in self._plans:
            self._plans[key] = Simulator(self._noise, self._shots, self.strengths, self._like)
        return self._plans[key]

    @property
    def input_shape(self) -> tuple[int, ...] | None:  # type: ignore[override]
        self._check_called()
        return self._sample.shape

    def _check_called(self) -> None:
        if self._sample.values is None and self._caller.takes_input:
            raise ValueError("the circuit of a TorchQuantum module is known only from a call: make one first")

    def _tracer(self, first: bool) -> Tracer:
        self._check_called()
        return Tracer(self._caller, self._sample, self._like, first)

    def as_input(self, x: Any) -> Tensor | None:
        if x is None:
            return None
        if not self._sample.fits(x := as_argument(x, self._like)):
            self._sample.learn(x)
        return x

    def batch(self, x: Any = None, weight: Any = None) -> tuple[Batch, tuple[int, ...]]:
        x, own = self.as_input(x), self.weight
        weight = as_tensor(own if weight is None else weight, own.shape, own, "weight")
        # The module's input keeps its dtype, as only a batch's states do.
        states = None if x is None else x.reshape(*self._sample.leading(x), 1, self._sample.size)
        return flatten(states, weight, True, own.dtype)

    def derivatives(self, wires: Wires | None = None) -> Any:
        structure = (tracer := self._tracer(first=False)).structure()
        layer = self._simulator.layer(structure, (State(),))
        numbers = partial(tracer.numbers, structure)
        return ChainedDerivatives(layer.derivatives(wires), structure, numbers, layer.strengths.join)

    def _description(self) -> Description:
        structure = (tracer := self._tracer(first=True)).structure()
        return Description(structure, partial(tracer.numbers, structure), self._sample.values, self.weight)

    @property
    def circuit(self) -> Circuit:
        """The first circuit that the module measures, in the weights of `weight`, with `circuit_inputs`."""
        return self._description().circuit()

    @property
    def noisy_circuit(self) -> Circuit:
        return add_noise(self.circuit, self._noise)

    def circuit_inputs(self, x: Any) -> Tensor | None:
        x = self.as_input(x)
        return self._description().inputs(None if x is None else x.reshape(-1, self._sample.size))

    @property
    def measurements(self) -> tuple:
        """What the module measures last."""
        (tracer := self._tracer(first=True)).structure()
        return tracer.measurements

    def mean_measurement(self, outputs: Tensor) -> Tensor:
        """The mean of what the module returns."""
        return outputs.mean()

    def with_noise(self, noise: Noise) -> TorchQuantumLayer:
        return self._twin(noise, self._shots)

    def with_shots(self, shots: Shots) -> TorchQuantumLayer:
        return self._twin(self._noise, shots)

    def _twin(self, noise: Noise, shots: Shots) -> TorchQuantumLayer:
        twin = TorchQuantumLayer(self._caller, self._sample, noise, shots)
        twin._like, twin._result_hooks = self._like, self._result_hooks
        twin.strengths.share(self.strengths, self._like)
        return twin

    def extra_repr(self) -> str:
        shots = f", shots={self._shots}" if self._shots else ""
        return f"{type(self.module).__name__}, noise={list(self._noise)}{shots}"

    def _structure(self) -> Any:
        return checkpoints.structure(self.module)

    def _signature(self) -> dict[str, Any]:
        return {**super()._signature(), "drawn": checkpoints.drawn_gates(self.module)}

    def _load_from_state_dict(self, state: dict, prefix: str, metadata: dict, *others: Any) -> None:
        if metadata.get("circuit") == self._signature()["circuit"]:
            checkpoints.redraw(self.module, metadata["drawn"])
            self._plans.clear()
        own = self.state_dict(prefix=prefix)
        for key in checkpoints.device_keys(state, prefix):
            del state[key]
        state.update({key: own[key] for key in checkpoints.device_keys(own, prefix)})
        super()._load_from_state_dict(state, prefix, metadata, *others)
