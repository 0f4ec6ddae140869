"""The spectrum of the quantum Fisher information matrix, with and without noise, during training."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ...diagnostics.qfim import qfim_cost
from ...diagnostics.spectrum import epsilon_rank, qfim_spectrum, rank
from ...diagnostics.states import purity
from ...layers.base import Layer
from .base import Monitor, Report, log10
from .probe import Probe, thin


class QFIMMonitor(Monitor):
    """Logs each quantum layer's QFIM spectrum under `qfim/`. Scalars are means over the probe's inputs.

    Args:
        layers: Names as in `named_modules()`, or the layers themselves. By default all that have weights.
        probe: How many inputs to the layer are used, or a batch of your own.
        every_n_epochs: The interval between measurements.
        epsilon: The ε-rank counts the eigenvalues above this.
        max_operations: Floating-point operations allowed for one layer's QFIMs. Fewer inputs are used to fit.
        max_bytes: Memory allowed for them.
    """

    group = "qfim"
    headlines = ("rank", "log10_trace")

    def __init__(
        self,
        layers: Any = None,
        probe: Any = 4,
        every_n_epochs: int = 1,
        epsilon: float = 1e-3,
        max_operations: float = 1e11,
        max_bytes: float = 2e9,
    ) -> None:
        super().__init__(layers, probe, every_n_epochs)
        for name, value in {
            "epsilon": epsilon,
            "max_operations": max_operations,
            "max_bytes": max_bytes,
        }.items():
            if not value > 0:
                raise ValueError(f"{name} must be above 0, got {value!r}")
        self.epsilon, self.max_operations, self.max_bytes = epsilon, max_operations, max_bytes

    def _reset(self) -> None:
        super()._reset()
        self._noiseless: dict[str, Layer] = {}

    @torch.no_grad()
    def measure(self, name: str, layer: Layer, probe: Probe, report: Report) -> None:
        x = thin(probe.inputs(name, self.probe_size), self.probe_size)
        if name not in self._noiseless:
            self._noiseless[name] = layer.noiseless()
        noisy = self._spectra(layer, x, "noisy", report)
        if noisy is not None:
            x = x if x is None else x[: len(noisy)]  # the two spectra are compared on the same inputs
        noiseless = self._spectra(self._noiseless[name], x, "noiseless", report)
        curves = {}
        if noisy is not None:
            curves["with noise"] = _nonzero(noisy).mean(0)
            report.arrays["eigenvalues"] = noisy
            report.histograms["log10_spectrum"] = _nonzero(noisy)
            report.scalars |= {
                "log10_largest_eigenvalue": log10(noisy[:, 0].mean()),
                "log10_trace": log10(noisy.sum(-1).mean()),
                "rank": _mean(rank(noisy)),
                "epsilon_rank": _mean(epsilon_rank(noisy, self.epsilon)),
            }
        if noiseless is not None:
            curves["noiseless"] = _nonzero(noiseless).mean(0)
            report.arrays["noiseless_eigenvalues"] = noiseless
            report.scalars["noiseless_rank"] = _mean(rank(noiseless))
            report.scalars["noiseless_log10_trace"] = log10(noiseless.sum(-1).mean())
        if curves:
            positions = range(1, layer.weight.numel() + 1)
            report.pictures["spectrum"] = self.chart(
                name, positions, curves, "index (zeros are not drawn)", "QFIM eigenvalue"
            )
        if x is not None:
            report.arrays["inputs"] = x.cpu()
        self._measure_purity(layer, x, report)

    def _spectra(self, layer: Layer, x: Tensor | None, kind: str, report: Report) -> Tensor | None:
        """Eigenvalues of shape (inputs, M), on as many of the inputs as the limits allow."""
        wanted = 1 if x is None else len(x)
        for count in range(wanted, 0, -1):
            cost = qfim_cost(layer, count)
            if cost.operations <= self.max_operations and cost.bytes <= self.max_bytes:
                report.notes.append(f"The {kind} QFIM is taken at {count} of the probe's {wanted} inputs.")
                spectra = qfim_spectrum(layer, None if x is None else x[:count]).reshape(count, -1).cpu()
                if not spectra.isfinite().all():
                    raise ValueError(f"the {kind} QFIM is not finite")
                return spectra
        report.problems.append(
            f"the {kind} QFIM is out of reach: one input needs {cost.operations:.1e} operations and "
            f"{cost.bytes:.1e} bytes, with max_operations={self.max_operations:g} and max_bytes={self.max_bytes:g}"
        )
        return None

    def _measure_purity(self, layer: Layer, x: Tensor | None, report: Report) -> None:
        needed = 4 * 16 * 4**layer.n_qubits  # a few complex matrices
        count = int(self.max_bytes // needed)
        if count:
            report.scalars["purity"] = _mean(purity(layer.density_matrix(None if x is None else x[:count])))
        else:
            report.problems.append(f"the purity is out of reach: it needs {needed:.1e} bytes")


def _nonzero(spectra: Tensor) -> Tensor:
    """The spectra with what is only rounding error, and so not counted in the rank, set to zero."""
    return spectra * (torch.arange(spectra.shape[-1]) < rank(spectra)[:, None])


def _mean(values: Tensor) -> float:
    return values.double().mean().item()
