"""The experiments of "HQNET: Harnessing Quantum Noise for Effective Training of Quantum Neural Networks in
NISQ Era", under each reading that its text allows, and with controls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from ..plots import hqnet as plots
from .identity import identity_gradients, identity_landscape, identity_training
from .jobs import Job
from .paper import Paper, Tables, choice, count, fraction, option
from .report import Report

EXPERIMENTS = ("motivation", "training", "landscapes", "gradients")
READINGS = ("parity", "mean", "probability")
_MODEL = ["topology", "entangler", "basis", "reading", "target", "qubits", "layers", "gamma"]


@dataclass(frozen=True)
class HQNet(Paper):
    """Identity learning under amplitude damping, for each observable (Kashif and Shafique's HQNET)."""

    name = "hqnet"
    QUICK = {
        "qubits": (2, 4),
        "layers": 2,
        "damping": 0.1,
        "readings": "parity",
        "entanglers": "cz",
        "seeds": (0, 1),
        "steps": 10,
        "draws": 50,
    }

    experiments: tuple[str, ...] = option(EXPERIMENTS, choice(EXPERIMENTS), "which to run")
    qubits: tuple[int, ...] = option((4, 6, 8, 10), count(2, 20), "the circuits' widths")
    layers: int = option(5, count(1, 100), "their depth; that of Fig. 1 is twice this")
    damping: tuple[float, ...] = option(
        (0.1, 0.02, 0.3, 0.6), fraction, "strengths beside 0; the paper's figures are drawn for the first"
    )
    readings: tuple[str, ...] = option(READINGS, choice(READINGS), "of the global Pauli cost; likewise")
    entanglers: tuple[str, ...] = option(("cz", "cx"), choice(("cz", "cx")), "likewise")
    seeds: tuple[int, ...] = option((0, 1, 2, 3, 4), count(0), "of the first weights")
    steps: int = option(50, count(1, 10_000), "of Adam")
    step_size: float = option(0.1, fraction, "of Adam")
    along: tuple[int, ...] = option((0, 1), count(0), "the two weights that span the landscapes")
    draws: int = option(2000, count(2, 100_000), "random weights for each gradient variance")

    def __post_init__(self) -> None:
        super().__post_init__()
        most = 2 * min(*self.qubits, 8) * self.layers  # Fig. 1 has the weights of 8 qubits
        if len(self.along) != 2 or max(self.along) >= most:
            raise ValueError(f"along takes two weights from 0 to {most - 1}, got {list(self.along)}")
        if self.experiments == ("gradients",) and len(self.qubits) < 2:
            raise ValueError(f"the gradients' decay needs two or more values of qubits, got {self.qubits[0]}")

    def jobs(self, folder: Path) -> list[Job]:
        return [job for name in self.experiments for job in getattr(self, f"_{name}")()]

    def _motivation(self) -> Iterator[Job]:
        ring = {"qubits": 4, "layers": 2 * self.layers, "topology": "ring", "basis": "Z"}
        for gamma in (0.0, self.damping[0]):
            model = self._model(**ring, reading=self.readings[0], gamma=gamma)
            yield from (self._train(model), self._survey(model))

    def _training(self) -> Iterator[Job]:
        grid = product(
            sorted(self.qubits, reverse=True), self.entanglers, (0.0, *self.damping), self._costs()
        )
        for qubits, entangler, gamma, cost in grid:
            # Damping is symmetric about z, so for X and Y the other target is the same task.
            for target in (0, 1) if cost["basis"] == "Z" else (0,):
                yield self._train(
                    self._model(**cost, qubits=qubits, entangler=entangler, gamma=gamma, target=target)
                )

    def _landscapes(self) -> Iterator[Job]:
        for qubits, gamma, cost in product(
            self.qubits, (0.0, self.damping[0]), self._costs(self.readings[:1])
        ):
            yield self._survey(self._model(**cost, qubits=qubits, gamma=gamma))

    def _gradients(self) -> Iterator[Job]:
        sampling = {"widths": sorted(self.qubits), "draws": self.draws, "seed": self.seeds[0]}
        for gamma, cost in product((0.0, *self.damping), self._costs()) if len(self.qubits) > 1 else ():
            yield Job(identity_gradients, self._model(**cost, gamma=gamma) | sampling)

    def _costs(self, readings: tuple[str, ...] | None = None) -> list[dict[str, str]]:
        pairs = [("probability", "Z"), *product((*(readings or self.readings), "local"), "ZXY")]
        return [{"basis": basis, "reading": reading} for reading, basis in dict.fromkeys(pairs)]

    def _model(self, **settings: Any) -> dict[str, Any]:
        return {
            "topology": "chain",
            "entangler": self.entanglers[0],
            "layers": self.layers,
            "target": 0,
        } | settings

    def _train(self, model: dict[str, Any]) -> Job:
        adam = {"seeds": self.seeds, "steps": self.steps, "step_size": self.step_size}
        return Job(identity_training, model | adam | {"along": self.along})

    def _survey(self, model: dict[str, Any]) -> Job:
        return Job(identity_landscape, model | {"seed": self.seeds[0], "along": self.along})

    def conclude(self, tables: Tables, report: Report) -> None:
        reading, gammas = self.readings[0], (0.0, self.damping[0])
        ring, chain = (
            {name: table[table.topology == topology] for name, table in tables.items()}
            for topology in ("ring", "chain")
        )
        if "finals" in tables:
            report.table("summary", _summary(tables["finals"]))
        if "motivation" in self.experiments:
            report.figure("motivation", plots.motivation(ring["landscapes"], ring["training"], self.along))
        if "landscapes" in self.experiments:
            for name, gamma in zip(("noiseless", "noisy"), gammas, strict=True):
                landscapes = chain["landscapes"][chain["landscapes"].gamma == gamma]
                report.figure(f"landscapes_{name}", plots.landscapes(landscapes, self.along))
        if "gradient_variance" in tables:
            report.figure("gradient_variance", plots.gradient_variance(tables["gradient_variance"]))
        if "training" in self.experiments:
            floors = chain["finals"][[*_MODEL, "floor"]].drop_duplicates()
            curves = chain["training"].merge(floors)
            curves = curves[(curves.entangler == self.entanglers[0]) & (curves.target == 0)]
            for name, shown in {"global": reading, "local": "local"}.items():
                report.figure(f"training_{name}", plots.training(curves[curves.gamma.isin(gammas)], shown))
            widest = chain["finals"][chain["finals"].qubits == max(self.qubits)]
            for entangler, finals in widest[widest.target == 0].groupby("entangler"):
                report.figure(f"readings_{entangler}", plots.readings(finals))
            control = widest[(widest.basis == "Z") & (widest.entangler == self.entanglers[0])]
            report.figure("targets", plots.targets(control))
            _log_curves(curves, report)


def _summary(finals: pd.DataFrame) -> pd.DataFrame:
    """Means over the seeds. `progress` is the share of the way from the initial cost to the floor."""
    groups = finals.groupby(_MODEL)
    summary = groups[list(finals.loc[:, "initial":])].mean()
    summary.insert(2, "final_std", groups.final.std())
    return summary.assign(progress=1 - summary.distance / (summary.initial - summary.floor)).reset_index()


def _log_curves(curves: pd.DataFrame, report: Report) -> None:
    for (basis, reading, gamma, qubits), rows in curves.groupby(["basis", "reading", "gamma", "qubits"]):
        run, means = f"{reading} {basis}, damping {gamma}", rows.groupby("step")[["cost", "floor"]].mean()
        report.curve(run, f"cost/{qubits:02d}_qubits", means.cost)
        report.curve(run, f"distance/{qubits:02d}_qubits", means.cost - means.floor)
