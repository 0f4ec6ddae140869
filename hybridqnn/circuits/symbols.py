"""Symbols for inputs and weights, and arithmetic on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
import torch

FUNCTIONS = ("sin", "cos", "exp", "log", "sqrt", "reciprocal", "arcsin", "arccos", "arctan")
"""Functions of one argument that an expression may hold, by their name in NumPy and torch."""


class Expression:
    """A real number that is known only when the layer is called.

    Supports `+ - * / **` and NumPy's `sin cos tan exp log sqrt arcsin arccos arctan`.
    """

    __slots__ = ()

    def __add__(self, other: Any) -> Scalar:
        if not isinstance(other, Expression | Real):
            return NotImplemented
        # Sums stay flat, so that a long one is no deep recursion.
        parts = self.operands if isinstance(self, Call) and self.name == "add" else (self,)
        return Call("add", (*parts, as_scalar(other)))

    def __mul__(self, other: Any) -> Scalar:
        if not isinstance(other, Expression | Real):
            return NotImplemented
        return Call("multiply", (as_scalar(other), self))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Scalar:
        return self * -1.0

    def __pos__(self) -> Scalar:
        return self

    def __sub__(self, other: Any) -> Scalar:
        return self + -other

    def __rsub__(self, other: Any) -> Scalar:
        return -self + other

    def __truediv__(self, other: Any) -> Scalar:
        return self * (1 / other)

    def __rtruediv__(self, other: Any) -> Scalar:
        return Call("reciprocal", (self,)) * other

    def __pow__(self, power: Scalar) -> Scalar:
        if isinstance(power, Expression) or power != int(power):
            return apply("exp", power * apply("log", self))
        if power < 0:
            return 1 / self**-power
        if power < 2:
            return self if power else 1.0
        half = self ** (power // 2)
        return half * half * self if power % 2 else half * half

    def __rpow__(self, base: float) -> Scalar:
        return apply("exp", self * math.log(base))

    def __getattr__(self, name: str) -> Callable[[], Scalar]:
        # NumPy applies a function to objects by calling their method of that name.
        if name == "tan":
            return lambda: apply("sin", self) / apply("cos", self)
        if name in FUNCTIONS:
            return lambda: apply(name, self)
        raise AttributeError(f"a symbolic expression has no attribute {name!r}")

    def __float__(self) -> float:
        raise TypeError(f"{self} has no value until the layer is called; use NumPy's functions, not math's")


@dataclass(frozen=True, eq=False, slots=True)
class Symbol(Expression):
    """Column `index` of the layer's input, or entry `index` of its weights."""

    kind: Literal["input", "weight"]
    index: int
    name: str

    def __repr__(self) -> str:
        return self.name


@dataclass(frozen=True, eq=False, slots=True)
class Call(Expression):
    """`add`, `multiply` or one of `FUNCTIONS`, applied to operands."""

    name: str
    operands: tuple[Scalar, ...]

    def __repr__(self) -> str:
        texts = [show(operand) for operand in self.operands]
        if self.name == "add":
            return "+".join(texts).replace("+-", "-")
        if self.name != "multiply":
            return f"{self.name}({texts[0]})"
        left, right = (
            f"({text})" if isinstance(operand, Call) and operand.name == "add" else text
            for operand, text in zip(self.operands, texts, strict=True)
        )
        return f"-{right}" if left == "-1" else f"{left}*{right}"


Scalar = float | Expression


def as_scalar(value: Any, what: str = "a constant") -> Scalar:
    """Return an expression as it is, and anything else as a finite float."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, torch.Tensor) and value.requires_grad:
        raise TypeError(
            f"{what} is a tensor that would get no gradient: use circuit.weights or circuit.inputs"
        )
    if isinstance(value, torch.Tensor | np.ndarray) and value.ndim == 0:
        return as_scalar(value.item(), what)
    if not isinstance(value, Real):
        raise TypeError(f"{what} must be one real number or one symbol, got {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{what} must be finite, got {value}")
    return float(value)


def apply(name: str, value: Scalar) -> Scalar:
    """One of `FUNCTIONS`, of a number or of an expression."""
    return Call(name, (value,)) if isinstance(value, Expression) else float(getattr(np, name)(value))


def show(value: Scalar) -> str:
    return repr(value) if isinstance(value, Expression) else f"{value:.4g}"


def symbols_in(value: Scalar) -> Iterator[Symbol]:
    if isinstance(value, Symbol):
        yield value
    elif isinstance(value, Call):
        for operand in value.operands:
            yield from symbols_in(operand)


def evaluate(value: Scalar, lookup: Callable[[Symbol], Any], library: Any = np) -> Any:
    """The value with `lookup(symbol)` for each symbol, by the functions of `library` (NumPy or torch)."""
    if isinstance(value, Symbol):
        return lookup(value)
    if not isinstance(value, Call):
        return value
    first, *others = (evaluate(operand, lookup, library) for operand in value.operands)
    if value.name == "add":
        return sum(others, first)
    return first * others[0] if value.name == "multiply" else getattr(library, value.name)(first)


def substitute(value: Scalar, replacements: Mapping[Symbol, Scalar]) -> Scalar:
    return as_scalar(evaluate(value, replacements.__getitem__))
