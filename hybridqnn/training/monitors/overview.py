"""What is logged once a run: each circuit's drawing with its noise, and the hparams."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any
from weakref import WeakSet

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import nn
from torch.nn.utils.parametrize import is_parametrized

from ...layers.base import Layer
from ..tasks import Task
from .board import Board, tensorboard_loggers

_described: WeakSet[Any] = WeakSet()


def quantum_layers(module: nn.Module) -> dict[str, Layer]:
    return {name: each for name, each in module.named_modules() if isinstance(each, Layer)}


class Overview(Callback):
    """Describes the run after its first epoch, when the metrics' names are known.

    Every monitor is one, and whichever comes first does the writing.
    """

    def headline_tags(self) -> list[str]:
        """This callback's columns in the hparams table."""
        return []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        for logger in tensorboard_loggers(trainer) if stage == "fit" else ():
            logger._default_hp_metric = False  # its placeholder would hide the real metrics

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Shallow copies keep the model's own noise, which a NoiseSchedule is about to exchange.
        # torch refuses to copy a parametrized module.
        layers = quantum_layers(pl_module)
        self._as_built = {
            name: each if is_parametrized(each) else copy(each) for name, each in layers.items()
        }

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Reading these sums over the processes, so one must not do it without the others.
        logged = [*trainer.logged_metrics, *trainer.callback_metrics]
        loggers = tensorboard_loggers(trainer)
        if not loggers or loggers[0] in _described:
            return
        _described.add(loggers[0])
        board, layers = Board(trainer), self._as_built
        if layers:
            board.text("circuit", "\n\n".join(f"{name}\n{_drawing(layer)}" for name, layer in layers.items()))
        facts = {
            name: {"n_qubits": layer.n_qubits, "n_weights": layer.weight.numel(), "noise": layer.noise}
            for name, layer in layers.items()
        }
        data = {} if trainer.datamodule is None else trainer.datamodule.hparams  # type: ignore[attr-defined]
        settings = {**loggers[0].hparams, **pl_module.hparams, "data": data, **facts}
        tags = (
            [f"{stage}/{pl_module.metric}" for stage in ("val", "test")]
            if isinstance(pl_module, Task)
            else []
        )
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            tags += callback.headline_tags() if isinstance(callback, Overview) else []
        board.hparams(dict(_flatten(settings)), [*tags, *logged])


def _drawing(layer: Layer) -> str:
    try:
        return str(layer.noisy_circuit)
    except Exception as error:  # as with the monitors, this must not end a training
        return f"not drawn: {type(error).__name__}: {error}"


def _flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, prefix if key == "init_args" else f"{prefix}{key}/")
        elif value is not None and not str(key).startswith("_"):
            yield f"{prefix}{key}", value
