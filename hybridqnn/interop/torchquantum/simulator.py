"""Runs a record as a `QuantumLayer`, which is planned once for each structure."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ...circuits.measurements import Hermitian, Measurement, State, resolve
from ...circuits.paulis import MATRICES
from ...layers.quantum_layer import QuantumLayer
from ...layers.shots import Shots
from ...layers.strengths import Strengths
from ...noise.rules import Rule
from .record import Record, Structure

MAX_PLANS = 64
"""How many circuits stay planned. A module that draws its gates anew would otherwise fill the memory."""


class Simulator:
    """Its layers have the dtype and the device of `like`, and borrow the parameters in `strengths`."""

    def __init__(self, noise: tuple[Rule, ...], shots: Shots, strengths: Strengths, like: Tensor) -> None:
        self._noise, self._shots, self._strengths, self._like = noise, shots, strengths, like
        self.built = lru_cache(MAX_PLANS)(self._build)

    def __call__(self, record: Record, measurements: tuple, shots: Shots = None) -> Tensor:
        shots = None if isinstance(measurements[0], State) else shots or self._shots
        x, weight = record.arguments()
        if x is None and shots:  # each sample gets its own
            weight = weight.expand(record.rows, -1)
        result = self.layer(record.structure, measurements, shots)(x, weight=weight)
        return result if len(result) == record.rows else result.repeat_interleave(record.rows, 0)

    def layer(self, structure: Structure, measurements: tuple, shots: Shots = None) -> QuantumLayer:
        layer = self.built(structure, measurements, shots)
        if layer.strengths.channels:  # on each call, since functional_call may have exchanged them
            layer.strengths.share(self._strengths, self._like)
        return layer

    def _build(self, structure: Structure, measurements: tuple, shots: Shots) -> QuantumLayer:
        with torch.inference_mode(False), torch._C._DisableFuncTorch():
            measure = resolved(measurements, structure.n_wires)
            layer = QuantumLayer(structure.circuit(), measure, self._noise, shots, init=0.0).to(self._like)
        if unknown := set(layer.strengths.channels) - set(self._strengths.channels):
            raise ValueError(f"{unknown.pop()!r} would not be trained: its rule must hold it as `channel`")
        return layer


def resolved(measurements: tuple, n_wires: int) -> tuple[Measurement, ...]:
    """Measurements from the form that hashes quickly, in which "H3" is the Hadamard matrix on wire 3."""
    hadamard = (MATRICES[1] + MATRICES[3]) / 2**0.5
    is_hadamard = [isinstance(each, str) and each[0] == "H" for each in measurements]
    full = [
        Hermitian(hadamard, int(m[1:])) if h else m for m, h in zip(measurements, is_hadamard, strict=True)
    ]
    return resolve(full, n_wires)


def channels_of(rule: Any) -> list:
    """The channels that a rule names before it meets a circuit."""
    own = getattr(rule, "channel", ())
    inner = [channel for each in getattr(rule, "rules", ()) for channel in channels_of(each)]
    return [*(own if isinstance(own, tuple) else [own]), *inner]
