"""What a suite declares: rows, each with the jobs that compete in it and a target."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from importlib import import_module

from benchmarks.timing import Measurement
from benchmarks.workloads import Workload

OURS = "hybridqnn"
DEFAULT_PEERS = ("tensorcircuit", "pennylane", "aer", "lightning", "qml_essentials", "dense_numpy", "einsum")
PEERS = (*DEFAULT_PEERS, "tensorcircuit_default")
KEPT_PROGRAMS = "BENCHMARK_KEPT_PROGRAMS"
"""The environment variable that tells the workers where TensorCircuit's compiled programs are kept."""

# A job is pickled to a worker process, so it is a module-level function or a partial of one.
Job = Callable[[], Measurement]


class Tier(IntEnum):
    """A run includes the rows of its own tier and those below."""

    QUICK = 0
    STANDARD = 1
    EXHAUSTIVE = 2


@dataclass(frozen=True)
class Target:
    """Limits on one row. `ratio` is the least allowed of the fastest rival's time over ours."""

    ratio: float | None = None
    seconds: float | None = None
    peak_bytes: float | None = None


@dataclass(frozen=True)
class Row:
    """One line of a table.

    `rivals` are named from PEERS, or by any other label for a reference job of our own, which always runs.
    `group` names the geometric mean that the row's ratio counts towards.
    """

    name: str
    ours: Job
    rivals: dict[str, Job] = field(default_factory=dict)
    target: Target = Target()
    dtype: str = "float64"
    tier: Tier = Tier.STANDARD
    group: tuple[str, float] | None = None


def contest(task: str, workload: Workload, peers: Iterable[str], dtype: str = "float64", **options) -> Row:
    """A row in which every simulator runs its function called `task` on the same workload."""
    ours, *jobs = (partial(simulate, name, task, workload, dtype) for name in (OURS, *peers))
    return Row(str(workload), ours, dict(zip(peers, jobs, strict=True)), dtype=dtype, **options)


def simulate(simulator: str, task: str, workload: Workload, dtype: str = "float64") -> Measurement:
    # Imported here, in the worker, so that no process loads two simulators.
    return getattr(import_module(f"benchmarks.simulators.{simulator}"), task)(workload, dtype)
