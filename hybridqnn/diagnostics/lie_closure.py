"""The smallest space of Pauli sums that holds some seeds and is closed under commutators with generators."""

from __future__ import annotations

import numpy as np
from scipy.sparse import csr_array, eye_array, vstack

from ..free_memory import require
from .pauli_terms import ROUNDING, Terms, check_size, distinct, quarter_turns

NEW = 1e-5
"""A sum of size 1 adds a dimension if more than this is left of it outside the space."""

OLD = 1e-8
"""It adds none if less than this is left. In between, float64 cannot tell."""

PIVOT = 0.1
"""Scaling a remainder up scales its rounding too, so one below this share of the largest waits a round."""


def closure(seeds: Terms, generators: Terms, limit: int) -> tuple[np.ndarray, csr_array]:
    """Strings, (S, n), and an orthonormal basis of the space as coefficients on them, (dimension, S)."""
    generators = generators.scaled()
    while len(singles := _singles(generators)) < len(_singles(split := _split(generators, singles))):
        generators = split
    generators, seeds = split, _split(seeds.scaled(), singles)
    if all(len(each.owners) == each.owners.max(initial=-1) + 1 for each in (seeds, generators)):
        strings = _close_strings(distinct(seeds.letters)[0], singles, limit)
        return strings, eye_array(len(strings), format="csr")
    return _close_sums(seeds, generators, limit)


def _singles(sums: Terms) -> np.ndarray:
    """The strings that are a whole sum."""
    return distinct(sums.letters[np.bincount(sums.owners)[sums.owners] == 1])[0]


def _split(sums: Terms, strings: np.ndarray) -> Terms:
    """Part each sum by which of `strings` its terms anticommute with.

    Two commutators with a string leave just the terms that anticommute with it, so each part is in the space.
    """
    if len(sums.owners) == sums.owners.max(initial=-1) + 1:
        return sums
    owners = sums.owners
    for string in strings:
        owners = np.unique(2 * owners + quarter_turns(string, sums.letters) % 2, return_inverse=True)[1]
    return sums._replace(owners=owners).scaled()


def _close_strings(found: np.ndarray, generators: np.ndarray, limit: int) -> np.ndarray:
    """A commutator of strings is a string, so this needs no arithmetic and is exact."""
    known = 0
    while known < len(found):
        _check_limit(len(found), limit)
        fresh, known = found[known:], len(found)
        partners = [np.flatnonzero(quarter_turns(string, fresh) % 2) for string in generators]
        n_bytes = (known + sum(map(len, partners))) * (4 * found.shape[1] + 100)
        require(n_bytes, f"the Lie algebra past {known:,} dimensions", "use fewer qubits")
        products = [fresh[rows] ^ string for rows, string in zip(partners, generators, strict=True)]
        found = distinct(np.concatenate([found, *products]))[0]
    return found


def _close_sums(seeds: Terms, generators: Terms, limit: int) -> tuple[np.ndarray, csr_array]:
    own_strings, own = generators.matrix()
    own = row_space(own)  # a deep circuit repeats few generators many times
    own /= np.abs(own).max(1, keepdims=True)
    strings, candidates = seeds.matrix()
    basis = np.zeros((0, 0))
    while True:
        sizes, directions = _outside(candidates, basis)
        if not len(sizes):
            return strings[: basis.shape[1]], csr_array(basis)
        clear = sizes > PIVOT * sizes[0]
        _check_limit(len(basis) + clear.sum(), limit)
        check_size((len(basis) + len(sizes)) * len(strings), "the Lie algebra")
        basis = np.concatenate(
            [np.pad(basis, ((0, 0), (0, len(strings) - basis.shape[1]))), directions[clear]]
        )
        strings, candidates = _commutators(strings, directions[clear], own_strings, own)
        waiting = csr_array(sizes[~clear, None] * directions[~clear])
        waiting.resize(waiting.shape[0], len(strings))
        candidates = vstack([candidates, waiting])


def row_space(matrix: csr_array) -> np.ndarray:
    """Orthonormal rows with the same span."""
    return _outside(matrix, np.zeros((0, 0)))[1]


def _commutators(
    strings: np.ndarray, sums: np.ndarray, own_strings: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, csr_array]:
    """Those of each generator with each sum, on `strings` and on new ones after them."""
    used = np.flatnonzero(np.abs(sums).max(0) > ROUNDING)
    check_size(len(used) * len(own_strings), "the Lie algebra")
    parts = [Terms(used, strings[used], np.ones(len(used))).commutator(string) for string in own_strings]
    terms, source = Terms.join(parts), np.repeat(np.arange(len(parts)), [len(part.owners) for part in parts])
    known = len(strings)
    strings, columns = distinct(np.concatenate([strings, terms.letters]))
    places, shape, sparse = (terms.owners, columns[known:]), (known, len(strings)), csr_array(sums)
    matrix = vstack([sparse @ csr_array((terms.coefficients * row[source], places), shape) for row in own])
    kept = (np.arange(len(strings)) < known) | (abs(matrix).max(0).toarray() > ROUNDING)
    return strings[kept], matrix[:, kept]


def _outside(candidates: csr_array, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The singular values and right vectors of what lies outside `basis`, which lacks the last columns."""
    check_size(candidates.shape[0] * candidates.shape[1], "the Lie algebra")
    rest, known = candidates.toarray(), basis.shape[1]
    for _ in range(2):  # the second pass removes the rounding of the first
        rest[:, :known] -= rest[:, :known] @ basis.T @ basis
        rest = rest[np.linalg.norm(rest, axis=1) > ROUNDING]
    used = np.abs(rest).max(0, initial=0) > ROUNDING
    vectors, sizes, _ = np.linalg.svd(rest[:, used].T, full_matrices=False)
    if OLD < sizes.max(initial=0) <= NEW:
        raise ValueError(
            f"after {len(basis)} dimensions, a commutator leaves the Lie algebra by {sizes[0]:.1e}, which "
            "float64 cannot tell from rounding; use coefficients of like size, or fewer qubits"
        )
    directions = np.zeros(((sizes > OLD).sum(), rest.shape[1]))
    directions[:, used] = vectors.T[: len(directions)]
    return sizes[: len(directions)], directions


def _check_limit(dimension: int, limit: int) -> None:
    if dimension > limit:
        raise ValueError(
            f"the Lie algebra has more than max_dimension={limit} dimensions. Without a symmetry it grows like "
            "4^n with the number of qubits; try fewer, or raise max_dimension"
        )
