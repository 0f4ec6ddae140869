"""Keeps torch's idle threads from spinning while other processes need the cores.

After each parallel operation they spin for milliseconds. That pays on free cores, but makes two trainings on the
same cores ten to thirty times slower. GNU OpenMP reads its settings only when it loads, but it hardly spins while
it has more threads than there are processors, so one idle team beside torch's is enough.
"""

from __future__ import annotations

import math
import os
import threading
import time

import psutil
import torch

LOOK_SECONDS, HOLD_SECONDS = 0.2, 2.0
_MARGIN = 0.3  # cores that others may take from torch's threads unheeded
_PARALLEL = 1 << 17  # elements from which torch starts its team


class _Watch:
    def __init__(self) -> None:
        chosen_by_user = not os.environ.keys().isdisjoint(["OMP_WAIT_POLICY", "GOMP_SPINCOUNT"])
        self.looked = 0.0 if psutil.LINUX and not chosen_by_user else math.inf
        self.spare, self.held_until, self.holder = -math.inf, 0.0, threading.Thread()

    def look(self) -> None:
        if (elapsed := (now := time.monotonic()) - self.looked) < LOOK_SECONDS:
            return
        before, self.spare, self.looked = self.spare, _spare_seconds(), now
        threads = min(torch.get_num_threads(), len(os.sched_getaffinity(0)))
        if threads > 1 and (self.spare - before) / elapsed < threads - _MARGIN:
            self.held_until = now + HOLD_SECONDS
            if not self.holder.is_alive():
                started = threading.Event()
                self.holder = holder = threading.Thread(
                    target=self._hold_a_team, args=(started,), daemon=True
                )
                holder.start()
                started.wait()  # Python must not exit while a daemon is inside torch

    def _hold_a_team(self, started: threading.Event) -> None:
        try:
            torch.ones(_PARALLEL, device="cpu")
        finally:
            started.set()
        while (left := self.held_until - time.monotonic()) > 0:
            time.sleep(left)


def _spare_seconds() -> float:
    """The time of this process's cores that no other process has taken so far."""
    own = os.sched_getaffinity(0)
    cores = (times for number, times in enumerate(psutil.cpu_times(percpu=True)) if number in own)
    return time.process_time() + sum(times.idle + times.iowait + times.steal for times in cores)


watch = _Watch()
