"""What Lightning leaves out of a checkpoint, though a resumed run needs it to end like an uninterrupted one."""

from __future__ import annotations

import signal
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from .checkpoints import Checkpoint

_KEY = "hybridqnn_progress"


class Resumption(Callback):
    """Carries the last metrics and an early stop through checkpoints."""

    def __init__(self) -> None:
        self._metrics: dict[str, float] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._metrics = {}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: Checkpoint
    ) -> None:
        metrics = self._metrics | {tag: float(value) for tag, value in trainer.callback_metrics.items()}
        # A Timer keeps its own state, and stops again unless it is given more time.
        timers = (each for each in trainer.callbacks if isinstance(each, Timer))  # type: ignore[attr-defined]
        is_over = trainer.should_stop and not any((each.time_remaining() or 0) < 0 for each in timers)
        checkpoint[_KEY] = {"metrics": metrics, "stopped_within": _limits(trainer) if is_over else None}

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: Checkpoint
    ) -> None:
        if trainer.state.fn == "fit" and (progress := checkpoint.get(_KEY)):
            self._metrics = progress["metrics"]
            trainer.should_stop = progress["stopped_within"] == _limits(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Lightning steps a ReduceLROnPlateau only after the epoch's checkpoint is written."""
        if not (trainer.fit_loop.resumed_on_epoch_end and pl_module.automatic_optimization):
            return
        for config in trainer.lr_scheduler_configs:
            was_due = config.interval == "epoch" and trainer.current_epoch % config.frequency == 0
            if config.reduce_on_plateau and was_due and config.monitor in self._metrics:
                scheduler: Any = config.scheduler
                pl_module.lr_scheduler_step(scheduler, self._metrics[config.monitor])

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for tag, value in self._metrics.items():  # no epoch may have been left to log them
            trainer.callback_metrics.setdefault(tag, torch.tensor(value, dtype=torch.float64))

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if isinstance(
            exception, SIGTERMException
        ):  # its exit status of 0 would say that the run had finished
            exception.code = 128 + signal.SIGTERM


def _limits(trainer: Trainer) -> list[int | None]:
    return [trainer.max_epochs, trainer.max_steps]
