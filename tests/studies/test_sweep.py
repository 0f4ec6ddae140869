import json
import runpy
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import hybridqnn as hq
from hybridqnn.cli import main
from hybridqnn.plots.sweep import mean_and_spread
from hybridqnn.studies import jobs
from hybridqnn.studies.sources import code_digests
from hybridqnn.studies.sweep import Sweep
from hybridqnn.studies.workers import attempt

GRID = ["--grid", "model.noise=0,5e-2", "--seeds", "0", "1"]
TINY = ["--model=IdentityLearning", "--model.n_qubits=2", "--model.n_layers=1", "--trainer.max_epochs=1"]
CALLBACK = "from lightning.pytorch import Callback\nclass Mine(Callback): pass\n"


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
    assert list(job.settings["code"]) == ["toy_callbacks.Mishap"]
    edited = replace(job, settings=job.settings | {"code": {"toy_callbacks.Mishap": "other"}})
    assert edited.key != job.key and "toy_callbacks.Mishap changed" in attempt(edited).error


def only_job(*args):
    (job,) = Sweep([*TINY, *args]).jobs(Path())
    return job


def upgrade(monkeypatch, package, release="99"):
    version = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: release if name == package else version(name))


@pytest.mark.parametrize("package", ["torch", "lightning", "numpy", "scipy", "scikit-learn"])
def test_another_release_of_a_library_makes_another_run(monkeypatch, package):
    upgrade(monkeypatch, package, "99+cpu")
    assert f"{package}=99" in (version := jobs._version()) and "+cpu" not in version


def test_qiskits_release_counts_only_on_a_device(monkeypatch):
    plain, on_device = only_job().key, only_job("--model.backend=FakeManilaV2").key
    upgrade(monkeypatch, "qiskit-ibm-runtime")
    assert only_job().key == plain and only_job("--model.backend=FakeManilaV2").key != on_device


@pytest.mark.parametrize(
    "edited, matters",
    [("lab/task", True), ("lab/sizes", True), ("late", True), ("given", True), ("lab/unused", False)],
)
def test_an_edit_of_what_the_users_class_imports_or_is_given_makes_another_run(monkeypatch, edited, matters):
    Path("lab").mkdir()
    sources = {
        "lab/task": "from .sizes import N\nclass Mine:\n def __init__(self, f): import late",
        "lab/sizes": "N = 1",
        "lab/unused": "",
        "late": "raise SystemExit",
        "given": "def f(): pass",
    }
    for name, source in sources.items():
        Path(f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())

    def key():
        try:
            import_module("given")  # as the parser does
            return code_digests({"class_path": "lab.task.Mine", "init_args": {"f": "given.f"}})
        finally:
            for name in ("lab", "lab.task", "lab.sizes", "given"):
                sys.modules.pop(name, None)

    before = key()
    Path(f"{edited}.py").write_text(sources[edited] + "\nM = 2")
    assert (key() != before) == matters


def test_a_class_that_is_typed_again_in_a_notebook_makes_another_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "cells", cells := ModuleType("cells"))
    exec(CALLBACK, vars(cells))
    first = only_job("--trainer.callbacks+=cells.Mine")
    assert only_job("--trainer.callbacks+=cells.Mine").key == first.key and "val/cost" in attempt(first)
    exec(CALLBACK.replace("pass", "size = 2"), vars(cells))
    assert only_job("--trainer.callbacks+=cells.Mine").key != first.key


def test_a_worker_runs_a_class_of_the_script_that_started_the_sweep():
    args = [*TINY, "--trainer.callbacks+=__main__.Mine"]
    Path("script.py").write_text(
        f"{CALLBACK}from hybridqnn.studies.sweep import Sweep\n"
        f"if __name__ == '__main__': print(Sweep({args}).run(workers=1).failures)"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True).splitlines()[-1] == "{}"


def test_the_callers_default_precision_changes_no_result():
    expected = Sweep(TINY).run("plain", workers=0).tables["results"]
    torch.set_default_dtype(torch.float64)
    try:
        table = Sweep(TINY).run(workers=0).tables["results"]
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    pd.testing.assert_frame_equal(table, expected, check_exact=True)


