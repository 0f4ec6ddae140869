"""The time and memory of one forward and backward pass."""

from __future__ import annotations

import statistics
import time
import tracemalloc
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ..layers.base import Layer
from .gradients import differentiable

_ENOUGH = 0.05
"""Seconds. A quicker step is repeated for so long."""


def step_seconds(
    layer: Layer, x: Tensor | None, draws: int = 1, clock: Callable[[], float] = time.perf_counter
) -> float:
    """The median time of the outputs and their gradient, after a first call that plans and compiles."""
    step, times = _step(layer, x, draws), list[float]()
    step()
    while sum(times) < _ENOUGH and len(times) < 25:
        start = clock()
        step()
        times.append(clock() - start)
    return statistics.median(times)


def row_seconds(layer: Layer, x: Tensor | None) -> float:
    """The time that each further set of weights adds to a step on `x`. A quick step is mostly overhead.

    It is processor time, so that what is planned from it hardly depends on what else the machine is doing.
    """
    alone = step_seconds(layer, x, 1, time.process_time)
    return max(step_seconds(layer, x, 32, time.process_time) / 32 if alone < _ENOUGH / 10 else alone, 1e-7)


def step_bytes(layer: Layer, x: Tensor | None) -> int:
    """The most memory that the kernels hold in a step, plus the most that its tensors hold."""

    def measure() -> int:
        was_tracing = tracemalloc.is_tracing()
        tracemalloc.start()  # sees NumPy's arrays, but not torch's
        before = tracemalloc.get_traced_memory()[0]
        tracemalloc.reset_peak()
        try:
            with _TensorBytes() as tensors:
                step()
            return tensors.peak + tracemalloc.get_traced_memory()[1] - before
        finally:
            if not was_tracing:
                tracemalloc.stop()

    (step := _step(layer, x))()
    with ThreadPoolExecutor(1) as pool:  # each thread keeps a workspace, and a new one has none yet
        return pool.submit(measure).result()


def _step(layer: Layer, x: Tensor | None, draws: int = 1) -> Callable[[], None]:
    def step() -> None:
        with differentiable():
            shape = () if draws == 1 else (draws, *(1,) * (0 if x is None else x.ndim))
            weight = layer.weight.detach().expand(*shape, -1).clone().requires_grad_()
            outputs = layer(None if x is None else x.clone(), weight=weight)
            (gradient,) = torch.autograd.grad(outputs, weight, torch.ones_like(outputs))
            gradient.cpu()  # waits for a GPU

    return step


class _TensorBytes(TorchDispatchMode):
    """Follows the memory of the tensors that are made within it."""

    def __init__(self) -> None:
        super().__init__()
        self.peak, self._live = 0, weakref.WeakKeyDictionary[Any, int]()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping would import it, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = {each.untyped_storage() for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)}
        made = {each.untyped_storage() for each in tree_leaves(result) if isinstance(each, Tensor)} - given
        self._live.update({storage: storage.nbytes() for storage in made})
        self.peak = max(self.peak, sum(self._live.values()))
        return result
