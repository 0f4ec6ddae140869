"""The order in which a back end runs its steps, and which states it keeps meanwhile.

States live in numbered slots. Negative numbers name the call's own tensors, which are never overwritten.
`in_place` says for each step whether its result may take the slot of its input.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

ADVANCE, RETREAT = 0, 1
SOURCE, TARGET, SOURCE_GRADIENT = -1, -2, -3

LEAST_SLOTS = 3
"""What a backward pass needs at least: the adjoint, and a state with its successor."""


def forward_slots(in_place: Sequence[bool], first: int) -> list[int]:
    """The slot of the state before each step and after the last, out of `first` and the one after it."""
    slots, current = [SOURCE], 0
    for same in in_place[:-1]:
        current ^= not same and len(slots) > 1
        slots.append(first + current)
    return [*slots, TARGET]


def backward_moves(in_place: Sequence[bool], n_slots: int) -> list[tuple[int, int, int, int, int]]:
    """Moves that reverse the steps within `n_slots` states, by binomial checkpointing.

    (ADVANCE, step, state, result, 0) runs a step. (RETREAT, step, state, adjoint, result) takes the adjoint
    back over it. A step is never inverted, since a channel's inverse amplifies rounding.
    """
    moves = []
    free, held, adjoint = list(range(n_slots))[::-1], [(0, SOURCE)], TARGET

    def successor(slot: int, step: int, keep: bool) -> int:
        if keep or slot < 0:
            return free.pop()
        if not in_place[step]:
            free[-1], slot = slot, free[-1]
        return slot

    for end in range(len(in_place), 0, -1):
        while (length := end - held[-1][0]) > 1:
            # Recomputing needs a slot to alternate with, beside the one that the adjoint will take.
            reserved = 1 + (adjoint == TARGET and len(free) < length)
            spare, sweeps = max(len(free) - reserved, 1), 1
            while math.comb(spare + sweeps, sweeps) < length:
                sweeps += 1
            stop = end - min(math.comb(spare - 1 + sweeps, sweeps), length - 1)
            start, slot = held[-1]
            for step in range(start, stop):
                moves.append((ADVANCE, step, slot, slot := successor(slot, step, step == start), 0))
            held.append((stop, slot))
        step, slot = held.pop()
        moves.append(
            (
                RETREAT,
                step,
                slot,
                adjoint,
                adjoint := successor(adjoint, step, False) if step else SOURCE_GRADIENT,
            )
        )
        free.append(slot)
    return moves
