"""Kernels that evaluate the tape and its two derivatives, in float64, for all lanes at once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...circuits.symbols import FUNCTIONS
from ..tape import IDENTITY, SQRT_SLOPE_AT_ZERO, FlatTape
from .jit import inlined, inner, plain
from .simd import item, lanes, load, splat, store
from .trigonometry import is_moderate, sin_cos

SIN, COS, EXP, LOG, SQRT, RECIPROCAL, ARCSIN, ARCCOS, ARCTAN = map(
    FUNCTIONS.index, ("sin", "cos", "exp", "log", "sqrt", "reciprocal", "arcsin", "arccos", "arctan")
)


@inner
def _function(code: int, x: float) -> tuple[float, float]:
    """The value and the slope."""
    if code == SIN:
        return math.sin(x), math.cos(x)
    if code == COS:
        return math.cos(x), -math.sin(x)
    if code == EXP:
        return math.exp(x), math.exp(x)
    if code == LOG:
        return math.log(x), 1 / x
    if code == SQRT:
        return math.sqrt(x), 0.5 / math.sqrt(x) if x != 0 else SQRT_SLOPE_AT_ZERO
    if code == RECIPROCAL:
        return 1 / x, -1 / (x * x)
    if code == ARCSIN:
        return math.asin(x), 1 / math.sqrt(1 - x * x)
    if code == ARCCOS:
        return math.acos(x), -1 / math.sqrt(1 - x * x)
    return math.atan(x), 1 / (1 + x * x)


@inlined
def _products(tape: FlatTape, result: int) -> range:
    return range(item(tape.starts, result), item(tape.starts, result + 1))


@inlined
def _product(tape: FlatTape, k: int, like: np.ndarray) -> Any:
    """The constant, and where the two registers are."""
    return (
        splat(item(tape.scales, k), like),
        item(tape.lefts, k) * lanes(like),
        item(tape.rights, k) * lanes(like),
    )


@inner
def evaluate(
    tape: FlatTape,
    x: np.ndarray,
    weight: np.ndarray,
    with_weights: bool,
    samples: np.ndarray,
    values: np.ndarray,
    slopes: np.ndarray,
    like: np.ndarray,
) -> None:
    """Fill the registers for the sample of each lane, and note each function's slope.

    Without `with_weights`, what depends on weights alone is left as the job before had it.
    """
    width = at = lanes(like)
    store(values, 0, splat(1.0, like))
    for given, columns in ((x, tape.inputs), (weight, tape.weights)):
        for k in range(len(columns)):
            if len(given) > 1:
                for lane in range(width):
                    values[at + lane] = item(given, item(samples, lane) * given.shape[1] + columns[k])
            else:
                store(values, at, splat(given[0, columns[k]], like))
            at += width
    for i in range(0 if with_weights else tape.n_weights_only, len(tape.functions)):
        total, here, function = splat(0.0, like), at + i * width, item(tape.functions, i)
        for k in _products(tape, i):
            scale, a, b = _product(tape, k, like)
            total = total + scale * load(values, a, like) * load(values, b, like)
        store(values, here, total)
        if function in (SIN, COS) and is_moderate(values, here, like):
            sine, cosine = sin_cos(total, like)
            store(values, here, sine if function == SIN else cosine)
            store(slopes, here, cosine if function == SIN else splat(-1.0, like) * sine)
        elif function != IDENTITY:
            for lane in range(here, here + width):
                values[lane], slopes[lane] = _function(function, values[lane])


@inner
def clear(tape: FlatTape, with_weights: bool, adjoints: np.ndarray, like: np.ndarray) -> None:
    """Set adjoints to 0. Without `with_weights`, those of what depends on weights alone go on adding up."""
    weights = 1 + len(tape.inputs)
    others = weights if with_weights else weights + len(tape.weights) + tape.n_weights_only
    for start, end in ((plain(0), weights), (others, len(adjoints) // lanes(like))):
        for register in range(start, end):
            store(adjoints, register * lanes(like), splat(0.0, like))


@inner
def pull_back(
    tape: FlatTape,
    x_gradient: np.ndarray,
    weight_gradient: np.ndarray,
    with_weights: bool,
    samples: np.ndarray,
    values: np.ndarray,
    slopes: np.ndarray,
    adjoints: np.ndarray,
    like: np.ndarray,
) -> None:
    """Take the adjoints back to the inputs, and to the weights if asked, and add them to the gradients."""
    width = lanes(like)
    first = 1 + len(tape.inputs) + len(tape.weights)
    for i in range(len(tape.functions) - 1, -1 if with_weights else tape.n_weights_only - 1, -1):
        adjoint = load(adjoints, (first + i) * width, like)
        if item(tape.functions, i) != IDENTITY:
            adjoint = adjoint * load(slopes, (first + i) * width, like)
        for k in _products(tape, i):
            scale, a, b = _product(tape, k, like)
            if a:
                store(adjoints, a, load(adjoints, a, like) + scale * adjoint * load(values, b, like))
            store(adjoints, b, load(adjoints, b, like) + scale * adjoint * load(values, a, like))
    at = width
    for gradient, columns in ((x_gradient, tape.inputs), (weight_gradient, tape.weights)):
        for lane in range(width):
            row = gradient[samples[lane] if len(gradient) > 1 else 0]
            for k in range(len(columns)):
                row[np.uint64(item(columns, k))] += item(adjoints, at + k * width + lane)
        if not with_weights:
            break
        at += len(columns) * width


@inner
def push_forward(
    tape: FlatTape,
    directions: np.ndarray,
    n_inputs: int,
    values: np.ndarray,
    slopes: np.ndarray,
    tangents: np.ndarray,
    like: np.ndarray,
) -> None:
    """Fill in the registers' derivatives along each lane's direction: a column of inputs, then of weights."""
    width = at = lanes(like)
    store(tangents, 0, splat(0.0, like))
    for before, columns in ((plain(0), tape.inputs), (n_inputs, tape.weights)):
        for k in range(len(columns)):
            for lane in range(width):
                tangents[at + lane] = directions[lane] == before + columns[k]
            at += width
    for i in range(len(tape.functions)):
        total = splat(0.0, like)
        for k in _products(tape, i):
            scale, a, b = _product(tape, k, like)
            total = total + scale * load(tangents, a, like) * load(values, b, like)
            total = total + scale * load(values, a, like) * load(tangents, b, like)
        store(tangents, at, total)
        if tape.functions[i] != IDENTITY:
            for lane in range(at, at + width):
                if tangents[lane] != 0:  # an infinite slope must not spoil the other directions
                    tangents[lane] *= slopes[lane]
        at += width
