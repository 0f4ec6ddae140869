"""The torch module around a TorchQuantum module."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from ...circuits.checks import Wires
from ...circuits.circuit import Circuit
from ...circuits.measurements import Measure, State, resolve, width
from ...engine.batch import Batch
from ...layers.arguments import as_tensor, flatten
from ...layers.base import Layer
from ...layers.shots import Shots
from ...layers.strengths import Strengths
from ...noise.rules import AfterLayer, Noise, add_noise
from ..extras import require
from . import checkpoints, running
from .derivatives import ChainedDerivatives, Description
from .record import Record, Structure
from .recorder import Recorder
from .running import LayerEnds
from .simulator import Simulator, channels_of, resolved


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
    return TorchQuantumLayer(module, noise, shots, measure, n_wires, end_layer_after)


class TorchQuantumLayer(Layer):
    """See `from_torchquantum`. `weight` is a flat copy of the parameters that `weight_names` lists.

    The circuit is known only from a call, so `circuit`, `n_qubits` and `input_shape` follow the latest input.
    Only a call without leading axes in `weight=` runs the module in training mode.
    """

    def __init__(
        self,
        module: nn.Module,
        noise: Noise = None,
        shots: Shots = None,
        measure: Measure = None,
        n_wires: int | None = None,
        end_layer_after: LayerEnds = None,
    ) -> None:
        require("torchquantum", "torchquantum")
        super().__init__(noise, shots)
        if not isinstance(module, nn.Module):
            raise TypeError(f"from_torchquantum takes a module, such as a tq.QuantumModule, got {module!r}")
        if end_layer_after is None and any(isinstance(rule, AfterLayer) for rule in self._noise):
            raise ValueError(
                "TorchQuantum does not mark where a layer ends: for AfterLayer, name the submodules in "
                'end_layer_after=, by class or as in "blocks.*"'
            )
        self.module, self.training = module, module.training
        self._device_width = running.device_width(module, n_wires)
        if measure is not None and self._device_width is None:
            raise ValueError("measure= is for a module whose forward takes a device; this one makes its own")
        self._measure = None if measure is None else resolve(measure, self._device_width or 0)
        self._end_layer_after = end_layer_after
        self._layer_ends = running.layer_ends(module, end_layer_after)
        self._frozen = {name for name, each in module.named_parameters() if not each.requires_grad}
        self._sample: Tensor | None = None
        self._input_shape: tuple[int, ...] | None = None
        self.n_qubits = self._device_width or 0
        like = next((each for each in module.parameters() if each.is_floating_point()), torch.empty(0))
        self._like: Tensor
        self.register_buffer("_like", like.new_empty(0).detach(), persistent=False)  # follows .to()
        self.strengths = Strengths(channel for rule in self._noise for channel in channels_of(rule)).to(like)

    def _weights(self) -> dict[str, Tensor]:
        return {
            name: each
            for name, each in self.module.named_parameters()
            if each.is_floating_point()
            and name not in self._frozen
            and not running.is_classical(self.module.get_submodule(name.rpartition(".")[0]))
        }

    @property
    def weight_names(self) -> list[str]:
        """The module's trainable real parameters, less those of torch's own layers such as `nn.Linear`."""
        return list(self._weights())

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return torch.cat([self._like, *(each.flatten() for each in self._weights().values())])

    def parameters_from(self, weight: Tensor) -> dict[str, Tensor]:
        return {f"module.{name}": part for name, part in self._split(weight).items()}

    def _split(self, weight: Tensor) -> dict[str, Tensor]:
        own = self._weights()
        parts = weight.to(self._like.dtype).split([each.numel() for each in own.values()])
        return {name: part.view(each.shape) for (name, each), part in zip(own.items(), parts, strict=False)}

    def forward(self, x: Any = None, *others: Any, weight: Any = None, **options: Any) -> Any:
        """What the module returns. `others` and `options` are passed on to it."""
        if torch.compiler.is_compiling():  # the engine is compiled already, and is no torch graph
            return torch.compiler.disable(self.forward)(x, *others, **options | {"weight": weight})
        device = None
        if _is_device(x):
            device, x, others = x, others[0] if others else None, others[1:]
        if not isinstance(x, Tensor | np.ndarray | None):  # no batch, so the module alone knows what it means
            x, others = None, (x, *others)
        return self._evaluate(partial(self._output, others=others, options=options, device=device), x, weight)

    def density_matrix(self, x: Any = None, *, weight: Any = None, wires: Wires | None = None) -> Tensor:
        """The state that the module measures, on `wires`, with shape (..., d, d)."""

        def state(x: Tensor | None, weight: Tensor | None) -> Tensor:
            states = self._simulator(self._trace(x, weight), (State(wires),))
            return states[0] if x is None and len(states) == 1 else states

        return self._evaluate(state, x, weight)

    def _evaluate(self, call: Callable[[Any, Any], Any], x: Any, weight: Any) -> Any:
        checked = None if weight is None else as_tensor(weight, self.weight.shape, self._like, "weight")
        x = self._learn(x) if checked is None else self.as_input(x)
        for hook in self._call_hooks.values():
            hook(self, x)
        if checked is not None and (checked.ndim > 1 or len(self._leading(x)) != (x is not None)):
            outputs = self._broadcast(call, x, checked)
        else:
            try:
                outputs = call(x, checked)
            except IndexError:
                if x is None or len(x) != 1:
                    raise
                outputs = running.as_pair(lambda pair: call(pair, checked), x)
        for hook in self._result_hooks.values():
            hook(self, x, weight, running.first_tensor(outputs))
        return outputs

    def _broadcast(self, call: Callable[[Any, Any], Any], x: Tensor | None, weight: Tensor) -> Any:
        """The module takes one set of weights at a time, with all the samples that share it."""
        _, leading = flatten(
            None if x is None else x.new_empty(*self._leading(x), 0), weight, False, weight.dtype
        )
        together = leading[-1] if x is not None and leading and weight.shape[-2:-1] in [(), (1,)] else 1
        weight = weight.expand(*leading, -1).reshape(math.prod(leading), weight.shape[-1])[::together]
        if x is not None:
            shape = self._input_shape or ()
            x = x.expand(*leading, *shape).reshape(len(weight), together, *shape)

        def one(x: Tensor | None, weight: Tensor) -> Any:
            return (
                call(x, weight)
                if x is None or together > 1
                else running.as_pair(lambda pair: call(pair, weight), x)
            )

        with running.evaluating(self.module):
            outputs = running.each_row(one, x, weight)
        return tree_map(lambda each: each.reshape(*leading, *each.shape[1 if x is None else 2 :]), outputs)

    def _output(self, x: Tensor | None, weight: Tensor | None, **arguments: Any) -> Any:
        return self._run(self._simulator, x, weight, **arguments)[0]

    def _run(
        self,
        measure: Callable[..., Tensor],
        x: Tensor | None,
        weight: Tensor | None,
        others: Any = (),
        options: dict[str, Any] | None = None,
        device: Any = None,
    ) -> tuple[Any, Recorder]:
        import torchquantum as tq

        if device is None and self._device_width:
            device = tq.QuantumDevice(
                self._device_width, bsz=1 if x is None else len(x), device=self._like.device
            )
        arguments = (*(each for each in (device, x) if each is not None), *others)
        with (recorder := Recorder(measure)).watching(self.module, self._layer_ends):
            if weight is None:
                outputs = self.module(*arguments, **options or {})
            else:
                outputs = torch.func.functional_call(self.module, self._split(weight), arguments, options)
            if device is not None and (outputs is None or outputs is device):
                record = recorder.record(device)
                asked: tuple = self._measure or tuple(f"Z{wire}" for wire in range(device.n_wires))
                outputs = recorder.measure(record.origin or record, asked)
                outputs = outputs[0] if x is None and record.rows == 1 else outputs
            elif self._measure:
                raise ValueError(
                    f"measure= would be ignored: {type(self.module).__name__} returns its own result"
                )
        for each in tree_leaves(outputs):
            if isinstance(each, Record):
                each.refuse("as its result")
        if not recorder.measured:
            raise ValueError(
                f"{type(self.module).__name__} measured no QuantumDevice, so no noise would enter"
            )
        vars(self)["n_qubits"] = recorder.measured[0].structure.n_wires
        return outputs, recorder

    @property
    def _simulator(self) -> Simulator:
        key = self._like.dtype, self._like.device
        if key not in self._plans:
            self._plans[key] = Simulator(self._noise, self._shots, self.strengths, self._like)
        return self._plans[key]

    def _trace(self, x: Tensor | None, weight: Tensor | None, first: bool = False) -> Record:
        """The circuit that the module measures. Nothing is simulated: each measurement gives zeros."""

        def zeros(record: Record, measurements: tuple, shots: Shots = None) -> Tensor:
            self._measurements = resolved(measurements, record.structure.n_wires)
            return self._like.new_zeros(record.rows, sum(map(width, self._measurements)))

        with running.evaluating(self.module):
            measured = self._run(zeros, x, weight)[1].measured
        records = list(dict.fromkeys(record.origin or record for record in measured))
        if len(records) > 1 and not first:
            raise NotImplementedError(
                f"{type(self.module).__name__} measures {len(records)} circuits in one call, so it has no one "
                "state; wrap the submodule that runs a single circuit"
            )
        return records[0]

    @property
    def input_shape(self) -> tuple[int, ...] | None:  # type: ignore[override]
        if self._sample is None and running.takes_input(self.module, self._device_width is not None):
            raise ValueError("the circuit of a TorchQuantum module is known only from a call: make one first")
        return self._input_shape

    def as_input(self, x: Any) -> Tensor | None:
        known = self._input_shape
        fits = (
            known is not None
            and x is not None
            and tuple(np.shape(x))[max(np.ndim(x) - len(known), 0) :] == known
        )
        return self._as_tensor(x) if fits else self._learn(x)

    def _learn(self, x: Any) -> Tensor | None:
        """Take the first axis of `x` as the batch, and keep a sample with which to find the circuit."""
        if (x := self._as_tensor(x)) is not None:
            vars(self)["_input_shape"] = tuple(x.shape[1:])
            if len(plain := torch.func.debug_unwrap(x)) and plain.numel():
                with torch._C._DisableFuncTorch():
                    vars(self)["_sample"] = plain.detach().flatten()[: math.prod(x.shape[1:])].clone()
        return x

    def _as_tensor(self, x: Any) -> Tensor | None:
        if x is None:
            return None
        x = x if isinstance(x, Tensor) else torch.tensor(np.array(x), device=self._like.device)
        return x.to(self._like.dtype) if x.is_floating_point() else x

    def _leading(self, x: Tensor | None) -> tuple[int, ...]:
        return () if x is None else tuple(x.shape[: x.ndim - len(self._input_shape or ())])

    def batch(self, x: Any = None, weight: Any = None) -> tuple[Batch, tuple[int, ...]]:
        x, own = self.as_input(x), self.weight
        weight = as_tensor(own if weight is None else weight, own.shape, own, "weight")
        # The module's input keeps its dtype, as only a batch's states do.
        states = None if x is None else x.reshape(*self._leading(x), 1, math.prod(self._input_shape or ()))
        return flatten(states, weight, True, own.dtype)

    def derivatives(self, wires: Wires | None = None) -> Any:
        structure = self._latest_structure()
        layer = self._simulator.layer(structure, (State(),))
        numbers = partial(self._numbers, structure, False)
        return ChainedDerivatives(layer.derivatives(wires), structure, numbers, layer.strengths.join)

    def _latest_structure(self, first: bool = False) -> Structure:
        return self._trace(
            None if self.input_shape is None else self._pair(self._sample), None, first
        ).structure

    def _pair(self, sample: Tensor | None) -> Tensor | None:
        """A batch of two, which tells the angles that differ between samples from those that do not."""
        if sample is None:
            return None
        return self._as_tensor(
            torch.stack([sample, sample]).view(2, *self._input_shape or ()).to(self._like.device)
        )

    def _numbers(
        self, structure: Structure, first: bool, x: Tensor | None, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        def one(sample: Tensor | None, weight: Tensor) -> tuple[Tensor, Tensor]:
            record = self._trace(self._pair(sample), weight, first)
            if record.structure != structure or (record.rows != (1 if sample is None else 2) and not first):
                raise NotImplementedError(
                    f"{type(self.module).__name__} must run one and the same circuit once for each sample to "
                    "have a QFIM; wrap the submodule that does"
                )
            numbers = record.numbers()[0]
            return numbers, record.start[0] if structure.start == "kets" else numbers[:0].detach()  # type: ignore[index]

        return running.each_row(one, x, weight)

    def _description(self) -> Description:
        structure = self._latest_structure(first=True)
        return Description(structure, partial(self._numbers, structure, True), self._sample, self.weight)

    @property
    def circuit(self) -> Circuit:
        """The first circuit that the module measures, in the weights of `weight`, with `circuit_inputs`."""
        return self._description().circuit()

    @property
    def noisy_circuit(self) -> Circuit:
        return add_noise(self.circuit, self._noise)

    def circuit_inputs(self, x: Any) -> Tensor | None:
        x = self.as_input(x)
        return self._description().inputs(
            None if x is None else x.reshape(-1, math.prod(self._input_shape or ()))
        )

    @property
    def measurements(self) -> tuple:
        """What the module measures last."""
        self._latest_structure(first=True)
        return self._measurements

    def mean_measurement(self, outputs: Tensor) -> Tensor:
        """The mean of what the module returns."""
        return outputs.mean()

    def with_noise(self, noise: Noise) -> TorchQuantumLayer:
        return self._twin(noise, self._shots)

    def with_shots(self, shots: Shots) -> TorchQuantumLayer:
        return self._twin(self._noise, shots)

    def _twin(self, noise: Noise, shots: Shots) -> TorchQuantumLayer:
        twin = TorchQuantumLayer(
            self.module, noise, shots, self._measure, self._device_width, self._end_layer_after
        )
        twin._like = self._like
        for name in ("_frozen", "_sample", "_result_hooks", "_input_shape", "n_qubits"):
            setattr(twin, name, getattr(self, name))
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


def _is_device(value: Any) -> bool:
    import torchquantum as tq

    return isinstance(value, tq.QuantumDevice)
