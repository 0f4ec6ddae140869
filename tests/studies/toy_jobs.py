"""Small jobs and callbacks that worker processes can import."""

import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import threadpoolctl
import torch

from hybridqnn.studies import Failure, Job, Study


def power(x, exponent, marks, pause):
    """Leaves its process's id for each call. A file named like `raise_2` makes x = 2 go wrong, once."""
    with open(Path(marks, f"called_{x}"), "a") as file:
        print(os.getpid(), file=file)
    for fault in Path(marks).glob(f"[rid]*_{x}"):
        fault.unlink()
        if fault.name.startswith("die"):
            os.kill(os.getpid(), signal.SIGKILL)
        raise KeyboardInterrupt if fault.name.startswith("interrupt") else ArithmeticError("=1+1")
    time.sleep(pause)
    pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()] if pause == 0 else []
    return {"y": x**exponent, "threads": max([torch.get_num_threads(), *pools])}


@dataclass
class Powers(Study):
    marks: Path
    xs: tuple = (1, 2, 3, 4)
    exponent: int = 2
    pause: float = 0.001
    name = "powers"

    def options(self):
        return {"xs": self.xs, "exponent": self.exponent}

    def jobs(self, folder):
        context = {"marks": str(self.marks), "pause": self.pause}
        return [Job(power, {"x": x, "exponent": self.exponent}, context) for x in self.xs]

    def write(self, results, report):
        rows = [
            job.settings | ({"error": result.traceback[-5:-1]} if isinstance(result, Failure) else result)
            for job, result in results.items()
        ]
        report.table("powers", table := pd.DataFrame(rows))
        report.curve("run", "y", table.set_index("x").y.dropna())

    def callers(self, x):
        path = self.marks / f"called_{x}"
        return [int(pid) for pid in path.read_text().split()] if path.exists() else []
