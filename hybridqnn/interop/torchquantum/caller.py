"""Calls a TorchQuantum module, whichever way it is written, with its gates recorded."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ...circuits.checks import as_count
from ...circuits.measurements import Measure, resolve
from .record import Meter, Record
from .recorder import Recorder

LayerEnds = str | type | Sequence[str | type] | None


class Caller:
    """The arguments are those of `from_torchquantum`. `n_qubits` is the width of the latest circuit."""

    def __init__(
        self, module: nn.Module, measure: Measure, n_wires: int | None, end_layer_after: LayerEnds
    ) -> None:
        self.module, self._width = module, _device_width(module, n_wires)
        if measure is not None and self._width is None:
            raise ValueError("measure= is for a module whose forward takes a device; this one makes its own")
        self.n_qubits = self._width or 0
        self._measure = None if measure is None else resolve(measure, self.n_qubits)
        self.layer_ends = _layer_ends(module, end_layer_after)
        self._frozen = {name for name, each in module.named_parameters() if not each.requires_grad}

    @property
    def takes_input(self) -> bool:
        own = list(inspect.signature(self.module.forward).parameters.values())[self._width is not None :]
        return bool(own) and own[0].default is own[0].empty and own[0].kind is own[0].POSITIONAL_OR_KEYWORD

    def weights(self) -> dict[str, Tensor]:
        return {
            name: each
            for name, each in self.module.named_parameters()
            if each.is_floating_point()
            and name not in self._frozen
            and not _is_classical(self.module.get_submodule(name.rpartition(".")[0]))
        }

    def split(self, weight: Tensor) -> dict[str, Tensor]:
        """A flat vector in the shapes and dtypes of `weights`."""
        own = self.weights()
        parts = weight.split([each.numel() for each in own.values()])
        return {
            name: part.view(each.shape).to(each.dtype)
            for (name, each), part in zip(own.items(), parts, strict=False)
        }

    def __call__(
        self,
        meter: Meter,
        like: Tensor,
        x: Tensor | None,
        weight: Tensor | None,
        others: Any = (),
        options: dict[str, Any] | None = None,
        qdev: Any = None,
    ) -> tuple[Any, list[Record]]:
        """What the module returns when `meter` answers its measurements, and the circuits that it measured."""
        import torchquantum as tq

        module, name = self.module, type(self.module).__name__
        if qdev is None and self._width:
            qdev = tq.QuantumDevice(self._width, bsz=1 if x is None else len(x), device=like.device)
        arguments = (*(each for each in (qdev, x) if each is not None), *others)
        with (recorder := Recorder(meter)).watching(self.layer_ends), _left_as_found(module):
            if weight is None:
                outputs = module(*arguments, **options or {})
            else:
                outputs = torch.func.functional_call(module, self.split(weight), arguments, options)
            if qdev is not None and (outputs is None or outputs is qdev):
                record = recorder.record(qdev)
                asked: tuple = self._measure or tuple(f"Z{wire}" for wire in range(qdev.n_wires))
                outputs = recorder.measure(record.origin or record, asked)
                outputs = outputs[0] if x is None and record.rows == 1 else outputs
            elif self._measure:
                raise ValueError(f"measure= would be ignored: {name} returns its own result")
        if any(isinstance(each, Record) for each in tree_leaves(outputs)):
            Record.refuse("as its result")
        if not recorder.measured:
            raise ValueError(f"{name} measured no QuantumDevice, so no noise would enter")
        self.n_qubits = recorder.measured[0].structure.n_wires
        return outputs, recorder.measured


@contextmanager
def _left_as_found(module: nn.Module) -> Iterator[None]:
    """Switch static mode off, which only fuses gates. Afterwards no submodule keeps a device or a state."""
    from torchquantum import QuantumDevice

    modules, seen = [module], {module}
    for each in modules:  # far quicker than module.modules(), which makes each one's name
        for child in each._modules.values():
            if child is not None and child not in seen:
                seen.add(child)
                modules.append(child)
    static = [vars(each) for each in modules if vars(each).get("static_mode")]
    states = [(each._buffers, dict(each._buffers)) for each in modules if isinstance(each, QuantumDevice)]
    children = [(each, each._modules.copy()) for each in modules]
    for attributes in static:
        attributes["static_mode"] = False
    try:
        yield
    finally:
        for attributes in static:
            attributes["static_mode"] = True
        for buffers, before in states:
            buffers.update(before)
        for owner, known in children:
            for name, child in list(owner._modules.items()) if owner._modules != known else ():
                if isinstance(child, QuantumDevice):
                    delattr(owner, name)
                    if name in known or name == "q_device":  # which every QuantumModule has, as None
                        setattr(owner, name, known.get(name))


def _device_width(module: nn.Module, n_wires: int | None) -> int | None:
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


def _width(module: nn.Module) -> int:
    import torchquantum as tq

    if isinstance(module, tq.RandomLayer):  # whose n_wires counts the wires that it was given
        return 1 + int(max(module.wires))
    return vars(module).get("n_wires") or 0


def _layer_ends(module: nn.Module, given: LayerEnds) -> list[nn.Module]:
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


def _is_classical(module: nn.Module) -> bool:
    """Whether it is one of torch's own layers, whose parameters are no angles."""
    holds_angles = isinstance(module, nn.ParameterList | nn.ParameterDict)
    own = (kind for kind in type(module).__mro__ if kind.__module__.startswith("torch.nn"))
    return not holds_angles and next(own) is not nn.Module
