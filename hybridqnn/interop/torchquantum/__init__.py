"""Runs an unchanged TorchQuantum module on this package's engine.

The module's own Python runs on every call. Its gates are written down instead of applied (`interception`,
`record`), and each measurement runs what was written as a `QuantumLayer`, planned once for its structure.
"""

from .layer import TorchQuantumLayer, from_torchquantum

__all__ = ["TorchQuantumLayer", "from_torchquantum"]
