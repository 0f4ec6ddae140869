"""The depth from which more depth adds no rank to the QFIM."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from ..circuits import limits
from ..circuits.checks import as_count
from ..circuits.circuit import Circuit
from ..circuits.initialization import trainable_part
from ..circuits.instructions import move
from ..circuits.symbols import Scalar, Symbol
from ..layers.base import Layer
from ..layers.quantum_layer import QuantumLayer
from . import points
from .spectrum import qfim_spectrum, rank


@dataclass(frozen=True)
class Onset:
    """The first `depth` at which the rank is saturated, its number of weights M_c, and that `saturated_rank`.

    All three are None if the rank still grew at `max_depth`. The lists hold each depth tried, from 1.
    """

    depth: int | None
    n_weights: int | None
    saturated_rank: int | None
    depths: list[int]
    weight_counts: list[int]
    ranks: list[int]


def overparametrization_onset(
    ansatz: Callable[[int], Circuit | Layer] | Circuit | Layer,
    x: Any = None,
    *,
    max_depth: int = 64,
    patience: int = 3,
    n_samples: int = 3,
    seed: int = 0,
) -> Onset:
    """Grow the depth until the QFIM's largest rank, over `x` and over random weights, stops growing.

    Args:
        ansatz: A function from the depth to a circuit, or to a layer, whose noise then counts. Or one circuit
            or layer, which is repeated as `repeated` does it, without noise.
        max_depth: The last depth to try.
        patience: The rank is saturated when this many more depths add none.
        n_samples: The number of weight draws at each depth. Almost every draw has the largest rank.
    """
    max_depth, patience = as_count(max_depth, "max_depth"), as_count(patience, "patience")
    if isinstance(ansatz, Circuit | Layer):
        given = _as_layer(ansatz)
        x = given.circuit_inputs(points.samples(given, x))
        ansatz = partial(repeated, given.noiseless().circuit)
    counts, ranks = list[int](), list[int]()
    for depth in range(1, max_depth + 1):
        layer = _as_layer(ansatz(depth))
        counts.append(len(layer.weight))
        ranks.append(generic_rank(layer, x, n_samples=n_samples, seed=seed))
        first = ranks.index(max(ranks))
        if depth > first + patience:
            return Onset(first + 1, counts[first], ranks[first], list(range(1, depth + 1)), counts, ranks)
    return Onset(None, None, None, list(range(1, max_depth + 1)), counts, ranks)


def generic_rank(layer: Circuit | Layer, x: Any = None, *, n_samples: int = 3, seed: int = 0) -> int:
    """The QFIM's largest rank over the inputs and over random weights."""
    layer = _as_layer(layer)
    x = x.to(layer.weight.device) if isinstance(x, torch.Tensor) else x
    weight = points.draws(layer, n_samples, seed)[:, None]
    return int(rank(qfim_spectrum(layer, points.samples(layer, x), weight=weight)).max())


def repeated(circuit: Circuit, times: int) -> Circuit:
    """The circuit with its trainable part `times` in a row, each time with new weights and the same inputs.

    That part runs from the first gate with a weight to the end of the last layer that has one, so what prepares
    the state before it, and what changes the basis after it, stays single.
    """
    ops, part = circuit.instructions, trainable_part(circuit)
    limits.OPERATIONS.check(len(ops) + (times - 1) * len(ops[part]))
    deeper = circuit.with_instructions(ops[: part.stop])
    symbols: dict[Symbol, Scalar] = {symbol: symbol for symbol in circuit.input_symbols}
    for _ in range(times - 1):
        symbols.update(zip(circuit.weight_symbols, deeper.weights(circuit.n_weights), strict=True))
        deeper.instructions += (move(op, circuit.wires, symbols) for op in ops[part])
    deeper.instructions += ops[part.stop :]
    return deeper


def _as_layer(given: Any) -> Layer:
    if not isinstance(given, Circuit | Layer):
        raise TypeError(f"expected a circuit or a layer, got {given!r}")
    return QuantumLayer(given, init=0.0) if isinstance(given, Circuit) else given
