"""A folder of tables, figures and TensorBoard runs. Each file is replaced in one step."""

from __future__ import annotations

import io
import json
import re
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.summary import hparams, scalar

from ..files import claim_version, write_atomically, write_table
from ..plots.images import image_summary, png
from .jobs import FORMAT_VERSION


class Report:
    """The `version_N` under `parent` that was made with these options, or else a new one.

    Attributes:
        folder: Where the files are.
        tables: What the CSV files hold, by name.
        failures: For each job that failed, what it was and its error.
        computed, reused: How many jobs finished in this call, and how many before it.
        summary: A few lines for the terminal.
    """

    def __init__(self, parent: Path, options: Mapping[str, Any]) -> None:
        record = json.dumps({"format_version": FORMAT_VERSION, **options}, indent=1).encode()
        same = (
            path.parent
            for path in sorted(parent.glob("version_*/options.json"))
            if path.read_bytes() == record
        )
        self.folder = next(same, None) or parent / f"version_{claim_version(parent)}"
        write_atomically(self.folder / "options.json", record)
        self.tables: dict[str, pd.DataFrame] = {}
        self.failures: dict[str, str] = {}
        self.computed = self.reused = 0
        self.summary = ""
        self._runs: dict[str, list[tuple[int, Summary]]] = defaultdict(list)

    def table(self, name: str, frame: pd.DataFrame) -> None:
        self.tables[name] = frame = frame.assign(format_version=FORMAT_VERSION)
        cells = frame.astype(object).where(frame.notna(), None)
        write_table(self.folder / f"{name}.csv", {column: cells[column].tolist() for column in cells})

    def figure(self, name: str, figure: Figure) -> None:
        write_atomically(self.folder / f"{name}.png", content := png(figure))
        self._runs["figures"].append((0, image_summary(f"figures/{name}", content)))

    def curve(self, run: str, tag: str, values: Mapping[int, float] | pd.Series) -> None:
        """Values by step, for TensorBoard."""
        self._runs[run] += [(int(step), scalar(tag, float(value))) for step, value in values.items()]

    def hparams(self, run: str, settings: dict[str, Any], metrics: dict[str, float]) -> None:
        """A row of TensorBoard's hparams table."""
        self._runs[run] += [(0, summary) for summary in hparams(settings, metrics)]
        for tag, value in metrics.items():
            self.curve(run, tag, {0: value})

    def write_board(self) -> None:
        """A SummaryWriter would add a file at each call, and TensorBoard would draw every curve twice."""
        for run, summaries in self._runs.items():
            writer, now = RecordWriter(content := io.BytesIO()), time.time()
            writer.write(Event(wall_time=now, file_version="brain.Event:2").SerializeToString())
            for step, summary in summaries:
                writer.write(Event(wall_time=now, step=step, summary=summary).SerializeToString())
            name = re.sub(r"[^\w=,. +-]", "_", run)[:150]
            write_atomically(self.folder / "tensorboard" / name / "events.out.tfevents.0", content.getvalue())
