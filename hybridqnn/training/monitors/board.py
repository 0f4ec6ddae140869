"""Writing to TensorBoard what `self.log` cannot: histograms, pictures, text and hparams."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping
from textwrap import indent
from typing import Any
from urllib.parse import quote

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from torch import Tensor
from torch.utils.tensorboard.summary import histogram, hparams
from torch.utils.tensorboard.summary import text as text_summary

from ...files import writing_to
from ...plots.images import image_summary

FIRST_SCREEN = "?smoothing=0&tagFilter=" + quote("by_layer|/spectrum|^val/")
"""Added to TensorBoard's address, it shows only the monitors' two pictures and the validation metrics."""

LEADING_HPARAMS = ("channel", "lr", "n_layers", "n_qubits", "noise")


def tensorboard_loggers(trainer: Trainer) -> list[TensorBoardLogger]:
    return [
        each for each in trainer.loggers if isinstance(each, TensorBoardLogger) and trainer.is_global_zero
    ]


class Board:
    """The trainer's TensorBoard logs at one step: by default the one that `self.log` uses at an epoch's end."""

    def __init__(self, trainer: Trainer, step: int | None = None) -> None:
        self.writers = [logger.experiment for logger in tensorboard_loggers(trainer)]
        # global_step is one ahead of this, and further with several optimizers.
        self.step = trainer.fit_loop.epoch_loop._batches_that_stepped - 1 if step is None else step

    def log10_histogram(self, tag: str, values: Tensor) -> None:
        """Zeros have no logarithm and are left out."""
        exponents = values[values > 0].log10().numpy()
        if exponents.size and self.writers:
            self._add(histogram(tag, exponents, bins=30))

    def picture(self, tag: str, pixels: np.ndarray) -> None:
        # add_image rescales and compresses hard, which takes longer than drawing the picture.
        Image.fromarray(pixels).save(png := io.BytesIO(), "png", compress_level=1)
        self.png(tag, png.getvalue())

    def png(self, tag: str, content: bytes) -> None:
        self._add(image_summary(tag, content))

    def text(self, tag: str, text: str) -> None:
        """Indented, so that Markdown shows it as it is, whatever it holds."""
        self._add(text_summary(tag, indent(text, "    ", lambda line: True)))

    def hparams(self, settings: Mapping[str, Any], metric_tags: Iterable[str]) -> None:
        """Name the metrics without logging a value for them, as `log_hyperparams` would."""
        plain = {
            key: value if isinstance(value, int | float) else str(value) for key, value in settings.items()
        }
        experiment, *session = hparams(plain, dict.fromkeys(metric_tags, 0.0))
        # The table opens with five settings: those said to differ between runs, or else the first by name.
        stored = experiment.value[0].metadata.plugin_data
        columns = HParamsPluginData.FromString(stored.content)
        for column in columns.experiment.hparam_infos:
            column.differs = column.name in LEADING_HPARAMS
        stored.content = columns.SerializeToString()
        for summary in (experiment, *session):
            self._add(summary)

    def _add(self, summary: Summary) -> None:
        for writer in self.writers:
            with writing_to(writer.log_dir):
                writer._get_file_writer().add_summary(summary, self.step)
