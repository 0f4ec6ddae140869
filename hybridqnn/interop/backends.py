"""The ways to name a device."""

from __future__ import annotations

from functools import cache
from typing import Any

from .device_errors import AerModel, Calibration, Device
from .extras import require


def as_device(source: Any) -> Device:
    """From a NoiseModel, a backend, a Target, or the name of a calibration snapshot."""
    transpiler = require("qiskit.transpiler", "qiskit")
    source = snapshot(source) if isinstance(source, str) else source
    # An AerSimulator's noise is its option, whatever its target says.
    source = getattr(getattr(source, "options", None), "noise_model", None) or source
    if isinstance(target := getattr(source, "target", source), transpiler.Target):
        return Calibration(target)
    if isinstance(source, require("qiskit_aer.noise", "qiskit").NoiseModel):
        return AerModel(source)
    raise TypeError(
        f'expected an Aer NoiseModel, a backend, a Target or a name such as "FakeManilaV2", got {source!r}'
    )


@cache
def snapshot(name: str) -> Any:
    """A backend of qiskit-ibm-runtime's fake provider, as "FakeManilaV2", "fake_manila" or "manila"."""
    provider = require("qiskit_ibm_runtime.fake_provider", "qiskit")
    backends = {
        _short(each): backend for each, backend in vars(provider).items() if hasattr(backend, "backend_name")
    }
    if _short(name) not in backends:
        raise ValueError(f"there is no snapshot {name!r}; choose one of {', '.join(sorted(backends))}")
    return backends[_short(name)]()


def _short(name: str) -> str:
    return name.lower().removeprefix("fake").removeprefix("ibm").removesuffix("v2").strip("_")


def check_qubits(qubits: tuple[int, ...], n_qubits: int | None) -> tuple[int, ...]:
    if n_qubits is not None and max(qubits) >= n_qubits:
        raise ValueError(f"the device has the qubits 0 to {n_qubits - 1}, so it has no qubit {max(qubits)}")
    return qubits
