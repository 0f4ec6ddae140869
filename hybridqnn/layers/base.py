"""What the diagnostics and the monitors need of a layer."""

from __future__ import annotations

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from ..circuits.channels import PauliChannel
from ..circuits.checks import Wires
from ..circuits.circuit import Circuit
from ..circuits.instructions import LayerEnd
from ..circuits.measurements import State, width
from ..circuits.paulis import format_string, parse_string
from ..circuits.symbols import symbols_in
from ..engine.batch import Batch
from ..engine.simulation import Derivatives
from ..noise.rules import Noise, as_rules
from ..noise.scaled import Scaled
from .arguments import formulas, is_finite
from .shots import Shots, as_shots
from .strengths import Strengths


class Layer(nn.Module):
    """A module that runs a circuit: a `QuantumLayer`, or a wrapped TorchQuantum model.

    Attributes:
        weight: The circuit's M weights, flat.
        input_shape: The shape of one sample, or None where there is no input.
        strengths: The parameters of the trainable channels.
    """

    n_qubits: int
    weight: Tensor
    input_shape: tuple[int, ...] | None
    strengths: Strengths

    def __init__(self, noise: Noise, shots: Shots) -> None:
        super().__init__()
        self._noise, self._shots = as_rules(noise), as_shots(shots)
        self._plans: dict[Any, Any] = {}
        self._call_hooks: OrderedDict[int, Callable[..., None]] = OrderedDict()
        self._result_hooks: OrderedDict[int, Callable[..., None]] = OrderedDict()

    # What a layer was built from can be read but not changed, so its plans never go stale.
    @property
    def noise(self) -> tuple:
        return self._noise

    @property
    def shots(self) -> Shots:
        return self._shots

    @property
    def circuit(self) -> Circuit:
        raise NotImplementedError

    @property
    def noisy_circuit(self) -> Circuit:
        """The circuit with the rules' channels in it. Trainable ones show their first strength."""
        raise NotImplementedError

    @property
    def measurements(self) -> tuple:
        raise NotImplementedError

    @property
    def n_outputs(self) -> int:
        """The length of the last axis of what is measured."""
        first = (measurements := self.measurements)[0]
        return 2 ** len(first.wires or ()) if isinstance(first, State) else sum(map(width, measurements))

    @property
    def weight_layers(self) -> np.ndarray:
        """For each weight, the number of the circuit layer that first uses it; 0 for one that none uses."""
        if "weight_layers" not in self._plans:
            self._plans["weight_layers"] = _first_layers(self.noisy_circuit)
        return self._plans["weight_layers"].copy()

    def forward(self, x: Any = None, *, weight: Any = None) -> Any:
        """The output. `weight` stands in for `self.weight`; its leading axes broadcast with those of `x`."""
        raise NotImplementedError

    def density_matrix(self, x: Any = None, *, weight: Any = None, wires: Wires | None = None) -> Tensor:
        """The final state on `wires`, in that order: complex, differentiable, with shape (..., d, d).

        It is exact: neither shots nor readout error enter.
        """
        raise NotImplementedError

    def with_noise(self, noise: Noise) -> Layer:
        """A layer with these rules in place of this one's, sharing the weights."""
        raise NotImplementedError

    def with_noise_scale(self, factor: float) -> Layer:
        """A layer whose probabilities, durations and readout rates are `factor` times these, sharing the weights."""
        return self.with_noise(Scaled(self._noise, factor))

    def with_shots(self, shots: Shots) -> Layer:
        """A layer with these shots, or with None an exact one, sharing the weights."""
        raise NotImplementedError

    def noiseless(self) -> Layer:
        """A layer with no rules and no channels placed by hand, sharing the weights. It keeps the shots."""
        return self.with_noise(None)

    def register_call_hook(self, hook: Callable[[Any, Tensor | None], None]) -> RemovableHandle:
        """Call `hook(layer, x)` with the checked input of each evaluation, whichever method makes it."""
        handle = RemovableHandle(self._call_hooks)
        self._call_hooks[handle.id] = hook
        return handle

    def register_result_hook(self, hook: Callable[[Any, Any, Any, Tensor], None]) -> RemovableHandle:
        """Call `hook(layer, x, weight, result)` after each evaluation, with the arguments as they were given.

        The layers that share these weights, such as those from `with_noise`, share the hook. Copies do not.
        """
        handle = RemovableHandle(self._result_hooks)
        self._result_hooks[handle.id] = hook
        return handle

    def as_input(self, x: Any) -> Tensor | None:
        """The checked input as a tensor. A layer that learns `input_shape` from its input knows it after this."""
        raise NotImplementedError

    def circuit_inputs(self, x: Any) -> Tensor | None:
        """What a `QuantumLayer` of `self.circuit` must be given to run as this layer does on `x`."""
        return self.as_input(x)

    def parameters_from(self, weight: Tensor) -> dict[str, Tensor]:
        """What makes `torch.func.functional_call` use `weight`, of shape (M,), in place of `self.weight`."""
        raise NotImplementedError

    def mean_measurement(self, outputs: Tensor) -> Tensor:
        """The diagnostics' default cost: the mean over the measurements, and over the batch."""
        raise NotImplementedError

    def batch(self, x: Any = None, weight: Any = None) -> tuple[Batch, tuple[int, ...]]:
        """The checked arguments as `derivatives` takes them, and their common leading shape."""
        raise NotImplementedError

    def check_finite(self, batch: Batch, result: Tensor) -> None:
        """Refuse a result from these arguments that is not finite, naming the expression that is to blame."""
        if is_finite(result):
            return
        for expression in formulas(self.noisy_circuit):
            if len(rows := (~batch.value(expression).isfinite()).nonzero()):
                raise ValueError(f"{expression} has no finite value for sample {rows[0].item()}")
        raise ValueError("the result is not finite: an angle, or its derivative, is infinite at this point")

    def derivatives(self, wires: Wires | None = None) -> Derivatives:
        """The source of the state's exact derivatives, for arguments from `batch`."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_plans": {}, "_result_hooks": OrderedDict()}

    def _structure(self) -> Any:
        """What stored weights belong to. A digest of its `repr` is kept in checkpoints, so it must not change."""
        raise NotImplementedError

    def _pauli_strings(self) -> dict[str, list[str]]:
        """For each parameter with an entry for each of some Pauli strings, those strings in order."""
        return {
            f"strengths.{i}": [format_string(parse_string(text)) for text in channel.strengths]
            for i, channel in enumerate(self.strengths.channels)
            if isinstance(channel, PauliChannel) and channel.n_trainable > 1
        }

    def _signature(self) -> dict[str, Any]:
        digest = hashlib.sha256(repr(self._structure()).encode()).hexdigest()[:16]
        trained = zip(self.strengths.channels, self.strengths, strict=True)
        strengths = [f"{type(c).__name__}{list(p.shape)}" for c, p in trained]
        return {"circuit": digest, "strengths": strengths, "strings": self._pauli_strings()}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if hasattr(destination, "_metadata"):
            destination._metadata[prefix[:-1]].update(self._signature())

    def _load_from_state_dict(self, state: dict, prefix: str, metadata: dict, *others: Any) -> None:
        mine, errors = self._signature(), others[-1]
        if misfit := self._misfit(metadata, mine):
            errors.append(prefix + misfit)
            state.update(self.state_dict(prefix=prefix))  # loading goes on, and must change nothing
        elif metadata.get("strengths", mine["strengths"]) != mine["strengths"]:  # other noise keeps its own
            for key in [key for key in state if key.startswith(f"{prefix}strengths.")]:
                del state[key]
            state.update(self.strengths.state_dict(prefix=f"{prefix}strengths."))
        super()._load_from_state_dict(state, prefix, metadata, *others)

    def _misfit(self, saved: dict[str, Any], mine: dict[str, Any]) -> str | None:
        """Why parameters of the right shape would mean something else here, given both signatures."""
        if saved.get("circuit", mine["circuit"]) != mine["circuit"]:
            return (
                "weight was saved from a circuit with other gates, wires or symbols than that of "
                f"{type(self).__name__}({self.extra_repr()})"
            )
        for name, strings in mine["strings"].items():
            theirs = saved.get("strings", {}).get(name, strings)
            if len(theirs) == len(strings) and theirs != strings:
                return f"{name} was saved for the Pauli strings {theirs}, in that order, but has {strings}"
        return None


def _first_layers(circuit: Circuit) -> np.ndarray:
    firsts, layer = dict[int, int](), 0
    for op in circuit.instructions:
        layer += isinstance(op, LayerEnd)
        for symbol in (symbol for value in op.parameters for symbol in symbols_in(value)):
            if symbol.kind == "weight":
                firsts.setdefault(symbol.index, layer)
    return np.array([firsts.get(index, 0) for index in range(circuit.n_weights)], dtype=np.int64)
