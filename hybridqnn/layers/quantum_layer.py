"""The torch module that runs a noisy circuit."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from ..circuits.checks import Wires, as_wires
from ..circuits.circuit import Circuit
from ..circuits.instructions import ChannelOp, GateOp
from ..circuits.measurements import State, width
from ..circuits.paulis import PauliSum, format_string
from ..circuits.symbols import symbols_in
from ..engine.batch import Batch
from ..engine.simulation import Derivatives
from ..noise.readout import confusions
from ..noise.rules import Noise, add_noise, plain_rules
from ..noise.scaled import Scaled, amplified_uses, scale_channels
from .arguments import (
    as_input,
    as_tensor,
    can_check,
    check_strengths,
    flatten,
    formulas,
    symbolic_channels,
)
from .base import Layer
from .observables import Measured, Observables
from .outputs import Outputs
from .shots import SampledOutputs, Shots
from .strengths import Strengths


class QuantumLayer(Layer):
    """Runs a snapshot of `circuit` under `noise`, and returns what `measure` asks for.

    Args:
        circuit: What to run. Its weights become `self.weight`, flat, in the order declared.
        measure: One measurement or a list, joined along the last axis. The default is Z on each wire.
        noise: One rule or a list.
        shots: How many shots each sample gets in each basis, drawn from torch's generator; None is exact. The
            gradient is that of the exact values, unless this is a `ParameterShift`.
        init: The first weights: numbers, or a function like those of `torch.nn.init`. The default is uniform
            on [0, 2π).
        device, dtype: Those of the parameters, as for torch's own layers.

    Shapes: (..., n_inputs), or (..., d, d) after `state_input`, to (..., n_outputs), or (..., d, d) for `State`.
    """

    def __init__(
        self,
        circuit: Circuit,
        measure: Measured = None,
        noise: Noise = None,
        shots: Shots = None,
        init: Any = None,
        *,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__(noise, shots)
        if not isinstance(circuit, Circuit):
            raise TypeError(f"QuantumLayer takes a Circuit, got {circuit!r}")
        self._circuit = circuit.copy()
        self.weight = nn.Parameter(
            _initial_weights(torch.zeros(circuit.n_weights, device=device, dtype=dtype), init)
        )
        self.observables = Observables(measure, circuit.n_qubits, self.weight)
        self._measurements, self._combines = self.observables.plain, bool(self.observables)
        self._noisy = add_noise(self._circuit, self._noise)
        self._symbolic = symbolic_channels(self._noisy)
        self._can_fail = bool(formulas(self._noisy))
        self.n_qubits, self._weight_shape = circuit.n_qubits, (circuit.n_weights,)
        self.input_shape = (circuit.n_inputs,) if circuit.n_inputs else None
        if circuit.encoding and circuit.takes_states:
            self.input_shape = (2 ** len(circuit.encoding.wires),) * 2
        channels = (op.channel for op in self._noisy.instructions if isinstance(op, ChannelOp))
        self.strengths = Strengths(channels, self.weight)
        self._trains_noise = bool(self.strengths.channels)
        if self._trains_noise:
            self._symbolic += amplified_uses(self.strengths.bind(self._noisy))
        measured = (
            wire for each in self._measurements if not isinstance(each, State) for wire in each.wires or ()
        )
        self._confusions = confusions(plain_rules(self._circuit, self._noise), dict.fromkeys(measured))
        if self._shots or self._confusions:  # so that what they cannot do is refused here
            self._plan(None)

    @property
    def circuit(self) -> Circuit:
        return self._circuit.copy()

    @property
    def noisy_circuit(self) -> Circuit:
        return self._noisy.copy()

    @property
    def measurements(self) -> tuple:
        """A trainable observable stands here as the `PauliSum` that it is now."""
        return self.observables.current()

    def forward(self, x: Any = None, *, weight: Any = None) -> Tensor:
        return self._evaluate(None, x, weight)

    def density_matrix(self, x: Any = None, *, weight: Any = None, wires: Wires | None = None) -> Tensor:
        return self._evaluate(self._wires(wires), x, weight)

    def with_noise(self, noise: Noise) -> QuantumLayer:
        return self._twin(self._circuit, noise, self._shots)

    def with_noise_scale(self, factor: float) -> QuantumLayer:
        return self._twin(scale_channels(self._circuit, factor), Scaled(self._noise, factor), self._shots)

    def with_shots(self, shots: Shots) -> QuantumLayer:
        return self._twin(self._circuit, self._noise, shots)

    def noiseless(self) -> QuantumLayer:
        gates = (op for op in self._circuit.instructions if not isinstance(op, ChannelOp))
        return self._twin(self._circuit.with_instructions(gates), None, self._shots)

    def as_input(self, x: Any) -> Tensor | None:
        return as_input(x, self.input_shape, self.weight)

    def parameters_from(self, weight: Tensor) -> dict[str, Tensor]:
        return {"weight": weight}

    def mean_measurement(self, outputs: Tensor) -> Tensor:
        """Probabilities and states sum to one, so each counts with its first entry: the chance of all zeros."""
        if isinstance(self._measurements[0], State):
            return outputs[..., 0, 0].real.mean()
        firsts = list(accumulate(map(width, self.observables.given[:-1]), initial=0))
        return (outputs if len(firsts) == outputs.shape[-1] else outputs[..., firsts]).mean()

    def derivatives(self, wires: Wires | None = None) -> Derivatives:
        key = Derivatives, self._wires(wires)
        if key not in self._plans:
            self._plans[key] = Derivatives(self.strengths.bind(self._noisy), key[1])
        return self._plans[key]

    def batch(self, x: Any = None, weight: Any = None) -> tuple[Batch, tuple[int, ...]]:
        return self._batch(x, weight, self.weight)

    def _batch(self, x: Any, weight: Any, own: Tensor) -> tuple[Batch, tuple[int, ...]]:
        x = as_input(x, self.input_shape, own)
        weight = as_tensor(own if weight is None else weight, self._weight_shape, own, "weight")
        if self._trains_noise:
            weight = self.strengths.join(weight)
        dtype = torch.float64 if own.dtype is torch.float64 else torch.float32
        batch, leading = flatten(x, weight, self._circuit.takes_states, dtype)
        if self._symbolic:
            check_strengths(self._symbolic, batch)
        return batch, leading

    def _evaluate(self, state_wires: tuple[int, ...] | None, x: Any, weight: Any) -> Tensor:
        if torch.compiler.is_compiling():  # the engine is compiled already, and is no torch graph
            return torch.compiler.disable(self._evaluate)(state_wires, x, weight)
        own = self.weight
        if (
            torch._C._is_any_autocast_enabled()
            and not own.is_meta
            and torch.is_autocast_enabled(own.device.type)
        ):
            with torch.autocast(own.device.type, enabled=False):
                return self._evaluate(state_wires, x, weight)
        batch, leading = self._batch(x, weight, own)
        for hook in self._call_hooks.values():
            hook(self, self.as_input(x))
        result = (self._plans.get(state_wires) or self._plan(state_wires))(batch)
        if self._can_fail:
            self.check_finite(batch, result)
        for hook in self._result_hooks.values():
            hook(self, x, weight, result)
        if self._combines and state_wires is None:
            result = self.observables.combine(result)
        if len(leading) != 1:
            result = result.unflatten(0, leading) if leading else result.squeeze(0)
        return result if own.dtype is batch.dtype or result.is_complex() else result.to(own.dtype)

    def _plan(self, state_wires: tuple[int, ...] | None) -> Outputs | SampledOutputs:
        circuit = self.strengths.bind(self._noisy)
        if state_wires is not None:
            plan: Any = Outputs(circuit, [State(state_wires)], {})
        elif self._shots is None:
            plan = Outputs(circuit, self._measurements, self._confusions)
        else:
            n_weights = circuit.n_weights + sum(each.numel() for each in self.strengths)
            plan = SampledOutputs(circuit, n_weights, self._measurements, self._confusions, self._shots)
        self._plans[state_wires] = plan
        return plan

    def _wires(self, wires: Wires | None) -> tuple[int, ...]:
        return self._circuit.wires if wires is None else as_wires(wires, self.n_qubits)

    def _twin(self, circuit: Circuit, noise: Noise, shots: Shots) -> QuantumLayer:
        twin = QuantumLayer(circuit, self.observables.given, noise, shots, init=0.0).train(self.training)
        twin.weight, twin._result_hooks = self.weight, self._result_hooks
        twin.observables = self.observables
        twin.strengths.share(self.strengths, self.weight)
        return twin

    def extra_repr(self) -> str:
        shots = f", shots={self._shots}" if self._shots else ""
        return f"{self._circuit!r}, n_outputs={self.n_outputs}, noise={list(self._noise)}{shots}"

    def _pauli_strings(self) -> dict[str, list[str]]:
        trained = enumerate(self.observables.trained)
        strings = {f"observables.{i}": list(map(format_string, each.strings)) for i, each in trained}
        return super()._pauli_strings() | strings

    def _structure(self) -> Any:
        circuit = self._circuit.origin or self._circuit
        gates = [
            (
                op.name,
                op.wires,
                sorted({(s.kind, s.index) for value in op.parameters for s in symbols_in(value)}),
                *(sorted(op.operator.terms) if isinstance(op.operator, PauliSum) else ()),
            )
            for op in circuit.instructions
            if isinstance(op, GateOp)
        ]
        return circuit.n_qubits, gates


def _initial_weights(weights: Tensor, init: Any) -> Tensor:
    if not weights.is_floating_point():
        raise ValueError(f"dtype must be a real floating-point type, got {weights.dtype}")
    count = len(weights)
    if init is None:
        return weights.uniform_(0, 2 * math.pi)
    values = init(weights) if callable(init) else init
    if values is None:
        return weights
    if isinstance(values, str):
        raise ValueError(f"init must be numbers, or a function that fills a tensor, got {values!r}")
    values = torch.as_tensor(values, dtype=weights.dtype).detach()
    if values.ndim and values.numel() != count:
        raise ValueError(f"init has {values.numel()} values, but the circuit has {count} weights")
    if can_check(values) and not values.isfinite().all():
        raise ValueError("init holds NaN or infinity; weights must be finite")
    return weights.copy_(values.flatten())
