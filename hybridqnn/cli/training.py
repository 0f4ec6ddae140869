"""The subcommands fit, validate, test and predict, and what they print."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ..files import write_table
from ..training.data import ArrayData
from ..training.monitors.board import tensorboard_loggers
from ..training.run import Run, quietly
from ..training.tasks import Task


@quietly()
def train(args: list[str]) -> None:
    Command(args, run=True)


class Command(Run):
    """Each subcommand ends with a line that gives its result."""

    def fit(self, **kwargs: Any) -> None:
        """Train, then test the last epoch's weights."""
        self._close(_summary(self.fit_and_test(**kwargs)))

    def validate(self, **kwargs: Any) -> None:
        self._score("validate", kwargs)

    def test(self, **kwargs: Any) -> None:
        self._score("test", kwargs)

    def predict(self, **kwargs: Any) -> None:
        if self.trainer.world_size > 1 and not isinstance(self.model, Task):  # each would get a share
            raise ValueError(f"predict writes one file, so it needs 1 device, got {self.trainer.world_size}")
        if self.trainer.logger is None:
            raise ValueError("predict writes into the run's folder, so trainer.logger cannot be false")
        outputs = torch.cat(self.trainer.predict(**kwargs))  # type: ignore[arg-type]
        if isinstance(self.datamodule, ArrayData):
            table = self.datamodule.prediction_table(outputs)
        else:
            table = {
                f"output_{i}": column for i, column in enumerate(outputs.reshape(len(outputs), -1).T.tolist())
            }
        path = Path(self.trainer.log_dir or "", "predictions.csv")
        if self.trainer.is_global_zero:
            write_table(path, table)
            print(f"Wrote {len(outputs)} predictions{_caveat(kwargs)} to {path}")

    def _score(self, method: str, kwargs: dict[str, Any]) -> None:
        getattr(self.trainer, method)(**kwargs | {"verbose": False})
        self._close(_summary(self.trainer.callback_metrics) + _caveat(kwargs))

    def _close(self, result: str) -> None:
        for logger in tensorboard_loggers(self.trainer)[:1]:
            result += f" | tensorboard --logdir {shlex.quote(logger.log_dir)}"
        if self.trainer.is_global_zero:
            print(result)


def _summary(metrics: Mapping[str, Any]) -> str:
    held_out = {tag: value for tag, value in metrics.items() if tag.startswith(("val", "test"))}
    return (
        ", ".join(f"{tag} {float(value):.4f}" for tag, value in (held_out or metrics).items()) or "No metrics"
    )


def _caveat(kwargs: dict[str, Any]) -> str:
    return "" if kwargs["ckpt_path"] else " (untrained weights: no --ckpt_path was given)"