def test_a_variable_in_the_folder_is_expanded_as_by_fit(monkeypatch, tmp_path):
    monkeypatch.setenv("SCRATCH", str(tmp_path / "scratch"))
    Sweep([*TINY, "--trainer.default_root_dir=$SCRATCH/runs"]).run(workers=0)
    assert [path.name for path in Path().iterdir()] == ["scratch"]
    assert list(Path("scratch/runs/run-sweep/trainings").rglob("last.ckpt"))


@pytest.mark.parametrize("bad", [float("nan"), "raise"])
def test_a_point_has_no_mean_unless_every_seed_has_a_value(monkeypatch, bad):
    def train(config, **_):
        seed, noise = config["seed_everything"], config["model"]["init_args"]["noise"]
        return {"val/cost": float(bad if noise and seed == 2 else seed)}

    drawn = []
    monkeypatch.setattr("hybridqnn.studies.sweep.train", train)
    monkeypatch.setattr(
        "hybridqnn.studies.sweep.mean_and_spread",
        lambda *args: drawn.append(figure := mean_and_spread(*args)) or figure,
    )
    report = Sweep(TINY, {"model.noise": [0, 0.5]}, seeds=[0, 1, 2], metrics="val/cost").run(workers=0)
    rows = [line.split() for line in report.summary.splitlines()[-2:]]
    assert rows == [["0.0", "1", "1"], ["0.5", "NaN", "NaN"]]
    np.testing.assert_equal(drawn[0].axes[0].containers[0][0].get_ydata().astype(float), [1, np.nan])
    assert report.tables["results"]["val/cost"].count() == 5


def test_one_batch_is_not_taken_for_all_batches():
    report = Sweep(TINY, {"trainer.limit_train_batches": [1, 1.0]}).run(workers=0)
    rows = (report.folder / "results.csv").read_text().splitlines()[1:]
    assert [row.split(",")[0] for row in rows] == ["1", "1.0"]
    assert [line.split()[0] for line in report.summary.splitlines()[-2:]] == ["1", "1.0"]


def test_a_config_file_in_the_grid_overrules_other_files_but_no_option(config):
    Path("long.yaml").write_text("{trainer: {max_epochs: 99}, model: {init_args: {n_layers: 7, noise: 1}}}")
    sweep = Sweep([*config, "--trainer.max_epochs=1"], {"model.noise": [0.5], "config": ["long.yaml"]})
    full = sweep.jobs(Path())[0].settings["config"]
    model = full["model"]["init_args"]
    assert (full["trainer"]["max_epochs"], model["noise"], model["n_layers"]) == (1, 0.5, 7)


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
        ("--grid model.n_layers=1,010", "reads 010 as 8"),
        ("--grid trainer.max_epochs=1:30", "reads 1:30 as 90"),
        ("--grid data.ignore=[id],[id,no]", "reads no as false"),
        ("--grid model.noise=0 --grid model.noise=1", "once for each key"),
        ("--grid model.noise=0,0.0", "the same run"),
        ("--grid model.noise=0 --grid model.init_args.noise=0.1,0.2", "the same setting"),
        ("--optimizer=Adam --grid model.lr=0.1,0.2", "sweep optimizer.lr"),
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


def test_quoted_text_reaches_its_setting_as_written():
    names = ["no", "010", "1:30"]
    pd.DataFrame(np.random.default_rng(0).random((20, 3)), columns=names).to_csv("own.csv", index=False)
    model = ["--model=HybridRegressor", *TINY[1:], "--data=FileData", "--data.path=own.csv"]
    main(["sweep", *model, "--grid", 'data.target="no","010","1:30"', "--workers=0"])
    table = pd.read_csv("runs/run-sweep/version_0/results.csv")
    assert table["data.target"].tolist() == names and table["test/loss"].nunique() == 3


def test_the_plot_shows_mean_and_deviation_for_text_values():
    table = pd.DataFrame(
        {"a": ["$x^", "$x^", "b", "b"] * 2, "c": [1] * 4 + [2] * 4, "m": [1, 3, 5, 5, 0, 0, 2, 6]}
    )
    figure = mean_and_spread(table, ["a", "c"], ["m"])
    figure.draw_without_rendering()
    first, second = figure.axes[0].containers
    assert first[0].get_ydata().tolist() == [2, 5] and second[0].get_ydata().tolist() == [0, 4]
    assert np.ptp(first[2][0].get_segments()[0][:, 1]) == pytest.approx(2 * np.sqrt(2))
