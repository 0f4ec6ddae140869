"""The exact mixed-state QFIM of the Ising ansatz, with local depolarizing noise of 0.001."""

from collections.abc import Iterator

from benchmarks.rows import Row, Target, Tier, contest
from benchmarks.workloads import ising


def rows() -> Iterator[Row]:
    yield contest("qfim", ising(4, depth=3), ["qml_essentials", "dense_numpy"], tier=Tier.QUICK)
    yield contest("qfim", ising(8), ["qml_essentials"], target=Target(50))
    yield contest("qfim", ising(10), ["dense_numpy"], target=Target(12, peak_bytes=2e9))
