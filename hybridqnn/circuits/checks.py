"""Checks of arguments that many circuit pieces take."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np
import torch

from ..free_memory import require
from . import limits

Wires = int | Iterable[int]

TOLERANCE = 1e-6
"""How far a given matrix may be from unitary, Hermitian or normalised; single precision passes."""


def as_count(value: Any, what: str, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or operator.index(value) < least:
        raise ValueError(f"{what} must be a whole number of at least {least}, got {value!r}")
    return operator.index(value)


def as_flag(value: Any, what: str, advice: str) -> bool:
    """A number in a flag's place is most likely a wire, or a count of wires, as other toolkits take them."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{what} must be True or False, got {value!r}; {advice}")
    return bool(value)


def as_magnitude(value: Any, what: str, zero: bool = True) -> float:
    """A finite real number that is not negative, and without `zero` above 0."""
    number: Any = value.item() if getattr(value, "ndim", None) == 0 else value
    if (
        isinstance(number, bool)
        or not isinstance(number, Real)
        or not 0 <= float(number) < math.inf
        or not (zero or number)
    ):
        raise ValueError(f"{what} must be finite and {'at least' if zero else 'above'} 0, got {value!r}")
    return float(number)


def as_wires(wires: Wires, n_qubits: int | None = None) -> tuple[int, ...]:
    """Return distinct wires as a tuple, each below `n_qubits` if that is known."""
    many = isinstance(wires, Iterable) and not isinstance(wires, str) and getattr(wires, "ndim", 1) > 0
    given = limits.QUBITS.listed(wires) if many else (wires,)  # type: ignore[arg-type]
    checked = tuple(as_count(wire, "a wire", least=0) for wire in given)
    for wire in checked:
        if n_qubits is not None and wire >= n_qubits:
            raise ValueError(f"wire {wire} is not in the circuit, whose wires are 0 to {n_qubits - 1}")
    if not checked or len(set(checked)) < len(checked):
        raise ValueError(f"wires must be one or more, all different, got {list(checked)}")
    return checked


def as_choice(value: str, choices: Iterable[str], what: str) -> str:
    if value not in choices:
        raise ValueError(f"{what} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return value


def as_qubit_array(value: Any, ndim: int, what: str) -> np.ndarray:
    """Return a read-only complex128 copy of a vector or a square matrix whose side is a power of two."""
    require(64 * math.prod(getattr(value, "shape", ())), f"{what}, with its checks,", "use fewer wires")
    if isinstance(value, torch.Tensor):
        if value.requires_grad:
            raise ValueError(f"{what} is a constant and gets no gradient: detach it, or use symbols")
        value = value.numpy(force=True)
    array = np.array(value, dtype=np.complex128)
    side = array.shape[0] if array.ndim else 0
    if array.shape != (side,) * ndim or side < 2 or side & (side - 1):
        allowed = "(2^k,)" if ndim == 1 else "(2^k, 2^k)"
        raise ValueError(f"{what} must have shape {allowed} for k wires, got {array.shape}")
    if not np.isfinite(array).all():
        raise ValueError(f"{what} holds NaN or infinity")
    array.flags.writeable = False
    return array


def wire_count(array: np.ndarray) -> int:
    return array.shape[-1].bit_length() - 1


def check_fits(array: np.ndarray, wires: tuple[int, ...], what: str) -> None:
    if wire_count(array) != len(wires):
        raise ValueError(
            f"{what} has shape {array.shape}, but wires {list(wires)} need a side of {2 ** len(wires)}"
        )


def check_close(actual: np.ndarray | complex, expected: np.ndarray | float, complaint: str) -> None:
    error = np.abs(actual - expected).max()
    if not error <= TOLERANCE:
        raise ValueError(f"{complaint} (off by {error:.3g}, at most {TOLERANCE:g} is allowed)")


def as_isometry(stacked: np.ndarray, complaint: str) -> np.ndarray:
    """Check that V†V = I, and remove what rounding left, so that the trace is kept exactly."""
    gram, identity = stacked.conj().T @ stacked, np.eye(stacked.shape[1])
    check_close(gram, identity, complaint)
    return stacked @ (1.5 * identity - 0.5 * gram)  # one Newton step towards V (V†V)^(-1/2)
