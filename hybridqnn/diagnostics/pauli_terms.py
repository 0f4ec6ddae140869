"""Many Pauli sums in one table, so that commutators and changes of frame are array operations."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..circuits.paulis import PauliSum, multiply_strings, pauli_coefficients, string_matrix

ROUNDING = 1e-13
"""A coefficient this far below those it was computed from is what is left of a cancellation."""

MAX_ENTRIES = 1 << 24
"""The most numbers that one table or one basis may hold."""

_TURNS = np.zeros((4, 4), dtype=np.uint8)
"""The product of letters a and b is i^turns times the letter a XOR b."""
for _a, _b in product((1, 2, 3), repeat=2):
    _TURNS[_a, _b] = (1, 1j, -1, -1j).index(multiply_strings(((0, _a),), ((0, _b),))[0])


class Terms(NamedTuple):
    """Sum number k is Σ coefficients[t] · letters[t] over the terms t with owners[t] = k."""

    owners: np.ndarray  # (T,)
    letters: np.ndarray  # (T, n), with 0 to 3 for I, X, Y, Z
    coefficients: np.ndarray  # (T,)

    @classmethod
    def of(cls, sums: Sequence[PauliSum], n_qubits: int) -> Terms:
        """The sums without their constants, which only turn the global phase."""
        terms = [(k, string, c) for k, each in enumerate(sums) for string, c in each.terms.items() if string]
        letters = np.zeros((len(terms), n_qubits), dtype=np.uint8)
        for row, (_, string, _) in zip(letters, terms, strict=True):
            row[[wire for wire, _ in string]] = [letter for _, letter in string]
        return cls(
            np.array([t[0] for t in terms], dtype=int), letters, np.array([t[2] for t in terms], float)
        )

    @classmethod
    def join(cls, parts: Iterable[Terms]) -> Terms:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, chosen: np.ndarray) -> Terms:
        return Terms(*(column[chosen] for column in self))

    def matrix(self) -> tuple[np.ndarray, csr_array]:
        """The distinct strings, (S, n), and each sum's coefficients on them, with a row for each owner."""
        strings, columns = distinct(self.letters)
        shape = self.owners.max(initial=-1) + 1, len(strings)
        return strings, csr_array((self.coefficients, (self.owners, columns)), shape=shape)

    @classmethod
    def from_matrix(cls, strings: np.ndarray, matrix: csr_array | np.ndarray) -> Terms:
        """The reverse of `matrix`, for coefficients of order 1."""
        entries = csr_array(matrix).tocoo()
        kept = np.abs(entries.data) > ROUNDING
        return cls(entries.row[kept].astype(int), strings[entries.col[kept]], entries.data[kept])

    def collected(self) -> Terms:
        """With like terms added, and those that cancel gone."""
        return Terms.from_matrix(*self.matrix())

    def scaled(self) -> Terms:
        """With the sums numbered from 0, and the largest coefficient of each of size 1."""
        numbers, owners = np.unique(self.owners, return_inverse=True)
        np.maximum.at(largest := np.zeros(len(numbers)), owners, np.abs(self.coefficients))
        return Terms(owners, self.letters, self.coefficients / largest[owners])

    def commutator(self, string: np.ndarray, coefficient: float = 1.0) -> Terms:
        """i[cP, H]/2 for each sum H and the Pauli string P."""
        turns = quarter_turns(string, self.letters)
        odd = turns % 2 == 1
        signs = turns[odd] - 2.0
        return Terms(
            self.owners[odd], self.letters[odd] ^ string, coefficient * signs * self.coefficients[odd]
        )

    def commutes_with(self, other: Terms) -> bool:
        """Whether each of these sums commutes with `other`, taken as one sum."""
        parts = map(self.commutator, other.letters, other.coefficients)
        return not len(Terms.join(parts).collected().owners)

    def rotated(self, string: np.ndarray, angle: float) -> Terms:
        """U†HU for U = exp(-i·angle·P/2)."""
        factors = np.where(quarter_turns(string, self.letters) % 2, np.cos(angle), 1)
        stay = self._replace(coefficients=factors * self.coefficients)
        return Terms.join([stay, self.commutator(string, np.sin(angle))]).collected()

    def conjugated(self, unitary: np.ndarray, wires: Sequence[int]) -> Terms:
        """U†HU for a matrix on `wires`."""
        if not len(self.owners):
            return self
        patterns, which = distinct(self.letters[:, wires])
        check_size(len(patterns) * unitary.size, "a fixed gate's action on the generators")
        key = unitary.astype(np.complex128).tobytes()
        images = csr_array(np.array([_image(key, pattern.tobytes()) for pattern in patterns]))
        check_size(np.diff(images.indptr)[which].sum() * self.letters.shape[1], "the generators")
        entries = images[which].tocoo()
        result = self.take(entries.row)
        result.letters[:, wires] = np.stack(np.unravel_index(entries.col, (4,) * len(wires)), 1)
        result.coefficients[:] *= entries.data
        return result.collected() if entries.nnz > len(self.owners) else result


def quarter_turns(string: np.ndarray, letters: np.ndarray) -> np.ndarray:
    """The power of i, from 0 to 3, in the product of `string` with each row. It is odd where they anticommute."""
    wires = np.flatnonzero(string)
    return _TURNS[string[wires], letters[:, wires]].sum(1, dtype=np.uint8) % 4


def distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The different rows of an array of bytes, in order of first use, and which of them each row is."""
    rows = np.ascontiguousarray(rows)
    numbers: dict[bytes, int] = {}
    which = [numbers.setdefault(key, len(numbers)) for key in rows.view(f"V{rows.shape[1]}").ravel().tolist()]
    return np.frombuffer(b"".join(numbers), np.uint8).reshape(-1, rows.shape[1]), np.array(which, dtype=int)


def check_size(entries: int, what: str) -> None:
    if entries > MAX_ENTRIES:
        raise ValueError(
            f"{what} would take {entries:.2g} numbers as Pauli sums, and at most {MAX_ENTRIES:.2g} are allowed. "
            "Such growth is usually exponential in the number of qubits; try fewer"
        )


@lru_cache(maxsize=1024)
def _image(unitary: bytes, pattern: bytes) -> np.ndarray:
    """The 4^k Pauli coefficients of U†PU."""
    matrix = np.frombuffer(unitary, np.complex128).reshape(2 ** len(pattern), -1)
    image = pauli_coefficients(matrix.conj().T @ string_matrix(pattern) @ matrix).ravel() / len(matrix)
    return np.where(np.abs(image) > ROUNDING, image, 0)
