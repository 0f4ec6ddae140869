"""The arguments of one simulation."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..circuits.symbols import Scalar, evaluate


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
        value = evaluate(scalar, lambda symbol: columns[symbol.kind][..., symbol.index].double(), torch)  # type: ignore[index]
        return (
            value.reshape(-1)
            if isinstance(value, Tensor)
            else self.weight.new_full((1,), value, dtype=torch.float64)
        )

    def piece(self, rows: range) -> Batch:
        x, weight, states = (
            given if given is None or given.ndim == 1 or len(given) == 1 else given[rows.start : rows.stop]
            for given in self[:3]
        )
        return Batch(x, weight, states, len(rows), self.dtype)  # type: ignore[arg-type]
