"""The noise and the depth at which a gradient takes more shots than there are."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from .resolution import Resolution

PRECISION = 1.1
"""The search ends when the last value that is resolved and the first that is not are within this factor."""
_STRIDE = 1.09


@dataclass(frozen=True)
class Limit:
    """The `points` that were measured, by rising value, in search of where the shots needed pass `budget`.

    `lost` is the least value found to need more, or None. `timed_out` says that the search was cut short.
    """

    points: dict[float, Resolution]
    budget: float
    lost: float | None
    timed_out: bool

    @property
    def kept(self) -> float | None:
        """The greatest value below `lost`, at which the gradient is still resolved."""
        return max((value for value in self.points if self.lost is None or value < self.lost), default=None)


def find_limit(
    measure: Callable[[float], Resolution | None],
    known: dict[float, Resolution],
    budget: float,
    most: float,
    seconds: float,
    whole: bool = False,
) -> Limit:
    """Raise the value, up to `most`, until the gradient is lost, and close in on that place.

    Args:
        measure: Gives None for a value past the allowed range.
        known: The points to start from, the least value among them, and one above 0.
        whole: Try whole numbers only.
    """
    points, refused, deadline, last = dict(known), math.inf, time.perf_counter() + seconds, 0.0
    while True:
        lost = min((value for value, each in points.items() if each.shots > budget), default=math.inf)
        high = min(lost, refused)
        low = max((value for value in points if value < high), default=high)
        value = min(_next_value(points, low, high, budget), most)
        value = min(max(round(value), low + 1), high - 1, most) if whole else value
        is_done = not low < value < high or high <= PRECISION * low or high < 1 / most
        if is_done or time.perf_counter() + 2 * last > deadline:
            found = None if lost == math.inf else lost
            return Limit(dict(sorted(points.items())), budget, found, not is_done)
        start = time.perf_counter()
        if (result := measure(value)) is None:
            refused = value
        else:
            points[value] = result
        last = time.perf_counter() - start


def _next_value(points: dict[float, Resolution], low: float, high: float, budget: float) -> float:
    """The logarithm of the shots is nearly a line, so go to where that meets the budget, but always move on."""
    pair = [low, high] if high in points else sorted(value for value in points if value <= low)[-2:]
    logs = [math.log(max(points[value].shots, 1e-300)) for value in pair]
    guess = math.inf
    if len(pair) == 2 and logs[0] < logs[1] < math.inf:
        guess = pair[0] + (pair[1] - pair[0]) * (math.log(budget) - logs[0]) / (logs[1] - logs[0])
    if high == math.inf:
        return min(max(guess, _STRIDE * low), 3 * low)
    if guess >= high or high < _STRIDE**2 * low:
        return (low + high) / 2
    return min(max(guess, _STRIDE * low, high / 16), high / _STRIDE)
