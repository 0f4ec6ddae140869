"""The variance of the loss's gradient over random weights and over data samples, during training."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...circuits.checks import as_count
from ...diagnostics import gradients
from ...diagnostics.gradients import GradientVariance
from ...layers.base import Layer
from .base import Monitor, Report, log10
from .overview import quantum_layers
from .probe import Loss, Probe
from .verdict import verdict

MOST_LAYER_TAGS = 3
"""Only so many circuit layers, from first to last, get a scalar. The picture and the raw file have them all."""

CURVES = {
    "over_weights": "over weights",
    "noiseless_over_weights": "noiseless",
    "over_samples": "over samples",
}

Variances = Iterator[tuple[str, GradientVariance]]


class GradientVarianceMonitor(Monitor):
    """Logs the two gradient variances of each quantum layer under `gradient_variance/`.

    `over_weights` draws the layer's weights at random and keeps all others; it vanishes on a barren plateau.
    It is also taken without noise, and `gradient_variance/verdict` compares the two in words.
    `over_samples` keeps the weights and varies the sample. `gradient_variance/notes` says which cost was used.

    Args:
        layers: Names as in `named_modules()`, or the layers themselves. By default all that have weights.
        probe: How many inputs to the layer are used, or a batch of your own.
        every_n_epochs: The interval between measurements.
        loss: A function of (module, batch) with no side effects. By default the training loss of a `Task`, and
            for any other module the mean of the layer's measurements.
        n_samples: The number of weight draws. They are the same every epoch, so a change is not sampling noise.
    """

    group = "gradient_variance"
    headlines = ("log10_over_weights",)
    scores = (
        *headlines,
        "log10_over_weights_standard_error",
        "noiseless_log10_over_weights",
        "log10_over_samples",
    )

    def __init__(
        self,
        layers: Any = None,
        probe: Any = 16,
        every_n_epochs: int = 1,
        loss: Callable[[Any, Any], Tensor] | None = None,
        n_samples: int = 32,
    ) -> None:
        super().__init__(layers, probe, every_n_epochs, loss)
        self.n_samples = as_count(n_samples, "n_samples", least=2)

    def _reset(self) -> None:
        super()._reset()
        self._twins: dict[Layer, Layer] = {}

    def measure(self, name: str, layer: Layer, probe: Probe, report: Report) -> None:
        if probe.loss is None:
            variances = self._of_measurements(name, layer, probe, report)
        else:
            variances = self._of_loss(name, layer, probe, probe.loss, report)
        found: dict[str, GradientVariance] = {}
        for kind, variance in variances:
            if not math.isfinite(variance.mean):
                raise ValueError(f"the variance {kind} is {variance.mean}")
            found[kind] = variance
            _record(kind, variance, report)
            report.arrays["weight_layers"] = layer.weight_layers
            curves = {
                label: list(found[key].by_layer.values()) for key, label in CURVES.items() if key in found
            }
            report.pictures["by_layer"] = self.chart(
                name, report, list(variance.by_layer), curves, "circuit layer", "gradient variance"
            )
        sampled, noiseless = found["over_weights"], found["noiseless_over_weights"]
        noisy = found.get("exact_over_weights", sampled)
        report.headline = verdict(noisy.mean, noiseless.mean, sampled.mean)
        report.texts["verdict"] = (
            f"{report.headline}. The gradient variance over random weights is {noisy.mean:.2g} "
            f"(standard error {noisy.standard_error:.1g}), and {noiseless.mean:.2g} without noise."
        ) + ("" if noisy is sampled else f" With shots it is {sampled.mean:.2g}.")

    def _controls(self, probe: Probe) -> dict[str, dict[Layer, Layer]]:
        """What the verdict compares: twins of all layers, since noise in one flattens the others' gradients too.

        They have no shots, whose noise would make a plateau look steep. They are kept for the sake of their plans.
        """
        layers = quantum_layers(probe.module).values()
        for layer in set(layers) - set(self._twins):
            self._twins[layer] = layer.noiseless().with_shots(None)
        controls = {"noiseless_over_weights": self._twins}
        if exact := {layer: layer.with_shots(None) for layer in layers if layer.shots}:
            controls["exact_over_weights"] = exact
        return controls

    def _of_measurements(self, name: str, layer: Layer, probe: Probe, report: Report) -> Variances:
        x = self.inputs(name, probe)
        self.note_cost(layer, probe, report)
        yield "over_weights", gradients.gradient_variance(layer, x, n_samples=self.n_samples)
        if x is not None and len(x) > 1:
            yield "over_samples", gradients.sample_gradient_variance(layer, x)
        for kind, twins in self._controls(probe).items():
            if layer in twins:
                yield kind, gradients.gradient_variance(twins[layer], x, n_samples=self.n_samples)

    def _of_loss(self, name: str, layer: Layer, probe: Probe, loss: Loss, report: Report) -> Variances:
        count = self.loss_batch_size(name, probe)
        self.note_cost(layer, probe, report, count)

        def variance(weights: Tensor, indices: Tensor | None = None) -> GradientVariance:
            def row_cost(weight: Tensor, index: Any = torch.arange(count)) -> Tensor:  # noqa: B008
                return probe.replay(loss, probe.samples(index), {name: weight})

            with gradients.differentiable():
                costs = gradients.map_rows(row_cost, weights, *([] if indices is None else [indices]))
                return GradientVariance.of(gradients.row_gradients(costs, weights), layer)

        draws = gradients.random_weights(layer, self.n_samples, seed=0)
        yield "over_weights", variance(draws)
        if count > 1:
            yield (
                "over_samples",
                variance(gradients.repeated_weights(layer, count), torch.arange(count)[:, None]),
            )
        for kind, twins in self._controls(probe).items():
            with probe.replacing(twins):
                control = variance(draws)
            yield kind, control


def _record(kind: str, variance: GradientVariance, report: Report) -> None:
    report.arrays |= {kind: variance.per_weight, f"{kind}_standard_error": variance.standard_error}
    if kind == "noiseless_over_weights":
        report.scalars["noiseless_log10_over_weights"] = log10(variance.mean)
    if kind not in ("over_weights", "over_samples"):
        return
    report.scalars[f"log10_{kind}"] = log10(variance.mean)
    depths = list(variance.by_layer)
    for index in np.linspace(0, len(depths) - 1, MOST_LAYER_TAGS).round().astype(int):
        report.scalars[f"log10_{kind}/layer_{depths[index]}"] = log10(variance.by_layer[depths[index]])
    if kind == "over_weights":
        report.scalars["log10_over_weights_standard_error"] = log10(variance.standard_error)
