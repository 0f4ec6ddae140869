"""The stated limits on sizes. Past them, time or memory would run out long before an answer came."""

from __future__ import annotations

from typing import NamedTuple


class Limit(NamedTuple):
    most: int
    what: str
    advice: str

    def check(self, count: int) -> int:
        if count > self.most:
            shown = f"{count:,}" if count < 1 << 60 else f"2^{count.bit_length() - 1} or more"
            raise ValueError(f"the limit is {self.most:,} {self.what}, got {shown}; {self.advice}")
        return count


QUBITS = Limit(4096, "qubits", "build only the wires that the measurements can see")
OPERATIONS = Limit(1_000_000, "gates, channels and layer ends", "use fewer layers, or noise in fewer places")
WEIGHTS = Limit(1_000_000, "weights in a circuit", "use fewer layers, or let gates share weights")
INPUTS = Limit(2**20, "inputs of a circuit", "reduce the features with a classical layer first")
TERM_PRODUCTS = Limit(1_000_000, "products of Pauli terms", "use shorter sums, or a lower power")
ROWS = Limit(100_000_000, "rows in one call", "take the inputs, or the sets of weights, in pieces")
FISHER_SIDE = Limit(10_000, "rows of a Fisher matrix", "it has one for each weight, so use fewer layers")
