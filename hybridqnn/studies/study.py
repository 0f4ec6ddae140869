"""The runner: compute the points that are missing, keep each as it ends, then write the report."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..circuits.checks import as_count
from ..files import write_atomically
from .jobs import Job, Result, Store, digest
from .report import Report
from .workers import Failure, outcomes


class Study:
    """A set of jobs, and what to make of their results."""

    name: str
    out = "runs"

    def options(self) -> dict[str, Any]:
        """What was asked for, as plain data."""
        raise NotImplementedError

    def jobs(self, folder: Path) -> list[Job]:
        """Started in this order. A job that writes files of its own puts them under `folder`."""
        raise NotImplementedError

    def preview(self, result: Result) -> None:
        """A look at the first result, while the others may be hours away."""

    def write(self, results: dict[Job, Result | Failure], report: Report) -> None:
        raise NotImplementedError

    def run(
        self, out: str | Path | None = None, workers: int | None = None, scheduler: str | None = None
    ) -> Report:
        """Run what `out/name` does not hold yet. Jobs that fail are in the report, and are tried next time.

        Args:
            out: By default `runs`, or for a sweep the config's `trainer.default_root_dir`.
            workers: Local processes, which share the cores. By default one a core, as far as the memory
                reaches; 0 runs the jobs in this process.
            scheduler: The address of a Dask scheduler to use instead.
        """
        if workers is not None and scheduler is not None:
            raise ValueError(f"give workers or a scheduler, not both: got {workers} and {scheduler}")
        workers = None if workers is None else as_count(workers, "workers", least=0)
        folder = Path(os.path.expandvars(Path(out or self.out, self.name))).expanduser().absolute()
        jobs, store = self.jobs(folder), Store(folder / "points")
        distinct = {job.key: job for job in jobs}
        report = Report(folder, {"options": self.options(), "points": digest(list(distinct))})
        results: dict[str, Any] = {key: store.load(job) for key, job in distinct.items()}
        missing = [job for key, job in distinct.items() if results[key] is None]
        report.reused = len(distinct) - len(missing)
        with (
            tqdm(desc=self.name, total=len(distinct), initial=report.reused, mininterval=1) as progress,
            closing(outcomes(missing, workers, scheduler)) as finished,
        ):
            for job, outcome in finished:
                results[job.key], log = outcome, folder / "failures" / f"{job.key}.txt"
                if isinstance(outcome, Failure):
                    if outcome.full_disk:
                        raise outcome.full_disk
                    report.failures[str(job)] = outcome.error
                    write_atomically(log, f"{job}\n{outcome.traceback or outcome.error}".encode())
                    progress.set_postfix(failed=len(report.failures))
                else:
                    store.save(job, outcome)
                    log.unlink(missing_ok=True)
                    report.computed += 1
                    if report.computed == 1:
                        self.preview(outcome)
                progress.update()
        self.write({job: results[job.key] for job in jobs}, report)
        report.write_board()
        return report
