"""The torch module that runs a noisy circuit."""

from __future__ import annotations

import hashlib
import math
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ..circuits.checks import Wires, as_wires
from ..circuits.circuit import Circuit
from ..circuits.instructions import ChannelOp, GateOp, LayerEnd
from ..circuits.measurements import Measure, State, resolve, width
from ..circuits.symbols import symbols_in
from ..engine.batch import Batch
from ..engine.simulation import Derivatives
from ..noise.rules import Noise, add_noise, as_rules
from .arguments import as_input, as_tensor, check_strengths, flatten, symbolic_channels
from .outputs import Outputs
from .strengths import Strengths


class QuantumLayer(nn.Module):
    """Runs a snapshot of `circuit` under `noise`, and returns what `measure` asks for.

    Args:
        circuit: What to run. Its weights become `self.weight`, flat, in the order declared.
        measure: One measurement or a list, joined along the last axis. The default is Z on each wire.
        noise: One rule or a list.
        init: The first weights: numbers, or a function like those of `torch.nn.init`. The default is uniform
            on [0, 2π).

    Shapes: (..., n_inputs), or (..., d, d) after `state_input`, to (..., n_outputs), or (..., d, d) for `State`.
    """

    def __init__(
        self, circuit: Circuit, measure: Measure = None, noise: Noise = None, *, init: Any = None
    ) -> None:
        super().__init__()
        if not isinstance(circuit, Circuit):
            raise TypeError(f"QuantumLayer takes a Circuit, got {circuit!r}")
        self._circuit = circuit.copy()
        self._measurements = resolve(measure, circuit.n_qubits)
        self._noise = as_rules(noise)
        self._noisy = add_noise(self._circuit, self._noise)
        self._symbolic = symbolic_channels(self._noisy)
        self._plans: dict[Any, Any] = {}
        self._call_hooks: OrderedDict[int, Callable[..., None]] = OrderedDict()
        self.n_qubits = circuit.n_qubits
        self.input_shape: tuple[int, ...] | None = (circuit.n_inputs,) if circuit.n_inputs else None
        if circuit.encoding and circuit.takes_states:
            self.input_shape = (2 ** len(circuit.encoding.wires),) * 2
        self.weight = nn.Parameter(_initial_weights(circuit.n_weights, init))
        self.strengths = Strengths(self._noisy.instructions)

    # What a layer was built from can be read but not changed, so its plans never go stale.
    @property
    def circuit(self) -> Circuit:
        return self._circuit.copy()

    @property
    def noisy_circuit(self) -> Circuit:
        """The circuit with the rules' channels in it. Trainable ones show their first strength."""
        return self._noisy.copy()

    @property
    def noise(self) -> tuple:
        return self._noise

    @property
    def measurements(self) -> tuple:
        return self._measurements

    @property
    def n_outputs(self) -> int:
        """The length of the output's last axis."""
        first = self._measurements[0]
        return (
            2 ** len(first.wires or ()) if isinstance(first, State) else sum(map(width, self._measurements))
        )

    @property
    def weight_layers(self) -> np.ndarray:
        """For each weight, the number of the circuit layer that first uses it; 0 for one that none uses."""
        firsts, layer = dict[int, int](), 0
        for op in self._noisy.instructions:
            layer += isinstance(op, LayerEnd)
            for symbol in (symbol for value in op.parameters for symbol in symbols_in(value)):
                if symbol.kind == "weight":
                    firsts.setdefault(symbol.index, layer)
        return np.array([firsts.get(index, 0) for index in range(self._circuit.n_weights)], dtype=np.int64)

    def forward(self, x: Any = None, *, weight: Any = None) -> Tensor:
        """The measurements. `weight` stands in for `self.weight`; its leading axes broadcast with those of `x`."""
        return self._evaluate(None, x, weight)

    def density_matrix(self, x: Any = None, *, weight: Any = None, wires: Wires | None = None) -> Tensor:
        """The final state on `wires`, in that order: complex, differentiable, with shape (..., d, d)."""
        return self._evaluate(self._wires(wires), x, weight)

    def with_noise(self, noise: Noise) -> QuantumLayer:
        """A layer with these rules in place of this one's, sharing the weights."""
        return self._twin(self._circuit, noise)

    def noiseless(self) -> QuantumLayer:
        """A layer with no rules and no channels placed by hand, sharing the weights."""
        gates = (op for op in self._circuit.instructions if not isinstance(op, ChannelOp))
        return self._twin(self._circuit.with_instructions(gates), None)

    def register_call_hook(self, hook: Callable[[QuantumLayer, Tensor | None], None]) -> RemovableHandle:
        """Call `hook(layer, x)` with the checked input of each evaluation, whichever method makes it."""
        handle = RemovableHandle(self._call_hooks)
        self._call_hooks[handle.id] = hook
        return handle

    def derivatives(self, wires: Wires | None = None) -> Derivatives:
        """The engine's source of exact state derivatives, for arguments from `batch`."""
        key = Derivatives, self._wires(wires)
        if key not in self._plans:
            self._plans[key] = Derivatives(self.strengths.bind(self._noisy), key[1])
        return self._plans[key]

    def batch(self, x: Any = None, weight: Any = None) -> tuple[Batch, tuple[int, ...]]:
        """The checked arguments as the engine takes them, and their common leading shape."""
        own, strengths = self.weight, self.strengths
        x = as_input(x, self.input_shape, own)
        weight = as_tensor(own if weight is None else weight, own.shape[-1:], own, "weight")
        if strengths.channels:
            weight = strengths.join(weight)
        dtype = torch.float64 if own.dtype is torch.float64 else torch.float32
        batch, leading = flatten(x, weight, self._circuit.takes_states, dtype)
        if self._symbolic:
            check_strengths(self._symbolic, batch)
        return batch, leading

    def _evaluate(self, state_wires: tuple[int, ...] | None, x: Any, weight: Any) -> Tensor:
        if (
            torch.compiler.is_compiling()
        ):  # the engine is compiled already, and is no graph of torch operations
            return torch.compiler.disable(self._evaluate)(state_wires, x, weight)
        own = self.weight
        if (
            torch._C._is_any_autocast_enabled()
            and not own.is_meta
            and torch.is_autocast_enabled(own.device.type)
        ):
            with torch.autocast(own.device.type, enabled=False):
                return self._evaluate(state_wires, x, weight)
        batch, leading = self.batch(x, weight)
        for hook in self._call_hooks.values():
            hook(self, as_input(x, self.input_shape, own))
        if (outputs := self._plans.get(state_wires)) is None:
            measurements = self._measurements if state_wires is None else (State(state_wires),)
            outputs = self._plans[state_wires] = Outputs(self.strengths.bind(self._noisy), measurements)
        result = outputs(batch)
        if len(leading) != 1:
            result = result.reshape(*leading, *result.shape[1:])
        return result if own.dtype is batch.dtype or result.is_complex() else result.to(own.dtype)

    def _wires(self, wires: Wires | None) -> tuple[int, ...]:
        return self._circuit.wires if wires is None else as_wires(wires, self.n_qubits)

    def _twin(self, circuit: Circuit, noise: Noise) -> QuantumLayer:
        twin = QuantumLayer(circuit, self._measurements, noise, init=0.0).train(self.training)
        twin.weight = self.weight
        mine = dict(zip(self.strengths.channels, self.strengths, strict=True))
        for i, channel in enumerate(twin.strengths.channels):
            twin.strengths[i] = mine[channel] if channel in mine else twin.strengths.new(channel, self.weight)
        return twin

    def extra_repr(self) -> str:
        return f"{self._circuit!r}, n_outputs={self.n_outputs}, noise={list(self._noise)}"

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_plans": {}}

    def _signature(self) -> dict[str, Any]:
        """What stored weights and strengths belong to. It is kept in checkpoints, so it must not change."""
        gates = [
            (
                op.name,
                op.wires,
                sorted({(s.kind, s.index) for value in op.parameters for s in symbols_in(value)}),
            )
            for op in self._circuit.instructions
            if isinstance(op, GateOp)
        ]
        digest = hashlib.sha256(repr((self.n_qubits, gates)).encode()).hexdigest()[:16]
        trained = zip(self.strengths.channels, self.strengths, strict=True)
        return {"circuit": digest, "strengths": [f"{type(c).__name__}{list(p.shape)}" for c, p in trained]}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]].update(self._signature())

    def _load_from_state_dict(self, state: dict, prefix: str, metadata: dict, *others: Any) -> None:  # type: ignore[override]
        mine, errors = self._signature(), others[-1]
        if metadata.get("circuit", mine["circuit"]) != mine["circuit"]:
            errors.append(
                f"{prefix}weight was saved from a circuit with other gates, wires or symbols than {self._circuit!r}"
            )
            return
        if (
            metadata.get("strengths", mine["strengths"]) != mine["strengths"]
        ):  # other noise keeps its own strengths
            for key in [key for key in state if key.startswith(f"{prefix}strengths.")]:
                del state[key]
            state.update(self.strengths.state_dict(prefix=f"{prefix}strengths."))
        super()._load_from_state_dict(state, prefix, metadata, *others)


def _initial_weights(count: int, init: Any) -> Tensor:
    weights = torch.zeros(count)
    if init is None:
        return weights.uniform_(0, 2 * math.pi)
    values = init(weights) if callable(init) else init
    if values is None:
        return weights
    if isinstance(values, str):
        raise ValueError(f"init must be numbers, or a function that fills a tensor, got {values!r}")
    values = torch.as_tensor(values).detach()
    if values.ndim and values.numel() != count:
        raise ValueError(f"init has {values.numel()} values, but the circuit has {count} weights")
    return weights.copy_(values.flatten())
