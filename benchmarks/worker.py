"""Run jobs in a separate process, and stop it if it takes too much time or memory."""

import multiprocessing
import time
from concurrent.futures import Future, ProcessPoolExecutor, wait
from contextlib import suppress
from os import getpid

import psutil

from benchmarks.rows import Job
from benchmarks.timing import Measurement

MEMORY_RESERVE = 1e9


class Worker:
    """A process that starts with its first job, and again after each `close`."""

    def __init__(self, time_limit: float) -> None:
        self.time_limit = time_limit
        self._pool: ProcessPoolExecutor | None = None

    def run(self, job: Job) -> Measurement:
        """The job's measurement, or one with no time and a note if it was stopped. Its errors are raised."""
        if self._pool is None:
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._process = psutil.Process(self._pool.submit(getpid).result())
        future = self._pool.submit(job)
        if note := self._watch(future):
            self.close()
            return Measurement(note=note)
        return future.result()

    def _watch(self, future: Future) -> str:
        deadline = time.monotonic() + self.time_limit
        while wait([future], timeout=0.2).not_done:
            if psutil.virtual_memory().available < MEMORY_RESERVE:
                return f"out of memory at {self._process.memory_info().rss / 1e9:.0f} GB"
            if time.monotonic() > deadline:
                return f"stopped after {self.time_limit:.0f} s"
        return ""

    def close(self) -> None:
        if self._pool is not None:
            with suppress(psutil.NoSuchProcess):
                for process in [*self._process.children(recursive=True), self._process]:
                    process.kill()
            self._pool.shutdown()
            self._pool = None
