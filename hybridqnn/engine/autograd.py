"""A program as a differentiable torch function, on the back end that suits the call.

`x` and `weight` have one row for each sample, or one for all; that one may come without its batch axis.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch._C import _functorch as functorch
from torch.autograd import forward_ad

from .cpu import backend as cpu_backend
from .dense import backend as torch_backend
from .program import Program

_torch_only = False


@contextmanager
def torch_backend_only() -> Iterator[None]:
    """Use the torch back end on the CPU too, to compare the two."""
    global _torch_only
    before, _torch_only = _torch_only, True
    try:
        yield
    finally:
        _torch_only = before


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode autograd is at work: only torch operations can follow those."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _is_only_mapped() -> bool:
    transforms = functorch.get_interpreter_stack() or ()
    return forward_ad._current_level < 0 and all(
        each.key() == functorch.TransformType.Vmap for each in transforms
    )


def uses_kernels(source: Tensor) -> bool:
    return source.is_cpu and not _torch_only and not is_transformed()


def run(program: Program, x: Tensor | None, weight: Tensor, source: Tensor, rows: int) -> Tensor:
    """The result, with shape (rows, entries), in the precision of `source`."""
    if uses_kernels(source):
        return _Recomputed.apply(_Job(cpu_backend, program, rows), x, weight, source)
    if source.is_cpu and not _torch_only and _is_only_mapped():
        return _Mapped.apply(_Job(cpu_backend, program, rows), x, weight, source)
    if is_transformed() or source.is_meta or torch_backend.fits(program, x, weight, source, rows):
        return torch_backend.evaluate(program, x, weight, source, rows)
    return _Recomputed.apply(_Job(torch_backend, program, rows), x, weight, source)


class _Job:
    """With `ticket`, a back end can tell that a backward pass belongs to the forward pass that it ran last."""

    def __init__(self, backend: ModuleType, program: Program, rows: int) -> None:
        self.backend, self.program, self.rows = backend, program, rows
        self.ticket = object() if torch.is_grad_enabled() else None


class _Recomputed(torch.autograd.Function):
    """Saves only its arguments. Recomputing states in cache is no dearer than reading them back from memory."""

    @staticmethod
    def forward(ctx: Any, job: _Job, *given: Any) -> Tensor:
        ctx.job = job
        ctx.save_for_backward(*given)
        return job.backend.forward(job.program, *given, job.rows, job.ticket)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        job, given, needed = ctx.job, ctx.saved_tensors, ctx.needs_input_grad[1:]
        higher = torch.is_grad_enabled()
        if not (higher or is_transformed() or functorch.is_legacy_batchedtensor(gradient)):
            return None, *job.backend.backward(job.program, *given, gradient, needed[2], job.ticket)
        with torch.enable_grad(), torch._C._DisableFuncTorch():
            # Views keep the partial derivatives apart where one argument was computed from another.
            given = [each.view_as(each) if need else each for each, need in zip(given, needed, strict=True)]
            result = torch_backend.evaluate(job.program, given[0], given[1], given[2], len(gradient))
        wanted = [each for each, need in zip(given, needed, strict=True) if need]
        if not result.requires_grad:
            return (None,) * 4
        found = iter(torch.autograd.grad(result, wanted, gradient, create_graph=higher, allow_unused=True))
        return None, *(next(found) if need else None for need in needed)


class _Mapped(_Recomputed):
    """Folds the axis of `torch.vmap` into the batch. This style of function costs more for each call."""

    @staticmethod
    def forward(job: _Job, *given: Any) -> Tensor:  # type: ignore[override]
        return job.backend.forward(job.program, *given, job.rows, job.ticket)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple, output: Tensor) -> None:
        ctx.job = inputs[0]
        ctx.save_for_backward(*inputs[1:])

    @staticmethod
    def vmap(info: Any, axes: tuple, job: _Job, *given: Any) -> tuple[Tensor, int]:
        program, rows, count = job.program, job.rows, info.batch_size

        def folded(tensor: Any, axis: int | None) -> Any:
            if tensor is None or (axis is None and tensor.shape[:-1].numel() == 1):
                return tensor
            tensor = tensor[None] if axis is None else tensor.movedim(axis, 0)
            return (tensor if tensor.ndim == 3 else tensor[:, None]).expand(count, rows, -1).flatten(0, 1)

        x, weight, source = map(folded, given, axes[1:])
        return run(program, x, weight, source, count * rows).unflatten(0, (count, rows)), 0
