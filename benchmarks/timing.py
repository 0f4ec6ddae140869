"""Time one call in this process."""

import resource
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# A call is repeated until this many seconds have gone, and at least three times unless it is slow.
TIME_BOX = 0.3
SLOW = 3.0
# A shared host slows a process for seconds on end. A quick call is timed in several boxes, in each of several
# rounds that take the simulators in turn, and the best box counts.
QUICK = 0.05
BOXES = 2
ROUNDS = 3


@dataclass
class Measurement:
    """The median warm time, the first call's time, the process's peak memory, and what was computed."""

    seconds: float | None = None
    first_seconds: float | None = None
    calls: int = 0
    peak_bytes: int | None = None
    results: dict[str, np.ndarray] = field(default_factory=dict)
    note: str = ""


def measure(call: Callable[[], Any], *, compiles: bool = True) -> Measurement:
    """Time `call`. If it returns a dict of arrays, they are kept to be compared with the other simulators'.

    A slow call that compiles nothing needs no warming up, so it runs only once.
    """
    first, results = _time(call)
    times = _box(call, [first] if first > SLOW and not compiles else [])
    if statistics.median(times) < QUICK:
        times = min(times, *(_box(call, []) for _ in range(BOXES - 1)), key=statistics.median)
    return Measurement(
        seconds=statistics.median(times),
        first_seconds=first,
        calls=len(times),
        peak_bytes=1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
        results={k: np.asarray(v) for k, v in results.items()} if isinstance(results, dict) else {},
    )


def _box(call: Callable[[], Any], times: list[float]) -> list[float]:
    total = sum(times)
    while total < (TIME_BOX if len(times) >= 3 else SLOW):
        times.append(_time(call)[0])
        total += times[-1]
    return times


def _time(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result
