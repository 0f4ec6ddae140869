"""Noise channels. Each is one class: its strengths, their ranges, and the step that it stands for."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch

from .checks import as_flag, as_isometry, as_qubit_array, as_wires, wire_count
from .paulis import parse_string
from .steps import Operators, Scaling, Step, Transfer
from .symbols import Expression, Scalar, apply, as_double, show

Strength = float | dict[int, float] | Expression
"""A number, a number for each circuit wire, or a symbol."""


class Channel:
    """A channel never changes once made, so a layer cannot go stale.

    A subclass passes its strengths to `__init__` by name and defines `step`. With `trainable=True` the first
    `n_trainable` strengths become one parameter of the layer, however often the channel is used.
    """

    n_wires: int | None = 1
    """How many wires it acts on: 1 is each wire it is given, None is all of them together."""
    n_trainable = 1
    trainable: bool
    _strengths: dict[str, Any]

    def __init__(self, strengths: Mapping[str, Strength], trainable: bool = False, **fields: Any) -> None:
        trainable = as_flag(trainable, f"{type(self).__name__}'s trainable", "a rule chooses the wires")
        vars(self).update(fields, trainable=trainable)
        vars(self)["_strengths"] = {name: self._as_strength(name, value) for name, value in strengths.items()}
        trained = list(self._strengths.values())[: self.n_trainable] if trainable else []
        if any(isinstance(value, Expression | dict if len(trained) > 1 else Expression) for value in trained):
            raise ValueError(f"{self!r} is trainable, so it must start from plain numbers")
        for wire in self.named_wires or [0]:
            self.check(
                *(None if isinstance(value, Expression) else value for value in self.strengths_on(wire))
            )

    def _as_strength(self, name: str, value: Any) -> Any:
        what = f"{type(self).__name__}'s {name}"
        if isinstance(value, Mapping):
            if self.n_wires != 1:
                raise ValueError(f"{what} belongs to several wires together, so it cannot be a dict by wire")
            values = (_as_one_strength(each, what) for each in value.values())
            return dict(zip(as_wires(value), values, strict=True))
        return _as_one_strength(value, what)

    @property
    def strengths(self) -> dict[str, Strength]:
        """The strengths as they were given, by name."""
        return {name: dict(v) if isinstance(v, dict) else v for name, v in self._strengths.items()}

    @property
    def named_wires(self) -> list[int]:
        """The wires that a strength given as a dict names."""
        return sorted({wire for v in self._strengths.values() if isinstance(v, dict) for wire in v})

    def strengths_on(self, wire: int) -> tuple[Scalar, ...]:
        for name, value in self._strengths.items():
            if isinstance(value, dict) and wire not in value:
                raise ValueError(f"{self!r} has no {name} for wire {wire}; name every wire that it is put on")
        return tuple(v[wire] if isinstance(v, dict) else v for v in self._strengths.values())

    def check(self, *values: Any) -> None:
        """Refuse strengths out of range. Each is a number, an array, or None where it is not yet known."""
        for name, value in zip(self._strengths, values, strict=True):
            self._require(name, value, lambda v: (v >= 0) & (v <= 1), "between 0 and 1")

    def _require(self, name: str, value: Any, holds: Any, allowed: str) -> None:
        if value is not None and not np.all(good := holds(value)):
            bad = np.broadcast_to(value, np.shape(good))[np.logical_not(good)].flat[0]
            raise ValueError(f"{type(self).__name__}'s {name} must be {allowed}, got {bad:.9g}")

    def project_(self, values: torch.Tensor) -> None:
        """Move trained strengths back into their closed range, in place."""
        values.clamp_(0, 1)

    def step(self, wires: tuple[int, ...], *strengths: Scalar) -> Step:
        raise NotImplementedError

    def describe(self, values: Iterable[Any]) -> str:
        texts = [str(value) if isinstance(value, dict) else show(value) for value in values]
        return f"{type(self).__name__}({', '.join(self._arguments(texts))})"

    def _arguments(self, texts: list[str]) -> list[str]:
        return texts

    def __repr__(self) -> str:
        text = self.describe(self._strengths.values())
        return f"{text[:-1]}, trainable=True)" if self.trainable else text

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(
            f"a channel cannot be changed: make a new one and call layer.with_noise to set {name}"
        )

    def __getattr__(self, name: str) -> Strength:
        if name not in vars(self).get("_strengths", ()):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self.strengths[name]


def _as_one_strength(value: Any, what: str) -> Scalar:
    """A number need not be finite here: a time may be infinite, and `check` names what is out of range."""
    if isinstance(value, bool):
        raise TypeError(f"{what} must be a number, got {value}; give trainable= by name")
    return as_double(value, what)


def _shrink(wires: tuple[int, ...], x: Scalar, y: Scalar, z: Scalar, shift: Scalar = 0.0) -> Transfer:
    """Scale the Bloch vector along each axis, then move it along z."""
    return Transfer(wires, ((1, 0, 0, 0), (0, x, 0, 0), (0, 0, y, 0), (shift, 0, 0, z)))


class _Probabilistic(Channel):
    def __init__(self, p: Strength, trainable: bool = False) -> None:
        super().__init__({"p": p}, trainable)


class Depolarizing(_Probabilistic):
    """ρ → (1 - p) ρ + p I/2 on each wire. PennyLane's and Cirq's p is 3/4 of this one."""

    def step(self, wires: tuple[int, ...], *strengths: Scalar) -> Step:
        kept = 1 - strengths[0]
        return _shrink(wires, kept, kept, kept)


class JointDepolarizing(_Probabilistic):
    """ρ → (1 - p) ρ + p I/d on its wires together."""

    n_wires = None

    def step(self, wires: tuple[int, ...], *strengths: Scalar) -> Step:
        (p,) = strengths
        return Scaling(wires, [(p, tuple((wire, (1.0, 0.0, 0.0, 0.0)) for wire in wires))])


class BitFlip(_Probabilistic):
    """ρ → (1 - p) ρ + p XρX on each wire."""

    def step(self, wires: tuple[int, ...], *strengths: Scalar) -> Step:
        kept = 1 - 2 * strengths[0]
        return _shrink(wires, 1, kept, kept)


class PhaseFlip(_Probabilistic):
    """ρ → (1 - p) ρ + p ZρZ on each wire."""

    def step(self, wires: tuple[int, ...], *strengths: Scalar) -> Step:
        kept = 1 - 2 * strengths[0]
        return _shrink(wires, kept, kept, 1)


class PauliChannel(Channel):
    """ρ → (1 - Σ p) ρ + Σ p PρP, as in `PauliChannel({"X0": 0.01, "Z0 Z1": 0.02})`.

    Indices count within the wires that it is placed on. With index 0 alone it acts on each of them.
    """

    def __init__(self, probabilities: dict[str, Strength], trainable: bool = False) -> None:
        if not isinstance(probabilities, Mapping) or not probabilities:
            raise ValueError(f'PauliChannel takes a dict such as {{"X0": 0.01}}, got {probabilities!r}')
        for text in probabilities:
            parse_string(text)
        # An index counts also where its letter is I: "X0 I1" leaves the second of two wires alone.
        width = 1 + max(map(int, re.findall("[0-9]+", " ".join(probabilities))), default=0)
        super().__init__(probabilities, trainable, n_wires=width, n_trainable=len(probabilities))

    def check(self, *values: Any) -> None:
        super().check(*values)
        total = sum(value for value in values if value is not None)
        self._require("sum of probabilities", total, lambda v: v <= 1 + 1e-12, "at most 1")

    def project_(self, values: torch.Tensor) -> None:
        if self.n_trainable == 1:  # a vector then has an entry for each wire, and their sum is free
            super().project_(values)
        else:
            values.div_(values.clamp_(min=0).sum().clamp(min=1))

    def step(self, wires: tuple[int, ...], *strengths: Scalar) -> Step:
        signs = [tuple(1.0 if b in (0, a) else -1.0 for b in range(4)) for a in range(4)]
        errors = [tuple((wires[i], signs[a]) for i, a in parse_string(text)) for text in self._strengths]
        return Scaling(wires, list(zip(strengths, errors, strict=True)))

    def _arguments(self, texts: list[str]) -> list[str]:
        return [f"{name}: {text}" for name, text in zip(self._strengths, texts, strict=True)]


class AmplitudeDamping(Channel):
    """Decay with probability γ towards a state that is |1> with probability `excited_population`."""

    def __init__(self, gamma: Strength, excited_population: Strength = 0.0, trainable: bool = False) -> None:
        super().__init__({"gamma": gamma, "excited_population": excited_population}, trainable)

    def step(self, wires: tuple[int, ...], *strengths: Scalar) -> Step:
        gamma, excited = strengths
        coherence = apply("sqrt", 1 - gamma)
        return _shrink(wires, coherence, coherence, 1 - gamma, gamma * (1 - 2 * excited))

    def _arguments(self, texts: list[str]) -> list[str]:
        return texts[:1] if texts[1] == "0" else texts


class PhaseDamping(Channel):
    """Shrinks the off-diagonal entries of each wire by √(1 - γ)."""

    def __init__(self, gamma: Strength, trainable: bool = False) -> None:
        super().__init__({"gamma": gamma}, trainable)

    def step(self, wires: tuple[int, ...], *strengths: Scalar) -> Step:
        coherence = apply("sqrt", 1 - strengths[0])
        return _shrink(wires, coherence, coherence, 1)


class ThermalRelaxation(Channel):
    """x and y shrink by exp(-duration/t2), and z relaxes at exp(-duration/t1) to 1 - 2·excited_population.

    Times share any one unit, and t2 ≤ 2·t1. With `trainable=True` the duration is trained.
    """

    def __init__(
        self,
        *,
        t1: Strength,
        t2: Strength,
        duration: Strength,
        excited_population: Strength = 0.0,
        trainable: bool = False,
    ) -> None:
        strengths = {"duration": duration, "t1": t1, "t2": t2, "excited_population": excited_population}
        super().__init__(strengths, trainable)

    def check(self, *values: Any) -> None:
        duration, t1, t2, excited = values
        self._require("duration", duration, lambda v: (v >= 0) & (v < math.inf), "finite and at least 0")
        self._require("t1", t1, lambda v: v > 0, "above 0")
        self._require("t2", t2, lambda v: v > 0, "above 0")
        if t1 is not None:
            self._require("t2", t2, lambda v: v <= 2 * t1, "at most 2·t1")
        self._require("excited_population", excited, lambda v: (v >= 0) & (v <= 1), "between 0 and 1")

    def project_(self, values: torch.Tensor) -> None:
        values.clamp_(min=0)

    def step(self, wires: tuple[int, ...], *strengths: Scalar) -> Step:
        duration, t1, t2, excited = strengths
        coherence, kept = apply("exp", -duration / t2), apply("exp", -duration / t1)
        return _shrink(wires, coherence, coherence, kept, (1 - kept) * (1 - 2 * excited))

    def _arguments(self, texts: list[str]) -> list[str]:
        named = [f"{name}={text}" for name, text in zip(self._strengths, texts, strict=True)]
        return named[:3] if texts[3] == "0" else named


class Kraus(Channel):
    """ρ → Σ K ρ K† for constant operators with Σ K†K = I, the first wire most significant."""

    operators: np.ndarray

    def __init__(self, operators: Iterable[Any]) -> None:
        matrices = [as_qubit_array(each, 2, "a Kraus operator") for each in operators]
        shapes = sorted({matrix.shape for matrix in matrices})
        if len(shapes) != 1:
            raise ValueError(f"Kraus takes one or more operators of one shape, got the shapes {shapes}")
        stacked = as_isometry(
            np.concatenate(matrices), "the Kraus operators change the trace: Σ K†K is not I"
        )
        stacked.flags.writeable = False
        super().__init__({}, operators=stacked.reshape(-1, *shapes[0]), n_wires=wire_count(stacked))

    def step(self, wires: tuple[int, ...], *strengths: Scalar) -> Step:
        return Operators(wires, self.operators)

    def _arguments(self, texts: list[str]) -> list[str]:
        return [f"{len(self.operators)} operators"]
