"""Judge a row's measurements, and write them as Markdown and JSON."""

import platform
from collections import defaultdict
from dataclasses import asdict, dataclass
from importlib import metadata
from statistics import geometric_mean
from typing import Any

import numpy as np
import psutil

from benchmarks.rows import OURS, PEERS, Row
from benchmarks.timing import Measurement

# The largest difference allowed, relative to the largest entry of the array.
TOLERANCE = {"float64": 1e-8, "float32": 1e-3}
JITTED = ("tensorcircuit", "tensorcircuit_default", "qml_essentials")
PACKAGES = (
    "hybridqnn torch numpy numba jax tensorcircuit-ng cotengra "
    "pennylane pennylane-lightning qiskit-aer qml-essentials"
)


@dataclass
class Outcome:
    row: Row
    ours: Measurement
    rivals: dict[str, Measurement]

    @property
    def ratio(self) -> float | None:
        times = [rival.seconds for rival in self.rivals.values() if rival.seconds]
        return min(times) / self.ours.seconds if times and self.ours.seconds else None

    @property
    def differences(self) -> dict[str, float]:
        """The relative difference from our result, for each result of each rival."""
        return {
            f"{name} {key}": _difference(self.ours.results[key], theirs)
            for name, rival in self.rivals.items()
            for key, theirs in rival.results.items()
            if self.ours.results
        }

    @property
    def mismatches(self) -> list[str]:
        return [
            f"{self.row.name}, {self.row.dtype}: {name} differs from ours by {difference:.1e}"
            for name, difference in self.differences.items()
            if not difference <= TOLERANCE[self.row.dtype]
        ]

    @property
    def met(self) -> bool | None:
        """Whether every limit was kept; None if there is none, or if a ratio has no rival to be taken from."""
        target, ours = self.row.target, self.ours
        if ours.seconds is None or self.mismatches:
            return False
        checks = [
            ours.seconds <= target.seconds if target.seconds else None,
            ours.peak_bytes <= target.peak_bytes if target.peak_bytes else None,
            self.ratio >= target.ratio if target.ratio and self.ratio else None,
        ]
        if False in checks:
            return False
        return True if True in checks and (self.ratio or not target.ratio) else None

    def record(self) -> dict[str, Any]:
        measurements = {OURS: self.ours} | self.rivals
        return {
            "name": self.row.name,
            "dtype": self.row.dtype,
            "target": asdict(self.row.target),
            "ratio": self.ratio,
            "met": self.met,
            "differences": self.differences,
            "measurements": {
                name: {key: value for key, value in vars(measurement).items() if key != "results"}
                for name, measurement in measurements.items()
            },
        }


def _difference(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float(np.abs(ours - theirs.reshape(ours.shape)).max() / np.abs(theirs).max())


def table(outcomes: list[Outcome]) -> str:
    rows = [_cells(outcome) for outcome in outcomes]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * len(columns), *([row[column] for column in columns] for row in rows)]
    return "\n".join([*(f"| {' | '.join(line)} |" for line in lines), *_geometric_means(outcomes)])


def _cells(outcome: Outcome) -> dict[str, str]:
    row, target = outcome.row, outcome.row.target
    limits = [
        target.ratio and f"≥ {target.ratio:g}×",
        target.seconds and f"≤ {duration(target.seconds)}",
        target.peak_bytes and f"≤ {target.peak_bytes / 1e9:g} GB",
    ]
    references = [f"{name}: {_cell(rival)}" for name, rival in outcome.rivals.items() if name not in PEERS]
    peak = target.peak_bytes and outcome.ours.peak_bytes
    return {
        "Work": row.name,
        "Precision": row.dtype,
        OURS: _cell(outcome.ours),
        **{name: _cell(outcome.rivals.get(name, Measurement()), name in JITTED) for name in PEERS},
        "Reference": "; ".join(references),
        "Peak memory": f"{peak / 1e9:.2f} GB" if peak else "",
        "Ratio": f"{_digits(outcome.ratio)}×" if outcome.ratio else "",
        "Target": ", ".join(filter(None, limits)),
        "Met": {True: "yes", False: "**no**", None: ""}[outcome.met],
        "Difference": f"{np.max(list(outcome.differences.values())):.0e}" if outcome.differences else "",
    }


def _cell(measurement: Measurement, jitted: bool = False) -> str:
    if measurement.seconds is None:
        return measurement.note
    note = f"first call {duration(measurement.first_seconds)}" if jitted else measurement.note
    return duration(measurement.seconds) + (f" ({note})" if note else "")


def _geometric_means(outcomes: list[Outcome]) -> list[str]:
    groups = defaultdict(list)
    for outcome in outcomes:
        if outcome.row.group and outcome.ratio:
            groups[*outcome.row.group, outcome.row.dtype].append(outcome.ratio)
    return [
        f"\nGeometric mean of {len(ratios)} {name} in {dtype}: {_digits(geometric_mean(ratios))}× (target {target:g}×)."
        for (name, target, dtype), ratios in groups.items()
    ]


def _digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    return f"{_digits(seconds)} s" if seconds >= 1 else f"{_digits(1e3 * seconds)} ms"


def machine() -> dict[str, str]:
    """The hardware, and the versions of the packages that are installed."""
    with open("/proc/cpuinfo") as lines:
        names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    installed = {
        package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()
    }
    return {
        "Processor": f"{names[0] if names else platform.machine()}, {psutil.cpu_count()} threads",
        "Memory": f"{psutil.virtual_memory().total / 1e9:.0f} GB",
        "System": f"{platform.system()}, Python {platform.python_version()}",
        "Packages": ", ".join(f"{name} {installed[name]}" for name in PACKAGES.split() if name in installed),
    }
