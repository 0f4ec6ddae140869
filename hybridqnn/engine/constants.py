"""Constant arrays as tensors that are safe to keep between calls."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor


def constant(array: np.ndarray, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A tensor made outside inference mode and outside any `torch.func` transform."""
    with torch.inference_mode(False), torch._C._DisableFuncTorch():
        return torch.tensor(array, device=device, dtype=dtype)


class Constant:
    """An array in double precision, converted once for each device and precision that asks for it."""

    def __init__(self, array: np.ndarray) -> None:
        self._array = np.ascontiguousarray(array)
        self._copies: dict[tuple[torch.device, torch.dtype | None], Tensor] = {}

    def on(self, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
        if (device, dtype) not in self._copies:
            self._copies[device, dtype] = constant(self._array, device, dtype)
        return self._copies[device, dtype]

    def like(self, tensor: Tensor) -> Tensor:
        return self.on(tensor.device, tensor.dtype)
