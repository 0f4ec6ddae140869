"""The spectrum of the quantum Fisher information matrix, with and without noise, during training."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ...diagnostics.classical_fisher import classical_fisher
from ...diagnostics.qfim import qfim_cost
from ...diagnostics.regime import REGIMES, Saturation, regime_of_spectra, saturation
from ...diagnostics.spectrum import eigenvalues, epsilon_rank, qfim_spectrum, rank, without_rounding
from ...diagnostics.states import purity
from ...layers.base import Layer
from .base import Monitor, Report, log10
from .probe import Probe


class QFIMMonitor(Monitor):
    """Logs each quantum layer's QFIM spectrum, capacities and regime under `qfim/`, over the probe's inputs.

    Args:
        layers: Names as in `named_modules()`, or the layers themselves. By default all that have weights.
        probe: How many inputs to the layer are used, or a batch of your own.
        every_n_epochs: The interval between measurements.
        epsilon: The ε-rank counts the eigenvalues above this.
        max_operations: Floating-point operations allowed for one layer's QFIMs. Fewer inputs are used to fit.
        max_bytes: Memory allowed for them.
    """

    group = "qfim"
    headlines = ("regime", "log10_trace")
    scores = (
        *headlines,
        "log10_largest_eigenvalue",
        "log10_gap",
        "rank",
        "epsilon_rank",
        "capacity_d2",
        "purity",
        "noiseless_rank",
        "noiseless_log10_trace",
    )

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
        self._saturations: dict[str, Saturation | None] = {}

    @torch.no_grad()
    def measure(self, name: str, layer: Layer, probe: Probe, report: Report) -> None:
        x = self.inputs(name, probe)
        if name not in self._noiseless:
            self._noiseless[name] = layer.noiseless()
        noisy = self._spectra(layer, x, "noisy", report)
        if noisy is not None:
            x = x if x is None else x[: len(noisy)]  # the two spectra are compared on the same inputs
        noiseless = self._spectra(self._noiseless[name], x, "noiseless", report)
        curves = {}
        if noisy is not None:
            curves["with noise"] = without_rounding(noisy).mean(0)
            report.arrays["eigenvalues"] = noisy
            report.histograms["log10_spectrum"] = without_rounding(noisy)
            report.scalars |= {
                "log10_largest_eigenvalue": log10(noisy[:, 0].mean()),
                "log10_trace": log10(noisy.sum(-1).mean()),
                "rank": _mean(rank(noisy)),
                "epsilon_rank": _mean(epsilon_rank(noisy, self.epsilon)),
            }
        if noiseless is not None:
            curves["noiseless"] = without_rounding(noiseless).mean(0)
            report.arrays["noiseless_eigenvalues"] = noiseless
            report.scalars["noiseless_rank"] = _mean(rank(noiseless))
            report.scalars["noiseless_log10_trace"] = log10(noiseless.sum(-1).mean())
        if curves:
            positions = range(1, layer.weight.numel() + 1)
            report.pictures["spectrum"] = self.chart(
                name, report, positions, curves, "index (zeros are not drawn)", "QFIM eigenvalue"
            )
        if x is not None:
            report.arrays["inputs"] = x.cpu()
        self._measure_purity(layer, x, report)
        if noisy is not None:
            fisher = classical_fisher(layer, x)
            report.scalars["capacity_d2"] = _mean(rank(eigenvalues(fisher if x is None else fisher.mean(0))))
        if noisy is not None and noiseless is not None:
            self._measure_regime(name, x, noisy[: len(noiseless)], noiseless, report)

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

    def _measure_regime(
        self, name: str, x: Tensor | None, noisy: Tensor, noiseless: Tensor, report: Report
    ) -> None:
        if name not in self._saturations:  # it belongs to the circuit and not to the weights
            layer = self._noiseless[name]
            cost = qfim_cost(layer, len(noiseless))
            # At four times the depth, four times as many tangents pass four times as many gates.
            fits = 16 * cost.operations <= self.max_operations and 4 * cost.bytes <= self.max_bytes
            self._saturations[name] = saturation(layer, x) if fits else None
        if self._saturations[name] is None:
            report.notes.append("The regime needs the QFIM of a deeper circuit, which is beyond the limits.")
        regime = regime_of_spectra(noisy, noiseless, self._saturations[name])
        report.scalars["regime"], report.texts["regime"] = float(REGIMES.index(regime.name)), str(regime)
        report.headline = f"Regime: {regime.name}"
        report.arrays |= {"regime": regime.name, "gap": regime.gap, "retained": regime.retained}
        if math.isfinite(regime.gap):
            report.scalars["log10_gap"] = log10(regime.gap)

    def _measure_purity(self, layer: Layer, x: Tensor | None, report: Report) -> None:
        needed = 4 * 16 * 4**layer.n_qubits  # a few complex matrices
        count = int(self.max_bytes // needed)
        if count:
            report.scalars["purity"] = _mean(purity(layer.density_matrix(None if x is None else x[:count])))
        else:
            report.problems.append(f"the purity is out of reach: it needs {needed:.1e} bytes")


def _mean(values: Tensor) -> float:
    return values.double().mean().item()
