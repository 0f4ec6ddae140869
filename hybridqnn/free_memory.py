"""How much memory this process can still take, so that a request for more is refused before it starts."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

ALWAYS_FITS = 1 << 26
"""Bytes. For less, looking at the free memory would be a noticeable part of the work."""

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


def require(n_bytes: int, what: str, advice: str = _ADVICE) -> None:
    """Refuse at once what could only end with the process being killed."""
    if n_bytes > ALWAYS_FITS and n_bytes > (free := available()):
        raise MemoryError(
            f"{what} needs {show_bytes(n_bytes)} of memory, but {show_bytes(free)} is free; {advice}"
        )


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


def show_bytes(n_bytes: int) -> str:
    if n_bytes >= 1 << 60:
        return f"2^{n_bytes.bit_length() - 1} bytes"
    power = max(n_bytes.bit_length() - 1, 0) // 10
    return f"{float(f'{n_bytes / 1024**power:.3g}'):g} {('bytes', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"
