"""How much working memory the engine may use."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from numbers import Real
from pathlib import Path

import psutil
import torch

from ..circuits import limits

DEFAULT_BYTES = 3 << 29
DEFAULT_STATES = 8
_ALWAYS_FITS = 1 << 26
_ADVICE = "use fewer qubits, a smaller batch or float32, or a shallower circuit with local measurements"

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_GROUP_FILES = {
    "": ("memory.max", "memory.current", ("active_file", "inactive_file")),
    "memory": (
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}
"""For version 2 and version 1 of control groups: the cap, the use, and the file cache in it, which gives way."""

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
            f"this call needs {least} states of {_show(state_bytes)} each, but the memory budget is "
            f"{_show(allowance(device))}; raise it with memory_budget, or use fewer qubits or float32"
        )
    if _budget:  # leave some of it to the plan's tables and the tiles
        count = max(least, min(count, int(0.75 * _budget) // state_bytes))
    if count * state_bytes > _ALWAYS_FITS and (device is None or device.type == "cpu"):
        require(least * state_bytes, "the simulation")
        count = max(least, min(count, int(0.8 * available()) // state_bytes))
    return count


def require(n_bytes: int, what: str, advice: str = _ADVICE) -> None:
    """Refuse at once what could only end with the process being killed."""
    if n_bytes > _ALWAYS_FITS and n_bytes > (free := available()):
        raise MemoryError(f"{what} needs {_show(n_bytes)} of memory, but {_show(free)} is free; {advice}")


def require_batch(rows: int, numbers: int) -> None:
    """For `numbers` inputs and weights in all rows: each is copied in float64, and so is its gradient."""
    require(32 * numbers, f"a batch of {limits.ROWS.check(rows):,} rows", limits.ROWS.advice)


def available() -> int:
    """The bytes that this process can still take: of the machine, of its control groups, and under `ulimit`."""
    return max(0, min([psutil.virtual_memory().available, *_left_in_groups(), *_left_by_ulimit()]))


def _left_in_groups() -> Iterator[int]:
    """Docker, Slurm and systemd cap a group of processes, and any group around this one may hold the cap."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers not in _GROUP_FILES:
            continue
        cap_file, use_file, cache_names = _GROUP_FILES[controllers]
        own = Path(group.lstrip("/"))
        for folder in (_GROUPS / controllers / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError):  # a container hides the outer groups, and "max" is no cap
                left = int((folder / cap_file).read_text()) - int((folder / use_file).read_text())
                counts = map(str.split, (folder / "memory.stat").read_text().splitlines())
                yield left + sum(int(count) for name, count in counts if name in cache_names)


def _left_by_ulimit() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield cap - taken


def _show(n_bytes: int) -> str:
    if n_bytes >= 1 << 60:
        return f"2^{n_bytes.bit_length() - 1} bytes"
    power = max(n_bytes.bit_length() - 1, 0) // 10
    return f"{float(f'{n_bytes / 1024**power:.3g}'):g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"
