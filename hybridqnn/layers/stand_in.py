"""Letting a layer run as one of its twins for a while, where others hold the layer itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

from .base import Layer

_OF_ANY_MODULE = set(vars(nn.Module()))


@contextmanager
def running_as(layer: Layer, twin: Layer) -> Iterator[None]:
    """Within this context `layer` has the noise of `twin`, which `with_noise` or the like made from it.

    Putting the twin into the model would leave monitors, optimizers and hooks with the old noise. Here the
    circuit is exchanged together with its plans, so nothing goes stale, and the parameters stay the layer's.
    """
    names = (name for name in vars(twin) if name not in _OF_ANY_MODULE and not name.endswith("_hooks"))
    theirs = {name: vars(twin)[name] for name in names if vars(twin)[name] is not vars(layer).get(name)}
    ours, strengths = {name: vars(layer).get(name) for name in theirs}, layer.strengths
    vars(layer).update(theirs)
    layer.strengths = twin.strengths
    try:
        yield
    finally:
        vars(layer).update(ours)
        layer.strengths = strengths
