"""The experiments of "Effects of noise on the overparametrization of quantum neural networks"."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import linregress

from ..plots import one_qubit as bloch
from ..plots import overparametrization as plots
from .ising import SOLVED, ising_algebra, ising_capacity, ising_spectrum, ising_training
from .jobs import Job
from .one_qubit import POINTS, one_qubit_decay, one_qubit_geometry
from .paper import Paper, Tables, choice, count, fraction, option
from .report import Report

EXPERIMENTS = ("global", "local", "decay", "depth", "capacity", "one_qubit")
_CAPACITY_NOISE = (1e-6, 1e-5, 1e-4, 1e-3, 3e-3, 0.01, 0.02, 0.04, 0.06, 0.08, 0.12, 0.16, 0.2)


@dataclass(frozen=True)
class Overparametrization(Paper):
    """How noise changes the rank and the spectrum of the QFIM (Effects of noise on the overparametrization)."""

    name = "overparametrization"
    QUICK = {
        "qubits": 4,
        "small_qubits": 3,
        "layers": 5,
        "global_noise": (0.05, 0.2),
        "local_noise": (1e-4, 0.01, 0.08),
        "capacity_noise": (1e-4, 0.01, 0.2),
        "seeds": 7,
        "starts": 4,
        "steps": 60,
    }

    experiments: tuple[str, ...] = option(EXPERIMENTS, choice(EXPERIMENTS), "which to run")
    qubits: int = option(10, count(2, 12), "of the Ising ansatz")
    layers: int = option(20, count(2, 200), "its depth, with two weights a layer")
    global_noise: tuple[float, ...] = option((0.01, 0.05, 0.1, 0.2), fraction, "strengths for Fig. 9")
    local_noise: tuple[float, ...] = option(
        (1e-5, 1e-4, 1e-3, 0.01, 0.02, 0.04, 0.06, 0.08), fraction, "strengths for Figs. 10 and 11b"
    )
    decay_noise: float = option(0.04, fraction, "the local strength at which Fig. 11a varies the depth")
    seeds: tuple[int, ...] = option(
        (7, 8, 9), count(0), "of the random points; Figs. 9 and 10 show the first"
    )
    small_qubits: int = option(6, count(2, 10), "the width for capacities and for training under noise")
    capacity_noise: tuple[float, ...] = option(_CAPACITY_NOISE, fraction, "local strengths for capacities")
    training_noise: float = option(1e-3, fraction, "the local strength for training against depth")
    starts: int = option(30, count(1, 10_000), "trainings at each depth, seeded onwards from the first seed")
    steps: int = option(500, count(1, 100_000), "of Adam in each")
    flip: float = option(0.1, fraction, "the one-qubit model's bit-flip probability")

    def jobs(self, folder: Path) -> list[Job]:
        return [
            job for name in EXPERIMENTS if name in self.experiments for job in getattr(self, f"_{name}")()
        ]

    def _spectra(self, noise: str, strengths: tuple[float, ...], layers: int) -> Iterator[Job]:
        for p, seed in product(strengths, self.seeds):
            yield Job(
                ising_spectrum,
                {"noise": noise, "p": p, "qubits": self.qubits, "layers": layers, "seed": seed},
            )

    def _global(self) -> Iterator[Job]:
        return self._spectra("global", (0.0, *self.global_noise), self.layers)

    def _local(self) -> Iterator[Job]:
        return self._spectra("local", (0.0, *self.local_noise), self.layers)

    def _decay(self) -> Iterator[Job]:
        yield from self._local()
        for layers in sorted({math.ceil(self.layers * fifths / 5) for fifths in range(1, 6)}, reverse=True):
            yield from self._spectra("local", (self.decay_noise,), layers)

    def _depth(self) -> Iterator[Job]:
        adam = {"seeds": list(range(self.seeds[0], self.seeds[0] + self.starts)), "steps": self.steps}
        for qubits, p in (
            (self.qubits, 0.0),
            (self.small_qubits, self.training_noise),
            (self.small_qubits, 0.0),
        ):
            yield Job(ising_algebra, {"qubits": qubits})
            for layers in range(self.layers, 0, -1):
                if layers <= 10 or layers % 4 == 0 or layers == self.layers:
                    yield Job(ising_training, {"qubits": qubits, "p": p, "layers": layers} | adam)

    def _capacity(self) -> Iterator[Job]:
        for p in (0.0, *self.capacity_noise):
            yield Job(
                ising_capacity,
                {"qubits": self.small_qubits, "layers": self.layers, "p": p, "seeds": self.seeds},
            )

    def _one_qubit(self) -> Iterator[Job]:
        for point in POINTS:
            yield from (Job(one_qubit_geometry, {"point": point, "p": p}) for p in (0.0, self.flip))
            yield Job(one_qubit_decay, {"point": point})

    def conclude(self, tables: Tables, report: Report) -> None:
        for noise, strengths in {"global": self.global_noise, "local": self.local_noise}.items():
            if noise in self.experiments:
                spectra = tables["spectra"].query("noise == @noise and layers == @self.layers")
                spectra = spectra[spectra.p.isin((0.0, *strengths)) & (spectra.seed == self.seeds[0])]
                report.figure(f"{noise}_noise", getattr(plots, f"{noise}_noise")(spectra))
                for p, rows in spectra[spectra.eigenvalue > 0].groupby("p"):
                    exponents = np.log10(rows.set_index("ordinal").eigenvalue)
                    report.curve(f"{noise} noise {p}", f"qfim/log10_spectrum_{noise}", exponents)
        if "decay" in self.experiments:
            local = tables["qfim"].query("noise == 'local'")
            series = {"layers": local[local.p == self.decay_noise], "p": local[local.layers == self.layers]}
            report.table("decay_rates", rates := decay_rates(series))
            report.figure("decay", plots.decay(series, rates))
        if "depth" in self.experiments:
            report.figure("depth", plots.depth(tables["depth"], SOLVED))
            for (qubits, p), rows in tables["depth"].groupby(["qubits", "p"]):
                for column, means in rows.groupby("layers")[["rank", "solved"]].mean().items():
                    report.curve(f"{qubits} qubits, local noise {p}", f"depth/{column}", means)
        if "capacity" in self.experiments:
            report.figure("capacity", plots.capacity(tables["capacity"]))
        if "one_qubit" in self.experiments:
            spectra = tables["one_qubit_spectra"]
            report.figure(
                "one_qubit_trajectories", bloch.trajectories(tables["one_qubit_trajectories"], spectra)
            )
            report.figure("one_qubit_directions", bloch.directions(tables["one_qubit_directions"], spectra))
            report.figure("one_qubit_decay", bloch.decay(tables["one_qubit_decay"]))


def decay_rates(series: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Fits of prefactor · exp(-rate · p (M + 1)) to each series. Theorem 4 has the rate 2."""
    fits = []
    for (varied, points), quantity in product(series.items(), ("entry", "eigenvalue")):
        points = points[points[f"mean_{quantity}"] > 0]
        fit = {"prefactor": math.nan, "rate": math.nan, "rate_error": math.nan}
        if points[varied].nunique() > 1:
            line = linregress(points.p * (2 * points.layers + 1), np.log(points[f"mean_{quantity}"]))
            fit = {"prefactor": math.exp(line.intercept), "rate": -line.slope, "rate_error": line.stderr}
        fits.append({"varied": varied, "quantity": quantity} | fit)
    return pd.DataFrame(fits)
