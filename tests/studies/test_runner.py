import errno
import json
import multiprocessing
import os
import random
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import joblib
import pandas as pd
import psutil
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toy_jobs import Powers, power
from tqdm import tqdm

from hybridqnn.files import write_table
from hybridqnn.studies import Job
from hybridqnn.studies.workers import attempt


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Powers(tmp_path)


def calls(study):
    return [len(study.callers(x)) for x in study.xs]


def in_fork(function, *args):
    (process := multiprocessing.get_context("fork").Process(target=function, args=args)).start()
    return process


def test_a_second_run_repeats_nothing_and_logs_each_curve_once(study):
    first, second = study.run(workers=0), study.run(workers=0)
    assert (first.computed, second.computed, second.reused) == (4, 0, 4)
    assert calls(study) == [1, 1, 1, 1]
    assert first.folder == second.folder == Path("runs/powers/version_0").absolute()
    table = pd.read_csv(second.folder / "powers.csv")
    assert table.y.tolist() == [1, 4, 9, 16] and set(table.format_version) == {1}
    points = EventAccumulator(str(second.folder / "tensorboard" / "run")).Reload().Scalars("y")
    assert [(point.step, point.value) for point in points] == [(1, 1), (2, 4), (3, 9), (4, 16)]


def test_other_options_get_their_own_folder_and_share_only_equal_points(study):
    squares = study.run(workers=0)
    before = (squares.folder / "powers.csv").read_bytes()
    cubes, more = replace(study, exponent=3).run(workers=0), replace(study, xs=(4, 5)).run(workers=0)
    assert cubes.reused == 0 and cubes.tables["powers"].y.tolist() == [1, 8, 27, 64]
    assert (more.reused, more.computed) == (1, 1)
    assert len({squares.folder, cubes.folder, more.folder}) == 3
    assert (squares.folder / "powers.csv").read_bytes() == before


def test_another_release_neither_reuses_a_point_nor_computes_it(study):
    job = study.jobs(Path())[0]
    older = Job(power, job.settings, job.context, version="0.0.1")
    assert older.key != job.key
    assert "needs 0.0.1" in attempt(older).error


def test_a_failure_is_reported_costs_no_other_point_and_is_tried_again(study):
    Path("raise_2").touch()
    report = study.run(workers=0)
    assert report.failures == {"power(x=2, exponent=2)": "ArithmeticError: =1+1"}
    (log,) = Path("runs/powers/failures").iterdir()
    assert "toy_jobs.py" in log.read_text()
    assert pd.read_csv(report.folder / "powers.csv").error[1] == "'=1+1"
    assert study.run(workers=0).tables["powers"].y.tolist() == [1, 4, 9, 16]
    assert calls(study) == [1, 2, 1, 1] and not log.exists()


def test_a_spreadsheet_reads_text_as_text_and_numbers_as_numbers(tmp_path):
    write_table(path := tmp_path / "table.csv", {"label": ["Grün", "a;=1+1", " @x", "-3.5", -2]})
    assert path.read_text("utf-8").splitlines() == ["\ufefflabel", "Grün", "a;'=1+1", "' @x", "-3.5", "-2"]


def test_an_interrupt_keeps_the_finished_points(study):
    Path("interrupt_3").touch()
    with pytest.raises(KeyboardInterrupt):
        study.run(workers=0)
    assert study.run(workers=0).reused == 2
    assert calls(study) == [1, 1, 2, 1]


def test_a_point_cut_short_is_computed_again(study):
    study.run(workers=0)
    point = next(Path("runs/powers/points").iterdir())
    point.write_bytes(point.read_bytes()[:-3])
    report = study.run(workers=0)
    assert report.computed == 1 and report.tables["powers"].y.tolist() == [1, 4, 9, 16]


def test_a_full_disk_is_named_and_leaves_the_old_table(study, monkeypatch):
    table = study.run(workers=0).folder / "powers.csv"
    before, write = table.read_bytes(), Path.write_bytes

    def run_out(path, content):
        write(path, content[:9] if "powers.csv" in path.name else content)
        if "powers.csv" in path.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", run_out)
    with pytest.raises(OSError, match="powers.csv: No space left"):
        study.run(workers=0)
    assert table.read_bytes() == before


def test_twenty_kills_corrupt_nothing_and_lose_only_running_points(study, monkeypatch):
    # tqdm's own lock is shared with forked children, and one that is killed may be holding it.
    monkeypatch.setattr(tqdm, "_lock", threading.RLock(), raising=False)
    study, moments = replace(study, xs=tuple(range(300))), random.Random(0)

    def forever(started):
        started.set()
        while True:
            study.run(workers=0)

    for _ in range(20):
        process = in_fork(forever, started := multiprocessing.Event())
        started.wait()
        time.sleep(moments.uniform(0, 0.1))
        process.kill()
        process.join()
        assert all(json.loads(path.read_bytes()) for path in Path("runs").rglob("*.json"))
        assert all(len(pd.read_csv(path)) == 300 for path in Path("runs").rglob("*.csv"))
    report = study.run(workers=0)
    assert report.reused and report.tables["powers"].y.tolist() == [x**2 for x in study.xs]
    assert sum(calls(study)) <= 300 + 20


def test_processes_share_the_cores_and_outlive_one_that_dies(study):
    Path("die_2").touch()
    report = replace(study, pause=0).run(workers=2)
    assert list(report.failures) == ["power(x=2, exponent=2)"]
    done = report.tables["powers"].dropna(subset="y")
    assert done.y.tolist() == [1, 9, 16]
    assert set(done.threads) == {max(1, joblib.cpu_count() // 2)}
    assert not any(psutil.pid_exists(pid) for x in study.xs for pid in study.callers(x))


def test_a_worker_ends_when_its_parent_is_killed(study):
    parent = in_fork(replace(study, pause=600).run, None, 1)
    while not study.callers(1):
        assert parent.is_alive()
        time.sleep(0.05)
    worker, deadline = psutil.Process(study.callers(1)[0]), time.monotonic() + 60
    parent.kill()
    with suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.05)


@pytest.mark.parametrize("options", [{"workers": -1}, {"workers": 2, "scheduler": "127.0.0.1:1"}])
def test_bad_runner_options_are_refused_before_anything_is_written(study, options):
    with pytest.raises(ValueError, match="workers"):
        study.run(**options)
    assert not Path("runs").exists()
