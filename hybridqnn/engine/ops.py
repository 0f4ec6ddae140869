"""Sparse linear maps on a few axes of a real tensor, with entries on the tape.

An axis is a wire, or a helper with a number that no wire has. Its letters are the values that its index can take: for
a wire in the Pauli basis, those of I, X, Y, Z that matter at that point. An axis with one letter takes no room,
which is how wires enter and leave. Structure (`Pattern`) is kept apart from values: a circuit has few distinct
patterns, so all that depends on structure alone is cached.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

from .tape import ONE, Tape, Value

Letters = tuple[int, ...]
Index = tuple[int, ...]
Entry = tuple[Index, Index]

ABSENT: Letters = (0,)
"""The letters of an axis that has not entered or has left: for a wire, the identity alone."""

PHASE = -1
"""The axis of a state vector's real and imaginary parts. Complex-linear maps commute on it."""

by_structure = lru_cache(maxsize=4096)


@dataclass(frozen=True, eq=False)
class Pattern:
    """The letters of each axis after and before a map, and the (row, column) of each entry that is not 0."""

    outs: tuple[Letters, ...]
    ins: tuple[Letters, ...]
    entries: tuple[Entry, ...]

    @cached_property
    def out_shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.outs))

    @cached_property
    def in_shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.ins))

    @cached_property
    def n_rows(self) -> int:
        return math.prod(self.out_shape)

    @cached_property
    def n_columns(self) -> int:
        return math.prod(self.in_shape)

    @cached_property
    def is_full_diagonal(self) -> bool:
        square = self.outs == self.ins and len(self.entries) == self.n_rows
        return square and all(row == column for row, column in self.entries)

    @cached_property
    def positions(self) -> list[tuple[int, int]]:
        """Each entry's row and column in the dense matrix."""
        rows, columns = _numbered(self.outs), self.column_numbers
        return [(rows[row], columns[column]) for row, column in self.entries]

    @cached_property
    def column_numbers(self) -> dict[Index, int]:
        return _numbered(self.ins)

    @cached_property
    def first_row(self) -> list[tuple[int, int]]:
        """The number and the column of each entry in it."""
        return [(i, column) for i, (row, column) in enumerate(self.positions) if not row]


def _numbered(side: tuple[Letters, ...]) -> dict[Index, int]:
    return {index: i for i, index in enumerate(product(*side))}


_pattern = by_structure(Pattern)


class Op(NamedTuple):
    axes: tuple[int, ...]
    pattern: Pattern
    values: Sequence[Value]

    @classmethod
    def of(cls, axes: tuple[int, ...], entries: Iterable[tuple[Entry, Value]]) -> Op:
        kept = [item for item in entries if item[1][0]]
        return cls(
            axes, _spanning(len(axes), tuple([entry for entry, _ in kept])), [value for _, value in kept]
        )

    @classmethod
    def relabel(cls, axis: int, outs: Letters, ins: Letters) -> Op:
        """Keep the letters that both sides have, drop the others and fill new ones with 0."""
        entries = tuple(((letter,), (letter,)) for letter in outs if letter in ins)
        return cls((axis,), _pattern((outs,), (ins,), entries), [ONE] * len(entries))

    @property
    def support(self) -> tuple[int, ...]:
        """The axes on which the order of ops matters."""
        return self.axes[:-1] if self.axes[-1:] == (PHASE,) else self.axes

    @property
    def is_identity(self) -> bool:
        return self.pattern.is_full_diagonal and all(value == ONE for value in self.values)

    def transpose(self) -> Op:
        return Op(self.axes, _transposed(self.pattern), self.values)

    def restrict(self, outs: tuple[Letters, ...] | None = None, ins: tuple[Letters, ...] | None = None) -> Op:
        """Set the letters of one side or both. A side that is not given keeps those that still have entries."""
        pattern, kept = _restricted(self.pattern, outs, ins)
        return Op(self.axes, pattern, [self.values[i] for i in kept])


