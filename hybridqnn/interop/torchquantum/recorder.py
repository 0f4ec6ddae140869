"""What TorchQuantum's gates and measurements do during a call. The arguments are named as they are there."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Integral
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...circuits.measurements import Probabilities
from ...circuits.paulis import MATRICES, PauliSum
from . import matrices
from .gates import FIXED, LAYER_END, ROTATIONS, Gate
from .interception import intercepted
from .record import Meter, Record

Original = Callable[..., Any]

_H = (MATRICES[1] + MATRICES[3]) / np.sqrt(2)
_COS, _SIN = np.cos(np.pi / 8), np.sin(np.pi / 8)
_LETTERS = {"I": "I", "PauliX": "X", "PauliY": "Y", "PauliZ": "Z", "Hadamard": "H"}
_TURNS = {
    letter: np.array(matrix, np.complex128).tobytes()
    for letter, matrix in {"X": _H, "Y": _H @ np.diag([1, -1j]), "H": [[_COS, _SIN], [-_SIN, _COS]]}.items()
}
_NO_GRAPH = SimpleNamespace(add_func=lambda **_: None)


class Recorder:
    """Gathers the gates of one call in each device's `Record`, and hands measurements to `measure`."""

    def __init__(self, measure: Meter) -> None:
        self._measure: Meter | None = measure
        self._given: dict[nn.Module, Tensor] = {}
        self._latest: Any = None
        self.measured: list[Record] = []

    @contextmanager
    def watching(self, layers: Iterable[nn.Module]) -> Iterator[None]:
        """Record what this thread does. Each of `layers` ends a layer of the circuit."""
        with intercepted(self), ExitStack() as hooks:
            for each in layers:
                hooks.callback(each.register_forward_hook(self._end_layer).remove)
            try:
                yield
            finally:
                self._measure = None

    def measure(self, record: Record, measurements: tuple, shots: int | None = None) -> Tensor:
        if self._measure is None:
            raise RuntimeError("this device was used by a wrapped module, so it holds no state of its own")
        self.measured.append(record)
        return self._measure(record, measurements, shots)

    def record(self, device: Any) -> Record:
        if device.device_name == "noisedevice":
            raise NotImplementedError("NoiseDevice is not supported: use QuantumDevice, and give noise=")
        states = device._buffers["states"]
        if isinstance(states, Record):
            return states
        return self._started(device, states, None if _are_zeros(states) else _as_kets(states))

    def _started(self, device: Any, states: Tensor, start: Tensor | None) -> Record:
        shape = torch.Size([len(states), *(2,) * device.n_wires])
        record = device._buffers["states"] = Record(self.measure, shape, states.device, start)
        return record

    def _add(self, device: Any, gate: Gate, angles: Tensor | None = None) -> None:
        record = self.record(device)
        if angles is not None:
            rows, count = angles.shape
            if rows not in (1, record.rows):
                raise ValueError(
                    f"{gate.name} got angles for {rows} samples, but the device has {record.rows}"
                )
            gate = Gate(gate.name, gate.wires, gate.inverse, count, rows != 1, gate.operator)
            angles = angles if angles.device == record.device else angles.to(record.device)
        device._buffers["states"], self._latest = record.then(gate, angles), device

    def _end_layer(self, *_: Any) -> None:
        if self._latest is not None:
            self._add(self._latest, Gate(LAYER_END, tuple(range(self._latest.n_wires))))

    def gate(
        self,
        original: Original,
        name: str,
        mat: Any,
        method: str,
        q_device: Any,
        wires: Any,
        params: Any = None,
        n_wires: int | None = None,
        static: bool = False,
        parent_graph: Any = None,
        inverse: bool = False,
    ) -> None:
        if q_device.record_op and not torch._C._are_functorch_transforms_active():
            # In static mode it only writes op_history.
            original(name, mat, method, q_device, wires, params, n_wires, True, _NO_GRAPH, inverse)
        gate = Gate(name, _as_wires(wires), bool(inverse))
        if name in FIXED:
            self._add(q_device, gate)
        elif name in ROTATIONS:
            self._add(q_device, gate, _as_angles(params, name))
        elif name.startswith("qubitunitary"):
            self._add_matrix(q_device, gate, mat if params is None else _given_matrix(name, mat, params))
        elif isinstance(mat, Tensor) or params is None:
            self._add(q_device, _constant(gate, mat if isinstance(mat, Tensor) else mat(len(gate.wires))))
        elif name != "globalphase":
            cause = "its matrix there is not unitary; use cu3" if name == "cu2" else "it is not a known gate"
            raise NotImplementedError(f"TorchQuantum's {name} cannot be run: {cause}")

    def _add_matrix(self, device: Any, gate: Gate, matrix: Tensor) -> None:
        side = 2 ** len(gate.wires)
        if matrix.shape[-2:] != (side, side):
            raise ValueError(f"{gate.name} on wires {list(gate.wires)} got the shape {tuple(matrix.shape)}")
        matrix = matrix.reshape(-1, side, side)
        matrices.check_unitary(matrix, gate.name)
        if len(gate.wires) <= matrices.MAX_LIVE_WIRES:
            self._add(device, gate, matrices.angles(matrix))
        else:
            self._add(device, _constant(gate, matrix))

    def reset(self, original: Original, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(
            "TorchQuantum's reset cannot be run: it post-selects the wire on 0, which no channel does; "
            "Circuit.reset is the physical one"
        )

    def operator(
        self,
        original: Original,
        op: Any,
        q_device: Any,
        wires: Any = None,
        params: Any = None,
        inverse: Any = None,
    ) -> None:
        """On a copy of its attributes, since it sets `params` on itself, to tensors that it would refuse or keep."""
        if params is not None:
            self._given[op] = params
        stand_in = SimpleNamespace(**vars(op))
        stand_in.func, stand_in.params = op.func, self._given.get(op, op.params)
        original(stand_in, q_device, wires, None, inverse)
        vars(op).update(wires=stand_in.wires, inverse=stand_in.inverse)

    def evolution(self, original: Original, op: Any, qdev: Any, wires: Any) -> None:
        terms = zip(op.hamil.paulis, op.hamil.coeffs, strict=True)
        hamiltonian = sum((PauliSum({_as_string(text): value}) / 2 for text, value in terms), PauliSum({}))
        if hamiltonian.wires:
            self._add(
                qdev, Gate(type(op).__name__, _as_wires(wires), operator=hamiltonian), op.theta.view(1, 1)
            )

    def set_states(self, original: Original, device: Any, states: Any) -> None:
        if isinstance(states, Record):
            device._buffers["states"] = states.reshape(states.rows, *(2,) * device.n_wires)
        else:
            self._started(device, states, _as_kets(states.reshape(len(states), 2**device.n_wires)))

    def encode(self, original: Original, encoder: Any, qdev: Any, x: Tensor) -> None:
        if x.is_complex():
            original(encoder, qdev, x)
        else:
            self._started(qdev, x, x)

    def counts(
        self, original: Original, qdev: Any, n_shots: int = 1024, draw_id: int | None = None
    ) -> list[OrderedDict[str, int]]:
        """Drawn from torch's generator, like all our shots. TorchQuantum's own come from Python's."""
        shares = self.measure(self.record(qdev), (Probabilities(),), n_shots)
        strings = [f"{i:0{qdev.n_wires}b}" for i in range(2**qdev.n_wires)]
        rows = (shares.double() * n_shots).round().long().tolist()
        if draw_id is not None:
            from matplotlib import pyplot

            pyplot.bar(strings, rows[draw_id])
            pyplot.show()
        return [OrderedDict(zip(strings, row, strict=True)) for row in rows]

    def expval(self, original: Original, qdev: Any, wires: Any, observables: Any) -> Tensor:
        """Like TorchQuantum's, it leaves the wires turned to the basis that it read."""
        names = [
            type(each).__name__ for each in ([observables] if isinstance(wires, Integral) else observables)
        ]
        if unknown := set(names) - set(_LETTERS):
            raise NotImplementedError(f"expval can measure {', '.join(_LETTERS)}, got {', '.join(unknown)}")
        asked = [(wire, _LETTERS[name]) for wire, name in zip(_as_wires(wires), names, strict=False)]
        turned = [(wire, letter) for wire, letter in asked if letter in _TURNS]
        if any(sum(other == wire for other, _ in asked) > 1 for wire, _ in turned):
            raise NotImplementedError(
                f"expval got a wire twice in {[wire for wire, _ in asked]}, and TorchQuantum would mix their bases"
            )
        result = self.measure(self.record(qdev), tuple(f"{letter}{wire}" for wire, letter in asked))
        for wire, letter in turned:
            self._add(qdev, Gate("basis", (wire,), operator=_TURNS[letter], ideal=True))
        return result

    def expval_joint(self, original: Original, qdev: Any, observable: str) -> Tensor:
        return self._joint(qdev, [observable], None)[:, 0]

    def expval_sampled(self, original: Original, qdev: Any, observable: str, n_shots: int = 1024) -> Tensor:
        return self._joint(qdev, [observable], n_shots)[:, 0]

    def expvals_sampled(
        self, original: Original, qdev: Any, observables: list[str], n_shots_per_group: int = 1024
    ) -> dict[str, Tensor]:
        columns = self._joint(qdev, observables, n_shots_per_group).unbind(1)
        return dict(zip(map(str.upper, observables), columns, strict=True))

    def _joint(self, device: Any, observables: list[str], shots: int | None) -> Tensor:
        for text in observables:
            if len(text) != device.n_wires:
                raise ValueError(
                    f"the observable {text!r} must have one letter for each of {device.n_wires} wires"
                )
        return self.measure(self.record(device), tuple(map(_as_string, observables)), shots)


def _are_zeros(states: Tensor) -> bool:
    plain = torch.func.debug_unwrap(states)
    if plain.is_meta:
        return True
    if plain.requires_grad or plain.shape != states.shape:
        return False
    return int(plain.count_nonzero()) == len(plain) and bool((plain.flatten(1)[:, 0] == 1).all())


def _as_kets(states: Tensor) -> Tensor:
    return states.flatten(1).to(torch.promote_types(states.dtype, torch.complex64))


def _as_wires(wires: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, wires)) if hasattr(wires, "__iter__") else (operator.index(wires),)


