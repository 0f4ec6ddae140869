"""Symbols for inputs and weights, and arithmetic on them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NoReturn, TypeVar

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
        if not is_scalar(other):
            return NotImplemented
        # Sums stay flat, so that a long one is a single step of the tape.
        parts = self.operands if isinstance(self, Call) and self.name == "add" else (self,)
        return Call("add", (*parts, as_scalar(other)))

    def __mul__(self, other: Any) -> Scalar:
        if not is_scalar(other):
            return NotImplemented
        return Call("multiply", (as_scalar(other), self))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Scalar:
        return self * -1.0

    def __pos__(self) -> Scalar:
        return self

    def __sub__(self, other: Any) -> Scalar:
        return self + -as_scalar(other) if is_scalar(other) else NotImplemented

    def __rsub__(self, other: Any) -> Scalar:
        return -self + other

    def __truediv__(self, other: Any) -> Scalar:
        return self * (1 / as_double(other)) if is_scalar(other) else NotImplemented

    def __rtruediv__(self, other: Any) -> Scalar:
        return Call("reciprocal", (self,)) * other

    def __pow__(self, power: Scalar) -> Scalar:
        power = as_scalar(power)
        if isinstance(power, float) and power < 0:
            return 1 / self**-power
        if power == 0.5:
            return apply("sqrt", self)
        if isinstance(power, Expression) or power != int(power):
            # The factor and the tiny shift make 0 to a power 0, with finite derivatives.
            return self * apply("exp", (power - 1) * apply("log", self + 1e-150))
        if power < 2:
            return self if power else 1.0
        half = self ** (power // 2)
        return half * half * self if power % 2 else half * half

    def __rpow__(self, base: float) -> Scalar:
        if not base > 0:
            raise ValueError(f"a number to the power of {self} must be above 0, got {base}")
        return apply("exp", self * math.log(base))

    def __getattr__(self, name: str) -> Callable[[], Scalar]:
        # NumPy applies a function to objects by calling their method of that name.
        if name == "tan":
            return lambda: apply("sin", self) / apply("cos", self)
        if name in FUNCTIONS:
            return lambda: apply(name, self)
        if isinstance(vars(np).get(name), np.ufunc):
            return lambda *_: self._refuse(name)
        raise AttributeError(f"a symbolic expression has no attribute {name!r}")

    def __abs__(self) -> NoReturn:
        self._refuse("abs")

    def _refuse(self, name: str) -> NoReturn:
        raise TypeError(
            f"{name} of {self} is not supported: symbols take + - * / **, tan, {', '.join(FUNCTIONS)}; "
            "apply other functions in torch before the layer"
        )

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
        return fold(self, show, _write)

    def __reduce__(self) -> tuple[Any, ...]:
        """As a flat list, since pickle and deepcopy would recurse as deep as the expression is."""
        rows: list[Any] = []

        def add(row: Any) -> int:
            rows.append(row)
            return len(rows) - 1

        fold(self, add, lambda call, operands: add((call.name, operands)))
        return _from_rows, (rows,)


Scalar = float | Expression
T = TypeVar("T")


def _from_rows(rows: list[Any]) -> Scalar:
    built: list[Scalar] = []
    for row in rows:
        built.append(Call(row[0], tuple(built[i] for i in row[1])) if isinstance(row, tuple) else row)
    return built[-1]


def _write(call: Call, texts: list[str]) -> str:
    if call.name == "add":
        text = "+".join(texts).replace("+-", "-")
    elif call.name == "multiply":
        sums = (isinstance(operand, Call) and operand.name == "add" for operand in call.operands)
        left, right = (f"({text})" if is_sum else text for is_sum, text in zip(sums, texts, strict=True))
        text = f"-{right}" if left == "-1" else f"{left}*{right}"
    else:
        text = f"{call.name}({texts[0]})"
    return text if len(text) <= 60 else f"{text[:59]}…"


def fold(value: Scalar, of_leaf: Callable[[Any], T], of_call: Callable[[Call, list[T]], T]) -> T:
    """Reduce an expression from its numbers and symbols up, each shared part once, without recursion."""
    if not isinstance(value, Call):
        return of_leaf(value)
    done: dict[Call, T] = {}
    stack = [value]
    while stack:
        call = stack[-1]
        if waiting := [each for each in call.operands if isinstance(each, Call) and each not in done]:
            stack += waiting
        elif stack.pop() not in done:
            operands = [done[each] if isinstance(each, Call) else of_leaf(each) for each in call.operands]
            done[call] = of_call(call, operands)
    return done[value]


def is_scalar(value: Any) -> bool:
    return isinstance(value, Expression | Real) or (isinstance(value, torch.Tensor) and value.ndim == 0)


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
    if isinstance(value, complex) and value.imag == 0:
        value = value.real
    if not isinstance(value, Real):
        raise TypeError(f"{what} must be one real number or one symbol, got {value!r}")
    if not math.isfinite(value):
        raise ValueError(f"{what} must be finite, got {value}")
    return float(value)


def as_double(value: Any, what: str = "a constant") -> Scalar:
    """As `as_scalar`, but a number need not be finite."""
    return float(value) if isinstance(value, Real) else as_scalar(value, what)


def apply(name: str, value: Scalar) -> Scalar:
    """One of `FUNCTIONS`, of a number or of an expression."""
    return Call(name, (value,)) if isinstance(value, Expression) else float(getattr(np, name)(value))


def show(value: Scalar) -> str:
    return repr(value) if isinstance(value, Expression) else f"{value:.4g}"


def symbols_in(value: Scalar) -> list[Symbol]:
    leaves: list[Scalar] = []
    fold(value, leaves.append, lambda *_: None)
    return [leaf for leaf in leaves if isinstance(leaf, Symbol)]


def evaluate(value: Scalar, lookup: Callable[[Symbol], Any], library: Any = np) -> Any:
    """The value with `lookup(symbol)` for each symbol, by the functions of `library` (NumPy or torch)."""

    def compute(call: Call, operands: list[Any]) -> Any:
        first, *others = operands
        if call.name == "add":
            return sum(others, first)
        return first * others[0] if call.name == "multiply" else getattr(library, call.name)(first)

    return fold(value, lambda leaf: lookup(leaf) if isinstance(leaf, Symbol) else leaf, compute)


def substitute(value: Scalar, replacements: Mapping[Symbol, Scalar]) -> Scalar:
    if not isinstance(value, Expression):  # which may be an infinite time
        return value
    return as_scalar(evaluate(value, replacements.__getitem__))
