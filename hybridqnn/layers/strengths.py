"""Trainable noise strengths."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from ..circuits.channels import Channel
from ..circuits.circuit import Circuit
from ..circuits.instructions import ChannelOp, Instruction
from ..circuits.symbols import Scalar, Symbol
from .arguments import check_finite


class Strengths(nn.ParameterList):
    """One parameter for each trainable channel, in order of first use, holding the strength itself.

    It is a scalar, or a vector for a dict (in order of wire) or for a `PauliChannel` with several terms.
    """

    def __init__(self, used: Iterable[Channel] = (), like: Tensor | None = None) -> None:
        channels = list(dict.fromkeys(channel for channel in used if channel.trainable))
        super().__init__(self.new(channel, torch.empty(0) if like is None else like) for channel in channels)
        self.channels = channels

    @staticmethod
    def new(channel: Channel, like: Tensor) -> nn.Parameter:
        first, *others = list(channel.strengths.values())[: channel.n_trainable]
        values = [first[wire] for wire in sorted(first)] if isinstance(first, dict) else first
        with torch.inference_mode(False):
            return nn.Parameter(like.new_tensor([first, *others] if others else values))

    def share(self, other: Strengths, like: Tensor) -> None:
        """Take the parameters of the channels that `other` has too. The rest get the dtype and device of `like`."""
        theirs = dict(zip(other.channels, other._parameters.values(), strict=True))
        for i, channel in enumerate(self.channels):  # not by index, which would detach a plain tensor
            self._parameters[str(i)] = theirs[channel] if channel in theirs else self.new(channel, like)

    def bind(self, circuit: Circuit) -> Circuit:
        """The circuit with each trainable strength as a weight, numbered after the circuit's own."""
        firsts, count = {}, circuit.n_weights
        for channel, parameter in zip(self.channels, self, strict=True):
            firsts[channel], count = count, count + parameter.numel()

        def bound(op: Instruction) -> Instruction:
            if not isinstance(op, ChannelOp) or op.channel not in firsts:
                return op
            leading, n = next(iter(op.channel.strengths.values())), op.channel.n_trainable
            first = firsts[op.channel] + (
                sorted(leading).index(op.origin) if isinstance(leading, dict) else 0
            )
            symbols = (Symbol("weight", first + i, "strength") for i in range(n))
            return replace(op, parameters=(*symbols, *op.parameters[n:]))

        return circuit.with_instructions(map(bound, circuit.instructions))

    def as_numbers(self, circuit: Circuit) -> Circuit:
        """The circuit with each trainable strength at the value that it has now."""
        trained = self.join(self[0].new_empty(0)).tolist() if self.channels else []

        def now(value: Scalar) -> Scalar:
            if isinstance(value, Symbol) and value.kind == "weight" and value.index >= circuit.n_weights:
                return trained[value.index - circuit.n_weights]
            return value

        ops = self.bind(circuit).instructions
        return circuit.with_instructions(replace(op, parameters=tuple(map(now, op.parameters))) for op in ops)

    def join(self, weight: Tensor) -> Tensor:
        """The weights, followed in each row by the strengths."""
        _in_use().add(self)
        self.project()
        rows = weight.shape[:-1]
        strengths: Iterable[Any] = self._parameters.values()
        for each in strengths:
            check_finite(each, "a trainable strength")
        return torch.cat([weight, *(each.expand(*rows, each.numel()) for each in strengths)], -1)

    def project(self) -> None:
        for channel, parameter in zip(self.channels, self._parameters.values(), strict=True):
            if isinstance(parameter, nn.Parameter) and not torch._C._are_functorch_transforms_active():
                channel.project_(parameter.data)


@cache
def _in_use() -> weakref.WeakSet[Strengths]:
    """The strengths to put back in range after each optimizer step, so that no one sees them outside it."""
    watched = weakref.WeakSet[Strengths]()

    def project_all(*_: object) -> None:
        for strengths in list(watched):
            strengths.project()

    register_optimizer_step_post_hook(project_all)
    return watched