class Product(NamedTuple):
    """The structure of one op after another; `sources` lists, for each entry, the pairs that add up to it."""

    axes: tuple[int, ...]
    pattern: Pattern
    sources: list[list[tuple[int, int]]]

    @classmethod
    def of(cls, first: Op, second: Op) -> Product:
        """The axes of one of the two must include those of the other."""
        axes = max(second.axes, first.axes, key=len)
        places = (tuple(map(axes.index, op.axes)) for op in (first, second))
        return cls(axes, *_multiplied(first.pattern, second.pattern, *places))

    def evaluate(self, first: Op, second: Op, tape: Tape) -> Op:
        a, b, values = first.values, second.values, []
        for pairs in self.sources:
            (c, left), (d, right) = a[pairs[0][0]], b[pairs[0][1]]
            if len(pairs) == 1 and not (left and right):  # the common case, a constant factor, needs no tape
                values.append((c * d, left + right))
            else:
                values.append(tape.dot([(a[i], b[j]) for i, j in pairs]))
        return Op(self.axes, self.pattern, values)


@by_structure
def _spanning(n_axes: int, entries: tuple[Entry, ...]) -> Pattern:
    outs, ins = (
        tuple(tuple(sorted({entry[side][axis] for entry in entries})) or ABSENT for axis in range(n_axes))
        for side in (0, 1)
    )
    return _pattern(outs, ins, entries)


@by_structure
def _transposed(pattern: Pattern) -> Pattern:
    return _pattern(pattern.ins, pattern.outs, tuple((column, row) for row, column in pattern.entries))


@by_structure
def _restricted(
    pattern: Pattern, outs: tuple[Letters, ...] | None, ins: tuple[Letters, ...] | None
) -> tuple[Pattern, list[int]]:
    sets = [set(letters) for letters in (*(outs or pattern.outs), *(ins or pattern.ins))]
    kept = [
        i for i, (row, column) in enumerate(pattern.entries) if all(map(set.__contains__, sets, row + column))
    ]
    spanned = _spanning(len(pattern.ins), tuple(pattern.entries[i] for i in kept))
    return _pattern(outs or spanned.outs, ins or spanned.ins, spanned.entries), kept


@by_structure
def _multiplied(
    first: Pattern, second: Pattern, first_places: tuple[int, ...], second_places: tuple[int, ...]
) -> tuple[Pattern, list[list[tuple[int, int]]]]:
    between = dict(zip(first_places, first.outs, strict=True)) | dict(
        zip(second_places, second.ins, strict=True)
    )
    onward = defaultdict(list)
    for row, column, j in _widened(second, second_places, between):
        onward[column].append((row, j))
    sources = defaultdict(list)
    for middle, column, i in _widened(first, first_places, between):
        for row, j in onward[middle]:
            sources[row, column].append((i, j))
    outs = between | dict(zip(second_places, second.outs, strict=True))
    ins = between | dict(zip(first_places, first.ins, strict=True))
    entries = tuple(sorted(sources))
    outs_, ins_ = (tuple(side[place] for place in sorted(between)) for side in (outs, ins))
    return _pattern(outs_, ins_, entries), [sources[entry] for entry in entries]


def _widened(
    pattern: Pattern, places: tuple[int, ...], letters: dict[int, Letters]
) -> Iterator[tuple[Index, Index, int]]:
    """The entries of the map tensored with the identity on the other places."""
    others = [place for place in letters if place not in places]
    order = [[*places, *others].index(place) for place in sorted(letters)]
    for rest in product(*(letters[place] for place in others)):
        for i, (row, column) in enumerate(pattern.entries):
            row, column = row + rest, column + rest
            yield tuple([row[k] for k in order]), tuple([column[k] for k in order]), i


def complex_entries(entry: Entry, real: Value, imaginary: Value) -> list[tuple[Entry, Value]]:
    """A complex entry as four real ones, on one more axis that holds the real and the imaginary part."""
    (row, column), negated = entry, (-imaginary[0], imaginary[1])
    parts = (0, 0, real), (0, 1, negated), (1, 0, imaginary), (1, 1, real)
    return [(((*row, i), (*column, j)), value) for i, j, value in parts]
