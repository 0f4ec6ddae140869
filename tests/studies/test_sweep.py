import inspect
import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import toy_callbacks
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import hybridqnn as hq
from hybridqnn.cli import main
from hybridqnn.plots.sweep import mean_and_spread
from hybridqnn.studies.jobs import digest
from hybridqnn.studies.sweep import Sweep
from hybridqnn.studies.workers import attempt

GRID = ["--grid", "model.noise=0,5e-2", "--seeds", "0", "1"]


def write_config(folder):
    config = {
        "model": {"class_path": "HybridClassifier", "init_args": {"n_qubits": 2, "n_layers": 1}},
        "data": {"class_path": "SklearnData", "init_args": {"name": "iris", "batch_size": 32}},
        "trainer": {
            "name": "iris",
            "max_epochs": 3,
            "callbacks": [{"class_path": "toy_callbacks.Mishap", "init_args": {"folder": str(folder)}}],
        },
    }
    (folder / "iris.yaml").write_text(json.dumps(config))
    return ["--config", str(folder / "iris.yaml")]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("sweep")


@pytest.fixture(scope="module")
def config(home):
    return write_config(home)


@pytest.fixture(scope="module")
def local(home, config):
    """The folder of a sweep that nothing disturbed."""
    main(["sweep", *config, *GRID, "--workers", "0", "--out", str(home / "local")])
    return home / "local" / "iris-sweep" / "version_0"


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_row_is_what_fit_gives(local, config, capsys):
    table = pd.read_csv(local / "results.csv")
    assert table[["model.noise", "seed"]].values.tolist() == [[0, 0], [0, 1], [0.05, 0], [0.05, 1]]
    assert table["test/loss"].nunique() == 4 and table.error.isna().all()
    main(["fit", *config, "--model.noise=0.05", "--seed_everything=1", "--trainer.enable_progress_bar=false"])
    assert f"test/loss {table['test/loss'][3]:.4f}" in capsys.readouterr().out


def test_tensorboard_has_each_runs_settings_and_metrics(local):
    row = pd.read_csv(local / "results.csv").iloc[3]
    events = EventAccumulator(str(local / "tensorboard" / row.run)).Reload()
    start = events.SummaryMetadata("_hparams_/session_start_info").plugin_data.content
    settings = parse_session_start_info_plugin_data(start).hparams
    assert {key: value.number_value for key, value in settings.items()} == {"model.noise": 0.05, "seed": 1}
    assert events.Scalars("val/loss")[0].value == pytest.approx(row["val/loss"])


def test_dask_with_a_worker_killed_gives_the_local_table(local, home, config):
    distributed = pytest.importorskip("distributed")
    (fault := home / "kill_at_epoch_2").touch()
    loopback = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster:
        main(["sweep", *config, *GRID, "--scheduler", cluster.scheduler_address])
    assert not fault.exists() and len(list(Path("runs").glob("*/trainings/*/version_1"))) == 1
    assert Path("runs/iris-sweep/version_0/results.csv").read_bytes() == (local / "results.csv").read_bytes()


@pytest.mark.parametrize("moment", ["epoch_2", "test"])
def test_a_failed_run_is_reported_and_then_goes_on_from_its_last_epoch(local, home, config, moment):
    (home / f"raise_at_{moment}").touch()
    sweep = Sweep(config, seeds=[0, 1])
    errors = sweep.run(workers=0).tables["results"].error
    assert errors[0] == "RuntimeError: a mishap" and pd.isna(errors[1])
    report = sweep.run(workers=0)
    assert (report.computed, report.reused) == (1, 1)
    table, expected = (pd.read_csv(folder / "results.csv") for folder in (report.folder, local))
    pd.testing.assert_frame_equal(table, expected.iloc[:2, 1:], check_exact=True)
    again = EventAccumulator(f"runs/iris-sweep/trainings/{table.run[0]}/version_1").Reload()
    trained = again.Scalars("train/loss") if "train/loss" in again.Tags()["scalars"] else []
    assert len(trained) == (moment == "epoch_2")


def test_an_early_stop_is_not_undone_by_a_second_attempt(home, config):
    stop = {
        "class_path": "EarlyStopping",
        "init_args": {"monitor": "val/loss", "patience": 1, "min_delta": 9},
    }
    sweep = Sweep([*config, f"--trainer.callbacks+={json.dumps(stop)}"])
    expected = sweep.run("plain", workers=0).tables["results"]
    (home / "raise_at_test").touch()
    assert sweep.run(workers=0).failures
    pd.testing.assert_frame_equal(sweep.run(workers=0).tables["results"], expected, check_exact=True)


