"""Lightning's Trainer, set up so that every run has a folder of its own and can be resumed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.core.saving import save_hparams_to_yaml
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.utilities import rank_zero_only
from torch.utils.tensorboard import SummaryWriter

from ..files import claim_version, draft_of, writing_to
from .checkpoints import AtomicCheckpointIO
from .distributed import CleanExit, SeparateRandomStreams, needs_all_rows
from .monitors.overview import Overview
from .resuming import Resumption


class RunLogger(TensorBoardLogger):
    """Writes to `save_dir/name/version_N`, a folder that no other run has."""

    def __init__(self, save_dir: str | Path, name: str) -> None:
        # Lightning expands ~ and variables for the events, but not for the checkpoints.
        root = os.path.expanduser(os.path.expandvars(save_dir))
        super().__init__(root, os.path.expandvars(name), default_hp_metric=False)

    @cached_property
    def version(self) -> int | str:
        if rank_zero_only.rank != 0:  # type: ignore[attr-defined]
            return super().version  # such a process writes nothing
        return claim_version(Path(self.root_dir))

    @property
    def experiment(self) -> SummaryWriter:
        with writing_to(self.save_dir):
            return super().experiment

    @rank_zero_only
    def save(self) -> None:
        """Lightning writes hparams.yaml in place, where a kill would leave half of it."""
        if not (path := Path(self.log_dir, self.NAME_HPARAMS_FILE)).exists():
            with draft_of(path) as draft:
                save_hparams_to_yaml(draft, self.hparams)
        with writing_to(self.log_dir):
            super().save()

    def finalize(self, status: str) -> None:
        with writing_to(self.log_dir):
            super().finalize(status)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """TensorBoard sorts by name, so a bare `epoch` would fill its first screen."""
        renamed = {"train/epoch" if tag == "epoch" else tag: value for tag, value in metrics.items()}
        with writing_to(self.log_dir):
            super().log_metrics(renamed, step)


class LastCheckpoint(ModelCheckpoint):
    """Replaces `checkpoints/last.ckpt` at the end of each epoch."""

    def __init__(self) -> None:
        super().__init__(filename="last", save_on_train_epoch_end=True)

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        # Only an earlier run's file is spared. That of another callback's save_last may be epochs behind.
        self._enable_version_counter = self.file_exists(self.format_checkpoint_name({}), trainer)

    def state_dict(self) -> dict[str, Any]:
        """Lightning keeps absolute paths here. A resumed run has a new folder, and others need not see them."""
        return {}


class OwnCheckpointFolder(pl.Callback):
    """Without a logger, Lightning would put the checkpoints of all runs into one folder."""

    def __init__(self, callbacks: list[pl.Callback]) -> None:
        self._unplaced = [
            each for each in callbacks if isinstance(each, ModelCheckpoint) and each.dirpath is None
        ]

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        for each in self._unplaced if stage == "fit" and not trainer.loggers else ():
            each.dirpath = os.path.realpath(Path(trainer.log_dir or "", "checkpoints"))


class Trainer(pl.Trainer):
    """Trains into `default_root_dir/name/version_N`. Other arguments are those of Lightning's Trainer.

    Args:
        name: The folder that groups the runs of one experiment.
        default_root_dir: Where those folders are.
        accelerator: Small circuits run fastest on the CPU, so a GPU is used only when asked for.
    """

    def __init__(
        self,
        *,
        name: str = "run",
        default_root_dir: str | Path = "runs",
        accelerator: str = "cpu",
        log_every_n_steps: int = 1,
        enable_model_summary: bool = False,
        **kwargs: Any,
    ) -> None:
        callbacks, plugins = _as_list(kwargs.get("callbacks")), _as_list(kwargs.get("plugins"))
        self._run_logger = RunLogger(default_root_dir, name)
        if kwargs.get("logger") in (None, True):
            kwargs["logger"] = self._run_logger
        if kwargs.get("enable_checkpointing") is not False:
            callbacks.append(LastCheckpoint())
        if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
            plugins.append(AtomicCheckpointIO())
        callbacks += [
            OwnCheckpointFolder(callbacks),
            Overview(),
            Resumption(),
            SeparateRandomStreams(),
            CleanExit(),
        ]
        kwargs.update(callbacks=callbacks, plugins=plugins)
        super().__init__(
            default_root_dir=default_root_dir,
            accelerator=accelerator,
            log_every_n_steps=log_every_n_steps,
            enable_model_summary=enable_model_summary,
            **kwargs,
        )
        # With max_steps, Lightning takes every checkpoint for one from within an epoch: it ends that epoch a second
        # time and shuffles anew. bool() is False, and unlike a lambda it can be sent to another process.
        self.fit_loop._iteration_based_training = bool  # type: ignore[method-assign]

    @property
    def log_dir(self) -> str | None:
        """The run's own folder, also where it has no logger."""
        return super().log_dir if self.loggers else self.strategy.broadcast(self._run_logger.log_dir)

    @property
    def distributed_sampler_kwargs(self) -> dict[str, Any] | None:
        return {"num_replicas": 1, "rank": 0} if needs_all_rows(self) else super().distributed_sampler_kwargs


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
