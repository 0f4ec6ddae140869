"""Runs a module that takes one batch axis and one set of weights on arguments of any leading shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from ...layers.arguments import flatten


class Sample:
    """The shape of one sample in the latest call, and its flat values, with which to find the circuit."""

    shape: tuple[int, ...] | None = None
    values: Tensor | None = None

    def learn(self, x: Tensor) -> None:
        """Take the first axis of `x` as the batch."""
        self.shape = tuple(x.shape[1:])
        if len(plain := torch.func.debug_unwrap(x)) and plain.numel():
            with torch._C._DisableFuncTorch():
                self.values = plain.detach().flatten()[: self.size].clone()

    @property
    def size(self) -> int:
        return math.prod(self.shape or ())

    def fits(self, x: Tensor) -> bool:
        return self.shape is not None and x.shape[max(x.ndim - len(self.shape), 0) :] == self.shape

    def leading(self, x: Tensor | None) -> tuple[int, ...]:
        return () if x is None else tuple(x.shape[: x.ndim - len(self.shape or ())])


def as_argument(x: Any, like: Tensor) -> Tensor:
    """Whole numbers stay so, since the module may use them as indices."""
    x = x if isinstance(x, Tensor) else torch.tensor(np.array(x), device=like.device)
    return x.to(like.dtype) if x.is_floating_point() else x


def broadcast(call: Callable[[Any, Any], Any], sample: Sample, x: Tensor | None, weight: Tensor) -> Any:
    """`call` for one set of weights at a time, with all the samples that share it."""
    _, leading = flatten(
        None if x is None else x.new_empty(*sample.leading(x), 0), weight, False, weight.dtype
    )
    together = leading[-1] if x is not None and leading and weight.shape[-2:-1] in [(), (1,)] else 1
    weight = weight.expand(*leading, -1).reshape(math.prod(leading), weight.shape[-1])[::together]
    if x is not None:
        shape = sample.shape or ()
        x = x.expand(*leading, *shape).reshape(len(weight), together, *shape)

    def one(x: Tensor | None, weight: Tensor) -> Any:
        return call(x, weight) if x is None or together > 1 else as_pair(lambda pair: call(pair, weight), x)

    outputs = each_row(one, x, weight)
    return tree_map(lambda each: each.reshape(*leading, *each.shape[1 if x is None else 2 :]), outputs)


def as_pair(call: Callable[[Tensor], Any], x: Tensor) -> Any:
    """`call` on a batch of one, run as a batch of two: many models squeeze, and would lose the batch axis."""
    outputs = call(x.expand(2, *x.shape[1:]).clone())
    return tree_map(
        lambda each: each[:1] if isinstance(each, Tensor) and each.shape[:1] == (2,) else each, outputs
    )


def each_row(function: Callable[..., Any], x: Tensor | None, weight: Tensor) -> Any:
    """`function(x[i], weight[i])` for all i, stacked."""
    try:
        return torch.vmap(function, (None if x is None else 0, 0), randomness="different")(x, weight)
    except RuntimeError:  # vmap cannot run a module that looks at values; a real fault is raised again here
        rows = [function(None if x is None else x[i], each) for i, each in enumerate(weight)]
        return tree_map(lambda *parts: torch.stack(parts), *rows)


@contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode, so that a diagnostic moves no running statistics and meets no dropout."""
    training = [each for each in module.modules() if each.training]
    for each in training:
        vars(each)["training"] = False
    try:
        yield
    finally:
        for each in training:
            vars(each)["training"] = True
