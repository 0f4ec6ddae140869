"""Calling a TorchQuantum module, whichever way it is written."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from ...circuits.checks import as_count

LayerEnds = str | type | Sequence[str | type] | None


def device_width(module: nn.Module, n_wires: int | None) -> int | None:
    """The wires of the device that `forward` takes as its first argument, or None if it takes none."""
    import torchquantum as tq

    if n_wires is not None:
        return as_count(n_wires, "n_wires")
    first = next(iter(inspect.signature(module.forward).parameters.values()), None)
    if first is None or not ("dev" in first.name.lower() or "QuantumDevice" in str(first.annotation)):
        return None
    parts = (each for each in module.modules() if not isinstance(each, tq.Operator))
    widths = [_width(module)] if _width(module) else [_width(each) for each in parts]
    if not any(widths):
        raise ValueError(f"{type(module).__name__}.forward takes a device, but has no n_wires: give n_wires=")
    return max(widths)


def takes_input(module: nn.Module, takes_device: bool) -> bool:
    own = list(inspect.signature(module.forward).parameters.values())[takes_device:]
    return bool(own) and own[0].default is own[0].empty and own[0].kind is own[0].POSITIONAL_OR_KEYWORD


def _width(module: nn.Module) -> int:
    import torchquantum as tq

    if isinstance(module, tq.RandomLayer):  # whose n_wires counts the wires that it was given
        return 1 + int(max(module.wires))
    return vars(module).get("n_wires") or 0


def layer_ends(module: nn.Module, given: LayerEnds) -> list[nn.Module]:
    """The submodules that have one of these classes, class names or names, the last with `*` for any text."""
    found = []
    for wanted in () if given is None else [given] if isinstance(given, str | type) else given:
        matching = [each for name, each in module.named_modules() if _matches(name, each, wanted)]
        if not matching:
            names = ", ".join(f"{name} ({type(each).__name__})" for name, each in module.named_children())
            raise ValueError(f"end_layer_after={wanted!r} matches no submodule; the children are {names}")
        found += matching
    return list(dict.fromkeys(found))


def _matches(name: str, module: nn.Module, wanted: str | type) -> bool:
    if isinstance(wanted, type):
        return isinstance(module, wanted)
    same_depth = name.count(".") == wanted.count(".")
    return type(module).__name__ == wanted or (bool(name) and same_depth and fnmatchcase(name, wanted))


def is_classical(module: nn.Module) -> bool:
    """Whether it is one of torch's own layers, whose parameters are no angles."""
    holds_angles = isinstance(module, nn.ParameterList | nn.ParameterDict)
    own = (kind for kind in type(module).__mro__ if kind.__module__.startswith("torch.nn"))
    return not holds_angles and next(own) is not nn.Module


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


def first_tensor(outputs: Any) -> Tensor | None:
    return next((each for each in tree_leaves(outputs) if isinstance(each, Tensor)), None)
