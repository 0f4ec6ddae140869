"""A grid of trainings over config keys and seeds."""

from __future__ import annotations

import argparse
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
from .sources import code_digests
from .study import Study
from .trainings import check_used, device_releases, file_digests, full_config, loggable, setting, train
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
        self.args = [str(arg) for arg in args]
        self.metrics = [metrics] if isinstance(metrics, str) else list(dict.fromkeys(metrics))
        self.grid = {key: _as_values(key, values) for key, values in (grid or {}).items()}
        if len({key.replace("init_args.", "") for key in self.grid}) < len(self.grid):
            raise ValueError(f"two of the grid's keys name the same setting: {', '.join(self.grid)}")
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
        config = full_config(_arguments(self.args, point))
        for key in point:
            check_used(config, key)
        trainer = config["trainer"]
        self.name, self.out = f"{trainer.pop('name')}-sweep", trainer.pop("default_root_dir")
        del trainer["enable_progress_bar"]
        inputs = {
            "files": file_digests(config),
            "code": code_digests(config),
            "packages": device_releases(config),
        }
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

    def _is_text(self, key: str) -> bool:
        """A column has one type. A grid may hold null beside numbers, or 1 batch beside a share of 1.0."""
        runs = self._runs.values()
        kinds = {type(setting(job.settings["config"], key)) for _, job in runs}
        return {int, float} <= kinds or any(isinstance(row[key], str) for row, _ in runs)

    def write(self, results: dict[Job, Result | Failure], report: Report) -> None:
        rows, scores, notes = [], [], []
        texts = set(filter(self._is_text, self.grid))
        for job, result in results.items():
            row = self._runs[job.key][0]
            rows.append(row | {key: str(row[key]) for key in texts})
            scores.append({} if isinstance(result, Failure) else result)
            notes.append({"error": result.error if isinstance(result, Failure) else None, "run": job.key})
            if scores[-1]:
                report.hparams(job.key, rows[-1], scores[-1])
        metrics = pd.DataFrame(scores).sort_index(axis=1).rename(columns=_distinct_name)
        table = pd.concat([pd.DataFrame(rows), metrics, pd.DataFrame(notes)], axis=1)
        report.table("results", table)
        if len(metrics.columns):
            shown = [as_choice(name, list(metrics), "each of metrics") for name in self.metrics]
            shown = shown or [name for name in metrics if name.startswith(("val", "test"))] or list(metrics)
            points = [table[key] for key in self.grid] or [pd.Series("all seeds", table.index)]
            # A mean over only the seeds that neither failed nor diverged would flatter the point.
            whole = table[shown].where(table[shown].notna().groupby(points, dropna=False).transform("all"))
            drawn = table.assign(**whole) if self.grid else table
            report.figure("results", mean_and_spread(drawn, list(self.grid) or ["seed"], shown))
            summary = whole.groupby(points, sort=False).agg(["mean", "std"])
            report.summary = summary.to_string(float_format="{:.4g}".format)


def _arguments(args: list[str], point: dict[str, Any]) -> list[str]:
    """Later arguments win, so a config file in the grid goes after the other files and before the options."""
    options = [f"--{key}={value}" for key, value in point.items() if key != "config"]
    if "config" not in point:
        return [*args, *options]
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument("--config", "-c", action="append", default=[])
    found, others = finder.parse_known_args(args)
    return [*(f"--config={each}" for each in (*found.config, point["config"])), *others, *options]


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
