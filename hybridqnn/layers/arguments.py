"""Checks a layer's arguments, and flattens their leading axes into one batch."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..circuits.circuit import Circuit
from ..circuits.instructions import ChannelOp
from ..circuits.states import is_readable
from ..circuits.symbols import Call, Expression
from ..engine import memory
from ..engine.batch import Batch

STATE_TOLERANCE = 1e-3
"""How far an input state's trace may be from 1, and its entries from Hermitian."""

_FEW = 1 << 20
_FULL_PRECISION = (torch.float32, torch.float64)


def as_input(x: Any, shape: tuple[int, ...] | None, like: Tensor) -> Tensor | None:
    """The layer's argument as a tensor whose last axes have `shape`."""
    if shape is None:
        if x is not None:
            raise ValueError(
                "this circuit declares no inputs, so call the layer with no argument, or use circuit.inputs"
            )
        return None
    if x is None:
        raise ValueError(f"this layer needs an argument with shape {_pattern(shape)}")
    x = as_tensor(x, shape, like, "the input")
    if len(shape) == 2 and can_check(x) and x.numel():
        states = x.detach()
        diagonals = states.diagonal(0, -2, -1)
        traces = diagonals.sum(-1).flatten()
        if abs((worst := traces[(traces - 1).abs().argmax()].item()) - 1) > STATE_TOLERANCE:
            raise ValueError(
                f"an input state has trace {worst.real:.6g}, not 1; pure_state turns kets into states"
            )
        if (lowest := diagonals.real.min().item()) < -STATE_TOLERANCE:
            raise ValueError(f"an input state has {lowest:.6g} on its diagonal, where probabilities stand")
        if not _is_hermitian(states):
            raise ValueError("an input state is not Hermitian; pure_state turns kets into density matrices")
    return x


def _is_hermitian(states: Tensor) -> bool:
    """Compares ρv with ρ†v for one fixed v, which costs far less than a transpose."""
    side = states.shape[-1]
    probe = torch.arange(1, side + 1, dtype=states.real.dtype).sqrt().mul(7).cos().to(states.dtype)
    return bool((states @ probe - (probe @ states).conj()).abs().max() <= STATE_TOLERANCE)


def as_tensor(value: Any, shape: tuple[int, ...], like: Tensor, what: str) -> Tensor:
    is_tensor = isinstance(value, Tensor)
    if (size := value.numel() if is_tensor else getattr(value, "size", 0)) > _FEW and like.is_cpu:
        memory.require_batch(
            size // math.prod(shape), size
        )  # an expanded array takes no room until it is read
    if not is_tensor:
        value = torch.tensor(np.array(value), device=like.device)
    if value.shape[-len(shape) :] != shape:
        raise ValueError(f"{what} must have shape {_pattern(shape)}, got {tuple(value.shape)}")
    if value.device != like.device:
        raise ValueError(f"{what} is on {value.device}, but the layer is on {like.device}")
    if value.dtype not in _FULL_PRECISION:
        if not value.is_complex():
            value = value.to(torch.promote_types(like.dtype, torch.float32))
        elif len(shape) == 1:
            raise ValueError(
                f"{what} must be real, got {value.dtype}; complex states enter through state_input"
            )
    check_finite(value, what)
    return value


def check_finite(value: Tensor, what: str) -> None:
    if not is_finite(value):
        index = (~value.isfinite()).nonzero()[0].tolist()
        raise ValueError(f"{what} holds {value[tuple(index)].item()} at index {index}; it must be finite")


def is_finite(value: Tensor) -> bool:
    """True also where it cannot be checked. The sum is the quick test."""
    return not can_check(value) or cmath.isfinite(value.data.sum().item()) or bool(value.isfinite().all())


def can_check(tensor: Tensor) -> bool:
    """Looking at values on a GPU would stall it."""
    return tensor.is_cpu and is_readable(tensor)


def _pattern(shape: tuple[int, ...]) -> str:
    return f"(..., {', '.join(map(str, shape))})"


def flatten(
    x: Tensor | None, weight: Tensor, are_states: bool, dtype: torch.dtype
) -> tuple[Batch, tuple[int, ...]]:
    """The batch, and the leading shape to which those of `x` and `weight` broadcast."""
    leading = () if x is None else x.shape[: -1 - are_states]
    if weight.ndim > 1:
        try:
            leading = np.broadcast_shapes(leading, weight.shape[:-1])
        except ValueError:
            raise ValueError(
                f"the leading axes of the input, {tuple(leading)}, and of weight, {tuple(weight.shape[:-1])}, "
                "must broadcast; for every pair of the two, pass weight[:, None]"
            ) from None
        if weight.is_cpu:
            of_x = 0 if x is None else x.shape[-1] ** (1 + are_states)
            memory.require_batch(rows := math.prod(leading), rows * (weight.shape[-1] + of_x))
        weight = _rows(weight, 1, leading)
        weight = weight[0] if len(weight) == 1 else weight
    if x is not None and (are_states or x.ndim > 2 or len(leading) > 1 or weight.ndim > 1):
        x = _rows(x, 1 + are_states, leading)
    return Batch(
        None if are_states else x, weight, x if are_states else None, math.prod(leading), dtype
    ), leading


def _rows(tensor: Tensor, n_own: int, leading: tuple[int, ...]) -> Tensor:
    own = tensor.shape[-n_own:]
    if math.prod(tensor.shape[:-n_own]) == 1:
        return tensor.reshape(1, *own)
    return tensor.expand(*leading, *own).reshape(math.prod(leading), *own)


def symbolic_channels(circuit: Circuit) -> list[ChannelOp]:
    """One use of each channel for each set of strengths that is known only at the call."""
    uses = (op for op in circuit.instructions if isinstance(op, ChannelOp))
    symbolic = (op for op in uses if any(isinstance(value, Expression) for value in op.parameters))
    return list({(op.channel, op.parameters): op for op in symbolic}.values())


def check_strengths(uses: list[ChannelOp], batch: Batch) -> None:
    if can_check(batch.weight):
        for op in uses:
            op.channel.check(*(batch.value(value).numpy(force=True) for value in op.parameters))


def formulas(circuit: Circuit) -> list[Call]:
    """The circuit's computed values. Finite arguments can overflow them, or lie outside their domain."""
    amplitudes = circuit.encoding.amplitudes if circuit.encoding else None
    values = (*(amplitudes or ()), *(value for op in circuit.instructions for value in op.parameters))
    return [value for value in values if isinstance(value, Call)]
