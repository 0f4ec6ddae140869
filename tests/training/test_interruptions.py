"""The real commands, killed at random moments or out of disk space. `--kills=20` is the long form."""

import csv
import json
import multiprocessing
import os
import random
import resource
import signal
import time
from contextlib import contextmanager, suppress
from itertools import count, cycle
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import yaml
from PIL import Image

import hybridqnn as hq
from hybridqnn.cli import main

MODEL = (
    "--model=HybridClassifier --model.n_qubits=2 --model.noise=0.05 --data=SklearnData --data.name=iris "
    "--trainer.enable_progress_bar=false"
)
MONITORS = "--trainer.callbacks=[QFIMMonitor,GradientVarianceMonitor]"
STUDY = "study hqnet --quick --experiments gradients --damping 0.1 0.2 0.3"
SWEEP = f"sweep {MODEL} --trainer.max_epochs=12 --seeds 0 1"

# Each command starts in a copy of one process that has done the imports, so that a kill falls within the work.
SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(
    ["hybridqnn.cli.training", "hybridqnn.studies.sweep", "sklearn.datasets", "torch._dynamo", "pytest"]
)


def serve(folder, line):
    os.chdir(folder)
    with open("output.txt", "w") as output:
        os.dup2(output.fileno(), 1), os.dup2(output.fileno(), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
    torch.set_num_threads(1)
    main(line.split())


def written(folder, pattern="*"):
    return {path: path.stat().st_mtime_ns for path in folder.glob(f"runs/**/{pattern}")}


def checkpoints(folder):
    return sorted(folder.glob("version_*/checkpoints/last.ckpt"), key=lambda path: int(path.parts[-3][8:]))


def is_working(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE


def attempt(folder, line, stop=None, delay=600):
    """Sends `stop` that long after the work has begun. Returns the exit status and the seconds from then."""
    if line.startswith("fit") and (saved := checkpoints(folder / "runs/run")):
        line = f"fit --ckpt_path {saved[-1]}"

    def marks():
        """A training is under way once it has saved an epoch: its workers' imports and first plans are over."""
        return written(folder, "options.json" if line.startswith("study") else "last.ckpt")

    before, process = marks(), SERVER.Process(target=serve, args=(folder, line))
    process.start()
    while marks() == before and process.is_alive():
        time.sleep(0.005)
    start = time.monotonic()
    process.join(delay)
    workers = []
    if stop and process.is_alive():
        with suppress(psutil.NoSuchProcess):  # it may end at this very moment
            workers = (command := psutil.Process(process.pid)).children()
            command.send_signal(stop)
    process.join(120)
    if process.is_alive():
        process.kill()
        pytest.fail(f"{line} hangs")
    while any(map(is_working, workers)):
        assert time.monotonic() < start + delay + 240, "a worker outlives its command"
        time.sleep(0.05)
    return process.exitcode, time.monotonic() - start


def read_table(path):
    rows = list(csv.reader(path.read_text().splitlines()))
    assert len(rows) > 1 and len(set(map(len, rows))) == 1 and path.read_bytes().endswith(b"\n")
    return rows


READERS = {
    ".ckpt": lambda path: torch.load(path, weights_only=True),
    ".csv": read_table,
    ".json": lambda path: json.loads(path.read_bytes()),
    ".npz": lambda path: dict(np.load(path)),
    ".png": lambda path: Image.open(path).tobytes(),
    ".yaml": lambda path: yaml.safe_load(path.read_bytes()),
}


def assert_whole(folder):
    for path in written(folder):
        assert path.suffix not in READERS or READERS[path.suffix](path), path


def assert_no_epoch_was_repeated(folder, events):
    for training in {path.parents[2] for path in written(folder, "last.ckpt")}:
        done = 0
        for path in checkpoints(training):
            assert events(path.parents[1]).Scalars("train/epoch")[0].value == done
            done = READERS[".ckpt"](path)["epoch"] + 1


def results(folder):
    """The tables, the last weights of each training, and what fit printed last."""
    trainings = {path.parents[2] for path in written(folder, "last.ckpt")}
    weights = {each.name: READERS[".ckpt"](checkpoints(each)[-1])["state_dict"] for each in trainings}
    return (
        {path.name: read_table(path) for path in written(folder, "*.csv")},
        {(run, name): value.tolist() for run, state in weights.items() for name, value in state.items()},
        [
            line.split("|")[0]
            for line in (folder / "output.txt").read_text().splitlines()
            if "test/loss 0" in line
        ],
    )


@pytest.mark.parametrize(
    "line",
    [
        f"fit {MODEL} {MONITORS} --trainer.max_epochs=10",
        STUDY,
        f"{SWEEP} --workers=0",
        f"{SWEEP} --workers=2",
    ],
    ids=["fit", "study", "sweep", "sweep on workers"],
)
def test_a_killed_command_goes_on_to_the_same_result(line, tmp_path, events, request):
    wanted = request.config.getoption("kills")
    if "--workers=2" in line and wanted < 20:
        pytest.skip("each worker imports for seconds, so this is part of --kills=20")
    (plain := tmp_path / "plain").mkdir()
    status, seconds = attempt(plain, line)
    assert status == 0 and any(expected := results(plain)), (plain / "output.txt").read_text()

    # After the kills, one Ctrl-C and one SIGTERM for every five of them.
    left = [signal.SIGKILL] * wanted + [signal.SIGINT, signal.SIGTERM] * (wanted // 5)
    moments = random.Random(0)
    for number in count():
        (folder := tmp_path / str(number)).mkdir()
        finished = {}
        for share in cycle([0.1, 0.2, 0.4, 1]):
            stop = left[0] if left else None
            status, _ = attempt(folder, line, *([stop, moments.uniform(0, share * seconds)] if stop else []))
            assert_whole(folder)
            assert finished.items() <= (finished := written(folder, "points/*.json")).items()
            if status == 0:
                break
            assert stop and status in (-stop, 128 + stop), (folder / "output.txt").read_text()
            left.pop(0)
        assert results(folder) == expected
        assert_no_epoch_was_repeated(folder, events)
        if not left:
            break


class Signal(torch.nn.Module):
    """Sends this process a signal in the second epoch."""

    def __init__(self, number: int):
        super().__init__()
        self.number, self.calls, self.linear = number, count(), torch.nn.Linear(4, 3)

    def forward(self, x):
        if self.training and next(self.calls) == 2:
            signal.raise_signal(self.number)
        return self.linear(x)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_fit_does_not_report_success(stop, command, capsys):
    network = f"--model.network={__name__}.Signal --model.network.number={stop.value}"
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(SystemExit) as ended:
        command(
            f"fit --model=Classifier {network} --data=SklearnData --data.name=iris --trainer.max_epochs=3"
        )
    signal.signal(signal.SIGINT, previous)
    assert ended.value.code == 128 + stop
    advice = "Interrupted. To go on: hybridqnn fit --ckpt_path runs/run/version_0/checkpoints/last.ckpt\n"
    assert capsys.readouterr().err.endswith(advice)


@contextmanager
def no_file_above(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


LAST = f"--ckpt_path {Path(__file__).with_name('format_1.ckpt')} --trainer.enable_progress_bar=false"


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize(
    ("line", "size"),
    [
        (f"fit {MODEL}", 10),  # the event file cannot be begun
        (f"fit {MODEL}", 9_000),  # a checkpoint does not fit
        (f"fit {MODEL} --trainer.callbacks=[QFIMMonitor]", 50_000),  # TensorBoard's thread fails first
        (f"predict {LAST} --output=runs/old.csv --trainer.logger=false", 200),
        (f"robustness {LAST} --strengths 0 0.1", 150),
        (f"diagnose {LAST} --seconds=0.1 --n_samples=4", 150),
        (f"{SWEEP} --workers=0", 9_000),
        (STUDY, 200),
    ],
    ids=lambda value: str(value).split()[0],
)
def test_a_full_disk_gets_one_line_and_costs_nothing_earlier(line, size, tmp_path, capsys):
    main(f"predict {LAST} --output=runs/old.csv --trainer.logger=false".split())
    hq.QuantumLayer(
        hq.templates.hardware_efficient(2, 1)
    )().sum().backward()  # the kernels' cache is a file too
    capsys.readouterr()
    earlier = Path("runs/old.csv").read_bytes()
    with pytest.raises(SystemExit, match="2"), no_file_above(size):
        main(line.split())
    errors = [each for each in capsys.readouterr().err.splitlines() if each and "%|" not in each]
    assert len(errors) == 1 and errors[0].startswith("error: cannot write ") and "runs" in errors[0]
    assert errors[0].endswith("File too large")
    assert_whole(tmp_path)
    assert Path("runs/old.csv").read_bytes() == earlier and not written(tmp_path, "*.part")