def _as_string(letters: str) -> str:
    return " ".join(f"{letter}{wire}" for wire, letter in enumerate(letters.upper()))


def _as_angles(params: Any, name: str) -> Tensor:
    """As TorchQuantum reads them: one axis is a batch, and a second one holds the gate's angles."""
    if params is None:
        raise ValueError(f"{name} got no angles: give params=, or make it with has_params=True")
    angles = params if isinstance(params, Tensor) else torch.tensor(params, dtype=torch.float64)
    angles = angles.reshape(-1, 1) if angles.ndim < 2 else angles
    if angles.shape[1:] != (count := ROTATIONS[name][0],):
        raise ValueError(f"{name} takes angles of shape (batch or 1, {count}), got {tuple(angles.shape)}")
    return angles


def _given_matrix(name: str, mat: Original, params: Any) -> Tensor:
    matrix = params if isinstance(params, Tensor) else torch.tensor(params, dtype=torch.complex128)
    if name == "qubitunitarystrict":
        return mat(matrix)
    if matrix.is_leaf and matrix.requires_grad:
        raise NotImplementedError(
            f"{name} on a bare parameter, as in TrainableUnitary, cannot be run: its first training step leaves the "
            "unitary matrices; use matrix_exp of an anti-Hermitian matrix"
        )
    return matrix


def _constant(gate: Gate, matrix: Tensor) -> Gate:
    plain = torch.func.debug_unwrap(matrix)
    if matrix.requires_grad or plain.requires_grad or plain.numel() != 4 ** len(gate.wires):
        raise NotImplementedError(
            f"{gate.name} on the {len(gate.wires)} wires {list(gate.wires)} takes one constant matrix of that "
            f"size, got the shape {tuple(matrix.shape)}; a trained or batched one may have up to "
            f"{matrices.MAX_LIVE_WIRES} wires"
        )
    with torch._C._DisableFuncTorch():
        return gate._replace(operator=plain.numpy(force=True).astype(np.complex128).tobytes())
