"""State labels, kets and density matrices."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from ..free_memory import require
from .checks import TOLERANCE, as_qubit_array, check_close

KETS = {
    "0": np.array([1, 0j]),
    "1": np.array([0j, 1]),
    "+": np.array([1, 1 + 0j]) / np.sqrt(2),
    "-": np.array([1, -1 + 0j]) / np.sqrt(2),
    "r": np.array([1, 1j]) / np.sqrt(2),
    "l": np.array([1, -1j]) / np.sqrt(2),
}

BLOCH = {
    "0": (1.0, 0.0, 0.0, 1.0),
    "1": (1.0, 0.0, 0.0, -1.0),
    "+": (1.0, 1.0, 0.0, 0.0),
    "-": (1.0, -1.0, 0.0, 0.0),
    "r": (1.0, 0.0, 1.0, 0.0),
    "l": (1.0, 0.0, -1.0, 0.0),
}
"""The expectation values of I, X, Y and Z in each labelled state."""

_SINGLE_ROUNDING = 4 * torch.finfo(torch.float32).eps
"""How large a zero eigenvalue of a state in single precision may come out, beside the largest."""


def check_label(label: str, n_wires: int | None) -> None:
    if not label or set(label) - set(KETS):
        raise ValueError(f"the state label {label!r} may hold only the characters {''.join(KETS)}")
    if n_wires not in (None, len(label)):
        raise ValueError(f"the state label {label!r} must have one character for each of {n_wires} wires")


def as_ket(value: Any, what: str) -> np.ndarray:
    ket = as_qubit_array(value, 1, what)
    norm = float(np.linalg.norm(ket))
    check_close(norm, 1.0, f"{what} has norm {norm:.6g}, not 1")
    return ket / norm


def as_density_matrix(value: Any, what: str) -> np.ndarray:
    matrix = as_qubit_array(value, 2, what)
    trace = np.trace(matrix).real
    check_close(matrix, matrix.conj().T, f"{what} is not Hermitian")
    check_close(trace, 1.0, f"{what} has trace {trace:.6g}, not 1")
    if (lowest := np.linalg.eigvalsh(matrix)[0]) < -TOLERANCE:
        raise ValueError(f"{what} has the eigenvalue {lowest:.3g}; a density matrix has none below 0")
    if getattr(value, "dtype", None) in (np.float32, np.complex64, torch.float32, torch.complex64):
        matrix = in_double(torch.tensor(matrix, dtype=torch.complex64)).numpy()
    return (matrix + matrix.conj().T) / (2 * np.trace(matrix).real)


def in_double(states: torch.Tensor) -> torch.Tensor:
    """Density matrices without the eigenvalues that single precision gave them, which add to the QFIM's rank."""
    if states.real.dtype is torch.float64:
        return states
    values, vectors = torch.linalg.eigh(states.to(torch.complex128))
    values = values.where(values > _SINGLE_ROUNDING * values[..., -1:], 0)
    return (vectors * values[..., None, :]) @ vectors.mH


def as_constant_state(value: Any, what: str) -> str | np.ndarray:
    """A label, a ket or a density matrix, checked."""
    if isinstance(value, str):
        check_label(value, None)
        return value
    return (as_ket if np.ndim(value) == 1 else as_density_matrix)(value, what)


def pure_state(kets: Any) -> torch.Tensor:
    """The density matrices |ψ><ψ| / <ψ|ψ> of kets with shape (..., d), with shape (..., d, d)."""
    kets = kets if isinstance(kets, torch.Tensor) else torch.tensor(np.asarray(kets) * 1.0)
    if kets.ndim == 0 or kets.shape[-1] < 2 or kets.shape[-1] & (kets.shape[-1] - 1):
        raise ValueError(f"kets must have shape (..., 2^k) for k wires, got {tuple(kets.shape)}")
    dtype = torch.promote_types(kets.dtype, torch.complex64)
    if kets.is_cpu:
        n_bytes = kets.numel() * (kets.shape[-1] + 2) * dtype.itemsize
        require(
            n_bytes,
            f"turning kets with shape {tuple(kets.shape)} into matrices",
            "use fewer, or fewer qubits",
        )
    kets = kets.to(dtype)
    largest = kets.detach().abs().amax(-1, keepdim=True)
    if is_readable(largest) and not ((largest > 0) & largest.isfinite()).all():
        raise ValueError("a ket is zero, or holds NaN or infinity, so it is no state")
    kets = kets / largest  # so that the squares neither overflow nor vanish
    kets = kets / torch.linalg.vector_norm(kets, dim=-1, keepdim=True)
    return kets.unsqueeze(-1) * kets.conj().unsqueeze(-2)


def is_readable(tensor: torch.Tensor) -> bool:
    """Whether the tensor's values can be looked at: not on the meta device, nor inside `torch.func`."""
    return not (tensor.is_meta or torch._C._are_functorch_transforms_active())
