"""The metric of the natural gradient: the mean QFIM over a step's inputs, in all processes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import torch
from torch import Tensor, distributed

from ..diagnostics.qfim import qfim
from ..free_memory import require
from ..layers.base import Layer
from .calls import Call

Form = Literal["full", "block", "diagonal"]

_ENTRIES = 1 << 22
"""The most entries of single inputs' QFIMs that are held at once."""


def mean_qfim(
    like: Tensor,
    calls: list[Call],
    max_inputs: int | None,
    seed: int,
    process_group: distributed.ProcessGroup | None,
) -> Tensor | None:
    """Shape (M, M) for `like` of shape (M,); None if no process has an input. Every process must call this."""
    size, rows = len(like), sum(call.rows for call in calls)
    require(48 * size**2, f"the metric of {size:,} weights, with its eigenvectors,", "use fewer layers")
    # A generator of its own leaves the training's random numbers alone, and needs no state to resume.
    order = torch.randperm(rows, generator=torch.Generator().manual_seed(seed))
    chosen = order < (max_inputs or rows)
    total = like.new_zeros(size, size)
    for layer, x in _pieces(calls, chosen, max(1, _ENTRIES // size**2)):
        total += qfim(layer, x).reshape(-1, size, size).sum(0)
    total *= rows / max(1, int(chosen.sum()))
    if distributed.is_available() and distributed.is_initialized():
        message = torch.cat([total.flatten(), total.new_tensor([rows])])
        distributed.all_reduce(message, group=process_group)
        total, rows = message[:-1].view_as(total), int(message[-1])
    return total / rows if rows else None


def in_form(metric: Tensor, form: Form, layer: Layer) -> Tensor:
    """The metric without the entries that join two circuit layers ("block") or two weights ("diagonal")."""
    if form == "full":
        return metric
    blocks = torch.as_tensor(layer.weight_layers if form == "block" else range(len(metric)))
    return metric * (blocks[:, None] == blocks).to(metric.device)


def _pieces(calls: list[Call], chosen: Tensor, length: int) -> Iterator[Call]:
    for (layer, x), mask in zip(calls, chosen.split([call.rows for call in calls]), strict=True):
        if mask.any():
            yield from (Call(layer, piece) for piece in ([None] if x is None else x[mask].split(length)))
