"""The loss on a plane through the current weights, during training."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor

from ...diagnostics import points
from ...diagnostics.gradients import map_rows
from ...diagnostics.landscape import Landscape, Plane, cost_landscape
from ...layers.base import Layer
from ...plots.diagnostics import plot_landscape
from ...plots.images import CARD_DPI, pixels
from .base import Monitor, Report, log10
from .overview import quantum_layers
from .probe import Loss, Probe

_PIECE = 64
"""Points of the grid in one run of the module, whose classical layers may be large."""


class LandscapeMonitor(Monitor):
    """Logs the cost landscape around each quantum layer's weights under `landscape/`. All other weights stay.

    Args:
        layers: Names as in `named_modules()`, or the layers themselves. By default all that have weights.
        probe: How many inputs to the layer are used, or a batch of your own.
        every_n_epochs: The interval between measurements.
        loss: A function of (module, batch) with no side effects. By default the training loss of a `Task`, and
            for any other module the mean of the layer's measurements.
        along: The indices of two weights, two directions, or "random" for the same two random ones each time.
        span: The grid reaches this far to each side, in radians.
        n_points: The number of points on a side.
    """

    group = "landscape"
    headlines = ("flatness",)
    scores = (*headlines, "log10_rms_slope")

    def __init__(
        self,
        layers: Any = None,
        probe: Any = 16,
        every_n_epochs: int = 1,
        loss: Callable[[Any, Any], Tensor] | None = None,
        along: Any = "random",
        span: float = math.pi,
        n_points: int = 21,
    ) -> None:
        super().__init__(layers, probe, every_n_epochs, loss)
        self._grid = {"along": along, "span": span, "n_points": n_points, "seed": 0}

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_fit_start(trainer, pl_module)
        for layer in self._layers.values():  # so that a wrong option is refused before the training
            self._plane(layer)

    @torch.no_grad()
    def measure(self, name: str, layer: Layer, probe: Probe, report: Report) -> None:
        if probe.loss is None:
            landscape = cost_landscape(layer, self.inputs(name, probe), **self._grid)
            self.note_cost(layer, probe, report)
        else:
            landscape = self._of_loss(name, layer, probe, probe.loss, report)
        report.scalars |= {"flatness": landscape.flatness, "log10_rms_slope": log10(landscape.rms_slope)}
        plane = landscape.plane
        report.arrays |= {"costs": landscape.costs, "offsets": plane.offsets}
        report.arrays |= {"center": plane.center, "directions": plane.directions}
        report.pictures["cost"] = lambda: pixels(plot_landscape(landscape, name, CARD_DPI))

    def _plane(self, layer: Layer) -> Plane:
        return Plane.through(points.weights(layer, None), **self._grid)

    def _of_loss(self, name: str, layer: Layer, probe: Probe, loss: Loss, report: Report) -> Landscape:
        count, plane = self.loss_batch_size(name, probe), self._plane(layer)
        self.note_cost(layer, probe, report, count)

        def cost(weight: Tensor) -> Tensor:
            return probe.replay(loss, probe.samples(torch.arange(count)), {name: weight})

        exact = {each: each.with_shots(None) for each in quantum_layers(probe.module).values() if each.shots}
        with probe.replacing(exact):  # shot noise would look like slope
            costs = [map_rows(cost, piece) for piece in plane.weights.to(layer.weight).split(_PIECE)]
        return Landscape.of(plane, torch.cat(costs))
