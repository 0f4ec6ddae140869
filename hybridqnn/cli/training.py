"""The subcommands fit, validate, test and predict, and what they print."""

from __future__ import annotations

import pkgutil
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.core.hooks import DataHooks
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from ..files import write_table
from ..training.checkpoints import fitting_weights
from ..training.data import RowData
from ..training.monitors.base import Monitor
from ..training.monitors.board import FIRST_SCREEN, tensorboard_loggers
from ..training.run import Run, quietly
from ..training.tasks import Task
from ..training.trainer import LastCheckpoint


@quietly()
def train(args: list[str]) -> None:
    try:
        with fitting_weights():
            Command(args, run=True)
    except MisconfigurationException as error:  # Lightning finds some bad settings only once it runs
        raise ValueError(" ".join(str(error).split())) from error
    except RuntimeError as error:
        if not str(error).startswith("Early stopping conditioned on metric"):  # it has no class of its own
            raise
        raise ValueError(str(error)) from error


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
        model = pkgutil.resolve_name(self.settings.model.class_path)
        loaders = [name for name in vars(DataHooks) if name.endswith("_dataloader")]
        has_no_loader = all(getattr(model, name, None) is getattr(DataHooks, name) for name in loaders)
        if has_no_loader and not self.settings.get("data"):
            other = "" if self.subcommand == "fit" else ", or a file as --input"
            raise ValueError(f"{model.__name__} needs data, such as --data=SklearnData{other}")
        trainer = self.settings.trainer
        if trainer.logger is False and (self.subcommand != "fit" or trainer.enable_checkpointing is False):
            self.save_config_callback = None  # such a run needs no folder

    def fit(self, **kwargs: Any) -> None:
        """Train, then test the last epoch's weights."""
        try:
            result = _summary(self.fit_and_test(**kwargs))
        except (KeyboardInterrupt, SystemExit) as stop:
            saved = [each for each in self.trainer.checkpoint_callbacks if isinstance(each, LastCheckpoint)]
            if path := (saved and saved[0].best_model_path) or kwargs["ckpt_path"]:
                stop.add_note(f"To go on: hybridqnn fit --ckpt_path {shlex.quote(str(path))}")
            raise
        monitors = [each for each in self.trainer.callbacks if isinstance(each, Monitor)]  # type: ignore[attr-defined]
        reports = [(name, report) for monitor in monitors for name, report in monitor.latest.items()]
        for name, report in reports:
            for text in report.texts.values():
                print(f"{name}: {text}")
        if reports and tensorboard_loggers(self.trainer):
            print(f"With TensorBoard running, open http://localhost:6006/{FIRST_SCREEN}")
        print_result(self.trainer, result)

    def validate(self, **kwargs: Any) -> None:
        self._score("validate", kwargs)

    def test(self, **kwargs: Any) -> None:
        self._score("test", kwargs)

    def predict(self, **kwargs: Any) -> None:
        if self.trainer.world_size > 1 and not isinstance(self.model, Task):  # each would get a share
            raise ValueError(f"predict writes one file, so it needs 1 device, got {self.trainer.world_size}")
        output = self.settings.output
        path = Path(output) if output else Path(self.trainer.log_dir or "", "predictions.csv")
        if path.exists() and not _holds_predictions(path):
            raise ValueError(
                f"{path} exists and holds no predictions, so it is not replaced; name another file"
            )
        outputs = torch.cat(self.trainer.predict(**kwargs | {"return_predictions": True}))  # type: ignore[arg-type]
        if isinstance(self.datamodule, RowData):
            if len(outputs) < (n_rows := len(self.datamodule.rows["test"])):
                raise ValueError(
                    f"predict writes all {n_rows} rows, but got {len(outputs)}; "
                    "leave out trainer.limit_predict_batches and trainer.fast_dev_run"
                )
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
        print_result(self.trainer, _summary(self.trainer.callback_metrics) + _caveat(kwargs))


def print_result(trainer: Trainer, result: str) -> None:
    for logger in tensorboard_loggers(trainer)[:1]:
        result += f" | tensorboard --logdir {shlex.quote(logger.log_dir)}"
    if trainer.is_global_zero:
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
