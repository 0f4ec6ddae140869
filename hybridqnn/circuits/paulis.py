"""Pauli strings and their real linear combinations."""

from __future__ import annotations

import cmath
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..free_memory import require
from . import limits
from .checks import as_count, wire_count
from .symbols import Expression, as_scalar, is_scalar

LETTERS = "IXYZ"
MATRICES = np.array([[[1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])

PauliString = tuple[tuple[int, int], ...]
"""Pairs (wire, letter) in order of wire, with 1, 2, 3 for X, Y, Z. The identity is empty."""


def parse_string(text: str) -> PauliString:
    """Read a Pauli string such as "X0 Z2", or "I"."""
    if not isinstance(text, str) or not re.fullmatch(r"\s*(I\s*|([IXYZ][0-9]{1,9}\s*)+)", text):
        raise ValueError(
            f'{text!r} is not a Pauli string: write each of X, Y, Z with its wire, as in "X0 Z2", or "I"'
        )
    factors = [(int(wire), LETTERS.index(letter)) for letter, wire in re.findall(r"(.)([0-9]+)", text)]
    if len(dict(factors)) < len(factors):
        raise ValueError(f"the Pauli string {text!r} names a wire twice; each may stand once")
    return tuple(sorted(factor for factor in factors if factor[1]))


def format_string(string: PauliString) -> str:
    return " ".join(f"{LETTERS[letter]}{wire}" for wire, letter in string) or "I"


def multiply_strings(left: PauliString, right: PauliString) -> tuple[complex, PauliString]:
    """The phase and the string of a product."""
    letters, turns = dict(left), 0
    for wire, letter in right:
        before = letters.get(wire, 0)
        letters[wire] = before ^ letter
        if before and before != letter:
            turns += 1 if (letter - before) % 3 == 1 else 3  # XY = iZ, YX = -iZ
    return (1, 1j, -1, -1j)[turns % 4], tuple(sorted(item for item in letters.items() if item[1]))


def anticommuting(strings: Sequence[PauliString]) -> csr_array:
    """A sparse matrix with a 1 for each pair of strings that anticommute."""
    factors = [(row, wire, letter) for row, string in enumerate(strings) for wire, letter in string]
    rows, wires, letters = np.array(factors, dtype=int).reshape(-1, 3).T
    shape = len(strings), wires.max(initial=0) + 1
    x, z = (
        csr_array((np.ones(has.sum(), int), (rows[has], wires[has])), shape)
        for has in (letters < 3, letters > 1)
    )
    pairs = min(len(strings) ** 2, 2 * int(x.sum(0) @ z.sum(0)))
    require(64 * pairs, f"comparing {len(strings):,} Pauli terms", "split the sum into Trotter steps")
    odd = x @ z.T + z @ x.T
    odd.data %= 2
    odd.eliminate_zeros()
    return odd


def string_matrix(letters: Iterable[int]) -> np.ndarray:
    return reduce(np.kron, (MATRICES[letter] for letter in letters), np.ones((1, 1)))


def pauli_coefficients(matrix: np.ndarray) -> np.ndarray:
    """Tr(P·matrix) for every Pauli string P on the k wires of a Hermitian matrix, with shape (4,) * k."""
    k = wire_count(matrix)
    tensor = matrix.reshape((2,) * 2 * k)
    for done in range(k):
        tensor = np.tensordot(tensor, MATRICES, ((0, k - done), (2, 1)))
    return tensor.real


class PauliSum:
    """A real combination of Pauli strings, such as `PauliSum({"Z0 Z1": 1.0, "I": 0.5})`.

    Sums add and subtract, scale by numbers, and multiply where the product is Hermitian. They never change.
    """

    __array_ufunc__ = None  # so that a NumPy number on the left defers to us

    def __init__(self, terms: Mapping[str, float] | str | PauliSum) -> None:
        if isinstance(terms, PauliSum):
            self._terms: dict[PauliString, float] = terms._terms
            return
        if not isinstance(terms, Mapping | str):
            raise TypeError(f'a PauliSum is made from a dict such as {{"Z0 Z1": 1.0}}, got {terms!r}')
        pairs = []
        for text, given in ({terms: 1.0} if isinstance(terms, str) else terms).items():
            coefficient = as_scalar(given, f"the coefficient of {text!r}")
            if isinstance(coefficient, Expression):
                raise TypeError(f"the coefficient of {text!r} must be a number, got the symbol {given}")
            pairs.append((parse_string(text), coefficient))
        self._terms = _collect(pairs)

    @classmethod
    def from_terms(cls, terms: Iterable[tuple[PauliString, float]]) -> PauliSum:
        result = cls({})
        result._terms = _collect(terms)
        return result

    @classmethod
    def from_matrix(cls, matrix: np.ndarray, wires: Sequence[int]) -> PauliSum:
        """Expand a Hermitian matrix on `wires`, leaving out what is below its rounding error."""
        coefficients = pauli_coefficients(matrix) / len(matrix)
        kept = np.argwhere(np.abs(coefficients) > 1e-15 * np.abs(coefficients).max()).tolist()
        return cls.from_terms(
            (
                tuple(sorted(p for p in zip(wires, letters, strict=True) if p[1])),
                coefficients[*letters].item(),
            )
            for letters in kept
        )

    @property
    def terms(self) -> Mapping[PauliString, float]:
        return MappingProxyType(self._terms)

    @property
    def wires(self) -> tuple[int, ...]:
        return tuple(sorted({wire for string in self._terms for wire, _ in string}))

    def matrix(self, wires: Sequence[int]) -> np.ndarray:
        """The dense matrix on `wires`, the first being the most significant bit."""
        wires = limits.QUBITS.listed(wires)
        if not set(self.wires) <= set(wires):
            raise ValueError(f"wires {wires} must include all that the sum acts on, {list(self.wires)}")
        require(16 * 4 ** len(wires), f"a matrix on {len(wires)} wires", "use fewer wires")
        rows = np.arange(2 ** len(wires))
        total = np.zeros((len(rows),) * 2, dtype=np.complex128)
        for string, coefficient in self._terms.items():  # each has one entry in each row
            letters = [dict(string).get(wire, 0) for wire in wires]
            flips = sum(2**place for place, letter in enumerate(reversed(letters)) if letter in (1, 2))
            entries = reduce(np.kron, [np.ones(1), *MATRICES[letters].sum(2)])
            total[rows, rows ^ flips] += coefficient * entries
        return total

    def on(self, wires: Sequence[int]) -> PauliSum:
        """The same sum with wire i moved to `wires[i]`."""
        return PauliSum.from_terms(
            (tuple(sorted((wires[wire], letter) for wire, letter in string)), coefficient)
            for string, coefficient in self._terms.items()
        )

    def __add__(self, other: Any) -> PauliSum:
        if not (isinstance(other, PauliSum | str) or is_scalar(other)):
            return NotImplemented
        return PauliSum.from_terms([*self._terms.items(), *_as_sum(other)._terms.items()])

    def __mul__(self, other: Any) -> PauliSum:
        if not (isinstance(other, PauliSum | str) or is_scalar(other)):
            return NotImplemented
        products, theirs = [], _as_sum(other)._terms
        limits.TERM_PRODUCTS.check(len(self._terms) * len(theirs))
        for right, b in theirs.items():
            for left, a in self._terms.items():
                phase, string = multiply_strings(left, right)
                products.append((string, phase * a * b))
        total = _collect(products)
        size = max((abs(value) for _, value in products), default=0.0)
        if any(abs(value.imag) > 1e-12 * size for value in total.values()):
            raise ValueError(f"the product of {self} and {other} is not Hermitian: the factors must commute")
        return PauliSum.from_terms((string, value.real) for string, value in total.items())

    __radd__ = __add__
    __rmul__ = __matmul__ = __mul__

    def __neg__(self) -> PauliSum:
        return self * -1.0

    def __sub__(self, other: Any) -> PauliSum:
        return self + -_as_sum(other)

    def __rsub__(self, other: Any) -> PauliSum:
        return -self + other

    def __pow__(self, power: int) -> PauliSum:
        count = limits.TERM_PRODUCTS.check(as_count(power, "a PauliSum's power", least=0))
        return reduce(PauliSum.__mul__, [self] * count, PauliSum("I"))

    def __truediv__(self, divisor: float) -> PauliSum:
        return self * (1 / as_scalar(divisor, "a divisor"))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PauliSum) and self._terms == other._terms

    def __hash__(self) -> int:
        return hash(frozenset(self._terms.items()))

    def __repr__(self) -> str:
        return f"PauliSum({ {format_string(string): value for string, value in self._terms.items()} })"


def _as_sum(value: Any) -> PauliSum:
    return PauliSum(value if isinstance(value, PauliSum | str) else {"I": value})


def _collect(pairs: Iterable[tuple[PauliString, Any]]) -> dict[PauliString, Any]:
    total: dict[PauliString, Any] = {}
    for string, value in pairs:
        total[string] = total.get(string, 0.0) + value
        if not cmath.isfinite(total[string]):
            raise ValueError(
                f"the coefficient of {format_string(string)} must be finite, got {total[string]}"
            )
    return {string: value for string, value in total.items() if value != 0}
