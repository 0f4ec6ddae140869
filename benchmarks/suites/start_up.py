"""The time to a first gradient in a new process, from building the circuit on, and the time to import."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from unittest import mock

from benchmarks.rows import Row, Target
from benchmarks.simulators.hybridqnn import prepare_step
from benchmarks.timing import Measurement, measure
from benchmarks.worker import Worker
from benchmarks.workloads import Workload, layered

FIRST = layered("reupload", 6, 64)
LATER = {
    "the same circuit": FIRST,
    "another circuit": layered("encode", 7, 3, "CRX ring"),
    "a noiseless circuit": layered("identity", 9, None, "RZZ ring").noiseless(),
}


def rows() -> Iterator[Row]:
    cache = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, cache)
    yield Row("empty kernel cache", partial(first_call, FIRST, cache), target=Target(seconds=30))
    for name, workload in LATER.items():
        yield Row(f"later process, {name}", partial(later_call, workload, cache), target=Target(seconds=1))
    yield Row(
        "import hybridqnn", partial(importing, "hybridqnn"), {"import torch": partial(importing, "torch")}
    )


def first_call(workload: Workload, cache: str) -> Measurement:
    with mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache), closing(Worker(float("inf"))) as worker:
        return worker.run(partial(build_and_step, workload))


def later_call(workload: Workload, cache: str) -> Measurement:
    if not os.listdir(cache):
        first_call(FIRST, cache)
    return first_call(workload, cache)


def build_and_step(workload: Workload) -> Measurement:
    start = time.perf_counter()
    prepare_step(workload)()
    return Measurement(seconds=time.perf_counter() - start, calls=1)


def importing(module: str) -> Measurement:
    """With all its names, since ours are loaded when the first is used."""
    return measure(lambda: subprocess.run([sys.executable, "-c", f"from {module} import *"], check=True))
