"""First weights that keep a deep circuit off the barren plateau."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from . import limits
from .checks import as_count, as_magnitude
from .circuit import Circuit
from .instructions import GateOp, Instruction, LayerEnd, move
from .symbols import Scalar, Symbol, symbols_in

Init = Callable[[Tensor], Tensor]
"""Fills a layer's weights from torch's generator, as the functions of `torch.nn.init` do."""


def small_angles(circuit: Circuit, spread: float = 0.5) -> Init:
    """An `init=` of normal weights with variance spread² / L, for at most L trainable gates on any one wire.

    The turns on a wire then add up to about `spread` radians, however deep the circuit is.
    """
    depths = Counter(wire for i in _trained(circuit) for wire in circuit.instructions[i].wires)
    return partial(
        torch.nn.init.normal_, std=as_magnitude(spread, "spread") / math.sqrt(max(depths.values()))
    )


def identity_blocks(circuit: Circuit, n_blocks: int = 1) -> tuple[Circuit, Init]:
    """A deeper circuit and its `init=`, with which each of its blocks starts as the identity.

    A block is the trainable part U(a) of `circuit` and then U(b)†. The weights have the shape (n_blocks, 2, M):
    a is uniform on [0, 2π), b starts equal to it, and they are trained apart. What comes before that part, such
    as the data's encoding, and what comes after it, stays single.
    """
    n_blocks, ops, part = as_count(n_blocks, "n_blocks"), circuit.instructions, trainable_part(circuit)
    limits.OPERATIONS.check(len(ops) + (2 * n_blocks - 1) * len(ops[part]))
    half = circuit.with_instructions(ops[part])
    half.encoding = None
    halves = [half.instructions, half.inverse().instructions]
    blocks = circuit.with_instructions(ops[: part.start])
    blocks.weight_symbols = []
    symbols: dict[Symbol, Scalar] = {symbol: symbol for symbol in circuit.input_symbols}
    for pair in blocks.weights(n_blocks, 2, circuit.n_weights):
        for weights, instructions in zip(pair, halves, strict=True):
            symbols.update(zip(circuit.weight_symbols, weights, strict=True))
            blocks.instructions += (move(op, circuit.wires, symbols) for op in instructions)
    blocks.instructions += ops[part.stop :]
    if any(map(_has_weight, [*ops[: part.start], *ops[part.stop :]])) or any(
        _weights_in(value) for value in (circuit.encoding and circuit.encoding.amplitudes) or ()
    ):
        raise ValueError(
            "identity blocks need every weight in a gate, but one drives a channel or an amplitude"
        )
    return blocks, partial(_mirrored, n_blocks=n_blocks)


def trainable_part(circuit: Circuit) -> slice:
    """The instructions from the first gate with a weight to the end of the last layer that has one."""
    ops, trained = circuit.instructions, _trained(circuit)
    ends = (i + 1 for i in range(trained[-1], len(ops)) if isinstance(ops[i], LayerEnd))
    return slice(trained[0], next(ends, len(ops)))


def _trained(circuit: Circuit) -> list[int]:
    if not isinstance(circuit, Circuit):
        raise TypeError(f"expected the Circuit that the weights belong to, got {type(circuit).__name__}")
    trained = [i for i, op in enumerate(circuit.instructions) if isinstance(op, GateOp) and _has_weight(op)]
    if not trained:
        raise ValueError(f"this needs a gate with a weight, and {circuit!r} has none")
    return trained


def _has_weight(op: Instruction) -> bool:
    return any(map(_weights_in, op.parameters))


def _weights_in(value: Scalar) -> bool:
    return any(symbol.kind == "weight" for symbol in symbols_in(value))


@torch.no_grad()
def _mirrored(weights: Tensor, n_blocks: int) -> Tensor:
    pairs = weights.view(n_blocks, 2, -1)
    pairs[:, 1] = pairs[:, 0].uniform_(0, 2 * math.pi)
    return weights
