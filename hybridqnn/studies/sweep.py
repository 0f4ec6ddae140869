"""A grid of trainings over config keys and seeds."""

from __future__ import annotations

import itertools
import json
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..circuits.checks import as_choice, as_count
from ..plots.sweep import mean_and_spread
from .jobs import Job, Result, describe
from .report import Report
from .study import Study
from .trainings import code_digests, file_digests, full_config, loggable, train
from .workers import Failure

MAX_RUNS = 10_000
_NOT_SWEPT = ("seed_everything", "trainer.name", "trainer.default_root_dir", "trainer.enable_progress_bar")


class Sweep(Study):
    """One training for each seed at each point of `grid`. Every config is checked before any is run.

    Args:
        args: What `fit` would take, such as `["--config", "configs/digits.yaml"]`.
        grid: Values by config key, such as `{"model.noise": [0, 0.05]}`. The first key is the plot's x axis.
        seeds: By default the config's own.
        metrics: What to plot. By default all validation and test metrics.
    """

    def __init__(
        self,
        args: Sequence[str],
        grid: Mapping[str, Iterable[Any]] | None = None,
        seeds: Iterable[int] | None = None,
        metrics: Sequence[str] = (),
    ) -> None:
        self.args, self.metrics = [str(arg) for arg in args], list(metrics)
        self.grid = {key: _as_values(key, values) for key, values in (grid or {}).items()}
        self.seeds = None if seeds is None else _as_values("seeds", seeds)
        if (size := math.prod(map(len, self.grid.values())) * len(self.seeds or [0])) > MAX_RUNS:
            raise ValueError(f"a sweep takes at most {MAX_RUNS} runs, got {size}")
        self._runs: dict[str, tuple[dict[str, Any], Job]] = {}
        for values in itertools.product(*self.grid.values()):
            self._add_point(dict(zip(self.grid, map(_as_cell, values), strict=True)))
        self._check_metrics()

    def _check_metrics(self) -> None:
        known = [loggable(job.settings["config"]) for _, job in self._runs.values()] if self.metrics else []
        if None not in known:
            names = sorted({name for each in known for name in each or ()})
            for metric in self.metrics:
                group, *rest = metric.split("/")  # a layer's name may stand between the parts
                if not any(f"{group}/{part}" in names for part in rest):
                    as_choice(metric, names, "each of metrics")

    def _add_point(self, point: dict[str, Any]) -> None:
        config = full_config([*self.args, *(f"--{key}={value}" for key, value in point.items())])
        trainer, inputs = config["trainer"], {"files": file_digests(config), "code": code_digests(config)}
        self.name, self.out = f"{trainer.pop('name')}-sweep", trainer.pop("default_root_dir")
        del trainer["enable_progress_bar"]
        for seed in self.seeds or [config["seed_everything"]]:
            row = point | {"seed": as_count(seed, "a sweep's seed", least=0)}
            job = Job(train, {"config": config | {"seed_everything": seed}, **inputs}, label=describe(row))
            if job.key in self._runs:
                raise ValueError(f"{self._runs[job.key][1]} and {job} are the same run; leave one out")
            self._runs[job.key] = row, job

    def options(self) -> dict[str, Any]:
        return {"grid": self.grid, "seeds": self.seeds, "metrics": self.metrics}

    def jobs(self, folder: Path) -> list[Job]:
        return [
            replace(job, context={"folder": str(folder / "trainings" / key), "cwd": str(Path.cwd())})
            for key, (_, job) in self._runs.items()
        ]

    def preview(self, result: Result) -> None:
        """A class of the user's tells its metrics only by logging them. Other runs may yet log more."""
        logged = sorted(map(_distinct_name, result))
        if missing := [name for name in self.metrics if name not in logged]:
            warnings.warn(f"the first run logged no {missing[0]!r}, only {', '.join(logged)}", stacklevel=1)

    def write(self, results: dict[Job, Result | Failure], report: Report) -> None:
        rows, scores, notes = [], [], []
        # A column of TensorBoard's table has one type, and a grid may hold both null and numbers.
        texts = {key for row, _ in self._runs.values() for key in row if isinstance(row[key], str)}
        for job, result in results.items():
            rows.append(self._runs[job.key][0])
            scores.append({} if isinstance(result, Failure) else result)
            notes.append({"error": result.error if isinstance(result, Failure) else None, "run": job.key})
            if scores[-1]:
                report.hparams(job.key, rows[-1] | {key: str(rows[-1][key]) for key in texts}, scores[-1])
        metrics = pd.DataFrame(scores).sort_index(axis=1).rename(columns=_distinct_name)
        table = pd.concat([pd.DataFrame(rows), metrics, pd.DataFrame(notes)], axis=1)
        report.table("results", table)
        if len(metrics.columns):
            shown = [as_choice(name, list(metrics), "each of metrics") for name in self.metrics]
            shown = shown or [name for name in metrics if name.startswith(("val", "test"))] or list(metrics)
            keys = list(self.grid) or ["seed"]
            report.figure("results", mean_and_spread(table, keys, shown))
            groups = table.groupby(list(self.grid) or (lambda _: "all seeds"), sort=False)[shown]
            report.summary = groups.agg(["mean", "std"]).to_string(float_format="{:.4g}".format)


def _as_values(key: str, values: Any) -> list[Any]:
    if key in _NOT_SWEPT:
        raise ValueError(
            f"a sweep sets {key} itself, so it cannot be in the grid; seeds have their own option"
        )
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or not (values := list(values)):
        raise ValueError(f"{key} needs a list of one or more values, got {values!r}")
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]


def _as_cell(value: Any) -> Any:
    """What both the command line and a table can hold."""
    return value if isinstance(value, str | int | float) else json.dumps(value)


def _distinct_name(metric: str) -> str:
    return f"logged/{metric}" if metric in ("seed", "error", "run", "format_version") else metric
