"""What a TorchQuantum module's state dict lacks, and what it holds too much of."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torch import nn


def _random_layers(module: nn.Module) -> Iterator[tuple[str, Any, nn.ModuleList]]:
    import torchquantum as tq

    for name, each in module.named_modules():
        if isinstance(each, tq.RandomLayer | tq.RandomOp1All):
            yield name, each, each.op_list if isinstance(each, tq.RandomLayer) else each.gate_all


def _described(op: Any, with_wires: bool) -> list:
    wires = [int(wire) for wire in op.wires] if with_wires else None
    return [type(op).__name__, wires, op.has_params, op.trainable]


def drawn_gates(module: nn.Module, seeded: bool = False) -> dict[str, list]:
    """The gates of the random layers that have no seed, or of those that have one, as plain data."""
    return {
        name: [_described(op, hasattr(layer, "op_list")) for op in ops]
        for name, layer, ops in _random_layers(module)
        if (layer.seed is not None) == seeded
    }


def structure(module: nn.Module) -> Any:
    """The operators as far as they are known without a call. An unseeded layer counts by its size alone."""
    import torchquantum as tq

    layers = list(_random_layers(module))
    drawn = {op for *_, ops in layers for op in ops}
    sizes = [
        (name, each.n_wires, vars(each).get("n_ops"), vars(each).get("n_params")) for name, each, _ in layers
    ]
    ops = [
        (name, op) for name, op in module.named_modules() if isinstance(op, tq.Operator) and op not in drawn
    ]
    return [(name, type(op).__name__) for name, op in ops], sizes, drawn_gates(module, seeded=True)


def redraw(module: nn.Module, saved: dict[str, list]) -> None:
    """Give each unseeded random layer the gates that were saved, since its weights mean nothing on others."""
    own = drawn_gates(module)
    for name, layer, ops in _random_layers(module):
        if name in own and saved.get(name, own[name]) != own[name]:
            kinds = {kind.__name__: kind for kind in layer.op_types}
            old = list(ops.parameters())
            del ops[:]
            for kind, wires, has_params, trainable in saved[name]:
                if kind not in kinds:
                    raise RuntimeError(f"{name} was saved with a {kind}, which is not among its op_types")
                op = kinds[kind](
                    has_params=has_params, trainable=trainable, wires=wires, n_wires=wires and len(wires)
                )
                ops.append(op)
                if has_params and old:  # the same objects as far as they go, for an optimizer may hold them
                    old[0].data, old[0].grad = op.params.data.to(old[0]), None
                    op.params = old.pop(0)


def device_keys(state: dict, prefix: str) -> list[str]:
    """The buffers of devices, which hold whatever batch TorchQuantum last ran."""
    found = [key for key in state if key.startswith(prefix) and key.endswith(".state") and f"{key}s" in state]
    return [*found, *(f"{key}s" for key in found)]
