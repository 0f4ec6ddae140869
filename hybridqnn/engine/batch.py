"""The arguments of one simulation."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..circuits.symbols import FUNCTIONS, Scalar, evaluate
from .tape import SQRT_SLOPE_AT_ZERO


def _sqrt(x: Tensor) -> Tensor:
    return torch.where(x == 0, SQRT_SLOPE_AT_ZERO * x, torch.where(x == 0, 1.0, x).sqrt())


IN_TORCH = SimpleNamespace(**{name: getattr(torch, name) for name in FUNCTIONS} | {"sqrt": _sqrt})
"""The functions of an expression, with the slopes that the kernels give them."""


class Batch(NamedTuple):
    """Each tensor has `rows` rows, or one for all. `x` and `weight` may then come without that axis."""

    x: Tensor | None
    weight: Tensor
    states: Tensor | None  # (rows, d, d), complex, for a circuit with `state_input`
    rows: int
    dtype: torch.dtype

    def value(self, scalar: Scalar) -> Tensor:
        """A number or an expression for each row, in float64, with shape (rows,) or (1,)."""
        columns = {"input": self.x, "weight": self.weight}
        value = evaluate(scalar, lambda symbol: columns[symbol.kind][..., symbol.index].double(), IN_TORCH)  # type: ignore[index]
        return (
            value.reshape(-1)
            if isinstance(value, Tensor)
            else self.weight.new_full((1,), value, dtype=torch.float64)
        )

    def piece(self, rows: range) -> Batch:
        return Batch(
            take(self.x, rows), take(self.weight, rows), take(self.states, rows), len(rows), self.dtype
        )


def take(tensor: Tensor | None, rows: range) -> Any:
    """These rows of an argument, or all of it if it is the same for every row."""
    return (
        tensor if tensor is None or tensor.ndim == 1 or len(tensor) == 1 else tensor[rows.start : rows.stop]
    )
