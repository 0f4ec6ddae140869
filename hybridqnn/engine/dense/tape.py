"""The tape in torch operations: a few for each of its levels."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from ...circuits.symbols import FUNCTIONS
from ..batch import IN_TORCH
from ..constants import constant
from ..tape import IDENTITY, FlatTape

_STEEP = [FUNCTIONS.index(name) for name in ("exp", "log", "reciprocal", "arcsin", "arccos")]
"""The functions whose slope can be infinite."""

_Group = tuple[int, int, Tensor, Tensor, Tensor]


class Values:
    """Computes each of `scales` times its one of `registers`, in float64."""

    def __init__(
        self, tape: FlatTape, scales: np.ndarray, registers: np.ndarray, device: torch.device
    ) -> None:
        early = _early_results(tape)
        # Each register's place in the order: 1, inputs, early results, weights, other results.
        ranks = np.concatenate(
            [np.repeat([0, 2], [1 + len(tape.inputs), len(tape.weights)]), np.where(early, 1, 3)]
        )
        number = ranks.argsort(kind="stable").argsort()
        self._early, self._groups = (_groups(tape, chosen, number, device) for chosen in (early, ~early))
        self._inputs, self._weights, self._scales, self._registers = (
            constant(each, device) for each in (tape.inputs, tape.weights, scales, number[registers])
        )

    def __call__(self, x: Tensor | None, weight: Tensor) -> Tensor:
        """(rows, values), with one row if all samples share them."""
        given = [self._scales.new_ones(1, 1)]
        if x is not None and len(self._inputs):
            given.append(torch.atleast_2d(x).double().index_select(1, self._inputs))
        if self._early:
            given = [_extended(given, self._early)]
        given.append(torch.atleast_2d(weight).double().index_select(1, self._weights))
        return self._scales * _extended(given, self._groups).index_select(1, self._registers)


def _extended(given: list[Tensor], groups: list[_Group]) -> Tensor:
    """The given registers side by side, and then the groups' results."""
    (rows,) = torch.broadcast_shapes(*(each.shape[:1] for each in given))
    values = torch.cat([each.expand(rows, -1) for each in given], 1)
    for function, count, scales, operands, owners in groups:
        lefts, rights = values.index_select(1, operands).chunk(2, 1)
        products = scales * lefts * rights
        values = torch.cat(
            [values, _function(function, products.new_zeros(rows, count).index_add(1, owners, products))], 1
        )
    return values


def _function(code: int, x: Tensor) -> Tensor:
    return x if code == IDENTITY else getattr(IN_TORCH, FUNCTIONS[code])(x)


def _early_results(tape: FlatTape) -> np.ndarray:
    """Marks the results that depend on the inputs alone, if one of them can have an infinite slope.

    In one tensor with the weights, an input has a tangent of 0 along them, which arcsin at 1 turns into NaN.
    """
    first = 1 + len(tape.inputs) + len(tape.weights)
    of_weights = np.arange(first + len(tape.functions)) > len(tape.inputs)
    for start, end in pairwise(tape.groups):
        span = slice(tape.starts[start], tape.starts[end])
        products = of_weights[tape.lefts[span]] | of_weights[tape.rights[span]]
        of_weights[first + start : first + end] = np.logical_or.reduceat(
            products, tape.starts[start:end] - span.start
        )
    early = ~of_weights[first:]
    return early & np.isin(tape.functions[early], _STEEP).any()


def _groups(tape: FlatTape, chosen: np.ndarray, number: np.ndarray, device: torch.device) -> list[_Group]:
    """The tape's groups, cut down to the `chosen` results, with register r at `number[r]`."""
    groups: list[_Group] = []
    for start, end in pairwise(tape.groups):
        kept, counts = chosen[start:end], np.diff(tape.starts[start : end + 1])
        if count := int(kept.sum()):
            products = tape.starts[start] + np.flatnonzero(kept.repeat(counts))
            operands = number[np.append(tape.lefts[products], tape.rights[products])]
            arrays = tape.scales[products], operands, np.arange(count).repeat(counts[kept])
            groups.append((int(tape.functions[start]), count, *(constant(each, device) for each in arrays)))  # type: ignore[arg-type]
    return groups
