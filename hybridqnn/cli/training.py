"""The subcommands fit, validate, test and predict, and what they print."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.cli import LightningArgumentParser

from ..files import write_table
from ..training.data import RowData
from ..training.monitors.base import Monitor
from ..training.monitors.board import FIRST_SCREEN, tensorboard_loggers
from ..training.run import Run, quietly
from ..training.tasks import Task


@quietly()
def train(args: list[str]) -> None:
    try:
        Command(args, run=True)
    except RuntimeError as error:
        if "loading state_dict" not in str(error):
            raise
        raise ValueError(f"the checkpoint does not fit this model: {' '.join(str(error).split())}") from None


class Command(Run):
    """Each subcommand ends with a line that gives its result."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        super().add_arguments_to_parser(parser)
        if self._args[0] != "fit":
            parser.add_argument(
                "--input", type=str, help="A CSV, TSV or NPZ file, of which every row is used."
            )
        if self._args[0] == "predict":
            parser.add_argument(
                "--output", type=str, help="The CSV file to write; by default in the run's folder."
            )

    def before_instantiate_classes(self) -> None:
        super().before_instantiate_classes()
        if self._get(self.config, "trainer.logger") is False:  # such a run has no folder for its config
            self.save_config_callback = None

    def fit(self, **kwargs: Any) -> None:
        """Train, then test the last epoch's weights."""
        result = _summary(self.fit_and_test(**kwargs))
        monitors = [each for each in self.trainer.callbacks if isinstance(each, Monitor)]  # type: ignore[attr-defined]
        reports = [(name, report) for monitor in monitors for name, report in monitor.latest.items()]
        for name, report in reports:
            for text in report.texts.values():
                print(f"{name}: {text}")
        if reports and tensorboard_loggers(self.trainer):
            print(f"With TensorBoard running, open http://localhost:6006/{FIRST_SCREEN}")
        self._close(result)

    def validate(self, **kwargs: Any) -> None:
        self._score("validate", kwargs)

    def test(self, **kwargs: Any) -> None:
        self._score("test", kwargs)

    def predict(self, **kwargs: Any) -> None:
        if self.trainer.world_size > 1 and not isinstance(self.model, Task):  # each would get a share
            raise ValueError(f"predict writes one file, so it needs 1 device, got {self.trainer.world_size}")
        output = self._get(self.config, "output")
        if self.trainer.logger is None and not output:
            raise ValueError("predict writes into the run's folder, so trainer.logger cannot be false")
        path = Path(output) if output else Path(self.trainer.log_dir or "", "predictions.csv")
        if path.exists() and not _holds_predictions(path):
            raise ValueError(
                f"{path} exists and holds no predictions, so it is not replaced; name another file"
            )
        outputs = torch.cat(self.trainer.predict(**kwargs))  # type: ignore[arg-type]
        if isinstance(self.datamodule, RowData):
            table = self.datamodule.prediction_table(outputs)
        else:
            table = {
                f"output_{i}": column for i, column in enumerate(outputs.reshape(len(outputs), -1).T.tolist())
            }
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


def _holds_predictions(path: Path) -> bool:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(20).startswith(("row,prediction", "output_0"))


def _caveat(kwargs: dict[str, Any]) -> str:
    return "" if kwargs["ckpt_path"] else " (untrained weights: no --ckpt_path was given)"
