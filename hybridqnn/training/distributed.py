"""What a training across several processes needs in order to equal one in a single process."""

from __future__ import annotations

import atexit
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import distributed

from .tasks import CostMinimizer, Task


def needs_all_rows(trainer: Trainer) -> bool:
    """Whether each process must go through the whole of the loader that is being set up.

    Lightning pads the shares to one length with repeated rows, which would falsify a task's scores. The
    loader of a `CostMinimizer` only counts its steps.
    """
    module = trainer.lightning_module
    return isinstance(module, CostMinimizer) or (isinstance(module, Task) and not trainer.training)


class SeparateRandomStreams(Callback):
    """Gives each process its own shots and dropout while training, though all start from one seed.

    A checkpoint holds only the first process's generator, so the others start anew each epoch, from its seed.
    """

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, _: Any, index: int) -> None:
        # Not at the epoch's start: its loader draws a number after that, unless the run was resumed.
        if index:
            return
        seed = trainer.strategy.broadcast(torch.initial_seed())
        if not trainer.is_global_zero:
            sequence = np.random.SeedSequence([seed, trainer.global_rank, trainer.current_epoch])
            torch.manual_seed(sequence.generate_state(1).item())

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # What a script draws next, such as another split of the data, is the same everywhere again.
        torch.set_rng_state(trainer.strategy.broadcast(torch.get_rng_state()))


class CleanExit(Callback):
    """Closes the process group before Python shuts down, which Lightning does only for GPUs.

    Otherwise a gloo thread that still holds a tensor can abort a finished run.
    """

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if trainer.world_size > 1:
            atexit.register(_close_process_group)


def _close_process_group() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()
