"""How the kernels are compiled."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit

# Kernels allocate nothing. Without reference counts, threads do not contend for the shared tables.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
inner = njit(no_cpython_wrapper=True, **OPTIONS)
inlined = njit(no_cpython_wrapper=True, forceinline=True, **OPTIONS)
pasted = njit(inline="always", **OPTIONS)
"""For a large function with one caller. `inlined` would compile it twice: on its own, and within the caller."""

plain: Any = np.int64
"""Makes a literal an ordinary integer. Numba compiles a function anew for each literal that it is given."""
