from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hybridqnn.cli import main

CONFIGS = Path(__file__).parents[2] / "configs"


def pytest_addoption(parser):
    parser.addoption(
        "--kills", type=int, default=2, help="how often test_interruptions.py kills each command"
    )


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(capsys):
    """Runs a command line, in which {} is the folder of the configs, and returns the last line printed."""

    def run(line):
        main(
            [
                *(word.replace("{}", str(CONFIGS)) for word in line.split()),
                "--trainer.enable_progress_bar=false",
            ]
        )
        return capsys.readouterr().out.splitlines()[-1]

    return run


@pytest.fixture
def events():
    return lambda folder: EventAccumulator(str(folder), {"images": 0, "histograms": 0}).Reload()
