"""Finds a Pauli string that commutes with a circuit's state at all weights, such as an Ising model's spin flip.

In its eigenbasis the state and its derivatives have two diagonal blocks, and dense algebra on them costs a quarter.
"""

from __future__ import annotations

from collections.abc import Sequence

from ..circuits.paulis import PauliString
from ..circuits.steps import Step
from . import pauli_basis
from .cones import Segment, cut
from .fusion import merge_runs
from .starts import Start
from .tape import Tape


def conserved_string(start: Start, steps: Sequence[Step], wires: tuple[int, ...]) -> PauliString:
    """A string on `wires` that commutes with the final state there, or the empty one if none is found.

    Strings are vectors over GF(2), two bits a wire. An op's entry moves weight from one string to another that
    differs by row XOR column, so a string that commutes with all such differences commutes with the state.
    """
    tape, ending = Tape(), Segment([], {}, dict.fromkeys(wires, (0, 1, 2, 3)))
    segments, wide = cut(start.in_pauli_basis(), steps, ending, pauli_basis, tape)
    if wide or start.wires:
        return ()
    differences = set()
    for axes, pattern in {(op.axes, op.pattern) for op in merge_runs(segments[0].ops, tape)}:
        for row, column in pattern.entries:
            differences.add(
                sum((a ^ b) << 2 * wire for wire, a, b in zip(axes, row, column, strict=True) if wire >= 0)
            )
    low_bits = (4 ** len(start.labels) - 1) // 3
    candidates = [1 << bit for bit in range(2 * len(start.labels))]
    for difference in sorted(differences):
        swapped = (difference & low_bits) << 1 | difference >> 1 & low_bits
        clashing = [string for string in candidates if (string & swapped).bit_count() % 2]
        candidates = [string for string in candidates if string not in clashing]
        candidates += [clashing[0] ^ string for string in clashing[1:]]
    found = (
        tuple((wire, a) for wire in sorted(wires) if (a := string >> 2 * wire & 3)) for string in candidates
    )
    return next(filter(None, found), ())
