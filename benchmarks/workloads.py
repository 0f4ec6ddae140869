"""The circuits that are timed, as plain data that every simulator translates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

DAMPING = 0.05
DEPOLARIZING = 0.01
THERMAL = {"t1": 50.0, "t2": 70.0, "duration": 2.0}
CHANNELS = ("amplitude_damping", "depolarizing", "thermal_relaxation")
# Kind, qubits and batch of the rows that the speed targets are set on.
MAIN_SIZES = [
    ("identity", 8, None),
    ("identity", 10, None),
    ("encode", 6, 64),
    ("encode", 8, 32),
    ("reupload", 6, 64),
    ("reupload", 8, 32),
]
SMALL_SIZES = [("identity", 4, None), ("encode", 4, 64), ("reupload", 4, 64)]
LARGE_BATCH = ("encode", 8, 256)


class Symbol(NamedTuple):
    """Entry `index` of the inputs, of the current layer's weights, or of the trainable strengths."""

    source: Literal["x", "weight", "strength"]
    index: int


class Op(NamedTuple):
    """A gate or channel, in hybridqnn's conventions.

    `evolve_zz` is exp(-i t sum Z_q Z_q+1) round the ring, `evolve_x` is exp(-i t sum X_q), and
    `depolarizing` acts on its wires jointly.
    """

    name: str
    wires: tuple[int, ...]
    parameter: Symbol | float | None = None


@dataclass(frozen=True)
class Workload:
    """`start`, then `layer` repeated `depth` times with new weights each time, then a loss.

    With a batch the loss is the mean of <Z_q>^2; with none it is 1 - p(0...0).
    """

    name: str
    n_qubits: int
    start: tuple[Op, ...]
    layer: tuple[Op, ...]
    depth: int
    batch: int | None = None
    amplitudes: bool = False

    def __str__(self) -> str:
        return f"{self.name}, {self.n_qubits} qubits" + (f", batch {self.batch}" if self.batch else "")

    def size(self, source: str) -> int:
        symbols = {op.parameter for op in self.start + self.layer if isinstance(op.parameter, Symbol)}
        return sum(symbol.source == source for symbol in symbols)

    def arguments(self, dtype: str) -> dict[str, np.ndarray]:
        """What the loss is differentiated by: weight (depth, k), and x (batch, m) and strength if used."""
        rng = np.random.default_rng(7)
        values = {"weight": rng.uniform(0, 2 * np.pi, (self.depth, self.size("weight")))}
        if self.batch:
            width = 2**self.n_qubits if self.amplitudes else self.size("x")
            values["x"] = rng.uniform(0, np.pi, (self.batch, width))
        if self.size("strength"):
            values["strength"] = np.full(self.size("strength"), DAMPING)
        return {name: value.astype(dtype) for name, value in values.items()}

    def operations(self, weight: Any, x: Any = None, strength: Any = None) -> Iterator[Op]:
        """The whole circuit, with symbols looked up in a simulator's own arrays (features first)."""
        yield from bind(self.start, x=x, strength=strength)
        for index in range(self.depth):
            yield from bind(self.layer, weight=weight[index], x=x, strength=strength)

    def loss(self, values: Any) -> Any:
        return (values**2).mean() if self.batch else 1 - values.sum()

    def noiseless(self) -> "Workload":
        return replace(self, layer=tuple(op for op in self.layer if op.name not in CHANNELS))


def bind(operations: tuple[Op, ...], **sources: Any) -> Iterator[Op]:
    for op in operations:
        symbol = op.parameter
        yield (
            op._replace(parameter=sources[symbol.source][symbol.index]) if isinstance(symbol, Symbol) else op
        )


def ring(n: int) -> list[tuple[int, int]]:
    return [(q, (q + 1) % n) for q in range(n)]


def _each_wire(name: str, n: int, parameter: Symbol | float | None = None) -> list[Op]:
    return [Op(name, (q,), parameter) for q in range(n)]


def _damping(n: int) -> list[Op]:
    return _each_wire("amplitude_damping", n, DAMPING)


def _cnots(n: int) -> list[Op]:
    return [Op("cx", pair) for pair in ring(n)]


def _noisy_cnots(pairs: list[tuple[int, int]]) -> list[Op]:
    return [op for pair in pairs for op in (Op("cx", pair), Op("depolarizing", pair, DEPOLARIZING))]


def _trained_ring(name: str, n: int) -> list[Op]:
    return [Op(name, pair, Symbol("weight", 2 * n + q)) for q, pair in enumerate(ring(n))]


# What follows RX and RY on each wire, in every layer.
ENTANGLERS: dict[str, Callable[[int], list[Op]]] = {
    "": lambda n: [Op("cz", pair) for pair in ring(n)[:-1]] + _damping(n),
    "CNOT ring": lambda n: _cnots(n) + _damping(n),
    "noisy CNOTs": lambda n: _noisy_cnots(ring(n)),
    "long range": lambda n: _noisy_cnots(ring(n) + [(q, q + n // 2) for q in range(n // 2)]),
    "CRX ring": lambda n: _trained_ring("crx", n) + _damping(n),
    "RZZ ring": lambda n: _trained_ring("rzz", n) + _damping(n),
    "thermal": lambda n: _cnots(n) + _each_wire("thermal_relaxation", n),
    "trainable noise": lambda n: _cnots(n) + _each_wire("amplitude_damping", n, Symbol("strength", 0)),
}


def layered(
    kind: Literal["identity", "encode", "reupload", "amplitude"],
    n: int,
    batch: int | None = None,
    entangler: str = "",
    depth: int | None = None,
) -> Workload:
    """Layers of RX and RY on each wire and an entangler, by default a CZ chain with amplitude damping.

    `identity` has five layers and no data. The others have four, and take data by RY(x) once (`encode`),
    by RY(x) before every layer (`reupload`), or as amplitudes.
    """
    encoding = [Op("ry", (q,), Symbol("x", q)) for q in range(n)]
    rotations = [
        Op(name, (q,), Symbol("weight", 2 * q + i)) for q in range(n) for i, name in enumerate(("rx", "ry"))
    ]
    return Workload(
        name=", ".join(filter(None, [kind, entangler, depth and f"{depth} layers"])),
        n_qubits=n,
        start=tuple(encoding if kind == "encode" else []),
        layer=tuple((encoding if kind == "reupload" else []) + rotations + ENTANGLERS[entangler](n)),
        depth=depth or (5 if kind == "identity" else 4),
        batch=batch,
        amplitudes=kind == "amplitude",
    )


def ising(n: int, depth: int = 20, p: float = 1e-3) -> Workload:
    """The Ising Hamiltonian variational ansatz on |+...+>, with local noise around every evolution."""
    wires = tuple(range(n))
    noise = _each_wire("depolarizing", n, p)
    layer = [
        Op("evolve_zz", wires, Symbol("weight", 0)),
        *noise,
        Op("evolve_x", wires, Symbol("weight", 1)),
        *noise,
    ]
    return Workload(f"Ising, {2 * depth} weights", n, (*_each_wire("h", n), *noise), tuple(layer), depth)
