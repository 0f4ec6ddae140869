"""Running a module on a few fixed samples, to learn what reaches its quantum layers, with no trace left."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from ...layers.base import Layer

Loss = Callable[[Any, Any], Tensor]
"""A function of (module, batch)."""

Calls = dict[str, list[Tensor | None]]
"""For each layer's name, its argument in each call."""

_replaying: ContextVar[Probe | None] = ContextVar("replaying", default=None)


class Probe:
    """The samples that a monitor looks at, and the way to run the module on them.

    That way is `loss` if there is one. Else it is `forward`, provided that on the first batch it sends the
    layers what the real training step does. Else the module is never run, and the inputs of each epoch's last
    step stand in. `training_step` is never called, for it may log, update metrics or step an optimizer.
    """

    def __init__(
        self, trainer: Trainer, layers: dict[str, Layer], loss: Loss | None, batch: Any, given: Any
    ) -> None:
        self.trainer, self.module, self.layers = trainer, trainer.lightning_module, layers
        self.given = given is not None
        if not self.given and hasattr(trainer.datamodule, "probe_batch"):  # type: ignore[attr-defined]
            given = trainer.datamodule.probe_batch()  # type: ignore[attr-defined]
        if given is not None:
            given = trainer.strategy.batch_to_device(trainer.precision_plugin.convert_input(given))
        self.batch = _copy(batch if given is None else given)
        if not len(self):
            raise ValueError("the probe has no samples")
        self.loss = None if isinstance(self.batch, Tensor) and not isinstance(batch, Tensor) else loss
        self.run: Loss | None = self.loss
        self._latest: Calls = {}
        self._by_forward: Calls | None = None
        self._hooks = ExitStack()
        if self.run is None:
            # In training mode and from the same random state, so that dropout falls as in the real step.
            with suppress(Exception), torch.no_grad(), self._recording() as calls:
                self.replay(_forward, _copy(batch), training=True)
                self._by_forward = calls

    def __len__(self) -> int:
        return _count(self.batch)

    def before_step(self) -> None:
        if self.run is None:
            self._latest = self._hooks.enter_context(self._recording())

    def after_step(self) -> None:
        self._hooks.close()
        if self._by_forward is not None:
            with suppress(AssertionError, TypeError):
                torch.testing.assert_close(self._by_forward, self._latest)
                self.run = _forward
            self._by_forward = None

    def samples(self, index: Tensor | slice) -> Any:
        """Some of the probe's samples, in the batch's own structure."""
        size = len(self)
        return tree_map(
            lambda each: each[index] if _has_rows(each) and len(each) == size else each, self.batch
        )

    def inputs(self, name: str, n_samples: int | None = None) -> Tensor | None:
        """All that reaches a layer from the first samples, of shape (rows, *input_shape)."""
        layer = self.layers[name]
        if layer.input_shape is None:
            return None
        if self.run is not None:
            with torch.no_grad(), self._recording() as calls:
                self.replay(self.run, _copy(self.samples(slice(n_samples))))
        elif not self.given:
            calls = self._latest
        elif isinstance(self.batch, Tensor) and self.batch.shape[1:] == layer.input_shape:
            calls = {name: [self.batch]}
        else:
            raise ValueError(
                "the module's forward does not do what its training_step does, so probe= must be the layer's own "
                f"inputs, a tensor of shape {('rows', *layer.input_shape)}"
            )
        if not calls[name]:
            raise ValueError("the training step does not call this layer")
        return torch.cat([x.reshape(-1, *layer.input_shape) for x in calls[name] if x is not None])

    def replay(
        self, run: Loss, batch: Any, weights: Mapping[str, Tensor] = {}, training: bool = False
    ) -> Tensor:
        """`run(module, batch)` with other `weights` by layer, on copies of the buffers and with logging off."""
        state = {f"module.{name}": buffer.clone() for name, buffer in self.module.named_buffers()}
        for name, weight in weights.items():
            parameters = self.layers[name].parameters_from(weight)
            state |= {f"module.{name}.{key}": value for key, value in parameters.items()}
        with (
            isolate_rng(),
            _evaluating(self.module, not training),
            patch.object(self.module, "log", lambda *args, **kwargs: None),
            self.trainer.precision_plugin.forward_context(),
        ):
            token = _replaying.set(self)
            try:
                return torch.func.functional_call(_Call(self.module, run), state, (batch,))
            finally:
                _replaying.reset(token)

    @contextmanager
    def replacing(self, twins: Mapping[Layer, Layer]) -> Iterator[None]:
        """For a while, the module holds each twin under every name of its layer."""
        places = [place for place in self.module.named_modules(remove_duplicate=False) if place[1] in twins]
        with ExitStack() as undo:
            for name, layer in places:
                self.module.set_submodule(name, twins[layer])
                undo.callback(self.module.set_submodule, name, layer)
            yield

    @contextmanager
    def _recording(self) -> Iterator[Calls]:
        calls: Calls = {name: [] for name in self.layers}

        def record(name: str, layer: Layer, x: Tensor | None) -> None:
            if _replaying.get() in (None, self):  # another monitor's replay is no part of the training step
                calls[name].append(_copy(x))

        with ExitStack() as hooks:
            for name, layer in self.layers.items():
                hooks.callback(layer.register_call_hook(partial(record, name)).remove)
            yield calls


def thin(rows: Tensor | None, limit: int | None) -> Tensor | None:
    """At most `limit` rows: the same ones each time, but at no fixed stride, which could hit one patch only."""
    if rows is None or limit is None or len(rows) <= limit:
        return rows
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:limit]]


class _Call(nn.Module):
    """Lets `functional_call`, which only calls `forward`, run any function of a module."""

    def __init__(self, module: LightningModule, run: Loss) -> None:
        super().__init__()
        self.module, self.run = module, run

    def forward(self, batch: Any) -> Tensor:
        return self.run(self.module, batch)


@contextmanager
def _evaluating(module: nn.Module, evaluate: bool) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}
    for each in modes if evaluate else ():
        each.training = False
    try:
        yield
    finally:
        for each, training in modes.items():
            each.training = training


def _forward(module: LightningModule, batch: Any) -> Tensor:
    return module(tree_leaves(batch)[0])


def _has_rows(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim > 0


def _count(batch: Any) -> int:
    return next((len(each) for each in tree_leaves(batch) if _has_rows(each)), 1)


def _copy(batch: Any) -> Any:
    return tree_map(lambda each: each.detach().clone() if isinstance(each, Tensor) else each, batch)
