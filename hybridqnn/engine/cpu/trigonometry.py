"""Sine and cosine of a whole vector. Lane by lane, they would cost as much as a small circuit's gates."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .jit import inlined
from .simd import item, lanes, splat

_LARGEST = 1e6

# π in three parts. The first two are so short that their products with a whole number are exact.
_HIGH = float(np.float32(math.pi))
_MIDDLE = float(np.float32(math.pi - _HIGH))
_LOW = math.pi - _HIGH - _MIDDLE + math.sin(math.pi)

# Taylor coefficients in x², highest first. On [-π/2, π/2] the next term is below 1e-19.
_SINE, _COSINE = (
    tuple((-1) ** k / math.factorial(2 * k + odd) for k in reversed(range(12))) for odd in (1, 0)
)


@inlined
def is_moderate(values: np.ndarray, at: int, like: np.ndarray) -> bool:
    """Whether `sin_cos` can take the vector at this index."""
    moderate = True
    for lane in range(lanes(like)):
        moderate &= abs(item(values, at + lane)) < _LARGEST
    return moderate


@inlined
def _nearest(x: Any, like: np.ndarray) -> Any:
    """Whole numbers: at 1.5·2^52 a float64 has no bits left for a fraction."""
    return (x + splat(1.5 * 2.0**52, like)) + splat(-1.5 * 2.0**52, like)


@inlined
def sin_cos(x: Any, like: np.ndarray) -> Any:
    """Both, with an absolute error below 4e-16."""
    turns = _nearest(x * splat(1 / math.pi, like), like)
    for part in (_HIGH, _MIDDLE, _LOW):
        x = x + turns * splat(-part, like)
    square, sine, cosine = x * x, splat(0.0, like), splat(0.0, like)
    for k in range(len(_SINE)):
        sine, cosine = sine * square + splat(_SINE[k], like), cosine * square + splat(_COSINE[k], like)
    odd = turns + splat(-2.0, like) * _nearest(splat(0.5, like) * turns, like)
    sign = splat(1.0, like) + splat(-2.0, like) * odd * odd
    return sign * x * sine, sign * cosine
