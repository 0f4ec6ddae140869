"""Candidate costs for a circuit: how each is read, the usual ones, and the least that noise lets each reach."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..circuits.circuit import Circuit
from ..circuits.instructions import ChannelOp, GateOp
from ..circuits.measurements import Hermitian, Projector
from ..circuits.paulis import PauliSum
from ..circuits.states import BLOCH
from ..circuits.symbols import Expression
from ..circuits.trainable_observable import TrainableObservable
from ..layers.quantum_layer import QuantumLayer
from ..noise.readout import Readout
from ..noise.rules import plain_rules
from .gradients import differentiable

MOST_FLOOR_QUBITS = 10


class Cost(NamedTuple):
    """The mean of `loss(outputs)` for a layer that measures `measure`."""

    measure: Any
    loss: Callable[[Tensor], Tensor]


def as_cost(candidate: Any, loss: Callable[[Tensor], Tensor] | None = None) -> Cost:
    """Without a loss, a Pauli string costs (1 - <P>)/2, a projector 1 - p, and any other observable <O>."""
    if isinstance(candidate, tuple) and len(candidate) == 2 and callable(candidate[1]):
        return Cost(*candidate)
    if loss is not None:
        return Cost(candidate, loss)
    parts = list(candidate) if isinstance(candidate, list | tuple) else [candidate]
    for kinds, rule in _LINEAR.items():
        if all(isinstance(part, kinds) for part in parts):
            return Cost(parts, rule)
    raise ValueError(
        f"it is not clear what cost {candidate!r} stands for; give Pauli strings, projectors or other "
        "observables, of one kind, or a pair (measure, loss)"
    )


def usual_costs(label: str) -> dict[str, Any]:
    """Global and local, projector and Pauli. Where the label is an eigenstate of a Pauli, its sign favours that."""
    costs: dict[str, Any] = {
        "projector, global": Projector(label),
        "projector, local": [Projector(letter, wire) for wire, letter in enumerate(label)],
    }
    for axis, pauli in enumerate("XYZ", 1):
        for scope, letters in {"on all wires": label, "on wire 0": label[0]}.items():
            sign = math.prod(BLOCH[letter][axis] for letter in letters) or 1
            string = " ".join(f"{pauli}{wire}" for wire in range(len(letters)))
            costs[f"{pauli} {scope}"] = Cost(sign * PauliSum(string), _parity)
    return costs


def measuring(layer: QuantumLayer, measure: Any) -> QuantumLayer:
    """A new layer with the circuit, noise and shots of this one, and copies of its weights and strengths."""
    other = QuantumLayer(layer.circuit, measure, layer.noise, layer.shots, init=0.0).to(layer.weight)
    other.weight = copy.deepcopy(layer.weight).requires_grad_()
    for ours, theirs in zip(other.strengths, layer.strengths, strict=True):
        ours.requires_grad_(False).copy_(theirs.detach())
    return other


def cost_floor(layer: QuantumLayer, cost: Cost) -> float:
    """The least cost of any state that passes the noise after the last gates: the least eigenvalue of Λ†(O).

    It is NaN for a loss that is not known to be linear, for a trainable observable, for noise that is a symbol,
    and above `MOST_FLOOR_QUBITS` qubits.
    """
    n, last, busy = layer.n_qubits, list[ChannelOp](), set[int]()
    for op in reversed(layer.noisy_circuit.instructions):
        if isinstance(op, ChannelOp) and busy.isdisjoint(op.wires):
            last.insert(0, op)
        elif isinstance(op, GateOp | ChannelOp):
            busy.update(op.wires)
    is_symbolic = any(isinstance(value, Expression) for op in last for value in op.parameters)
    if cost.loss not in _LINEAR.values() or layer.observables or is_symbolic or n > MOST_FLOOR_QUBITS:
        return math.nan
    readouts = [rule for rule in plain_rules(layer.circuit, layer.noise) if isinstance(rule, Readout)]
    tail = QuantumLayer(Circuit(n).state_input().with_instructions(last), layer.measurements, readouts)
    tail.to(layer.weight).strengths.share(layer.strengths, layer.weight)
    with differentiable():
        mixed = (torch.eye(2**n, dtype=torch.complex128, device=layer.weight.device) / 2**n).requires_grad_()
        value = cost.loss(tail(mixed)).mean()
        (slope,) = torch.autograd.grad(value, mixed)
    energies = torch.linalg.eigvalsh((slope + slope.mH) / 2)
    return (value + energies[0] - energies.mean()).item()


def _parity(outputs: Tensor) -> Tensor:
    return (1 - outputs) / 2


def _miss(outputs: Tensor) -> Tensor:
    return 1 - outputs


def _energy(outputs: Tensor) -> Tensor:
    return outputs


_LINEAR: dict[Any, Callable[[Tensor], Tensor]] = {
    str: _parity,
    Projector: _miss,
    (PauliSum, Hermitian, TrainableObservable): _energy,
}
