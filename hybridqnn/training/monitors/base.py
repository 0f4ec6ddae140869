"""What the monitors share: finding the layers, the probe, the schedule, and where results go."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor

from ...circuits.checks import as_choice, as_count
from ...diagnostics.gradients import DEFAULT_COST
from ...files import write_atomically
from ...layers.base import Layer
from ...plots.chart import LogChart
from ..tasks import Task
from .board import Board
from .overview import Overview, quantum_layers
from .probe import Loss, Probe, thin


@dataclass
class Report:
    """One monitor's findings on one layer in one epoch. The keys of the first four are tags."""

    scalars: dict[str, float] = field(default_factory=dict)
    histograms: dict[str, Tensor] = field(default_factory=dict)
    pictures: dict[str, Callable[[], np.ndarray]] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    arrays: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    headline: str = ""
    """The finding in a few words. TensorBoard's first tab shows no text, so it heads the picture."""


class Monitor(Overview):
    """Calls `measure` on each quantum layer at the end of an epoch, in the first process only, and logs it.

    Args:
        layers: Names as in `named_modules()`, or the layers themselves. By default all that have weights.
        probe: How many inputs to the layer are used, or a batch of your own, which is used whole.
        every_n_epochs: The interval between measurements.
    """

    group: str
    """The first part of every tag, and the folder of the raw values."""
    headlines: tuple[str, ...]
    """The scalars that the hparams table shows first."""
    scores: tuple[str, ...]
    """All scalars, so that a sweep can check a name before it trains."""

    def __init__(self, layers: Any, probe: Any, every_n_epochs: int, loss: Loss | None = None) -> None:
        self.layers = [layers] if isinstance(layers, str | Layer) else layers
        counted = isinstance(probe, Number | str | None)
        self.probe_size = as_count(probe, "probe, unless it is a batch,") if counted else None
        self._given = None if counted else probe
        self.every_n_epochs = as_count(every_n_epochs, "every_n_epochs")
        self.loss = loss
        self.latest: dict[str, Report] = {}
        self._reset()

    def _reset(self) -> None:
        self._layers: dict[str, Layer] = {}
        self._probe: Probe | None = None
        self._no_probe: list[str] = []
        self._charts: dict[tuple[str, ...], LogChart] = {}
        self._said: set[tuple[str, ...]] = set()

    def measure(self, name: str, layer: Layer, probe: Probe, report: Report) -> None:
        """Fill `report`. Should this raise, what it already holds is still logged."""
        raise NotImplementedError

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if stage == "fit":
            self.latest = {}
            self._reset()

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        found = quantum_layers(pl_module)
        names: dict[Any, Any] = {layer: name for name, layer in found.items()}
        if self.layers is None:
            self._layers = {name: layer for name, layer in found.items() if layer.weight.numel()}
        else:
            chosen = [as_choice(names.get(each, each), found, "each of layers") for each in self.layers]
            self._layers = {name: found[name] for name in chosen}
        if not self._layers:
            warnings.warn(f"{type(self).__name__} found no quantum layer with weights to watch", stacklevel=1)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, _: int) -> None:
        if self._probe is None and not self._no_probe and self._layers and trainer.is_global_zero:
            loss = self.loss or (type(pl_module).loss if isinstance(pl_module, Task) else None)
            with _noting(self._no_probe, "no probe"), isolate_rng():
                self._probe = Probe(trainer, self._layers, loss, batch, self._given)
        if self._probe is not None:
            self._probe.before_step()

    def on_train_batch_end(self, *args: Any) -> None:
        if self._probe is not None:
            self._probe.after_step()

    on_exception = on_train_batch_end  # type: ignore[assignment]

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_epoch_end(trainer, pl_module)
        if (trainer.current_epoch + 1) % self.every_n_epochs:
            return
        scalars = self._measure_all(trainer) if trainer.is_global_zero else {}
        # Every process needs them, to stop early at the same epoch. log() would take as long as the QFIM.
        scalars = trainer.strategy.broadcast(scalars)
        trainer.callback_metrics.update({tag: torch.tensor(value) for tag, value in scalars.items()})

    def _measure_all(self, trainer: Trainer) -> dict[str, float]:
        scalars: dict[str, float] = {}
        for name, layer in self._layers.items():
            report = self.latest[name] = Report(problems=[*self._no_probe])
            if self._probe is not None:
                with _noting(report.problems, "not measured"), isolate_rng():
                    self.measure(name, layer, self._probe, report)
            for key in [key for key, value in report.scalars.items() if math.isnan(value)]:
                report.problems.append(f"{key} is {report.scalars.pop(key)}, and is not logged")
            scalars |= self._publish(trainer, name, report)
        return scalars

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._reset()

    def headline_tags(self) -> list[str]:
        return [self._tag(name, key) for name in self._layers for key in self.headlines]

    def inputs(self, name: str, probe: Probe) -> Tensor | None:
        """As many of the layer's inputs as the probe's size allows."""
        return thin(probe.inputs(name, self.probe_size), self.probe_size)

    def loss_batch_size(self, name: str, probe: Probe) -> int:
        """A loss needs all of a sample's patches, and a variance needs two samples."""
        if self.probe_size is None or (rows := probe.inputs(name, 1)) is None:
            return len(probe)
        return min(len(probe), max(2, self.probe_size // len(rows)))

    def note_cost(self, layer: Layer, probe: Probe, report: Report, batch_size: int = 0) -> None:
        """Say in the report which cost is used: the loss on a batch of that size, or else the default."""
        if probe.loss is not None:
            cost = "the training loss" if self.loss is None else "the given loss"
            note = f"a batch of {batch_size}."
        else:
            cost, source = DEFAULT_COST, "the probe" if probe.run or probe.given else "the last step's inputs"
            note = (
                f"{'no input' if layer.input_shape is None else source}, not the training loss. "
                "For that, pass loss=fn(module, batch), and let any probe= hold the targets."
            )
        report.arrays["cost"] = cost
        report.notes.append(f"The cost is {cost} on {note}")

    def chart(
        self, name: str, report: Report, positions: Sequence[int], curves: dict[str, Any], *labels: str
    ) -> Callable[[], np.ndarray]:
        """A picture of curves under the report's final `headline`, drawn only if a TensorBoard shows it."""

        def draw() -> np.ndarray:
            key = name, *labels, *curves
            if key not in self._charts:
                self._charts[key] = LogChart(positions, list(curves), *labels)
            return self._charts[key].draw(report.headline, *curves.values())

        return draw

    def _tag(self, name: str, key: str) -> str:
        return f"{self.group}/{key}" if len(self._layers) == 1 else f"{self.group}/{name}/{key}"

    def _publish(self, trainer: Trainer, name: str, report: Report) -> dict[str, float]:
        board = Board(trainer)
        scalars = {self._tag(name, key): value for key, value in report.scalars.items()}
        for logger in trainer.loggers:
            logger.log_metrics(scalars, board.step)
        for key, values in report.histograms.items():
            board.log10_histogram(self._tag(name, key), values)
        for key, draw in report.pictures.items() if board.writers else ():
            pixels = None
            with _noting(report.problems, f"{key} is not drawn"):
                pixels = draw()
            if pixels is not None:
                board.picture(self._tag(name, key), pixels)
        for key, text in report.texts.items():
            board.text(self._tag(name, key), text)
        lines = [*report.notes, *report.problems]
        if lines and (name, *lines) not in self._said:
            self._said.add((name, *lines))
            board.text(self._tag(name, "notes"), "\n".join(lines))
            for problem in report.problems:
                warnings.warn(f"{type(self).__name__} on {name}: {problem}", stacklevel=1)
        # Not trainer.log_dir, which waits for the other processes.
        folder = next((logger.log_dir for logger in trainer.loggers if logger.log_dir), None)
        if folder and report.arrays:
            epoch = trainer.current_epoch
            np.savez(content := io.BytesIO(), epoch=epoch, step=board.step, **report.arrays)
            path = Path(folder, self.group, name, f"epoch_{epoch:04d}.npz")
            write_atomically(path, content.getvalue())
        return scalars


@contextmanager
def _noting(problems: list[str], what: str) -> Iterator[None]:
    """A diagnostic that fails must not end a long training."""
    try:
        yield
    except Exception as error:
        problems.append(f"{what}: {type(error).__name__}: {error}")


def log10(value: float | Tensor) -> float:
    """Scalars are stored in float32, which has too little range for the values themselves."""
    return -math.inf if value <= 0 else math.log10(value)
