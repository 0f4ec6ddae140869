"""Noise that is stronger or weaker by a factor."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from ..circuits import limits
from ..circuits.channels import Channel, Kraus
from ..circuits.checks import as_magnitude
from ..circuits.circuit import Circuit
from ..circuits.instructions import ChannelOp, Instruction
from ..circuits.steps import Operators, Step
from ..circuits.symbols import Scalar
from .readout import Readout
from .rules import Noise, Placement, Rule, as_rules, plain_rules

MOST_REPEATS = 1000
"""The largest factor for a channel without a strength, which is scaled by repeating it."""


@dataclass(frozen=True, init=False, repr=False)
class Scaled(Rule):
    """The rules of `noise`, with each probability, duration and readout rate multiplied by `factor`."""

    rules: tuple[Rule, ...]
    factor: float

    def __init__(self, noise: Noise, factor: float) -> None:
        vars(self).update(rules=as_rules(noise), factor=as_factor(factor))

    def on(self, circuit: Circuit) -> Sequence[Rule]:
        return [
            self._readout(rule) if isinstance(rule, Readout) else Scaled(rule, self.factor)
            for rule in plain_rules(circuit, self.rules)
        ]

    def placements(self, circuit: Circuit) -> Iterator[Placement]:
        scaled, count = cache(partial(_scaled, factor=self.factor)), len(circuit.instructions)
        for rule in self.rules:
            for index, side, ops in rule.placements(circuit):
                uses = [each for op in ops for each in scaled(op)]
                count = limits.OPERATIONS.check(count + len(uses))
                yield index, side, uses

    def _readout(self, rule: Readout) -> Readout:
        def times(rate: Any) -> Any:
            return (
                {w: times(each) for w, each in rate.items()} if isinstance(rate, dict) else self.factor * rate
            )

        try:
            return Readout(times(rule.p1_given_0), times(rule.p0_given_1))
        except ValueError as error:
            raise _too_strong(self.factor, error) from None

    def __repr__(self) -> str:
        return f"Scaled({list(self.rules)}, {self.factor:.6g})"


@dataclass(frozen=True, eq=False)
class ScaledTrainable(ChannelOp):
    """A use of a trainable channel. The layer puts its parameter in `parameters`, so the factor stands apart."""

    factor: float = 1.0

    def steps(self) -> list[Step]:
        return [self.channel.step(self.wires, *_times(self.channel, self.parameters, self.factor))]

    def __str__(self) -> str:
        return f"{self.factor:.4g}×{self.channel.describe(self.parameters)}"


def scale_channels(circuit: Circuit, factor: float) -> Circuit:
    """The circuit with the channels that it holds scaled."""
    factor = as_factor(factor)
    scaled: list[Instruction] = []
    for op in circuit.instructions:
        scaled += _scaled(op, factor) if isinstance(op, ChannelOp) else [op]
        limits.OPERATIONS.check(len(scaled))
    return circuit.with_instructions(scaled)


def amplified_uses(bound: Circuit) -> list[ChannelOp]:
    """The trained strengths that a factor may take out of their range, as plain uses to check at each call."""
    uses = (op for op in bound.instructions if isinstance(op, ScaledTrainable) and op.factor > 1)
    return [
        ChannelOp(op.channel, op.wires, _times(op.channel, op.parameters, op.factor), op.origin)
        for op in {(op.channel, op.origin, op.factor): op for op in uses}.values()
    ]


def as_factor(value: Any, what: str = "a noise scale") -> float:
    return as_magnitude(value, what)


def as_factors(scales: Iterable[Any]) -> list[float]:
    return [as_factor(each, "each of scales") for each in limits.SCAN.listed(scales)]


def _scaled(op: ChannelOp, factor: float) -> list[ChannelOp]:
    channel = op.channel
    if channel.trainable:
        total = factor * (op.factor if isinstance(op, ScaledTrainable) else 1)
        return [ScaledTrainable(channel, op.wires, op.parameters, op.origin, total)]
    if not factor:  # with no channel left, a pure state runs as a vector
        return []
    if op.parameters:
        strengths = _times(channel, op.parameters, factor)
        try:  # symbols are checked at the call
            channel.check(*(value if isinstance(value, float) else None for value in strengths))
        except ValueError as error:
            raise _too_strong(factor, error) from None
        return [replace(op, parameters=strengths)]
    if factor > MOST_REPEATS:
        raise ValueError(
            f"{channel!r} is scaled by repeating it, at most {MOST_REPEATS} times, got {factor:g}"
        )
    repeats, chance = divmod(factor, 1)
    return [op] * int(repeats) + ([replace(op, channel=_sometimes(channel, chance))] if chance else [])


def _times(channel: Channel, strengths: Sequence[Scalar], factor: float) -> tuple[Scalar, ...]:
    """The strengths that can be trained are those at whose zero the channel does nothing."""
    return tuple(factor * value if i < channel.n_trainable else value for i, value in enumerate(strengths))


@lru_cache(256)
def _sometimes(channel: Channel, chance: float) -> Kraus:
    """The channel with probability `chance`, and else nothing."""
    step = channel.step(tuple(range(channel.n_wires or 1)))
    if not isinstance(step, Operators):
        raise ValueError(f"{channel!r} has no strength, so it can only be scaled by a whole number")
    return Kraus(
        [math.sqrt(1 - chance) * np.eye(step.matrices.shape[-1]), *math.sqrt(chance) * step.matrices]
    )


def _too_strong(factor: float, error: ValueError) -> ValueError:
    return ValueError(f"the noise cannot be scaled by {factor:g}: {error}")
