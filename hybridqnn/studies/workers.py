"""Where jobs run: in this process, in local processes, or on a Dask cluster."""

from __future__ import annotations

import json
import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

import joblib
import torch
from threadpoolctl import threadpool_limits

from ..engine import memory
from ..files import full_disk
from ..interop.extras import require
from .jobs import VERSION, Job, Result

_WORKER_BYTES = 1 << 29
"""What a process takes to load torch, beside the engine's working memory."""

_one_at_a_time = threading.Lock()


class Failure(NamedTuple):
    error: str
    traceback: str = ""
    full_disk: OSError | None = None
    """It would fail every other job too."""


Outcomes = Generator[tuple[Job, Result | Failure], None, None]
"""Jobs as they end. Closing it stops the others."""


def outcomes(jobs: Sequence[Job], workers: int | None, scheduler: str | None) -> Outcomes:
    if not jobs or workers == 0:
        return ((job, attempt(job)) for job in jobs)
    if scheduler is not None:
        return _on_dask(jobs, scheduler)
    cores = joblib.cpu_count(only_physical_cores=False)
    if workers is None:
        workers = max(1, min(cores, memory.available() // (_WORKER_BYTES + memory.allowance())))
    workers = min(workers, len(jobs))
    return _on_processes(jobs, workers, threads=max(1, cores // workers))


def attempt(job: Job) -> Result | Failure:
    """The job's result as it will read back from disk, or why there is none."""
    dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)  # the caller's choice is in no key, and not in other processes
        if job.version != VERSION:
            raise RuntimeError(f"this worker has hybridqnn {VERSION}, and the job needs {job.version}")
        return json.loads(json.dumps(job.function(**job.settings, **job.context)))
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}", traceback.format_exc(), full_disk(error))
    finally:
        torch.set_default_dtype(dtype)


def _on_processes(jobs: Sequence[Job], count: int, threads: int) -> Outcomes:
    """Each process is a pool of its own, since a pool that loses one process fails all its jobs."""
    context = multiprocessing.get_context("spawn")
    waiting, running = list(reversed(jobs)), dict[Future, tuple[Job, ProcessPoolExecutor]]()
    started: dict[ProcessPoolExecutor, Future] = {}
    lifeline, hold = context.Pipe(duplex=False)

    def give(pool: ProcessPoolExecutor | None) -> None:
        if pool is None:
            pool = pools.enter_context(ProcessPoolExecutor(1, context, _start_process, (lifeline, threads)))
            started[pool] = pool.submit(int)
        try:
            running[pool.submit(attempt, waiting[-1])] = waiting[-1], pool
            waiting.pop()
        except BrokenProcessPool:  # it ended between two jobs
            give(None)

    with ExitStack() as pools, lifeline, hold:
        for _ in range(count):
            give(None)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, pool = running.pop(future)
                if started[pool].exception():
                    raise ChildProcessError(
                        "a worker process did not start; in a script, call run() under "
                        '`if __name__ == "__main__":`, or pass workers=0'
                    )
                died = future.exception() is not None
                yield (
                    job,
                    Failure("its process died, perhaps for lack of memory") if died else future.result(),
                )
                if waiting:
                    give(pool)


def _start_process(lifeline: Connection, threads: int) -> None:
    """The parent alone answers Ctrl-C. When it lets go of the lifeline, or is killed, this process ends."""

    def follow_parent() -> None:
        with suppress(EOFError):
            lifeline.recv()
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    _limit_threads(threads)


def _on_dask(jobs: Sequence[Job], scheduler: str) -> Outcomes:
    """Dask gives the job of a lost worker to another, and gives up on one that has killed several."""
    distributed = require("distributed", "dask")
    with distributed.Client(scheduler, set_as_default=False) as client:
        futures = dict(zip(client.map(_attempt_on_dask, jobs), jobs, strict=True))
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except distributed.KilledWorker:
                outcome = Failure("it killed each worker that ran it, perhaps for lack of memory")
            except Exception as error:
                raise ConnectionError(f"the Dask cluster at {scheduler} failed: {error}") from error
            yield futures[future], outcome


def _attempt_on_dask(job: Job) -> Result | Failure:
    # Jobs seed the process's random generators, so a worker's threads go to one job and not to one each.
    with _one_at_a_time:
        _limit_threads(require("distributed", "dask").get_worker().state.nthreads)
        return attempt(job)


def _limit_threads(threads: int) -> None:
    torch.set_num_threads(threads)
    threadpool_limits(threads)
