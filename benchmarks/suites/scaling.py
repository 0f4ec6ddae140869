"""How a step's time grows with the work, and how it shares the cores."""

import multiprocessing
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from threading import Barrier

import torch
from torch import nn

import hybridqnn as hq
from benchmarks.rows import Job, Row, Target
from benchmarks.simulators.hybridqnn import build, inputs, step
from benchmarks.suites.calls import input_states
from benchmarks.timing import Measurement
from benchmarks.workloads import Workload, layered

TRAINING_SECONDS = 1.0


def rows() -> Iterator[Row]:
    ring = partial(layered, "reupload", entangler="CNOT ring")
    for n, batch in [(6, 64), (8, 32)]:
        tenfold = {"10 × the usual size": partial(scaled, 10, _step(ring(n, batch)))}
        for workload in (ring(n, batch, depth=40), ring(n, 10 * batch)):
            yield Row(str(workload), _step(workload), tenfold, Target(1))
    # Light cones make the first and last layers cheaper, which flatters the shallow reference above. They matter
    # little in a deep circuit, and not at all where whole states go in and come out.
    deep, tenfold = (
        ring(6, 64, depth=400),
        {"10 × 40 layers": partial(scaled, 10, _step(ring(6, 64, depth=40)))},
    )
    yield Row(str(deep), _step(deep), tenfold, Target(1))
    for n, batch in [(6, 64), (8, 32)]:
        tenfold = {"10 × the usual size": partial(scaled, 10, partial(whole_states, ring(n, batch)))}
        workload = ring(n, batch, depth=40)
        yield Row(f"{workload}, states in and out", partial(whole_states, workload), tenfold, Target(1))
    for n in (9, 10, 11):
        workload = ring(n, 1)
        yield Row(
            f"{workload}, all threads", _step(workload), {"one thread": partial(one_thread, _step(workload))}
        )
    for workload in (
        layered("encode", 6, 64, "CNOT ring"),
        ring(6, 64),
        ring(8, 32),
        ring(9, 1),
        ring(10, 32).noiseless(),
    ):
        in_turn = {"one after the other": partial(scaled, 2, partial(trainings, workload, 1))}
        name = f"{workload}, two trainings" + ("" if workload != workload.noiseless() else ", no noise")
        yield Row(name, partial(trainings, workload, 2), in_turn)


def _step(workload: Workload) -> Job:
    return partial(step, workload, "float64")


def whole_states(workload: Workload) -> Measurement:
    return input_states(workload, hq.State())


def scaled(factor: float, job: Job) -> Measurement:
    return Measurement(seconds=factor * job().seconds)


def one_thread(job: Job) -> Measurement:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return job()
    finally:
        torch.set_num_threads(threads)


def trainings(workload: Workload, count: int) -> Measurement:
    """The mean time of a training step while `count` processes train, each with default threads."""
    context = multiprocessing.get_context("spawn")
    with (
        context.Manager() as manager,
        ProcessPoolExecutor(count, context) as pool,
    ):
        times = pool.map(partial(train, workload), [manager.Barrier(count)] * count)
        return Measurement(seconds=statistics.mean(times))


def train(workload: Workload, barrier: Barrier) -> float:
    n, x, layer = workload.n_qubits, inputs(workload), build(workload)
    model = nn.Sequential(nn.Linear(n, n), layer, nn.Linear(n, 1)).double()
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
