"""Optional packages, imported when a function first needs them."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


def require(module_name: str, extra: str) -> ModuleType:
    """Import `module_name`, or raise an ImportError that says how to install the `extra` that brings it."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {module_name}, which does not import ({error}). "
            f'In your clone of hybridqnn, run: pip install ".[{extra}]"'
        ) from error


@contextmanager
def qiskits_own_unitary() -> Iterator[None]:
    """Importing TorchQuantum makes `QuantumCircuit.unitary` add a gate that Qiskit can neither invert nor write.

    Qiskit itself calls that method, as in `initialize`. In here it adds Qiskit's gate again.
    """
    if (plugin := sys.modules.get("torchquantum.plugin.qiskit.qiskit_unitary_gate")) is None:
        yield
        return
    from unittest.mock import patch

    from qiskit.circuit.library import UnitaryGate

    with patch.object(plugin, "UnitaryGate", UnitaryGate):
        yield
