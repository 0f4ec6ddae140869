"""How a step's time grows with the work, and how it shares the cores."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from threading import Barrier
from unittest.mock import patch

import torch
from torch import nn

from benchmarks.rows import Job, Row, Target
from benchmarks.simulators.hybridqnn import build, inputs, step
from benchmarks.timing import Measurement
from benchmarks.workloads import Workload, layered

TRAINING_SECONDS = 2.0


def rows() -> Iterator[Row]:
    ring = partial(layered, "reupload", entangler="CNOT ring")
    for n, batch in [(6, 64), (8, 32)]:
        tenfold = {"10 × the usual size": partial(scaled, 10, _step(ring(n, batch)))}
        for workload in (ring(n, batch, depth=40), ring(n, 10 * batch)):
            yield Row(str(workload), _step(workload), tenfold, Target(1))
    # Light cones make the first and last layers cheaper, which flatters the shallow reference above.
    deep, tenfold = (
        ring(6, 64, depth=400),
        {"10 × 40 layers": partial(scaled, 10, _step(ring(6, 64, depth=40)))},
    )
    yield Row(str(deep), _step(deep), tenfold, Target(1))
    for n in (10, 11):
        workload = ring(n, 1)
        yield Row(
            f"{workload}, all threads", _step(workload), {"one thread": partial(one_thread, _step(workload))}
        )
    for workload in (ring(6, 64), ring(8, 32)):
        for label, settings in [("as train.py", {"OMP_WAIT_POLICY": "passive"}), ("torch's defaults", {})]:
            in_turn = {"one after the other": partial(scaled, 2, partial(trainings, workload, 1, settings))}
            yield Row(
                f"{workload}, two trainings, {label}", partial(trainings, workload, 2, settings), in_turn
            )


def _step(workload: Workload) -> Job:
    return partial(step, workload, "float64")


def scaled(factor: float, job: Job) -> Measurement:
    return Measurement(seconds=factor * job().seconds)


def one_thread(job: Job) -> Measurement:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return job()
    finally:
        torch.set_num_threads(threads)


def trainings(workload: Workload, count: int, settings: dict[str, str]) -> Measurement:
    """The mean time of a training step while `count` processes train, each with default threads."""
    context = multiprocessing.get_context("spawn")
    with (
        patch.dict(os.environ, settings),
        context.Manager() as manager,
        ProcessPoolExecutor(count, context) as pool,
    ):
        times = pool.map(train, [workload] * count, [manager.Barrier(count)] * count)
        return Measurement(seconds=statistics.mean(times))


def train(workload: Workload, barrier: Barrier) -> float:
    n, x = workload.n_qubits, inputs(workload)
    model = nn.Sequential(nn.Linear(n, n), build(workload), nn.Linear(n, 1)).double()
    optimizer = torch.optim.Adam(model.parameters())

    def training_step() -> None:
        optimizer.zero_grad()
        workload.loss(model(x)).backward()
        optimizer.step()

    training_step()
    barrier.wait()
    start, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < TRAINING_SECONDS:
        training_step()
        steps += 1
    return elapsed / steps