def test_a_run_is_known_by_its_whole_config_and_its_data_files(config):
    def keys(*args):
        return {job.key for job in Sweep([*config, *args]).jobs(Path())}

    assert keys() == keys("--model.lr=0.01", "--trainer.name=other")
    assert keys() != keys("--trainer.max_epochs=4")
    data = (
        "--data",
        json.dumps({"class_path": "toy_callbacks.ToyFileData", "init_args": {"path": "rows.txt"}}),
    )
    np.savetxt("rows.txt", np.eye(9))
    before = keys(*data)
    np.savetxt("rows.txt", 2 * np.eye(9))
    assert keys(*data) != before


def test_an_edit_of_the_users_class_or_of_the_package_makes_another_run(tmp_path):
    shutil.copytree(Path(hq.__file__).parent, "hybridqnn", ignore=shutil.ignore_patterns("__pycache__"))

    def version():
        return runpy.run_path("hybridqnn/studies/jobs.py", run_name="hybridqnn.studies.copy")["VERSION"]

    before = version()
    Path("hybridqnn/plots/sweep.py").write_text("")
    assert version() == before
    Path("hybridqnn/circuits/gates.py").write_text("")
    assert version() != before
    (job,) = Sweep(write_config(tmp_path)).jobs(Path())
    assert job.settings["code"] == {"toy_callbacks": digest(inspect.getsource(toy_callbacks))}
    edited = replace(job, settings=job.settings | {"code": {"toy_callbacks": "other"}})
    assert edited.key != job.key and "toy_callbacks changed" in attempt(edited).error


def test_every_metric_that_is_logged_may_be_asked_for(config):
    callbacks = "--trainer.callbacks=[QFIMMonitor,GradientVarianceMonitor,LandscapeMonitor,NoiseSchedule]"
    args = [*config, callbacks, "--model.noise=0.001", "--trainer.max_epochs=1"]
    logged = [name for name in Sweep(args).run(workers=0).tables["results"] if "/" in name]
    assert len(logged) > 20 and Sweep(args, metrics=logged).metrics == logged


def test_a_metric_that_a_class_of_the_users_might_log_is_missed_after_the_first_run(config):
    with pytest.warns(match="first run logged no 'mine'"), pytest.raises(ValueError, match="got 'mine'"):
        Sweep([*config, "--trainer.max_epochs=1"], metrics=["mine"]).run(workers=0)
    assert Path("runs/iris-sweep/version_0/results.csv").exists()


def test_the_command_names_failed_runs(config, capsys):
    with pytest.raises(SystemExit, match="tracebacks"):
        main(["sweep", *config, "--grid", "model.noise=0,2", "--workers=0"])
    assert "failed: model.noise=2, seed=0: ValueError" in capsys.readouterr().err
    assert pd.read_csv("runs/iris-sweep/version_0/results.csv")["val/loss"].notna().tolist() == [True, False]


@pytest.mark.parametrize(
    "args, complaint",
    [
        ("--grid model.nois=0,1", "did you mean 'noise'"),
        ("--grid model.n_qubits=2,many", "n_qubits"),
        ("--grid model.noise", "KEY=A,B"),
        ("--grid model.noise=", "one or more values"),
        ("--grid model.noise=[0", "must be YAML"),
        ("--grid model.noise=0 --grid model.noise=1", "once for each key"),
        ("--grid model.noise=0,0.0", "the same run"),
        ("--grid seed_everything=0,1", "seeds have their own option"),
        ("--trainer.callbacks=[] --metrics val/acuracy", "'val/accuracy', 'val/loss', got 'val/acuracy'"),
        ("--trainer.callbacks=[QFIMMonitor] --metrics qfim/rank qfim/trace", "got 'qfim/trace'"),
        ("--seeds -1", "at least 0"),
        ("--trainer.logger=CSVLogger --trainer.logger.save_dir=x", "log folder of its own"),
        (" ".join(f"--grid {key}=1,2,3,4,5,6,7" for key in "abcde"), "at most 10000 runs"),
    ],
)
def test_bad_input_is_refused_before_any_run(config, capsys, args, complaint):
    with pytest.raises(SystemExit, match="2"):
        main(["sweep", *config, *args.split()])
    assert complaint in capsys.readouterr().err and not Path("runs").exists()


def test_the_plot_shows_mean_and_deviation_for_text_values():
    table = pd.DataFrame(
        {"a": ["$x^", "$x^", "b", "b"] * 2, "c": [1] * 4 + [2] * 4, "m": [1, 3, 5, 5, 0, 0, 2, 6]}
    )
    figure = mean_and_spread(table, ["a", "c"], ["m"])
    figure.draw_without_rendering()
    first, second = figure.axes[0].containers
    assert first[0].get_ydata().tolist() == [2, 5] and second[0].get_ydata().tolist() == [0, 4]
    assert np.ptp(first[2][0].get_segments()[0][:, 1]) == pytest.approx(2 * np.sqrt(2))
