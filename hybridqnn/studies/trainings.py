"""One training of a sweep: its config in full, and the job that runs or resumes it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch.utils._pytree import tree_leaves

from ..training.run import Run, quietly
from .jobs import Result


class _Parsed(Run):
    """Stops before anything is seeded or built."""

    def _set_seed(self) -> None: ...

    def instantiate_classes(self) -> None: ...

    def after_instantiate_classes(self) -> None: ...


def full_config(args: Sequence[str]) -> dict[str, Any]:
    """What `fit` would run with these arguments, with every default filled in."""
    run = _Parsed(args)
    config = json.loads(run.parser.dump(run.config, format="json", skip_none=False))
    if config["trainer"]["logger"] not in (None, True, False):
        raise ValueError(
            "a sweep gives each run a log folder of its own, so trainer.logger must be true or false"
        )
    return config


def file_digests(config: dict[str, Any]) -> dict[str, str]:
    """The files that the model's and the data's settings name: with other contents, it is another run."""
    names = (value for value in tree_leaves([config["model"], config.get("data")]) if isinstance(value, str))
    digests = {}
    for name in filter(os.path.isfile, names):
        with open(name, "rb") as file:
            digests[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return digests


def train(config: dict[str, Any], files: dict[str, str], folder: str, cwd: str) -> Result:
    """Fit and test, going on from the last epoch that an earlier attempt saved under `folder`."""
    place = {"default_root_dir": folder, "name": "", "enable_progress_bar": False}
    config = config | {"trainer": config["trainer"] | place}
    last = max(Path(folder).glob("**/last*.ckpt"), key=os.path.getmtime, default=None)
    with chdir(cwd) if files else nullcontext(), quietly():
        if file_digests(config) != files:
            raise ValueError(f"{' or '.join(files)} has changed since the sweep began")
        run = Run(["--config", json.dumps(config)], save_config_kwargs={"overwrite": True})
        if run.trainer.world_size > 1:
            raise ValueError(f"each run of a sweep takes 1 device, got {run.trainer.world_size}")
        run.trainer.callbacks.append(earlier := _EarlierAttempt())  # type: ignore[attr-defined]
        metrics = run.fit_and_test(model=run.model, datamodule=run.datamodule, ckpt_path=last)
    return earlier.metrics | metrics


class _EarlierAttempt(Callback):
    """Carries the metrics and an early stop through checkpoints, since no epoch may be left to log them."""

    def __init__(self) -> None:
        self.metrics: dict[str, float] = {}

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict) -> None:
        metrics = self.metrics | {tag: float(value) for tag, value in trainer.callback_metrics.items()}
        checkpoint["sweep"] = {"metrics": metrics, "stopped": bool(trainer.should_stop)}

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict) -> None:
        self.metrics, trainer.should_stop = checkpoint["sweep"]["metrics"], checkpoint["sweep"]["stopped"]
