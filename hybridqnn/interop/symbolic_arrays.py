"""Arrays of symbols that can stand in for the tensors of a function written for PennyLane."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ..circuits.symbols import Expression

_FROM_TORCH = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "cat": "concatenate", "pow": "power"}
_FROM_TORCH |= {"mul": "multiply", "sub": "subtract", "div": "divide", "neg": "negative", "flatten": "ravel"}
_SAME_IN_TORCH = "sin cos tan exp log sqrt square arcsin arccos arctan add sum prod dot matmul stack reshape"


@dataclass(frozen=True)
class Imaginary:
    """i times a real expression, as in the coefficient of `qml.evolve`."""

    imag: Expression


@dataclass(frozen=True)
class Remainder:
    """An angle modulo a period. It is no angle here, but PennyLane hashes its operators by it."""

    of: Expression


class SymbolicArray(np.ndarray):
    """An entry stays an array without axes, as in torch, since PennyLane picks its mathematics by type."""

    is_norm = False

    @classmethod
    def of(cls, symbols: Any) -> SymbolicArray:
        return np.asarray(symbols, dtype=object).view(cls)

    def __getitem__(self, index: Any) -> SymbolicArray:
        return self.of(super().__getitem__(index))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if (out := options.pop("out", [None])[0]) is not None:
            # `a += b` makes a new `a` where that is one number, as in NumPy, or floats that cannot hold symbols.
            is_new = out is operands[0] and not (out.ndim and out.dtype == object)
            options["out"] = None if is_new else _plain(out)
        if ufunc is np.remainder:
            return self.of(np.frompyfunc(Remainder, 1, 1)(_plain(self)))
        factor = next((each for each in operands if isinstance(each, complex)), None)
        if ufunc is np.multiply and factor is not None and not factor.real and not self.ndim:
            return self.of(Imaginary(factor.imag * self.item()))
        return self.of(getattr(ufunc, method)(*_plain(operands), **options))

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        if function is np.allclose:
            # A symbol is no particular number, so no gate is skipped as zero. But the norm of a state may pass
            # for 1, since amplitude_encode normalises.
            return self.is_norm and args[1] == 1
        if function is np.round and isinstance(self.item(0), Remainder):
            return self
        if function is np.linalg.norm and len(args) == 1 and set(options) <= {"axis"}:
            norm = np.sqrt(np.sum(self * self, **options))
            norm.is_norm = True
            return norm
        return _wrapped(function(*_plain(args), **options))

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), options: Any = None) -> Any:
        name = function.__name__
        if name not in _FROM_TORCH and name not in _SAME_IN_TORCH.split():
            raise TypeError(f"torch.{name} cannot be applied to a symbol")
        options = {"axis" if key == "dim" else key: value for key, value in (options or {}).items()}
        return cls.of(getattr(np, _FROM_TORCH.get(name, name))(*_plain(args), **options))

    def __bool__(self) -> bool:
        raise TypeError("a condition depends on a symbol")


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, np.ndarray):
        return value.view(np.ndarray)
    return as_array(value) if isinstance(value, torch.Tensor) else value


def as_array(value: Any) -> np.ndarray:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value)
    if value.requires_grad:
        raise TypeError("a tensor from outside the function's arguments would get no gradient")
    return value.numpy(force=True)


def _wrapped(value: Any) -> Any:
    if isinstance(value, list):
        return [_wrapped(each) for each in value]
    holds_symbols = isinstance(value, Expression) or getattr(value, "dtype", None) == np.dtype(object)
    return SymbolicArray.of(value) if holds_symbols else value
