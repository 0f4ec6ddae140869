"""Multiplies each group of ops into one dense matrix, for all groups at once.

Each op of a group is written as a square factor on all the group's axes. The factors of all groups are then
multiplied in pairs, so the number of torch calls grows only with the logarithm of the longest group.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..constants import constant
from ..grouping import Shape, groups
from ..ops import Pattern, by_structure
from ..program import Program, shape_of
from .tape import Values


class Step(NamedTuple):
    """View the state with `shape`, bring a group's axes to the front by `order`, and multiply."""

    shape: tuple[int, ...]
    order: tuple[int, ...]
    n_rows: int
    n_columns: int

    @classmethod
    def of(cls, shape: Shape, front: list[int], n_rows: int) -> Step:
        live = [axis for axis, count in shape.items() if count > 1]
        order = [axis for axis in front if axis in live] + [axis for axis in live if axis not in front]
        n_columns = math.prod(shape.get(axis, 1) for axis in front)
        places = (1 + live.index(axis) for axis in order)
        return cls(tuple(shape[axis] for axis in live), (0, *places), n_rows, n_columns)


class Matrices:
    """A program as `steps`, each with a matrix whose sides are at most `limit`, unless one op is larger."""

    def __init__(self, program: Program, limit: int) -> None:
        self._program, shape = program, shape_of(program.source)
        self.steps: list[Step] = []
        self._groups: list[tuple[list[int], Shape]] = []  # the ops, and their axes before the first
        self.side = 0  # of every factor
        for members, axes, peak, _, after in groups(program.ops, shape, limit):
            front = {axis: after[axis] for axis in sorted(axes) if axis in after}
            self.steps.append(Step.of(shape, sorted(axes), math.prod(front.values())))
            self._groups.append((members, {axis: count for axis, count in shape.items() if axis in axes}))
            self.side = max(self.side, peak if len(members) > 1 else 0)
            shape = front | {axis: count for axis, count in shape.items() if axis not in axes}
        self.ending = Step.of(shape, list(program.target), 0)
        self._sizes = [step.n_rows * step.n_columns for step in self.steps]

        # A group is finished after as many rounds as its ops take to pair up. An op alone is no factor.
        rounds = np.array([(len(members) - 1).bit_length() for members, _ in self._groups])
        self._finished = [np.flatnonzero(rounds == k).tolist() for k in range(rounds.max() + 1)]
        self._alone = sum(self._sizes[group] for group in self._finished[0])
        self.n_rounds, self.n_factors = int(rounds.max()), int((1 << rounds[rounds > 0]).sum())
        self._tables: dict[torch.device, tuple[Values, Tensor, Tensor]] = {}

    def row_bytes(self, dtype: torch.dtype) -> int:
        """About what autograd holds to build one sample's matrices."""
        tape, scales, _ = self._program.entries
        entries = 4 * self.n_factors * self.side**2 + 3 * sum(self._sizes)
        return entries * dtype.itemsize + 8 * 3 * (len(tape.scales) + len(scales))

    def __call__(self, x: Tensor | None, weight: Tensor, dtype: torch.dtype) -> list[Tensor]:
        """Each step's matrix, for each sample or one for all."""
        if weight.device not in self._tables:
            self._tables[weight.device] = self._tabulate(weight.device)
        evaluate, places, picks = self._tables[weight.device]
        values, count, side = evaluate(x, weight).to(dtype), self.n_factors, self.side
        entries = values.new_zeros(len(values), self._alone + count * side**2).index_add(1, places, values)
        if count:
            *found, factors = entries.split([self._alone, count * side**2], 1)
            factors = factors.reshape(len(values), count, side, side)
            for finished in map(len, self._finished[1:]):
                earlier, later = factors.chunk(2, 1)
                products, factors = (later @ earlier).split([finished, later.shape[1] - finished], 1)
                found.append(products.flatten(1))
            entries = torch.cat(found, 1).index_select(1, picks)
        parts = zip(entries.split(self._sizes, 1), self.steps, strict=True)
        return [part.reshape(len(values), step.n_rows, step.n_columns) for part, step in parts]

    def _tabulate(self, device: torch.device) -> tuple[Values, Tensor, Tensor]:
        """The values, their places among the lone ops and the factors, and where the results' entries lie."""
        side, tree = self.side, list[tuple[int, int]]()
        for finished in self._finished[:0:-1]:
            tree = [(group, 0) for group in finished] + tree
            tree = [(group, 2 * k + later) for later in (0, 1) for group, k in tree]
        starts = {factor: self._alone + i * side**2 for i, factor in enumerate(tree)}

        values, places, picks, result = [], [], {}, 0
        for n_rounds, finished in enumerate(self._finished):
            for group in finished:
                *_, n_rows, n_columns = self.steps[group]
                width = side if n_rounds else n_columns
                for k, (which, rows, columns) in enumerate(self._factors(group, 1 << n_rounds)):
                    values.append(which)
                    places.append(starts.get((group, k), result) + rows * width + columns)
                picks[group] = np.add.outer(result + width * np.arange(n_rows), np.arange(n_columns)).ravel()
                result += width * (side if n_rounds else n_rows)

        tape, scales, registers = self._program.entries
        which = np.concatenate(values)
        return (
            Values(tape, np.append(scales, 1.0)[which], np.append(registers, 0)[which], device),
            constant(np.concatenate(places), device),
            constant(np.concatenate([picks[group] for group in sorted(picks)]), device),
        )

    def _factors(self, group: int, count: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each factor, its entries' numbers among the program's values, their rows and their columns.

        Identities, whose value has the number -1, follow the group's ops to make up `count`.
        """
        members, shape = self._groups[group]
        for member in members:
            axes, pattern, _ = self._program.ops[member]
            shape = dict(sorted({**shape, **dict(zip(axes, pattern.in_shape, strict=True))}.items()))
            which, rows, columns = _embedded(
                pattern, tuple(map(list(shape).index, axes)), tuple(shape.values())
            )
            yield self._program.first_values[member] + which, rows, columns
            shape.update(zip(axes, pattern.out_shape, strict=True))
            shape = {axis: count for axis, count in shape.items() if count > 1}
        for _ in range(len(members), count):
            yield np.full(self.side, -1), np.arange(self.side), np.arange(self.side)


@by_structure
def _embedded(pattern: Pattern, places: tuple[int, ...], shape: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """The number, row and column of each entry of a map on the axes at `places`, with the identity on the others."""

    def indices(own: tuple[int, ...]) -> np.ndarray:
        counts = [own[places.index(i)] if i in places else count for i, count in enumerate(shape)]
        flat = np.arange(math.prod(counts)).reshape(counts)
        return np.moveaxis(flat, places, range(len(places))).reshape(math.prod(own), -1)

    positions = np.array(pattern.positions, np.int64).reshape(-1, 2)
    rows, columns = indices(pattern.out_shape)[positions[:, 0]], indices(pattern.in_shape)[positions[:, 1]]
    return np.arange(len(rows)).repeat(rows.shape[1]), rows.ravel(), columns.ravel()
