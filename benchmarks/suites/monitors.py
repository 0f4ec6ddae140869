"""Both monitors at their defaults on configs/digits.yaml, for one epoch, with their pictures and files.

The reference is 50 of the same training's steps. Times are medians over the epochs of a real run.
"""

import logging
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.rows import Row, Target, Tier
from benchmarks.timing import Measurement

CONFIG = Path(__file__).parents[2] / "configs" / "digits.yaml"
STEPS = 50


def rows() -> Iterator[Row]:
    for copies, tier in [(1, Tier.QUICK), (100, Tier.STANDARD)]:
        ours, steps = (partial(train, copies, part) for part in ("monitors", "steps"))
        name = f"digits, {1797 * copies:,} rows"
        yield Row(name, ours, {f"{STEPS} steps": steps}, Target(ratio=1), dtype="float32", tier=tier)


def train(copies: int, part: str) -> Measurement:
    from lightning.pytorch.callbacks import LambdaCallback

    from hybridqnn.training import ArrayData
    from hybridqnn.training.run import Run

    logging.disable(logging.INFO)
    hooks = (
        ("on_train_epoch_end",) * 2 if part == "monitors" else ("on_train_batch_start", "on_train_batch_end")
    )
    starts, ends = [], []
    with TemporaryDirectory() as folder:
        options = {
            "default_root_dir": folder,
            "max_epochs": 15,
            "limit_train_batches": 16,
            "enable_progress_bar": False,
        }
        run = Run([f"--config={CONFIG}", *(f"--trainer.{key}={value}" for key, value in options.items())])
        features, labels = run.datamodule.features, run.datamodule.targets
        data = ArrayData(features.repeat(copies, 1), labels.repeat(copies), scaling="minmax")
        # The clocks stand on either side of the two monitors, which are the config's callbacks.
        for position, hook, times in zip((0, 3), hooks, (starts, ends), strict=True):
            clock = LambdaCallback(**{hook: lambda *_, times=times: times.append(time.perf_counter())})
            run.trainer.callbacks.insert(position, clock)
        run.trainer.fit(run.model, run.datamodule if copies == 1 else data)
    spans = [
        (end - start) * (1 if part == "monitors" else STEPS) for start, end in zip(starts, ends, strict=True)
    ]
    return Measurement(statistics.median(spans), first_seconds=spans[0], calls=len(spans))
