"""Callbacks that the sweeps' configs name."""

import os
import signal
from pathlib import Path

import numpy as np
from lightning.pytorch import Callback

from hybridqnn.training import ArrayData


class Mishap(Callback):
    """Goes wrong once for each file in `folder` that is named like `kill_at_epoch_2` or `raise_at_test`."""

    def __init__(self, folder: str):
        self.folder = Path(folder)

    def on_train_epoch_start(self, trainer, pl_module):
        self.strike(f"epoch_{trainer.current_epoch}")

    def on_test_start(self, trainer, pl_module):
        self.strike("test")

    def strike(self, moment):
        for fault in self.folder.glob(f"*_at_{moment}"):
            try:
                fault.unlink()
            except FileNotFoundError:  # another worker came first
                return
            if fault.name.startswith("kill"):
                os.kill(os.getpid(), signal.SIGKILL)
            raise RuntimeError("a mishap")


class ToyFileData(ArrayData):
    def __init__(self, path: str):
        table = np.loadtxt(path)
        super().__init__(table[:, 1:], table[:, 0].astype(int))
