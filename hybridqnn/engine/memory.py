"""How much working memory the engine may use."""

from __future__ import annotations

import math
from numbers import Real

import torch

from ..circuits import limits
from ..free_memory import ALWAYS_FITS, available, require, show_bytes

DEFAULT_BYTES = 3 << 29
DEFAULT_STATES = 8

_budget: int | None = None


class memory_budget:
    """Bound the engine's working memory for one call, in bytes; None restores the default.

    A gradient that needs more recomputes states and takes the batch in pieces. Call it to set the budget for
    the process, or use it in `with` around both the forward and the backward pass. The default is 1.5 GiB
    (a quarter of the card on a GPU), or eight states if that is more.
    """

    def __init__(self, n_bytes: float | None) -> None:
        global _budget
        if n_bytes is not None and not (isinstance(n_bytes, Real) and 1 <= n_bytes < math.inf):
            raise ValueError(f"the memory budget must be a positive number of bytes or None, got {n_bytes!r}")
        self._before, _budget = _budget, None if n_bytes is None else int(n_bytes)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        global _budget
        _budget = self._before


def budget() -> int | None:
    return _budget


def allowance(device: torch.device | None = None) -> int:
    if _budget is None and device is not None and device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // 4
    return _budget or DEFAULT_BYTES


def states_allowed(state_bytes: int, least: int, wanted: int, device: torch.device | None = None) -> int:
    """How many states of this size may be held: `wanted` if they fit, and never fewer than `least`."""
    count = min(wanted, max(allowance(device) // state_bytes, 0 if _budget else DEFAULT_STATES))
    if count < least:
        raise MemoryError(
            f"this call needs {least} states of {show_bytes(state_bytes)} each, but the memory budget is "
            f"{show_bytes(allowance(device))}; raise it with memory_budget, or use fewer qubits or float32"
        )
    if _budget:  # leave some of it to the plan's tables and the tiles
        count = max(least, min(count, int(0.75 * _budget) // state_bytes))
    if count * state_bytes > ALWAYS_FITS and (device is None or device.type == "cpu"):
        require(least * state_bytes, "the simulation")
        count = max(least, min(count, int(0.8 * available()) // state_bytes))
    return count


def require_batch(rows: int, numbers: int) -> None:
    """For `numbers` inputs and weights in all rows: each is copied in float64, and so is its gradient."""
    require(32 * numbers, f"a batch of {limits.ROWS.check(rows):,} rows", limits.ROWS.advice)
